"""Ground to UAV (Al-Hourani, Kandeepan and Lardner, 2014)."""

import math

from numba.extending import register_jitable

from .loss import PathLoss, compute_free_space_loss

AREAS = ("suburban", "urban", "dense-urban", "highrise")
PARAMETERS = ((4.88, 0.43, 0.1, 21.0), (9.61, 0.16, 1.0, 20.0), (12.08, 0.11, 1.6, 23.0), (27.23, 0.08, 2.3, 34.0))
"""By area: the S-curve's a and b, then the excess loss in dB with line of sight and without."""


@register_jitable
def compute_path_loss(area: int, distance_m: float, elevation_deg: float, carrier_hz: float) -> PathLoss:
    """Return free-space loss plus the excess loss of `AREAS[area]`."""
    a, b, los_excess_db, nlos_excess_db = PARAMETERS[area]
    free_space_db = compute_free_space_loss(distance_m, carrier_hz).los_db
    los_probability = 1 / (1 + a * math.exp(-b * (elevation_deg - a)))
    return PathLoss(free_space_db + los_excess_db, free_space_db + nlos_excess_db, los_probability, 0.0, 0.0)
