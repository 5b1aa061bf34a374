"""What nodes exchange: requests, responses, their serialization and Flower's records."""
