"""Writes the run directory: tables that grow, and a checkpoint that records how much of them is valid."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from ...client.services.model_io import serialize_model
from ..config.relocation import SCENARIO_FILE
from ..engines.base import Engine
from ..federation.jobs import RoundRecords
from ..federation.scheduler import Federation
from ..report.exports import remove_exports
from ..storage.checkpoint import write_checkpoint
from ..storage.export import encode_csv
from ..storage.filesystem import write_atomically
from ..storage.input_hashes import hash_inputs, list_changed_modules, summarize_code, write_inputs
from ..storage.schema import CHECKPOINT_FILE, SUMMARY_FILE, TABLE_COLUMNS
from .resume import read_resumable_state
from .run_upgrade import upgrade_tables
from .world_tables import build_world_tables

CHECKPOINT_TIME_FRACTION = 0.03
"""The largest fraction of a run's time that checkpoints take."""


class RunWriter:
    """Writes to a directory that this process has locked. Creating it reads the checkpoint, and writes nothing."""

    def __init__(self, directory: Path, federation: Federation, start_time_s: float) -> None:
        """`start_time_s` is the value of `time.perf_counter()` at the start of the run."""
        self.directory = directory
        self.federation = federation
        self.inputs = hash_inputs(federation.scenario)
        self.code_changes: list[dict[str, Any]] = []
        """Each module that changed at a resume, with the first round that ran its new code."""
        self._start_time_s = start_time_s
        self._next_checkpoint_s = 0.0
        self._round_columns: list[str] = []
        self._stored_state = read_resumable_state(directory, federation, self.inputs)
        if self._stored_state:
            self._start_time_s -= self._stored_state["wall_s"]
            federation.load_state(self._stored_state["federation"])
            self._record_code_changes(self._stored_state)
        self._saved_round = federation.round
        self._first_round = federation.round + 1

    @property
    def wall_s(self) -> float:
        return time.perf_counter() - self._start_time_s

    def start_run(self, engine: Engine) -> None:
        """Give the engine its state, and truncate the tables to the checkpoint."""
        state, self._stored_state = self._stored_state, None
        is_format_1 = state is not None and state["inputs"] is None
        if state:
            engine.load_state(state["engine"], self.federation.simulation.get_payload_locations())
        if state and is_format_1:
            upgrade_tables(self.directory, state)
        if not self.federation.is_finished:
            remove_exports(self.directory)
        (self.directory / SUMMARY_FILE).unlink(missing_ok=True)  # its presence says that the run is over
        write_atomically(self.directory / SCENARIO_FILE, self.federation.scenario.to_toml().encode())
        for table, columns in TABLE_COLUMNS.items():
            if state:
                os.truncate(self.directory / f"{table}.csv", state["lengths"][table])
            else:
                (self.directory / f"{table}.csv").write_bytes(encode_csv([columns]))
        write_inputs(self.directory, self.federation.scenario, self.inputs)
        for table, rows in build_world_tables(self.federation).items():
            write_atomically(self.directory / f"{table}.csv", encode_csv(rows))
        self._rewrite_rounds_table()
        if is_format_1:
            self._write_checkpoint(engine)

    def append_round(self, records: RoundRecords, engine: Engine) -> None:
        """Append a round's rows, and write a checkpoint if one is due."""
        self.append_rows(records)
        if time.perf_counter() >= self._next_checkpoint_s:
            self.save_checkpoint(engine)

    def append_rows(self, records: RoundRecords) -> None:
        for table in TABLE_COLUMNS:
            if rows := getattr(records, table):
                self._append_bytes(table, encode_csv(rows))
        if any(row.keys() - self._round_columns for row in records.rounds):  # a metric may first appear in any round
            self._rewrite_rounds_table()
        elif records.rounds:
            self._append_bytes("rounds", self._encode_round_rows(records.rounds))

    def save_checkpoint(self, engine: Engine) -> None:
        """Write a checkpoint, unless there is one of this round."""
        if self._saved_round != self.federation.round:
            start_s = time.perf_counter()
            self._write_checkpoint(engine)
            self._saved_round = self.federation.round
            end_s = time.perf_counter()
            self._next_checkpoint_s = end_s + (end_s - start_s) / CHECKPOINT_TIME_FRACTION

    def finish_run(self, summary: dict[str, Any]) -> dict[str, Any]:
        """Write the models and `summary.json`, and return `summary` with the wall time and the code's identity."""
        summary = summary | {"wall_s": self.wall_s} | summarize_code(self.inputs["modules"], self.code_changes)
        if changes := summary.get("changed_code"):
            summary["notes"] = [*summary["notes"], f"code changed during the run: {', '.join(changes)}"]
        if self.federation.round >= self._first_round:
            remove_exports(self.directory)  # of a report written while the run was in progress
        for service in self.federation.services:
            data = serialize_model(service.model, service.settings)
            write_atomically(self.directory / f"{service.name}.safetensors", data)
        write_atomically(self.directory / SUMMARY_FILE, json.dumps(summary, indent=2).encode() + b"\n")
        return summary

    def _write_checkpoint(self, engine: Engine) -> None:
        lengths = {}
        for table in TABLE_COLUMNS:
            with (self.directory / f"{table}.csv").open("ab") as file:
                os.fsync(file.fileno())
                lengths[table] = file.tell()
        try:
            state = {
                "scenario": self.federation.scenario.model_dump(exclude_none=True),  # the file may be edited
                "inputs": self.inputs,
                "code_changes": self.code_changes,
                "wall_s": self.wall_s,
                "lengths": lengths,
                "federation": self.federation.get_state(),
                "engine": engine.get_state(),
            }
            write_checkpoint(self.directory / CHECKPOINT_FILE, state)
        except TypeError as error:
            self._report_unstorable(str(error))

    def _record_code_changes(self, state: dict[str, Any]) -> None:
        self.code_changes = state["code_changes"]
        if state["inputs"] is None:
            return
        stored_modules = state["inputs"]["modules"]
        if self.federation.is_finished:
            self.inputs["modules"] = stored_modules  # the current code produces none of the results
            return
        for module in list_changed_modules(stored_modules, self.inputs["modules"]):
            self.code_changes.append({"module": module, "round": self.federation.round + 1})

    def _report_unstorable(self, attributes: str) -> None:
        """Warn once. An earlier checkpoint stays valid; without one, the file records why `--resume` must refuse."""
        prefix = "no checkpoint can be written, so --resume cannot extend this run"
        if not any(note.startswith(prefix) for note in self.federation.notes):
            self.federation.notes[note := f"{prefix}: cannot store {attributes}"] = 1
            print(f"Warning: after round {self.federation.round}, {note}", file=sys.stderr, flush=True)
        if not (self.directory / CHECKPOINT_FILE).exists():
            write_checkpoint(self.directory / CHECKPOINT_FILE, {"unstorable": attributes})

    def _rewrite_rounds_table(self) -> None:
        rows = self.federation.rows
        self._round_columns = list(dict.fromkeys(column for row in rows for column in row))
        data = encode_csv([self._round_columns]) + self._encode_round_rows(rows)
        write_atomically(self.directory / "rounds.csv", data)

    def _encode_round_rows(self, rows: list[dict[str, Any]]) -> bytes:
        return encode_csv([row.get(column) for column in self._round_columns] for row in rows)

    def _append_bytes(self, table: str, data: bytes) -> None:
        with (self.directory / f"{table}.csv").open("ab") as file:
            file.write(data)
