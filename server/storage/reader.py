"""Reads a run directory, which may be unfinished or of an earlier format. Long tables are streamed."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ...sim.core.arrays import Floats
from ...sim.core.exceptions import InputError
from ..config.relocation import SCENARIO_FILE
from ..config.toml_io import read_toml
from .export import unescape_cell
from .schema import LAST_FIXED_COLUMN, SUMMARY_FILE, sort_metrics
from .table_migrations import UPGRADED_COLUMNS, upgrade_table

Row = tuple[str, ...]
AXIS_LABELS = {"rounds": "Round", "time": "Simulated time (s)", "energy": "Energy (J)"}
"""The x axes of learning curves, by their names in titles and file names."""
ORDER_ERROR = "the rows are not in order of round"


@dataclass(frozen=True)
class ServiceHistory:
    """One service's rows of `rounds.csv`."""

    columns: dict[str, Floats]
    """An empty cell, such as a score in a round that was not evaluated, is NaN."""
    metrics: list[str]
    """The global model's and training's metrics, with the primary metric first."""
    baselines: dict[str, Floats]
    """Each baseline policy's curve of the primary metric."""
    policy: str
    """The global model's name in the summary."""

    @property
    def round_count(self) -> int:
        return len(self.columns["round"])

    @property
    def axes(self) -> dict[str, Floats]:
        """The x axes of learning curves, by label."""
        values = self.columns["round"], self.columns["simulated_s"], self.columns["energy_j"].cumsum()
        return dict(zip(AXIS_LABELS.values(), values, strict=True))

    def get_last_score(self, metric: str, until_s: float = np.inf) -> float | None:
        """Return the last value of `metric` that was measured by the simulated time `until_s`."""
        curve = self.columns.get(metric)
        scores = np.empty(0) if curve is None else curve[~np.isnan(curve) & (self.columns["simulated_s"] <= until_s)]
        return float(scores[-1]) if len(scores) else None


@dataclass(frozen=True)
class StoredRun:
    directory: Path
    scenario: dict[str, Any]
    summary: dict[str, Any]
    """Empty until the run has finished."""
    services: dict[str, ServiceHistory]
    """Those that completed a round. Under an asynchronous root, their round counts differ."""

    @property
    def rounds(self) -> int:
        return max((history.round_count for history in self.services.values()), default=0)

    @property
    def simulated_s(self) -> float:
        """The time at the run's end, or at the end of the last completed round of an unfinished run."""
        ends_s = (float(history.columns["simulated_s"][-1]) for history in self.services.values())
        return self.summary.get("simulated_s") or max(ends_s, default=0.0)

    def sum_column(self, column: str) -> float:
        """Return the sum of a column of `rounds.csv` over all services; 0 if the run's format lacks it."""
        return float(sum(np.nansum(history.columns.get(column, 0.0)) for history in self.services.values()))

    def get_total(self, key: str) -> float:
        """Return an energy total. The summary's also covers work that was in progress when the run ended."""
        return self.summary[key] if key in self.summary else self.sum_column(key)

    def get_final_score(self, service: str, metric: str) -> float | None:
        """Return the global model's `metric` from the summary, or else its last value in `rounds.csv`."""
        if service not in self.services or metric not in (history := self.services[service]).metrics:
            return None
        score = self.summary.get("services", {}).get(service, {}).get(metric, history.get_last_score(metric))
        return score.get(history.policy) if isinstance(score, dict) else score

    def read_table(self, table: str, *columns: str) -> Iterator[Row]:
        """Yield `columns` (at least two) of each row of `table`, in the current format. No file is modified."""
        path = self.directory / f"{table}.csv"
        if table in UPGRADED_COLUMNS and not path.with_name("updates.csv").exists():
            with translate_read_errors(path):
                yield from map(itemgetter(*columns), upgrade_table(table, partial(read_stored_rows, self.directory)))
        else:
            yield from read_columns(path, *columns)

    def read_service_rows(self, table: str, *columns: str) -> Iterator[tuple[int, str, Row]]:
        """Yield the round, the service and `columns` of each row of `table`.

        An unfinished run's incomplete round is skipped. A finished run's is included, with a round number that
        `rounds.csv` lacks.
        """
        round_counts = {name: history.round_count for name, history in self.services.items()}
        previous_rounds: dict[str, int] = {}
        with translate_read_errors(self.directory / f"{table}.csv"):
            for row in self.read_table(table, "round", "service", *columns):
                server_round, service = int(row[0]), row[1]
                if server_round < previous_rounds.get(service, 1):
                    raise ValueError(ORDER_ERROR)
                previous_rounds[service] = server_round
                if self.summary or server_round <= round_counts.get(service, 0):
                    yield server_round, service, row[2:]


