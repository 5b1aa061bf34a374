"""Reading and writing output directories: tables, checkpoints and locks."""
