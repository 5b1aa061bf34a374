"""The column names of an app's metrics, and the check of the global model's scores."""

from collections.abc import Callable, Collection
from math import isnan
from typing import Any

import numpy as np

from ...sim.core.arrays import Model
from ...sim.core.exceptions import RunError


def flatten_metrics(metrics: dict[str, Any]) -> dict[str, float]:
    """Return a column for each number; those of a list are `key.0`, `key.1` and so on."""
    columns: dict[str, float] = {}
    for key, value in metrics.items():
        if np.ndim(value):
            columns |= {f"{key}.{index}": float(item) for index, item in enumerate(value)}
        else:
            columns[str(key)] = float(value)
    return columns


def average_metrics(
    metrics: list[dict[str, Any]], weights: list[float], skipped_keys: Collection[str]
) -> dict[str, float]:
    """Return each column's weighted mean over the `metrics` that have it and any weight."""
    columns: dict[str, list[tuple[float, float]]] = {}
    for reply, weight in zip(metrics, weights, strict=True):
        for key, value in flatten_metrics(reply).items():
            if weight > 0 and key not in skipped_keys:
                columns.setdefault(key, []).append((value, weight))
    return {
        key: pairs[0][0]
        if len(pairs) == 1
        else sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
        for key, pairs in columns.items()
    }


def prefix_metrics(
    metrics: dict[str, float], prefix: str, needs_prefix: Callable[[str], bool], reserved_names: Collection[str] = ()
) -> dict[str, float]:
    """Rename each key that `needs_prefix` to `prefix_key`, or to `prefix.key` if that name is reserved or in use."""
    used_names = {key for key in metrics if not needs_prefix(key)} | set(reserved_names)
    columns = {}
    for key, value in metrics.items():
        name, separator = key, "."
        if needs_prefix(key):
            name = f"{prefix}_{key}"
            while name in used_names:
                name = f"{prefix}{separator}{key}"
                separator += "."
            used_names.add(name)
        columns[name] = value
    return columns


def build_metric_columns(
    train_metrics: dict[str, float], scores: dict[str, float], reserved_names: Collection[str]
) -> dict[str, float]:
    """Return one column for each training metric and each score, none of them in `reserved_names`."""
    columns = prefix_metrics(train_metrics, "train", lambda key: not key.startswith("train"))
    # A round without updates has no training columns, so "train_" is reserved whether or not it is in use.
    return columns | prefix_metrics(
        scores, "eval", lambda key: key in reserved_names or key in columns or key.startswith("train_")
    )


def check_scores(service_key: str, server_round: int, scores: dict[str, float], model: Model) -> None:
    """Raise `RunError` if a score of the global `model` is NaN, with what its arrays show of the cause."""
    if nan_keys := [key for key, value in scores.items() if isnan(value)]:
        raise RunError(
            f"{service_key}: the global model's {', '.join(nan_keys[:5])} is NaN in round {server_round}. "
            f"{_diagnose_model(model)}"
        )


def _diagnose_model(model: Model) -> str:
    magnitudes = {}
    for name, array in model.items():
        if array.dtype.kind != "f":
            continue
        if np.isnan(array).any():
            return f'Its array "{name}" contains NaN.'
        if name.endswith(("running_var", "moving_variance")) and (array < 0).any():
            return f'Its variance "{name}" is negative ({array.min():.3g}).'
        magnitudes[name] = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    largest = max(magnitudes, key=magnitudes.__getitem__, default=None)
    detail = f' Its largest magnitude is {magnitudes[largest]:.3g}, in "{largest}".' if largest else ""
    return (
        f"No array contains NaN.{detail} If training diverged, lower the learning rate or the noise; "
        "otherwise check the evaluation for 0/0."
    )
