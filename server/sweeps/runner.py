"""A sweep: every arm with every seed, skipping the runs that are already finished."""

import json
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ...sim.core.exceptions import InputError
from ..config.relocation import SCENARIO_FILE, read_inputs
from ..config.scenario import Scenario
from ..config.toml_io import Overrides, flatten_table, format_overrides, read_toml
from ..report import write_report
from ..report.exports import remove_exports
from ..report.terminal import compute_progress
from ..storage.export import encode_csv
from ..storage.filesystem import list_directory, lock_directory, write_atomically
from ..storage.input_hashes import Hasher, check_files, find_input_paths, hash_files, hash_path, list_changed_modules
from ..storage.module_hashes import hash_modules
from ..storage.output_directory import check_output_directory
from ..storage.reader import read_json
from ..storage.schema import CHECKPOINT_FILE, RESULTS_FILE, SUMMARY_FILE, SWEEP_FILE
from .arms import Arm, ScenarioSource, build_arms
from .executors import JobExecutor, create_local_executor, create_ray_executor

MAX_RUNS = 100_000
RESULTS_INTERVAL_S = 10


@dataclass
class Trial:
    """One arm with one seed."""

    arm: Arm
    seed: int
    out: Path
    error: str = ""
    summary: dict[str, Any] | None = None
    """None until the run has finished."""
    outdated_modules: Sequence[str] = ()
    """The modules that have changed since it finished."""

    @property
    def directory(self) -> Path:
        return self.out / "runs" / self.arm.directory_name / f"seed-{self.seed}"

    @property
    def scenario(self) -> Scenario:
        return self.arm.scenario.model_copy(update={"seed": self.seed})


def sweep(
    scenarios: ScenarioSource | Sequence[ScenarioSource] | Mapping[str, ScenarioSource] = None,
    *,
    out: str | Path,
    vary: Mapping[str, Iterable[Any]] | None = None,
    seeds: int = 5,
    overrides: Overrides = (),
    workers: int | None = None,
    ray: str | None = None,
    report: bool = True,
    watch: Callable[[float, str], None] = lambda fraction, line: None,
) -> list[dict[str, Any]]:
    """Run each scenario with each combination of `vary` and each seed, and return the rows of `results.csv`.

    `scenarios` is one scenario, file or preset, a sequence of them, or a mapping by arm name. `out` is the output
    directory; a sweep already in it is resumed. `vary` maps dotted keys to values, and `overrides` are `KEY=VALUE`
    strings for every arm. `seeds` is the number of seeds, counted from the first arm's. `workers` limits the
    concurrent runs, `ray` is the address of a running Ray cluster, and `report` selects whether `report.html` is
    written. `watch` receives the completed fraction and a status line.

    Invalid input raises `InputError` before any run starts. A failed run has the status "failed" and an error.
    """
    for name, count in (("seeds", seeds), ("workers", 1 if workers is None else workers)):
        if not 1 <= count <= MAX_RUNS:
            raise InputError(f"--{name} must be from 1 to {MAX_RUNS:,}, but is {count}")
    sources = [scenarios] if isinstance(scenarios, ScenarioSource) else scenarios
    arms, out = build_arms(sources, vary or {}, format_overrides(overrides)), Path(out).resolve()
    if len(arms) * seeds > MAX_RUNS:
        raise InputError(f"the sweep has {len(arms) * seeds:,} runs, but the limit is {MAX_RUNS:,}")
    if (names := list_directory(out, SWEEP_FILE)) and SWEEP_FILE not in names:
        raise InputError(f"--out {out}: the directory holds other files; choose a new or empty directory")
    paired_seeds = list(range(arms[0].scenario.seed, arms[0].scenario.seed + seeds))
    # Seed by seed, so that an interrupted sweep can still compare its arms.
    trials = [Trial(arm=arm, seed=seed, out=out) for seed in paired_seeds for arm in arms]
    hasher = cache(hash_path)
    manifest = {
        "format": 1,
        "seeds": paired_seeds,
        "arms": [
            {
                "name": arm.name,
                "folder": f"runs/{arm.directory_name}",
                "rounds": arm.scenario.rounds,
                "duration_s": arm.scenario.duration_s,
                "settings": arm.settings,
            }
            for arm in arms
        ],
        "files": _hash_arm_inputs(arms, out, hasher),
    }
    missing = [trial for trial in trials if not _is_finished(trial, hasher)]
    modules = {arm.directory_name: hash_modules(arm.scenario) for arm in arms}
    for trial in trials:
        if trial.summary and (inputs := read_inputs(trial.directory)):
            trial.outdated_modules = list_changed_modules(inputs["modules"], modules[trial.arm.directory_name])
    with create_local_executor(workers) if ray is None else create_ray_executor(ray, workers) as execute_jobs:
        watch(0, "checking the arms")
        _validate_arms(missing, execute_jobs)
        with lock_directory(out, "sweep", "run the sweep again to resume"):
            if missing or manifest != read_json(out / SWEEP_FILE):
                remove_exports(out)
            write_atomically(out / SWEEP_FILE, json.dumps(manifest, indent=2).encode() + b"\n")
            for arm in arms:
                (out / "runs" / arm.directory_name).mkdir(parents=True, exist_ok=True)
            try:
                _run_trials(trials, missing, execute_jobs, watch)
            finally:
                rows = _write_results(trials)
            if report:
                write_report(out, figures=False)
    return rows


