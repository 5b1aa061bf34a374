"""Following a ServerApp in another process, through the files in a temporary home directory."""

import json
import sys
import time
from collections.abc import Callable
from math import inf
from pathlib import Path
from typing import IO, Any

from ...client.runtime.watchdog import WARNING_PREFIX
from ...sim.core.exceptions import InputError, RunError
from ..config.relocation import SCENARIO_FILE
from ..config.scenario import Scenario
from ..processes.logs import LOG_FILE, read_log_tail
from ..storage.output_directory import RESUME_HINT

START_TIMEOUT_S = 300
"""A SuperLink whose executor has died accepts a run and never starts it."""


def write_run_config(home: Path, scenario: Scenario, path: Path, resume: bool, node_count: int) -> dict[str, Any]:
    """Write `scenario` and an empty events file to `home`, and return the ServerApp's run config."""
    (home / SCENARIO_FILE).write_text(scenario.to_toml(), encoding="utf-8")
    (home / "news").touch()
    return {"scenario": str(home / SCENARIO_FILE), "out": str(path.resolve()), "resume": resume, "nodes": node_count}


def follow_run(
    home: Path, path: Path, has_exited: Callable[[], bool], watch: Callable[[int, str], None]
) -> dict[str, Any]:
    """Return the summary of the run in `path`, or raise its error. `LOG_FILE` is copied from `home` to `path`."""
    log = home / LOG_FILE
    owns_directory = True
    try:
        with (home / "news").open("rb") as events, log.open("rb") as output:
            return _read_events(events, output, log, has_exited, watch) | {"folder": str(path)}
    except InputError:
        owns_directory = False  # it may be another run's
        raise
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(f"{path}: stopped; {RESUME_HINT}")
        raise
    finally:
        if owns_directory and (path / "transfers.csv").exists():
            (path / LOG_FILE).write_bytes(log.read_bytes())


def _read_events(
    events: IO[bytes], output: IO[bytes], log: Path, has_exited: Callable[[], bool], watch: Callable[[int, str], None]
) -> dict[str, Any]:
    deadline_s = time.monotonic() + START_TIMEOUT_S
    while True:
        exited = has_exited()
        for line in _read_complete_lines(output):
            if WARNING_PREFIX in line:
                print(line[line.index(WARNING_PREFIX) :], file=sys.stderr, flush=True)
        for event_type, content in map(json.loads, _read_complete_lines(events)):
            if event_type == "summary":
                return content
            if event_type == "start":
                deadline_s = inf
            elif event_type == "round":
                watch(*content)
            else:
                raise (InputError if event_type == "InputError" else RunError)(content)
        if exited:
            raise RunError(f"Flower ended before the run did:\n{read_log_tail(log)}")
        if time.monotonic() > deadline_s:
            logs = "\n".join(map(read_log_tail, sorted(log.parent.glob("*.log"))))
            raise RunError(f"Flower did not start the run in {START_TIMEOUT_S} s:\n{logs}")
        time.sleep(0.05)


def _read_complete_lines(file: IO[bytes]) -> list[str]:
    """Return the new lines of a growing `file`, and leave an unfinished one for the next call."""
    *lines, unfinished = file.read().split(b"\n")
    file.seek(-len(unfinished), 1)
    return [line.decode(errors="replace") for line in lines]
