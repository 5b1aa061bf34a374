"""Frequency reuse: which of a tier's channels each cell uses."""

import numpy as np

from ..core.arrays import Floats, Ints


def assign_channels(xy: Floats, channel_count: int) -> Ints:
    """Color the cells at `xy` with `channel_count` channels, so that neighbors differ where they can.

    This greedy coloring takes next the cell nearest to those already colored, and gives it the channel whose nearest
    user is farthest away. Along a road it yields 0, 1, ..., `channel_count` - 1, 0, ...
    """
    channels = np.zeros(len(xy), np.int64)
    if channel_count == 1:
        return channels
    nearest_user_m = np.full((len(xy), channel_count), np.inf)
    priority_m = np.full(len(xy), np.inf)
    is_colored = np.zeros(len(xy), bool)
    for _ in range(len(xy)):
        cell = np.argmin(priority_m)
        channel = channels[cell] = np.argmax(nearest_user_m[cell])
        is_colored[cell] = True
        distance_m = np.linalg.norm(xy - xy[cell], axis=1)
        nearest_user_m[:, channel] = np.minimum(nearest_user_m[:, channel], distance_m)
        priority_m = np.where(is_colored, np.inf, np.minimum(priority_m, distance_m))
    return channels
