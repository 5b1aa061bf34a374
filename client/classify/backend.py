"""The classifier's Numba kernels as the backend of a supervised app."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from ...sim.core.arrays import Floats, Ints, Model, get_size_bytes
from ..services.settings import ClassifySettings
from ..supervised.backend import Backend
from ..supervised.datasets import ImageDataset
from ..supervised.jobs import Job
from .architecture import count_flops_by_layer
from .kernels import evaluate_batches, run_sgd

BLOCK_PIXELS = 2**19
"""The approximate number of pixels that are converted to float32 at a time."""
CHUNK_BYTES = 2**28
TEST_BATCH_SIZE = 32


class KernelBackend(Backend):
    """Plain SGD on the CPU. A vehicle's result depends on neither the other jobs nor the number of threads."""

    method = "numba"
    device_name = "cpu"

    def __init__(
        self, name: str, settings: ClassifySettings, seed: int, dataset: ImageDataset, shapes: Ints, model: Model
    ) -> None:
        super().__init__(name, settings, seed)
        self.dataset = dataset
        self.shapes = shapes
        self.initial_model = model
        self.chunk_size = max(1, CHUNK_BYTES // get_size_bytes(model))
        self.sample_count = len(dataset.y_train)
        self.flops_per_sample = float(count_flops_by_layer(shapes).sum())
        self.trainable_names = tuple(model)

    def create_initial_model(self) -> Model:
        return {name: array.copy() for name, array in self.initial_model.items()}

    def read_labels(self) -> Ints:
        return self.dataset.y_train

    def train_jobs(self, jobs: list[Job]) -> Iterator[tuple[Model, float]]:
        # One allocation gets large pages, and many small ones would fault on each of theirs.
        rows = np.empty((len(jobs), sum(array.size for array in self.initial_model.values())), np.float32)
        # Drawing batches holds the GIL, so it is faster outside the threads.
        batches = [_pad_batches(*job.draw_batches(self.settings.batch, 1)) for job in jobs]
        losses = _map_on_threads(self._train_job, jobs, batches, rows)
        return zip(map(self._unflatten_row, rows), losses, strict=True)

    def evaluate_model(self, model: Model) -> dict[str, float]:
        dataset, row = self.dataset, self._flatten_model(model)
        sample_count = len(dataset.y_test)

        def evaluate_block(block: Ints) -> tuple[int, float]:
            return evaluate_batches(row, self.shapes, *self._gather_block(dataset.x_test, dataset.y_test, block))

        batch_sizes = np.diff([*range(0, sample_count, TEST_BATCH_SIZE), sample_count]).tolist()
        blocks = self._split_blocks(_pad_batches(np.arange(sample_count), batch_sizes))
        correct_count, total_loss = np.sum(_map_on_threads(evaluate_block, blocks), axis=0).tolist()
        return {"accuracy": correct_count / sample_count, "loss": total_loss / sample_count}

    def _train_job(self, job: Job, batches: Ints, row: Floats) -> float:
        self._flatten_model(job.start, out=row)
        start = row.copy() if job.proximal_mu else row
        correction = row[:0] if job.correction is None else self._flatten_model(job.correction)
        total_loss = 0.0
        for block in self._split_blocks(batches):
            pixels, labels = self._gather_block(self.dataset.x_train, self.dataset.y_train, block)
            total_loss += run_sgd(
                row, start, self.shapes, pixels, labels, float(job.learning_rate), job.proximal_mu, correction
            )
        return total_loss / max(int(np.count_nonzero(batches >= 0)), 1)

    def _split_blocks(self, batches: Ints) -> Iterator[Ints]:
        step_count = max(1, BLOCK_PIXELS // (batches.shape[1] * self.dataset.x_train[0].size))
        return (batches[start : start + step_count] for start in range(0, len(batches), step_count))

    def _gather_block(self, images: NDArray[Any], labels: Ints, block: Ints) -> tuple[Floats, Ints]:
        pixels = images.take(block, axis=0).astype(np.float32, copy=False)
        pixels *= self.dataset.scale
        return pixels.reshape(*block.shape, -1), np.where(block < 0, -1, labels[block])

    def _flatten_model(self, model: Any, out: Floats | None = None) -> Floats:
        return np.concatenate([model[name] for name in self.trainable_names], axis=None, out=out)

    def _unflatten_row(self, row: Floats) -> Model:
        model, start = {}, 0
        for name, array in self.initial_model.items():
            model[name] = row[start : start + array.size].reshape(array.shape)
            start += array.size
        return model


def _pad_batches(sample_order: Ints, batch_sizes: list[int]) -> Ints:
    """Return a row of sample indices for each batch, padded with -1."""
    width = max(batch_sizes, default=1)
    batches = np.full((len(batch_sizes), width), -1)
    batches[np.arange(width) < np.array(batch_sizes)[:, None]] = sample_order
    return batches


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401, since the kernels call its BLAS

    return ThreadpoolController().select(user_api="blas")


def _map_on_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """Use as many threads as BLAS would, and one for each call, so that no sum depends on their number."""
    blas = _get_blas_controller()
    thread_count = max((library["num_threads"] for library in blas.info()), default=os.cpu_count())
    with blas.limit(limits=1), ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(function, *arguments))
