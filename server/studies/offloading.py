"""`motorcade reproduce offloading`: figures 4 to 7 of Ye et al. (2023), and the margin over HEFT."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ...client.offloading.app import OffloadingApp
from ...client.offloading.baselines import LEARNING_BASELINES
from ...sim.core.arrays import Floats
from ...sim.world import World
from ..config.scenario import Scenario
from ..report.figures import COLORS, create_figure, draw_curves, draw_legend, save_plot
from ..storage.export import print_table, write_csv, write_table
from .offloading_claims import SeedResults, compute_margins, evaluate_claims, format_interval
from .replication import run_replications

SERVICE_KEY = "services.offloading"
METHODS = ("mobility", "lowest-id", "mobic")
POLICIES = ("ddqn", "heft", "q-learning", "greedy", "random")


@dataclass(frozen=True)
class StudySize:
    seeds: int
    reduced_seeds: int
    """The seed count of every case but the default."""
    rounds: int
    reduced_rounds: int
    episodes: int
    vehicles: tuple[int, ...]


FULL = StudySize(seeds=10, reduced_seeds=5, rounds=30, reduced_rounds=10, episodes=10, vehicles=(50, 100, 150, 200))
QUICK = StudySize(seeds=2, reduced_seeds=2, rounds=12, reduced_rounds=3, episodes=2, vehicles=(50, 150, 200))


def measure(arms: dict[str, Scenario], seeds: int) -> dict[str, SeedResults]:
    """Run each of `arms` with `seeds` seeds in a temporary directory, and return the results by arm name."""
    with TemporaryDirectory() as directory:
        return {
            name: SeedResults.from_runs(runs) for name, runs in run_replications(arms, seeds, Path(directory)).items()
        }


def reproduce(out: Path, quick: bool) -> None:
    """Write the figures and tables to the directory `out`; with fewer seeds and points if `quick`."""
    size = QUICK if quick else FULL

    def load_arm(preset: str, *overrides: str) -> Scenario:
        return Scenario.load(preset, [f"rounds={size.rounds}", f"{SERVICE_KEY}.episodes={size.episodes}", *overrides])

    short_overrides = f"rounds={size.reduced_rounds}", f"{SERVICE_KEY}.curve_episodes=1"
    long_overrides = (
        *short_overrides,
        "work_s=20",
        "rounds=4",
        f"{SERVICE_KEY}.episodes=3",
    )  # short episodes understate overload
    cases = [
        ("default", size.seeds, load_arm("corridor", *short_overrides * quick)),
        ("fdto", size.reduced_seeds, load_arm("fdto", short_overrides[1])),
        (
            "fdto, data x 10",
            size.reduced_seeds,
            load_arm("fdto", *short_overrides, "tasks.min_bits=1e7", "tasks.max_bits=8e7"),
        ),
        (
            "default, no look-ahead",
            size.reduced_seeds,
            load_arm("corridor", *short_overrides, f"{SERVICE_KEY}.lookahead=0"),
        ),
    ]
    if not quick:
        cases += [
            ("2.5 tasks a second", size.reduced_seeds, load_arm("corridor", *long_overrides, "tasks.rate_hz=2.5")),
            ("5 tasks a second", 3, load_arm("corridor", *long_overrides, "tasks.rate_hz=5", "rounds=2")),
            ("the paper's learner", 3, load_arm("fdto-paper", short_overrides[1], "rounds=100")),
        ]
    against_heft = [name for name, _, _ in cases]
    for method, count in product(METHODS, size.vehicles):
        baselines = list(POLICIES[1:] if method == "mobility" else ["heft"])
        keys = f"road.vehicles={count}", f"clusters.method={method}", f"{SERVICE_KEY}.rivals={baselines}"
        cases.append((f"{method}, {count} vehicles", size.reduced_seeds, load_arm("fdto", *short_overrides, *keys)))
    arms: dict[str, SeedResults] = {}
    for seeds in sorted({seeds for _, seeds, _ in cases}):
        arms |= measure({name: scenario for name, case_seeds, scenario in cases if case_seeds == seeds}, seeds)

    by_method = {method: [arms[f"{method}, {count} vehicles"] for count in size.vehicles] for method in METHODS}
    steps = Scenario.load("fdto").services["offloading"].model_dump()["steps"] * np.arange(1, size.rounds + 1)
    _draw_figures(out, size.vehicles, by_method, steps, arms["fdto"], arms["default"])
    results = {
        "claims": evaluate_claims(size.vehicles, by_method, steps, arms["fdto"], arms["fdto, data x 10"]),
        "margins": [{"case": name} | compute_margins(arms[name]) for name in against_heft],
        "federation": _compare_training_modes(out, arms["default"], size),
    }
    write_csv(out / "runs.csv", [{"case": name} | row for name, _, _ in cases for row in arms[name].build_rows()])
    for name, rows in results.items():
        write_table(out / name, rows)
        print_table(rows, name.capitalize())


def _draw_figures(
    out: Path,
    vehicles: Sequence[int],
    by_method: dict[str, list[SeedResults]],
    steps: Any,
    fdto: SeedResults,
    default: SeedResults,
) -> None:
    save_plot(out / "figure4", steps, {"ddqn": fdto.get_column("train_loss")}, "gradient steps", "loss")
    with create_figure(out / "figure5", figsize=(7.0, 2.5)) as figure:
        panels = {
            "completion latency (s)": lambda runs: runs.get_metric("ddqn"),
            "cluster age at the end (rounds)": lambda runs: runs.get_column("cluster_age")[:, -1],
            "head changes a round": lambda runs: runs.get_column("head_changes")[:, 1:].mean(axis=1),
        }
        for axes, (label, get_values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
            samples = {method: np.transpose([*map(get_values, arms)]) for method, arms in by_method.items()}
            draw_curves(axes, vehicles, samples, "vehicles", label)
        draw_legend(figure)
    for name, key, label in (("figure6", "computation_s", "computation"), ("figure7", "latency_s", "completion")):
        samples = {
            policy: np.transpose([runs.get_metric(policy, key) for runs in by_method["mobility"]])
            for policy in POLICIES
        }
        save_plot(out / name, vehicles, samples, "vehicles", f"{label} latency (s)")
    with create_figure(out / "latency_parts") as figure:
        axes = figure.add_subplot()
        policies = [*default.summaries[0]["latency_s"]][::-1]
        left = np.zeros(len(policies))
        for part, color, hatch in zip(
            ("computing", "transfer", "queueing"), COLORS, ("", "////", "...."), strict=False
        ):
            width = [default.get_metric(policy, f"{part}_s").mean() for policy in policies]
            axes.barh(policies, width, left=left, label=part, color=color, hatch=hatch, edgecolor="white")
            left += width
        axes.set_xlabel("completion latency (s)")
        figure.legend(loc="outside upper center", ncols=3)


def _compare_training_modes(out: Path, default: SeedResults, size: StudySize) -> list[dict[str, Any]]:
    """Plot the latency relative to HEFT's by round, for federated, local and central training; return the table."""
    heft_s = default.get_column("heft_latency_s")[: size.reduced_seeds, :15]
    curve = [f"{SERVICE_KEY}.episodes={size.episodes}", *[f"{SERVICE_KEY}.curve_episodes=1"] * (size is QUICK)]
    scenario = Scenario.load("corridor", curve)
    latency_s = {"federated": default.get_column("latency_s")[: size.reduced_seeds, :15]}
    for name in ("alone", "central"):
        latency_s[name] = np.array(
            [train_baseline_curve(scenario, seed, f"ddqn-{name}", heft_s.shape[1]) for seed in range(len(heft_s))]
        )
    ratios = {name: curve_s / heft_s for name, curve_s in latency_s.items()}
    rounds = np.arange(1, heft_s.shape[1] + 1)
    with create_figure(out / "federation") as figure:
        draw_curves(axes := figure.add_subplot(), rounds, ratios, "round", "latency / HEFT's")
        axes.axhline(1, color="0.4", linewidth=0.8)
        draw_legend(figure)

    return [
        {
            "learner": name,
            "rounds to HEFT": find_convergence_round(ratio, 1.0),
            "rounds to 0.97 x HEFT": find_convergence_round(ratio, 0.97),
            f"/ HEFT at round {len(rounds)}": format_interval(ratio[:, -1]),
        }
        for name, ratio in ratios.items()
    ]


def find_convergence_round(values: Floats, threshold: float) -> int | str:
    """Return the first round from which the mean of `values`, shape (seeds, rounds), stays at or below `threshold`."""
    round_count = values.shape[1]
    trailing_count = np.logical_and.accumulate(values.mean(axis=0)[::-1] <= threshold).sum()
    return int(round_count - trailing_count + 1) if trailing_count else f"over {round_count}"


def train_baseline_curve(scenario: Scenario, seed: int, name: str, rounds: int) -> list[float]:
    """Return the latency of the learning baseline `name` after each of `rounds` rounds."""
    print(f"{name}: seed {seed + 1}", file=sys.stderr)
    settings: Any = scenario.services["offloading"].model_copy(update={"rivals": []})
    app = OffloadingApp("offloading", settings, World(scenario.model_copy(update={"seed": seed})), scenario.modules)
    learner = LEARNING_BASELINES[name](app.world, settings, app.network, app.learners)
    latency_s = []
    for _ in range(rounds):
        learner.train_round()
        latency_s.append(learner.evaluate(app.curve_evaluation)["latency_s"])
    return latency_s
