"""Baselines that learn. Each simulates the world independently, one round every `work_s`, with no lost uploads."""

import numpy as np

from ...sim.clustering import Clusters
from ...sim.core.arrays import Floats, Ints, Model
from ...sim.core.rng import create_rng
from ...sim.offloading.cluster import Cluster, encode_observations
from ...sim.offloading.evaluation import Evaluation, Scores
from ...sim.offloading.executor import Decisions, Executor, PolicyWithEstimates
from ...sim.offloading.policies import heft
from ...sim.offloading.workload import sample_workload
from ...sim.world import World
from .ddqn import train_ddqn
from .learner import Learner, run_episodes, start_episodes, train_learners, update_run_time_heads
from .network import QNetwork
from .policy import build_greedy_policy, build_model_policy
from .replay_buffer import ReplayBuffer
from .rollout import collect_transitions
from .run_time_head import RUN_TIME_TOTALS, compute_estimates, create_run_time_head
from .settings import OffloadingSettings


class Baseline:
    """`train_round` trains for one round, and `evaluate` scores the current policy. `learners` are vehicle ids."""

    def __init__(self, world: World, settings: OffloadingSettings, network: QNetwork, learners: Ints) -> None:
        self.world = world
        self.settings = settings
        self.network = network
        self.initial_model = network.initial_model | create_run_time_head(world.settings)
        self.learners = learners
        self.server_round = 0
        self.clusters = Clusters.empty()
        self.vehicles: dict[int, Learner] = {}

    def train_round(self) -> None:
        """Advance the world by one round, and train on the learners that are on the road."""
        time_s = self.world.start_s + self.server_round * self.world.settings.work_s
        self.server_round += 1
        if time_s >= self.world.mobility.end_s:
            return
        snapshot, self.clusters = self.world.observe(time_s, self.clusters, self.server_round)
        rows = np.flatnonzero(np.isin(snapshot.ids, self.learners))
        observations = encode_observations(self.world, snapshot, self.clusters, rows, self.server_round)
        empty_buffer = ReplayBuffer.empty(len(self.settings.features))
        active_learners = []
        for vehicle, observation_bytes in zip(snapshot.ids[rows].tolist(), observations, strict=True):
            active_learners.append(
                self.vehicles.setdefault(vehicle, Learner(vehicle, observation_bytes, self.initial_model, empty_buffer))
            )
            active_learners[-1].observation_bytes = observation_bytes
        if active_learners:
            self.train_step(active_learners, str(self.server_round))

    def train_step(self, active_learners: list[Learner], step: str) -> None:
        """Run one episode and update the policy. `step` seeds the tasks and batches."""
        raise NotImplementedError

    def evaluate(self, evaluation: Evaluation) -> Scores:
        """Return the current policy's metrics on the episodes of `evaluation`."""
        raise NotImplementedError

    def _score(self, evaluation: Evaluation, models: list[Model]) -> Scores:
        policy = build_model_policy(self.network, models or [self.initial_model], self.settings.features)
        return evaluation.score(policy, self.settings.lookahead)


class LocalDdqn(Baseline):
    """The DDQN without averaging. In evaluation, the vehicles' models are assigned to clusters round-robin."""

    def train_step(self, active_learners: list[Learner], step: str) -> None:
        run_episodes(active_learners, self.network, self.world.settings, self.settings, self.server_round, step)
        train_learners(active_learners, self.network, self.world.seed, self.settings, step)

    def evaluate(self, evaluation: Evaluation) -> Scores:
        models = [learner.model for learner in self.vehicles.values() if learner.example_count]
        return self._score(evaluation, _assign_round_robin(models, evaluation))


class AdaptiveHeft(Baseline):
    """HEFT on each vehicle's own run-time head. In evaluation, the heads are assigned to clusters round-robin."""

    def train_step(self, active_learners: list[Learner], step: str) -> None:
        executor, _, cluster_indices = start_episodes(active_learners, self.world.settings, 0, step)
        executor.run_policy(heft)
        update_run_time_heads(active_learners, executor, cluster_indices)

    def evaluate(self, evaluation: Evaluation) -> Scores:
        models = [learner.model for learner in self.vehicles.values() if np.any(learner.model.get(RUN_TIME_TOTALS, 0))]
        return evaluation.score(
            PolicyWithEstimates(heft, compute_estimates(_assign_round_robin(models, evaluation))), 0
        )


def _assign_round_robin(models: list[Model], evaluation: Evaluation) -> list[Model]:
    """Return one of `models` for each queue of `evaluation`."""
    return [models[index % len(models)] for index in evaluation.workload.cluster] if models else []


