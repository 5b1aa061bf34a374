"""One service on the server: its app, its learners and what they last reported, and its global model."""

from math import ceil, isfinite
from typing import Any

import numpy as np

from ...client.services.model_io import read_model
from ...client.services.registry import get_app_entry
from ...hierarchy.protocol.node_ids import NodeIds
from ...hierarchy.protocol.operations import TrainResult
from ...sim.core.arrays import Ints, Model, cast_like, find_model_error, get_size_bytes
from ...sim.core.buffers import find_buffers
from ...sim.core.exceptions import InputError, RunError
from ...sim.core.rng import sample_indices
from ...sim.radio.compression import CodecError, load_codecs
from ...sim.world import World
from .selection_rules import load_selection_rule

MAX_CONSECUTIVE_FAILURES = 5


class Service:
    """Its arrays are indexed by node id."""

    def __init__(self, name: str, settings: Any, world: World, module_directory: str) -> None:
        self.name = name
        self.settings = settings
        self.key = f"services.{name}"
        self.selection_rule = load_selection_rule(self.key, settings, module_directory)
        self.app = get_app_entry(settings.app).load_app_class()(name, settings, world, module_directory)
        eligible = np.flatnonzero(self.app.get_eligible_mask() & (world.mobility.last_sample_s > world.start_s))
        self.learners = eligible[sample_indices(len(eligible), settings.share, world.seed, name, "learners")]
        if not len(self.learners):
            raise InputError(f"{self.key}: no vehicle would learn it; see its share, and vehicles.task_share")
        vehicle_count = len(world.names)
        self.partition: Ints = np.full(vehicle_count, -1)
        self.partition[self.learners] = np.arange(len(self.learners))
        self.samples = np.zeros(vehicle_count)
        self.loss = np.full(vehicle_count, np.nan)
        if (samples := self.app.register_learners(self.learners)) is not None:
            self.samples[self.learners] = samples
        self.initial_model = self.model = self._create_initial_model()
        self.app.check_training_time()
        try:
            self.buffers = find_buffers(self.model, self.app.declared_buffers, settings.buffers)
        except ValueError as error:
            raise InputError(f"{self.key}.buffers: {error}") from None
        codecs = load_codecs(world.settings.links, module_directory, world.seed)
        try:
            _, encoded = codecs.downlink.encode_model(self.model)
            self.update_bytes = codecs.uplink.estimate_update_bytes(self.model)
        except CodecError as error:
            raise InputError(f"{self.key}: in the initial model, {error}") from None
        self._size_factor = settings.model_bytes / get_size_bytes(self.model) if settings.model_bytes else 1
        self.upload_bytes = self.scale_bytes(self.update_bytes)
        """What the simulator is expected to charge for an update, which is `update_bytes` under `model_bytes`."""
        self.download_bytes = self.scale_bytes(get_size_bytes(encoded or self.model))
        self.root_models: list[Model] = [self.model]
        """The models that are scored: the global one, or each root's where there is no common root."""
        self.root_weights: list[float] = [1.0]
        self.last_delivery_round = np.zeros(NodeIds(vehicle_count).get_site_node(len(world.sites)), np.int64)
        """The last round in which each vehicle's update reached the global model."""
        self.last_reception_round = np.zeros_like(self.last_delivery_round)
        """The last round in which each node's parent aggregated its update."""
        self.last_outcomes: dict[int, str] = {}
        """By vehicle, the outcome of its last settled update."""
        self.has_client_evaluation = getattr(settings, "evaluate_every", 0) > 0
        self._vehicle_names = world.names
        self._failures: list[str] = []
        """Each failed training since the last check that followed a success."""
        self._has_succeeded = False

    def scale_bytes(self, size_bytes: int) -> int:
        """Return the size that the simulator charges for a payload of `size_bytes`, under `model_bytes`."""
        return ceil(size_bytes * self._size_factor - 1e-6)

    def record_training(self, vehicle: int, result: TrainResult) -> None:
        if result.samples is not None:
            self.samples[vehicle] = result.samples
            self.loss[vehicle] = np.nan if result.loss is None else result.loss
        if result.outcome != "delivered":
            self._failures.append(f"{self._vehicle_names[vehicle]}: {result.reason}")
            return
        self._has_succeeded = True
        if result.processed_samples is not None and isfinite(result.processed_samples):
            self.app.reported_samples[vehicle] = max(result.processed_samples, 0.0)

    def check_failures(self, learner_count: int, server_round: int) -> None:
        """Raise `RunError` if the last few trainings, or those of all `learner_count` learners, have all failed."""
        if self._has_succeeded:
            self._failures, self._has_succeeded = [], False
        elif self._failures and len(self._failures) >= min(MAX_CONSECUTIVE_FAILURES, learner_count):
            raise RunError(f"{self.key}: every vehicle failed in round {server_round}. {self._failures[-1]}")

    def get_state(self) -> dict[str, Any]:
        """Return the state for a checkpoint. The keys are part of the stored format."""
        return {
            "model": self.model,
            "initial_model": self.initial_model,
            "root_models": self.root_models,
            "root_weights": self.root_weights,
            "last_delivery_round": self.last_delivery_round,
            "last_reception_round": self.last_reception_round,
            "last_outcomes": self.last_outcomes,
            "samples": self.samples,
            "reported_samples": self.app.reported_samples,
            "app": self.app.get_state(),
            "loss": self.loss,
            "failures": self._failures,
            "has_succeeded": self._has_succeeded,
            "has_client_evaluation": self.has_client_evaluation,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.model = state["model"]
        self.initial_model = state["initial_model"]
        self.root_models = state["root_models"]
        self.root_weights = state["root_weights"]
        self.last_delivery_round = state["last_delivery_round"]
        self.last_reception_round = state["last_reception_round"]
        self.last_outcomes = state["last_outcomes"]
        self.samples = state["samples"]
        self.app.reported_samples = state["reported_samples"]
        self.app.load_state(state.get("app", {}))
        self.loss = state["loss"]
        self._failures = state["failures"]
        self._has_succeeded = state["has_succeeded"]
        self.has_client_evaluation = state["has_client_evaluation"]

    def _create_initial_model(self) -> Model:
        model, path = self.app.create_initial_model(), self.settings.weights
        if path is None:
            return model
        try:
            stored, _ = read_model(path, self.settings)
        except InputError as error:
            raise InputError(f"{self.key}.weights: {error}") from None
        if reason := find_model_error(stored, model):
            raise InputError(f"{self.key}.weights: {path} does not fit: {reason}")
        return cast_like(stored, model)
