"""Building a trace from samples in any order: vehicle ids, gaps and units. Every reader uses this."""

import re
from array import array
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa

from ...core.arrays import Bools, Floats, Ints
from ...core.exceptions import InputError
from ...core.table_reader import normalize_name
from .plausibility import check_median_speed, check_vehicle_ids, find_outliers
from .projection import detect_degrees, find_utm_zone, project_to_utm
from .trace import Trace

MAX_SAMPLES = 100_000_000
MAX_NAME_LENGTH = 1000
MAX_CONFLICT_SHARE = 0.01
"""Of a GPS log's samples, the share that may contradict another with the same id and time."""
INVALID_M = 1e9
"""SUMO's invalid position is -2^30."""


def parse_time_s(text: str) -> float:
    """Parse `text` as seconds, SUMO's clock time ([days:]hours:minutes:seconds), or an ISO 8601 date and time."""
    if clock := re.fullmatch(r"(-?)(?:(\d+):)?(\d+):(\d\d):(\d\d)(\.\d*)?", text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups()[1:5])
        return float(f"{clock[1]}{((days * 24 + hours) * 60 + minutes) * 60 + seconds}{clock[6] or ''}")
    if re.match(r"\d{4}-\d\d-\d\d", text):
        timestamp = datetime.fromisoformat(text)
        return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()
    return float(text)


def _find_first_samples(vehicle: Ints) -> Ints:
    return np.flatnonzero(np.append(True, vehicle[1:] != vehicle[:-1]))


