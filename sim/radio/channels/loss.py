"""The result of every channel model, and the two papers' own models."""

import math
from typing import NamedTuple

from numba.extending import register_jitable

SPEED_OF_LIGHT_MPS = 299_792_458.0


class PathLoss(NamedTuple):
    """Path loss with line of sight (LOS) and without (NLOS), and the standard deviation of shadowing in each."""

    los_db: float
    nlos_db: float
    los_probability: float
    los_std_db: float
    nlos_std_db: float


@register_jitable
def compute_free_space_loss(distance_m: float, carrier_hz: float) -> PathLoss:
    """Return Friis's loss, with no antenna gain."""
    loss_db = 20 * math.log10(4 * math.pi * distance_m * carrier_hz / SPEED_OF_LIGHT_MPS)
    return PathLoss(loss_db, loss_db, 1.0, 0.0, 0.0)


@register_jitable
def compute_fdto_loss(distance_m: float) -> PathLoss:
    """Return the V2V path loss of Ye et al., which does not depend on the carrier."""
    loss_db = 148.1 + 40 * math.log10(distance_m / 1000)
    return PathLoss(loss_db, loss_db, 1.0, 0.0, 0.0)
