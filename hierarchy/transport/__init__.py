"""Transfers between processes: gRPC streams with mutual TLS, paced and cut as the simulator says."""