@dataclass
class TraceBuilder:
    """Accumulates the samples of a trace's files."""

    file_format: str
    units: str | None = None
    """The units that the file declares, if any."""
    ids: dict[str, int] = field(default_factory=dict)
    steps_s: list[Floats] = field(default_factory=list)
    """SUMO's steps, at each of which it lists every vehicle that is on the road."""
    numbered: bool = False
    """Whether names are numbers that were given out in order of appearance."""
    waypoints: bool = False
    """Whether the samples are the exact waypoints of paths that have no gaps."""
    measured: bool = False
    """Whether the samples may have measurement errors, and the columns may have been misidentified."""

    def __post_init__(self) -> None:
        # These grow in place, where a list of blocks would need a second copy to join them.
        self._vehicle = array("i")
        self._time_s = array("d")
        self._xy = array("d")

    def add_samples(self, time_s: Floats, names: Any, xy: Floats) -> None:
        """Append samples: `time_s` of shape [n], vehicle `names` as an Arrow array, and `xy` of shape [n, 2]."""
        valid = (np.abs(xy[:, 0]) < INVALID_M) & (np.abs(xy[:, 1]) < INVALID_M)
        if not valid.all():
            time_s = time_s[valid]
            names = names.filter(valid)
            xy = xy[valid]
        encoded = names.dictionary_encode()
        distinct = list(map(normalize_name, encoded.dictionary.to_pylist()))
        if max(map(len, distinct), default=0) > MAX_NAME_LENGTH:
            raise InputError(f"a vehicle's id is longer than the limit of {MAX_NAME_LENGTH:,} characters")
        if len(self._time_s) + len(time_s) > MAX_SAMPLES:
            raise InputError(f"more than the limit of {MAX_SAMPLES:,} samples")
        for name in filterfalse(self.ids.__contains__, distinct):
            self.ids[name] = len(self.ids)
        ids = np.fromiter(map(self.ids.__getitem__, distinct), np.intc)
        self._vehicle.frombytes(ids[encoded.indices.to_numpy()].tobytes())
        self._time_s.frombytes(time_s.tobytes())
        self._xy.frombytes(xy.tobytes())

    def extend(self, other: "TraceBuilder") -> None:
        """Add the samples of another file of the same trace."""
        if (other.file_format, other.units) != (self.file_format, self.units):
            raise InputError(
                f"its format or units differ from those of the directory's first file ({self.file_format})"
            )
        names = pa.array(list(other.ids), pa.string()).take(np.frombuffer(other._vehicle, np.intc))
        self.add_samples(np.frombuffer(other._time_s), names, np.frombuffer(other._xy).reshape(-1, 2))
        self.steps_s += other.steps_s

    def build_trace(self, units: str, max_gap_s: float | None) -> Trace:
        """Validate the samples and return the trace in metres. The parameters are the keys of `[mobility]`."""
        if not self.ids:
            raise InputError("no vehicle with a position (persons and containers are not vehicles)")
        names, vehicle, time_s, xy = self._sort_samples()
        if max(time_s.max(), -time_s.min()) > 1e11:
            raise InputError(f"times such as {time_s.max():.0f} are too large to be seconds; set mobility.time_unit")
        same_vehicle = vehicle[1:] == vehicle[:-1]
        duplicates = np.flatnonzero(same_vehicle & (time_s[1:] == time_s[:-1]))
        conflicts = duplicates[(xy[duplicates] != xy[duplicates + 1]).any(axis=1)]
        gps_log = self.measured and self.units == "degrees"
        if len(conflicts) > gps_log * MAX_CONFLICT_SHARE * len(xy):
            raise InputError(f'vehicle "{names[vehicle[conflicts[0]]]}" has two positions at time '
                             f"{time_s[conflicts[0]]:.15g}")  # fmt: skip
        dropped_count = 0
        if len(duplicates):
            # Neither of two conflicting fixes is preferred, so that the order of rows changes nothing.
            instant = np.cumsum(np.append(True, ~same_vehicle | (time_s[1:] != time_s[:-1])))
            keep = ~np.isin(instant, instant[conflicts])
            dropped_count = int((~keep).sum())
            keep[duplicates] = False
            vehicle = vehicle[keep]
            time_s = time_s[keep]
            xy = xy[keep]
        if self.measured:
            check_vehicle_ids(np.bincount(vehicle))
        degrees = self._detect_degrees(vehicle, time_s, xy, units)
        if self.measured and not (keep := ~find_outliers(vehicle, time_s, xy, degrees)).all():
            dropped_count += int((~keep).sum())
            vehicle = vehicle[keep]
            time_s = time_s[keep]
            xy = xy[keep]
        same_vehicle = vehicle[1:] == vehicle[:-1]
        first = _find_first_samples(vehicle)
        zone = find_utm_zone(xy) if degrees else None
        if zone:
            project_to_utm(xy, zone)
        if self.waypoints:
            max_gap_s = np.inf
        else:  # SUMO's text has centimetres and its Parquet has every digit; both must give one run
            np.round(xy, 2, out=xy)
        gap = np.diff(time_s) > max_gap_s * (1 + 1e-6) if max_gap_s else self._find_gaps(time_s, same_vehicle, first)
        trip_start = np.flatnonzero(np.concatenate([[True], gap | ~same_vehicle, [True]]))
        trip_vehicle = vehicle[trip_start[:-1]].astype(np.int64)
        trace = Trace(
            names=names,
            time_s=time_s,
            xy=xy,
            trip_start=trip_start,
            trip_vehicle=trip_vehicle,
            file_format=self.file_format,
            utm_zone=zone,
            dropped_count=dropped_count,
        )
        if self.measured:
            check_median_speed(trace.median_speed_mps)
        return trace

    def _detect_degrees(self, vehicle: Ints, time_s: Floats, xy: Floats, units: str) -> bool:
        if self.measured and units == "auto":
            if self.units:  # lon and lat headings, or a length unit
                return self.units == "degrees"
            if np.abs(xy).max() <= 360:  # one fix at 0, 0 would make a drive in degrees look like one in metres
                keep = ~find_outliers(vehicle, time_s, xy, degrees=True)
                vehicle = vehicle[keep]
                time_s = time_s[keep]
                xy = xy[keep]
        return detect_degrees(time_s, xy, _find_first_samples(vehicle), units, self.units)

    def _sort_samples(self) -> tuple[list[str], Ints, Floats, Floats]:
        """Ids follow first appearance and then the name, so the order of a file's rows changes nothing."""
        vehicle = np.frombuffer(self._vehicle, np.intc)
        time_s = np.frombuffer(self._time_s)
        xy = np.frombuffer(self._xy).reshape(-1, 2)
        del self._vehicle, self._time_s, self._xy
        first_s = np.full(len(self.ids), np.inf)
        np.minimum.at(first_s, vehicle, time_s)
        names = sorted(self.ids, key=lambda name: (first_s[self.ids[name]], self.numbered * len(name), name))
        vehicle = np.argsort([self.ids[name] for name in names]).astype(np.intc)[vehicle]
        order = np.lexsort((time_s, vehicle))
        vehicle = vehicle[order]
        time_s = time_s[order]
        return names, vehicle, time_s, xy.take(order, axis=0)

    def _find_gaps(self, time_s: Floats, same_vehicle: Bools, first: Ints) -> Bools:
        """Return the mask of intervals between consecutive samples in which the vehicle is off the road."""
        if not same_vehicle.any():
            return same_vehicle
        interval = np.full(len(time_s), np.inf)
        np.subtract(time_s[1:], time_s[:-1], out=interval[:-1], where=same_vehicle)
        median_interval = np.quantile(interval[:-1][same_vehicle], 0.5, method="lower", overwrite_input=True)
        skips_step = np.zeros_like(same_vehicle)
        if self.steps_s:
            steps_s = np.unique(np.concatenate(self.steps_s))
            long_intervals = np.flatnonzero(same_vehicle & (interval[:-1] > 1.5 * np.diff(steps_s).min()))
            skips_step[long_intervals] = (
                np.searchsorted(steps_s, time_s[long_intervals + 1]) - np.searchsorted(steps_s, time_s[long_intervals])
                > 1
            )
            skips_step &= skips_step.sum() < same_vehicle.sum() / 2  # or else the steps are not the vehicles' own
        is_regular = (
            np.count_nonzero((interval > 0.75 * median_interval) & (interval < 1.25 * median_interval))
            >= 0.8 * same_vehicle.sum()
        )
        if self.steps_s and not is_regular:
            return skips_step
        # In a plain table some vehicles may report more rarely than the rest.
        counts = np.diff(first, append=len(time_s))
        vehicle_interval = np.where(
            counts > 2, np.maximum(np.minimum.reduceat(interval, first), median_interval), median_interval
        )
        return skips_step | (interval > np.repeat(vehicle_interval * (1.5 if is_regular else 10), counts))[:-1]
