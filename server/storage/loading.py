"""Runs and sweeps as tables of NumPy columns, which `pandas.DataFrame` takes as they are."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...sim.core.exceptions import InputError
from .export import unescape_cell
from .reader import StoredRun, read_json, read_run, read_stored_rows, translate_read_errors
from .schema import SWEEP_FILE, TABLE_COLUMNS

Table = dict[str, NDArray[Any]]
"""By column: integers, floats with NaN for an empty cell, or strings."""
TEXT_COLUMNS = {
    "service", "vehicle", "head", "source", "target", "source_tier", "target_tier", "aggregator", "last_tier",
    "outcome", "reason", "step", "direction", "site", "tier", "name", "arm", "code_sha256", "notes", "error",
}  # fmt: skip
"""Strings even where every cell looks like a number, as vehicles' names may."""


class RunData:
    """A run directory of any format, finished or not. Each table is read on first use."""

    def __init__(self, run: StoredRun) -> None:
        self.directory = run.directory
        self.scenario = run.scenario
        self.summary = run.summary
        """Empty until the run has finished."""
        self._run = run

    @cached_property
    def rounds(self) -> Table:
        return build_table(read_stored_rows(self.directory, "rounds"))

    @cached_property
    def sites(self) -> Table:
        return build_table(read_stored_rows(self.directory, "sites"))

    @cached_property
    def updates(self) -> Table:
        return self._read_table("updates")

    @cached_property
    def transfers(self) -> Table:
        return self._read_table("transfers")

    @cached_property
    def vehicles(self) -> Table:
        return self._read_table("vehicles")

    @cached_property
    def positions(self) -> Table:
        return self._read_table("positions")

    def _read_table(self, table: str) -> Table:
        names = TABLE_COLUMNS[table]
        columns = list(zip(*self._run.read_table(table, *names), strict=True)) or [()] * len(names)
        return {name: _parse_column(name, cells) for name, cells in zip(names, columns, strict=True)}


@dataclass(frozen=True)
class SweepData:
    results: Table
    """`results.csv`, with a row for each run."""
    runs: dict[tuple[str, int], RunData]
    """The finished runs, by arm and seed."""

    @cached_property
    def rounds(self) -> Table:
        """The `rounds.csv` of every finished run, with the columns `arm` and `seed` in front."""
        return build_table(
            {"arm": arm, "seed": str(seed)} | row
            for (arm, seed), run in self.runs.items()
            for row in read_stored_rows(run.directory, "rounds")
        )


def load_run(directory: str | Path) -> RunData:
    """Open the run in `directory`. Raises `InputError` if there is none."""
    return RunData(read_run(Path(directory)))


def load_sweep(directory: str | Path) -> SweepData:
    """Open the sweep in `directory`. Raises `InputError` if there is none."""
    directory = Path(directory)
    if not (manifest := read_json(directory / SWEEP_FILE)):
        raise InputError(f"{directory}: it has no {SWEEP_FILE}; pass the directory that the sweep's --out was given")
    results = list(read_stored_rows(directory, "results"))
    with translate_read_errors(directory / SWEEP_FILE):
        arm_directories = {arm["name"]: directory / arm["folder"] for arm in manifest["arms"]}
        finished = [(unescape_cell(row["arm"]), int(row["seed"])) for row in results if row["status"] == "finished"]
        runs = {(arm, seed): load_run(arm_directories[arm] / f"seed-{seed}") for arm, seed in finished}
    return SweepData(results=build_table(results), runs=runs)


def build_table(rows: Iterable[Mapping[str, str]]) -> Table:
    """Return `rows` of stored cells by column. A row that lacks a column has an empty cell in it."""
    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    return {unescape_cell(name): _parse_column(name, [row.get(name, "") for row in rows]) for name in names}


def _parse_column(name: str, cells: Iterable[str]) -> NDArray[Any]:
    cells = list(cells)
    if name not in TEXT_COLUMNS:
        for dtype, values in ((np.int64, cells), (np.float64, [cell or "nan" for cell in cells])):
            try:
                return np.array(values, dtype)
            except (ValueError, OverflowError):
                continue
    return np.array([unescape_cell(cell) for cell in cells], object)
