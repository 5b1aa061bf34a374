"""Which calls a host accepts, and from whom."""

import subprocess
import sys

import grpc
import pytest

from motorcade.hierarchy.transport.connections import CA_CERTIFICATE_FILE, CERTIFICATE_FILE, KEY_FILE
from motorcade.hierarchy.transport.frames import send_frames
from motorcade.hierarchy.transport.node_pb2 import DESCRIPTOR, Frame, StopRequest, Transfer
from motorcade.hierarchy.transport.transfers import TRANSFER_ID_KEY
from motorcade.server.testbed.certificates import create_certificates


def read_credentials(testbed, keys_directory=None):
    files = [(testbed.directory / keys_directory / name).read_bytes() for name in (KEY_FILE, CERTIFICATE_FILE)] if keys_directory else []  # fmt: skip
    return grpc.ssl_channel_credentials((testbed.directory / "keys/server" / CA_CERTIFICATE_FILE).read_bytes(), *files)


def call_and_get_error(testbed, credentials, method, requests):
    """Return the status name and details with which rsu0 refuses the call."""
    options = [("grpc.ssl_target_name_override", "rsu0"), ("grpc.enable_http_proxy", 0)]
    address = testbed.get_address("rsu0")
    with (
        grpc.secure_channel(address, credentials, options) if credentials else grpc.insecure_channel(address, options)
    ) as channel:
        stream = channel.stream_stream(f"/motorcade.Node/{method}", lambda message: message.SerializeToString())
        with pytest.raises(grpc.RpcError) as caught:
            list(stream(iter(requests), timeout=60, metadata=[(TRANSFER_ID_KEY, "announced")]))
    return caught.value.code().name, caught.value.details()


def test_only_the_server_commands_and_a_peer_delivers_only_what_was_announced(testbed, build_scenario, tmp_path):
    create_certificates([tmp_path / "other" / "server"])
    peer = read_credentials(testbed, "keys/vehicle0")

    def deliver(frames, source_host="vehicle0"):
        announcement = Transfer(id="announced", source_host=source_host, fraction=1)
        testbed.servers["rsu0"].session.endpoint.expect_transfers([announcement])
        return call_and_get_error(testbed, peer, "Deliver", frames)

    def make_invalid_calls(server_round, _):
        for credentials in (None, read_credentials(testbed), read_credentials(testbed, "other/server")):
            assert call_and_get_error(testbed, credentials, "Stop", [StopRequest()])[0] == "UNAVAILABLE"
        for method in DESCRIPTOR.services_by_name["Node"].methods_by_name:
            assert call_and_get_error(testbed, peer, method, [StopRequest()])[0] == "PERMISSION_DENIED"
        assert deliver(send_frames(b"header"), source_host="vehicle1")[0] == "PERMISSION_DENIED"
        assert deliver([Frame(data=bytes(10**6))])[0] == "RESOURCE_EXHAUSTED"
        assert "over the limit" in deliver(send_frames(b"header", bytes(10**6 + 1)))[1]
        assert "ends within its body" in deliver(send_frames(b"header", b"body", fraction=0.5))[1]
        assert "the payload is invalid" in deliver(send_frames(b"header", b"body"))[1]
        assert "has not announced" in call_and_get_error(testbed, peer, "Deliver", send_frames(b"header"))[1]

    testbed.run(build_scenario("rounds=2"), make_invalid_calls, message_mb=1.0)
    assert not testbed.servers["rsu0"].stopped.is_set()
    testbed.assert_equals_local(build_scenario("rounds=2"))


@pytest.mark.parametrize("keys_directory", ["other/rsu0", "keys/rsu1"])
def test_a_host_with_the_wrong_certificate_never_joins(testbed, build_scenario, read, tmp_path, keys_directory):
    create_certificates([tmp_path / "other" / host for host in ("server", "rsu0")])
    testbed.start_host("rsu0", keys_directory=tmp_path / keys_directory)
    summary = testbed.run(build_scenario(), wait_s=0.0)
    assert testbed.servers["rsu0"].session is None
    assert {"rsu0", "rsu2"}.isdisjoint(row["target"] for row in read(testbed.output_directory, "transfers"))
    assert "rsu0 was left out of a plan (3 times)" in summary["notes"]


def test_complete_keys_are_kept_and_a_new_host_replaces_them_all(tmp_path):
    def create_keys(*hosts):
        create_certificates([tmp_path / host for host in hosts])
        return {(tmp_path / host / KEY_FILE).read_bytes() for host in hosts}

    first_keys = create_keys("server", "rsu0")
    assert len(first_keys) == 2 and create_keys("server", "rsu0") == first_keys
    assert create_keys("server", "rsu0", "rsu1").isdisjoint(first_keys)
    assert sum(b"PRIVATE KEY" in file.read_bytes() for file in tmp_path.glob("*/*")) == 3


def test_a_host_loads_neither_the_simulator_nor_torch(tmp_path):
    code = "import sys, motorcade.server.testbed.__main__, motorcade.server.testbed.superlink; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert "motorcade.server.testbed.node" in modules and not {"torch", "numba", "scipy"} & set(modules)
