"""A model's loss and metrics on a test set."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from .data import BatchSource
from .losses import IGNORED_LABEL, LOSSES, Loss, check_class_labels

Metrics = Callable[[Any, Tensor], Mapping[str, Any]]
"""Maps the outputs and the targets of all evaluated samples to numbers by name."""

BATCH_BYTES = {"cpu": 2**24, "cuda": 2**31}
MAX_BATCH_SIZE = 4096


@torch.no_grad()
def evaluate_module(
    module: nn.Module,
    source: BatchSource,
    indices: np.ndarray,
    loss: Loss,
    metrics: Metrics | None,
    sample_bytes: float,
) -> dict[str, float]:
    """Return the mean "loss" over `indices`, and either `metrics` or, for cross-entropy, "accuracy"."""
    batch_size = int(np.clip(BATCH_BYTES[source.device.type] // sample_bytes, 2, MAX_BATCH_SIZE))
    is_classifier = loss is LOSSES["cross-entropy"]
    loss_sum, loss_weight, correct_count = torch.zeros(3, dtype=torch.float64, device=source.device)
    batches = []
    for step, batch_indices in enumerate(np.array_split(indices, -(-len(indices) // batch_size))):
        inputs, targets = source.load_batch(batch_indices, step)
        outputs = module(inputs)
        weight: Any = len(batch_indices)
        if is_classifier:
            if step == 0 or not source.tensors:
                check_class_labels(outputs, source.tensors[1] if source.tensors else targets)
            labels = targets.argmax(dim=1) if targets.is_floating_point() else targets
            weight = (labels != IGNORED_LABEL).sum()
            correct_count += (outputs.argmax(dim=1) == labels).sum()
            loss_sum += torch.nn.functional.cross_entropy(outputs, targets, reduction="sum")
        else:
            loss_sum += loss(outputs, targets) * weight
        loss_weight += weight
        if metrics:
            batches.append((outputs, targets))
    scores: dict[str, Any] = {"loss": loss_sum / loss_weight}
    if metrics:
        # One call on all samples, because a mean over batches is wrong for a metric such as F1 or RMSE.
        user_scores = metrics(*tree_map(lambda *parts: torch.cat(parts), *batches))
        if not isinstance(user_scores, Mapping):
            raise ValueError(f"metrics must return a dictionary of numbers, not {type(user_scores).__name__}")
        scores |= user_scores
    elif is_classifier:
        scores["accuracy"] = correct_count / loss_weight
    return {name: float(value) for name, value in scores.items()}
