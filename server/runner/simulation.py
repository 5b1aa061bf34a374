"""A run that its caller advances one round at a time."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ...client.runtime.vehicle_host import VehicleHost
from ...sim.core.arrays import Model
from ...sim.core.caller_state import preserve_caller_state
from ...sim.core.exceptions import InputError, RunError
from ...sim.core.failures import stop_on_fatal_error
from ...sim.world import MAX_ROUNDS
from ..config.privacy import find_privacy_error
from ..config.scenario import Scenario
from ..engines.base import Engine
from ..engines.local import LocalEngine
from ..engines.processes import start_worker_hosts
from ..federation.scheduler import Federation
from ..federation.summary import build_summary, get_metric_columns
from ..report import write_report
from ..storage.module_hashes import unload_stale_modules
from ..storage.output_directory import acquire_output_directory, check_output_directory, create_output_directory
from ..storage.schema import CHECKPOINT_FILE, sort_metrics
from .capacity import check_capacity
from .run_writer import RunWriter

MAX_WORKERS = 10_000
RoundMetrics = dict[str, dict[str, Any]]
"""By service, a round's row of `rounds.csv`."""


class Simulation:
    """A run on the local engine. It locks its directory until `finish` or `close`, or the end of a `with` block.

    The arguments are those of `run`. Iterating yields each remaining round's metrics.
    """

    def __init__(
        self,
        scenario: Scenario | str | Path | None = None,
        out: str | Path | None = None,
        *,
        workers: int | None = None,
        resume: bool = False,
        engine: Callable[[Federation], Engine] | None = None,
    ) -> None:
        start_time_s = time.perf_counter()
        self.scenario = scenario if isinstance(scenario, Scenario) else Scenario.load(scenario)
        self._resources: ExitStack | None = ExitStack()
        with self._isolate() as resources:
            self._federation, warning = build_federation(self.scenario, out, workers, resume)
            self.directory = create_output_directory() if out is None else Path(out)
            resources.enter_context(acquire_output_directory(self.directory, self.scenario, resume))
            self._writer = RunWriter(self.directory, self._federation, start_time_s)
            if warning:
                print(f"Warning: {warning}", file=sys.stderr, flush=True)
                self._federation.notes[warning] = 1
            if engine:
                self._engine = engine(self._federation)
            else:
                self._engine = resources.enter_context(_start_local_engine(self._federation, workers))
            self._writer.start_run(self._engine)

    @property
    def round(self) -> int:
        """The number of completed rounds."""
        return self._federation.round

    @property
    def models(self) -> dict[str, Model]:
        """A copy of each service's global model."""
        return {
            service.name: {name: array.copy() for name, array in service.model.items()}
            for service in self._federation.services
        }

    def step(self) -> RoundMetrics | None:
        """Run one round, and return each service's row of `rounds.csv`; None once the run has reached its end."""
        with self._isolate():
            if not (records := self._federation.run_round(self._engine)):
                return None
            self._writer.append_round(records, self._engine)
        return {row["service"]: dict(row) for row in records.rounds}

    def finish(self, report: bool = True) -> dict[str, Any]:
        """End the run at this round, write its models and summary, and return the summary as `run` does."""
        with self._isolate():
            if not self._federation.is_finished:
                self._federation.stop_reason = "its caller finished it"
            self._writer.save_checkpoint(self._engine)
            self._writer.append_rows(self._federation.close(self._engine))
            summary = self._writer.finish_run(build_summary(self._federation))
            if report:
                write_report(self.directory, figures=False)
        self.close()
        return summary | {"folder": str(self.directory)}

    def close(self) -> None:
        """Release the directory and the workers. An unfinished run can be resumed from its last checkpoint."""
        self.__exit__(None, None, None)

    def format_progress(self, metrics: RoundMetrics) -> str:
        """Return one line that describes the round with these `metrics`."""
        parts = []
        for service in self._federation.services:
            row, primary_metric = metrics[service.name], service.app.primary_metric
            keys = [primary_metric] if primary_metric else sort_metrics(get_metric_columns(row))[:1]
            scores = "".join(f", {key} {row[key]:.4g}" for key in keys if key in row)
            parts.append(f"{service.name}: delivered {row['delivered']} of {row['asked']}{scores}")
        limit = f"/{self.scenario.rounds}" * (self.scenario.rounds < MAX_ROUNDS)
        return f"round {self.round}{limit} at {self._federation.elapsed_s:.1f} s; {'; '.join(parts)}"

    def __iter__(self) -> Iterator[RoundMetrics]:
        return iter(self.step, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        resources, self._resources = self._resources, None
        if resources:
            resources.__exit__(error_type, error, traceback)

    @contextmanager
    def _isolate(self) -> Iterator[ExitStack]:
        """Run the block with the run's own module path and log level. An error closes the run."""
        if self._resources is None:
            raise RunError("the simulation is closed; create another with resume=True to continue its run")
        with preserve_caller_state(), stop_on_fatal_error():
            sys.path.insert(0, self.scenario.modules)
            logging.getLogger("flwr").setLevel(logging.ERROR)
            try:
                yield self._resources
            except BaseException as error:
                self.__exit__(type(error), error, error.__traceback__)
                raise


def build_federation(
    scenario: Scenario, out: str | Path | None, workers: int | None, resume: bool
) -> tuple[Federation, str]:
    """Validate all input, and return the federation with any warning. No file is changed."""
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers must be from 1 to {MAX_WORKERS:,}, but is {workers}")
    if out is not None:
        check_output_directory(Path(out), scenario, resume)
    elif resume:
        raise InputError("--resume needs --out, the directory of the run to continue")
    unload_stale_modules(scenario)
    federation = Federation(scenario)
    check_capacity(federation, worker_count=workers if workers and workers > 1 else 0)
    return federation, check_privacy(federation, is_stored=out is not None and (Path(out) / CHECKPOINT_FILE).exists())


def check_privacy(federation: Federation, is_stored: bool) -> str:
    """Refuse a new run in which an update could avoid every private tier. For a stored run, return a warning."""
    error = find_privacy_error(federation.scenario, federation.world)
    if error and not is_stored:
        raise InputError(error)
    return error


@contextmanager
def _start_local_engine(federation: Federation, workers: int | None) -> Iterator[Engine]:
    scenario_json = federation.scenario.model_dump_json()
    if workers and workers > 1:
        with start_worker_hosts(scenario_json, federation.learners, workers) as hosts:
            yield LocalEngine(federation.aggregation_config, hosts)
    else:
        yield LocalEngine(federation.aggregation_config, VehicleHost(scenario_json, keeps_device_models=True))
