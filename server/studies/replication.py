"""A study's runs, as a sweep on all cores."""

from collections.abc import Mapping
from pathlib import Path

from ...sim.core.exceptions import RunError
from ..config.scenario import Scenario
from ..report.paired_stats import read_sweep
from ..report.terminal import show_sweep_progress
from ..storage.reader import StoredRun
from ..sweeps.runner import sweep


def run_replications(arms: Mapping[str, Scenario], seeds: int, out: Path) -> dict[str, list[StoredRun]]:
    """Run `arms` with `seeds` seeds in the directory `out`, and return each arm's runs in seed order.

    A failed run raises `RunError`, because a missing run would bias the study.
    """
    with show_sweep_progress() as watch:
        rows = sweep(arms, out=out, seeds=seeds, report=False, watch=watch)
    for row in rows:
        if row["error"]:
            raise RunError(f"{row['arm']}, seed {row['seed']}: {row['error']}")
    return {arm: list(runs.values()) for arm, runs in read_sweep(out).runs.items()}
