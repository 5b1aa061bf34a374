"""One vehicle's local training, and its batches."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

Weights: TypeAlias = "Mapping[str, np.ndarray | Tensor] | Tensor"
"""A model: arrays by `state_dict` name, or a flat row of the torch trainer's `Layout`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Job:
    """Train from the weights `start` on the samples `indices`, for either `steps` or `epochs`.

    `seed`, from 0 to 2**64 - 1, determines the batches, the augmentation and the module's random numbers. Each step
    adds `proximal_mu * (weights - start)` (FedProx) and `correction` (Scaffold's `c - c_i`) to the gradient.
    Jobs that share one `start` object share its conversion and transfer.
    """

    start: Weights
    indices: np.ndarray
    seed: int
    learning_rate: float
    steps: int | None = None
    epochs: int | None = None
    proximal_mu: float = 0.0
    correction: "Weights | None" = None

    def check_values(self, sample_count: int) -> None:
        """Raise ValueError if a number is out of range for a training set of `sample_count` samples."""
        if (self.steps is None) == (self.epochs is None):
            raise ValueError(f"set exactly one of steps and epochs, not steps={self.steps} and epochs={self.epochs}")
        for name in ("seed", "epochs" if self.steps is None else "steps"):
            value = getattr(self, name)
            if not isinstance(value, Integral) or not 0 <= int(value) < 2**64:
                raise ValueError(f"{name} must be an integer from 0 to 2**64 - 1, not {value!r}")
        for name in ("learning_rate", "proximal_mu"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {getattr(self, name)}")
        check_indices(self.indices, sample_count)

    def draw_batches(self, batch_size: int, min_batch_size: int) -> tuple[np.ndarray, list[int]]:
        """Return the sample indices of all steps, concatenated, and `list_batch_sizes`.

        Every pass over the samples is a new permutation from `default_rng(seed)`.
        """
        indices = np.asarray(self.indices, np.int64)
        batch_sizes = list_batch_sizes(len(indices), batch_size, min_batch_size, self.steps, self.epochs)
        if not batch_sizes:
            return indices[:0], []
        processed_count = sum(batch_sizes)
        pass_size = processed_count // self.epochs if self.epochs else len(indices) - len(indices) % batch_sizes[0]
        rng = np.random.default_rng(self.seed)
        passes = [rng.permutation(indices)[:pass_size] for _ in range(math.ceil(processed_count / pass_size))]
        return np.concatenate(passes)[:processed_count], batch_sizes


def list_batch_sizes(
    sample_count: int, batch_size: int, min_batch_size: int, steps: int | None = None, epochs: int | None = None
) -> list[int]:
    """Return the size of each step's batch.

    With `epochs`, a pass ends with a smaller batch, unless that has fewer than `min_batch_size` samples. With `steps`,
    all batches are full.
    """
    if sample_count < min_batch_size:
        return []
    batch_size = min(batch_size, sample_count)
    if epochs is None:
        return [batch_size] * (steps or 0)
    full_count, remainder = divmod(sample_count, batch_size)
    return ([batch_size] * full_count + [remainder] * (remainder >= min_batch_size)) * epochs


def check_indices(indices: np.ndarray, sample_count: int) -> None:
    """Raise ValueError unless `indices` is a vector of integers from 0 to `sample_count` - 1."""
    indices = np.asarray(indices)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise ValueError(f"indices must be a vector of integers, not {indices.dtype} of shape {indices.shape}")
    if indices.size and not 0 <= indices.min() <= indices.max() < sample_count:
        raise ValueError(f"indices must be from 0 to {sample_count - 1}, not {indices.min()} to {indices.max()}")