def _hash_arm_inputs(arms: list[Arm], out: Path, hasher: Hasher) -> dict[str, dict[str, str]]:
    """Return the digests of each arm's input files. Raise `InputError` if one changed since the arm ran."""
    digests_by_arm = read_json(out / SWEEP_FILE).get("files", {})
    for arm in arms:
        digests = hash_files(arm.scenario, hasher)
        current_digests = {path: digests[key] for key, path in find_input_paths(arm.scenario).items() if digests[key]}
        for name, stored_digest in digests_by_arm.get(arm.directory_name, {}).items():
            # A file at another path has moved. One that this process cannot read may be on the workers alone.
            is_same = (
                current_digests[name] == stored_digest
                if name in current_digests
                else stored_digest in current_digests.values() or not all(digests.values())
            )
            if not is_same and any((out / "runs" / arm.directory_name).glob(f"*/{SCENARIO_FILE}")):
                raise InputError(f'{name} has changed since arm "{arm.name}" ran in {out}; choose a new --out')
        digests_by_arm[arm.directory_name] = current_digests
    return digests_by_arm


def _is_finished(trial: Trial, hasher: Hasher) -> bool:
    """Load the summary of a finished `trial`. Raise `InputError` if it ran with other settings or input files."""
    if not trial.directory.exists():
        return False
    try:
        check_output_directory(trial.directory, trial.scenario, resume=True)
        if inputs := read_inputs(trial.directory):
            check_files(inputs["files"], hash_files(trial.scenario, hasher), trial.scenario, trial.directory)
    except InputError as error:
        raise InputError(f'arm "{trial.arm.name}": {str(error).removeprefix("--resume: ")}') from None
    summary = read_json(trial.directory / SUMMARY_FILE)
    rounds = trial.scenario.rounds
    if summary and summary["rounds"] > rounds:
        raise InputError(f"rounds is {rounds}, and {trial.directory} already has {summary['rounds']}")
    if summary and summary["simulated_s"] > (duration_s := trial.scenario.duration_s or math.inf) + 1e-6:
        raise InputError(f"duration_s is {duration_s:g}, and {trial.directory} already has {summary['simulated_s']:g}")
    stored = read_toml(trial.directory / SCENARIO_FILE) if summary else {}
    if summary and (stored["rounds"], stored.get("duration_s")) == (rounds, trial.scenario.duration_s):
        trial.summary = summary
    return trial.summary is not None


