"""Whether a reply's metrics can enter an aggregation."""

from collections.abc import Collection
from math import inf, isfinite, isnan
from typing import Any


def find_metrics_error(metrics: dict[str, Any], weight_keys: Collection[str]) -> str:
    """Return why a training reply with `metrics` is invalid, or an empty string."""
    if error := find_weight_error(metrics, weight_keys):
        return error
    # A reply with no weight is never averaged, and its mean loss may be 0 / 0.
    return find_nan_metric(metrics) if any(metrics[key] for key in weight_keys) else ""


def find_weight_error(metrics: dict[str, Any], weight_keys: Collection[str]) -> str:
    """Return why `metrics` cannot weight an average, or an empty string."""
    for key in sorted(weight_keys):
        if key not in metrics:
            return f'its metrics lack "{key}"'
        if not isinstance(metrics[key], int | float) or not isfinite(metrics[key]) or metrics[key] < 0:
            return f'"{key}" must be a number of 0 or more, and is {metrics[key]}'
    return ""


def find_nan_metric(metrics: dict[str, Any]) -> str:
    """Return a message that names a NaN metric, or an infinite `train_loss`, by which QFedAvg weights; else empty."""
    for key, value in metrics.items():
        if any(isinstance(item, float) and isnan(item) for item in (value if isinstance(value, list) else [value])):
            return f'metric "{key}" is NaN'
    return 'metric "train_loss" is infinite' if metrics.get("train_loss") in (inf, -inf) else ""
