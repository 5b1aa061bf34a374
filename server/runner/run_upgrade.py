"""Continues a format-1 run, which stopped between two lock-step rounds, in the event-driven simulator."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...hierarchy.protocol.messages import ModelPayload
from ...sim.clustering import Clusters
from ...sim.core.exceptions import InputError
from ...sim.core.rng import derive_seed
from ...sim.mobility.traces import Trace
from ..config.scenario import Scenario
from ..federation.jobs import RoundLog
from ..federation.round_context import RoundContext
from ..federation.scheduler import Federation
from ..storage.filesystem import write_atomically
from ..storage.input_hashes import Inputs, check_files, hash_files
from ..storage.reader import read_stored_rows
from ..storage.table_migrations import UPGRADED_COLUMNS, encode_upgraded_table

NEW_ROUND_COLUMNS = {"bytes": ("version", "flight_j"), "children_uav": ("children_cloud",)}
"""The columns of `rounds.csv` that format 1 lacks, by the column that they follow."""


def check_format_1_inputs(
    state: dict[str, Any], stored_scenario: Scenario, federation: Federation, inputs: Inputs, directory: Path
) -> None:
    """Without stored hashes, compare the trace's digest, and each file with the one at its stored path if any."""
    trace = federation.world.mobility
    if isinstance(trace, Trace):
        sums = (int(column.view(np.uint64).sum()) for column in (trace.time_s, trace.xy))
        if state["trace"] != derive_seed(len(trace.time_s), *sums):
            raise InputError(f"--resume: the file at mobility.trace has changed since {directory} began")
    check_files(hash_files(stored_scenario), inputs["files"], federation.scenario, directory)
    if inputs["files"] or inputs["modules"]:
        stored_round = state["federation"]["round"]
        note = f"rounds 1 to {stored_round} have no content hashes, so changed files or code may be undetected"
        state["federation"]["notes"][note] = 1


def list_format_1_tables(directory: Path, lengths: dict[str, int]) -> dict[str, int]:
    """Return `lengths` without the tables that an interrupted `upgrade_tables` has already rewritten."""

    def is_upgraded(table: str) -> bool:
        if table not in UPGRADED_COLUMNS or not (path := directory / f"{table}.csv").exists():
            return False
        with path.open("rb") as file:
            return file.readline().strip() == ",".join(UPGRADED_COLUMNS[table]).encode()

    return {table: length for table, length in lengths.items() if not is_upgraded(table)}


def upgrade_tables(directory: Path, state: dict[str, Any]) -> None:
    """Rewrite the tables with format 2's columns, and put their new lengths in `state`."""
    for table in UPGRADED_COLUMNS:
        data = encode_upgraded_table(table, partial(read_stored_rows, directory), state["federation"]["round"])
        write_atomically(directory / f"{table}.csv", data)
        state["lengths"][table] = len(data)


def upgrade_federation_state(state: dict[str, Any], federation: Federation) -> None:
    """Replace the federation's part of `state`, and add the engine's payloads. `federation` has not run yet."""
    stored, simulation, world = state["federation"], federation.simulation, federation.world
    last_round, time_s, columns = stored["round"], world.start_s + stored["elapsed_s"], stored["clusters"]
    clusters = Clusters(ids=columns["ids"], trip=columns["trip"], head=columns["head"], created_round=columns["born"])
    simulation.begin_epoch(RoundContext.observe(last_round, world, simulation.context.router, time_s, clusters, []))
    simulation.aggregation_counts = Counter(stored["averages"])
    payloads = {}
    for service in federation.services:
        saved = stored["services"][service.name]
        service.load_state(service.get_state() | _upgrade_service_state(saved))
        progress = simulation.progress[service.name] = replace(
            simulation.progress[service.name], log=RoundLog(start_s=time_s), round=last_round, version=last_round
        )
        for node, model in saved["seen"].items():
            handle = simulation.data_plane.allocate_handles()
            payloads[handle] = ModelPayload(model=model, buffers=service.buffers)
            progress.stored_models[simulation.nodes.get_endpoint(node)] = handle, last_round
    federation.round = last_round
    federation.rows = [_upgrade_round_row(row) for row in stored["rows"]]
    federation.notes.update(stored["notes"])
    federation.notes[
        f"the event-driven timing applies from round {last_round + 1}; earlier rounds ran in lock step"
    ] = 1
    state["federation"] = federation.get_state()
    state["engine"]["payloads"] = payloads


def _upgrade_service_state(saved: dict[str, Any]) -> dict[str, Any]:
    return {
        "model": saved["model"],
        "initial_model": saved["first"],
        "root_models": [saved["model"]],
        "last_delivery_round": saved["heard_in"],
        "last_reception_round": saved["heard_in"].copy(),
        "samples": saved["samples"],
        "loss": saved["loss"],
        "failures": ["it failed before the run was resumed"] * saved["failures"],
        "has_client_evaluation": saved["evaluates"],
    }


def _upgrade_round_row(row: dict[str, Any]) -> dict[str, Any]:
    """Add the new columns, empty. An app's score that has one of their names gets the usual prefix."""
    new_columns = {column for columns in NEW_ROUND_COLUMNS.values() for column in columns}
    upgraded: dict[str, Any] = {}
    for column, value in row.items():
        upgraded[f"eval_{column}" if column in new_columns else column] = value
        upgraded |= dict.fromkeys(NEW_ROUND_COLUMNS.get(column, ()))
    return upgraded
