"""The classifier's layers and initial weights."""

import math

import numpy as np

from ...sim.core.arrays import Ints, Model
from ...sim.core.exceptions import InputError
from ...sim.core.rng import create_rng
from ..services.settings import ClassifySettings
from ..supervised.datasets import ImageDataset

MAX_WEIGHT_COUNT = 250_000_000


def list_layer_shapes(settings: ClassifySettings, dataset: ImageDataset) -> Ints:
    """Return a row for each layer: outputs, inputs, and the rows and columns of its feature maps, or 0 if linear."""
    inputs, rows, columns = dataset.x_train.shape[1:]
    shapes = []
    for outputs in settings.channels:
        shapes.append((outputs, inputs, rows, columns))
        inputs, rows, columns = outputs, rows // 2, columns // 2
    inputs *= rows * columns
    for outputs in (*settings.hidden, dataset.class_count):
        shapes.append((outputs, inputs, 0, 0))
        inputs = outputs
    return np.array(shapes, np.int64)


def count_flops_by_layer(shapes: Ints) -> Ints:
    """Return each layer's operations for one sample, with 2 for a multiply-add.

    The backward pass costs twice the forward one, except in the first layer, whose input needs no gradient.
    """
    outputs, inputs, rows, columns = shapes.T
    forward = 2 * outputs * inputs * np.where(rows > 0, 9 * rows * columns, 1)
    return forward * np.where(np.arange(len(shapes)), 3, 2)


def create_initial_model(name: str, shapes: Ints, convolution_count: int, seed: int) -> Model:
    """Return arrays named and shaped as torch's Conv2d and Linear have them, drawn as He et al. (2015) advise."""
    if not shapes[convolution_count, 1]:
        raise InputError(f"services.{name}.channels: the images are too small to be halved {convolution_count} times")
    layers = shapes[:, :2].tolist()
    weight_shapes = {f"conv{index}": (*layer, 3, 3) for index, layer in enumerate(layers[:convolution_count])}
    weight_shapes |= {f"linear{index}": layer for index, layer in enumerate(layers[convolution_count:])}
    if (weight_count := sum(map(math.prod, weight_shapes.values()))) > MAX_WEIGHT_COUNT:
        raise InputError(f"services.{name}.hidden: {weight_count:,} weights; the limit is {MAX_WEIGHT_COUNT:,}")
    rng = create_rng(seed, name, "model")
    model = {}
    for layer, shape in weight_shapes.items():
        model[f"{layer}.weight"] = rng.standard_normal(shape, np.float32) * (2 / math.prod(shape[1:])) ** 0.5
        model[f"{layer}.bias"] = np.zeros(shape[0], np.float32)
    return model
