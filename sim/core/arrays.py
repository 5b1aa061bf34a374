"""Array type aliases, and the validation and casting of models."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .device_model import DeviceModel

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Model = dict[str, NDArray[Any]]


def get_size_bytes(model: Model | DeviceModel) -> int:
    """Return the total size of the arrays of `model`."""
    return model.size_bytes if isinstance(model, DeviceModel) else sum(array.nbytes for array in model.values())


def cast_like(model: Model, template: Model) -> Model:
    """Return `model` with the key order and dtypes of `template`. Integer arrays, such as BatchNorm's, are rounded."""
    return {
        name: np.asarray(model[name] if array.dtype.kind in "fc" else _round_to_integers(model[name]), array.dtype)
        for name, array in template.items()
    }


def _round_to_integers(array: NDArray[Any]) -> NDArray[Any]:
    """Return an integer array as it is, since `np.rint` would pass it through float64."""
    return np.rint(array) if array.dtype.kind == "f" else array


def find_model_error(model: Model, template: Model) -> str:
    """Return why `model` is incompatible with `template`, or "". It may be infinite only where `template` is."""
    if model.keys() != template.keys():
        if missing := template.keys() - model.keys():
            return f'array "{min(missing)}" is missing'
        return f'array "{min(model.keys() - template.keys())}" is not in the model'
    for name, array in model.items():
        if array.shape != template[name].shape:
            return f'array "{name}" has shape {array.shape}, and the model\'s has {template[name].shape}'
        if array.dtype.kind not in "fiub" or (
            np.count_nonzero(is_finite := np.isfinite(array)) < array.size
            and not np.all(is_finite | (array == template[name]))
        ):
            return f'array "{name}" holds NaN, infinity or something other than real numbers'
    return ""
