"""A task vehicle's round: run an episode with the received model, then train on its replay buffer."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...sim.core.arrays import Model
from ...sim.core.rng import create_rng
from ...sim.offloading.cluster import Cluster
from ...sim.offloading.executor import Executor
from ...sim.offloading.workload import sample_workload
from ...sim.world import WorldSettings
from .ddqn import train_ddqn
from .network import QNetwork
from .policy import build_value_function
from .replay_buffer import ReplayBuffer
from .rollout import collect_transitions
from .run_time_head import RUN_TIME_TOTALS, compute_estimates
from .settings import OffloadingSettings


@dataclass
class Learner:
    """A vehicle in one round. Vehicles that received the same model share one `model` object."""

    id: int
    observation_bytes: bytes
    model: Model
    buffer: ReplayBuffer
    proximal_mu: float = 0.0
    loss: float = 0.0
    example_count: int = 0
    """The transitions that it trained on."""


def start_episodes(
    learners: Sequence[Learner], world: WorldSettings, lookahead: int, step: str
) -> tuple[Executor, list[Model], list[int]]:
    """Return an executor, the model of each of its queues, and each learner's cluster index in its workload.

    Learners with the same cluster and model share one episode. `step` seeds the tasks.
    """
    episodes = {(learner.observation_bytes, id(learner.model)): learner.model for learner in learners}
    episode_index = {key: position for position, key in enumerate(episodes)}
    models = [*episodes.values()]
    clusters = [Cluster.from_bytes(observation_bytes) for observation_bytes, _ in episodes]
    workload = sample_workload(world, clusters, [step] * len(clusters), estimates=compute_estimates(models))
    return (
        Executor(workload, lookahead),
        [models[cluster] for cluster in workload.cluster],
        [episode_index[learner.observation_bytes, id(learner.model)] for learner in learners],
    )


def update_run_time_heads(learners: Sequence[Learner], executor: Executor, cluster_indices: Sequence[int]) -> None:
    """Add the run times of each learner's own subtasks to its model. `cluster_indices` is from `start_episodes`."""
    if RUN_TIME_TOTALS in learners[0].model:
        observed = executor.collect_run_times()
        for learner, cluster in zip(learners, cluster_indices, strict=True):
            totals = learner.model[RUN_TIME_TOTALS]
            totals = totals + observed.compute_totals(cluster, learner.id, totals.shape[1:])
            learner.model = learner.model | {RUN_TIME_TOTALS: totals}


def run_episodes(
    learners: Sequence[Learner], network: QNetwork, world: WorldSettings, settings: OffloadingSettings,
    server_round: int, step: str,
) -> None:  # fmt: skip
    """Append an episode to each learner's buffer and run-time head.

    `server_round` sets the exploration rate, and `step` seeds the tasks.
    """
    executor, models, cluster_indices = start_episodes(
        learners, world, settings.lookahead or settings.teacher_lookahead, step
    )
    if not models:
        return
    value_function = build_value_function(network, models if len({*map(id, models)}) > 1 else models[:1])
    transitions_by_owner = collect_transitions(executor, value_function, settings, settings.get_epsilon(server_round))
    for learner, cluster in zip(learners, cluster_indices, strict=True):
        if transitions := transitions_by_owner.get((cluster, learner.id)):
            learner.buffer = ReplayBuffer.concatenate([learner.buffer, transitions], settings.buffer)
    update_run_time_heads(learners, executor, cluster_indices)


def train_learners(
    learners: Sequence[Learner], network: QNetwork, seed: int, settings: OffloadingSettings, step: str
) -> None:
    """Train each learner that has `settings.warm_up` transitions. `seed` and `step` seed its batches."""
    ready = [learner for learner in learners if len(learner.buffer) >= settings.warm_up]
    models, losses = train_ddqn(
        network,
        [learner.model for learner in ready],
        [learner.buffer for learner in ready],
        [create_rng(seed, "replay", step, learner.id) for learner in ready],
        settings,
        [learner.proximal_mu for learner in ready],
    )
    for learner, model, loss in zip(ready, models, losses, strict=True):
        learner.model = model
        learner.loss = float(loss)
        learner.example_count = len(learner.buffer)
