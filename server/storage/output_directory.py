"""Acquires a directory for a run: one run at a time, and never over other files."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from ...sim.core.exceptions import InputError
from ..config.relocation import SCENARIO_FILE
from ..config.scenario import Scenario
from .filesystem import LOCK_FILE, list_directory, lock_directory
from .input_hashes import find_input_paths

RESUME_HINT = "the last checkpoint is intact, so --resume with this directory as --out can continue the run"


def create_output_directory(parent: Path = Path("runs")) -> Path:
    """Create and return a new directory in `parent`, named after the current time."""
    timestamp = time.strftime("%Y%m%d-%H%M%S")
    for attempt in count():
        try:
            (directory := parent / (f"{timestamp}-{attempt}" if attempt else timestamp)).mkdir(parents=True)
            break
        except FileExistsError:
            if not parent.is_dir():
                raise InputError(f"{parent} is not a directory; choose another with --out") from None
        except OSError as error:
            raise InputError(f"{parent}: {error.strerror}; choose another directory with --out") from None
    return directory


def check_output_directory(directory: Path, scenario: Scenario, resume: bool) -> None:
    """Refuse a directory in which this run would overwrite anything but its own earlier rounds."""
    if not (names := list_directory(directory, SCENARIO_FILE)):
        return
    if not (SCENARIO_FILE in names and ("transfers.csv" in names or (directory / LOCK_FILE).exists())):
        raise InputError(f"--out {directory}: the directory contains other files. Choose a new or empty one.")
    if not resume:
        raise InputError(
            f"--out {directory}: the directory already contains a run. "
            "Pass --resume to continue it, or choose an empty directory."
        )
    check_same_scenario(Scenario.load(directory / SCENARIO_FILE), scenario, directory)


def check_same_scenario(stored: Scenario, requested: Scenario, directory: Path) -> None:
    """Refuse any change but the run's length and memory budget. Input files are identified by content, not path."""
    input_keys = find_input_paths(stored).keys() & find_input_paths(requested).keys()
    for key, stored_value, requested_value in stored.find_differences(requested):
        if key not in ("rounds", "duration_s", "memory_budget_bytes", "modules", *input_keys):
            raise InputError(
                f"--resume: {key} was {stored_value!r} in {directory}, and is now {requested_value!r}; "
                "only rounds, duration_s and memory_budget_bytes may change. "
                "With no scenario named, --resume uses the stored one."
            )


@contextmanager
def acquire_output_directory(directory: Path, scenario: Scenario, resume: bool) -> Iterator[None]:
    check_output_directory(directory, scenario, resume)
    with lock_directory(directory, "run", RESUME_HINT):
        check_output_directory(directory, scenario, resume)  # another run may have started and ended meanwhile
        yield
