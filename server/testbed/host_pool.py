"""The server's view of the hosts: which are available, and the state with which a restarted one rejoins."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar

import grpc

from ...hierarchy.protocol.operations import Failure
from ...hierarchy.transport.connections import FATAL_STATUS, ChannelPool, format_rpc_error
from ...hierarchy.transport.frames import ProtocolError, receive_frames, send_frames
from ...hierarchy.transport.node_pb2 import CheckRequest, HostStatus, SaveRequest
from ...hierarchy.transport.node_pb2_grpc import NodeStub
from ...sim.core.exceptions import InputError, RunError
from .placement import SERVER_HOST
from .session import MAX_STATE_BYTES, SessionConfig, decode_value, encode_value
from .settings import ContainerSettings

STATE_PARTS = ("tiers", "vehicles", "codecs")

Result = TypeVar("Result")


@dataclass
class HostRecord:
    saved_state: dict[str, dict[Any, Any]] = field(default_factory=lambda: {part: {} for part in STATE_PARTS})
    """At the last checkpoint, by part and then by service and node."""
    initial_payloads: dict[int, Any] = field(default_factory=dict)
    """Of a resumed run, until the hosts have joined it."""
    failure: Failure | None = None
    """While it is set, the host gets no operations, and this is their result."""
    has_restarted: bool = False
    """Whether `failure` is only that it restarted, so that it will rejoin without delay."""
    pending_cleanup: CheckRequest = field(default_factory=CheckRequest)
    """What the host must free when it is available again."""
    reconnection: Future[Failure | None] | None = None
    """The latest attempt to reach the host, once the simulator knows that it is unavailable."""


class HostPool:
    def __init__(
        self, hosts: list[str], config: SessionConfig, channel_pool: ChannelPool, settings: ContainerSettings,
        log: Callable[[str], None],
    ) -> None:  # fmt: skip
        self.records = {host: HostRecord() for host in hosts}
        self._config = config
        self._channel_pool = channel_pool
        self._settings = settings
        self._log = log
        self._threads = ThreadPoolExecutor(2 * len(hosts))  # a call and a reconnection for each
        self._is_connected = False

    def connect(self) -> None:
        """On the first call, wait up to `wait_s` for all hosts to join. One that is later joins at a later plan."""
        if self._is_connected:
            return
        self._is_connected = True
        deadline_s, absent = time.monotonic() + self._settings.wait_s, list(self.records)
        self._log(f"waiting for {len(absent) - 1} containers")
        while True:
            results = zip(absent, self._threads.map(self._reconnect, absent), strict=True)
            failures = {host: failure for host, failure in results if failure}
            if not (absent := list(failures)) or time.monotonic() > deadline_s:
                break
            time.sleep(0.5)
        for record in self.records.values():
            record.initial_payloads = {}
        for host, failure in failures.items():
            self._mark_unavailable(host, failure)

    def call_hosts(
        self, hosts: Iterable[str], call: Callable[[str, NodeStub], Result], is_idempotent: bool = False
    ) -> dict[str, Result | Failure]:
        """Run `call` for all `hosts` at once. A host for which it fails is unavailable from then on."""
        self.connect()

        def call_host(host: str) -> Result | Failure:
            if failure := self.records[host].failure:
                return failure
            try:
                return self._channel_pool.call_host(host, lambda stub: call(host, stub), is_idempotent)
            except grpc.RpcError as error:
                if error.code() == FATAL_STATUS:
                    raise RunError(error.details()) from None
                if error.code() == grpc.StatusCode.NOT_FOUND:
                    return self._mark_restarted(host)
                return self._mark_unavailable(host, Failure(format_rpc_error(host, error)))
            except ProtocolError as error:
                return self._mark_unavailable(host, Failure(f"{host} sent an invalid reply: {error}", "invalid"))

        futures = {host: self._threads.submit(call_host, host) for host in hosts}
        return {host: future.result() for host, future in futures.items()}

    def check_hosts(self) -> dict[str, list[int]]:
        """Return the handles of the payloads on each host that answers and is still in the run."""

        def check(host: str, stub: NodeStub) -> HostStatus:
            status = stub.Check(self.records[host].pending_cleanup, timeout=self._settings.silence_s)
            self.records[host].pending_cleanup.Clear()
            return status

        handles = {}
        for host, status in self.call_hosts(self.records, check, is_idempotent=True).items():
            if isinstance(status, HostStatus) and status.run_id == self._config.run_id:
                handles[host] = list(status.handles)
            elif isinstance(status, HostStatus):
                self._mark_restarted(host)
        return handles

    def update_availability(self, required_hosts: list[str]) -> set[str]:
        """Return the hosts to leave out of this plan. Raises `RunError` if none of `required_hosts` answers.

        A host that has failed is left out of at least one plan, so that the simulator drops its payloads.
        It is then retried in the background, so that it delays no round.
        """
        for host, record in self.records.items():
            if record.reconnection and (record.has_restarted or record.reconnection.done()):
                record.failure = record.reconnection.result()
                record.reconnection = None
                record.has_restarted = False
                if record.failure is None:
                    self._log(f"{host} is back")
        self.check_hosts()
        for host, record in self.records.items():
            if record.failure and not record.reconnection:
                record.reconnection = self._threads.submit(self._reconnect, host)
        attempts = [attempt for host in required_hosts if (attempt := self.records[host].reconnection)]
        if len(attempts) == len(required_hosts) and all(attempt.result() for attempt in wait(attempts).done):
            raise RunError("no vehicle's container answers; set MOTORCADE_RESUME to continue this run")
        return {host for host, record in self.records.items() if record.failure}

    def release_node(self, host: str, node: int, services: list[str]) -> None:
        """Drop the saved state of `node`. If `host` is unavailable, it drops its own when it is back."""
        record = self.records[host]
        for states in record.saved_state.values():
            for service in services:
                states.pop((service, node), None)
        if record.failure:
            record.pending_cleanup.released_nodes.append(node)

    def save_state(self) -> dict[str, Any]:
        """Return the state of all hosts, with each payload once. An unavailable host keeps its last saved state."""
        handles = self.check_hosts()
        owners = {handle: host for host in reversed(handles) for handle in handles[host]}

        def save(host: str, stub: NodeStub) -> dict[str, Any]:
            request = SaveRequest(handles=[handle for handle in handles[host] if owners[handle] == host])
            try:
                frames = stub.Save(request, timeout=self._settings.deadline_s)
                return decode_value(receive_frames(frames, MAX_STATE_BYTES).header)
            except ProtocolError as error:
                raise TypeError(f"{host}: {error}") from None
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.UNIMPLEMENTED:  # its state cannot be serialized
                    raise TypeError(error.details()) from None
                raise

        payloads: dict[int, Any] = {}
        for host, state in self.call_hosts(handles, save, is_idempotent=True).items():
            if not isinstance(state, Failure):
                payloads |= state.pop("payloads")
                self.records[host].saved_state = state
        return {"payloads": payloads} | {
            part: {key: value for record in self.records.values() for key, value in record.saved_state[part].items()}
            for part in STATE_PARTS
        }

    def _mark_unavailable(self, host: str, failure: Failure) -> Failure:
        if host == SERVER_HOST:
            raise RunError(f"{failure.reason}; set MOTORCADE_RESUME to continue this run")
        self.records[host].failure = failure
        self.records[host].pending_cleanup.was_unavailable = True
        self._log(f"left out until it is back: {failure.reason}")
        return failure

    def _mark_restarted(self, host: str) -> Failure:
        self.records[host].has_restarted = True
        return self._mark_unavailable(host, Failure(f"{host} has restarted, and lost its payloads"))

    def _reconnect(self, host: str) -> Failure | None:
        """Have `host` join the run, unless it is still in it. Returns None if that succeeded."""
        record, settings = self.records[host], self._settings

        def reconnect(stub: NodeStub) -> None:
            if stub.Check(CheckRequest(), timeout=settings.silence_s).run_id != self._config.run_id:
                state = {part: dict(states) for part, states in record.saved_state.items()}
                frames = send_frames(self._config.encode(), encode_value(state | {"payloads": record.initial_payloads}))
                stub.Join(frames, timeout=settings.deadline_s + settings.silence_s)

        try:
            self._channel_pool.call_host(host, reconnect)
        except grpc.RpcError as error:
            if error.code() == FATAL_STATUS:
                raise InputError(error.details()) from None
            return Failure(format_rpc_error(host, error))
        return None
