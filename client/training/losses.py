"""The built-in losses."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional

IGNORED_LABEL = -100
"""The default `ignore_index` of `cross_entropy`."""

Loss = Callable[[Any, Tensor], Tensor]
"""Maps a batch's outputs and targets to their mean loss."""


def compute_mean_squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error. Shapes may differ by dimensions of size 1, which torch would broadcast."""
    if outputs.squeeze().shape != targets.squeeze().shape:
        raise ValueError(
            f'the loss "mse" needs outputs and targets of one shape, not {tuple(outputs.shape)} and '
            f"{tuple(targets.shape)}"
        )
    return (outputs - targets.reshape(outputs.shape).to(outputs.dtype)).square().mean()


LOSSES: dict[str, Loss] = {"cross-entropy": functional.cross_entropy, "mse": compute_mean_squared_error}


def resolve_loss(loss: str | Loss) -> Loss:
    """Return the built-in loss with the name `loss`, or `loss` itself if it is a function."""
    if callable(loss):
        return loss
    if loss not in LOSSES:
        raise ValueError(f'loss must be "cross-entropy", "mse" or a function, not {loss!r}')
    return LOSSES[loss]


def check_class_labels(outputs: Tensor, targets: Tensor) -> None:
    """Raise ValueError for a label without a column in `outputs`, which on a GPU would abort the CUDA context."""
    if not isinstance(outputs, Tensor) or outputs.ndim < 2:
        raise ValueError('the loss "cross-entropy" needs the model to return a tensor of shape (batch, classes, ...)')
    if not targets.is_floating_point():
        invalid = targets[(targets >= outputs.shape[1]) | ((targets < 0) & (targets != IGNORED_LABEL))]
        if len(invalid):
            raise ValueError(f"the data has the label {int(invalid[0])}, but the model has {outputs.shape[1]} outputs")
