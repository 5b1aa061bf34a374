"""Five ways to train in the `city` preset, at three speeds: accuracy against time, bytes and energy."""

from pathlib import Path
from typing import Any

import numpy as np

from ...sim.core.arrays import Floats
from ..config.scenario import Scenario
from ..report.figures import create_figure, draw_legend, draw_line
from ..report.intervals import compute_confidence_interval
from ..storage.export import print_table, write_table
from ..storage.reader import StoredRun
from .replication import run_replications

FIRST_SEED = 1000
"""The presets were tuned on other seeds."""
TARGET_ACCURACY = 0.8
SPEEDS_KMH = (15, 35, 70)
QUICK_SIZE = 1, 100, 5
FULL_SIZE = 5, 300, 40
"""The seeds, the simulated seconds of a run, and the thousands of steps of centralized training."""
SERVICE = "services.classify"
METHODS: dict[str, tuple[str, list[str]]] = {
    "synchronous": ("city", []),
    "deadline": ("city", ["tiers.rsu.trigger=forward", "tiers.cloud.trigger=deadline", "tiers.cloud.deadline_s=5.5"]),
    "FedAsync": (
        "city-fedbuff",
        ["tiers.cloud={strategy='FedAsync', options={alpha=0.6}, buffer_size=1, max_staleness=200}"],
    ),
    "FedBuff": ("city-fedbuff", []),
    "contact": ("city-contact", []),
}
"""Each method's preset and overrides."""
AXES = {"time_s": "Simulated time (s)", "sent_gb": "Sent (GB)", "energy_kj": "Energy (kJ)"}

Curve = dict[str, Floats]
"""The accuracy and each of `AXES`, at every scored round of one run."""


def reproduce(out: Path, quick: bool, data: Path | None = None) -> None:
    """Write the figure `mobility` and the table of the same name to `out`. Without `data`, train on the digits."""
    seed_count, duration_s, centralized_rounds = QUICK_SIZE if quick else FULL_SIZE
    shared = [f"seed={FIRST_SEED}", *([f"{SERVICE}.data={data.resolve()}"] if data else [])]
    arms = {
        f"{method}-{speed_kmh}": Scenario.load(
            preset, [*overrides, *shared, *_scale_speeds(speed_kmh), f"duration_s={duration_s}"]
        )
        for speed_kmh in SPEEDS_KMH
        for method, (preset, overrides) in METHODS.items()
    }
    arms["centralized"] = _build_centralized_scenario(shared, centralized_rounds)
    runs = run_replications(arms, seed_count, out / "runs")
    curves = {arm: [read_curve(run) for run in arm_runs] for arm, arm_runs in runs.items()}
    bound = float(np.mean([curve["accuracy"].max() for curve in curves["centralized"]]))
    rows = [
        {"speed_kmh": speed_kmh, "method": method} | summarize_curves(curves[f"{method}-{speed_kmh}"])
        for speed_kmh in SPEEDS_KMH
        for method in METHODS
    ]
    write_table(out / "mobility", rows)
    print_table(rows, f"To {TARGET_ACCURACY:.0%} accuracy; centralized training reaches {bound:.1%}")
    _draw_curves(out / "mobility", curves, bound)


def read_curve(run: StoredRun) -> Curve:
    columns = run.services["classify"].columns
    accuracy = columns.get("accuracy", np.full(len(columns["round"]), np.nan))
    curve = {
        "accuracy": accuracy,
        "time_s": columns["simulated_s"],
        "sent_gb": columns["bytes"].cumsum() / 1e9,
        "energy_kj": columns["energy_j"].cumsum() / 1e3,
    }
    return {name: values[~np.isnan(accuracy)] for name, values in curve.items()}


def summarize_curves(curves: list[Curve]) -> dict[str, Any]:
    """Return the means over seeds. The costs of the target are NaN if any seed misses it."""
    crossings = [np.flatnonzero(curve["accuracy"] >= TARGET_ACCURACY) for curve in curves]
    row: dict[str, Any] = {"reached": f"{sum(len(indices) > 0 for indices in crossings)} of {len(curves)}"}
    for axis in AXES:
        costs = [
            curve[axis][indices[0]] if len(indices) else np.nan
            for curve, indices in zip(curves, crossings, strict=True)
        ]
        row[axis] = float(np.mean(costs))
    return row | {"final_accuracy": float(np.mean([curve["accuracy"][-1] for curve in curves]))}


def _scale_speeds(speed_kmh: float) -> list[str]:
    """Return overrides that scale the `city` preset's distribution of speeds to the mean `speed_kmh`."""
    road = Scenario.load("city").road
    keys = "speed_kmh", "speed_sd_kmh", "min_speed_kmh", "max_speed_kmh"
    return [f"road.{key}={getattr(road, key) * speed_kmh / road.speed_kmh}" for key in keys]


def _build_centralized_scenario(shared: list[str], rounds: int) -> Scenario:
    """Return the same model under plain SGD: one learner has all the data, and is always in coverage."""
    network = "road.vehicles=1", "sites.rsu.count=1", "sites.rsu.radius_m=1e5", f"{SERVICE}.model_bytes=1"
    training = "share=1", "split=iid", "steps=1000", "learning_rate=0.05", "cycles_per_sample=1"
    schedule = f"rounds={rounds}", "evaluate_every_s=1e-3", "tiers.cloud.strategy=FedAvg"
    return Scenario.load("city", [*shared, *network, *(f"{SERVICE}.{setting}" for setting in training), *schedule])


def _draw_curves(path: Path, curves: dict[str, list[Curve]], bound: float) -> None:
    with create_figure(path, figsize=(7.2, 6.4)) as figure:
        grid = figure.subplots(len(SPEEDS_KMH), len(AXES), sharex="col", sharey=True, squeeze=False)
        for row, speed_kmh in zip(grid, SPEEDS_KMH, strict=True):
            for axes, axis in zip(row, AXES, strict=True):
                for index, method in enumerate(METHODS):
                    runs = curves[f"{method}-{speed_kmh}"]
                    x = np.linspace(max(run[axis][0] for run in runs), min(run[axis][-1] for run in runs), 60)
                    accuracy = [100 * np.interp(x, run[axis], run["accuracy"]) for run in runs]
                    draw_line(axes, index, method, x, compute_confidence_interval(accuracy)[0])
                axes.axhline(100 * bound, color="0.3", linestyle=":", label="centralized")
                axes.set_ylim(50, min(100 * bound + 3, 100))
            row[0].set_ylabel(f"Accuracy at {speed_kmh} km/h (%)")
        for axes, label in zip(grid[-1], AXES.values(), strict=True):
            axes.set_xlabel(label)
        draw_legend(figure, columns=6)
