"""Removes a report's files once the results that they show are out of date."""

from pathlib import Path

from ..storage.schema import REPORT_FILE

TABLE_PREAMBLE = r"{\footnotesize\setlength{\tabcolsep}{3pt}%"
"""The second line of each exported LaTeX table."""


def remove_exports(directory: Path) -> None:
    """Delete `report.html` and the exported figures and tables, which their contents identify. Other files stay."""
    (directory / REPORT_FILE).unlink(missing_ok=True)
    for path in directory.glob("figures/*.csv"):
        if path.read_bytes().startswith(b"series,x") and path.with_suffix(".pdf").exists():
            path.with_suffix(".pdf").unlink()
            path.unlink()
    for path in directory.glob("tables/*.tex"):
        if path.read_bytes().splitlines()[1:2] == [TABLE_PREAMBLE.encode()] and path.with_suffix(".csv").exists():
            path.with_suffix(".csv").unlink()
            path.unlink()
