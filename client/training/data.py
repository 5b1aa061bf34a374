"""Batches from a pair of arrays or from a `Dataset`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset, TensorDataset, default_collate

from .global_state import seed_host_generators
from .layout import to_tensor

Data = tuple[Any, Any] | Dataset
"""Arrays or tensors `(inputs, targets)`, or a map-style dataset of `(input, target)` pairs."""

MAX_DEVICE_MEMORY_FRACTION = 0.25
"""Tensors larger than this fraction of a GPU's memory stay on the host."""


class BatchSource:
    """Serves batches of `data` on `device`. Floating-point values become `dtype`, and integer targets int64.

    Loading has two parts: `prepare_batch` runs on the host, and `gather_batch` can be captured in a CUDA graph.
    """

    def __init__(self, data: Data, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        self.dataset: Any = None
        self.tensors: tuple[Tensor, ...] = ()
        self.is_on_device = False
        source: Any = data.tensors if type(data) is TensorDataset else data
        if isinstance(source, tuple | list) and len(source) == 2 and all(hasattr(part, "shape") for part in source):
            inputs, targets = map(to_tensor, source)
            if not inputs.ndim or inputs.shape[:1] != targets.shape[:1]:
                raise ValueError(
                    f"inputs and targets must have equal lengths, not shapes {tuple(inputs.shape)} and "
                    f"{tuple(targets.shape)}"
                )
            self.tensors = self._convert_types(inputs, targets)
            self.sample_count = len(inputs)
            self.is_on_device = device.type != "cuda" or sum(part.nbytes for part in self.tensors) < (
                MAX_DEVICE_MEMORY_FRACTION * torch.cuda.get_device_properties(device).total_memory
            )
            self.tensors = tuple(part.to(device if self.is_on_device else "cpu") for part in self.tensors)
        elif hasattr(source, "__len__") and hasattr(source, "__getitem__") and not isinstance(source, IterableDataset):
            self.dataset = source
            self.sample_count = len(source)
        else:
            raise ValueError(f"data must be (inputs, targets) or a Dataset with a length, not {type(data).__name__}")
        if not self.sample_count:
            raise ValueError("data has no samples")

    def prepare_batch(self, indices: np.ndarray, seeds: Sequence[int], steps: Sequence[int]) -> tuple[Tensor, ...]:
        """Return the arguments of `gather_batch` for `indices`, of shape (vehicle count, batch size).

        A dataset reads each row with the global generators seeded from that vehicle's seed and step number.
        """
        if self.is_on_device:
            return (torch.from_numpy(indices).to(self.device, non_blocking=True),)
        if self.dataset is None:
            batch = tuple(part[torch.from_numpy(indices)] for part in self.tensors)
        else:
            batch = tuple(part.unflatten(0, indices.shape) for part in self._read_samples(indices, seeds, steps))
        if self.device.type == "cuda":
            batch = tuple(part.cpu().pin_memory() for part in batch)
        return tuple(part.to(self.device, non_blocking=self.device.type == "cuda") for part in batch)

    def gather_batch(self, *prepared: Tensor) -> tuple[Tensor, ...]:
        """Return the inputs and the targets, each of shape (vehicle count, batch size, ...)."""
        if not self.is_on_device:
            return prepared
        (indices,) = prepared
        return tuple(part.index_select(0, indices.reshape(-1)).unflatten(0, indices.shape) for part in self.tensors)

    def load_batch(self, indices: np.ndarray, step: int = 0) -> tuple[Tensor, ...]:
        """Return the inputs and the targets of the vector `indices`, augmented with a fixed seed."""
        return tuple(part[0] for part in self.gather_batch(*self.prepare_batch(indices[None], [0], [step])))

    def _read_samples(self, indices: np.ndarray, seeds: Sequence[int], steps: Sequence[int]) -> tuple[Tensor, Tensor]:
        module_rng_state = torch.get_rng_state()
        samples = []
        for row, seed, step in zip(indices.tolist(), seeds, steps, strict=True):
            seed_host_generators(int(np.random.SeedSequence(seed, spawn_key=[step]).generate_state(1)[0]))
            samples += [self.dataset[index] for index in row]
        torch.set_rng_state(module_rng_state)
        expected = "each sample of a Dataset must be a pair (input, target) of tensors, arrays or numbers"
        try:
            batch = default_collate(samples)
        except (TypeError, RuntimeError) as error:
            raise ValueError(f"{expected}, with the same shapes in all samples: {error}") from error
        if not isinstance(batch, tuple | list) or len(batch) != 2 or not all(map(torch.is_tensor, batch)):
            raise ValueError(f"{expected}, not {type(samples[0]).__name__} {samples[0]!r:.80}")
        return self._convert_types(*batch)

    def _convert_types(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if inputs.is_floating_point():
            inputs = inputs.to(self.dtype)
        if targets.dtype != torch.bool:
            targets = targets.to(self.dtype if targets.is_floating_point() else torch.int64)
        return inputs, targets
