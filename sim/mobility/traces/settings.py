"""The scenario's `[mobility]` table."""

from typing import Literal

from ...core.settings import Positive, ResolvedPath, Settings
from .formats import ColumnSettings


class TraceSettings(Settings):
    """Recorded traffic in place of the built-in road."""

    trace: ResolvedPath | None = None
    """SUMO's floating-car data (XML, CSV or Parquet), ns-2 or BonnMotion movements, GPX, a table of time, id, x
    and y, or a directory of tables or GPX files."""
    format: Literal[
        "auto", "t-drive", "rome", "cabspotting", "tapas-cologne", "ngsim", "highd", "interaction", "bonnmotion",
        "ns-2", "ns-2-sumo",
    ] = "auto"  # fmt: skip
    """The layout of the trace. A table with no header needs this key or `columns`."""
    start_s: float | None = None
    """The time in the trace at which the run starts. If unset, the time of its first sample."""
    speed_scale: Positive = 1.0
    """The factor by which the replay of the trace is sped up."""
    units: Literal["auto", "metres", "degrees"] = "auto"
    """The units of the trace's x and y. "auto" infers them from vehicle speeds, and fails if that is ambiguous."""
    time_unit: Literal["s", "ms", "us", "ns", "min", "h"] | None = None
    """The unit of a table's times: "s", "ms", "us", "ns", "min" or "h". If unset, the format's, or seconds."""
    length_unit: Literal["m", "cm", "km", "ft", "mi"] | None = None
    """The unit of a table's x and y: "m", "cm", "km", "ft" or "mi". If unset, the format's, or as in `units`."""
    max_gap_s: Positive | None = None
    """A vehicle is off the road between samples further apart than this. If unset, inferred from the sampling."""
    columns: ColumnSettings = ColumnSettings()
    """A table's columns, each as a heading or an index from 0. Unset, the format's, or a usual heading."""
