"""The classifier's network and its SGD: 3 x 3 convolutions, each with 2 x 2 max pooling and ReLU, then linear layers.

For networks this small, torch spends most of a step on dispatch between operations, during which it holds the GIL.
Feature maps are [channel, row, column, image] with zero padding, so that every inner loop is contiguous.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable

from ...sim.core.arrays import Floats, Ints
from ...sim.core.jit import compile_kernel

Layers = list[Any]
FAST_MATH = {"contract", "reassoc"}
"""Sums may be reordered, but NaN still propagates."""
leaf_kernel = register_jitable(fastmath=FAST_MATH, _nrt=False)
"""These allocate nothing, so they need not count references to their arrays."""


@compile_kernel(nogil=True)
def run_sgd(
    parameters: Floats,
    initial_parameters: Floats,
    shapes: Ints,
    x: Floats,
    labels: Ints,
    learning_rate: float,
    mu: float,
    correction: Floats,
) -> float:
    """Take one SGD step on `parameters`, in place, for each batch. Return the sum of the images' losses.

    `x` is [batches, images, pixels] and `labels` is [batches, images], with -1 for padding. `mu` weights FedProx's
    distance from `initial_parameters`. `shapes` has one row per layer: outputs, inputs, and the rows and columns of its
    feature maps, which are 0 for a linear layer. `correction` is added to each gradient, unless it is empty.
    """
    gradient = np.empty_like(parameters)
    total_loss = 0.0
    weights = _view_layers(parameters, shapes)
    gradients = _view_layers(gradient, shapes)
    stages = _allocate_stages(shapes, x.shape[1])
    for batch in range(len(x)):
        activations = _forward(weights, stages, x[batch])
        total_loss += _compute_cross_entropy(activations[-1], labels[batch])
        _backward(weights, gradients, stages, activations)
        for index in range(len(correction)):
            gradient[index] += correction[index]
        _apply_sgd_step(parameters, gradient, initial_parameters, np.float32(learning_rate), np.float32(mu))
    return total_loss


@compile_kernel(nogil=True)
def evaluate_batches(parameters: Floats, shapes: Ints, x: Floats, labels: Ints) -> tuple[int, float]:
    """Return the number of correctly classified images and the sum of their losses. See `run_sgd` for shapes."""
    weights = _view_layers(parameters, shapes)
    correct_count = 0
    total_loss = 0.0
    stages = _allocate_stages(shapes, x.shape[1])
    for batch in range(len(x)):
        logits = _forward(weights, stages, x[batch])[-1]
        for image, label in enumerate(labels[batch]):
            correct_count = correct_count + (logits[image].argmax() == label)
        total_loss += _compute_cross_entropy(logits, labels[batch])
    return correct_count, total_loss


@register_jitable
def _view_layers(parameters: Floats, shapes: Ints) -> Layers:
    """Each layer's weight and bias, as views."""
    layers = []
    start = 0
    for layer in range(len(shapes)):
        outputs = shapes[layer, 0]
        inputs = shapes[layer, 1] * (9 if shapes[layer, 2] else 1)
        end = start + outputs * inputs
        layers.append((parameters[start:end].reshape((outputs, inputs)), parameters[end : end + outputs]))
        start = end + outputs
    return layers


