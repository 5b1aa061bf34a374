"""The user's axis limits for exported figures."""

from collections.abc import Mapping
from math import inf

from ...sim.core.exceptions import InputError
from ..storage.reader import AXIS_LABELS
from .elements import Page, format_metric_label

AxisLimits = Mapping[str, tuple[float, float]]


def resolve_axis_limits(page: Page, limits: AxisLimits) -> AxisLimits:
    """Return `limits`, whose keys are those of `AXIS_LABELS` or metrics, by the label of their axis in `page`."""
    charts = [chart for section in page.sections for chart in section.charts if not chart.categories]
    plotted_labels = {chart.ylabel for chart in charts}
    limits_by_label = {}
    for name, (low, high) in limits.items():
        label = AXIS_LABELS.get(name, format_metric_label(name))
        if name not in AXIS_LABELS and label not in plotted_labels:
            raise InputError(f'--limit: "{name}" is not {", ".join(AXIS_LABELS)} or a plotted metric')
        if not -inf < low < high < inf:
            raise InputError(f"--limit: {name} needs a finite low end below its high end, but has {low:g} and {high:g}")
        limits_by_label[label] = low, high
    return limits_by_label
