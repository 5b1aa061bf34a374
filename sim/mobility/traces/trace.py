"""Recorded movement: vehicles enter and leave, and move in straight lines between their samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.jit import compile_kernel
from ..snapshot import Snapshot

TRAFFIC_POINTS = 100_003
"""A prime, so that the points do not alias with the sampling period."""


@dataclass(frozen=True)
class Trace:
    """Samples in order of vehicle, then time. A trip is a run of one vehicle's samples with no gap.

    Velocities and headings come from the positions, so a file's speed and angle columns change nothing.
    """

    names: list[str]
    """By vehicle id, which follows first appearance."""
    time_s: Floats
    xy: Floats
    """In metres."""
    trip_start: Ints
    """Each trip's first sample, and then the number of samples."""
    trip_vehicle: Ints
    file_format: str = "table"
    """The kind of file that it was read from."""
    utm_zone: int | None = None
    """If the file is in degrees, the EPSG code of the UTM zone that `xy` is in."""
    dropped_count: int = 0
    """The number of impossible position fixes that were left out."""

    @cached_property
    def start_s(self) -> float:
        return float(self.time_s.min())

    @cached_property
    def end_s(self) -> float:
        return float(self.time_s.max())

    @cached_property
    def last_sample_s(self) -> Floats:
        """The time of each vehicle's last sample."""
        last_s = np.full(len(self.names), -np.inf)
        np.maximum.at(last_s, self.trip_vehicle, self.time_s[self.trip_start[1:] - 1])
        return last_s

    @cached_property
    def bounds(self) -> Floats:
        """The bounding box in metres: [[min x, min y], [max x, max y]]."""
        return np.array([[reduce(axis) for axis in self.xy.T] for reduce in (np.min, np.max)])

    @cached_property
    def median_speed_mps(self) -> float:
        """Over the intervals between the consecutive samples of each trip; 0 if there is none."""
        in_trip = np.ones(len(self.time_s) - 1, bool)
        in_trip[self.trip_start[1:-1] - 1] = False
        distance_m = np.hypot(np.diff(self.xy[:, 0]), np.diff(self.xy[:, 1]))[in_trip]
        return float(np.median(distance_m / np.diff(self.time_s)[in_trip])) if in_trip.any() else 0.0

    @cached_property
    def traffic_points(self) -> Floats:
        """Points along all paths, evenly spread over the time that vehicles spend on the road."""
        interval_s = np.diff(self.time_s, prepend=0)
        interval_s[self.trip_start[:-1]] = 0
        if not interval_s.any():
            return self.xy
        cumulative_s = np.cumsum(interval_s, out=interval_s)
        query_s = (np.arange(TRAFFIC_POINTS) + 0.5) * (cumulative_s[-1] / TRAFFIC_POINTS)
        next_sample = np.searchsorted(cumulative_s, query_s)
        fraction = (
            (cumulative_s[next_sample] - query_s) / (cumulative_s[next_sample] - cumulative_s[next_sample - 1])
        )[:, None]
        return self.xy[next_sample] + fraction * (self.xy[next_sample - 1] - self.xy[next_sample])

    def get_snapshot(self, time_s: float) -> Snapshot:
        """Return the vehicles that are on the road at `time_s`, with interpolated positions."""
        first = self.trip_start[:-1]
        last = self.trip_start[1:] - 1
        trips = np.flatnonzero((self.time_s[first] <= time_s) & (time_s < self.time_s[last]))
        first = first[trips]
        last = last[trips]
        next_sample, heading_sample = _find_segments(float(time_s), self.time_s, self.xy, first, last)
        fraction = (time_s - self.time_s[next_sample - 1]) / (self.time_s[next_sample] - self.time_s[next_sample - 1])
        velocity_sample = np.maximum(
            next_sample - (fraction == 0), first + 1
        )  # on a sample, the segment that ends there
        displacement = self.xy[heading_sample] - self.xy[heading_sample - 1]
        displacement[~displacement.any(axis=1), 0] = 1  # a vehicle that never moves faces east
        return Snapshot(
            time_s=float(time_s),
            ids=self.trip_vehicle[trips],
            xy=self.xy[next_sample - 1] + fraction[:, None] * (self.xy[next_sample] - self.xy[next_sample - 1]),
            velocity=(self.xy[velocity_sample] - self.xy[velocity_sample - 1])
            / (self.time_s[velocity_sample] - self.time_s[velocity_sample - 1])[:, None],
            heading=displacement / np.linalg.norm(displacement, axis=1, keepdims=True),
            trip=trips,
            path_range=np.column_stack([next_sample, last]),
            path_s=self.time_s,
            path_xy=self.xy,
        )


@compile_kernel()
def _find_segments(query_s: float, time_s: Floats, xy: Floats, first: Ints, last: Ints) -> tuple[Ints, Ints]:
    """Return each trip's first sample after `query_s`, and the end of the segment that gives its heading."""
    next_sample = np.empty_like(first)
    heading_sample = np.empty_like(first)
    for trip in range(len(first)):
        next_sample[trip] = first[trip] + np.searchsorted(time_s[first[trip] : last[trip] + 1], query_s, side="right")
        i = max(next_sample[trip] - (time_s[next_sample[trip] - 1] == query_s), first[trip] + 1)
        while i > first[trip] + 1 and xy[i, 0] == xy[i - 1, 0] and xy[i, 1] == xy[i - 1, 1]:
            i -= 1
        while i < last[trip] and xy[i, 0] == xy[i - 1, 0] and xy[i, 1] == xy[i - 1, 1]:
            i += 1  # before its first move, a vehicle has that move's heading
        heading_sample[trip] = i
    return next_sample, heading_sample
