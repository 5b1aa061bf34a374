"""A SuperLink and SuperNodes on loopback, with TLS and node keys. One SuperNode is killed while it trains."""

import datetime
import ipaddress
import json
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from motorcade.server.processes.environment import create_offline_environment

(home := Path("home").resolve()).mkdir()
environment = create_offline_environment(home)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start_process(command):
    return subprocess.Popen(command.split(), env=environment)


def kill_process_tree(process):
    for member in process.children(recursive=True)[::-1] + [process] * (process != psutil.Process()):
        with suppress(psutil.Error):
            member.kill()


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_listening():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


key = ec.generate_private_key(ec.SECP256R1())
now = datetime.datetime.now(datetime.UTC)
name = x509.Name.from_rfc4514_string("CN=superlink")
day = datetime.timedelta(1)
certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).add_extension(
    x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False
)
Path("link.pem").write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM))
Path("link.key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
for node in range(3):
    key = ec.generate_private_key(ec.SECP384R1())
    Path(f"node{node}").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()))
    Path(f"node{node}.pub").write_bytes(key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH))

port = find_free_port()
(home / "config.toml").write_text(
    f'[superlink]\ndefault = "own"\n[superlink.own]\naddress = "127.0.0.1:{port}"\n'
    f'root-certificates = "{Path("link.pem").resolve()}"\n'
)
try:
    start_process(
        f"flower-superlink --port {port} --enable-supernode-auth --ssl-ca-certfile link.pem --ssl-certfile link.pem --ssl-keyfile link.key"
    )
    wait_until(is_listening)
    assert [start_process(f"flwr supernode register node{node}.pub").wait() for node in range(2)] == [0, 0]
    nodes = [
        start_process(
            f"flower-supernode --superlink 127.0.0.1:{port} --root-certificates link.pem --port {find_free_port()} "
            f"--auth-supernode-private-key node{node} --node-config partition-id={node}"
        )
        for node in range(3)
    ]
    rejected = nodes[2].wait(120) != 0
    Path("config.toml").write_text('scenario = "city.toml"\nout = "deployed"\nnodes = 2\ntimeout-s = 40')
    start_process(f"flwr run {Path(__file__).parents[2]} --run-config config.toml")
    wait_until(Path("flag").exists)
    kill_process_tree(psutil.Process(nodes[1].pid))
    wait_until(Path("deployed/summary.json").exists)
finally:
    kill_process_tree(psutil.Process())
print("\n" + json.dumps({"unregistered_node_rejected": rejected}))
