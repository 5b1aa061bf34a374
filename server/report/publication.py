"""Exports a report's figures and tables as files for a paper."""

import re
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from ...sim.core.exceptions import RunError
from ..storage.export import write_csv, write_table
from .elements import Chart, Estimate, Page, Table, Timeline, format_value
from .exports import TABLE_PREAMBLE
from .figures import COLUMN_WIDTH_IN, create_figure, draw_line, get_line_style
from .limits import AxisLimits
from .timeline_figure import draw_timeline, select_figure_lanes

LEGEND_WIDTH_CHARACTERS = 56
MAX_BANDS = 2
"""More overlapping bands would hide the curves, so their intervals are drawn as staggered error bars."""
ERROR_BAR_COUNT = 6


def save_figures_and_tables(page: Page, output_directory: Path, limits: AxisLimits) -> None:
    """Save each figure as PDF with its data as CSV, and each table as LaTeX and CSV. `limits` are by axis label."""
    used_names: set[str] = set()

    def reserve_path(subdirectory: str, name: str) -> Path:
        name = f"{subdirectory}/{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:120]}"
        while name.lower() in used_names:
            name += "_"
        used_names.add(name.lower())
        return output_directory / name

    try:
        for section in page.sections:
            for chart in section.charts:
                if chart.series:
                    _save_chart(chart, reserve_path("figures", chart.file), limits)
            for timeline in section.timelines:
                _save_timeline(timeline, reserve_path("figures", timeline.file))
            for table in section.tables:
                if table.rows:
                    _save_table(table, reserve_path("tables", table.file))
    except OSError as error:
        raise RunError(f"{error.filename or output_directory}: {error.strerror}") from None


def _save_table(table: Table, path: Path) -> None:
    tex_path = Path(f"{path}.tex")
    blocks = []
    for keys in _split_columns(table):
        write_table(path, [{key: row.get(key) for key in keys} for row in table.rows])
        blocks.append(tex_path.read_text(encoding="utf-8"))
    body = "\\par\\medskip\n".join(blocks).replace("±", r"$\pm$")
    comment = " ".join(f"{table.title}. {table.note}".split())
    tex_path.write_text("\n".join([f"% {comment}", TABLE_PREAMBLE, body + r"\par}", ""]), encoding="utf-8")
    rows: list[dict[str, Any]] = [{} for _ in table.rows]
    for row, cells in zip(rows, table.rows, strict=True):
        for key, cell in cells.items():
            values = cell if isinstance(cell, Estimate) else [cell]
            for column, value in zip((key, f"{key} low", f"{key} high"), values, strict=False):
                row[column] = None if value != value else value
    write_csv(Path(f"{path}.csv"), rows)


def _split_columns(table: Table) -> list[list[str]]:
    """Return blocks of columns that each fit one column of a paper, and each begin with the row labels."""
    keys = list(dict.fromkeys(key for row in table.rows for key in row))
    widths_pt = {
        key: max(map(_estimate_width_pt, [key, *(format_value(row.get(key)) for row in table.rows)])) for key in keys
    }
    label_keys = keys[:1] + ["Policy"] * ("Policy" in keys[1:])
    blocks = [list(label_keys)]
    for key in keys[len(label_keys) :]:
        if blocks[-1] != label_keys and sum(map(widths_pt.__getitem__, [*blocks[-1], key])) > 72 * COLUMN_WIDTH_IN:
            blocks.append(list(label_keys))
        blocks[-1].append(key)
    return blocks


def _estimate_width_pt(cell: str) -> float:
    """In 8-point Computer Modern, with the padding on both sides."""
    return 6 + sum(2.9 if char in " .,-ijlf" else 6.7 if char in "=±<>%&mw" or char.isupper() else 4.3 for char in cell)


def _save_figure(figure: Figure, rows: list[dict[str, Any]], path: Path) -> None:
    """`rows` must begin with the columns "series" and "x", by which `remove_exports` recognizes the file."""
    write_csv(Path(f"{path}.csv"), rows)
    figure.savefig(f"{path}.pdf", metadata={"CreationDate": None})


