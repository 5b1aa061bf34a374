"""Radio links: path loss, rates, bandwidth allocation, interference and model compression."""
