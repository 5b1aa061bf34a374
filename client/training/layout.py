"""The mapping between a module's `state_dict` and one flat row."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..supervised.jobs import Weights


@dataclass(frozen=True)
class Entry:
    """One tensor of the state. `axes` lists its dimensions from the largest stride to the smallest."""

    name: str
    shape: tuple[int, ...]
    dtype: torch.dtype
    axes: tuple[int, ...]
    columns: slice

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """The strides of the entry within a row."""
        inner_axes = (self.axes[self.axes.index(axis) + 1 :] for axis in range(len(self.axes)))
        return tuple(math.prod(self.shape[axis] for axis in axes) for axes in inner_axes)

    def get_view(self, rows: Tensor) -> Tensor:
        """Return a view of shape (..., *shape) of `rows`, which has shape (..., row size)."""
        *row_strides, column_stride = rows.stride()
        strides = (*row_strides, *(column_stride * stride for stride in self.strides))
        offset = rows.storage_offset() + column_stride * self.columns.start
        return rows.as_strided((*rows.shape[:-1], *self.shape), strides, offset)

    def flatten_values(self, values: Tensor) -> Tensor:
        """Return `values`, of shape `shape` or (row count, *shape), as a matrix in the order of the entry's columns."""
        if len(self.axes) > 1:
            leading = values.ndim - len(self.axes)
            values = values.permute(*range(leading), *[axis + leading for axis in self.axes])
        return values.reshape(-1, self.columns.stop - self.columns.start)


