"""A user's channel as a table over distance and elevation, since a Numba kernel cannot call Python."""

import math

import numpy as np
from numba.extending import register_jitable

from ...core.arrays import Floats
from ...core.exceptions import InputError, format_user_error
from . import Channel
from .loss import PathLoss

POINTS_PER_DECADE = 64
DISTANCES_M = np.logspace(0, 6, 6 * POINTS_PER_DECADE + 1)
TABLE_SHAPE = (len(DISTANCES_M), 91, len(PathLoss._fields))
"""By distance, by whole degree of elevation, and by field of `PathLoss`."""


def tabulate_channel(key: str, channel: Channel, carrier_hz: float) -> Floats:
    """Return the values of `channel` in `TABLE_SHAPE`. Errors name the scenario's `key`."""
    table = np.empty(TABLE_SHAPE)
    for row, elevation_deg in np.ndindex(TABLE_SHAPE[:2]):
        distance_m = float(DISTANCES_M[row])
        try:
            loss = np.asarray(channel(distance_m, float(elevation_deg), carrier_hz), float).tolist()
            table[row, elevation_deg] = _validate_loss(loss)
        except Exception as error:
            arguments = f"distance_m = {distance_m:g} and elevation_deg = {elevation_deg}"
            raise InputError(f"{key}: at {arguments}: {format_user_error(error)}") from error
    return table


def _validate_loss(values: float | list[float]) -> PathLoss:
    if isinstance(values, float):
        values = [values, values, 1.0, 0.0, 0.0]
    if len(values) != len(PathLoss._fields):
        raise ValueError(f"returned {len(values)} values; return the loss in dB, or ({', '.join(PathLoss._fields)})")
    loss = PathLoss(*values)
    if not all(0 <= value <= 1000 for value in loss) or loss.los_probability > 1:
        raise ValueError(f"returned {loss}; each value must be from 0 to 1,000 dB, and los_probability from 0 to 1")
    return loss


@register_jitable
def interpolate_path_loss(table: Floats, distance_m: float, elevation_deg: float) -> PathLoss:
    """Interpolate `table` linearly in log distance and in elevation. Past its last distance, use that one."""
    position = min(math.log10(distance_m) * POINTS_PER_DECADE, table.shape[0] - 1)
    row, column = min(int(position), table.shape[0] - 2), min(int(elevation_deg), table.shape[1] - 2)
    u, v = position - row, elevation_deg - column

    def interpolate_field(field: int) -> float:
        near = (1 - v) * table[row, column, field] + v * table[row, column + 1, field]
        far = (1 - v) * table[row + 1, column, field] + v * table[row + 1, column + 1, field]
        return (1 - u) * near + u * far

    return PathLoss(
        interpolate_field(0), interpolate_field(1), interpolate_field(2), interpolate_field(3), interpolate_field(4)
    )
