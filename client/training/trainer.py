"""The trainer's public interface."""

from collections.abc import Callable, Iterator, Sequence
from typing import get_args

import numpy as np
import torch
from torch import Tensor, nn

from ..supervised.jobs import Job, check_indices
from .data import BatchSource, Data
from .evaluation import Metrics, evaluate_module
from .global_state import isolate_global_state, seed_generators
from .jobs import ResultChunk, Task
from .layout import Layout, Weights
from .losses import Loss, resolve_loss
from .methods import Method, choose_chunk_size, create_workers, estimate_vehicle_bytes, find_method_error, list_methods
from .optimizer import Optimizer
from .profile import profile_module
from .replica import Replica
from .worker import TrainingTask, Worker, run_workers

Device = str | torch.device


class Trainer:
    """Trains copies of the module that `model_factory()` returns on subsets of `data`. It is not thread-safe.

    Args:
        model_factory: Returns a new module at every call. It runs with the global generators seeded by `seed`.
        data: The training set, which the jobs index.
        test_data: The set that `evaluate` uses; by default `data`.
        loss: "cross-entropy", "mse", or a function of (outputs, targets) that returns the batch's mean.
        metrics: A function of all evaluated (outputs, targets) that returns numbers by name.
        device: "auto" or "cuda" (every visible GPU), "cpu", "cuda:N", or a list of devices that split the jobs.
        chunk_size: The jobs in each `ResultChunk`; by default as many as fit the free memory. Results depend on it
            only by rounding, so pass the earlier value to repeat a run bit for bit.
        method: Overrides the choice of "vmap", "cuda-graphs" or "loop".

    Attributes:
        layout: The mapping between `state_dict` names and rows.
        initial_row: The weights of the factory's module, on `device`.
        device: The first of `devices`, which holds all results.
        chunk_size: It may be assigned between calls of `train`.
        sources: The batches of the "train" and the "test" set.
        rejected_methods: The error of each method whose trial step failed.
        flops_per_sample: The FLOPs of the matrix products and convolutions of one forward and backward pass.
    """

    def __init__(
        self,
        model_factory: Callable[[], nn.Module],
        data: Data,
        *,
        test_data: Data | None = None,
        loss: str | Loss = "cross-entropy",
        metrics: Metrics | None = None,
        optimizer: Optimizer | None = None,
        batch_size: int = 32,
        device: Device | Sequence[Device] = "auto",
        seed: int = 0,
        chunk_size: int | None = None,
        method: Method | None = None,
    ) -> None:
        for name, value in ("batch_size", batch_size), ("chunk_size", 1 if chunk_size is None else chunk_size):
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"{name} must be an integer of at least 1, not {value!r}")
        if method not in (None, *get_args(Method)):
            raise ValueError(f"method must be one of {get_args(Method)}, not {method!r}")
        self.devices = resolve_devices(device)
        self.device = self.devices[0]
        self.batch_size = batch_size
        self._model_factory = model_factory
        self._seed = int(seed)
        self._loss = resolve_loss(loss)
        self._metrics = metrics
        self._optimizer = optimizer or Optimizer()
        with isolate_global_state(self.devices):
            self._set_up(data, data if test_data is None else test_data, chunk_size, method)

    def train(self, jobs: Sequence[Job]) -> Iterator[ResultChunk]:
        """Validate all `jobs`, and return an iterator that trains the next `chunk_size` of them at each step."""
        checked_ids = set()
        for index, job in enumerate(jobs):
            try:
                job.check_values(self.sample_count)
                if id(job.start) not in checked_ids:
                    self.layout.check_weights(job.start)
                    checked_ids.add(id(job.start))
                if job.correction is not None:
                    self.layout.check_weights(job.correction, trainable_only=True)
            except ValueError as error:
                raise ValueError(f"job {index}: {error}") from None
        return self._train_chunks(list(jobs))

    def evaluate(self, model: Weights, indices: np.ndarray | None = None, split: str = "test") -> dict[str, float]:
        """Return the "loss" and the metrics of `model` on `indices` (by default all) of the "test" or "train" set."""
        if split not in self.sources:
            raise ValueError(f'split must be "test" or "train", not {split!r}')
        source = self.sources[split]
        indices = np.arange(source.sample_count) if indices is None else indices
        check_indices(indices, source.sample_count)
        if not len(indices):
            raise ValueError("indices must contain at least one sample to evaluate")
        with isolate_global_state([self.device]):
            seed_generators(self._seed, self.device)
            self._evaluator.load_row(self.layout.to_row(model, self.device))
            module = self._evaluator.workload.module
            sample_bytes = self._profile.activation_bytes_per_sample
            return evaluate_module(module, source, np.array(indices, np.int64), self._loss, self._metrics, sample_bytes)

    def _set_up(self, data: Data, test_data: Data, chunk_size: int | None, method: Method | None) -> None:
        reference = self._call_factory()
        dtype = next((value.dtype for value in reference.parameters() if value.requires_grad), torch.float32)
        sources = [BatchSource(data, device, dtype) for device in self.devices]
        source = sources[0]
        test_source = source if test_data is data else BatchSource(test_data, self.device, dtype)
        self.sources = {"train": source, "test": test_source}
        self.sample_count = source.sample_count
        trial_module = self._call_factory()
        if {id(value) for value in trial_module.parameters()} & {id(value) for value in reference.parameters()}:
            raise ValueError("the model function must create a new module with new parameters at every call")
        reference = self._place_module(reference, source).eval()
        row_bytes = Layout(reference).size * dtype.itemsize
        self._profile = profile_module(self._place_module(trial_module, source), source, self._loss, self.batch_size)
        if self.batch_size < self._profile.min_batch_size:
            raise ValueError("batch_size must be at least 2, because the model cannot train on one sample")
        self.flops_per_sample = self._profile.flops_per_sample
        self.min_batch_size = self._profile.min_batch_size
        vehicle_bytes = estimate_vehicle_bytes(self._profile, row_bytes, self.batch_size)

        self.rejected_methods: dict[Method, str] = {}
        for candidate in [method] if method else list_methods(self._profile, self.device, vehicle_bytes):
            self.method: Method = candidate
            self.layout = Layout(reference, transpose_matrices=candidate == "vmap")
            self.initial_row = self.layout.to_row(reference.state_dict(), self.device)
            workload = self._create_workload(source)
            error = find_method_error(candidate, workload, self._profile, self.initial_row, self.batch_size)
            if error is None:
                break
            self.rejected_methods[candidate] = str(error)
        else:
            raise ValueError(f"the method {method!r} cannot train this model: {error}") from error

        self.chunk_size = chunk_size or choose_chunk_size(self.method, self.devices, row_bytes, vehicle_bytes)
        self._workloads = [workload, *map(self._create_workload, sources[1:])]
        self._vehicle_bytes = vehicle_bytes
        self._is_forced = bool(method)
        self._workers: dict[int, list[Worker]] = {}
        self._evaluator = Replica(TrainingTask(reference, self.layout, test_source, self._loss, Optimizer()))

    def _get_workers(self) -> list[Worker]:
        """Return the workers for the current `chunk_size`. A trainer that only evaluates allocates none."""
        if self.chunk_size not in self._workers:
            self._workers.clear()
            job_count = -(-self.chunk_size // len(self.devices))
            by_device = [
                create_workers(self.method, workload, self._profile, job_count, self._vehicle_bytes, self._is_forced)
                for workload in self._workloads
            ]
            self._workers[self.chunk_size] = [worker for group in zip(*by_device, strict=False) for worker in group]
        return self._workers[self.chunk_size]

    def _call_factory(self) -> nn.Module:
        seed_generators(self._seed, self.device)
        module = self._model_factory()
        if not isinstance(module, nn.Module):
            raise ValueError(f"the model function must return a torch.nn.Module, not {type(module).__name__}")
        return module

    def _place_module(self, module: nn.Module, source: BatchSource) -> nn.Module:
        """Move `module` to the device of `source`, initialize its lazy layers, and return it in training mode."""
        module.to(source.device)
        if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
            seed_generators(self._seed, source.device)
            with torch.no_grad():
                module.eval()(source.load_batch(np.zeros(2, np.int64))[0])
        return module.train()

    def _create_workload(self, source: BatchSource) -> TrainingTask:
        module = self._place_module(self._call_factory(), source)
        return TrainingTask(module, self.layout, source, self._loss, self._optimizer)

    def _train_chunks(self, jobs: list[Job]) -> Iterator[ResultChunk]:
        start_rows: dict[int, Tensor] = {}
        for first in range(0, len(jobs), self.chunk_size):
            job_slice = slice(first, min(first + self.chunk_size, len(jobs)))
            starts = {id(job.start): job.start for job in jobs[job_slice]}
            start_rows = {key: row for key, row in start_rows.items() if key in starts}
            for key in starts.keys() - start_rows.keys():
                start_rows[key] = self.layout.to_row(starts[key], self.device)
            yield self._train_chunk(jobs[job_slice], job_slice, start_rows)

    def _train_chunk(self, jobs: list[Job], job_slice: slice, start_rows: dict[int, Tensor]) -> ResultChunk:
        with isolate_global_state(self.devices):
            tasks = []
            for position, job in enumerate(jobs):
                correction = job.correction
                if correction is not None:
                    correction = self.layout.to_row(correction, self.device, trainable_only=True)
                batches = job.draw_batches(self.batch_size, self._profile.min_batch_size)
                tasks.append(Task(job, start_rows[id(job.start)], correction, *batches, position))
            sample_counts = np.array([len(task.sample_order) for task in tasks])
            rows = self.initial_row.new_empty(len(jobs), self.layout.size)
            loss_sums = self.initial_row.new_empty(len(jobs))
            divisors = torch.from_numpy(sample_counts.clip(min=1)).to(self.device, non_blocking=True)
            run_workers(self._get_workers(), tasks, rows, loss_sums)
        step_counts = np.array([len(task.batch_sizes) for task in tasks])
        return ResultChunk(job_slice, rows, loss_sums / divisors, sample_counts, step_counts)


def resolve_devices(device: Device | Sequence[Device]) -> list[torch.device]:
    """Return the devices that `device` names, each GPU with its index. Raise ValueError if one is unavailable."""
    gpu_count = torch.cuda.device_count() if str(device) != "cpu" and torch.cuda.is_available() else 0
    available = {"cpu": ["cpu"]} | {f"cuda:{index}": [f"cuda:{index}"] for index in range(gpu_count)}
    if gpu_count:
        available["cuda"] = [f"cuda:{index}" for index in range(gpu_count)]
    available["auto"] = available.get("cuda", ["cpu"])
    names = [str(device)] if isinstance(device, str | torch.device) else [str(item) for item in device]
    for name in names:
        if name not in available:
            raise ValueError(f"the device {name!r} is unavailable; this machine has {', '.join(sorted(available))}")
    devices = [torch.device(item) for name in names for item in available[name]]
    if len({item.type for item in devices}) != 1:
        raise ValueError(f"device must list either CPUs or GPUs, not {names}")
    return devices
