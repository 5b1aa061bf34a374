"""The app "torch": the user's module, data, loss and metrics on the torch trainer."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...sim.core.exceptions import InputError, RunError, format_user_error
from ...sim.core.failures import raise_if_fatal
from ...sim.core.plugins import load_plugin
from ...sim.core.rng import seed_global_rngs
from ...sim.world import World
from ..services.settings import FUNCTION_PATTERN, TorchSettings
from ..supervised.app import SupervisedApp, train_vehicles
from ..supervised.datasets import load_service_dataset
from ..training.data import Data
from ..training.losses import LOSSES
from .backend import TorchBackend


class TorchApp(SupervisedApp):
    def __init__(self, name: str, settings: TorchSettings, world: World, module_directory: str) -> None:
        super().__init__(name, settings, world, module_directory, create_backend)
        try:
            scores = self.evaluate_model(self.create_initial_model())
        except RunError as error:  # a faulty test set or metrics function, found before the run starts
            raise InputError(str(error)) from error
        self.primary_metric = next(iter(scores))


def create_backend(name: str, settings: TorchSettings, seed: int, module_directory: str) -> TorchBackend:
    def load_function(key: str, value: str, built_in: dict[str, Any] | None = None) -> Callable[..., Any]:
        function = load_plugin(f"services.{name}.{key}", value, built_in or {}, module_directory)
        if not callable(function):
            raise InputError(f'services.{name}.{key}: "{value}" must be a function, not {type(function).__name__}')
        return function

    model_factory = load_function("model", settings.model)
    loss = load_function("loss", settings.loss, LOSSES)
    metrics = load_function("metrics", settings.metrics) if settings.metrics else None
    if settings.data and re.fullmatch(FUNCTION_PATTERN, settings.data):
        data = _call_data_function(name, load_function("data", settings.data), seed)
    elif loss is LOSSES["mse"]:
        raise InputError(f'services.{name}.loss: "mse" needs data = "module:function", since a data file has classes')
    else:
        data = _read_data_file(name, settings.data)
    return TorchBackend(
        name, settings, seed, device=settings.device, model_factory=model_factory, data=data, loss=loss, metrics=metrics
    )


train = partial(train_vehicles, create_backend, TorchSettings)


def _call_data_function(name: str, function: Callable[[], Any], seed: int) -> tuple[Data, Data]:
    seed_global_rngs(seed, name, "data")
    try:
        data = function()
    except Exception as error:
        raise_if_fatal(error, f"services.{name}.data")
        raise InputError(f"services.{name}.data: {format_user_error(error)}") from error
    if not isinstance(data, tuple | list) or len(data) != 2 or any(hasattr(split, "shape") for split in data):
        raise InputError(
            f"services.{name}.data: the function must return (train, test), each a Dataset or a pair (inputs, targets)"
        )
    return data[0], data[1]


def _read_data_file(name: str, path: str | None) -> tuple[Data, Data]:
    """Return scaled float32 inputs: (sample, channel, row, column) for images, and (sample, feature) for a table."""
    dataset = load_service_dataset(name, path)

    def scale_inputs(inputs: np.ndarray) -> np.ndarray:
        return np.multiply(inputs[:, 0, 0] if inputs.shape[1:3] == (1, 1) else inputs, dataset.scale, dtype=np.float32)

    return (scale_inputs(dataset.x_train), dataset.y_train), (scale_inputs(dataset.x_test), dataset.y_test)
