"""The built-in image classification app."""
