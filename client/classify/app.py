"""The app "classify": a small image classifier, on its Numba kernels or on the torch trainer."""

from functools import partial

import numpy as np

from ...sim.core.arrays import Ints
from ...sim.world import World
from ..services.settings import ClassifySettings
from ..supervised.app import SupervisedApp, train_vehicles
from ..supervised.backend import Backend
from ..supervised.datasets import load_service_dataset
from .architecture import count_flops_by_layer, create_initial_model, list_layer_shapes

MAX_LINEAR_FLOPS = 4e7
MAX_CONVOLUTION_FLOPS = 8e8
"""At these operations in a step, the kernels' speedup over torch falls to 1.5x: see benchmarks/classify_backends.py."""


class ClassifyApp(SupervisedApp):
    primary_metric = "accuracy"

    def __init__(self, name: str, settings: ClassifySettings, world: World, module_directory: str) -> None:
        super().__init__(name, settings, world, module_directory, create_backend)


def create_backend(
    name: str, settings: ClassifySettings, seed: int, module_directory: str, use_kernels: bool | None = None
) -> Backend:
    """Return the backend that `use_kernels` names; by default, the one that `prefers_kernels` chooses."""
    dataset = load_service_dataset(name, settings.data)
    shapes = list_layer_shapes(settings, dataset)
    model = create_initial_model(name, shapes, len(settings.channels), seed)
    if prefers_kernels(settings, shapes) if use_kernels is None else use_kernels:
        from .backend import KernelBackend

        return KernelBackend(name, settings, seed, dataset, shapes, model)
    from ..pytorch.backend import TorchBackend
    from .network import Classifier

    return TorchBackend(
        name,
        settings,
        seed,
        device=settings.device,
        model_factory=partial(Classifier, model, dataset.scale),
        data=((dataset.x_train, dataset.y_train), (dataset.x_test, dataset.y_test)),
    )


def prefers_kernels(settings: ClassifySettings, shapes: Ints) -> bool:
    """Return whether the kernels support `settings`, and the network is small enough for them to outrun torch."""
    flops = settings.batch * count_flops_by_layer(shapes)
    is_convolution = shapes[:, 2] > 0
    is_small = np.sum(flops / np.where(is_convolution, MAX_CONVOLUTION_FLOPS, MAX_LINEAR_FLOPS)) <= 1
    is_plain_sgd = settings.optimizer == "sgd" and not settings.momentum and not settings.weight_decay
    return bool(is_small) and is_plain_sgd and settings.device.lower() == "cpu"


train = partial(train_vehicles, create_backend, ClassifySettings)
