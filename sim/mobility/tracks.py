"""Motion along piecewise linear paths, and the time at which two moving points go out of range."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Floats, Ints
from ..core.jit import compile_kernel

TRACK = np.dtype(
    [
        ("start_s", "f8"),  # the time of the position and velocity
        ("x_m", "f8"),
        ("y_m", "f8"),
        ("vx_mps", "f8"),
        ("vy_mps", "f8"),
        ("first", "i8"),  # the samples after `start_s` are `first:stop` of the paths; the point stays at the last
        ("stop", "i8"),
        ("departure_s", "f8"),  # when the point leaves the simulation
    ]
)
Tracks = NDArray[np.void]


class Paths(NamedTuple):
    """The samples that tracks refer to."""

    time_s: Floats
    xy: Floats


def create_static_tracks(xy: Floats) -> Tracks:
    tracks = np.zeros(len(xy), TRACK)
    tracks["x_m"], tracks["y_m"] = xy.T
    tracks["departure_s"] = np.inf
    return tracks


@compile_kernel()
def find_next_sample(paths: Paths, track: np.void, time_s: float, includes_time: bool) -> int:
    """Return the index of the track's first sample after `time_s`, or at it if `includes_time`."""
    low, high = track["first"], track["stop"]
    while low < high:
        middle = (low + high) // 2
        if paths.time_s[middle] < time_s or (paths.time_s[middle] == time_s and not includes_time):
            low = middle + 1
        else:
            high = middle
    return low


@compile_kernel()
def _interpolate_motion(paths: Paths, track: np.void, sample: int, time_s: float) -> tuple[float, float, float, float]:
    """Return x, y, vx and vy at `time_s` on the segment that ends at `sample`."""
    if sample == track["first"]:
        start_s, x, y = track["start_s"], track["x_m"], track["y_m"]
    else:
        start_s, x, y = paths.time_s[sample - 1], paths.xy[sample - 1, 0], paths.xy[sample - 1, 1]
    if sample == track["stop"]:
        return x, y, 0.0, 0.0
    duration_s = paths.time_s[sample] - start_s
    vx, vy = (paths.xy[sample, 0] - x) / duration_s, (paths.xy[sample, 1] - y) / duration_s
    return x + vx * (time_s - start_s), y + vy * (time_s - start_s), vx, vy


@compile_kernel()
def compute_motion(paths: Paths, track: np.void, time_s: float) -> tuple[float, float, float, float]:
    """Return x, y, vx and vy at `time_s`. On a sample the velocity is that before it, so the future stays hidden."""
    if time_s <= track["start_s"]:
        return track["x_m"], track["y_m"], track["vx_mps"], track["vy_mps"]
    return _interpolate_motion(paths, track, find_next_sample(paths, track, time_s, True), time_s)


@compile_kernel()
def compute_exit_s(x: float, y: float, vx: float, vy: float, radius_m: float) -> float:
    """Return the time until a point at (x, y) from a disc's center leaves it: 0 outside, inf if it does not move."""
    margin = radius_m**2 - x * x - y * y
    if margin < 0:
        return 0.0
    speed_squared, radial = vx * vx + vy * vy, x * vx + y * vy
    if speed_squared == 0:
        return np.inf
    return (np.sqrt(radial**2 + speed_squared * margin) - radial) / speed_squared


@compile_kernel()
def compute_link_end_s(paths: Paths, a: np.void, b: np.void, range_m: float, time_s: float, limit_s: float) -> float:
    """Return the first time from `time_s` to `limit_s` at which `a` and `b` go out of range or one departs."""
    limit_s = min(limit_s, a["departure_s"], b["departure_s"])
    i, j = find_next_sample(paths, a, time_s, False), find_next_sample(paths, b, time_s, False)
    while time_s < limit_s:
        ax, ay, avx, avy = _interpolate_motion(paths, a, i, time_s)
        bx, by, bvx, bvy = _interpolate_motion(paths, b, j, time_s)
        a_next_s = paths.time_s[i] if i < a["stop"] else np.inf
        b_next_s = paths.time_s[j] if j < b["stop"] else np.inf
        exit_s = time_s + compute_exit_s(ax - bx, ay - by, avx - bvx, avy - bvy, range_m)
        time_s = min(a_next_s, b_next_s, limit_s)
        if exit_s < time_s:
            return exit_s
        i += a_next_s == time_s
        j += b_next_s == time_s
    return time_s


@compile_kernel()
def compute_link_durations_s(
    paths: Paths, a: Tracks, a_rows: Ints, b: Tracks, b_rows: Ints, range_m: Floats, time_s: float
) -> Floats:
    """Return how long after `time_s` each pair `a[a_rows]`, `b[b_rows]` stays connected."""
    durations_s = np.empty(len(a_rows))
    for i in range(len(a_rows)):
        durations_s[i] = compute_link_end_s(paths, a[a_rows[i]], b[b_rows[i]], range_m[i], time_s, np.inf) - time_s
    return durations_s
