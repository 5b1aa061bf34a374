"""A bandwidth allocation: shares in proportion to the rate that each transfer needs to end before its link does."""

import numpy as np


def allocate_by_urgency(band):
    required_bps = (band.remaining_bits + 1) / np.clip(band.sojourn_s, 0.1, 60)
    return band.bandwidth_hz * required_bps / required_bps.sum()
