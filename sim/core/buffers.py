"""Buffers: the arrays of a model that are not trained by gradient, such as BatchNorm's statistics and masks."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Model, cast_like

VARIANCE_SUFFIXES = ("running_var", "moving_variance")
"""BatchNorm's names in torch and Keras."""
STATISTIC_SUFFIXES = (*VARIANCE_SUFFIXES, "running_mean", "moving_mean")


def find_buffers(model: Model, declared: Collection[str] | None, patterns: Sequence[str] | None) -> tuple[str, ...]:
    """Return the names of the buffers of `model`.

    They are the matches of the glob `patterns` if that is not None, else the names in `declared` if that is not
    None, else BatchNorm's statistics. Integer and boolean arrays, and arrays that contain infinity, are always
    buffers. Raises `ValueError` for a pattern that matches no array.
    """
    if patterns is not None:
        declared = set()
        for pattern in patterns:
            if not (matches := {name for name in model if name == pattern or fnmatchcase(name, pattern)}):
                raise ValueError(f'"{pattern}" matches no array; the model has {", ".join(model):.200}')
            declared |= matches
    elif declared is None:
        declared = {name for name in model if name.endswith(STATISTIC_SUFFIXES)}
    return tuple(
        name for name, array in model.items() if name in declared or array.dtype.kind != "f" or np.isinf(array).any()
    )


def is_constant(reference: NDArray[Any], arrays: Sequence[NDArray[Any]]) -> bool:
    """Return whether all `arrays` equal `reference`, whose shape they have."""
    return not any(np.count_nonzero(array != reference) for array in arrays)


def average_arrays(arrays: Sequence[NDArray[Any]], weights: Sequence[float]) -> NDArray[Any]:
    """Return the weighted mean in float64, or `arrays[0]` itself if all are equal."""
    if is_constant(arrays[0], arrays[1:]):
        return arrays[0]
    fractions = np.divide(weights, sum(weights))
    return np.asarray(sum(fraction * array for fraction, array in zip(fractions, arrays, strict=True) if fraction))


def average_models(models: Sequence[Model], weights: Sequence[float]) -> Model:
    """Return the weighted mean of `models`, with their dtypes."""
    mean = {name: average_arrays([model[name] for model in models], weights) for name in models[0]}
    return cast_like(mean, models[0])
