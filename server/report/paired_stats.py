"""A sweep's finished runs by arm and seed, and comparisons between arms on the seeds that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isfinite, nan
from pathlib import Path
from typing import Any

import numpy as np

from ...sim.core.arrays import Floats
from ...sim.core.exceptions import InputError, format_unknown_name
from ..storage.reader import StoredRun, read_json, read_run, translate_read_errors
from ..storage.schema import SUMMARY_FILE, SWEEP_FILE
from .elements import Estimate, Series
from .intervals import compute_confidence_interval

BySeed = Mapping[int, float]
LIMIT_KEYS = ("rounds", "duration_s")


@dataclass(frozen=True)
class StoredSweep:
    seeds: list[int]
    settings: dict[str, dict[str, Any]]
    """By arm."""
    runs: dict[str, dict[int, StoredRun]]
    """By arm and seed. The baseline is first, and an arm with no finished run is absent."""

    def list_runs(self) -> list[StoredRun]:
        return [run for runs in self.runs.values() for run in runs.values()]

    def collect_values(self, get_value: Callable[[StoredRun], float | None]) -> dict[str, BySeed]:
        """Return `get_value` of each run by arm, without the runs and arms for which it is None or not finite."""
        values = {
            arm: {
                seed: value for seed, run in runs.items() if (value := get_value(run)) is not None and isfinite(value)
            }
            for arm, runs in self.runs.items()
        }
        return {arm: by_seed for arm, by_seed in values.items() if by_seed}


def read_sweep(
    output_directory: Path,
    baseline: str | None = None,
    arms: Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
) -> StoredSweep:
    """Read the finished runs of `arms` (by default, all), with `baseline` first, and rename arms by `labels`."""
    manifest = read_json(output_directory / SWEEP_FILE)
    with translate_read_errors(output_directory / SWEEP_FILE):
        seeds = manifest["seeds"]
        entries = {entry["name"]: entry for entry in manifest["arms"]}
        settings = {name: entry["settings"] for name, entry in entries.items()}
        directories = {name: output_directory / entry["folder"] for name, entry in entries.items()}
    labels = labels or {}
    baselines = [] if baseline is None else [baseline]
    for option, names in (("--baseline", baselines), ("--arm", arms), ("--label", labels)):
        for name in names:
            if name not in entries:
                raise InputError(f"{option}: {format_unknown_name('arm', name, entries)}")
    selected: dict[str, str] = {}
    for name in dict.fromkeys([*baselines, *(arms or entries)]):
        if (label := labels.get(name, name)) in selected:
            raise InputError(f'--label: the arms "{selected[label]}" and "{name}" would both be labeled "{label}"')
        selected[label] = name
    runs = {}
    for label, name in selected.items():
        paths = {seed: directories[name] / f"seed-{seed}" for seed in seeds}
        summarized = {seed: read_run(path) for seed, path in paths.items() if (path / SUMMARY_FILE).is_file()}
        # A run with a summary is still unfinished if the sweep has since raised its limit.
        limits = {key: entries[name][key] for key in LIMIT_KEYS if entries[name].get(key) is not None}
        if finished := {
            seed: run for seed, run in summarized.items() if run.rounds and limits.items() <= run.scenario.items()
        }:
            runs[label] = finished
    return StoredSweep(seeds=seeds, settings={label: settings[name] for label, name in selected.items()}, runs=runs)


def estimate_mean(values: BySeed) -> Estimate:
    return (
        Estimate(*map(float, compute_confidence_interval(list(values.values())))) if values else Estimate(nan, nan, nan)
    )


def estimate_paired_difference(values: BySeed, baseline: BySeed) -> Estimate:
    """Pairing by seed removes the variance of the traffic, which both arms share."""
    return estimate_mean({seed: values[seed] - baseline[seed] for seed in values if seed in baseline})


def build_comparison_rows(
    values: Mapping[str, BySeed], value_column: str, name_column: str = "Arm"
) -> list[dict[str, Any]]:
    """Return a row for each entry of `values`, with its paired difference from the first."""
    baseline = next(iter(values), "")
    return [
        {name_column: name, "Seeds": len(by_seed), value_column: estimate_mean(by_seed)}
        | ({} if name == baseline else {"Difference": estimate_paired_difference(by_seed, values[baseline])})
        for name, by_seed in values.items()
    ]


def estimate_mean_curve(name: str, curves: list[tuple[Floats, Floats]]) -> Series:
    """Return the mean and 95% interval of `curves`, each one seed's x and y, over the range of x that all cover.

    y is NaN in a round that was not evaluated. Seeds are compared at equal x, by linear interpolation at the
    mean x of their first, second, and later evaluations.
    """
    scored = [(x[~np.isnan(y)], y[~np.isnan(y)]) for x, y in curves]
    point_count = min(len(x) for x, _ in scored)
    first_x = max(x[0] for x, _ in scored)
    last_x = min(x[-1] for x, _ in scored)
    grid = np.mean([x[:point_count] for x, _ in scored], axis=0)
    if first_x <= last_x:  # otherwise the seeds have no x in common, as after one round of different lengths
        grid = np.unique(np.append(grid, last_x).clip(first_x, last_x))
    return Series(name, grid, *compute_confidence_interval([np.interp(grid, x, y) for x, y in scored]))
