"""One job of a sweep, and the worker process that runs jobs. Jobs and events are JSON."""

import json
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...sim.core.exceptions import InputError, RunError, format_error
from ..processes.worker_pool import serve_requests

Job = dict[str, str]
"""A "scenario" as JSON, and its "output_directory". Without a directory the scenario is only validated, as a stored
run if the job has a "checkpoint"."""
WorkerEvent = dict[str, Any]
"""A completed "round" with its "line", or the final event: an "error", which is empty on success."""


def run_job(job: Job, emit_event: Callable[[WorkerEvent], None] = lambda event: None) -> WorkerEvent:
    """Run or validate `job`, call `emit_event` after each round, and return the final event."""
    from ..config.scenario import Scenario
    from ..federation.scheduler import Federation
    from ..runner.simulation import check_privacy
    from ..runner.single_run import run

    output_directory = job.get("output_directory")
    if output_directory and not Path(output_directory).parent.is_dir():
        parent = Path(output_directory).parent
        return {"error": f"its worker cannot access {parent}; --out must be on a disk that all nodes share"}
    scenario = Scenario.model_validate_json(job["scenario"])
    try:
        with (
            _redirect_output(Path(f"{output_directory}.log" if output_directory else os.devnull)),
            _isolate_modules(Path(scenario.modules)),
        ):
            if output_directory:
                run(
                    scenario,
                    output_directory,
                    resume=True,
                    report=False,
                    watch=lambda server_round, line: emit_event({"round": server_round, "line": line}),
                )
            else:
                check_privacy(Federation(scenario), is_stored=bool(job.get("checkpoint")))
    except (Exception, SystemExit) as error:
        is_expected = isinstance(error, InputError | RunError)
        return {"error": str(error) if is_expected else format_error(error), "input": isinstance(error, InputError)}
    return {"error": ""}


@contextmanager
def _redirect_output(path: Path) -> Iterator[None]:
    """Redirect standard output and error to `path`, so that apps do not corrupt the progress bar."""
    saved_fds = {fd: os.dup(fd) for fd in (1, 2)}
    try:
        with path.open("ab") as log:
            for fd in saved_fds:
                os.dup2(log.fileno(), fd)
        yield
    except BaseException:
        traceback.print_exc()
        raise
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        for fd, saved_fd in saved_fds.items():
            os.dup2(saved_fd, fd)
            os.close(saved_fd)
        if path.is_file() and not path.stat().st_size:
            path.unlink()


@contextmanager
def _isolate_modules(module_directory: Path) -> Iterator[None]:
    """Unload the user's modules on exit, so that an app's globals do not leak into the next run."""
    initial_modules = set(sys.modules)
    initial_path = list(sys.path)
    try:
        yield
    finally:
        imported_modules = set(sys.modules) - initial_modules
        user_packages = {name for name in imported_modules if "." not in name and _is_module_in(module_directory, name)}
        for name in imported_modules:
            if name.partition(".")[0] in user_packages:
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry in initial_path or entry != str(module_directory)]


def _is_module_in(module_directory: Path, name: str) -> bool:
    spec = getattr(sys.modules[name], "__spec__", None)
    locations = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
    return any(location and Path(location).parent == module_directory for location in locations)


def _encode_event(event: WorkerEvent) -> bytes:
    return json.dumps(event).encode()


if __name__ == "__main__":
    serve_requests(
        lambda job, emit_event: _encode_event(run_job(json.loads(job), lambda event: emit_event(_encode_event(event))))
    )
