"""Clusters and their tasks, as the tables that the executor reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.rng import SeedKey
from ..task_settings import TaskSettings
from ..world import WorldSettings
from .candidates import Candidates
from .cluster import Cluster
from .kernels import (
    CPU,
    INPUT,
    QUEUE,
    SUBTASK,
    TASK,
    RecordArray,
    WorkloadTables,
    compute_longest_paths,
    compute_optimistic_costs,
)
from .run_times import Estimates, RunTimes, sample_run_times
from .tasks import Tasks, sample_tasks


@dataclass(frozen=True)
class Workload:
    """Tasks sorted by cluster and arrival, and their subtasks by upward rank. Executors do not modify it."""

    tables: WorkloadTables
    """With the estimated run times, from which the features are computed."""
    actual_tables: WorkloadTables
    """With the actual run times."""
    nominal_s: Floats
    """By subtask and slot, cycles / frequency."""
    subtasks: RecordArray
    cpus: RecordArray
    queues: RecordArray
    """A row for each cluster that has tasks. Those with more decisions come first, and so end last."""
    decision_counts: Ints
    cluster: Ints
    """By queue, its index in the list of clusters."""
    task_cluster: Ints
    """By task, its index in the list of clusters."""
    ids: Ints
    """By owner and slot, the vehicle's id."""
    origin: Ints
    """By subtask, its index in `Tasks`."""
    uniform_samples: Floats
    joules: Floats
    """By subtask and slot."""
    owner_watts: Floats
    energy_weight: float
    static_features: Floats
    """By subtask and slot, the features that do not depend on the schedule."""


def sample_workload(
    settings: WorldSettings,
    clusters: Sequence[Cluster],
    keys: Sequence[SeedKey],
    max_candidates: int | None = None,
    estimates: Estimates = "nominal",
) -> Workload:
    """Sample an episode for each of `clusters`. Its tasks depend only on the seed, its members and its key."""
    owner_keys = [
        (settings.seed, key, vehicle)
        for cluster, key in zip(clusters, keys, strict=True)
        for vehicle in cluster.ids[cluster.makes_tasks]
    ]
    remaining_trip_s = np.concatenate(
        [np.zeros(0), *(cluster.remaining_trip_s[cluster.makes_tasks] for cluster in clusters)]
    )
    tasks = sample_tasks(settings.tasks, owner_keys, settings.work_s, remaining_trip_s)
    run_times = sample_run_times(settings, clusters, keys, tasks) if settings.has_hidden_run_times else None
    return build_workload(
        settings.tasks, clusters, tasks, max_candidates=max_candidates, run_times=run_times, estimates=estimates
    )


