"""A model's arrays as one vector."""

import numpy as np

from ...core.arrays import Floats, Model


def flatten_arrays(arrays: Model) -> Floats:
    """Return a new vector with the values of `arrays`, in their order."""
    return np.concatenate([array.ravel() for array in arrays.values()])


def split_vector(vector: Floats, template: Model) -> Model:
    """Invert `flatten_arrays`, for the names and shapes of `template`."""
    parts = np.split(vector, np.cumsum([array.size for array in template.values()])[:-1])
    return {name: part.reshape(array.shape) for (name, array), part in zip(template.items(), parts, strict=True)}


def count_values(arrays: Model) -> int:
    return sum(array.size for array in arrays.values())
