"""`motorcade sweep`."""

from pathlib import Path
from typing import Annotated

import typer

from ...sim.core.exceptions import RunError
from ..storage.schema import REPORT_FILE, RESULTS_FILE
from .options import OverridesOption

MAX_PRINTED_ERRORS = 10


def sweep(
    out: Annotated[Path, typer.Option(help="The output directory. A sweep already in it is resumed.")],
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SCENARIO]...", help="TOML files or presets. Each is an arm, under its name."),
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="An arm for each value. Several keys give every combination."),
    ] = None,
    seeds: Annotated[int, typer.Option(help="Number of seeds; all arms use the same seeds.")] = 5,
    overrides: OverridesOption = None,
    workers: Annotated[int | None, typer.Option(help="Concurrent runs. Default: one per core.")] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster, which must share --out.")
    ] = None,
) -> None:
    """Run arms with paired seeds on all cores, and write results.csv and a report."""
    from ..report.paired_stats import read_sweep
    from ..report.sweep_report import build_primary_metric_tables, find_identical_arms
    from ..report.terminal import show_sweep_progress
    from ..storage.export import print_table
    from ..sweeps import runner
    from ..sweeps.arms import parse_vary

    with show_sweep_progress() as watch:
        rows = runner.sweep(
            sources or None, out=out, vary=parse_vary(vary or []), seeds=seeds, overrides=overrides or [],
            workers=workers, ray=ray, watch=watch,
        )  # fmt: skip
    for table in build_primary_metric_tables(stored_sweep := read_sweep(out)):
        print_table(table.rows, table.title)
    for note in find_identical_arms(stored_sweep):
        print(f"Note: {note}")
    print(f"Results: {out / RESULTS_FILE}\nReport: {out / REPORT_FILE}")
    if failed := [f"{row['arm']}, seed {row['seed']}: {row['error']}" for row in rows if row["error"]]:
        header = f"{len(failed)} of {len(rows)} runs failed, and the same command retries them. Logs: {out / 'runs'}"
        raise RunError("\n  ".join([header, *failed[:MAX_PRINTED_ERRORS]]))
