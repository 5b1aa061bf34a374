import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from hypothesis import given
from hypothesis import strategies as st

from motorcade.hierarchy.transport import frames, node_pb2
from motorcade.hierarchy.transport.frames import FRAME_BYTES, ProtocolError, receive_frames, send_frames
from motorcade.hierarchy.transport.node_pb2 import Frame


def test_the_generated_code_is_current(root, tmp_path):
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Imotorcade=.", f"--python_out={tmp_path}"]
    protoc.append(f"--grpc_python_out={tmp_path}")
    subprocess.run([*protoc, "hierarchy/transport/node.proto"], cwd=root, check=True)
    code = "import node_pb2; print(node_pb2.DESCRIPTOR.serialized_pb.hex())"
    generated = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path / "motorcade/hierarchy/transport", text=True
    )
    parse = FileDescriptorProto.FromString
    assert parse(bytes.fromhex(generated)) == parse(node_pb2.DESCRIPTOR.serialized_pb)
    stubs = [
        (directory / "hierarchy/transport/node_pb2_grpc.py").read_text() for directory in (root, tmp_path / "motorcade")
    ]
    assert len({tuple(re.findall(r"channel\.\w+\(\s*'.*'", text)) for text in stubs}) == 1


@given(st.integers(1, 3 * FRAME_BYTES), st.integers(0, 3 * FRAME_BYTES))
def test_a_message_of_any_size_arrives_as_it_was_sent(header_bytes, body_bytes):
    header, body = ((bytes(range(251)) * 4000)[:size] for size in (header_bytes, body_bytes))
    sent = list(send_frames(header, body))
    received = receive_frames(iter(sent), header_bytes + body_bytes)
    assert (received.header, received.body, received.is_complete) == (header, body, True)
    assert max(len(frame.data) for frame in sent) <= FRAME_BYTES


@pytest.mark.parametrize("fraction", [1.0, 0.25, 0.0])
def test_no_byte_is_sent_early_and_a_cut_ends_the_stream(monkeypatch, fraction):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(frames, "time", clock)
    sent_bytes = -len(b"header")
    for frame in send_frames(b"header", bytes(10_000), 2.0 * fraction, fraction):
        sent_bytes += len(frame.data)
        assert clock.now == pytest.approx(sent_bytes / 5000)
    received = receive_frames(send_frames(b"header", bytes(10_000), 2.0 * fraction, fraction), 10**6)
    assert (received.header, len(received.body), received.is_complete) == (b"header", 10_000 * fraction, fraction == 1)
    assert received.seconds == pytest.approx(2 * fraction)


@pytest.mark.parametrize(
    ("stream", "reason"),
    [
        ([Frame(header_bytes=1, body_bytes=1001, data=b"h")], "over the limit"),
        ([Frame(header_bytes=1, body_bytes=2, data=b"h"), Frame(data=b"abc")], "longer than its declared size"),
        ([Frame(header_bytes=2, data=b"h")], "ends within its header"),
        ([], "ends within its header"),
    ],
)
def test_a_message_that_is_too_large_or_malformed_is_refused(stream, reason):
    with pytest.raises(ProtocolError, match=reason):
        receive_frames(iter(stream), 1000)
