"""The built-in app for any torch module."""
