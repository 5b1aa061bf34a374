"""The engine that runs each operation in the container of its node."""

import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ...hierarchy.protocol.operations import Failure, Operation, ReleaseOperation, TransferOperation
from ...hierarchy.transport.connections import ChannelPool
from ...hierarchy.transport.frames import ProtocolError, receive_frames, send_frames
from ...hierarchy.transport.node_pb2 import HostStatus, Receipt, Transfer, TransferBatch
from ...hierarchy.transport.node_pb2_grpc import NodeStub
from ...hierarchy.transport.transfers import build_error_receipt
from ...sim.core.arrays import get_size_bytes
from ...sim.core.exceptions import InputError
from ...sim.sites.table import SITE_TIERS
from ..federation.scheduler import Federation
from .host_pool import STATE_PARTS, HostPool
from .node import HostServer
from .placement import SERVER_HOST, Placement
from .results import decode_results
from .session import SessionConfig, encode_value
from .settings import ContainerSettings
from .stages import build_stages
from .wire_table import WireTable


class ContainerEngine:
    moves_payloads = True

    def __init__(
        self, federation: Federation, node: HostServer, hosts: list[str], settings: ContainerSettings,
        output_directory: Path, log: Callable[[str], None],
    ) -> None:  # fmt: skip
        """`node` is the server's own host, which is already listening, and `hosts` are the others."""
        self._federation = federation
        self._settings = settings
        self._log = log
        self._max_message_bytes = int(settings.message_mb * 1e6)
        for service in federation.services:
            if (size := get_size_bytes(service.model)) >= self._max_message_bytes:
                raise InputError(f"MOTORCADE_MESSAGE_MB: the model of {service.key} alone has {size / 1e6:.4g} MB")
        site_tiers = [SITE_TIERS[tier] for tier in federation.world.sites.tier]
        self._placement = Placement.assign_hosts(hosts, federation.vehicle_count, site_tiers)
        aggregation_config = federation.aggregation_config
        config = SessionConfig(
            run_id=secrets.token_hex(16),
            scenario_json=federation.scenario.model_dump_json(),
            aggregation_config=vars(aggregation_config) | {"tiers": aggregation_config.tiers.model_dump()},
            model_shapes={
                service.name: {name: array.shape for name, array in service.model.items()}
                for service in federation.services
            },
            keepalive_timeout_s=settings.silence_s,
            max_message_bytes=self._max_message_bytes,
        )
        channel_pool = ChannelPool(node.keys_directory, settings.silence_s, node.get_address)
        self._pool = HostPool([SERVER_HOST, *hosts], config, channel_pool, settings, log)
        self._wire_table = WireTable(output_directory, settings.time_scale)

    def execute(self, operations: Sequence[Operation]) -> list[Any]:
        results: list[Any] = [None] * len(operations)
        receipts: dict[int, tuple[TransferOperation, Receipt]] = {}
        for stage in build_stages(operations, self._placement, list(self._pool.records)):
            for index, result in self._run_batches(stage.batches).items():
                results[index] = result
            failures = []
            for index, receipt in self._run_transfers(stage.transfers).items():
                receipts[index] = stage.transfers[index], receipt
                if receipt.error:
                    results[index] = Failure(receipt.error, "invalid" if receipt.is_invalid else "failed")
                    failures.append((stage.transfers[index], results[index]))
            self._store_failures(failures)
        self._wire_table.append_rows([receipts[index] for index in sorted(receipts)])
        return results

    def get_unavailable_nodes(self) -> set[int]:
        hosts = self._pool.update_availability(self._placement.vehicle_hosts)
        self._federation.notes.update(f"{host} was left out of a plan" for host in hosts)
        return self._placement.get_nodes(hosts)

    def get_state(self) -> dict[str, Any]:
        return self._pool.save_state() | {"wire_bytes": self._wire_table.size_bytes}

    def load_state(self, state: dict[str, Any], locations: dict[int, list[int]]) -> None:
        records, get_host = self._pool.records, self._placement.get_host
        for part in STATE_PARTS:
            for (service, node), value in state.get(part, {}).items():
                records[get_host(node)].saved_state[part][service, node] = value
        for handle, payload in state["payloads"].items():
            for node in locations.get(handle, ()):
                records[get_host(node)].initial_payloads[handle] = payload
        self._wire_table.restore(state.get("wire_bytes"))

    def _run_batches(self, batches: dict[str, dict[int, Operation]]) -> dict[int, Any]:
        """Run each of `batches` on its host, and return the results by index."""

        def run_batch(host: str, stub: NodeStub) -> list[Any]:
            return self._call_execute(stub, list(batches[host].values()), {})

        results = {}
        for host, reply in self._pool.call_hosts(batches, run_batch).items():
            for position, (index, operation) in enumerate(batches[host].items()):
                if isinstance(operation, ReleaseOperation):
                    self._release_nodes(host, operation.nodes)
                else:
                    results[index] = reply if isinstance(reply, Failure) else reply[position]
        return results

    def _run_transfers(self, operations: dict[int, TransferOperation]) -> dict[int, Receipt]:
        """Announce `operations` to their targets, have their sources send them, and return a receipt for each."""
        transfers = {index: self._build_transfer(operation) for index, operation in operations.items()}

        def announce(host: str, stub: NodeStub) -> HostStatus:
            incoming = [transfer for transfer in transfers.values() if transfer.target_host == host]
            return stub.Expect(TransferBatch(transfers=incoming), timeout=self._settings.deadline_s)

        target_hosts = {transfer.target_host for transfer in transfers.values()}
        targets: dict[str, Any] = self._pool.call_hosts(target_hosts, announce, is_idempotent=True)
        receipts: dict[int, Receipt] = {}
        indices_by_source: dict[str, list[int]] = {}
        for index, transfer in transfers.items():
            if isinstance(failure := targets[transfer.target_host], Failure):
                receipts[index] = build_error_receipt(failure)
            else:
                indices_by_source.setdefault(transfer.source_host, []).append(index)

        def send(host: str, stub: NodeStub) -> list[Receipt]:
            sent = [transfers[index] for index in indices_by_source[host]]
            statuses = {transfer.target_host: targets[transfer.target_host] for transfer in sent}
            timeout_s = self._settings.deadline_s + max(transfer.paced_s for transfer in sent)
            reply = stub.Send(TransferBatch(transfers=sent, targets=statuses), timeout=timeout_s)
            if len(reply.receipts) != len(sent):
                raise ProtocolError(f"it has {len(reply.receipts)} receipts for {len(sent)} transfers")
            for error in sorted({receipt.error for receipt in reply.receipts} - {""}):
                self._log(f"a transfer failed: {error}")
            return list(reply.receipts)

        for host, reply in self._pool.call_hosts(indices_by_source, send).items():
            for position, index in enumerate(indices_by_source[host]):
                receipts[index] = build_error_receipt(reply) if isinstance(reply, Failure) else reply[position]
        return receipts

    def _build_transfer(self, operation: TransferOperation) -> Transfer:
        transfer = Transfer(
            id=secrets.token_hex(16),
            handle=operation.handle,
            source_host=self._placement.get_host(operation.source),
            target_host=self._placement.get_host(operation.target),
            paced_s=operation.seconds * self._settings.time_scale,
            fraction=operation.fraction,
        )
        if operation.label:
            _, transfer.service, _, direction, _, _ = operation.label
            transfer.is_upload = direction == "up"
        return transfer

    def _store_failures(self, failures: list[tuple[TransferOperation, Failure]]) -> None:
        """Leave each failure at its target in place of the payload, for the operation that later needs it."""
        by_host: dict[str, dict[int, Failure]] = {}
        for operation, failure in failures:
            by_host.setdefault(self._placement.get_host(operation.target), {})[operation.handle] = failure
        self._pool.call_hosts(by_host, lambda host, stub: self._call_execute(stub, [], by_host[host]))

    def _call_execute(self, stub: NodeStub, operations: list[Operation], failures: dict[int, Failure]) -> list[Any]:
        frames = stub.Execute(send_frames(encode_value((failures, operations))), timeout=self._settings.deadline_s)
        try:
            message = receive_frames(frames, max(len(operations), 1) * self._max_message_bytes)
        finally:
            frames.cancel()
        return decode_results(message.header, operations)

    def _release_nodes(self, host: str, nodes: list[int]) -> None:
        services = [service.name for service in self._federation.services]
        for node in nodes:
            if self._placement.get_host(node) == host:
                self._pool.release_node(host, node, services)
