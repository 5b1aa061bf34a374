"""Vehicle positions over time, from the built-in road or a trace."""
