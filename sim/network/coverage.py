"""Which of many endpoints are near any of a set of parents."""

import numpy as np

from ..core.arrays import Bools, Ints
from ..core.jit import compile_kernel
from ..mobility.tracks import compute_motion
from .topology import Topology

MARGIN_M = 1e-3
"""Keeps rounding from excluding a pair that `list_parents` would accept."""


@compile_kernel()
def compute_coverage_mask(topology: Topology, children: Ints, parents: Ints, time_s: float) -> Bools:
    """Return False for each vehicle of `children` that none of `parents` covers, and True for the rest."""
    discs = np.empty((len(parents), 3))
    for index, parent in enumerate(parents):
        x_m, y_m, _, _ = compute_motion(topology.paths, topology.tracks[parent], time_s)
        discs[index] = x_m, y_m, topology.endpoints[parent]["range_m"] + MARGIN_M
    is_covered = children >= topology.vehicle_count
    for index, child in enumerate(children):
        x_m, y_m, _, _ = compute_motion(topology.paths, topology.tracks[child], time_s)
        for disc in range(len(discs)):
            if (x_m - discs[disc, 0]) ** 2 + (y_m - discs[disc, 1]) ** 2 <= discs[disc, 2] ** 2:
                is_covered[index] = True
                break
    return is_covered
