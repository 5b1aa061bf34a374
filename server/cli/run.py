"""`motorcade run`."""

from pathlib import Path
from typing import Annotated

import typer

from ..config.relocation import SCENARIO_FILE
from .options import OverridesOption, ScenarioArgument


def run(
    source: ScenarioArgument = None,
    overrides: OverridesOption = None,
    engine: Annotated[str, typer.Option(help='"local", or "flower" for Flower\'s Simulation Engine.')] = "local",
    workers: Annotated[
        int | None, typer.Option(help="Vehicle processes. Default: 1, or one per core with --engine flower.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The output directory. Default: a new one under runs/.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Resume the run in --out.")] = False,
) -> None:
    """Run a scenario, and write its tables, models and report."""
    from ..config.scenario import Scenario

    if resume and out and source is None and (out / SCENARIO_FILE).is_file():
        source = str(out / SCENARIO_FILE)
    scenario = Scenario.load(source, overrides or [])

    from ..report.terminal import print_run_summary, show_run_progress
    from ..runner import single_run

    with show_run_progress(scenario.rounds, scenario.duration_s) as watch:
        summary = single_run.run(scenario, out, engine=engine, workers=workers, resume=resume, watch=watch)
    print_run_summary(summary)
