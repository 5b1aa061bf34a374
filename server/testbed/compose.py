"""The compose file for a scenario."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ...hierarchy.transport.connections import PORT
from ...sim.core.exceptions import InputError, format_unknown_name
from ...sim.sites.table import RSU, UAV
from ..config.scenario import Scenario
from ..federation.scheduler import Federation
from ..processes.environment import OFFLINE_ENVIRONMENT
from .placement import KEYS_DIRECTORY, SERVER_HOST, get_host_role
from .settings import VARIABLE_PREFIX, ContainerSettings

CHECKOUT_DIRECTORY = Path(__file__).resolve().parents[2]
RUNTIMES = {"hops": 16, "superlink": 4}
"""By runtime, the default limit on the containers of one role."""
MAX_CONTAINERS = 250
"""Of one role. A Linux bridge has 1,023 ports."""
PATH_KEYS = ("trace", "file", "graphs", "weights", "data")

COMPOSE_TEMPLATE = """\
# Printed by `motorcade compose`. Start it with `docker compose up` in the directory where it was printed.
# Settings come from the environment or from .env: see docs/testbed.md.

x-container: &container
  image: ${{MOTORCADE_IMAGE:-motorcade}}
  pull_policy: never
  working_dir: {directory}
  read_only: true
  tmpfs: ["/scratch:mode=1777,exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-environment: &environment
{flower_environment}

x-node: &node
  <<: *container
  environment: *environment
  dns: 127.0.0.1 # so that no external server is asked for the name of a stopped container
  dns_search: .
  depends_on:
    setup: {{condition: service_completed_successfully}}
  healthcheck:
    test: [CMD, bash, -c, ": </dev/tcp/127.0.0.1/{port}"]
    interval: 10s
    start_period: 2m

x-files:
{files}

networks:
  default:
    internal: true
    driver_opts:
      com.docker.network.bridge.inhibit_ipv4: "true" # nor can the host reach a container

services:
  # Creates the keys, gives ./runs to the owner of this directory, and exits.
  setup:
    <<: *container
    image: motorcade{build}
    command: [setup]
    user: root
    cap_add: [CHOWN, DAC_OVERRIDE, FOWNER]
    network_mode: none
    volumes:
      - *files0
      - &runs {runs}
{all_keys}

  server:
    <<: *node
    command: {command}
    user: root # until it has read the owner of this directory; it then runs as that user
    cap_add: [SETUID, SETGID]
    environment:
      <<: *environment
{options}
    volumes: [{shared_mounts}, *runs, "server:{keys}:ro"]

{nodes}

volumes:
{volumes}
"""
NODE_TEMPLATE = '  {0}: {{<<: *node, command: {1}, volumes: [{2}, "{0}:{3}:ro"]{4}}}'
GPU_RESERVATION = (
    ", deploy: {resources: {reservations: {devices: [{driver: nvidia, count: all, capabilities: [gpu]}]}}}"
)


def build_compose_file(
    source: str | None, overrides: list[str], runtime: str, containers: int | None, gpu: bool = False
) -> str:
    """Return the YAML text. `containers` limits each role, and `gpu` is for the vehicles'.

    Paths are relative to the current directory.
    """
    if (runtime := runtime.lower()) not in RUNTIMES:
        raise InputError(f"--runtime: {format_unknown_name('runtime', runtime, RUNTIMES)}")
    if not 1 <= (max_count := RUNTIMES[runtime] if containers is None else containers) <= MAX_CONTAINERS:
        raise InputError(f"--containers: it must be from 1 to {MAX_CONTAINERS}, and is {max_count}")
    scenario = Scenario.load(source := source or "testbed", overrides)
    federation = Federation(scenario)
    tiers = federation.world.sites.tier.tolist()
    counts = {"uav": tiers.count(UAV), "rsu": tiers.count(RSU), "vehicle": federation.vehicle_count}
    if runtime == "superlink":
        counts = {"vehicle": len(federation.learners)}
    hosts = [f"{role}{i}" for role, count in counts.items() for i in range(min(count, max_count))]

    current_directory = Path.cwd()
    paths = list(map(Path, _find_paths(scenario)))
    if Path(source).is_file():
        paths.append(Path(source).resolve().parent)
        source = _get_container_path(Path(source).resolve())
    # The user's files keep their own paths, so that what a scenario names is found however it is written.
    mounts = {
        path: _get_container_path(path)
        for path in _remove_nested_paths([current_directory, Path(scenario.modules), *paths])
    }
    mounts = (
        {current_directory: _get_container_path(current_directory)} | mounts
        if paths or len(mounts) > 1
        else {current_directory: "/project"}
    )
    shared_mounts = ", ".join(f"*files{i}" for i in range(len(mounts)))
    flags = [f"--runtime={runtime}"] if runtime != "hops" else []
    command = [
        SERVER_HOST,
        *flags,
        f"--scenario={source}",
        *(f"--set={override}" for override in overrides),
        "--hosts",
        *hosts,
    ]

    def format_node(host: str) -> str:
        reservation = GPU_RESERVATION if gpu and get_host_role(host) == "vehicle" else ""
        node_command = _format_yaml([host, *flags])
        return NODE_TEMPLATE.format(host, node_command, shared_mounts, KEYS_DIRECTORY.as_posix(), reservation)

    return COMPOSE_TEMPLATE.format(
        directory=_format_yaml(mounts[current_directory]),
        flower_environment="\n".join(
            f"  {key}: {_format_yaml(value)}" for key, value in OFFLINE_ENVIRONMENT.items() if "FLWR" in key
        ),
        port=PORT,
        files="\n".join(
            f"  - &files{i} {_format_mount(*mount, read_only=True)}" for i, mount in enumerate(mounts.items())
        ),
        build=f"\n    build: {_format_yaml(_get_relative_path(CHECKOUT_DIRECTORY))}"
        if (CHECKOUT_DIRECTORY / "Dockerfile").is_file()
        else "",
        runs=_format_mount(
            current_directory / "runs", f"{mounts[current_directory]}/runs", bind={"create_host_path": True}
        ),
        all_keys="\n".join(f"      - {host}:{KEYS_DIRECTORY.as_posix()}/{host}" for host in (SERVER_HOST, *hosts)),
        command=_format_yaml(command),
        options="\n".join(
            f"      {VARIABLE_PREFIX}{key}: ${{{VARIABLE_PREFIX}{key}:-}}"
            for key in map(str.upper, ContainerSettings.model_fields)
        ),
        shared_mounts=shared_mounts,
        keys=KEYS_DIRECTORY.as_posix(),
        nodes="\n".join(map(format_node, hosts)),
        volumes="\n".join(f"  {host}:" for host in (SERVER_HOST, *hosts)),
    )


def _find_paths(settings: Any) -> Iterator[str]:
    """Yield the files and directories that a scenario names."""
    for key, value in dict(settings).items():
        if isinstance(settings, BaseModel) and key in PATH_KEYS and isinstance(value, str):
            yield value
        elif isinstance(value, BaseModel) or key == "services":
            yield from _find_paths(value)


def _remove_nested_paths(paths: list[Path]) -> list[Path]:
    return sorted({path for path in paths if set(path.parents).isdisjoint(paths)})


def _get_container_path(path: Path) -> str:
    """Return where `path` is mounted. A Windows drive becomes a directory."""
    return "/" + path.as_posix().replace(":/", "/", bool(path.drive)).lstrip("/")


def _get_relative_path(path: Path) -> str:
    if path.anchor != Path.cwd().anchor:
        return path.as_posix()
    relative = Path(os.path.relpath(path)).as_posix()
    return relative if relative.partition("/")[0] in (".", "..") else f"./{relative}"


def _format_mount(path: Path, target: str, **options: Any) -> str:
    return _format_yaml({"type": "bind", "source": _get_relative_path(path), "target": target} | options)


def _format_yaml(value: Any) -> str:
    """JSON is YAML, and Compose reads `$$` as a dollar sign."""
    text = json.dumps(value, ensure_ascii=False).replace("$", "$$")
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)
