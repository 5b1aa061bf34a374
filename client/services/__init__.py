"""The server-side interface of an app, its settings and its model files."""
