"""The contents of a report, from which both the page and the exported files are rendered."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from ..storage import export

UNITS = {"s": "s", "j": "J", "m": "m", "bps": "bit/s"}


class SpanStyle(NamedTuple):
    label: str
    color: str
    height: float
    """Of the bar, as a fraction of the lane, so that the kinds differ in grayscale too. A marker has 0."""


SPAN_STYLES = {
    "download": SpanStyle(label="Download", color="#0072B2", height=0.85),
    "training": SpanStyle(label="Training", color="#7CCBA9", height=0.55),
    "waiting": SpanStyle(label="Waiting", color="#AAB3BD", height=0.14),
    "upload": SpanStyle(label="Upload", color="#E69F00", height=0.85),
    "handover": SpanStyle(label="Handover", color="#1C2530", height=0),
    "lost": SpanStyle(label="Update lost", color="#D1242F", height=0),
}


class Estimate(NamedTuple):
    """A mean and its 95% interval, whose ends are NaN if there is one seed."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        if not (half_width := self.high - self.mean) > 1e-12 * abs(self.mean) or not math.isfinite(half_width):
            return format_value(self.mean)
        digits = max(0, 1 - math.floor(math.log10(half_width)))
        return f"{self.mean:,.{digits}f} ± {half_width:,.{digits}f}"


@dataclass(frozen=True)
class Series:
    name: str
    x: ArrayLike
    """In a chart with categories, the index of each value's category."""
    y: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None


@dataclass(frozen=True)
class Chart:
    file: str
    title: str
    xlabel: str
    ylabel: str
    series: list[Series]
    categories: list[str] = field(default_factory=list)
    """If set, the chart is a dot plot with a row for each, and `ylabel` names its horizontal axis."""
    is_log_scale: bool = False
    includes_zero: bool = False
    """Whether the value axis must include zero."""


@dataclass(frozen=True)
class Table:
    file: str
    title: str
    rows: list[dict[str, Any]]
    note: str = ""


class Span(NamedTuple):
    """An interval in a lane, in simulated seconds. A marker has no length."""

    kind: str
    """A key of `SPAN_STYLES`."""
    start_s: float
    end_s: float
    detail: str


class Lane(NamedTuple):
    vehicle: str
    spans: list[Span]


@dataclass(frozen=True)
class Timeline:
    file: str
    title: str
    lanes: list[Lane]
    round_ends_s: list[float]
    end_s: float
    window_s: tuple[float, float]
    """The start and end of the page's first view, and of the exported figure."""
    note: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    timelines: list[Timeline] = field(default_factory=list)


@dataclass(frozen=True)
class Page:
    kind: str
    facts: dict[str, str]
    notes: list[str]
    sections: list[Section] = field(default_factory=list)
    maps: list[dict[str, Any]] = field(default_factory=list)
    scenarios: dict[str, str] = field(default_factory=dict)
    """TOML, by title."""


def format_value(value: Any) -> str:
    return export.format_value(value, thousands=",")


def format_metric_label(metric: str) -> str:
    """Return an axis label: "Latency (s)" for `latency_s`."""
    name, _, unit = metric.rpartition("_")
    words = (f"{name} ({UNITS[unit]})" if name and unit in UNITS else metric).replace("_", " ")
    return words[:1].upper() + words[1:]
