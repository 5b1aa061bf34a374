"""The vehicles' state at one time, and the predicted and true durations of their links."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.jit import compile_kernel
from .tracks import Paths, Tracks, compute_exit_s, compute_link_durations_s, create_static_tracks


@dataclass(frozen=True)
class Snapshot:
    """The vehicles that are present at `time_s`, one row each, sorted by id."""

    time_s: float
    ids: Ints
    xy: Floats
    velocity: Floats
    heading: Floats
    """A unit vector. A stationary vehicle keeps its last one."""
    trip: Ints
    """Changes when a vehicle leaves and comes back."""
    path_range: Ints
    """The indices in `path_s` and `path_xy` of each vehicle's next sample and of its trip's last."""
    path_s: Floats
    path_xy: Floats

    @property
    def remaining_trip_s(self) -> Floats:
        """The time until each vehicle leaves the road."""
        return self.path_s[self.path_range[:, 1]] - self.time_s

    @cached_property
    def paths(self) -> Paths:
        return Paths(np.ascontiguousarray(self.path_s, float), np.ascontiguousarray(self.path_xy, float))

    @cached_property
    def tracks(self) -> Tracks:
        tracks = create_static_tracks(self.xy)
        tracks["start_s"] = self.time_s
        tracks["vx_mps"], tracks["vy_mps"] = self.velocity.T
        tracks["first"] = self.path_range[:, 0]
        tracks["stop"] = self.path_range[:, 1] + 1
        tracks["departure_s"] = self.path_s[self.path_range[:, 1]]
        return tracks

    def filter_rows(self, rows: Bools) -> "Snapshot":
        columns = ("ids", "xy", "velocity", "heading", "trip", "path_range")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def compute_link_duration_s(self, a: Ints, b: Ints, range_m: float) -> Floats:
        """Return how long the vehicles in rows `a` and `b` really stay in range and on the road."""
        return self._compute_durations_s(a, self.tracks, b, np.full(len(a), range_m))

    def compute_coverage_duration_s(self, rows: Ints, center: Floats, radius_m: Floats) -> Floats:
        """Return how long each vehicle in `rows` really stays in its disc and on the road."""
        return self._compute_durations_s(rows, create_static_tracks(center), np.arange(len(rows)), radius_m)

    def _compute_durations_s(self, rows: Ints, peers: Tracks, peer_rows: Ints, range_m: Floats) -> Floats:
        rows, peer_rows = np.ascontiguousarray(rows, np.int64), np.ascontiguousarray(peer_rows, np.int64)
        range_m = np.ascontiguousarray(range_m, float)
        return compute_link_durations_s(self.paths, self.tracks, rows, peers, peer_rows, range_m, float(self.time_s))


def predict_sojourn_s(offset: Floats, velocity: Floats, radius_m: Floats | float) -> Floats:
    """Return the time until a point at `offset` from a disc's center leaves it: 0 outside, inf if stationary."""
    columns = np.broadcast_arrays(offset[..., 0], offset[..., 1], velocity[..., 0], velocity[..., 1], radius_m)
    return _compute_exit_times_s(*(np.array(column, float).ravel() for column in columns)).reshape(columns[0].shape)


@compile_kernel()
def _compute_exit_times_s(x: Floats, y: Floats, vx: Floats, vy: Floats, radius_m: Floats) -> Floats:
    times_s = np.empty(len(x))
    for i in range(len(x)):
        times_s[i] = compute_exit_s(x[i], y[i], vx[i], vy[i], radius_m[i])
    return times_s
