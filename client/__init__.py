"""A vehicle: the Flower ClientApp and the built-in apps."""