def read_run(directory: Path) -> StoredRun:
    if not (directory / SCENARIO_FILE).is_file():
        raise InputError(f"{directory}: not the directory of a run or a sweep; pass the path that --out was given")
    scenario = read_toml(directory / SCENARIO_FILE)
    summary = read_json(directory / SUMMARY_FILE)
    services = {}
    with translate_read_errors(path := directory / "rounds.csv"):
        header, *rows = list(_read_lines(path)) or [[]]
        if rows and header[:2] != ["round", "service"]:
            raise ValueError("the first line must be the comma-separated column names")
        header = [unescape_cell(column) for column in header]
        for name in dict.fromkeys(row[1] for row in rows):
            services[name] = _build_history(
                header,
                [row for row in rows if row[1] == name],
                summary=summary.get("services", {}).get(name, {}),
                app=scenario["services"][name]["app"],
            )
    return StoredRun(directory=directory, scenario=scenario, summary=summary, services=services)


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in `path`; an empty one if the file does not exist."""
    with translate_read_errors(path):
        return json.loads(path.read_bytes()) if path.exists() else {}


def read_columns(path: Path, *columns: str) -> Iterator[Row]:
    """Yield `columns` (at least two) of each row of a CSV file."""
    with translate_read_errors(path):
        lines = _read_lines(path)
        header = next(lines, [])
        if missing := [column for column in columns if column not in header]:
            raise ValueError(f'the column "{missing[0]}" is missing')
        yield from map(itemgetter(*map(header.index, columns)), lines)


def read_stored_rows(directory: Path, table: str) -> Iterator[dict[str, str]]:
    """Yield the rows of `table` by column, as stored. `table_migrations` takes these."""
    with translate_read_errors(path := directory / f"{table}.csv"):
        lines = _read_lines(path)
        header = next(lines, [])
        yield from (dict(zip(header, line, strict=False)) for line in lines)


def parse_optional_float(cell: str) -> float | None:
    return float(cell) if cell else None


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise `InputError`, naming `path`, for an error in reading or parsing it."""
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, LookupError, csv.Error) as error:
        raise InputError(f"{path}: it is not as Motorcade wrote it: {error}") from None


def _read_lines(path: Path) -> Iterator[list[str]]:
    """In an unfinished run, a line with no terminator is still being written, and is skipped."""
    is_complete = path.with_name(SUMMARY_FILE).exists() or not path.with_name(SCENARIO_FILE).exists()
    csv.field_size_limit(2**31 - 1)  # the column `reason` holds an app's own error message
    with path.open(newline="", encoding="utf-8-sig") as file:
        yield from filter(any, csv.reader(line for line in file if is_complete or line.endswith(("\n", "\r"))))


def _build_history(header: list[str], rows: list[list[str]], summary: dict[str, Any], app: str) -> ServiceHistory:
    cells = np.array([[cell or "nan" for cell in row[:1] + row[2:]] for row in rows], float)
    columns = dict(zip(header[:1] + header[2:], np.where(np.isinf(cells), np.nan, cells).T, strict=True))
    if (columns["round"] != np.arange(1, len(cells) + 1)).any():
        raise ValueError(ORDER_ERROR)
    metrics = [key for key in header[header.index(LAST_FIXED_COLUMN) + 1 :] if not np.isnan(columns[key]).all()]
    metrics = sorted(sort_metrics(metrics), key=lambda key: key != summary.get("headline"))
    for metric in metrics:
        # If the last round was not evaluated, its model was when the run ended, so the curve ends at that score.
        curve = columns[metric]
        if np.isnan(curve[-1]) and isinstance(score := summary.get(metric), float) and score not in curve:
            curve[-1] = score
    suffix = f"_{metrics[0]}" if metrics and ":" not in app else ""
    baseline_keys = [key for key in metrics if suffix and key.endswith(suffix) and not key.startswith("train_")]
    return ServiceHistory(
        columns=columns,
        metrics=[key for key in metrics if key not in baseline_keys],
        baselines={key.removesuffix(suffix): columns[key] for key in baseline_keys},
        policy="ddqn" if app == "offloading" else "global model",
    )
