"""The torch trainer as the backend of a supervised app."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn

from ...sim.core.arrays import Ints, Model
from ...sim.core.device_model import DeviceModel
from ...sim.core.exceptions import InputError, RunError, format_user_error
from ...sim.core.failures import raise_if_fatal
from ...sim.core.rng import derive_seed
from ..services.settings import SupervisedSettings
from ..supervised.backend import Backend
from ..training import Job, Optimizer, Trainer
from ..training.data import Data
from ..training.evaluation import Metrics
from ..training.losses import Loss
from ..training.trainer import resolve_devices
from .row_model import RowModel

MAX_DEVICE_MEMORY_FRACTION = 0.6
"""Updates go to the host while tensors take more than this fraction of a GPU's memory."""
LABEL_BATCH_SIZE = 1024


class TorchBackend(Backend):
    def __init__(
        self,
        name: str,
        settings: SupervisedSettings,
        seed: int,
        *,
        device: str,
        model_factory: Callable[[], nn.Module],
        data: tuple[Data, Data],
        loss: str | Loss = "cross-entropy",
        metrics: Metrics | None = None,
    ) -> None:
        super().__init__(name, settings, seed)
        try:
            devices = resolve_devices(device.lower())
        except ValueError as error:
            raise InputError(f"{self.key}.device: {error}") from None
        try:
            self.trainer = Trainer(
                model_factory,
                data[0],
                test_data=data[1],
                loss=loss,
                metrics=metrics,
                optimizer=Optimizer(settings.optimizer, settings.momentum, settings.weight_decay),
                batch_size=settings.batch,
                device=devices,
                seed=derive_seed(seed, name, "model"),
            )
        except Exception as error:
            raise_if_fatal(error, self.key)
            raise InputError(f"{self.key}: {format_user_error(error)}") from error
        layout = self.trainer.layout
        self.method = self.trainer.method
        self.device_name = " + ".join(
            torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu" for device in devices
        )
        self.chunk_size = self.trainer.chunk_size
        self.sample_count = self.trainer.sample_count
        self.flops_per_sample = self.trainer.flops_per_sample
        self.trainable_names = layout.trainable_names
        self.buffer_names = layout.buffer_names
        self.min_batch_size = self.trainer.min_batch_size

    def create_initial_model(self) -> Model:
        return self.trainer.layout.to_arrays(self.trainer.initial_row)

    def read_labels(self) -> Ints:
        source = self.trainer.sources["train"]
        if source.tensors:
            targets = source.tensors[1]
        else:
            batches = np.array_split(np.arange(self.sample_count), -(-self.sample_count // LABEL_BATCH_SIZE))
            targets = torch.cat([source.load_batch(indices)[1] for indices in batches])
        labels = targets.cpu().numpy().ravel()
        if len(labels) != self.sample_count or np.any(labels != np.rint(labels)):
            raise InputError(
                f'{self.key}.split: "dirichlet" needs one integer label for each sample, not {targets.dtype} targets '
                f"of shape {tuple(targets.shape)}"
            )
        return labels.astype(np.int64)

    def train_jobs(self, jobs: list[Job]) -> Iterator[tuple[Model | DeviceModel, float]]:
        layout = self.trainer.layout
        self.trainer.chunk_size = self.chunk_size
        for chunk in self.trainer.train(jobs):
            # A row with NaN or infinity, or whose sum overflows, is validated on the host, which names the array.
            is_finite = chunk.rows.sum(dim=1).isfinite().tolist()
            fits_device = self._has_free_memory()
            for row, loss, is_valid in zip(chunk.rows, chunk.mean_losses.tolist(), is_finite, strict=True):
                yield RowModel(layout, row) if is_valid and fits_device else layout.to_arrays(row), loss

    def evaluate_model(self, model: Model) -> dict[str, float]:
        try:
            scores = self.trainer.evaluate(model)
        except Exception as error:
            raise_if_fatal(error, self.key)
            raise RunError(f"{self.key}: evaluation failed: {format_user_error(error)}") from error
        loss = scores.pop("loss")
        return scores | {"loss": loss}

    def _has_free_memory(self) -> bool:
        device = self.trainer.device
        return device.type != "cuda" or torch.cuda.memory_allocated(device) < (
            MAX_DEVICE_MEMORY_FRACTION * torch.cuda.get_device_properties(device).total_memory
        )
