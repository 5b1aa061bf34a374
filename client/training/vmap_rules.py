"""Replacements for the functions whose result under `vmap` would depend on a vehicle's position in the stack."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class _DrawMask(torch.autograd.Function):
    """Calls `draw()` below the `vmap` level of the batched tensor `marker`, and maps over the result's first axis."""

    @staticmethod
    def forward(marker: Tensor, draw: Callable[[], Tensor]) -> Tensor:
        return draw()[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, in_dims: Any, marker: Tensor, draw: Callable[[], Tensor]) -> tuple[Tensor, int]:
        return draw(), 0


class VehicleRules(TorchFunctionMode):
    """Replaces `embedding` and `dropout`, which draws vehicle i's mask from `generators[i]` as torch's CPU kernel does.

    `marker` is any tensor that is batched over the vehicles.
    """

    def __init__(self, generators: Sequence[torch.Generator], marker: Tensor) -> None:
        super().__init__()
        self.generators = generators
        self.marker = marker.detach()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.dropout and self.generators:
            func = self._apply_dropout
        elif func is functional.embedding:
            func = _look_up_embeddings
        return func(*args, **(kwargs or {}))

    def _apply_dropout(self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
        if not training or not 0 < p < 1:
            return functional.dropout(input, p, training, inplace)
        shape, dtype, device = input.shape, input.dtype, input.device

        def draw_masks() -> Tensor:
            masks = torch.empty(len(self.generators), *shape, dtype=dtype, device=device)
            for mask, generator in zip(masks, self.generators, strict=True):
                mask.bernoulli_(1 - p, generator=generator)
            return masks.div_(1 - p)

        mask = _DrawMask.apply(self.marker, draw_masks)
        return input.mul_(mask) if inplace else input * mask


def _look_up_embeddings(input: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any) -> Tensor:
    """torch's batching rule concatenates the vehicles' tables, so its `padding_idx` holds only for the first."""
    if options.get("max_norm") is not None or options.get("scale_grad_by_freq"):
        raise NotImplementedError("vmap does not support an embedding's max_norm or scale_grad_by_freq")
    vectors = functional.embedding(input, weight, **options)
    if padding_idx is None:
        return vectors
    return torch.where((input == padding_idx % len(weight)).unsqueeze(-1), vectors.detach(), vectors)
