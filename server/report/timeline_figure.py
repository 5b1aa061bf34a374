"""A timeline's window as a figure for a paper."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .elements import SPAN_STYLES, Lane, Timeline

MAX_FIGURE_LANES = 20
MAX_LABEL_LENGTH = 14
MAX_ROUND_LINES = 30
MARKERS: dict[str, dict[str, Any]] = {
    "handover": {"marker": "D", "ms": 2.6, "mew": 0},
    "lost": {"marker": "x", "ms": 4},
}


def select_figure_lanes(timeline: Timeline) -> list[Lane]:
    """Return evenly spaced lanes that are active in `timeline.window_s`, with their spans in it."""
    start_s, end_s = timeline.window_s
    lanes = [
        Lane(lane.vehicle, spans)
        for lane in timeline.lanes
        if (spans := [span for span in lane.spans if span.start_s < end_s and span.end_s > start_s])
    ]
    return [lanes[index] for index in np.linspace(0, len(lanes) - 1, min(len(lanes), MAX_FIGURE_LANES), dtype=int)]


def draw_timeline(figure: Figure, timeline: Timeline, lanes: list[Lane]) -> None:
    axes = figure.add_subplot(xlabel="Simulated time (s)", ylabel="Vehicle")
    handles: dict[str, Any] = {}
    for kind, style in SPAN_STYLES.items():
        spans = [
            (row, span.start_s, span.end_s)
            for row, lane in enumerate(lanes)
            for span in lane.spans
            if span.kind == kind
        ]
        if not spans:
            continue
        rows, starts_s, ends_s = np.transpose(spans)
        if kind in MARKERS:
            [handles[style.label]] = axes.plot(
                starts_s, rows, linestyle="", color=style.color, zorder=3, **MARKERS[kind]
            )
        else:
            # The edge keeps a transfer of a few milliseconds visible.
            bars: dict[str, Any] = {
                "color": style.color,
                "edgecolor": style.color,
                "linewidth": 0.3,
                "zorder": 1 + style.height,
            }
            handles[style.label] = axes.barh(rows, ends_s - starts_s, style.height, starts_s, **bars)
    start_s, end_s = timeline.window_s
    round_ends_s = [time_s for time_s in timeline.round_ends_s if start_s < time_s < end_s]
    for time_s in round_ends_s if len(round_ends_s) <= MAX_ROUND_LINES else ():
        handles["End of a round"] = axes.axvline(time_s, color="0.4", linewidth=0.5, linestyle=":", zorder=0)
    axes.grid(visible=False)
    axes.set_yticks(range(len(lanes)), [lane.vehicle[-MAX_LABEL_LENGTH:] for lane in lanes], fontsize=6)
    axes.tick_params("y", length=0)
    axes.set(xlim=timeline.window_s, ylim=(len(lanes) - 0.3, -0.7))
    figure.legend(
        handles.values(),
        handles,
        loc="outside upper center",
        ncols=4,
        handlelength=1.1,
        handletextpad=0.5,
        columnspacing=1,
    )
