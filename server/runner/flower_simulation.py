"""`--engine flower`: a scenario on Flower's simulation runtime, in a supervised process.

No SuperLink is started: its Control API has no authentication, so any local user could submit code to its port.
"""

import json
import site
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ...client.app import REAL_HOME_VARIABLE
from ...sim.core.exceptions import InputError
from ..federation.scheduler import Federation
from ..processes.environment import create_offline_environment
from ..processes.logs import EVENTS_FILE_VARIABLE, LOG_FILE
from ..processes.supervisor import EXIT_MARKER
from ..processes.worker_pool import THREAD_COUNT_VARIABLES
from ..storage.output_directory import create_output_directory
from .run_monitor import follow_run, write_run_config


def run_flower_simulation(
    federation: Federation, out: str | Path | None, resume: bool, workers: int,
    watch: Callable[[int, str], None], report: bool = True,
) -> dict[str, Any]:  # fmt: skip
    """Run the scenario of `federation` on `workers` simulated SuperNodes, and return its summary.

    `out`, `resume`, `watch` and `report` are as for `run`.
    """
    if not find_spec("ray"):
        raise InputError("--engine flower needs the simulation extra: pip install 'motorcade[simulation]'")
    workers = min(workers, len(federation.learners))
    output_directory = create_output_directory() if out is None else Path(out)
    # Ray's sockets go here. Their paths are limited to 103 bytes, and macOS's own temporary directory takes 49.
    home = Path(tempfile.mkdtemp(prefix="mc-", dir="/tmp" if sys.platform == "darwin" else None))
    config = write_run_config(home, federation.scenario, output_directory, resume, workers) | {"report": report}
    environment = create_offline_environment(home) | {
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONUNBUFFERED": "1",
        REAL_HOME_VARIABLE: str(Path.home()),
        EVENTS_FILE_VARIABLE: str(home / "news"),
        "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",  # an actor reserves no GPU, and then sees all that this process does
    }
    # Ray gives each actor one thread, unless it inherits another count.
    environment |= dict.fromkeys(environment.keys() & THREAD_COUNT_VARIABLES, "1")
    python = [sys.executable, "-P", "-m"]
    command = [
        *python,
        "motorcade.server.processes.supervisor",
        str(home),
        *python,
        f"{__package__}.ray_driver",
        json.dumps(config),
    ]
    with (
        (home / LOG_FILE).open("ab") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment, start_new_session=True
        ),
    ):
        return follow_run(home, output_directory, (home / EXIT_MARKER).exists, watch)
