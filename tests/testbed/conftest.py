"""Compose projects on a real Docker engine."""

import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

docker = pytest.importorskip("docker")
OWNER_UID = os.getuid() or 1234 if hasattr(os, "getuid") else None
"""Of a project's directory: the user who runs the tests, unless that is root."""


@pytest.fixture(scope="session")
def docker_client(root):
    try:
        client = docker.from_env(timeout=300)
        client.ping()
        subprocess.run(["docker", "compose", "version"], check=True, capture_output=True)
    except (docker.errors.DockerException, OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"no Docker engine with `docker compose`: {error}")
    yield client
    client.close()


class ComposeProject:
    def __init__(self, client, directory):
        self.client = client
        self.directory = directory
        self.name = f"motorcade-test-{secrets.token_hex(4)}"

    def write_compose_file(self, *arguments):
        shutil.copytree(Path(__file__).with_name("study"), self.directory, dirs_exist_ok=True)
        command = [sys.executable, "-B", "-c", "from motorcade.server.cli import app; app()", "compose", *arguments]
        (self.directory / "compose.yml").write_bytes(subprocess.check_output(command, cwd=self.directory))

    def run_compose(self, *arguments, **settings):
        """The default timeouts are long, since the machine may be busy."""
        environment = {key: value for key, value in os.environ.items() if not key.startswith("MOTORCADE_")}
        settings = {"silence_s": 60, "wait_s": 600} | settings
        environment |= {f"MOTORCADE_{key.upper()}": str(value) for key, value in settings.items()}
        result = subprocess.run(
            ["docker", "compose", "--project-name", self.name, *arguments], cwd=self.directory, timeout=1200,
            env=environment, capture_output=True, text=True,
        )  # fmt: skip
        assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
        containers = self.client.containers.list(True, filters={"label": f"com.docker.compose.project={self.name}"})
        self.containers = {container.labels["com.docker.compose.service"]: container for container in containers}

    def read_log(self, service="server"):
        return self.containers[service].logs().decode()

    def wait_until(self, condition):
        """Return the first true result of `condition`. Fails if the server exits first."""
        server, deadline_s = self.containers["server"], time.monotonic() + 600
        while not (result := condition()):
            server.reload()
            assert server.status == "running" and time.monotonic() < deadline_s, self.read_log()
            time.sleep(0.1)
        return result

    def wait_for_exit(self):
        """Return the newest run directory, once every container has exited with status 0."""
        for name in sorted(self.containers, key=lambda name: name != "server"):
            status = self.containers[name].wait(timeout=900 if name == "server" else 60)["StatusCode"]
            assert status == 0, self.read_log(name)
        return max((self.directory / "runs").iterdir())


@pytest.fixture
def project(docker_client, tmp_path):
    (directory := tmp_path / "my $study").mkdir()
    if OWNER_UID:
        os.chown(directory, OWNER_UID, -1)
    yield (project := ComposeProject(docker_client, directory))
    project.run_compose("down", "--volumes", "--timeout", "1")
