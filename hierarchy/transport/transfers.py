"""Both ends of a transfer: the server announces it to the target, and then has the source deliver it."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import grpc

from ...sim.core.exceptions import RunError
from ...sim.radio.compression import LinkCodecs
from ..protocol.operations import Failure
from .connections import FATAL_STATUS, ChannelPool, format_rpc_error
from .frames import ProtocolError, receive_frames, send_frames
from .node_pb2 import Frame, Receipt, Transfer, TransferBatch
from .node_pb2_grpc import NodeStub
from .payloads import Payload, PayloadSpec, decode_payload, encode_body, encode_header

TRANSFER_ID_KEY = "transfer-id"


@dataclass
class TransferEndpoint:
    """Sends from and receives into the `payloads` of `host`."""

    host: str
    payloads: dict[int, Any]
    """The executor's."""
    put_payload: Callable[[int, Payload], None]
    channel_pool: ChannelPool
    max_message_bytes: int
    model_shapes: dict[str, dict[str, tuple[int, ...]]]
    """By service and array name."""
    weight_keys: Collection[str]
    codecs: LinkCodecs
    _announced: dict[tuple[str, str], Transfer] = field(default_factory=dict)
    _store_lock: threading.Lock = field(default_factory=threading.Lock)

    def expect_transfers(self, transfers: Iterable[Transfer]) -> None:
        self._announced = {(transfer.source_host, transfer.id): transfer for transfer in transfers}

    def take_announcement(self, source_host: str, transfer_id: str) -> Transfer | None:
        """Return the announced transfer with this source and id, at most once."""
        return self._announced.pop((source_host, transfer_id), None)

    def receive_payload(self, transfer: Transfer, frames: Iterator[Frame]) -> Receipt:
        """Store the payload, unless the simulator cut `transfer`. Raises `ProtocolError` if it is invalid."""
        message = receive_frames(frames, self.max_message_bytes)
        if transfer.fraction == 1:
            if not message.is_complete:
                raise ProtocolError("the message ends within its body")
            spec = None
            if shapes := self.model_shapes.get(transfer.service):
                spec = PayloadSpec(is_update=transfer.is_upload, shapes=shapes, weight_keys=self.weight_keys)
            payload = decode_payload(message.header, message.body, self.payloads, spec, self.codecs)
            with self._store_lock:
                if not isinstance(self.payloads.get(transfer.handle), Payload):  # another node here may have it
                    self.put_payload(transfer.handle, payload)
        return Receipt(body_bytes=len(message.body), measured_s=message.seconds)

    def send_payloads(self, batch: TransferBatch, timeout_s: float) -> list[Receipt]:
        """Deliver the transfers of `batch` concurrently, and return a receipt for each within `timeout_s`."""
        deadline_s = time.monotonic() + timeout_s
        missing = Failure(f"{self.host} has lost a payload")
        payloads = {transfer.handle: self.payloads.get(transfer.handle, missing) for transfer in batch.transfers}
        bodies = {handle: encode_body(payload) for handle, payload in payloads.items() if isinstance(payload, Payload)}

        def send_payload(transfer: Transfer) -> Receipt:
            if isinstance(payload := payloads[transfer.handle], Failure):
                return build_error_receipt(payload)
            header = encode_header(payload, batch.targets[transfer.target_host].handles)
            return self._deliver(transfer, header, bodies[transfer.handle], deadline_s)

        with ThreadPoolExecutor(len(batch.transfers)) as threads:
            return list(threads.map(send_payload, batch.transfers))

    def _deliver(self, transfer: Transfer, header: bytes, body: bytes, deadline_s: float) -> Receipt:
        def call(stub: NodeStub) -> Receipt:
            frames = send_frames(header, body, transfer.paced_s, transfer.fraction)
            metadata = [(TRANSFER_ID_KEY, transfer.id)]
            return stub.Deliver(frames, timeout=deadline_s - time.monotonic(), metadata=metadata)

        try:
            return self.channel_pool.call_host(transfer.target_host, call)
        except grpc.RpcError as error:
            if error.code() == FATAL_STATUS:
                raise RunError(error.details()) from None
            if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                reason = f"{transfer.target_host} refused a payload from {self.host}: {error.details():.200}"
                return Receipt(error=reason, is_invalid=True)
            return Receipt(error=format_rpc_error(transfer.target_host, error))


def build_error_receipt(failure: Failure) -> Receipt:
    return Receipt(error=failure.reason[:500], is_invalid=failure.outcome == "invalid")
