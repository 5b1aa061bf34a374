"""Running many scenarios with paired seeds, locally or on Ray."""
