"""One host of the testbed: the methods of node.proto.

It knows nothing of a run until the server has it join one, and it never loads the simulator.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from ...hierarchy.protocol.messages import ModelPayload
from ...hierarchy.protocol.operations import ReleaseOperation
from ...hierarchy.transport.connections import (
    FATAL_STATUS,
    PORT,
    ChannelPool,
    get_host_address,
    get_peer_name,
    start_server,
)
from ...hierarchy.transport.frames import ProtocolError, receive_frames, send_frames
from ...hierarchy.transport.node_pb2 import (
    CheckRequest,
    Frame,
    HostStatus,
    Receipt,
    ReceiptBatch,
    SaveRequest,
    StopRequest,
    TransferBatch,
)
from ...hierarchy.transport.node_pb2_grpc import NodeServicer
from ...hierarchy.transport.transfers import TRANSFER_ID_KEY
from ...sim.core.exceptions import InputError, RunError
from ...sim.core.failures import stop_on_fatal_error
from .placement import SERVER_HOST
from .session import MAX_STATE_BYTES, HostSession, SessionConfig, decode_value, encode_value

DELIVERY_TIMEOUT_FRACTION = 0.85
"""Of the time left for `Send`, the part that its targets get, so that the source can still report a timeout."""
EXECUTION_LOCK = threading.Lock()
"""Strategies and apps seed and use the global random generators, so only one may run at a time."""


class HostServer(NodeServicer):
    def __init__(self, host: str, keys_directory: Path, get_address: Callable[[str], str] = get_host_address) -> None:
        self.host = host
        self.keys_directory = keys_directory
        self.get_address = get_address
        self.session: HostSession | None = None
        self.stopped = threading.Event()

    def listen(self, address: str = f"0.0.0.0:{PORT}") -> int:
        """Start serving at `address`, and return the port."""
        self.server, port = start_server(self, self.keys_directory, address)
        return port

    def Deliver(self, frames: Iterator[Frame], context: grpc.ServicerContext) -> Receipt:
        endpoint = self._get_session(context).endpoint
        transfer_id = dict(context.invocation_metadata()).get(TRANSFER_ID_KEY, "")
        transfer = endpoint.take_announcement(get_peer_name(context), transfer_id) or context.abort(
            grpc.StatusCode.PERMISSION_DENIED, "the server has not announced this transfer"
        )
        with self._convert_errors(context):
            return endpoint.receive_payload(transfer, frames)

    def Join(self, frames: Iterator[Frame], context: grpc.ServicerContext) -> HostStatus:
        with self._acquire_execution_lock(context):
            message = receive_frames(frames, MAX_STATE_BYTES)
            try:
                config = SessionConfig.decode(message.header)
                channel_pool = ChannelPool(self.keys_directory, config.keepalive_timeout_s, self.get_address)
                self.session = HostSession(self.host, config, decode_value(message.body), channel_pool)
            except InputError as error:
                context.abort(FATAL_STATUS, f"{self.host}: {error}"[:1000])
            return self._get_status()

    def Check(self, request: CheckRequest, context: grpc.ServicerContext) -> HostStatus:
        with self._acquire_execution_lock(context):
            if self.session and request.was_unavailable:
                release = ReleaseOperation(handles=list(self.session.payloads), nodes=list(request.released_nodes))
                self.session.engine.execute([release])
            return self._get_status()

    def Execute(self, frames: Iterator[Frame], context: grpc.ServicerContext) -> Iterator[Frame]:
        with self._acquire_execution_lock(context), self._convert_errors(context):
            session = self._get_session(context)
            failures, operations = decode_value(receive_frames(frames, MAX_STATE_BYTES).header)
            for handle, failure in failures.items():
                session.payloads.setdefault(handle, failure)
            results = encode_value(session.engine.execute(operations))
        yield from send_frames(results)

    def Expect(self, batch: TransferBatch, context: grpc.ServicerContext) -> HostStatus:
        _require_server(context)
        session = self._get_session(context)
        session.endpoint.expect_transfers(batch.transfers)
        handles = [handle for handle, payload in session.payloads.items() if isinstance(payload, ModelPayload)]
        return HostStatus(run_id=session.run_id, handles=handles)

    def Send(self, batch: TransferBatch, context: grpc.ServicerContext) -> ReceiptBatch:
        _require_server(context)
        endpoint = self._get_session(context).endpoint
        paced_s = max(transfer.paced_s for transfer in batch.transfers)
        timeout_s = paced_s + DELIVERY_TIMEOUT_FRACTION * (context.time_remaining() - paced_s)
        with self._convert_errors(context):
            return ReceiptBatch(receipts=endpoint.send_payloads(batch, timeout_s))

    def Save(self, request: SaveRequest, context: grpc.ServicerContext) -> Iterator[Frame]:
        with self._acquire_execution_lock(context), self._convert_errors(context):
            try:
                state = self._get_session(context).engine.get_state()
                state["payloads"] = {handle: state["payloads"][handle] for handle in request.handles}
                data = encode_value(state)
            except TypeError as error:
                context.abort(grpc.StatusCode.UNIMPLEMENTED, str(error)[:1000])
        yield from send_frames(data)

    def Stop(self, request: StopRequest, context: grpc.ServicerContext) -> HostStatus:
        _require_server(context)
        self.stopped.set()
        return HostStatus()

    def _get_session(self, context: grpc.ServicerContext) -> HostSession:
        return self.session or context.abort(grpc.StatusCode.NOT_FOUND, "it has restarted, and lost its payloads")

    def _get_status(self) -> HostStatus:
        if self.session is None:
            return HostStatus()
        return HostStatus(run_id=self.session.run_id, handles=list(self.session.payloads))

    @contextmanager
    def _acquire_execution_lock(self, context: grpc.ServicerContext) -> Iterator[None]:
        """For the server only. An app that never returns keeps the lock, so its host stays unavailable."""
        _require_server(context)
        if not EXECUTION_LOCK.acquire(timeout=min(context.time_remaining(), threading.TIMEOUT_MAX)):
            context.abort(grpc.StatusCode.DEADLINE_EXCEEDED, "a strategy or app is still running")
        try:
            yield
        finally:
            EXECUTION_LOCK.release()

    @contextmanager
    def _convert_errors(self, context: grpc.ServicerContext) -> Iterator[None]:
        """End the call with the status that tells the caller whether the run can continue."""
        try:
            with stop_on_fatal_error(self.host):
                yield
        except ProtocolError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:1000])
        except (InputError, RunError) as error:
            context.abort(FATAL_STATUS, str(error)[:1000])


def _require_server(context: grpc.ServicerContext) -> None:
    if get_peer_name(context) != SERVER_HOST:
        context.abort(grpc.StatusCode.PERMISSION_DENIED, "only the server may call this method")
