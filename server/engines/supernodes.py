"""Vehicles on Flower's SuperNodes, simulated or real."""

import time
from math import inf
from typing import Any

from flwr.app import Message
from flwr.serverapp import Grid

from ...client.app import decode_content, encode_content
from ...hierarchy.protocol.messages import PROTOCOL_VERSION
from ...sim.core.exceptions import RunError, format_error
from ...sim.core.failures import OUT_OF_MEMORY, raise_if_fatal
from .remote_hosts import HostFailure, RemoteHosts


class SuperNodes(RemoteHosts):
    """The nodes are ordered by their `partition-id`."""

    def __init__(self, grid: Grid, node_count: int, timeout_s: float) -> None:
        """Raises `RunError` unless `node_count` nodes connect, and all connected ones have this `PROTOCOL_VERSION`."""
        self.grid = grid
        self.timeout_s = timeout_s
        deadline_s = time.monotonic() + timeout_s
        while len(nodes := list(grid.get_node_ids())) < max(node_count, 1):
            if time.monotonic() > deadline_s:
                raise RunError(f"{len(nodes)} of {max(node_count, 1)} SuperNodes connected in {timeout_s:g} s")
            time.sleep(0.1)
        super().__init__(nodes)
        partitions = {}
        for node, answer in self._send_messages("query.hello", dict.fromkeys(nodes, PROTOCOL_VERSION)).items():
            if reason := _find_hello_error(answer):
                raise RunError(f"SuperNode {node} cannot take part: {reason}")
            partitions[node] = partition if isinstance(partition := answer.get("partition-id"), int) else inf
        self.nodes = sorted(nodes, key=lambda node: (partitions[node], node))

    def get_unavailable_nodes(self) -> set[int]:
        """An unresponsive node is left out until it answers `query.hello`, with this `PROTOCOL_VERSION`."""
        if len(self.unresponsive_nodes) == len(self.nodes):
            self.unresponsive_nodes.clear()  # no other node is left, so retry them all
        online = set(self.grid.get_node_ids()) if self.unresponsive_nodes else set()
        for node in online & self.unresponsive_nodes.keys():
            message_ids = self.unresponsive_nodes[node]
            replies = list(self.grid.pull_messages(message_ids)) if message_ids else []
            if any(not _find_hello_error(_read_reply(reply)) for reply in replies):
                del self.unresponsive_nodes[node]
            elif replies or not message_ids:
                hello = Message(encode_content(PROTOCOL_VERSION), node, "query.hello")
                self.unresponsive_nodes[node] = list(filter(None, self.grid.push_messages([hello])))
        return super().get_unavailable_nodes()

    def _send_chunks(self, chunks: dict[int, Any]) -> dict[int, Any]:
        return self._send_messages("train", chunks)

    def _send_messages(self, message_type: str, values: dict[int, Any]) -> dict[int, Any]:
        """Return an answer or a `HostFailure` from each node. Flower's own wait polls only every three seconds."""
        ttl = self.timeout_s + 60
        message_ids = self.grid.push_messages(
            [Message(encode_content(value), node, message_type, ttl=ttl) for node, value in values.items()]
        )
        pending = {message_id: node for message_id, node in zip(message_ids, values, strict=False) if message_id}
        answers: dict[int, Any] = dict.fromkeys(values, HostFailure(f"no answer in {self.timeout_s:g} s"))
        start_s = time.monotonic()
        while pending and (elapsed_s := time.monotonic() - start_s) < self.timeout_s:
            time.sleep(min(0.005 + elapsed_s / 50, 1))
            for reply in self.grid.pull_messages(list(pending)):
                answers[pending.pop(reply.metadata.reply_to_message_id)] = _read_reply(reply)
        self.unresponsive_nodes |= {node: [] for node, answer in answers.items() if isinstance(answer, HostFailure)}
        return answers


class SimulatedSuperNodes(SuperNodes):
    """Ray actors. As with local workers, there is no timeout, and the death of one stops the run."""

    def __init__(self, grid: Grid, node_count: int) -> None:
        super().__init__(grid, node_count, timeout_s=365 * 86_400)

    def _send_messages(self, message_type: str, values: dict[int, Any]) -> dict[int, Any]:
        answers = super()._send_messages(message_type, values)
        for node in self.unresponsive_nodes:
            raise RunError(f"a Ray worker failed: {answers[node]}; --resume continues from the last checkpoint")
        return answers


def _find_hello_error(answer: Any) -> str:
    """Return why the node that gave this `answer` to `query.hello` cannot take part, or an empty string."""
    if isinstance(answer, HostFailure):
        return answer
    version = answer.get("protocol-version") if isinstance(answer, dict) else 1  # version 1 sent the partition id
    if version == PROTOCOL_VERSION:
        return ""
    return (
        f"it has protocol version {version}, but the server has {PROTOCOL_VERSION}; "
        "install the same release of Motorcade on both"
    )


def _read_reply(reply: Message) -> Any:
    if reply.has_error():
        reason = (reply.error.reason or "an error").strip()
        if OUT_OF_MEMORY.search(reason):
            raise RunError(f"SuperNode {reply.metadata.src_node_id} ran out of memory: {reason[-500:]}")
        return HostFailure(reason[-500:])
    try:
        return decode_content(reply)
    except Exception as error:
        raise_if_fatal(error, "the ServerApp")
        return HostFailure(f"its answer cannot be read: {format_error(error)}")
