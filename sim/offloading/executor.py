"""Executing a workload: all clusters as one batch, one decision per cluster at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ..core.arrays import Bools, Floats, Ints
from ..core.rng import create_rng
from .features import (
    DEFAULT_LOOKAHEAD,
    FEATURE_COLUMNS,
    FEATURE_SCALES,
    FEATURES,
    IS_RELATIVE_FEATURE,
    get_feature_columns,
)
from .kernels import DONE, PREVIOUS, ScheduleState, advance_clusters
from .run_times import Estimates, ObservedRunTimes
from .workload import Workload


@dataclass(frozen=True)
class Decisions:
    """One subtask to place in each of several clusters. Candidate 0 is the owner, and is always allowed."""

    features: Floats
    """By cluster, candidate and feature. `decisions["finish"]` gives one feature."""
    mask: Bools
    """By cluster and candidate: where the subtask may go."""
    luck: Floats
    """By cluster, two uniform numbers that belong to this subtask."""
    subtask: Ints
    """By cluster, the subtask's row in the workload."""

    def __getitem__(self, name: str) -> Floats:
        return self.features[..., get_feature_columns([name])[0]]

    @property
    def expected_s(self) -> Floats:
        """By cluster, the task's expected latency if the best candidate is chosen."""
        return self["ahead"].min(axis=1, where=self.mask, initial=np.inf)

    def least(self, cost: Floats) -> Ints:
        """Return each cluster's allowed candidate with the lowest `cost`, which has shape [clusters, candidates]."""
        return np.where(self.mask, cost, np.inf).argmin(axis=1)

    def any_of(self, among: Bools) -> Ints:
        """Return a random candidate from the mask `among` [clusters, candidates]; the owner where it is empty."""
        cumulative_count = among.cumsum(axis=1)
        return (cumulative_count > self.luck[:, 1:] * cumulative_count[:, -1:]).argmax(axis=1)

    def remove_lookahead(self) -> "Decisions":
        """Return these decisions as an executor with `lookahead = 0` computes them."""
        features = self.features.copy()
        features[..., FEATURE_COLUMNS["ahead"]] = self["bound"]
        features[..., FEATURE_COLUMNS["delay"]] = 0
        return replace(self, features=features)

    def observe(self, columns: Sequence[int] | Ints) -> Floats:
        """Return the network's input for these feature `columns`, shape [clusters, candidates, columns].

        Values are scaled as `features.py` describes, and are zero for masked candidates.
        """
        values = self.features[..., columns]
        mask = self.mask[..., None]
        values -= IS_RELATIVE_FEATURE[columns] * values.min(axis=1, where=mask, initial=np.inf, keepdims=True)
        return np.arcsinh(values * mask / FEATURE_SCALES[columns], dtype=np.float32)


class Policy(Protocol):
    """An offloading policy. `policies.POLICIES` is the registry of the built-in ones."""

    def __call__(self, decisions: Decisions, /) -> Ints:
        """Return a candidate that `decisions.mask` allows for each cluster, shape [clusters]."""


@dataclass(frozen=True)
class PolicyWithEstimates:
    """A `policy` whose features are computed from `estimates`: an array has one table, or one for each queue."""

    policy: Policy
    estimates: Estimates

    def __call__(self, decisions: Decisions, /) -> Ints:
        return self.policy(decisions)


@dataclass(frozen=True)
class TaskResults:
    """One row per task. A failed task's latency is its deadline."""

    latency_s: Floats
    """Completion latency (eq. 17): the sum of queueing, computing and transfer time on the critical path."""
    queueing_s: Floats
    computing_s: Floats
    transfer_s: Floats
    computation_s: Floats
    """Computation latency: the run times of all its subtasks."""
    energy_j: Floats
    cost_s: Floats
    """What policies minimise: latency + `energy_weight` x energy."""
    failed: Bools
    redone: Bools
    """Whether a link ended before a transfer did, so that the owner recomputed the task."""


