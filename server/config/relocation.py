"""Finds the input files of a stored scenario after its project has moved."""

import json
import os
from pathlib import Path
from typing import Any

SCENARIO_FILE = "scenario.toml"
INPUTS_FILE = "inputs.json"


def read_inputs(directory: Path) -> dict[str, Any] | None:
    """Return the contents of a run's `inputs.json`; None if `directory` has none, or it is another program's."""
    try:
        inputs = json.loads((directory / INPUTS_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    return inputs if isinstance(inputs, dict) and {"files", "modules", "paths"} <= inputs.keys() else None


def relocate_inputs(tables: dict[str, Any], directory: Path) -> None:
    """Point the paths in `tables`, the scenario of the run in `directory`, at the files that moved with the run."""
    if not (inputs := read_inputs(directory)):
        return
    for key, stored in inputs["paths"].items():
        *parents, name = key.split(".")
        table: Any = tables
        for parent in parents:
            table = table.get(parent) if isinstance(table, dict) else None
        if not isinstance(table, dict) or table.get(name) != stored["absolute"]:
            continue
        candidate = (directory.resolve() / stored["relative"]).resolve()
        expected_files = [candidate / module for module in inputs["modules"]] if key == "modules" else [candidate]
        if any(map(os.path.exists, expected_files)):
            table[name] = str(candidate)
