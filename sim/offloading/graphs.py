"""A task's dependency graph, validated and topologically sorted."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.exceptions import InputError

MAX_SUBTASKS = 10_000


@dataclass(frozen=True)
class Graph:
    """Subtasks in topological order, between two virtual ones that represent the owner (see `Tasks`)."""

    names: tuple[Hashable, ...]
    edge_count: int
    """`names` and `edge_count` exclude the owner's two virtual subtasks."""
    work: Floats
    source: Ints
    target: Ints
    data: Floats
    """By edge, in the units of the source file."""
    mean_data: float

    @property
    def subtask_count(self) -> int:
        return len(self.names)

    @classmethod
    def build(
        cls,
        work: Mapping[Any, float],
        data: Mapping[tuple[Any, Any], float],
        inputs: Mapping[Any, float] | None = None,
        outputs: Mapping[Any, float] | None = None,
    ) -> "Graph":
        """Build a graph from `work` by subtask and `data` by (parent, child).

        `inputs` are the sizes that the owner sends to entry subtasks, and `outputs` those that exit subtasks return. A
        size that they omit is the mean edge's.
        """
        if not 0 < len(work) <= MAX_SUBTASKS:
            raise InputError(f"has {len(work):,} subtasks; expected 1 to {MAX_SUBTASKS:,}")
        parents: dict[Hashable, list[Hashable]] = {name: [] for name in work}
        for parent, child in data:
            for role, name in (("parent", parent), ("child", child)):
                if name not in work:
                    raise InputError(f'the edge {parent} -> {child} has an unknown {role} "{name}"')
            parents[child].append(parent)
        try:
            row = {name: index for index, name in enumerate(TopologicalSorter(parents).static_order(), 1)}
        except CycleError as error:
            raise InputError(f"has a cycle: {' -> '.join(map(str, error.args[1]))}") from None
        if not sum(work.values()) > 0:
            raise InputError("no subtask has any work")
        inputs = inputs or {}
        outputs = outputs or {}
        non_exits = {parent for parent, _ in data}
        mean_size = float(np.mean([*data.values()] or [*inputs.values(), *outputs.values()] or [1.0]))
        edges = [(row[parent], row[child], size) for (parent, child), size in data.items()]
        edges += [(0, row[name], inputs.get(name, mean_size)) for name in row if not parents[name]]
        edges += [(row[name], len(row) + 1, outputs.get(name, mean_size)) for name in row if name not in non_exits]
        source, target, sizes = (np.array(column) for column in zip(*edges, strict=True))
        padded = np.array([0.0, *(work[name] for name in row), 0.0])
        return cls(
            names=tuple(row),
            edge_count=len(data),
            work=padded,
            source=source,
            target=target,
            data=sizes.astype(float),
            mean_data=mean_size or 1.0,
        )


def parse_sizes(pairs: Iterable[tuple[Any, Any]], quantity: str) -> dict[Any, float]:
    """Convert (name, value) `pairs` to floats. A name may repeat with the same value, as in daggen's files."""
    sizes: dict[Any, float] = {}
    for name, value in pairs:
        subject = f"the {quantity} of {' -> '.join(name) if isinstance(name, tuple) else name}"
        try:
            size = float(value)
        except (TypeError, ValueError, OverflowError):
            size = math.nan
        if not 0 <= size < 1e100:
            problem = "is missing" if value is None else f"is {value!r:.40}, not a number from 0 to 1e100"
            raise InputError(f"{subject} {problem}")
        if sizes.setdefault(name, size) != size:
            raise InputError(f"{subject} is given twice, as {sizes[name]:g} and {size:g}")
    return sizes
