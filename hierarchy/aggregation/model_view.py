"""The form in which a strategy sees a model, and the model that its result stands for."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from flwr.app import Array, ArrayRecord
from numpy.typing import NDArray

from ...sim.core.arrays import Model, cast_like, find_model_error
from ...sim.core.buffers import average_arrays
from ..protocol.flower_compat import LazyArray, build_array_record, build_unchecked_record, read_array_record
from ..protocol.spill import evict_pages

StrategyCategory = Literal["average", "optimizer", "private", "custom"]
"""What `aggregate_train` does: a mean or a robust average, a step, a clipped and noised mean, or unknown."""


class ModelView:
    """Converts between models with the layout of `sent`, the model sent to the children, and a strategy's records.

    Flower's strategies do arithmetic on every array. So they get integer, boolean and float16 arrays in a wider
    floating-point dtype, and 0 for infinite elements. Flower's clipping skips 0-d arrays, so a private strategy
    gets those with shape (1,).
    """

    def __init__(self, sent: Model, buffers: Collection[str], category: StrategyCategory) -> None:
        self.sent = sent
        self.buffers = buffers
        self.category = category
        self.infinite_masks = {name: mask for name in buffers if (mask := np.isinf(sent[name])).any()}
        self.converted_names = [
            name
            for name, array in sent.items()
            if array.dtype.kind != "f"
            or array.itemsize < 4
            or name in self.infinite_masks
            or (category == "private" and array.ndim == 0)
        ]
        self.bypassed_names = [
            name
            for name in buffers
            if category == "optimizer" or (category == "private" and sent[name].dtype.kind != "f")
        ]
        """Buffers that get the weighted mean. Replies show them unchanged, so that they count in no norm."""

    def build_record(self, model: Model) -> ArrayRecord:
        """Return `model` as the strategy sees it."""
        return build_array_record(self._convert_model(model))

    def build_reply_record(self, load_model: Callable[[], Model]) -> ArrayRecord:
        """Return a child's model as the strategy sees it. Each read of an array calls `load_model`, and converts it."""

        def load_array(name: str) -> NDArray[Any]:
            array = (self.sent if name in self.bypassed_names else load_model())[name]
            return self._convert_array(name, array) if name in self.converted_names else array

        arrays = {name: LazyArray(array, partial(load_array, name)) for name, array in self._layout.items()}
        return build_unchecked_record(ArrayRecord, arrays)

    def read_record(self, record: Mapping[str, Array], verb: str) -> Model:
        """Return the model in the `record` that the strategy `verb`. Raises `ValueError` if it is invalid."""
        model = read_array_record(record)
        for name in model.keys() & self.converted_names:
            if self.category == "private" and self.sent[name].ndim == 0 and model[name].size == 1:
                model[name] = model[name].reshape(())
            if name in self.infinite_masks and model[name].shape == self.sent[name].shape:
                model[name] = np.where(self.infinite_masks[name], self.sent[name], model[name])
        with np.errstate(over="ignore"):
            if reason := find_model_error(model, self.sent) or find_model_error(
                model := cast_like(model, self.sent), self.sent
            ):
                raise ValueError(f"in the model that it {verb}, {reason}")
        return model

    def read_result(
        self,
        record: Mapping[str, Array],
        model_loaders: Sequence[Callable[[], Model]],
        weights: Sequence[float],
        unchanged_names: Collection[str] | None = None,
    ) -> Model:
        """Return the aggregate, given the strategy's `record` and the children's models and `weights`.

        An array that no child changed is the object in `sent`, unless a private strategy added noise to it.
        `unchanged_names` has the names of those arrays, if they are known.
        """
        result = self.read_record(record, "returned")
        for name, sent in self.sent.items():
            bypassed = name in self.bypassed_names
            if self.category == "private" and not bypassed:
                continue
            if unchanged_names is None:
                is_unchanged = all(_is_equal(load_model()[name], sent) for load_model in model_loaders)
            else:
                is_unchanged = name in unchanged_names
            if is_unchanged:
                result[name] = sent
            elif bypassed or (self.category == "custom" and name in self.buffers):
                arrays = [load_model()[name] for load_model in model_loaders]
                if bypassed or _is_extrapolated(result[name], [sent, *arrays]):
                    result |= cast_like({name: average_arrays(arrays, weights)}, {name: sent})
                    if name in self.infinite_masks:
                        result[name] = np.where(self.infinite_masks[name], sent, result[name])
        return result

    @cached_property
    def _layout(self) -> Model:
        return self._convert_model(self.sent)

    def _convert_model(self, model: Model) -> Model:
        return model | {name: self._convert_array(name, model[name]) for name in self.converted_names}

    def _convert_array(self, name: str, array: NDArray[Any]) -> NDArray[Any]:
        array = array.astype(np.promote_types(array.dtype, np.float32) if array.dtype.kind == "f" else float)
        if name in self.infinite_masks:
            array[self.infinite_masks[name]] = 0
        return np.atleast_1d(array) if self.category == "private" else array


def _is_equal(array: NDArray[Any], sent: NDArray[Any]) -> bool:
    is_equal = not np.count_nonzero(array != sent)
    evict_pages(array)
    return is_equal


def _is_extrapolated(result: NDArray[Any], arrays: Sequence[NDArray[Any]]) -> bool:
    """Return whether an element of `result` is outside the range of `arrays` by more than rounding error."""
    return not np.allclose(result, np.clip(result, np.min(arrays, axis=0), np.max(arrays, axis=0)))
