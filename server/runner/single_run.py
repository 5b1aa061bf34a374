"""One run, from its scenario to its directory."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from joblib import cpu_count

from ...sim.core.caller_state import preserve_caller_state
from ...sim.core.exceptions import InputError, format_unknown_name
from ...sim.core.failures import stop_on_fatal_error
from ..config.scenario import Scenario
from ..engines.base import Engine
from ..federation.scheduler import Federation
from ..storage.loading import build_table
from ..storage.output_directory import create_output_directory
from ..storage.reader import read_stored_rows
from .simulation import RoundMetrics, Simulation, build_federation

ProgressCallback = Callable[[int, str], None]
"""Receives each round's number, and a line that describes it."""


def run(
    scenario: Scenario | str | Path | None = None,
    out: str | Path | None = None,
    *,
    engine: str | Callable[[Federation], Engine] = "local",
    workers: int | None = None,
    resume: bool = False,
    report: bool = True,
    watch: ProgressCallback = lambda server_round, line: None,
    on_round: Callable[[RoundMetrics], None] | None = None,
) -> dict[str, Any]:
    """Run a scenario, and return the contents of `summary.json`, with the run directory under "folder".

    Args:
        scenario: A `Scenario`, a TOML file or a preset's name. By default, the preset `corridor`.
        out: The run directory, which must be new or empty. By default, a new one under `runs/`.
        engine: "local" or "flower".
        workers: The processes that vehicles train in. By default only this one for "local", and one for each core
            for "flower".
        resume: Whether to continue the run in `out` from its checkpoint.
        report: Whether to write `report.html`.
        watch: Called after each round with its number and a line of text.
        on_round: Called after each round with each service's row of `rounds.csv`, by service.

    Raises:
        InputError: For invalid input, before any file is changed.
        RunError: If the run cannot continue.
    """
    if isinstance(engine, str) and engine not in ("local", "flower"):
        raise InputError(f"--engine: {format_unknown_name('engine', engine, ['local', 'flower'])}")
    scenario = scenario if isinstance(scenario, Scenario) else Scenario.load(scenario)
    if engine == "flower":
        from .flower_simulation import run_flower_simulation

        with preserve_caller_state(), stop_on_fatal_error():
            workers = cpu_count() if workers is None else workers
            federation, _ = build_federation(scenario, out, workers, resume)
            if on_round:
                out = create_output_directory() if out is None else out
                watch = _add_metrics_callback(watch, on_round, Path(out))
            return run_flower_simulation(federation, out, resume, workers, watch, report)
    create_engine = None if isinstance(engine, str) else engine
    simulation = Simulation(scenario, out, workers=workers, resume=resume, engine=create_engine)
    with simulation, _freeze_existing_objects():
        for metrics in simulation:
            watch(simulation.round, simulation.format_progress(metrics))
            if on_round:
                on_round(metrics)
        return simulation.finish(report)


def _add_metrics_callback(
    watch: ProgressCallback, on_round: Callable[[RoundMetrics], None], directory: Path
) -> ProgressCallback:
    """Return `watch` followed by `on_round`, for a run in another process, whose metrics are read from its table."""

    def report_round(server_round: int, line: str) -> None:
        watch(server_round, line)
        metrics = {}
        for row in read_stored_rows(directory, "rounds"):
            if row["round"] == str(server_round):
                cells = {column: cell for column, cell in row.items() if cell}
                metrics[row["service"]] = {column: values.item() for column, values in build_table([cells]).items()}
        on_round(metrics)

    return report_round


@contextmanager
def _freeze_existing_objects() -> Iterator[None]:
    """Some strategies collect garbage at each reply, which would traverse all of torch's objects each time.

    With so few objects left, Python would make a full collection every round, so that threshold is raised.
    """
    gc.freeze()
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 5 * old)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)
        gc.unfreeze()