def _save_timeline(timeline: Timeline, path: Path) -> None:
    lanes = select_figure_lanes(timeline)
    rows = [
        {"series": span.kind, "x": span.start_s, "x_end": span.end_s, "vehicle": lane.vehicle, "detail": span.detail}
        for lane in lanes
        for span in lane.spans
    ]
    if rows:
        with create_figure(figsize=(COLUMN_WIDTH_IN, 0.95 + 0.115 * len(lanes))) as figure:
            draw_timeline(figure, timeline, lanes)
            _save_figure(figure, rows, path)


def _save_chart(chart: Chart, path: Path, limits: AxisLimits) -> None:
    labels = [fill(series.name, LEGEND_WIDTH_CHARACTERS) for series in chart.series]
    column_count = max(1, min(3, LEGEND_WIDTH_CHARACTERS // (max(map(len, labels), default=0) + 7)))
    legend_in = 0.15 * sum(label.count("\n") + 1 for label in labels) / column_count if len(labels) > 1 else 0
    axes_in = 0.6 + len(chart.categories) * max(0.28, min(0.9, 0.09 * (len(labels) + 1))) if chart.categories else 2.4
    with create_figure(figsize=(COLUMN_WIDTH_IN, legend_in + axes_in)) as figure:
        lines = (_draw_dots if chart.categories else _draw_lines)(axes := figure.add_subplot(), chart)
        if not chart.categories:
            axes.set(xlim=limits.get(chart.xlabel), ylim=limits.get(chart.ylabel))
        if labels not in ([""], ["global model"], []):
            figure.legend(lines, labels, loc="outside upper center", ncols=column_count)
        _save_figure(figure, _build_point_rows(chart), path)


def _build_point_rows(chart: Chart) -> list[dict[str, Any]]:
    rows = []
    for series in chart.series:
        parts = {"x": series.x, "y": series.y, "low": series.low, "high": series.high}
        columns = {key: np.asarray(part).tolist() for key, part in parts.items() if part is not None}
        if chart.categories:
            columns["x"] = [chart.categories[index] for index in columns["x"]]
        for point in zip(*columns.values(), strict=True):
            cells = {key: value for key, value in zip(columns, point, strict=True) if value == value}
            if "y" in cells:
                rows.append({"series": series.name} | cells)
    return rows


def _draw_lines(axes: Axes, chart: Chart) -> list[Line2D]:
    lines = []
    has_error_bars = len(chart.series) > MAX_BANDS
    for index, series in enumerate(chart.series):
        is_known = ~np.isnan(np.asarray(series.y, float))
        parts = (series.x, series.y, series.low, series.high)
        x, y, *interval = (np.asarray(part)[is_known] for part in parts if part is not None)
        lines.append(draw_line(axes, index, series.name, x, y, *([] if has_error_bars else interval)))
        if interval and has_error_bars:
            stride = max(1, len(x) // ERROR_BAR_COUNT)
            bars = slice(stride * index // len(chart.series), None, stride)
            axes.vlines(x[bars], interval[0][bars], interval[1][bars], color=lines[-1].get_color(), linewidth=0.6)
            lines[-1].set_markevery(bars)
    is_integer = all(np.all(np.asarray(series.x) % 1 == 0) for series in chart.series)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=is_integer))
    axes.set(xlabel=chart.xlabel, ylabel=chart.ylabel)
    if chart.includes_zero:
        axes.set_ylim(bottom=0)
    return lines


def _draw_dots(axes: Axes, chart: Chart) -> list[Line2D]:
    lines = []
    for index, series in enumerate(chart.series):
        rows = np.asarray(series.x) + 0.8 * ((index + 0.5) / len(chart.series) - 0.5)
        style = get_line_style(index)
        if series.low is not None:
            axes.hlines(rows, series.low, np.asarray(series.high), color=style["color"])
        lines += axes.plot(series.y, rows, style["marker"], color=style["color"], markerfacecolor="white")
    if chart.is_log_scale and any(np.any(np.asarray(series.y) > 0) for series in chart.series):
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    else:
        axes.locator_params("x", nbins=4)
    if chart.includes_zero:
        axes.axvline(0, color="0.4", linewidth=0.7)
    axes.set_yticks(range(len(chart.categories)), [fill(name, 26) for name in chart.categories])
    axes.set(xlabel=fill(chart.ylabel, 36), ylim=(len(chart.categories) - 0.5, -0.5))
    return lines
