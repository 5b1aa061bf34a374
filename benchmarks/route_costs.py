"""The round cost that each planner incurs in real runs, with a model of 6.5 MB.

    python benchmarks/route_costs.py [--first-seed 100] [--seeds 10] [--rounds 2]

A round's measured cost is `time_weight` x its time + `energy_weight` x its energy per learner + the cost of each
missing update. That last price is the mean over a seed's `mdp` rounds, so that it is the same for every planner.
The target for `joint` is at most 1.02 of the best other planner.
"""

import argparse
import csv
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np

from motorcade.hierarchy.costs import compute_missing_update_cost, compute_weighted_cost
from motorcade.hierarchy.planners import PLANNERS
from motorcade.hierarchy.router import find_planner_error
from motorcade.server import Scenario, run
from motorcade.server.storage.export import print_table
from motorcade.sim.world import World

APP_DIRECTORY = Path(__file__).resolve().parents[1] / "tests" / "apps"
SERVICE = {"app": "toy:app", "model": "toy:first_model", "model_bytes": 6.5e6}
LEARNER_SHARES = {"air-ground": 0.2, "corridor": 1.0}


def measure_run(scenario):
    """Return the means over rounds of the base cost, the missing updates, and the cost of a missing update."""
    planner = PLANNERS[scenario.routing.planner]
    missing_costs = []

    def plan_and_record(problem):
        missing_costs.append(compute_missing_update_cost(problem))
        return planner(problem)

    with tempfile.TemporaryDirectory() as directory, patch.dict(PLANNERS, {scenario.routing.planner: plan_and_record}):
        run(scenario, directory, report=False)
        rows = list(csv.DictReader((Path(directory) / "rounds.csv").read_text().splitlines()))
    round_s, energy_j, selected, delivered = (
        np.array([float(row[column]) for row in rows]) for column in ("round_s", "energy_j", "selected", "delivered")
    )
    base_cost = compute_weighted_cost(scenario.routing, round_s, energy_j / selected)
    return base_cost.mean(), (selected - delivered).mean(), np.mean(missing_costs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for preset, share in LEARNER_SHARES.items():
        keys = {"preset": preset, "rounds": arguments.rounds, "modules": str(APP_DIRECTORY)}
        base = Scenario.model_validate(keys | {"services": {"toy": SERVICE | {"share": share}}})
        sites = World(base).sites
        results = {
            name: np.array([measure_run(base.changed(f"routing.planner={name}", f"seed={seed}")) for seed in seeds]).T
            for name in PLANNERS
            if not find_planner_error(name, sites)
        }
        missing_cost = results["mdp"][2]
        rows = [
            {"planner": name, "cost": (base_cost + missing_cost * missing).mean()}
            | {"base cost": base_cost.mean(), "missing updates": missing.mean()}
            for name, (base_cost, missing, _) in results.items()
        ]
        best_cost = min(row["cost"] for row in rows if row["planner"] != "joint")
        print_table([row | {"of the best other": row["cost"] / best_cost} for row in rows], preset)


if __name__ == "__main__":
    main()
