"""Resuming truncates or rewrites the tables, so it first checks that a user has not edited them."""

import csv
import io
import sys
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ...sim.core.exceptions import InputError
from .export import encode_csv


def check_tables_unmodified(
    output_directory: Path, server_round: int, lengths: dict[str, int], round_rows: list[dict[str, Any]]
) -> None:
    """Raise `InputError` unless the tables match a checkpoint of `server_round`.

    `lengths` has each growing table's bytes after that round, and `round_rows` the rows of `rounds.csv`.
    """
    for table, length in lengths.items():
        if not (path := output_directory / f"{table}.csv").exists():
            raise InputError(f"--resume: {path} is missing")
        if max((end for _, end in _read_rows(path, server_round)), default=0) != length:
            raise _create_edit_error(path)
    if (path := output_directory / "rounds.csv").exists():
        header, *rows = [row for row, _ in _read_rows(path, server_round)] or [[]]
        texts = (encode_csv([row, row.values()]).decode("latin-1") for row in round_rows)
        expected = [_get_filled_cells(*csv.reader(io.StringIO(text, newline=""))) for text in texts]
        # A power failure may have lost its last rows, which the checkpoint restores.
        if [_get_filled_cells(header, row) for row in rows] != expected[: len(rows)]:
            raise _create_edit_error(path)


def count_rounds(directory: Path) -> int:
    """Return the last round that every service has completed in `rounds.csv`, or 0."""
    path = directory / "rounds.csv"
    rows = _read_rows(path, sys.maxsize) if path.exists() else ()
    return min({row[1]: int(row[0]) for row, _ in rows if len(row) > 1 and row[0].isdecimal()}.values(), default=0)


def _read_rows(path: Path, last_round: int) -> Iterator[tuple[list[str], int]]:
    """Yield each row up to `last_round`, with the offset of its end. An unterminated line was still being written."""
    csv.field_size_limit(2**31 - 1)
    with path.open("rb") as file:
        try:
            for row in csv.reader(line.decode("latin-1") for line in file if line.endswith(b"\n")):
                if not (row and row[0].isdecimal() and int(row[0]) > last_round):
                    yield row, file.tell()
        except csv.Error:
            raise _create_edit_error(path) from None


def _get_filled_cells(header: list[str], row: list[str]) -> dict[str, str]:
    return {column: cell for column, cell in zip_longest(header, row) if cell}


def _create_edit_error(path: Path) -> InputError:
    return InputError(
        f"--resume: {path} has been changed since the run wrote it, and resuming would damage it. "
        "Restore the original, or start again in a new directory."
    )
