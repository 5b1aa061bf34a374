"""Vehicles whose apps run on other hosts. Their state stays on the server, and travels with each request."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any, Self

from flwr.app import RecordDict

from ...client.app import FATAL_ERROR
from ...client.runtime.vehicle_host import VehicleStates
from ...hierarchy.protocol.flower_compat import admit_records, count_extra_bytes
from ...hierarchy.protocol.messages import NodeRequest, NodeResponse
from ...hierarchy.protocol.spill import ArrayStore, evict_all_pages
from ...sim.core.arrays import find_model_error, get_size_bytes
from ...sim.core.exceptions import RunError

MAX_CHUNK_BYTES = 2**26
"""Of the models and states in one message to a host, unless it has one request. It is a constant, because the vehicles
that train together can affect rounding."""


class HostFailure(str):
    """Why a host gave no answer."""


class RemoteHosts:
    """Replaces a `VehicleHost`. Learners are assigned to the `nodes` round-robin."""

    def __init__(self, nodes: list[int]) -> None:
        self.nodes = nodes
        self.states: VehicleStates = {}
        self._state_sizes: dict[tuple[str, int], int] = {}
        self.unresponsive_nodes: dict[int, list[str]] = {}
        """The nodes that failed to answer, each with the ids of the `query.hello` messages sent to it since."""

    def _send_chunks(self, chunks: dict[int, Any]) -> dict[int, Any]:
        """Return each node's result of `client.app.run_chunk`, or a `HostFailure`."""
        raise NotImplementedError

    def get_unavailable_nodes(self) -> set[int]:
        return {vehicle for vehicle, node in self.node_by_vehicle.items() if node in self.unresponsive_nodes}

    def assign_vehicles(self, scenario_json: str, learners: list[int]) -> Self:
        self.scenario_json = scenario_json
        self.node_by_vehicle = {vehicle: self.nodes[rank % len(self.nodes)] for rank, vehicle in enumerate(learners)}
        return self

    def run_requests(self, requests: list[NodeRequest], store: ArrayStore) -> list[NodeResponse]:
        """Return a response for each request. Each node gets one chunk at a time, and `store` admits its results."""
        queues: dict[int, deque[int]] = defaultdict(deque)
        for index, request in enumerate(requests):
            queues[self.node_by_vehicle[request.node]].append(index)
        responses: dict[int, NodeResponse] = {}
        while any(queues.values()):
            state_bytes = max(self._state_sizes.values(), default=MAX_CHUNK_BYTES)  # unknown before the first call
            chunks = {node: dict(_take_chunk(queue, requests, state_bytes)) for node, queue in queues.items() if queue}
            answers = self._send_chunks({node: self._build_chunk(chunk.values()) for node, chunk in chunks.items()})
            for node, chunk in chunks.items():
                if reason := _find_answer_error(answers[node], len(chunk)):
                    failure = NodeResponse(outcome="failed", reason=f"SuperNode {self.nodes.index(node)}: {reason}")
                    responses |= dict.fromkeys([*chunk, *queues.pop(node)], failure)
                else:
                    responses.update(
                        zip(chunk, self._admit_answer(chunk.values(), answers.pop(node), store), strict=True)
                    )
            evict_all_pages()
        return [responses[index] for index in range(len(requests))]

    def release_nodes(self, vehicles: Iterable[int]) -> None:
        if released_ids := set(vehicles):
            for key in [key for key in self.states if key[1] in released_ids]:
                del self.states[key], self._state_sizes[key]

    def get_state(self) -> VehicleStates:
        return self.states

    def load_state(self, states: VehicleStates) -> None:
        self.states.update(states)
        self._state_sizes |= {key: count_extra_bytes(state) for key, state in states.items()}

    def _build_chunk(self, requests: Iterable[NodeRequest]) -> tuple[str, list[NodeRequest], VehicleStates]:
        requests = list(requests)
        keys = [(request.service, request.node) for request in requests]
        return self.scenario_json, requests, {key: self.states[key] for key in keys if key in self.states}

    def _admit_answer(
        self, requests: Iterable[NodeRequest], answer: list[tuple[NodeResponse, RecordDict]], store: ArrayStore
    ) -> Iterator[NodeResponse]:
        for request, (response, state) in zip(requests, answer, strict=True):
            self.load_state({(request.service, request.node): state})
            admit_records(store, state)
            response = _validate_response(request, response)
            store.admit_model(response.update)
            admit_records(store, response.extras)
            yield response


def _take_chunk(queue: deque[int], requests: list[NodeRequest], state_bytes: int) -> Iterator[tuple[int, NodeRequest]]:
    """Remove the next chunk's indices from `queue`, and yield each with its request."""
    chunk_bytes = 0
    while queue:
        request = requests[queue[0]]
        size_bytes = get_size_bytes(request.message.model) + state_bytes
        if chunk_bytes and chunk_bytes + size_bytes > MAX_CHUNK_BYTES:
            return
        chunk_bytes += size_bytes
        yield queue.popleft(), request


def _find_answer_error(answer: Any, request_count: int) -> str:
    """Return why a host's `answer` is no result of `run_chunk`, or "". Raises `RunError` if it stops the run."""
    if isinstance(answer, HostFailure):
        return answer
    if isinstance(answer, dict) and FATAL_ERROR in answer:
        raise RunError(answer[FATAL_ERROR])
    is_valid = isinstance(answer, list) and len(answer) == request_count
    is_valid = is_valid and all(
        isinstance(pair, tuple) and tuple(map(type, pair)) == (NodeResponse, RecordDict) for pair in answer
    )
    return "" if is_valid else "its reply does not match the requests"


def _validate_response(request: NodeRequest, response: NodeResponse) -> NodeResponse:
    """Return `response`, or an invalid one if its update does not fit the model. Another process has sent it."""
    if response.outcome == "delivered" and request.message.message_type == "train":
        reason = find_model_error(response.update, request.message.model)
        return NodeResponse(outcome="invalid", reason=reason) if reason else response
    return response
