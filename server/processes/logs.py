"""The files through which a ServerApp in another process reports."""

from pathlib import Path

EVENTS_FILE_VARIABLE = "MOTORCADE_EVENTS_FILE"
"""The file to which the ServerApp adds a line of JSON for its start, each round, and its end."""
LOG_FILE = "flower.log"


def read_log_tail(log: Path) -> str:
    """Return the last 25 lines of the file `log`."""
    return "\n".join(log.read_text(errors="replace").splitlines()[-25:])