class CentralDdqn(Baseline):
    """The DDQN on all vehicles' transitions: the same number of steps, each with all their batches combined."""

    model: Model | None = None

    def train_step(self, active_learners: list[Learner], step: str) -> None:
        settings = self.settings
        model = self.model or self.initial_model
        for learner in active_learners:
            learner.model = model
        run_episodes(active_learners, self.network, self.world.settings, settings, self.server_round, step)
        if (totals := model.get(RUN_TIME_TOTALS)) is not None:
            increments = [learner.model[RUN_TIME_TOTALS] - totals for learner in active_learners]
            self.model = model = model | {RUN_TIME_TOTALS: totals + np.sum(increments, axis=0)}
        pooled = ReplayBuffer.concatenate([learner.buffer for learner in self.vehicles.values()])
        if len(pooled) >= settings.warm_up:
            settings = settings.model_copy(update={"batch": settings.batch * len(active_learners)})
            rng = create_rng(self.world.seed, "replay", step)
            (self.model,), _ = train_ddqn(self.network, [model], [pooled], [rng], settings)

    def evaluate(self, evaluation: Evaluation) -> Scores:
        return self._score(evaluation, [self.model] if self.model else [])


class QLearning(Baseline):
    """Tabular Q-learning over a candidate's binned features, trained at the cluster heads on members' transitions.

    All heads share one table, so that it outlives their clusters. A task's latency includes uploading its transitions
    to the head.
    """

    FEATURES = ("finish", "run", "backlog", "previous", "progress")
    EDGES = np.array([1e-6, 0.25, 0.5, 1.0, 1.5, 2.0])
    SHAPE = (len(EDGES) + 1,) * len(FEATURES)
    MIN_LEARNING_RATE = 0.02

    def __init__(self, world: World, settings: OffloadingSettings, network: QNetwork, learners: Ints) -> None:
        overrides = {
            "features": list(self.FEATURES),
            "lookahead": 0,
            "reward": "growth",
            "return_steps": 1,
            "teacher_lookahead": 0,
        }
        super().__init__(world, settings.model_copy(update=overrides), network, learners)
        self.table, self.visits = np.zeros((2, np.prod(self.SHAPE)))

    def discretize(self, observations: Floats) -> Ints:
        """Return the table index of each row of `observations`, whose last dimension is `FEATURES`."""
        return np.ravel_multi_index(tuple(np.moveaxis(np.digitize(observations, self.EDGES), -1, 0)), self.SHAPE)

    def compute_values(self, decisions: Decisions, observations: Floats) -> Floats:
        return self.get_cell_values(self.discretize(observations))

    def get_cell_values(self, cells: Ints) -> Floats:
        """Return the Q-values of `cells`. An unvisited cell has a lower value than every visited one."""
        return np.where(self.visits[cells] > 0, self.table[cells], self.table.min() - 1)

    def train_step(self, active_learners: list[Learner], step: str) -> None:
        clusters = [
            Cluster.from_bytes(observation_bytes)
            for observation_bytes in dict.fromkeys(learner.observation_bytes for learner in active_learners)
        ]
        workload = sample_workload(self.world.settings, clusters, [step] * len(clusters))
        for transitions in collect_transitions(
            Executor(workload, 0), self.compute_values, self.settings, self.settings.get_epsilon(self.server_round)
        ).values():
            cells = np.split(self.discretize(transitions.rows), np.cumsum(transitions.count)[:-1])
            for index in reversed(range(len(transitions))):
                cell = cells[index][transitions.action[index]]
                next_value = (
                    self.settings.discount * self.get_cell_values(cells[index + 1]).max()
                    if transitions.skip[index]
                    else 0.0
                )
                self.visits[cell] += 1
                learning_rate = max(1 / self.visits[cell], self.MIN_LEARNING_RATE)
                self.table[cell] += learning_rate * (transitions.reward[index] + next_value - self.table[cell])

    def evaluate(self, evaluation: Evaluation) -> Scores:
        scores = evaluation.score(build_greedy_policy(self.compute_values, self.FEATURES), 0)
        workload = evaluation.workload
        if scores:
            tasks = workload.tables.tasks
            bits = 32 * (tasks["last"] - tasks["first"] - 1) * (tasks["slots"] * len(self.FEATURES) + 2)
            head_rate_bps = np.concatenate(
                [cluster.rate_bps[cluster.makes_tasks, 0] for cluster in evaluation.clusters]
            )
            for key in ("latency_s", "transfer_s", "cost_s"):
                scores[key] += float(np.mean(bits / head_rate_bps[tasks["owner"]]))
        return scores


LEARNING_BASELINES = {
    "heft-adaptive": AdaptiveHeft,
    "q-learning": QLearning,
    "ddqn-alone": LocalDdqn,
    "ddqn-central": CentralDdqn,
}
