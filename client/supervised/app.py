"""A supervised app on the server and on the vehicles, for any `Backend`."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
from flwr.app import Context, Message, MetricRecord

from ...hierarchy.protocol.flower_compat import (
    build_array_record,
    build_message,
    build_unchecked_record,
    read_array_record,
)
from ...hierarchy.protocol.messages import WEIGHT_KEY
from ...sim.clustering import Clusters
from ...sim.core.arrays import Floats, Ints, Model
from ...sim.core.device_model import DeviceModel
from ...sim.core.exceptions import InputError, RunError
from ...sim.core.rng import derive_seed
from ...sim.mobility.snapshot import Snapshot
from ...sim.world import World
from ..services.base import ServiceApp, read_context_settings
from ..services.settings import MAX_STEPS, SupervisedSettings
from . import algorithms
from .backend import Backend, BackendFactory, create_server_backend, get_vehicle_backend
from .jobs import Job, list_batch_sizes

LOCAL_STEPS_KEY = "local-steps"
"""The config key that replaces `epochs` and `steps` for one job."""
DEFAULT_STEP_COUNT = 10


class SupervisedApp(ServiceApp):
    def __init__(
        self, name: str, settings: SupervisedSettings, world: World, module_directory: str, factory: BackendFactory
    ) -> None:
        super().__init__(name, settings, world, module_directory)
        self.backend = create_server_backend(factory, name, settings, world.seed, module_directory)
        self.declared_buffers = self.backend.buffer_names
        self._sample_counts = np.zeros(len(world.names), np.int64)
        self._learner_count = 1
        try:
            get_job_length(self.backend, 1, settings.config)
        except ValueError as error:
            raise InputError(f"{self.backend.key}.config: {error}") from None

    def register_learners(self, learners: Ints) -> Ints:
        self._learner_count = len(learners)
        self._sample_counts[learners] = list(map(len, self.backend.get_partitions(len(learners))))
        return self._sample_counts[learners]

    def create_initial_model(self) -> Model:
        return self.backend.create_initial_model()

    def count_samples(self, ids: Ints, configs: list[dict[str, Any]]) -> Floats:
        backend, processed_counts = self.backend, []
        for sample_count, config in zip(self._sample_counts[ids].tolist(), configs, strict=True):
            try:
                length = get_job_length(backend, self._learner_count, self.settings.config | config)
            except ValueError as error:
                raise RunError(f"{backend.key}.select: {error}") from None
            batch_sizes = list_batch_sizes(sample_count, self.settings.batch, backend.min_batch_size, **length)
            processed_counts.append(sum(batch_sizes))
        return np.array(processed_counts, float)

    def count_flop_per_sample(self) -> float:
        return self.backend.flops_per_sample

    def encode_observations(self, snapshot: Snapshot, clusters: Clusters, rows: Ints, server_round: int) -> list[bytes]:
        """Tell each vehicle's host the run's chunk size, on which the rounding of its results depends."""
        return [str(self.backend.chunk_size).encode()] * len(rows)

    def evaluate_model(self, model: Model) -> dict[str, float]:
        return self.backend.evaluate_model(model)

    def describe_trainer(self) -> dict[str, Any]:
        return {
            "method": self.backend.method,
            "device": self.backend.device_name,
            "chunk_size": self.backend.chunk_size,
        }

    def get_state(self) -> dict[str, Any]:
        return {"chunk_size": self.backend.chunk_size, "device": self.backend.device_name}

    def load_state(self, state: dict[str, Any]) -> None:
        if state.get("device") == self.backend.device_name:  # another device may lack the memory
            self.backend.chunk_size = state["chunk_size"]


def get_job_length(backend: Backend, learner_count: int, config: Mapping[str, Any]) -> dict[str, int]:
    """Return the `steps` or the `epochs` of a job with `config`. Raise ValueError if its `local-steps` is invalid."""
    settings = backend.settings
    if (steps := config.get(LOCAL_STEPS_KEY, settings.steps)) is not None:
        is_integer = isinstance(steps, Integral) or (isinstance(steps, float) and steps.is_integer())
        if not is_integer or isinstance(steps, bool) or not 1 <= steps <= MAX_STEPS:
            raise ValueError(f'"{LOCAL_STEPS_KEY}" must be an integer from 1 to {MAX_STEPS:,}, not {steps!r}')
        return {"steps": int(steps)}
    steps_per_epoch = math.ceil(backend.sample_count / learner_count / settings.batch)
    return {"epochs": settings.epochs or math.ceil(DEFAULT_STEP_COUNT / steps_per_epoch)}


def train_vehicles(
    factory: BackendFactory, settings_class: type[SupervisedSettings], messages: list[Message], contexts: list[Context]
) -> Iterator[Message]:
    """Yield each vehicle's reply, holding one chunk of jobs at a time. See `BatchTrain`."""
    world, settings, module_directory = read_context_settings(contexts[0], settings_class)
    backend = get_vehicle_backend(
        factory, str(contexts[0].run_config["service"]), settings, world.seed, module_directory
    )
    if observation_bytes := messages[0].content.config_records["config"]["brief"]:
        backend.chunk_size = int(observation_bytes)  # type: ignore[arg-type]
    starts: dict[int, Model] = {}
    calls = zip(messages, contexts, strict=True)
    while chunk := list(islice(calls, backend.chunk_size)):
        jobs = []
        for message, context in chunk:
            record: Any = message.content["arrays"]
            if id(record) not in starts:
                starts[id(record)] = read_array_record(record)
            jobs.append(_build_job(backend, message, context, starts[id(record)]))
        for (message, context), job, (model, loss) in zip(chunk, jobs, backend.train_jobs(jobs), strict=True):
            yield _build_reply(backend, message, context, job, model, loss)


