"""Tasks: when they arrive (Ye et al., eq. 3), and their graphs (eq. 4)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.rng import SeedKey, create_rng
from ..task_settings import TaskSettings
from .graph_files import read_graphs
from .graphs import Graph


@dataclass(frozen=True)
class Tasks:
    """Concatenated tasks, each with its subtasks in topological order.

    A task's first and last subtasks are virtual: they need no cycles, run on the owner, and represent sending the input
    and receiving the results. Multiple entries and exits therefore need no special case.
    """

    owner: Ints
    """By task, an index into the list of owners."""
    arrival_s: Floats
    size: Ints
    """By task, the number of subtasks, including the two virtual ones."""
    cycles: Floats
    """By subtask."""
    uniform_samples: Floats
    """By subtask, two uniform samples for randomized policies."""
    source: Ints
    """By edge."""
    target: Ints
    bits: Floats

    @classmethod
    def from_graphs(cls, graphs: Sequence[Graph], owner: Sequence[int], arrival_s: Sequence[float]) -> "Tasks":
        """Return one task for each of `graphs`, whose units are cycles and bits. `owner` and `arrival_s` are by
        task.
        """
        size, cycles, source, target, bits = _concatenate_graphs(graphs, np.ones(len(graphs)), np.ones(len(graphs)))
        uniform_samples = create_rng("luck").random((len(cycles), 2))
        return cls(
            owner=np.array(owner, int),
            arrival_s=np.array(arrival_s, float),
            size=size,
            cycles=cycles,
            uniform_samples=uniform_samples,
            source=source,
            target=target,
            bits=bits,
        )


def sample_tasks(
    settings: TaskSettings, owner_keys: Sequence[tuple[SeedKey, ...]], work_s: float, remaining_trip_s: Floats
) -> Tasks:
    """Sample the tasks of an episode of `work_s` seconds. Each owner has its own stream, seeded by `owner_keys`.

    `remaining_trip_s` is by owner. An owner generates no task in its last `deadline_s` on the road, because it could
    leave before the result.
    """
    graphs = read_graphs(settings.graphs) if settings.graphs else ()
    max_subtasks = max(graph.subtask_count for graph in graphs) if graphs else settings.max_subtasks
    widths = [4, 2 * (max_subtasks + 2), 0 if graphs else max_subtasks * (max_subtasks + 3)]
    draws = [np.zeros((0, sum(widths)))]
    for owner_key, until_s in zip(owner_keys, remaining_trip_s - settings.deadline_s, strict=True):
        rng = create_rng("tasks", *owner_key)
        draw = rng.random((rng.poisson(settings.rate_hz * work_s), sum(widths)))
        draws.append(draw[draw[:, 0] * work_s <= until_s])
    owner = np.repeat(np.arange(len(owner_keys)), [len(draw) for draw in draws[1:]])
    task_samples, uniform_samples, graph_samples = np.split(np.concatenate(draws), np.cumsum(widths)[:2], axis=1)
    arrival_sample, size_sample, work_sample, data_sample = task_samples.T
    total_cycles = settings.min_cycles + work_sample * (settings.max_cycles - settings.min_cycles)
    if graphs:
        chosen = [graphs[index] for index in (size_sample * len(graphs)).astype(int)]
        cycles_per_unit = total_cycles / [graph.work.sum() for graph in chosen]
        bits_per_unit = _scale_to_bits(settings, data_sample) / [graph.mean_data for graph in chosen]
        for scale, configured in ((cycles_per_unit, settings.cycles_per_unit), (bits_per_unit, settings.bits_per_unit)):
            if configured is not None:
                scale[:] = configured
        size, cycles, source, target, bits = _concatenate_graphs(chosen, cycles_per_unit, bits_per_unit)
    else:
        count = _scale_to_integers(settings.min_subtasks, settings.max_subtasks, size_sample)
        size, cycles, source, target, bits = _build_layered_graphs(
            settings, count, total_cycles, _scale_to_bits(settings, data_sample), graph_samples
        )
    uniform_samples = uniform_samples.reshape(-1, max_subtasks + 2, 2)[np.arange(max_subtasks + 2) < size[:, None]]
    return Tasks(
        owner=owner,
        arrival_s=arrival_sample * work_s,
        size=size,
        cycles=cycles,
        uniform_samples=uniform_samples,
        source=source,
        target=target,
        bits=bits,
    )


def _scale_to_bits(settings: TaskSettings, uniform: Floats) -> Floats:
    return settings.min_bits + uniform * (settings.max_bits - settings.min_bits)


def _scale_to_integers(low: int, high: int, uniform: Floats) -> Ints:
    return low + (uniform * (high - low + 1)).astype(int)


FlatGraphs = tuple[Ints, Floats, Ints, Ints, Floats]
"""Sizes, cycles, and the edges' sources, targets and bits."""


def _build_layered_graphs(
    settings: TaskSettings, count: Ints, total_cycles: Floats, input_bits: Floats, uniform: Floats
) -> FlatGraphs:
    """Return random layered graphs with one entry and one exit, of `count` subtasks and `total_cycles` each."""
    max_subtasks = settings.max_subtasks
    uniform = uniform.reshape(-1, max_subtasks + 3, max_subtasks)
    weight = uniform[:, 0]
    output = uniform[:, 1]
    width = uniform[:, 2]
    edge_sample = uniform[:, 3:]
    index = np.arange(max_subtasks)
    rows = np.arange(len(count))
    is_subtask = index < count[:, None]
    layer_ends = np.cumsum(_scale_to_integers(settings.min_width, settings.max_width, width), axis=1)
    layer = (index > 0) + (layer_ends[:, None, :] < index[:, None]).sum(axis=2)
    layer[rows, count - 1] = layer[rows, np.maximum(count - 2, 0)] + 1
    adjacent = (layer[:, :, None] + 1 == layer[:, None, :]) & is_subtask[:, :, None] & is_subtask[:, None, :]
    edge_sample = np.where(adjacent, edge_sample, np.inf)
    edge = edge_sample < settings.edge_share
    for axis in (1, 2):  # give every subtask at least one predecessor and one successor
        edge |= adjacent & (edge_sample == edge_sample.min(axis, keepdims=True))
    edge = np.pad(edge, ((0, 0), (1, 1), (1, 1)))
    edge[:, 0, 1] = edge[rows, count, count + 1] = True
    task, source, target = np.nonzero(edge)
    weight = (0.5 + weight) * is_subtask
    cycles = np.pad(weight * (total_cycles / weight.sum(axis=1))[:, None], ((0, 0), (1, 1)))
    bits = np.column_stack([input_bits, _scale_to_bits(settings, output)])[task, source]
    size = count + 2
    first = (np.cumsum(size) - size)[task]
    return size, cycles[np.arange(max_subtasks + 2) < size[:, None]], first + source, first + target, bits


def _concatenate_graphs(graphs: Sequence[Graph], cycles_per_unit: Floats, bits_per_unit: Floats) -> FlatGraphs:
    size = np.array([len(graph.work) for graph in graphs], int)
    edges = np.array([len(graph.data) for graph in graphs], int)
    work, source, target, data = (
        np.concatenate([np.zeros(0, int), *(getattr(graph, name) for graph in graphs)])
        for name in ("work", "source", "target", "data")
    )
    first = np.repeat(np.cumsum(size) - size, edges)
    cycles = work * np.repeat(cycles_per_unit, size)
    bits = data * np.repeat(bits_per_unit, edges)
    return size, cycles, first + source, first + target, bits