@register_jitable
def _allocate_stages(shapes: Ints, image_count: int) -> Layers:
    """Allocate each convolution's input, its output before and after pooling, and the pooling indices."""
    stages = []
    feature_maps = np.zeros(
        (shapes[0, 1] * (shapes[0, 2] > 0), shapes[0, 2] + 2, shapes[0, 3] + 2, image_count), np.float32
    )
    for layer in range(len(shapes)):
        outputs, _, rows, columns = shapes[layer]
        if rows:
            convolved = np.zeros((outputs, rows + 2, columns + 2, image_count), np.float32)
            pooled = np.zeros((outputs, rows // 2 + 2, columns // 2 + 2, image_count), np.float32)
            stages.append((feature_maps, convolved, pooled, np.zeros(pooled.shape, np.int32)))
            feature_maps = pooled
    return stages


@register_jitable
def _forward(weights: Layers, stages: Layers, x: Floats) -> Layers:
    """Return each linear layer's input, followed by the logits. Each has one row per image."""
    if stages:
        _copy_images(stages[0][0], x, False)
        for layer, (feature_maps, convolved, pooled, max_indices) in enumerate(stages):
            _convolve(feature_maps, weights[layer][0], convolved, False)
            _pool(convolved, weights[layer][1], pooled, max_indices)
        x = np.empty((len(x), weights[len(stages)][0].shape[1]), np.float32)
        _copy_images(stages[-1][2], x, True)
    activations = [x]
    for layer in range(len(stages), len(weights)):
        weight, bias = weights[layer]
        y = np.dot(activations[-1], weight.T)
        lower_bound = np.float32(0 if layer + 1 < len(weights) else -np.inf)
        for image in range(len(y)):
            for unit in range(len(bias)):
                y[image, unit] = max(y[image, unit] + bias[unit], lower_bound)
        activations.append(y)
    return activations


@leaf_kernel
def _compute_cross_entropy(logits: Floats, labels: Ints) -> float:
    """Return the sum of the images' losses, and overwrite `logits` with the gradient of their mean."""
    image_count = 0
    loss = 0.0
    for label in labels:
        image_count += label >= 0
    for image, label in enumerate(labels):
        row = logits[image]
        maximum = logits[image, 0]
        total = np.float32(0)
        for logit in row:
            maximum = max(maximum, logit)
        logit_gap = maximum - row[label]
        for unit in range(len(row)):
            row[unit] = np.exp(row[unit] - maximum)
            total += row[unit]
        loss += (label >= 0) * (logit_gap + np.log(total))
        for unit in range(len(row)):
            row[unit] = (label >= 0) * (row[unit] / total - (unit == label)) / image_count
    return loss


@register_jitable
def _backward(weights: Layers, gradients: Layers, stages: Layers, activations: Layers) -> None:
    """Write `gradients`. The arrays of `stages` are overwritten with the gradients of the loss with respect to them."""
    output_gradient = activations.pop()
    for layer in range(len(weights) - 1, len(stages) - 1, -1):
        x, (weight_gradient, bias_gradient) = activations.pop(), gradients[layer]
        np.dot(output_gradient.T, x, weight_gradient)
        np.dot(np.ones(len(output_gradient), np.float32), output_gradient, bias_gradient)
        if layer:
            output_gradient = np.dot(output_gradient, weights[layer][0])
            for image in range(len(x)):
                for unit in range(x.shape[1]):
                    output_gradient[image, unit] *= x[image, unit] > 0
    if stages:
        _copy_images(stages[-1][2], output_gradient, False)
    for layer in range(len(stages) - 1, -1, -1):
        feature_maps, convolved, pooled, max_indices = stages[layer]
        _unpool(pooled, max_indices, convolved, gradients[layer][1])
        _compute_filter_gradient(feature_maps, convolved, gradients[layer][0])
        if layer:
            _convolve(convolved, weights[layer][0], feature_maps, True)


@leaf_kernel
def _apply_sgd_step(
    parameters: Floats, gradient: Floats, initial_parameters: Floats, learning_rate: np.float32, mu: np.float32
) -> None:
    """Apply `gradient`. FedProx (Li et al., 2020) adds mu / 2 |w - w0|^2 to the loss."""
    if mu:
        for i in range(len(parameters)):
            gradient[i] += mu * (parameters[i] - initial_parameters[i])
    for i in range(len(parameters)):
        parameters[i] -= learning_rate * gradient[i]


@leaf_kernel
def _copy_images(feature_maps: Floats, rows: Floats, to_rows: bool) -> None:
    """Copy `rows`, one per image, into `feature_maps`, or the reverse if `to_rows`."""
    pixel = 0
    for channel in range(len(feature_maps)):
        for y in range(1, feature_maps.shape[1] - 1):
            for x in range(1, feature_maps.shape[2] - 1):
                for image in range(len(rows)):
                    if to_rows:
                        rows[image, pixel] = feature_maps[channel, y, x, image]
                    else:
                        feature_maps[channel, y, x, image] = rows[image, pixel]
                pixel += 1


@leaf_kernel
def _convolve(feature_maps: Floats, weight: Floats, convolved: Floats, transposed: bool) -> None:
    """Convolve `feature_maps` into `convolved`. `transposed` mirrors the filters and swaps inputs and outputs."""
    shift_1 = np.uint64(convolved.shape[3])
    shift_2 = np.uint64(2 * convolved.shape[3])
    length = np.uint64(convolved.shape[2]) * shift_1 - shift_2
    for y in range(convolved.shape[1] - 2):
        for output in range(len(convolved)):
            line = convolved[output, y + 1].flat
            for i in range(len(line)):
                line[i] = 0
            for channel in range(len(feature_maps)):
                w, tap, stride = (
                    (weight[channel], 9 * output + 8, -1) if transposed else (weight[output], 9 * channel, 1)
                )
                a0, a1, a2 = w[tap], w[tap + stride], w[tap + 2 * stride]
                b0, b1, b2 = w[tap + 3 * stride], w[tap + 4 * stride], w[tap + 5 * stride]
                c0, c1, c2 = w[tap + 6 * stride], w[tap + 7 * stride], w[tap + 8 * stride]
                a = feature_maps[channel, y].flat
                b = feature_maps[channel, y + 1].flat
                c = feature_maps[channel, y + 2].flat
                for j in range(length):
                    line[j + shift_1] += (
                        a0 * a[j] + a1 * a[j + shift_1] + a2 * a[j + shift_2]
                        + b0 * b[j] + b1 * b[j + shift_1] + b2 * b[j + shift_2]
                        + c0 * c[j] + c1 * c[j + shift_1] + c2 * c[j + shift_2]
                    )  # fmt: skip


@leaf_kernel
def _compute_filter_gradient(feature_maps: Floats, output_gradients: Floats, gradient: Floats) -> None:
    """Compute each tap's gradient as one dot product, to which the zero padding adds nothing."""
    shift_1 = np.uint64(feature_maps.shape[3])
    shift_2 = np.uint64(2 * feature_maps.shape[3])
    length = np.uint64(feature_maps[0, 2:].size) - shift_2
    for output in range(len(output_gradients)):
        for channel in range(len(feature_maps)):
            a = feature_maps[channel].flat
            b = feature_maps[channel, 1:].flat
            c = feature_maps[channel, 2:].flat
            g = output_gradients[output, 1:].flat
            a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = np.float32(0)
            for j in range(length):
                delta = g[j + shift_1]
                a0, a1, a2 = a0 + delta * a[j], a1 + delta * a[j + shift_1], a2 + delta * a[j + shift_2]
                b0, b1, b2 = b0 + delta * b[j], b1 + delta * b[j + shift_1], b2 + delta * b[j + shift_2]
                c0, c1, c2 = c0 + delta * c[j], c1 + delta * c[j + shift_1], c2 + delta * c[j + shift_2]
            for tap, value in enumerate((a0, a1, a2, b0, b1, b2, c0, c1, c2)):
                gradient[output, 9 * channel + tap] = value


@leaf_kernel
def _pool(convolved: Floats, bias: Floats, pooled: Floats, max_indices: Ints) -> None:
    """Apply bias, max pooling and ReLU. An index is that of the first maximum, 1 to 4, or 0 if none is positive."""
    for channel in range(len(convolved)):
        offset = bias[channel]
        for y in range(1, pooled.shape[1] - 1):
            above = convolved[channel, 2 * y - 1]
            below = convolved[channel, 2 * y]
            for x in range(1, pooled.shape[2] - 1):
                a = above[2 * x - 1]
                b = above[2 * x]
                c = below[2 * x - 1]
                d = below[2 * x]
                out = pooled[channel, y, x]
                max_index = max_indices[channel, y, x]
                for i in range(len(out)):
                    upper = max(a[i], b[i])
                    lower = max(c[i], d[i])
                    first = np.int32(1 + (b[i] > a[i]) if upper >= lower else 3 + (d[i] > c[i]))
                    out[i] = maximum = max(max(upper, lower) + offset, np.float32(0))
                    max_index[i] = first if maximum > 0 else 0


@leaf_kernel
def _unpool(output_gradients: Floats, max_indices: Ints, convolved: Floats, bias_gradient: Floats) -> None:
    """Route each gradient to its pooling index. An odd last row or column maps to the padding, whose index is 0."""
    for channel in range(len(convolved)):
        total = np.float32(0)
        for y in range(1, convolved.shape[1] - 1):
            for x in range(1, convolved.shape[2] - 1):
                cell = (channel, (y + 1) // 2, (x + 1) // 2)
                corner = np.int32(4 - 2 * (y % 2) - x % 2)
                output_gradient = output_gradients[cell]
                max_index = max_indices[cell]
                out = convolved[channel, y, x]
                for i in range(len(out)):
                    out[i] = routed_gradient = output_gradient[i] * np.float32(max_index[i] == corner)
                    total += routed_gradient
        bias_gradient[channel] = total
