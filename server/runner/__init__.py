"""Running one scenario into its output directory."""
