"""Splitting a list of operations into stages, each of which runs on all its hosts at once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import cast

from ...hierarchy.protocol.operations import Operation, ReleaseOperation, TrainOperation, TransferOperation
from .placement import Placement

MAX_STAGE_TRANSFERS = 256
"""Bounds the threads of a host, and the size of a `TransferBatch`."""


@dataclass
class Stage:
    """First the hosts run their batches, and then the transfers run. Operations are keyed by their index."""

    batches: dict[str, dict[int, Operation]] = field(default_factory=dict)
    """By host, in order."""
    transfers: dict[int, TransferOperation] = field(default_factory=dict)


def build_stages(operations: Sequence[Operation], placement: Placement, hosts: list[str]) -> list[Stage]:
    """Return stages that have the same effect as `operations` in order. A `ReleaseOperation` runs on all `hosts`."""
    stages: dict[int, Stage] = defaultdict(Stage)
    last_batch: dict[str, int] = defaultdict(int)  # these four hold stage indices
    after_transfers: dict[str, int] = defaultdict(int)
    after_arrival: dict[tuple[str, int], int] = defaultdict(int)
    after_departure: dict[tuple[str, int], int] = defaultdict(int)
    for index, operation in enumerate(operations):
        if isinstance(operation, TrainOperation) and not (index and isinstance(operations[index - 1], TrainOperation)):
            # Consecutive trainings share a stage, or hosts at different depths would train one after another.
            trainings = takewhile(lambda later: isinstance(later, TrainOperation), operations[index:])
            training_hosts = {
                placement.get_host(training.node) for training in cast(Iterable[TrainOperation], trainings)
            }
            stage = max(max(last_batch[host], after_transfers[host]) for host in training_hosts)
            last_batch.update(dict.fromkeys(training_hosts, stage))
        if isinstance(operation, TransferOperation):
            source, target = placement.get_host(operation.source), placement.get_host(operation.target)
            if source == target and operation.label is None:
                continue
            stage = max(last_batch[source], last_batch[target], after_arrival[source, operation.handle])
            if source != target:
                stage = max(stage, after_departure[target, operation.handle])
            while len(stages[stage].transfers) == MAX_STAGE_TRANSFERS:
                stage += 1
            stages[stage].transfers[index] = operation
            for host in (source, target):
                after_transfers[host] = max(after_transfers[host], stage + 1)
            after_departure[source, operation.handle] = max(after_departure[source, operation.handle], stage + 1)
            if source != target:
                after_arrival[target, operation.handle] = max(after_arrival[target, operation.handle], stage + 1)
        else:
            for host in hosts if isinstance(operation, ReleaseOperation) else [placement.get_host(operation.node)]:
                last_batch[host] = max(last_batch[host], after_transfers[host])
                stages[last_batch[host]].batches.setdefault(host, {})[index] = operation
    return [stages[stage] for stage in sorted(stages)]