def _build_job(backend: Backend, message: Message, context: Context, start: Model) -> Job:
    content: Any = message.content
    config, settings = content["config"], backend.settings
    learner_count = int(context.node_config["num-partitions"])
    correction = None
    if algorithms.CONTROL_RECORD in content:
        if settings.optimizer != "sgd":
            raise ValueError(f'Scaffold needs {backend.key}.optimizer = "sgd", not "{settings.optimizer}"')
        server_control = read_array_record(content[algorithms.CONTROL_RECORD])
        correction = algorithms.start_scaffold_job(context, server_control, start, backend.trainable_names)
    return Job(
        start=start,
        indices=backend.get_partitions(learner_count)[int(context.node_config["partition-id"])],
        seed=derive_seed(backend.seed, str(context.run_config["service"]), "batches", context.node_id, config["step"]),
        learning_rate=settings.learning_rate * settings.learning_rate_decay ** (config["server-round"] - 1),
        proximal_mu=float(config.get("proximal-mu", 0.0)),
        correction=correction,
        **get_job_length(backend, learner_count, config),
    )


def _build_reply(
    backend: Backend, message: Message, context: Context, job: Job, model: Model | DeviceModel, loss: float
) -> Message:
    content: Any = message.content
    settings = backend.settings
    batch_sizes = list_batch_sizes(len(job.indices), settings.batch, backend.min_batch_size, job.steps, job.epochs)
    metrics = {
        WEIGHT_KEY: len(job.indices) if batch_sizes else 0,
        "train_loss": loss,
        "samples-processed": sum(batch_sizes),
    }
    if content["config"].get(algorithms.NORMALIZER_REQUEST_KEY):
        proximal_decay = job.learning_rate * job.proximal_mu if settings.optimizer == "sgd" else 0.0
        normalizer = algorithms.compute_normalizer(len(batch_sizes), settings.momentum, proximal_decay)
        metrics[algorithms.NORMALIZER_METRIC] = normalizer
    records = {
        "arrays": model if isinstance(model, DeviceModel) else build_array_record(model),
        "metrics": build_unchecked_record(MetricRecord, metrics),
    }
    if job.correction is not None:
        server_control = read_array_record(content[algorithms.CONTROL_RECORD])
        total_step_size = job.learning_rate * algorithms.compute_normalizer(len(batch_sizes), settings.momentum)
        start = read_array_record(content["arrays"])
        delta = algorithms.finish_scaffold_job(
            context, server_control, start, model, backend.trainable_names, total_step_size
        )
        records[algorithms.CONTROL_DELTA_RECORD] = build_array_record(delta)
    return build_message("train", content["config"]["server-round"], context.node_id, 0, records)
