"""A run on the terminal: progress on standard error, and the summary on standard output."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from ..storage.export import print_table
from ..storage.schema import TOTAL_KEYS

SIMULATED_TIME = re.compile(r" at ([\d.]+) s")
"""In a round's progress line, which is all that a run in another process reports."""
MAX_LOG_LINES = 200


def compute_progress(server_round: int, line: str, rounds: int | None, duration_s: float | None) -> float:
    """Return the completed fraction of a run, which ends at whichever of `rounds` and `duration_s` comes first."""
    match = SIMULATED_TIME.search(line)
    time_fraction = float(match[1]) / duration_s if match and duration_s else 0.0
    return min(1.0, max(server_round / rounds if rounds else 0.0, time_fraction))


@contextmanager
def show_run_progress(rounds: int | None, duration_s: float | None = None) -> Iterator[Callable[[int, str], None]]:
    """Yield a callback for each round's number and line. A log gets at most `MAX_LOG_LINES` of the lines."""
    last_step = -1

    def show_round(server_round: int, line: str) -> None:
        nonlocal last_step
        fraction = compute_progress(server_round, line, rounds, duration_s)
        step = int(fraction * MAX_LOG_LINES + 1e-9)
        show(fraction, line, step != last_step)
        last_step = step

    with _show_progress() as show:
        yield show_round


@contextmanager
def show_sweep_progress() -> Iterator[Callable[[float, str], None]]:
    """Yield a callback for the completed fraction and a status line. A log gets the line whenever it changes."""
    last_line = ""

    def show_status(fraction: float, line: str) -> None:
        nonlocal last_line
        show(fraction, line, line != last_line)
        last_line = line

    with _show_progress() as show:
        yield show_status


def print_run_summary(summary: dict[str, Any]) -> None:
    for name, service in summary["services"].items():
        primary_scores = service.get(service["headline"])
        if isinstance(primary_scores, dict):  # one column for each policy
            metrics = {service["headline"]: primary_scores} | service
            title = f"Means over {service['tasks']:,} held-out tasks; a round is scored on curve_episodes alone"
            print_table([{name: key} | scores for key, scores in metrics.items() if isinstance(scores, dict)], title)
        elif keys := [key for key in service if key not in ("headline", *TOTAL_KEYS)]:
            print_table([{name: key, "value": service[key]} for key in keys])
    keys = ["rounds", "simulated_s", "wall_s", "energy_j", "radio_j", "flight_j", "delivered_share"]
    print_table([{key: summary[key] for key in keys if key != "flight_j" or summary.get(key)}], "Run totals")
    if summary["children"]:
        print("Mean children:", ", ".join(f"{tier} {mean:.1f}" for tier, mean in summary["children"].items()))
    for note in summary["notes"]:
        print(f"Note: {note}")
    print(f"Run directory: {summary['folder']}")


@contextmanager
def _show_progress() -> Iterator[Callable[[float, str, bool], None]]:
    """Yield a function of the fraction, the line, and whether to print that line if there is no terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda fraction, line, is_logged: print(line, file=sys.stderr, flush=True) if is_logged else None
        return
    columns = BarColumn(20), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda fraction, line, is_logged: bar.update(task, completed=fraction, description=line)
