"""The Q-network. It scores each candidate by itself, so one model fits any cluster and can be averaged."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from ...sim.core.arrays import Model
from ...sim.core.exceptions import InputError, format_user_error
from ...sim.core.plugins import load_plugin
from ...sim.core.rng import derive_seed
from .settings import OffloadingSettings

Weights = dict[str, Tensor]
"""Stacked models: each tensor has a leading model dimension."""


class QNetwork:
    """`forward(weights, x)` maps features [models, rows, features] to Q-values [models, rows]."""

    def __init__(self, settings: OffloadingSettings, seed: int = 0, module_directory: str = ".", key: str = "network"):
        self.forward: Callable[[Weights, Tensor], Tensor] = _forward_mlp
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(seed, "network"))
            if settings.network:
                self._load_user_module(settings.network, len(settings.features), module_directory, key)
            else:
                widths = pairwise([len(settings.features), *settings.hidden, 1])
                layers = [layer for pair in widths for layer in (nn.Linear(*pair), nn.ReLU())]
                self.module: nn.Module = nn.Sequential(*layers[:-1])
        self.initial_model = {name: weight.detach().numpy() for name, weight in self.module.named_parameters()}

    def stack_models(self, models: Sequence[Model]) -> Weights:
        """Return `models` as float32 tensors with a leading model dimension."""
        return {
            name: torch.from_numpy(np.stack([model[name] for model in models], dtype=np.float32))
            for name in self.initial_model
        }

    def _load_user_module(self, name: str, feature_count: int, module_directory: str, key: str) -> None:
        def forward_one(weights: Weights, x: Tensor) -> Tensor:
            buffers = {
                buffer_name: buffer.to(x.dtype) if buffer.is_floating_point() else buffer
                for buffer_name, buffer in self.module.named_buffers()
            }
            return torch.func.functional_call(self.module, (weights, buffers), x)

        factory = load_plugin(key, name, {}, module_directory)
        try:
            self.module = factory(feature_count)
            if not isinstance(self.module, nn.Module):
                raise TypeError(f"it returned {type(self.module).__name__}")
            weights = {name: weight[None] for name, weight in self.module.eval().named_parameters()}
            if not weights:
                raise TypeError("the module has no parameters")
            x = torch.rand(1, 5, feature_count)
            self.module(x[0])  # torch's messages are plainer outside vmap
            values = torch.vmap(forward_one)(weights, x)
            if values.shape[1:] not in ((5,), (5, 1)):
                raise TypeError(f"for 5 rows the module returned shape {tuple(values.shape[1:])}")
            if not torch.allclose(torch.vmap(forward_one)(weights, x[:, :2]), values[:, :2], atol=1e-5):
                raise TypeError("a row's value depends on the other rows")
            torch.vmap(forward_one)({name: weight.double() for name, weight in weights.items()}, x.double())
        except Exception as error:
            raise InputError(
                f'{key}: "{name}" must take the number of features, F, and return a torch.nn.Module that '
                f"maps [N, F] to [N] or [N, 1], row by row; {format_user_error(error)}"
            ) from error
        self.forward = lambda weights, x: torch.vmap(forward_one)(weights, x).reshape(x.shape[:2])


def _forward_mlp(weights: Weights, x: Tensor) -> Tensor:
    """Apply linear layers with ReLUs between them, for all stacked models at once."""
    *hidden, weight, bias = weights.values()
    for hidden_weight, hidden_bias in zip(hidden[::2], hidden[1::2], strict=True):
        x = torch.baddbmm(hidden_bias[:, None], x, hidden_weight.mT).relu_()
    return torch.baddbmm(bias[:, None], weight, x.mT)[:, 0]
