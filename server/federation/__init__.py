"""The control plane: the event loop, its handlers and their state."""
