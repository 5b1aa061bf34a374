"""A report as one HTML file, with its styles, scripts and data inside it."""

from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...sim.core.exceptions import RunError
from ..storage.filesystem import write_atomically
from ..storage.schema import REPORT_FILE
from .elements import SPAN_STYLES, Chart, Estimate, Page, Timeline, format_value

MAX_CURVE_POINTS = 500
MAX_CHART_POINTS = 8000


def write_page(page: Page, output_directory: Path) -> Path:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.filters |= {
        "format_value": format_value,
        "encode_chart": _encode_chart,
        "encode_timeline": _encode_timeline,
        "find_numeric_columns": _find_numeric_columns,
    }
    text = templates.get_template("page.html").render(page=page, name=output_directory.resolve().name)
    try:
        write_atomically(path := output_directory / REPORT_FILE, text.encode(errors="replace"))
    except OSError as error:
        raise RunError(f"{path}: {error.strerror}") from None
    return path


def _find_numeric_columns(rows: list[dict[str, Any]]) -> dict[str, bool]:
    """Return every column, and whether it holds numbers."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: any(isinstance(row.get(key), int | float | Estimate) for row in rows) for key in keys}


def _encode_chart(chart: Chart) -> dict[str, Any]:
    """For `charts.js`: a point is x, y, and the ends of its interval if it has one."""
    max_points = min(MAX_CURVE_POINTS, MAX_CHART_POINTS // len(chart.series) + 2)
    encoded_series = []
    for series in chart.series:
        points = np.array([part for part in (series.x, series.y, series.low, series.high) if part is not None], float).T
        points = points[np.isfinite(points[:, 1]) & ((points[:, 1] > 0) | (not chart.is_log_scale))]
        if not chart.categories and len(points) > max_points:
            points = points[np.linspace(0, len(points) - 1, max_points).round().astype(int)]
        rounded = [[float(f"{value:.6g}") for value in point if np.isfinite(value)] for point in points.tolist()]
        encoded_series.append({"name": series.name, "points": rounded})
    return vars(chart) | {"series": encoded_series}


def _encode_timeline(timeline: Timeline) -> dict[str, Any]:
    """For `timeline.js`: a span is an index into `styles`, its start and duration, and an index into `details`."""
    style_indices = {kind: index for index, kind in enumerate(SPAN_STYLES)}
    detail_indices: dict[str, int] = {}
    lanes = [
        {
            "name": lane.vehicle,
            "spans": [
                [
                    style_indices[span.kind],
                    round(span.start_s, 4),
                    float(f"{span.end_s - span.start_s:.4g}"),
                    detail_indices.setdefault(span.detail, len(detail_indices)),
                ]
                for span in lane.spans
            ],
        }
        for lane in timeline.lanes
    ]
    return {
        "styles": [style._asdict() for style in SPAN_STYLES.values()],
        "details": list(detail_indices),
        "lanes": lanes,
        "roundEnds": [round(time_s, 4) for time_s in timeline.round_ends_s],
        "end": timeline.end_s,
        "window": timeline.window_s,
    }
