"""The server's container: it runs one scenario, logs a line for each round, and then stops the other hosts."""

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc

from ...hierarchy.transport.connections import ChannelPool
from ...hierarchy.transport.node_pb2 import StopRequest
from ...sim.core.exceptions import InputError
from ..config.relocation import SCENARIO_FILE
from ..config.scenario import Scenario
from ..processes.logs import LOG_FILE
from ..report.terminal import print_run_summary
from ..runner.run_monitor import follow_run, write_run_config
from ..runner.single_run import run
from ..storage.filesystem import LOCK_FILE
from ..storage.output_directory import create_output_directory
from .engine import ContainerEngine
from .node import HostServer
from .settings import ContainerSettings
from .superlink import start_process, start_superlink, write_project

FLOWER_COMPONENTS = {"serverapp": "motorcade.server.app:app", "clientapp": "motorcade.client.app:app"}
STARTUP_TIMEOUT_S = 60
"""If the run ends before its first round, how long the server tries to stop containers that are still starting."""


def run_coordinator(
    node: HostServer, hosts: list[str], source: str, overrides: list[str], runtime: str,
    environment: Mapping[str, str], runs_directory: Path,
) -> None:  # fmt: skip
    """Run the scenario `source` with `overrides`, both from the compose file. `environment` takes precedence."""
    start_s = time.monotonic()
    output_directory = None
    last_round_s = None

    def log_round(server_round: int, line: str) -> None:
        nonlocal last_round_s
        previous_s, last_round_s = last_round_s, time.monotonic()
        _log(line + (f"; took {last_round_s - previous_s:.3f} s" if previous_s else ""))

    try:
        settings = ContainerSettings.from_environment(environment)
        if not os.access(".", os.R_OK | os.X_OK):
            raise InputError("the server does not run as root, and cannot read this directory: chmod a+rx .")
        if settings.resume:
            output_directory = runs_directory / Path(settings.resume.replace("\\", "/")).name
            if not (output_directory / SCENARIO_FILE).is_file():
                raise InputError(f"MOTORCADE_RESUME: there is no run in {output_directory}")
            source, overrides = str(output_directory / SCENARIO_FILE), []
        scenario = Scenario.load(settings.scenario.replace("\\", "/") or source, overrides + settings.overrides)
        path = output_directory = output_directory or create_output_directory(runs_directory)
        _log(f"run directory: {path}")
        if runtime == "superlink":
            with start_superlink(node, hosts, settings.wait_s) as flower:
                summary = run_on_superlink(*flower, scenario, path, bool(settings.resume), len(hosts), log_round)
        else:
            node.listen()
            summary = run(
                scenario, path, resume=bool(settings.resume), watch=log_round,
                engine=lambda federation: ContainerEngine(federation, node, hosts, settings, path, _log),
            )  # fmt: skip
        print_run_summary(summary)
    finally:
        if output_directory and not (output_directory / SCENARIO_FILE).exists():
            with suppress(OSError):
                (output_directory / LOCK_FILE).unlink(missing_ok=True)
                output_directory.rmdir()
        _stop_hosts(node, hosts, start_s + STARTUP_TIMEOUT_S * (last_round_s is None))


def run_on_superlink(
    home: Path, environment: dict[str, str], scenario: Scenario, output_directory: Path, resume: bool,
    node_count: int, on_round: Callable[[int, str], None],
) -> dict[str, Any]:  # fmt: skip
    """Run `scenario` with `flwr run`, and return its summary."""
    run_config = write_run_config(home, scenario, output_directory, resume, node_count)
    project = write_project(home, FLOWER_COMPONENTS, run_config)
    with (
        (home / LOG_FILE).open("ab") as log,
        start_process(["flwr", "run", str(project), "--stream"], env=environment, stdout=log, stderr=log) as flwr,
    ):
        return follow_run(home, output_directory, lambda: flwr.poll() is not None, on_round)


def _stop_hosts(node: HostServer, hosts: list[str], deadline_s: float) -> None:
    channel_pool = ChannelPool(node.keys_directory, 5, node.get_address)

    def stop_host(host: str) -> None:
        while True:
            with suppress(grpc.RpcError):
                return channel_pool.call_host(host, lambda stub: stub.Stop(StopRequest(), timeout=10))
            if time.monotonic() > deadline_s:
                return _log(f"{host} did not answer the request to stop; `docker compose down` removes it")
            time.sleep(0.5)

    with ThreadPoolExecutor(len(hosts) or 1) as threads:
        list(threads.map(stop_host, hosts))


def _log(line: str) -> None:
    print(line + "\n", end="", flush=True)  # one write, so that lines of several threads do not interleave