def build_workload(
    settings: TaskSettings,
    clusters: Sequence[Cluster],
    tasks: Tasks,
    *,
    run_s: Floats | None = None,
    busy_s: Floats | float = 0.0,
    max_candidates: int | None = None,
    run_times: RunTimes | None = None,
    estimates: Estimates = "nominal",
) -> Workload:
    """Build the executor's tables for `tasks`, whose owners index the task vehicles of `clusters` in order.

    `run_s` [subtasks, members] replaces cycles / frequency (eq. 11). `busy_s` is the time at which each member's CPU
    becomes free. Each owner has at most `max_candidates` candidates. `run_times` makes the actual run times differ from
    the nominal ones, and `estimates` selects those that the features are computed from.
    """
    candidates = Candidates(settings, clusters, max_candidates)
    task_cluster = candidates.cluster[tasks.owner]
    by_time = np.lexsort((tasks.arrival_s, task_cluster))
    task = np.repeat(np.argsort(by_time), tasks.size)
    owner = tasks.owner[by_time]
    size = tasks.size[by_time]
    owners = owner[task]
    if run_s is None:
        run_s = tasks.cycles[:, None] / candidates.cpu_hz[owners]
    else:
        run_s = np.take_along_axis(run_s, candidates.member[owners], axis=1) / candidates.level[owners]
    nominal_s = run_s
    actual_factor = estimated_factor = np.ones((len(task), 1))
    kind = hardware_class = np.zeros((len(task), 1), int)
    if run_times:
        cpu = candidates.cpu[owners]
        kind, hardware_class = run_times.kind[:, None], run_times.hardware_class[cpu]
        actual_factor = run_times.factors[kind, hardware_class] * run_times.noise[:, None] * run_times.slowdown[cpu]
        if not isinstance(estimates, str):
            estimated_factor = estimates[candidates.cluster[owners, None] % len(estimates), kind, hardware_class]
        elif estimates == "actual":
            estimated_factor = actual_factor
        run_s = nominal_s * estimated_factor

    # HEFT's upward rank is the longest path at mean run and transfer times (Topcuoglu et al., eq. 8).
    edges = np.argsort(tasks.source, kind="stable")
    source = tasks.source[edges]
    target = tasks.target[edges]
    bits = tasks.bits[edges]
    rank = (run_s * candidates.is_valid[owners]).cumsum(axis=1)[:, -1] / candidates.is_valid.sum(axis=1)[owners]
    compute_longest_paths(source, target, bits * candidates.mean_s_per_bit[owners[source]], rank)
    min_run_s = run_s.min(axis=1, where=candidates.is_valid[owners], initial=np.inf)
    compute_longest_paths(source, target, 0 * bits, path_s := min_run_s.copy())
    origin = np.lexsort((-rank, task))
    position = np.argsort(origin)
    source = position[source]
    target = position[target]
    task = task[origin]
    owners = owners[origin]
    run_s = run_s[origin]
    nominal_s = nominal_s[origin] if run_times else run_s
    actual_factor = actual_factor[origin]
    estimated_factor = estimated_factor[origin]
    cycles = tasks.cycles[origin]

    last = np.cumsum(size) - 1
    first = last - size + 1
    arrival = tasks.arrival_s[by_time]
    task_records = _build_records(
        TASK,
        len(size),
        owner=owner,
        first=first,
        last=last,
        slots=candidates.is_valid.sum(axis=1)[owner],
        arrival=arrival,
        deadline=arrival + settings.deadline_s,
        local_run_s=np.bincount(task, run_s[:, 0]),
    )
    parents, children = (np.bincount(end, minlength=len(task)) for end in (target, source))
    in_to = np.cumsum(parents)
    out_to = np.cumsum(children)
    subtasks = _build_records(
        SUBTASK,
        len(task),
        task=task,
        in_from=in_to - parents,
        in_to=in_to,
        out_from=out_to - children,
        out_to=out_to,
        waiting=parents,
        end=arrival[task],
        tail=(path_s - min_run_s)[origin],
    )
    np.maximum.at(subtasks["output_bits"], source, bits)
    is_result = children[target] == 0
    subtasks["result_bits"][source[is_result]] = bits[is_result]
    by_target = np.argsort(target, kind="stable")
    inputs = _build_records(INPUT, len(bits), source=source[by_target], bits=bits[by_target])
    joules = settings.kappa * candidates.cpu_hz[owners] ** 2 * cycles[:, None]
    tables = WorkloadTables(
        tasks=task_records,
        inputs=inputs,
        children=target[np.argsort(source, kind="stable")],
        links=candidates.links,
        cpu_of=candidates.cpu,
        run_s=run_s,
        optimistic_s=np.zeros(run_s.shape),
        energy_penalty_s=settings.energy_weight * estimated_factor * joules,
    )
    compute_optimistic_costs(tables, subtasks)

    count = np.bincount(task_cluster, tasks.size, len(clusters)).astype(int)
    decision_counts = np.bincount(task_cluster, tasks.size - 2, len(clusters)).astype(int)  # without virtual subtasks
    queue_order = np.argsort(-decision_counts, kind="stable")[: np.count_nonzero(decision_counts)]
    end = np.cumsum(count)
    queues = _build_records(
        QUEUE,
        len(clusters),
        oldest=end - count,
        next=end - count + 1,
        end=end,
        cpu_from=candidates.cpu_ends[:-1],
        cpu_to=candidates.cpu_ends[1:],
    )
    index = np.arange(len(task))
    remaining_cycles = _compute_remaining_cycles(cycles[:, None] * estimated_factor, task, size)
    progress = (index - first[task] - 1) / (size[task] - 2)
    static_features = np.empty(
        (len(task), candidates.cpu_hz.shape[1], 6 + candidates.static_features.shape[2]), np.float32
    )
    static_features[..., 0] = remaining_cycles / candidates.cpu_hz[owners]
    static_features[..., 1:4] = np.column_stack([progress, cycles, subtasks["output_bits"]])[:, None]
    static_features[..., 4] = kind[origin]
    static_features[..., 5] = hardware_class[origin]
    static_features[..., 6:] = candidates.static_features[owners]
    return Workload(
        tables=tables,
        actual_tables=tables._replace(run_s=nominal_s * actual_factor) if run_times else tables,
        nominal_s=nominal_s,
        subtasks=subtasks,
        cpus=_build_records(CPU, candidates.cpu_ends[-1], last_reserved=-1, free_s=busy_s),
        queues=queues[queue_order],
        decision_counts=decision_counts[queue_order],
        cluster=queue_order,
        task_cluster=task_cluster[by_time],
        ids=candidates.ids,
        origin=origin,
        uniform_samples=tasks.uniform_samples[origin],
        joules=actual_factor * joules,
        owner_watts=settings.kappa * candidates.cpu_hz[owner, 0] ** 3,
        energy_weight=settings.energy_weight,
        static_features=static_features,
    )


def _compute_remaining_cycles(cycles: Floats, task: Ints, size: Ints) -> Floats:
    """Return the cycles after each subtask in its task, by slot. Integer sums do not depend on the other tasks."""
    cumulative = np.cumsum(np.rint(cycles).astype(np.uint64), axis=0)
    return (cumulative[np.cumsum(size) - 1][task] - cumulative).astype(float)


def _build_records(dtype: np.dtype, count: int, **columns: Floats | Ints | float) -> RecordArray:
    records = np.zeros(count, dtype)
    for name, values in columns.items():
        records[name] = values
    return records
