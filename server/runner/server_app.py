"""The body of the ServerApp, shared by `flwr run` and `--engine flower`."""

import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...client.app import restore_home_directory
from ...sim.core.exceptions import InputError, RunError
from ...sim.core.failures import stop_on_fatal_error
from ..config.scenario import Scenario
from ..engines.local import LocalEngine
from ..engines.supernodes import SuperNodes
from ..processes.logs import EVENTS_FILE_VARIABLE
from ..report.terminal import print_run_summary
from .single_run import run


def run_server_app(config: dict[str, Any], connect_nodes: Callable[[], SuperNodes]) -> None:
    """Run the scenario of the run config `config` on the SuperNodes that `connect_nodes` returns."""
    _emit_event("start", None)
    try:
        with stop_on_fatal_error():
            scenario = Scenario.load(config["scenario"], shlex.split(config.get("set", "")))
            nodes = connect_nodes()
            restore_home_directory()
            summary = run(
                scenario,
                config.get("out") or None,
                engine=lambda federation: LocalEngine(
                    federation.aggregation_config,
                    nodes.assign_vehicles(federation.scenario.model_dump_json(), federation.learners),
                ),
                resume=config.get("resume", False),
                report=config.get("report", True),
                watch=_report_round,
            )
    except (InputError, RunError) as error:
        _emit_event(type(error).__name__, str(error))
        raise
    print_run_summary(summary | {"folder": Path(summary["folder"]).resolve()})
    _emit_event("summary", summary)


def _report_round(server_round: int, line: str) -> None:
    print(line, flush=True)
    _emit_event("round", [server_round, line])


def _emit_event(event_type: str, content: Any) -> None:
    """Append an event to the file that `follow_run` reads, if Motorcade started this run."""
    if path := os.environ.get(EVENTS_FILE_VARIABLE):
        with Path(path).open("a") as file:
            file.write(json.dumps([event_type, content]) + "\n")
