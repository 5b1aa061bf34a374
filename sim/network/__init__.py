"""The physical layer of the discrete-event simulator: links, and transfers that share bands."""