class Layout:
    """Where each tensor of `module.state_dict()` lies in a row of `size` values of type `dtype`.

    The first `trainable_size` values are the trainable parameters. Tied parameters are stored once. Any further order
    depends on the module's memory format and on `transpose_matrices`, so store models by name, not as rows.

    `names` lists the `state_dict` keys, `parameter_names` and `buffer_names` partition them, and `trainable_names`
    omits the frozen parameters. `size_bytes` is that of the `state_dict`, and `integer_columns` hold its integer and
    boolean entries.
    """

    def __init__(self, module: nn.Module, transpose_matrices: bool = False) -> None:
        state = module.state_dict(keep_vars=True)
        for name, value in state.items():
            if not isinstance(value, Tensor) or value.is_complex() or value.is_sparse:
                raise ValueError(f"the model's state_dict entry {name!r} must be a dense, real tensor")
        self.names = tuple(state)
        self.parameter_names = tuple(name for name in state if isinstance(state[name], nn.Parameter))
        self.buffer_names = tuple(name for name in state if name not in self.parameter_names)
        self.trainable_names = tuple(name for name in self.parameter_names if state[name].requires_grad)
        dtypes = {state[name].dtype for name in self.trainable_names}
        if not dtypes:
            raise ValueError("the model has no trainable parameter")
        if dtypes not in ({torch.float32}, {torch.float64}):
            raise ValueError(f"trainable parameters must be all float32 or all float64, not {sorted(map(str, dtypes))}")
        (self.dtype,) = dtypes

        # The backward pass of a batched `linear` produces the transposed gradient, which is then read in memory order.
        transposed_ids = {
            id(parameter)
            for layer in module.modules()
            if transpose_matrices and isinstance(layer, nn.Linear | nn.RNNBase)
            for parameter in layer.parameters(recurse=False)
        }
        first_names = {id(state[name]): name for name in reversed(self.names)}
        # Sorting by the size's power of two aligns the large tensors, as cuDNN and cuBLAS need, without padding.
        sorted_names = sorted(
            first_names.values(),
            key=lambda name: (name not in self.trainable_names, -math.gcd(state[name].numel(), 64)),
        )
        self.entries: list[Entry] = []
        self.size = 0
        for name in sorted_names:
            value = state[name]
            axes = sorted(range(value.ndim), key=lambda axis: -value.stride(axis))
            if id(value) in transposed_ids:
                axes.reverse()
            columns = slice(self.size, self.size + value.numel())
            self.entries.append(Entry(name, tuple(value.shape), value.dtype, tuple(axes), columns))
            self.size = columns.stop
        self.trainable_entries = [entry for entry in self.entries if entry.name in self.trainable_names]
        self.trainable_size = self.trainable_entries[-1].columns.stop
        unique_entries = {entry.name: entry for entry in self.entries}
        self.entries_by_name = {name: unique_entries[first_names[id(value)]] for name, value in state.items()}
        self.size_bytes = sum(value.nbytes for value in state.values())
        self.integer_columns: list[slice] = []
        for entry in self.entries:
            if not entry.dtype.is_floating_point:
                is_adjacent = self.integer_columns and self.integer_columns[-1].stop == entry.columns.start
                start = self.integer_columns.pop().start if is_adjacent else entry.columns.start
                self.integer_columns.append(slice(start, entry.columns.stop))

    def get_views(self, rows: Tensor) -> dict[str, Tensor]:
        """Return views of one row, or of a matrix of rows, by name. They have the row's dtype and may be strided."""
        return {name: entry.get_view(rows) for name, entry in self.entries_by_name.items()}

    def to_arrays(self, row: Tensor) -> dict[str, np.ndarray]:
        """Copy `row` into C-contiguous NumPy arrays with the names, order and dtypes of the `state_dict`."""
        return {
            name: entry.get_view(row).to(entry.dtype, copy=True, memory_format=torch.contiguous_format).cpu().numpy()
            for name, entry in self.entries_by_name.items()
        }

    def check_weights(self, weights: Weights, trainable_only: bool = False) -> None:
        """Raise ValueError unless `weights` has this layout's names and shapes, or the size of a row."""
        if isinstance(weights, Tensor):
            if tuple(weights.shape) not in {(self.size,), (self.trainable_size if trainable_only else self.size,)}:
                raise ValueError(f"a flat model must have shape ({self.size},), not {tuple(weights.shape)}")
            return
        if unknown_names := weights.keys() - self.entries_by_name.keys():
            raise ValueError(f"the model's state_dict has no entry {min(unknown_names)!r}")
        for entry in self.trainable_entries if trainable_only else self.entries:
            if entry.name not in weights:
                raise ValueError(f"the weights lack the state_dict entry {entry.name!r}")
            if (shape := tuple(weights[entry.name].shape)) != entry.shape:
                raise ValueError(f"the entry {entry.name!r} must have shape {entry.shape}, not {shape}")

    def to_row(self, weights: Weights, device: torch.device | str = "cpu", trainable_only: bool = False) -> Tensor:
        """Return `weights` as a row on `device`; with `trainable_only`, only its first `trainable_size` values."""
        self.check_weights(weights, trainable_only)
        size = self.trainable_size if trainable_only else self.size
        if isinstance(weights, Tensor):
            return weights.detach()[:size].to(device, self.dtype)
        entries = self.trainable_entries if trainable_only else self.entries
        row = torch.empty(size, dtype=self.dtype, device=device)
        for entry in entries:
            value = to_tensor(weights[entry.name])
            view = entry.get_view(row).copy_(value.to(device))  # a GPU permutes faster than the host
            if not value.is_floating_point() and not torch.equal(view.to(value), value):
                raise ValueError(f"the integers of the entry {entry.name!r} are too large for {self.dtype}")
        return row


def to_tensor(array: Any) -> Tensor:
    """Return `array` as a tensor, which must not be written. A NumPy array is copied only if not C-contiguous."""
    if isinstance(array, Tensor):
        return array.detach()
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # torch has no read-only tensors
        return torch.from_numpy(np.asarray(array, order="C"))


def find_slots(module: nn.Module, layout: Layout) -> list[tuple[dict[str, Any], str, Entry]]:
    """Return the dictionary and key under which `module` holds each entry; a tied entry has several."""
    slots = []
    for name, entry in layout.entries_by_name.items():
        path, _, key = name.rpartition(".")
        owner = module.get_submodule(path)
        slots.append((owner._parameters if key in owner._parameters else owner._buffers, key, entry))
    return slots
