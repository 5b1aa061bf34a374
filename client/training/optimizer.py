"""SGD and Adam on flat rows, with a learning rate, a proximal term and a gradient correction for each row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .jobs import Task
from .layout import Layout

ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8
MAX_CONCATENATED_CPU_SIZE = 2**15
"""Up to this many values, one more pass over the gradients costs a CPU less than an update for each tensor."""

State = dict[str, Tensor]
"""Matrices with a row for each vehicle: the weights, the hyperparameters, the moments and the sum of losses."""

ACCUMULATORS = ("loss_sum", "step_count", "first_moment", "second_moment")


@dataclass(frozen=True)
class Optimizer:
    """The update of `torch.optim.SGD` or `torch.optim.Adam`. Every job starts with zero moments."""

    name: Literal["sgd", "adam"] = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in ("sgd", "adam"):
            raise ValueError(f'the optimizer must be "sgd" or "adam", not {self.name!r}')
        if not 0 <= self.momentum < 1:
            raise ValueError(f"momentum must be at least 0 and less than 1, not {self.momentum}")
        if self.momentum and self.name == "adam":
            raise ValueError(f'momentum={self.momentum} applies only to the optimizer "sgd"')
        if not 0 <= self.weight_decay < math.inf:
            raise ValueError(f"weight_decay must be finite and at least 0, not {self.weight_decay}")

    def allocate_state(self, layout: Layout, row_count: int, device: torch.device) -> State:
        """Return uninitialized storage for `row_count` vehicles."""
        sizes = {"weights": layout.size, "start": layout.trainable_size, "correction": layout.trainable_size}
        if self.momentum or self.name == "adam":
            sizes["first_moment"] = layout.trainable_size
        if self.name == "adam":
            sizes |= {"second_moment": layout.trainable_size, "step_count": 1}
        sizes |= {"learning_rate": 1, "proximal_mu": 1, "loss_sum": 1}
        # Batched matrix products are faster on rows that start at aligned addresses.
        return {
            name: torch.empty(row_count, size + -size % 16, dtype=layout.dtype, device=device)[:, :size]
            for name, size in sizes.items()
        }

    def apply_step(self, state: State, layout: Layout, gradients: Sequence[Tensor | None]) -> None:
        """Update `state` with `gradients`, one for each trainable entry; None leaves that entry unchanged."""
        segments = [
            (entry.columns, entry.flatten_values(gradient.to_dense() if gradient.is_sparse else gradient))
            for entry, gradient in zip(layout.trainable_entries, gradients, strict=True)
            if gradient is not None
        ]
        weights = state["weights"]
        if len(segments) == len(gradients) and (weights.is_cuda or weights.numel() <= MAX_CONCATENATED_CPU_SIZE):
            segments = [(slice(layout.trainable_size), torch.cat([gradient for _, gradient in segments], dim=1))]
        step_size = state["learning_rate"]
        if self.name == "adam":
            step_count = state["step_count"].add_(1)
            first_bias, second_bias = (-torch.expm1(step_count * math.log(beta)) for beta in ADAM_BETAS)
            step_size = step_size * second_bias.sqrt_() / first_bias
            epsilon = ADAM_EPSILON * second_bias
        for columns, direction in segments:
            parameters = weights[:, columns]
            if "start" in state:
                direction = direction.addcmul(parameters - state["start"][:, columns], state["proximal_mu"])
            if "correction" in state:
                direction = direction + state["correction"][:, columns]
            if self.weight_decay:
                direction = direction.add(parameters, alpha=self.weight_decay)
            if self.name == "adam":
                mean = state["first_moment"][:, columns].lerp_(direction, 1 - ADAM_BETAS[0])
                variance = state["second_moment"][:, columns].mul_(ADAM_BETAS[1])
                denominator = variance.addcmul_(direction, direction, value=1 - ADAM_BETAS[1]).sqrt().add_(epsilon)
                direction = torch.div(mean, denominator, out=denominator)
            elif self.momentum:
                velocity = state["first_moment"][:, columns]
                direction = torch.add(direction, velocity, alpha=self.momentum, out=velocity)
            parameters.addcmul_(direction, step_size, value=-1)


def load_state(storage: State, tasks: Sequence[Task]) -> State:
    """Initialize the first rows of `storage` for `tasks`, and return views of the matrices that the tasks need."""
    state = {name: matrix[: len(tasks)] for name, matrix in storage.items()}
    weights = state["weights"]
    if all(task.start is tasks[0].start for task in tasks):
        weights.copy_(tasks[0].start)
    else:
        weights.copy_(torch.stack([task.start for task in tasks]))
    if any(task.job.proximal_mu for task in tasks):
        state["start"].copy_(weights[:, : state["start"].shape[1]])
    else:
        del state["start"], state["proximal_mu"]
    if any(task.correction is not None for task in tasks):
        for row, task in zip(state["correction"], tasks, strict=True):
            row.zero_() if task.correction is None else row.copy_(task.correction)
    else:
        del state["correction"]
    for name in state.keys() & {"learning_rate", "proximal_mu"}:
        values = [float(getattr(task.job, name)) for task in tasks]
        if len(set(values)) == 1:
            state[name].fill_(values[0])
        else:
            state[name].copy_(torch.tensor(values, dtype=weights.dtype)[:, None])
    for name in state.keys() & ACCUMULATORS:
        state[name].zero_()
    return state
