"""`--runtime superlink`: Flower's stock SuperLink in the server's container, and a SuperNode in each other.

The SuperLink has TLS, and accepts only the SuperNodes whose keys the server has registered.
"""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tomli_w
from cryptography.hazmat.primitives import serialization

from ...hierarchy.transport.connections import CA_CERTIFICATE_FILE, CERTIFICATE_FILE, KEY_FILE, PORT
from ...sim.core.exceptions import RunError
from ..processes.logs import EVENTS_FILE_VARIABLE, read_log_tail
from .node import HostServer
from .placement import SERVER_HOST

SUPERLINK_ADDRESS = f"{SERVER_HOST}:8000"


@contextmanager
def start_superlink(node: HostServer, hosts: list[str], wait_s: float) -> Iterator[tuple[Path, dict[str, str]]]:
    """Yield its home directory, and the environment for `flwr`. `node` listens once `hosts` are registered."""
    home = Path(tempfile.mkdtemp())
    keys = node.keys_directory
    environment = os.environ | write_flower_config(
        home, {"address": SUPERLINK_ADDRESS, "root-certificates": str(keys / CA_CERTIFICATE_FILE)}
    )
    command = [
        "flower-superlink", "--host=0.0.0.0", "--enable-supernode-auth", f"--ssl-keyfile={keys / KEY_FILE}",
        f"--ssl-certfile={keys / CERTIFICATE_FILE}", f"--ssl-ca-certfile={keys / CA_CERTIFICATE_FILE}",
    ]  # fmt: skip
    deadline_s = time.monotonic() + wait_s
    log = home / "superlink.log"
    with log.open("wb") as output, start_process(command, env=environment, stdout=output, stderr=output) as process:
        if not wait_for_port(SERVER_HOST, 8000, lambda: process.poll() is not None or time.monotonic() > deadline_s):
            raise RunError(f"Flower's SuperLink did not start:\n{read_log_tail(log)}")
        for host in hosts:
            register = ["flwr", "supernode", "register", str(keys / f"{host}.pub")]
            if (result := subprocess.run(register, env=environment, capture_output=True, text=True)).returncode:
                raise RunError(f"the SuperLink did not register {host}: {result.stdout}{result.stderr}")
        node.listen()
        yield home, environment


def write_project(home: Path, components: dict[str, str], config: dict[str, Any]) -> Path:
    """Write a Flower project under `home` for an installed app, which has no code to bundle. Returns its directory."""
    (project := home / "motorcade-run").mkdir()
    app = {"publisher": "motorcade", "components": components, "config": config}
    metadata = {"name": project.name, "version": "1.0.0", "description": "A run", "license": "Apache-2.0"}
    (project / "pyproject.toml").write_text(
        tomli_w.dumps({"project": metadata, "tool": {"flwr": {"app": app}}}), encoding="utf-8"
    )
    return project


def run_supernode(node: HostServer) -> None:
    """Run a SuperNode until `node` is stopped. It waits for the server, since an unregistered SuperNode exits."""
    if not wait_for_port(SERVER_HOST, PORT, node.stopped.is_set):
        return
    key = serialization.load_pem_private_key((node.keys_directory / KEY_FILE).read_bytes(), None)
    key_format = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    (path := Path(tempfile.mkdtemp()) / "key").write_bytes(key.private_bytes(*key_format))
    command = [
        "flower-supernode", f"--superlink={SUPERLINK_ADDRESS}",
        f"--root-certificates={node.keys_directory / CA_CERTIFICATE_FILE}",
        f"--auth-supernode-private-key={path}", f"--node-config=partition-id={node.host.removeprefix('vehicle')}",
    ]  # fmt: skip
    with start_process(command, env=os.environ | {"FLWR_LOG_LEVEL": "ERROR"}) as process:
        while not node.stopped.wait(1):
            if process.poll():
                raise RunError(f"the SuperNode ended with status {process.returncode}")


def wait_for_port(host: str, port: int, should_stop: Callable[[], bool]) -> bool:
    """Return True once `host` accepts a connection on `port`, or False once `should_stop` returns True."""
    while not should_stop():
        try:
            socket.create_connection((host, port), timeout=1).close()
            return True
        except OSError:
            time.sleep(0.05)
    return False


def write_flower_config(home: Path, connection: dict[str, Any]) -> dict[str, str]:
    """Make `connection` the default SuperLink of the directory `home`. Returns the environment for `flwr`."""
    (home / "config.toml").write_text(tomli_w.dumps({"superlink": {"default": "own", "own": connection}}))
    return {"FLWR_HOME": str(home), EVENTS_FILE_VARIABLE: str(home / "news")}


@contextmanager
def start_process(command: list[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Run `command`, and kill it on exit. Its own children end with the container."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, **options) as process:
        try:
            yield process
        finally:
            process.kill()
