"""The container testbed: a process for each host, and the compose file that starts them."""
