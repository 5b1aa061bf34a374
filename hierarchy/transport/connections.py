"""Connections between hosts. Each end presents a certificate with its name, signed by the testbed's authority."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import grpc

from .frames import FRAME_BYTES
from .node_pb2_grpc import NodeServicer, NodeStub, add_NodeServicer_to_server

PORT = 7000
KEY_FILE = "key.pem"
CERTIFICATE_FILE = "certificate.pem"
CA_CERTIFICATE_FILE = "authority.pem"
MAX_CONCURRENT_CALLS = 1024
"""On one host. Each transfer holds a thread while it is paced."""
MESSAGE_SIZE_OPTION = ("grpc.max_receive_message_length", 2 * FRAME_BYTES)
FATAL_STATUS = grpc.StatusCode.FAILED_PRECONDITION
"""The error ends the run: a strategy has failed, or an app has exited or run out of memory."""

Result = TypeVar("Result")


def start_server(servicer: NodeServicer, keys_directory: Path, address: str) -> tuple[grpc.Server, int]:
    """Serve `servicer` at `address` to clients that have a certificate. Returns the server and its port."""
    server = grpc.server(
        ThreadPoolExecutor(MAX_CONCURRENT_CALLS),
        options=[MESSAGE_SIZE_OPTION, ("grpc.http2.max_ping_strikes", 0)],
        maximum_concurrent_rpcs=MAX_CONCURRENT_CALLS,
    )
    add_NodeServicer_to_server(servicer, server)
    ca_certificate, key, certificate = _read_credentials(keys_directory)
    credentials = grpc.ssl_server_credentials([(key, certificate)], ca_certificate, require_client_auth=True)
    port = server.add_secure_port(address, credentials)
    server.start()
    return server, port


def get_peer_name(context: grpc.ServicerContext) -> str:
    """Return the host name in the caller's certificate."""
    return next(iter(context.auth_context()["x509_common_name"])).decode()


def get_host_address(host: str) -> str:
    return f"{host}:{PORT}"


class ChannelPool:
    """One host's channels to the others."""

    def __init__(
        self, keys_directory: Path, keepalive_timeout_s: float, get_address: Callable[[str], str] = get_host_address
    ) -> None:
        self._credentials = grpc.ssl_channel_credentials(*_read_credentials(keys_directory))
        self._get_address = get_address
        self._stubs: dict[str, NodeStub] = {}
        self._lock = threading.Lock()
        timeout_ms = int(1000 * keepalive_timeout_s)
        self._options = [
            MESSAGE_SIZE_OPTION,
            # Pings detect a paused or disconnected peer long before a call's deadline would.
            ("grpc.keepalive_time_ms", timeout_ms // 4),
            ("grpc.keepalive_timeout_ms", timeout_ms * 3 // 4),
            ("grpc.http2.ping_timeout_ms", timeout_ms * 3 // 4),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.min_reconnect_backoff_ms", timeout_ms),  # despite its name, the timeout for connecting
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
        ]

    def call_host(self, host: str, call: Callable[[NodeStub], Result], is_idempotent: bool = True) -> Result:
        """Return what `call` returns for the stub of `host`.

        A channel that fails is dropped, so that neither gRPC's backoff nor a stale address delays a host that has
        recovered. If that channel had been used before and `is_idempotent`, `call` is retried once on a new one.
        """
        with self._lock:
            if is_new := host not in self._stubs:
                options = [*self._options, ("grpc.ssl_target_name_override", host)]
                self._stubs[host] = NodeStub(grpc.secure_channel(self._get_address(host), self._credentials, options))
            stub = self._stubs[host]
        try:
            return call(stub)
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
            with self._lock:
                if self._stubs.get(host) is stub:
                    del self._stubs[host]
            if is_new or not is_idempotent:
                raise
        return self.call_host(host, call, is_idempotent=False)


def format_rpc_error(host: str, error: grpc.RpcError) -> str:
    """Return why a call to `host` failed."""
    if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
        return f"{host} missed the deadline"
    if error.code() == grpc.StatusCode.UNAVAILABLE:
        return f"{host} is unreachable: {error.details():.200}"
    return f"{host} failed: {error.details():.300}"


def _read_credentials(keys_directory: Path) -> list[bytes]:
    return [(keys_directory / name).read_bytes() for name in (CA_CERTIFICATE_FILE, KEY_FILE, CERTIFICATE_FILE)]
