"""BonnMotion's movements: a line for each node, of waypoints (time, x, y), with z too after a line "#3D"."""

from typing import IO

import numpy as np
import pyarrow as pa

from ...core.arrays import Floats
from ...core.exceptions import InputError
from ...core.table_reader import read_line_blocks
from .samples import TraceBuilder


def read_bonnmotion(file: IO[bytes]) -> TraceBuilder:
    """Every node stays at its last waypoint until the file's last time."""
    samples = TraceBuilder("BonnMotion", "metres", numbered=True, waypoints=True)
    value_count = 3
    last_waypoints: list[Floats] = []
    for first_line, data in read_line_blocks(file):
        for line_number, line in enumerate(data.decode("utf-8-sig").splitlines(), first_line):
            if line.strip().upper() == "#3D":
                value_count = 4
            if not (cells := line.partition("#")[0].split()):
                continue
            try:
                waypoints = np.array(cells, float).reshape(-1, value_count)
            except ValueError:
                raise InputError(f"line {line_number}: expected {value_count} numbers for each waypoint, but the "
                                 f"line has {len(cells)} values: {line[:60]!r}") from None  # fmt: skip
            if not np.isfinite(waypoints).all() or (np.diff(waypoints[:, 0]) < 0).any():
                raise InputError(f"line {line_number}: waypoints must be finite, and their times must not decrease")
            samples.add_samples(waypoints[:, 0], pa.repeat(str(len(last_waypoints)), len(waypoints)), waypoints[:, 1:3])
            last_waypoints.append(waypoints[-1, :3].copy())
    if last_waypoints:
        rows = np.array(last_waypoints)
        names = pa.array(map(str, range(len(rows))))
        samples.add_samples(np.full(len(rows), rows[:, 0].max()), names, rows[:, 1:])
    return samples
