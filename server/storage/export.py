"""Rows as CSV, as LaTeX and on the terminal. Users' text stays text in each."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

Rows = Sequence[Mapping[str, Any]]
LATEX_ESCAPES = str.maketrans(
    {char: "\\" + char for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[*"}  # either would be read as part of the row's end before it
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def encode_csv(lines: Iterable[Iterable[Any]]) -> bytes:
    """Return `lines` of cells as UTF-8 CSV at full precision. A cell that looks like a formula gets an apostrophe."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.lstrip()[:1] in ("=", "+", "-", "@") else cell for cell in line]
        for line in lines
    )
    return text.getvalue().encode(errors="replace")


def unescape_cell(cell: str) -> str:
    """Return `cell` without the apostrophe that `encode_csv` added."""
    return cell[1:] if re.match(r"'\s*[=+@-]", cell) else cell


def write_csv(path: Path, rows: Rows) -> None:
    """Write `rows` to `path`, with their keys as the header."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_csv(_build_lines(rows)))


def write_table(path: Path, rows: Rows) -> None:
    """Write `rows` to `path` plus .csv, and to `path` plus .tex as a booktabs table. The keys are the header."""
    write_csv(Path(f"{path}.csv"), rows)
    header, *body = (
        " & ".join(format_value(value).translate(LATEX_ESCAPES) for value in line) + r" \\"
        for line in _build_lines(rows)
    )
    columns = "".join("r" if is_numeric else "l" for is_numeric in _find_numeric_columns(rows))
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    Path(f"{path}.tex").write_text("\n".join([*lines, r"\end{tabular}", ""]), encoding="utf-8")


def print_table(rows: Rows, title: str = "") -> None:
    """Print `rows` under `title`. No cell is truncated, and a file or pipe gets one line per row."""
    header, *body = _build_lines(rows)
    table = Table(title=Text(title) if title else None, title_justify="left", box=box.SIMPLE_HEAD)
    for name, is_numeric in zip(header, _find_numeric_columns(rows), strict=True):
        table.add_column(Text(name), justify="right" if is_numeric else "left", overflow="fold")
    for line in body:
        table.add_row(*(Text(format_value(value)) for value in line))
    Console(width=None if Console().is_terminal else 1000).print(table)


def _build_lines(rows: Rows) -> list[list[Any]]:
    header = list(dict.fromkeys(key for row in rows for key in row))
    return [header, *([row.get(key) for key in header] for row in rows)]


def _find_numeric_columns(rows: Rows) -> list[bool]:
    return [any(isinstance(value, Real) for value in column) for column in zip(*_build_lines(rows), strict=True)]


def format_value(value: Any, thousands: str = "") -> str:
    """Format a table cell: four significant digits, and None or NaN as "". `thousands` is the digit separator."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return f"{value:{thousands}}"
    if isinstance(value, float | np.floating):
        if math.isnan(value):
            return ""
        return f"{value:{thousands}.0f}" if 1e3 <= abs(float(value)) < 1e12 else f"{value:.4g}"
    return "" if value is None else str(value)