class Executor:
    """Runs `workload`. `decisions` holds the pending decisions for `assign_subtasks`, or None at the end.

    `lookahead` is the number of plans that are searched when a task arrives; 0 disables the search.
    """

    def __init__(self, workload: Workload, lookahead: int = DEFAULT_LOOKAHEAD) -> None:
        self.workload = workload
        self.queues = workload.queues.copy()
        self._states = [ScheduleState(workload.subtasks.copy(), workload.cpus.copy()) for _ in range(3)]
        self.subtasks, self.planned = (state.subtasks for state in self._states[:2])
        self._uniform_samples = create_rng("lookahead").random((lookahead, 5))
        steps = np.arange(workload.decision_counts.max(initial=0) + 1)
        self._active_counts = iter(np.searchsorted(-workload.decision_counts, -steps).tolist())
        self.decisions: Decisions | None = None
        self._advance(np.full(len(self.queues), -1))

    def assign_subtasks(self, slots: Ints) -> None:
        """Assign each cluster's pending subtask to its candidate in `slots`, shape [clusters], and advance."""
        assert self.decisions is not None
        slots = np.asarray(slots)
        mask = self.decisions.mask
        if slots.shape != mask.shape[:1] or slots.dtype.kind not in "iu":
            raise ValueError(
                f"a policy must return one integer for each cluster, shape {mask.shape[:1]}, "
                f"not {slots.dtype} of shape {slots.shape}"
            )
        slots = slots.astype(np.int64)
        if not (mask & (slots[:, None] == np.arange(mask.shape[1]))).sum() == len(slots):
            raise ValueError("a policy must choose candidates that `decisions.mask` allows")
        self._advance(slots)

    def _advance(self, slots: Ints) -> None:
        active_count = next(self._active_counts)
        workload = self.workload
        shape = active_count, workload.ids.shape[1]
        features = np.zeros((*shape, len(FEATURES)))
        mask = np.zeros(shape, bool)
        actual, plan, trial = self._states
        advance_clusters(
            workload.tables,
            workload.actual_tables,
            actual,
            plan,
            trial,
            self.queues,
            slots,
            self._uniform_samples,
            features,
            mask,
        )
        subtask = self.queues["next"][:active_count].copy()
        features[..., PREVIOUS + 1 :] = workload.static_features[subtask]
        self.decisions = (
            Decisions(features=features, mask=mask, luck=workload.uniform_samples[subtask], subtask=subtask)
            if active_count
            else None
        )

    def run_policy(self, policy: Policy) -> TaskResults:
        """Make all remaining decisions with `policy`, and return the results."""
        while self.decisions is not None:
            self.assign_subtasks(policy(self.decisions))
        return self.compute_results()

    def collect_run_times(self) -> ObservedRunTimes:
        """Return the run times of the subtasks that ran. Call this once `decisions` is None."""
        workload = self.workload
        rows = np.flatnonzero((self.subtasks["waiting"] == DONE) & (workload.nominal_s[:, 0] > 0))
        ran = self.subtasks[rows]
        slots = ran["slot"]
        columns = [FEATURE_COLUMNS[name] - PREVIOUS - 1 for name in ("kind", "class")]
        kind, hardware_class = workload.static_features[rows, slots][:, columns].astype(int).T
        return ObservedRunTimes(
            cluster=workload.task_cluster[ran["task"]],
            owner_id=workload.ids[workload.tables.tasks["owner"][ran["task"]], 0],
            kind=kind,
            hardware_class=hardware_class,
            factor=(ran["end"] - ran["start"]) / workload.nominal_s[rows, slots],
        )

    def compute_results(self) -> TaskResults:
        """Return the latency and energy of each task. Call this once `decisions` is None."""
        workload = self.workload
        subtasks = self.subtasks
        tasks = self.workload.tables.tasks
        last = subtasks[tasks["last"]]
        elapsed_s = last["end"] - tasks["arrival"]
        redone_s = last["end"] - last["start"]
        failed = last["end"] > tasks["deadline"]
        latency_s = np.where(failed, tasks["deadline"] - tasks["arrival"], elapsed_s)
        waits_s = subtasks["start"] - subtasks["ready"]
        runs_s = subtasks["end"] - subtasks["start"]
        queueing_s, computing_s = np.zeros((2, len(tasks)))
        task = np.arange(len(tasks))
        row = tasks["last"]
        while len(task):  # walk the critical path backwards
            queueing_s[task] += waits_s[row]
            computing_s[task] += runs_s[row]
            row = subtasks["critical_parent"][row]
            task = task[row >= 0]
            row = row[row >= 0]
        counted_fraction = np.divide(latency_s, elapsed_s, out=np.ones(len(tasks)), where=failed)

        def sum_by_task(table: Floats) -> Floats:
            chosen = table[np.arange(len(subtasks)), subtasks["slot"]]
            return np.bincount(subtasks["task"], chosen, len(tasks)).astype(float)

        energy_j = sum_by_task(workload.joules) + redone_s * workload.owner_watts
        return TaskResults(
            latency_s=latency_s,
            queueing_s=counted_fraction * queueing_s,
            computing_s=counted_fraction * computing_s,
            transfer_s=np.abs(latency_s - counted_fraction * (queueing_s + computing_s)).round(12),
            computation_s=sum_by_task(workload.actual_tables.run_s) + redone_s,
            energy_j=energy_j,
            cost_s=latency_s + workload.energy_weight * energy_j,
            failed=failed,
            redone=redone_s > 0,
        )
