"""The control plane's access to the engine: handles, and operations that are deferred so that they run in batches."""

from typing import Any

from ...hierarchy.protocol.operations import (
    Failure,
    Operation,
    ReleaseOperation,
    TrainOperation,
    TrainResult,
    TransferOperation,
)
from ..engines.base import Engine
from .jobs import TransferRecord


class DataPlane:
    engine: Engine

    def __init__(self) -> None:
        self.moves_payloads = False
        """Whether the engine has more than one store of payloads, and so needs `TransferOperation`s."""
        self.handles: set[int] = set()
        """Every handle that may have a payload."""
        self.pending_training: dict[tuple[str, int], TrainOperation] = {}
        """By service and vehicle."""
        self._train_results: dict[int, TrainResult] = {}
        self._next_handle = 0
        self._queue: list[Operation] = []
        self._transfer_records: dict[int, TransferRecord] = {}

    def connect(self, engine: Engine) -> None:
        self.engine = engine
        self.moves_payloads = engine.moves_payloads

    def allocate_handles(self, count: int = 1) -> int:
        """Return the first of `count` consecutive new handles."""
        self._next_handle += count
        self.handles.update(range(self._next_handle - count, self._next_handle))
        return self._next_handle - count

    def queue(self, operation: Operation) -> None:
        """Run `operation`, whose result is not needed, before the next one whose result is."""
        self._queue.append(operation)

    def queue_transfer(self, operation: TransferOperation, record: TransferRecord | None = None) -> None:
        """Queue a transfer. If the engine cannot complete it, `record` is marked as failed."""
        if self.moves_payloads:
            if record:
                self._transfer_records[len(self._queue)] = record
            self._queue.append(operation)

    def execute(self, *operations: Operation) -> list[Any]:
        """Run the queue and then `operations`, and return the results of `operations`."""
        queued, self._queue = self._queue, []
        results = self.engine.execute([*queued, *operations]) if queued or operations else []
        for index, record in self._transfer_records.items():
            if isinstance(failure := results[index], Failure) and record.outcome == "delivered":
                record.outcome, record.reason = failure.outcome, failure.reason
        self._transfer_records.clear()
        return results[len(queued) :]

    def defer_training(self, operation: TrainOperation) -> None:
        """Add `operation` to the batch that runs when any of its results is first needed."""
        if (operation.service, operation.node) in self.pending_training:
            self._run_training()  # a vehicle's jobs run in order
        self.pending_training[operation.service, operation.node] = operation

    def get_train_result(self, handle: int) -> TrainResult:
        if handle not in self._train_results:
            self._run_training()
        return self._train_results[handle]

    def pop_train_result(self, handle: int) -> TrainResult:
        self.get_train_result(handle)
        return self._train_results.pop(handle)

    def get_unavailable_nodes(self) -> set[int]:
        self.execute()
        return self.engine.get_unavailable_nodes()

    def release_nodes(self, nodes: list[int]) -> None:
        """Free the state of vehicles and clusters that will not be back."""
        if not {node for _, node in self.pending_training}.isdisjoint(nodes):
            self._run_training()
        self.queue(ReleaseOperation(nodes=nodes))

    def retain_handles(self, handles: set[int]) -> None:
        """Free every payload but `handles` and those that deferred training needs."""
        needed = (handle for train in self.pending_training.values() for handle in (train.message, train.output))
        unused = self.handles.difference(handles, needed)
        self.handles -= unused
        self.execute(ReleaseOperation(handles=list(unused)))

    def get_state(self) -> dict[str, Any]:
        """Return the state, after running the queue. Deferred training stays deferred, so batches do not change."""
        if self._queue:
            self.execute()
        return {
            "handles": sorted(self.handles),
            "next_handle": self._next_handle,
            "pending_training": list(self.pending_training.values()),
            "train_results": self._train_results,
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.handles = set(state["handles"])
        self._next_handle = state["next_handle"]
        self.pending_training = {(train.service, train.node): train for train in state["pending_training"]}
        self._train_results = state["train_results"]

    def _run_training(self) -> None:
        operations = list(self.pending_training.values())
        self.pending_training = {}
        for operation, result in zip(operations, self.execute(*operations), strict=True):
            if isinstance(result, Failure):
                result = TrainResult(outcome=result.outcome, reason=result.reason)
            self._train_results[operation.output] = result
