"""Figures 5 to 9 of Shinde and Tarchi, their claims, and how our planner compares."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from ..config.scenario import Scenario
from ..report.figures import save_plot
from ..report.intervals import compute_confidence_interval
from ..storage.export import print_table, write_csv, write_table
from .routes_claims import UNCAPPED, Curves, evaluate_claims
from .routes_plans import compare_planners

PAPER_PLANNERS = ("mdp-ra", "mdp-md", "mdp", "c-fl", "md-fl", "ra-fl", "fedr-fl")
ALL_PLANNERS = (*PAPER_PLANNERS, "nearest-uav", "joint")
FIRST_SEED = 100
"""The constants of `joint` were chosen on seeds under 20."""
# File, routing.cost, measure, its label, the factor to the label's unit, and whether the axis is logarithmic.
FIGURES = (
    ("fig5-cost", "paper", "cost", "Cost (eq. 9)", 1, True),
    ("fig6-latency", "paper", "iteration_s", "Latency of an iteration (ms)", 1e3, True),
    ("fig7-energy", "paper", "iteration_j", "Energy (mJ a vehicle, an iteration)", 1e3, True),
    ("fig8-penalty", "paper", "penalty", "Penalty", 1, False),
    ("fig9-iterations", "paper", "iterations", "Iterations", 1, False),
    ("fair-cost", "fair", "cost", "Fair training cost", 1, True),
    ("round-cost", "round", "base_cost", "Base cost of a round (x 1000)", 1e3, False),
    ("round-delivered", "round", "delivered_share", "Updates delivered (%)", 100, False),
)


def reproduce(out: Path, quick: bool) -> None:
    vehicles = (200, 400, 700) if quick else (200, 300, 400, 500, 600, 700)
    seeds = range(FIRST_SEED, FIRST_SEED + (5 if quick else 30))
    costs = {cost: sweep_vehicle_counts(cost, vehicles, seeds) for cost in ("paper", "fair", "round")}
    write_csv(out / "plans.csv", [
        {"routing_cost": cost, "planner": name, "vehicles": count, "seed": seed}
        | {measure: float(curves[measure][name][i, j]) for measure in curves if measure != "plan_s"}
        for cost, curves in costs.items() for name in curves["cost"]
        for j, count in enumerate(vehicles) for i, seed in enumerate(seeds)
    ])  # fmt: skip
    for name, cost, measure, label, factor, log in FIGURES:
        samples = {planner: factor * values for planner, values in costs[cost][measure].items()}
        save_plot(out / name, vehicles, samples, "Vehicles", label, log)
    for name, title, rows in (
        ("claims", "The paper's claims", evaluate_claims(costs["paper"])),
        ("joint", "The round cost of joint, as a fraction of a baseline's", compute_margins(costs["round"], vehicles)),
    ):
        write_table(out / name, rows)
        print_table(rows, title)


def sweep_vehicle_counts(cost: str, vehicles: Sequence[int], seeds: Sequence[int]) -> Curves:
    columns = []
    for count in track(vehicles, f"Planning for the {cost} cost", console=Console(stderr=True), transient=True):
        scenario = Scenario.load("air-ground", [f"road.vehicles={count}", f"routing.cost={cost}"])
        scores = compare_planners(scenario, PAPER_PLANNERS if cost == "paper" else ALL_PLANNERS, seeds)
        if cost == "paper":
            scores[UNCAPPED] = compare_planners(scenario.changed(f"sites.hap.cap={count}"), ["c-fl"], seeds)["c-fl"]
        columns.append(scores)
    return {
        measure: {name: np.column_stack([scores[name][measure] for scores in columns]) for name in columns[0]}
        for measure in columns[0]["mdp"]
    }


def compute_margins(curves: Curves, vehicles: Sequence[int]) -> list[dict[str, Any]]:
    """Against the best of the paper's planners on each seed, and against `nearest-uav`."""
    costs, delivered, rows = curves["cost"], curves["delivered_share"], []
    for baseline, names in (("the paper's best", PAPER_PLANNERS), ("nearest-uav", ("nearest-uav",))):
        ratio, low, high = compute_confidence_interval(costs["joint"] / np.min([costs[name] for name in names], axis=0))
        baseline_share = np.max([delivered[name] for name in names], axis=0).mean(axis=0)
        rows += [
            {"baseline": baseline, "vehicles": count, "ratio": ratio[j], "low": low[j], "high": high[j]}
            | {"joint delivers": delivered["joint"][:, j].mean(), "baseline delivers": baseline_share[j]}
            for j, count in enumerate(vehicles)
        ]
    return rows
