"""Checks that a table's samples describe vehicles, and the detection of isolated position errors."""

import numpy as np

from ...core.arrays import Bools, Floats, Ints
from ...core.exceptions import InputError

MAX_SPEED_MPS = 70.0
MIN_JUMP_M = 100.0
"""A shorter displacement is never an error: at a high sampling rate, GPS noise alone exceeds `MAX_SPEED_MPS`."""
MAX_OUTLIER_RUN = 3
MAX_MEDIAN_SPEED_MPS = 340.0
METRES_PER_DEGREE = 111_195.0


def find_outliers(vehicle: Ints, time_s: Floats, xy: Floats, degrees: bool) -> Bools:
    """Mark the short runs of samples that a vehicle can neither reach nor leave at `MAX_SPEED_MPS`.

    Samples are sorted by vehicle and time. A jump after which the vehicle stays is not marked.
    """

    def is_jump(before: Ints | slice, after: Ints | slice) -> Bools:
        dx, dy = (xy[after] - xy[before]).T
        if degrees:
            dx = ((dx + 180) % 360 - 180) * np.cos(np.radians(xy[before, 1] + dy / 2))
        distance_m = np.hypot(dx, dy) * (METRES_PER_DEGREE if degrees else 1)
        return distance_m > np.maximum(MAX_SPEED_MPS * (time_s[after] - time_s[before]), MIN_JUMP_M)

    same_vehicle = vehicle[1:] == vehicle[:-1]
    boundaries = np.flatnonzero(~same_vehicle | is_jump(slice(-1), slice(1, None))) + 1
    start = np.append(0, boundaries)
    end = np.append(boundaries, len(xy))
    length = end - start
    joined = same_vehicle[boundaries - 1]

    def get_neighbor_lengths(lengths: Ints) -> tuple[Ints, Ints]:
        return np.append(0, lengths[:-1] * joined), np.append(lengths[1:] * joined, 0)

    previous, following = get_neighbor_lengths(length)
    interior = (previous > 0) & (following > 0)
    outlier = interior & (length <= MAX_OUTLIER_RUN) & (length < np.maximum(previous, following))
    outlier[outlier] = ~is_jump(start[outlier] - 1, end[outlier])
    # A vehicle's first or last sample has one neighboring run, which must itself be valid.
    outlier |= ~interior & (length == 1) & (np.maximum(*get_neighbor_lengths(length * ~outlier)) > 1)
    return np.repeat(outlier, length)


def check_vehicle_ids(sample_counts: Ints) -> None:
    """Refuse an id column that numbers rows. `sample_counts` is by vehicle."""
    if (single_count := np.count_nonzero(sample_counts == 1)) > sample_counts.sum() / 2:
        raise InputError(
            f"{single_count:,} of {len(sample_counts):,} ids occur in one row only, so the id column does not "
            "identify vehicles; set mobility.columns.id to the column that does"
        )


def check_median_speed(speed_mps: float) -> None:
    if speed_mps > MAX_MEDIAN_SPEED_MPS:
        raise InputError(
            f"the median speed is {speed_mps:,.0f} m/s, above the limit of {MAX_MEDIAN_SPEED_MPS:g}; check "
            "mobility.columns.id, mobility.time_unit and mobility.length_unit"
        )
