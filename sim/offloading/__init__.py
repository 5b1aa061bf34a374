"""Task offloading within a cluster: task graphs, the executor, policies and their evaluation."""
