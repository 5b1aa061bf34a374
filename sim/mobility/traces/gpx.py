"""GPX logs: each <trk> is a vehicle. Routes and <wpt> elements are not samples."""

from typing import IO

import numpy as np
import pyarrow as pa

from ...core.exceptions import InputError
from ...core.xml_elements import iterate_elements
from .samples import TraceBuilder, parse_time_s


def read_gpx(file: IO[bytes], name_prefix: str) -> TraceBuilder:
    """Name each vehicle by `name_prefix` and its track's name, or its number if the name is missing or taken."""
    samples = TraceBuilder("GPX", "degrees", measured=True)
    points: list[tuple[float, float, float]] = []
    for element in iterate_elements(file, {"trkpt", "trk"}):
        if element.tag == "trkpt":
            time = element.findtext("time", "").strip()
            lon = element.get("lon", "")
            lat = element.get("lat", "")
            try:
                points.append((parse_time_s(time), float(lon), float(lat)))
            except ValueError:
                raise InputError(f"point {len(points) + 1} of track {len(samples.ids) + 1} needs a valid time, lon and "
                                 f"lat; it has {time[:40]!r}, {lon[:40]!r} and {lat[:40]!r}") from None  # fmt: skip
        elif points:
            name = name_prefix + " ".join(element.findtext("name", "").split())
            while name == name_prefix or name in samples.ids:
                name += f"#{len(samples.ids) + 1}"
            rows = np.array(points)
            points = []
            samples.add_samples(rows[:, 0], pa.repeat(name, len(rows)), rows[:, 1:])
    if not samples.ids:
        raise InputError("the GPX file has no <trk> with points; routes and waypoints are not samples")
    return samples
