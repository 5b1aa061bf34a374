"""Child processes: the worker pool, their environment and their supervisor."""