def _validate_arms(missing: list[Trial], execute_jobs: JobExecutor) -> None:
    """Validate each arm in a worker, which loads the apps anyway and may see other files than this process."""
    first_trials = list({trial.arm.directory_name: trial for trial in reversed(missing)}.values())[::-1]
    jobs = [{"scenario": trial.scenario.model_dump_json()} for trial in first_trials]
    for job, trial in zip(jobs, first_trials, strict=True):
        if (checkpoint := trial.directory / CHECKPOINT_FILE).exists():
            job["checkpoint"] = str(checkpoint)
    for index, event in execute_jobs(jobs):
        if event.get("input"):
            raise InputError(f'arm "{first_trials[index].arm.name}": {event["error"]}')


def _run_trials(
    trials: list[Trial], missing: list[Trial], execute_jobs: JobExecutor, watch: Callable[[float, str], None]
) -> None:
    jobs = [
        {"scenario": trial.scenario.model_dump_json(), "output_directory": str(trial.directory)} for trial in missing
    ]
    fractions = [0.0] * len(missing)
    finished_count = len(trials) - len(missing)
    failed_count = 0
    next_write_s = 0.0
    watch(0, line := f"{finished_count}/{len(trials)} runs")
    for index, event in execute_jobs(jobs):
        trial = missing[index]
        limits = trial.arm.scenario.rounds, trial.arm.scenario.duration_s
        fractions[index] = compute_progress(event["round"], event["line"], *limits) if "round" in event else 1.0
        if "error" in event:
            trial.error = event["error"]
            trial.summary = None if trial.error else read_json(trial.directory / SUMMARY_FILE)
            finished_count, failed_count = finished_count + (not trial.error), failed_count + bool(trial.error)
            line = f"{finished_count}/{len(trials)} runs{f', {failed_count} failed' * bool(failed_count)}"
            line += f"; {trial.arm.name}, seed {trial.seed} {'failed' if trial.error else 'finished'}"
        if time.monotonic() >= next_write_s:
            _write_results(trials)
            next_write_s = time.monotonic() + RESULTS_INTERVAL_S
        watch(sum(fractions) / len(fractions), line)


def _write_results(trials: list[Trial]) -> list[dict[str, Any]]:
    order = {trial.arm.directory_name: index for index, trial in enumerate(trials)}
    trials = sorted(trials, key=lambda trial: order[trial.arm.directory_name])
    rows = [_build_row(trial) for trial in trials]
    trailing_columns = ["notes", "error", "folder"]
    columns = [*dict.fromkeys(key for row in rows for key in row if key not in trailing_columns), *trailing_columns]
    rows = [{key: row.get(key) for key in columns} for row in rows]
    write_atomically(trials[0].out / RESULTS_FILE, encode_csv([columns, *(row.values() for row in rows)]))
    return rows


def _build_row(trial: Trial) -> dict[str, Any]:
    summary = dict(trial.summary or {})
    status = "finished" if summary else "failed" if trial.error else "waiting"
    row = {"arm": trial.arm.name, **trial.arm.settings, "seed": trial.seed, "status": status}
    services = summary.pop("services", {})
    notes = summary.pop("notes", [])
    if trial.outdated_modules:
        outdated = [f"{module} after the last round" for module in trial.outdated_modules]
        summary["changed_code"] = [*summary.get("changed_code", []), *outdated]
    if "changed_code" in summary:
        summary["changed_code"] = "; ".join(summary["changed_code"])
    results = flatten_table({"rounds_run": summary.pop("rounds", None)} | summary) | flatten_table(services)
    row |= {
        key: value for key, value in results.items() if key not in ("format", *row) and not key.endswith(".headline")
    }
    return row | {
        "notes": "; ".join(notes),
        "error": trial.error,
        "folder": trial.directory.relative_to(trial.out).as_posix(),
    }
