"""Random scenarios pass the auditor, and the auditor rejects tables that were changed."""

import ast
import copy
from pathlib import Path

import pytest

from motorcade.server import Scenario, run

from . import auditor
from .random_scenarios import MODES, draw_scenario


def run_random_scenario(mode, seed, directory):
    run(Scenario.model_validate(draw_scenario(mode, seed, directory)), directory / "run", report=False)
    return auditor.Run(directory / "run", directory / "trace.csv")


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("mode", MODES)
def test_a_random_scenario_passes_the_audit(tmp_path, mode, seed):
    auditor.audit_run(run_random_scenario(mode, seed, tmp_path))


def test_the_auditor_imports_nothing_of_motorcade():
    for node in ast.walk(ast.parse(Path(auditor.__file__).read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert "motorcade" not in ast.unparse(node) and not getattr(node, "level", 0)


def find_transfer(tables, source, target):
    return next(row for row in tables.transfers if (row.source, row.target) == (source, target))


def shift_row(row, columns, seconds):
    for column in columns:
        setattr(row, column, getattr(row, column) + seconds)


def halve_duration(row):
    row.seconds /= 2
    row.rate_bps *= 2
    row.end_s -= row.seconds


CHANGES = {
    "did not receive": lambda tables: setattr(tables.updates[-1], "base_version", 7),
    "sent a version that it lacked": lambda tables: tables.transfers.remove(find_transfer(tables, "cloud", "rsu0")),
    "has no row in updates.csv": lambda tables: tables.transfers.extend([find_transfer(tables, "rsu0", "v1")] * 2),
    "arrived without an upload": lambda tables: tables.transfers.remove(find_transfer(tables, "v1", "rsu0")),
    "delivered without a route": lambda tables: setattr(find_transfer(tables, "rsu1", "cloud"), "start_s", 0),
    "outlived its link": lambda tables: shift_row(find_transfer(tables, "v0", "rsu0"), ["end_s"], 0.01),
    "continued after a vehicle left": lambda tables: tables.trips.update(v1=[tables.trips["v1"][0][:6]]),
    "exceeded its band": lambda tables: halve_duration(find_transfer(tables, "v0", "rsu1")),
    "exceeded its cap": lambda tables: tables.scenario["sites"]["rsu"].update(cap=1),
    "two jobs at once": lambda tables: tables.updates.append(copy.copy(tables.updates[0])),
    "training time is wrong": lambda tables: shift_row(tables.updates[0], ["trained_s"], -0.5),
    "transfer's bytes are wrong": lambda tables: setattr(find_transfer(tables, "v1", "rsu0"), "bytes", 9e5),
    "transfer's energy is wrong": lambda tables: setattr(find_transfer(tables, "v1", "rsu0"), "joules", 0),
    "bytes do not add up": lambda tables: shift_row(tables.rounds[0], ["bytes"], 1),
    "radio energy does not add up": lambda tables: shift_row(tables.rounds[0], ["radio_j"], 0.01),
    "time does not add up": lambda tables: shift_row(tables.rounds[0], ["round_s", "work_s"], 0.01),
    "concurrency exceeded": lambda tables: tables.scenario["services"]["a"].update(concurrency=1),
    "other weights than its version's": lambda tables: shift_row(tables.updates[-1], ["loss"], 0.01),
    "other contributors": lambda tables: tables.models["a"].put(5, 0.001),
    "not the flat mean": lambda tables: shift_row(tables.updates[-1], ["samples"], 1),
}
"""By a part of the auditor's message."""


def test_the_auditor_rejects_changed_tables(simulate):
    """In the run, v0 hands over in the middle of its first upload, and v1 is parked."""
    original = simulate([{0: 0, 9: 90, 60: 90}, 10], "sites.rsu.positions=[[0, 0], [90, 0]]", "rounds=2")
    for message, change_tables in CHANGES.items():
        change_tables(tables := copy.deepcopy(original))
        with pytest.raises(auditor.AuditError, match=message):
            auditor.audit_run(tables)
