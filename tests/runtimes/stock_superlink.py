"""A stock SuperLink in simulation mode. Any local user can submit code to it, so only tests and benchmarks use it."""

import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from motorcade.server.processes.environment import create_offline_environment
from motorcade.server.testbed.superlink import wait_for_port, write_flower_config


@contextmanager
def start_superlink():
    """Yield the environment in which `flwr` finds it."""
    home = Path(tempfile.mkdtemp(prefix="mc-"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    environment = create_offline_environment(home) | write_flower_config(
        home, {"address": f"127.0.0.1:{port}", "insecure": True}
    )
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = [sys.executable, "-P", "-m", "motorcade.server.processes.supervisor", home]
    command += ["flower-superlink", "--insecure", "--simulation", "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, env=environment
    ):
        deadline_s = time.monotonic() + 120
        assert wait_for_port("127.0.0.1", port, lambda: time.monotonic() > deadline_s), "the SuperLink did not start"
        yield environment
