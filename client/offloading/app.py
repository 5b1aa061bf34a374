"""The offloading service, as the simulator and Flower see it."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from flwr.app import Context, Message, MetricRecord, RecordDict

from ...hierarchy.protocol.flower_compat import build_array_record, read_array_record
from ...sim.clustering import Clusters
from ...sim.core.arrays import Bools, Floats, Ints, Model
from ...sim.core.exceptions import InputError, format_user_error
from ...sim.core.plugins import load_plugin
from ...sim.mobility.snapshot import Snapshot
from ...sim.offloading.cluster import encode_observations
from ...sim.offloading.evaluation import Evaluation, Scores
from ...sim.offloading.policies import POLICIES
from ...sim.world import World
from ..services.base import ServiceApp, read_context_settings
from .baselines import LEARNING_BASELINES
from .learner import Learner, run_episodes, train_learners
from .network import QNetwork
from .policy import build_model_policy
from .replay_buffer import ReplayBuffer
from .run_time_head import RUN_TIME_TOTALS, create_run_time_head
from .settings import OffloadingSettings


class OffloadingApp(ServiceApp):
    primary_metric = "latency_s"
    declared_buffers = (RUN_TIME_TOTALS,)

    def __init__(self, name: str, settings: OffloadingSettings, world: World, module_directory: str) -> None:
        super().__init__(name, settings, world, module_directory)
        key = f"services.{name}"
        self.network = QNetwork(settings, world.seed, module_directory, f"{key}.network")
        names = [baseline if ":" in baseline else baseline.lower() for baseline in settings.rivals]
        self.baselines = {
            baseline: load_plugin(f"{key}.rivals", baseline, POLICIES | LEARNING_BASELINES, module_directory)
            for baseline in names
        }
        self.learners: Ints = np.flatnonzero(self.get_eligible_mask())
        self.curve_evaluation = Evaluation(world, settings.episodes, settings.curve_episodes)
        if not self.baselines.keys() <= POLICIES.keys() | LEARNING_BASELINES.keys():
            _ = self.baseline_latencies  # a user's policy is tried before the run begins

    @cached_property
    def baseline_latencies(self) -> dict[str, float]:
        scores = {
            baseline: self._score_baseline(baseline, self.curve_evaluation)
            for baseline in self.baselines
            if baseline not in LEARNING_BASELINES
        }
        return {f"{baseline}_latency_s": result["latency_s"] for baseline, result in scores.items() if result}

    def get_eligible_mask(self) -> Bools:
        return self.world.makes_tasks

    def register_learners(self, learners: Ints) -> None:
        self.learners = learners

    def create_initial_model(self) -> Model:
        return self.network.initial_model | create_run_time_head(self.world.settings)

    def check_training_time(self) -> None:
        if self.settings.cycles_per_sample is not None:
            raise InputError(f"services.{self.name}.cycles_per_sample: an offloading episode always lasts work_s")

    def compute_training_s(self, ids: Ints, configs: list[dict[str, Any]]) -> Floats:
        return np.full(len(ids), self.world.settings.work_s)

    def encode_observations(self, snapshot: Snapshot, clusters: Clusters, rows: Ints, server_round: int) -> list[bytes]:
        return encode_observations(self.world, snapshot, clusters, rows, server_round)

    def evaluate_models(self, models: list[Model], weights: list[float]) -> dict[str, float]:
        scores = self._score_models(models, weights, self.curve_evaluation)
        return {key: scores[key] for key in ("latency_s", "failure_rate") if scores} | self.baseline_latencies

    def summarize_models(self, models: list[Model], weights: list[float], round_count: int) -> dict[str, Any]:
        """Each measure by policy."""
        scores = {"ddqn": self._score_models(models, weights, self.final_evaluation)} | {
            name: self._score_baseline(name, self.final_evaluation, round_count) for name in self.baselines
        }
        measures = {key: {name: result[key] for name, result in scores.items()} for key in scores["ddqn"]}
        return measures | {"tasks": len(self.final_evaluation.workload.task_cluster)}

    @cached_property
    def final_evaluation(self) -> Evaluation:
        return Evaluation(self.world, self.settings.episodes)

    def _score_models(self, models: list[Model], weights: list[float], evaluation: Evaluation) -> Scores:
        """Score the roots' `models` in one pass: each decides in a share of the clusters that follows its weight."""
        if len(models) > 1 and len(clusters := evaluation.workload.cluster):
            quantiles = (np.arange(len(clusters)) + 0.5) / len(clusters)
            models = [models[index] for index in np.searchsorted(np.cumsum(weights) / np.sum(weights), quantiles)]
        policy = build_model_policy(self.network, models, self.settings.features)
        return evaluation.score(policy, self.settings.lookahead)

    def _score_baseline(self, name: str, evaluation: Evaluation, round_count: int = 0) -> Scores:
        baseline, lookahead = self.baselines[name], self.settings.lookahead
        if name in LEARNING_BASELINES:
            learner = baseline(self.world, self.settings, self.network, self.learners)
            for _ in range(round_count):
                learner.train_round()
            return learner.evaluate(evaluation)
        if name in POLICIES:
            return evaluation.score(baseline, lookahead if name == "lookahead" else 0)
        try:
            return evaluation.score(baseline, lookahead)
        except Exception as error:
            raise InputError(
                f'services.{self.name}.rivals: "{name}" must be a function from Decisions to an allowed '
                f"candidate for each cluster; {format_user_error(error)}"
            ) from error


def train(messages: list[Message], contexts: list[Context]) -> list[Message]:
    """A round on these vehicles. Each one's result is the same whichever others it is called with."""
    if not messages:
        return []
    world, settings, folder = read_context_settings(contexts[0], OffloadingSettings)
    network = _network(settings.model_dump_json(), world.seed, folder)
    slot = f"{contexts[0].run_config['service']}.buffer"
    models: dict[int, Model] = {}
    learners, by_step = [], dict[tuple[int, str], list[Learner]]()
    for message, context in zip(messages, contexts, strict=True):
        arrays, config = message.content.array_records["arrays"], dict[str, Any](message.content["config"])
        if id(arrays) not in models:
            models[id(arrays)] = read_array_record(arrays)
        kept = context.state.array_records.get(slot)
        buffer = (
            ReplayBuffer.from_arrays(read_array_record(kept)) if kept else ReplayBuffer.empty(len(settings.features))
        )
        vehicle, mu = int(context.node_config["vehicle"]), config.get("proximal-mu", 0.0)
        learners.append(Learner(vehicle, config["brief"], models[id(arrays)], buffer, mu))
        by_step.setdefault((config["server-round"], config["step"]), []).append(learners[-1])
    for (server_round, step), together in by_step.items():
        run_episodes(together, network, world, settings, server_round, step)
        train_learners(together, network, world.seed, settings, step)
    replies = []
    for message, context, learner in zip(messages, contexts, learners, strict=True):
        context.state[slot] = build_array_record(learner.buffer.to_arrays())
        metrics = MetricRecord({"num-examples": learner.example_count, "train_loss": learner.loss})
        content = RecordDict({"arrays": build_array_record(learner.model), "metrics": metrics})
        replies.append(Message(content, reply_to=message))
    return replies


@lru_cache(maxsize=8)
def _network(settings: str, seed: int, module_directory: str) -> QNetwork:
    return QNetwork(OffloadingSettings.model_validate_json(settings), seed, module_directory)
