"""Payloads and aggregators in this process, above vehicles that are here too, in workers, or on SuperNodes."""

from collections.abc import Iterator, Sequence
from typing import Any

from ...client.runtime.vehicle_host import VehicleHost
from ...hierarchy.aggregation.executor import OperationExecutor
from ...hierarchy.aggregation.host import AggregationConfig
from ...hierarchy.protocol.flower_compat import admit_records
from ...hierarchy.protocol.messages import NodeRequest, NodeResponse
from ...hierarchy.protocol.operations import Operation, ReleaseOperation
from ...hierarchy.protocol.spill import evict_all_pages
from .remote_hosts import RemoteHosts


class LocalEngine:
    moves_payloads = False

    def __init__(self, config: AggregationConfig, vehicle_host: VehicleHost | RemoteHosts) -> None:
        self.vehicle_host = vehicle_host
        self.executor = OperationExecutor(config, self._stream_responses)

    def execute(self, operations: Sequence[Operation]) -> list[Any]:
        results = self.executor.execute(operations)
        for operation in operations:
            if isinstance(operation, ReleaseOperation):
                self.vehicle_host.release_nodes(operation.nodes)
        return results

    def get_unavailable_nodes(self) -> set[int]:
        return self.vehicle_host.get_unavailable_nodes()

    def get_state(self) -> dict[str, Any]:
        return self.executor.get_state() | {"vehicles": self.vehicle_host.get_state()}

    def load_state(self, state: dict[str, Any], locations: dict[int, list[int]]) -> None:
        self.executor.load_state(state)
        for vehicle_state in state["vehicles"].values():
            admit_records(self.executor.store, vehicle_state)
        self.vehicle_host.load_state(state["vehicles"])

    def _stream_responses(self, requests: list[NodeRequest]) -> Iterator[NodeResponse]:
        """Yield each response, after its vehicle's state has been counted against the memory budget."""
        host, store = self.vehicle_host, self.executor.store
        if isinstance(host, RemoteHosts):
            yield from host.run_requests(requests, store)
            return
        for request, response in zip(requests, host.stream_responses(requests), strict=True):
            admit_records(store, host.states[request.service, request.node])
            evict_all_pages()
            yield response
