"""Descriptions of trace tables: the scenario's own, and those of public data sets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from ...core.settings import Settings

Column = str | Annotated[int, Field(ge=0)] | None
SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0}
METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "km": 1000.0, "ft": 0.3048, "mi": 1609.344}


class ColumnSettings(Settings):
    time: Column = None
    """The column of times."""
    id: Column = None
    """The column that names the vehicle."""
    x: Column = None
    """The column of x."""
    y: Column = None
    """The column of y."""
    lon: Column = None
    """The column of longitudes."""
    lat: Column = None
    """The column of latitudes."""
    lon_lat: Column = None
    """A column that holds both coordinates, as in POINT(longitude latitude)."""
    lat_lon: Column = None
    """A column that holds both coordinates, as in POINT(latitude longitude)."""


@dataclass(frozen=True)
class TableFormat:
    columns: Mapping[str, list[str] | int] = field(default_factory=dict)
    """By role, a column index or patterns for the normalized heading."""
    time_unit: str | None = None
    """A key of `SECONDS_PER_UNIT`, or "frame", whose rate is in the recording's metadata file."""
    length_unit: str | None = None
    file_pattern: str = "*"
    """The files of a directory that hold samples."""
    id_from_filename: bool = False


FORMATS = {
    "t-drive": TableFormat({"id": 0, "time": 1, "lon": 2, "lat": 3}),
    "rome": TableFormat({"id": 0, "time": 1, "lat_lon": 2}),
    "cabspotting": TableFormat({"lat": 0, "lon": 1, "time": 3}, file_pattern="new_*", id_from_filename=True),
    "tapas-cologne": TableFormat({"time": 0, "id": 1, "x": 2, "y": 3}, length_unit="m"),
    "ngsim": TableFormat(
        {"id": ["vehicle_id"], "time": ["global_time"], "x": ["local_x"], "y": ["local_y"]},
        time_unit="ms",
        length_unit="ft",
    ),
    "highd": TableFormat(
        {"id": ["trackid", "id"], "time": ["frame"], "x": ["xcenter", "x"], "y": ["ycenter", "y"]},
        time_unit="frame",
        length_unit="m",
    ),
    "interaction": TableFormat(
        {"id": ["track_id"], "time": ["timestamp_ms"], "x": ["x"], "y": ["y"]}, time_unit="ms", length_unit="m"
    ),
}
