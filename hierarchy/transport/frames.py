"""A message as a stream of frames: its header at once, and then its body at the rate of a link."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil

from .node_pb2 import Frame

FRAME_BYTES = 2**18
FRAME_INTERVAL_S = 0.02
"""A slow link sends a smaller frame this often."""


class ProtocolError(ValueError):
    """A peer sent an invalid message."""


@dataclass(frozen=True)
class ReceivedMessage:
    header: bytes
    body: bytes
    is_complete: bool
    """False if the stream ended within the body."""
    seconds: float
    """From the end of the header to the end of the body."""


def send_frames(header: bytes, body: bytes = b"", seconds: float = 0.0, fraction: float = 1.0) -> Iterator[Frame]:
    """Yield `header` at once, and then the first `fraction` of `body` evenly over `seconds`."""
    yield Frame(header_bytes=len(header), body_bytes=len(body), data=header[:FRAME_BYTES])
    for start in range(FRAME_BYTES, len(header), FRAME_BYTES):
        yield Frame(data=header[start : start + FRAME_BYTES])
    start_s = time.perf_counter()
    sent_bytes = int(len(body) * fraction)
    step = ceil(min(FRAME_BYTES, sent_bytes * FRAME_INTERVAL_S / seconds)) if seconds and sent_bytes else FRAME_BYTES
    for start in range(0, sent_bytes, step):
        end = min(start + step, sent_bytes)
        time.sleep(max(start_s + seconds * end / sent_bytes - time.perf_counter(), 0))
        yield Frame(data=body[start:end])


def receive_frames(frames: Iterator[Frame], max_bytes: int) -> ReceivedMessage:
    """Read one message. Raises `ProtocolError` if it is malformed, or its header or its body exceeds `max_bytes`."""
    first = next(frames, Frame())
    if (size := max(first.header_bytes, first.body_bytes)) > max_bytes:
        raise ProtocolError(f"a message of {size:,} bytes is over the limit of {max_bytes:,}")
    header = _read_bytes(frames, first.header_bytes, first.data)
    if not header or len(header) < first.header_bytes:
        raise ProtocolError("the message ends within its header")
    start_s = time.perf_counter()
    body = _read_bytes(frames, first.body_bytes, b"")
    return ReceivedMessage(
        header=header, body=body, is_complete=len(body) == first.body_bytes, seconds=time.perf_counter() - start_s
    )


def _read_bytes(frames: Iterator[Frame], size: int, prefix: bytes) -> bytes:
    data = bytearray(prefix)
    while len(data) < size and (frame := next(frames, None)) is not None:
        data += frame.data
    if len(data) > size:
        raise ProtocolError("the message is longer than its declared size")
    return bytes(data)
