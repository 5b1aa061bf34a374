"""Held-out episodes, on which every policy is evaluated."""

from functools import cached_property

import numpy as np

from ..core.exceptions import InputError
from ..core.rng import derive_seed
from ..world import World
from .cluster import Cluster, build_clusters
from .executor import Executor, Policy, PolicyWithEstimates
from .features import DEFAULT_LOOKAHEAD
from .graph_files import read_graphs
from .run_times import Estimates
from .workload import Workload, sample_workload

Scores = dict[str, float]
MAX_SUBTASKS = 5_000_000
"""The limit over all episodes, which run as one batch. A subtask takes about 2 kB."""


def sample_clusters(world: World, name: str, episode: int, time_fraction: float) -> list[Cluster]:
    """Return the clusters that have task vehicles, in a resampled `world` seeded by `name` and `episode`.

    On a trace, the episode starts at `time_fraction` (0 to 1) of its duration.
    """
    resampled = world.resample(derive_seed(world.seed, name, episode) >> 1)
    settings = world.settings
    span_s = world.mobility.end_s - world.start_s - settings.work_s - settings.tasks.deadline_s
    snapshot, clusters = resampled.observe(
        world.start_s + (time_fraction * max(span_s, 0) if np.isfinite(span_s) else 0)
    )
    return build_clusters(
        resampled, snapshot, clusters, np.unique(clusters.head[resampled.makes_tasks[snapshot.ids]]), name
    )


class Evaluation:
    """`episodes` held-out episodes of `world`, or an evenly spaced subset of `subset_size` of them."""

    def __init__(self, world: World, episodes: int = 10, subset_size: int | None = None) -> None:
        subset_size = min(subset_size or episodes, episodes)
        self.world = world
        self.clusters = []
        self.keys = []
        for episode in ((np.arange(subset_size) + 0.5) * episodes / subset_size).astype(int):
            clusters = sample_clusters(world, "evaluation", episode, (episode + 0.5) / episodes)
            self.clusters += clusters
            self.keys += [f"evaluation {episode}"] * len(clusters)
        settings = world.settings
        owner_count = sum(int(cluster.makes_tasks.sum()) for cluster in self.clusters)
        graphs = read_graphs(settings.tasks.graphs) if settings.tasks.graphs else ()
        max_task_size = max((graph.subtask_count for graph in graphs), default=settings.tasks.max_subtasks)
        if (
            subtask_count := owner_count
            * episodes
            / subset_size
            * settings.tasks.rate_hz
            * settings.work_s
            * max_task_size
        ) > MAX_SUBTASKS:
            raise InputError(
                f"{episodes} episodes would contain up to {subtask_count:,.0f} subtasks, "
                f"and the limit is {MAX_SUBTASKS:,}: lower the service's episodes, tasks.rate_hz or work_s"
            )

    @cached_property
    def workload(self) -> Workload:
        return sample_workload(self.world.settings, self.clusters, self.keys)

    def _build_estimated_workload(self, estimates: Estimates) -> Workload:
        settings = self.world.settings
        if not isinstance(estimates, str):
            if estimates.shape[1:] != settings.run_time_shape:
                raise InputError(
                    f"the policy estimates run times for (kinds, hardware classes) = {estimates.shape[1:]}, "
                    f"but the scenario has {settings.run_time_shape}"
                )
            by_cluster = np.ones((len(self.clusters), *settings.run_time_shape))
            by_cluster[self.workload.cluster] = estimates
            estimates = by_cluster
        return sample_workload(settings, self.clusters, self.keys, estimates=estimates)

    def score(self, policy: Policy, lookahead: int = DEFAULT_LOOKAHEAD) -> Scores:
        """Return the mean of each metric over all tasks under `policy`; empty if there is no task.

        `lookahead` is the number of plans that are searched when a task arrives.
        """
        workload = self.workload
        if isinstance(policy, PolicyWithEstimates) and self.world.settings.has_hidden_run_times:
            workload = self._build_estimated_workload(policy.estimates)
        results = Executor(workload, lookahead).run_policy(policy)
        if not len(results.latency_s):
            return {}
        worst_s = np.zeros(len(self.clusters))
        np.maximum.at(worst_s, workload.task_cluster, results.latency_s)
        means = {name: float(values.mean()) for name, values in vars(results).items()}
        means["failure_rate"], means["redone_rate"] = means.pop("failed"), means.pop("redone")
        return means | {"worst_latency_s": float(worst_s[workload.cluster].mean())}
