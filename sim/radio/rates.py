"""SINR and rate. The simulator, the planners and the offloading model all call these functions.

Both take NumPy arrays in Python, and scalars or arrays in a Numba kernel.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from .mcs import MCS_BITS_PER_HZ, MCS_MIN_SINR

MIN_SHARE_HZ = 1e-100
"""Keeps the SINR of an empty share finite."""


class RateModel(NamedTuple):
    max_bits_per_hz: float
    uses_mcs: bool


@register_jitable
def compute_sinr(share_hz: Any, signal_hz: Any) -> Any:
    """Return the linear SINR on `share_hz`. `signal_hz` is received power over noise and interference density."""
    return signal_hz / np.maximum(share_hz, MIN_SHARE_HZ)


@register_jitable
def compute_rate_bps(share_hz: Any, signal_hz: Any, rate_model: RateModel) -> Any:
    """Return the rate of a sender that spreads its power over at most `share_hz`. It never falls as that grows."""
    sinr = compute_sinr(share_hz, signal_hz)
    if not rate_model.uses_mcs:
        return share_hz * np.minimum(np.log1p(sinr) / np.log(2.0), rate_model.max_bits_per_hz)
    bits_per_hz = sinr * 0.0
    for index in range(len(MCS_MIN_SINR)):
        # Below a scheme's threshold, the sender can still reach it on a part of its share.
        used_fraction = np.minimum(sinr / MCS_MIN_SINR[index], 1.0)
        bits_per_hz = np.maximum(bits_per_hz, used_fraction * min(MCS_BITS_PER_HZ[index], rate_model.max_bits_per_hz))
    return share_hz * bits_per_hz
