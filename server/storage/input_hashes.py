"""Identifies a run's input files and the user's modules by content, so that a project can move but not change."""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, get_args

from pydantic import BaseModel

from ...sim.core.exceptions import InputError
from ...sim.core.settings import ResolvedPath
from ...sim.mobility.traces import list_trace_files
from ..config.relocation import INPUTS_FILE
from .filesystem import LOCK_FILE, write_atomically
from .module_hashes import hash_modules
from .schema import SWEEP_FILE

if TYPE_CHECKING:
    from ..config.scenario import Scenario

TRACE_KEY = "mobility.trace"
Hasher = Callable[[str], str]


class Inputs(TypedDict):
    """SHA-256 digests: of `files` by scenario key, and of `modules` by relative path."""

    files: dict[str, str]
    modules: dict[str, str]


def find_input_paths(settings: Any, prefix: str = "") -> dict[str, str]:
    """Return the path in each `ResolvedPath` field of `settings` that is set, by scenario key, except `modules`."""
    paths: dict[str, str] = {}
    for name, value in settings.items() if isinstance(settings, dict) else settings:
        if isinstance(value, BaseModel | dict):
            paths |= find_input_paths(value, f"{prefix}{name}.")
        elif isinstance(value, str) and isinstance(settings, BaseModel) and prefix + name != "modules":
            field = type(settings).model_fields[name]
            accepts_path = ResolvedPath in get_args(field.annotation) or get_args(ResolvedPath)[1] in field.metadata
            if accepts_path and Path(value).is_absolute():  # it may also name a function
                paths[prefix + name] = value
    return paths


def hash_path(name: str) -> str:
    """Return the SHA-256 of a file, or of a directory's file names and contents; "" if it cannot be read."""
    path = Path(name)
    try:
        if path.is_dir():
            digests = {file.relative_to(path).as_posix(): hash_path(str(file)) for file in _list_data_files(path)}
            return _hash_mapping(digests)
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    except (OSError, ValueError):
        pass
    return ""


def hash_files(scenario: "Scenario", hasher: Hasher = hash_path) -> dict[str, str]:
    """Return the digest of each input by scenario key. A trace's covers exactly the files that its reader opens."""
    paths = find_input_paths(scenario)
    digests = {key: hasher(path) for key, path in paths.items() if key != TRACE_KEY}
    if TRACE_KEY in paths:
        parts = [hasher(str(path)) for path in list_trace_files(scenario.mobility)]
        digests[TRACE_KEY] = "".join(parts) if len(parts) < 2 else hashlib.sha256("".join(parts).encode()).hexdigest()
    return digests


def hash_inputs(scenario: "Scenario") -> Inputs:
    return {"files": hash_files(scenario), "modules": hash_modules(scenario)}


def check_files(stored: Mapping[str, str], current: Mapping[str, str], scenario: "Scenario", directory: Path) -> None:
    """Raise `InputError` if a digest in `current` differs from the one in `stored`, where that is known."""
    for key, path in find_input_paths(scenario).items():
        if stored.get(key) and stored[key] != current[key]:
            raise InputError(
                f"--resume: {key} has changed since {directory} began: {path} has other contents or is missing. "
                "Restore it, or choose an empty directory."
            )


def list_changed_modules(stored: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    return sorted(name for name in {*stored, *current} if stored.get(name) != current.get(name))


def summarize_code(modules: Mapping[str, str], changes: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the keys of `summary.json` that identify the user's code; none for a run without any."""
    if not modules and not changes:
        return {}
    changed_code = [f"{change['module']} from round {change['round']}" for change in changes]
    return {"code_sha256": _hash_mapping(modules), "changed_code": changed_code}


def write_inputs(directory: Path, scenario: "Scenario", inputs: Inputs) -> None:
    """Write `inputs.json`: the digests, and each path both absolute and relative to the run `directory`."""
    paths = {}
    for key, path in (find_input_paths(scenario) | {"modules": scenario.modules}).items():
        with suppress(ValueError):  # on another Windows drive
            relative_path = Path(os.path.relpath(path, directory.resolve())).as_posix()
            paths[key] = {"absolute": path, "relative": relative_path}
    write_atomically(directory / INPUTS_FILE, json.dumps({**inputs, "paths": paths}, indent=2).encode() + b"\n")


def _list_data_files(directory: Path) -> list[Path]:
    """Omit what changes while the data does not: hidden files, code, scenarios, logs, and runs and sweeps."""
    files = []
    for path in directory.iterdir():
        if path.name.startswith(".") or path.name in ("__pycache__", "Thumbs.db", "desktop.ini"):
            continue
        if not path.is_dir():
            files += [path] * (path.suffix not in (".py", ".toml", ".log"))
        elif not any((path / marker).exists() for marker in (LOCK_FILE, SWEEP_FILE, "transfers.csv")):
            files += _list_data_files(path)
    return files


def _hash_mapping(digests: Mapping[str, str]) -> str:
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()
