"""Running apps on the vehicles of one process, and validating their replies."""
