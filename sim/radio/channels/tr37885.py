"""Vehicle to vehicle or roadside (3GPP TR 37.885), with the figures as ns-3's source states them."""

import math

from numba.extending import register_jitable

from .loss import PathLoss


@register_jitable
def compute_highway_loss(distance_m: float, carrier_hz: float) -> PathLoss:
    los_db = 32.4 + 20 * math.log10(distance_m) + 20 * math.log10(carrier_hz / 1e9)
    if distance_m <= 475:
        return _add_vehicle_blockage(distance_m, los_db, 2.1013e-6 * distance_m**2 - 0.002 * distance_m + 1.0193)
    return _add_vehicle_blockage(distance_m, los_db, 0.54 - 0.001 * (distance_m - 475))


@register_jitable
def compute_urban_loss(distance_m: float, carrier_hz: float) -> PathLoss:
    los_db = 38.77 + 16.7 * math.log10(distance_m) + 18.2 * math.log10(carrier_hz / 1e9)
    return _add_vehicle_blockage(distance_m, los_db, 1.05 * math.exp(-0.0114 * distance_m))


@register_jitable
def compute_nlos_loss(distance_m: float, carrier_hz: float) -> PathLoss:
    """Return the loss with a building between the two ends of every link."""
    loss_db = 36.85 + 30 * math.log10(distance_m) + 18.9 * math.log10(carrier_hz / 1e9)
    return PathLoss(loss_db, loss_db, 1.0, 4.0, 4.0)


@register_jitable
def _add_vehicle_blockage(distance_m: float, los_db: float, los_probability: float) -> PathLoss:
    """The blocker is a car as tall as the antennas (NLOSv), whose loss has a standard deviation of 4 dB."""
    nlos_db = los_db + 5 + max(0.0, 15 * math.log10(distance_m) - 41)
    return PathLoss(los_db, nlos_db, min(max(los_probability, 0.0), 1.0), 3.0, math.hypot(3.0, 4.0))
