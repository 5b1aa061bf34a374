"""Two checks of the simulator's accuracy, with a NumPy app of 6.5 MB on the preset `city`.

`step` halves `links.step_s`, and compares the mean simulated time of 10 rounds over 10 seeds.
`handover TRACE` counts, from the trace and the tables alone, how many reachable updates are delivered. An update is
reachable if its vehicle stays within one RSU's radius for 10 s after its training ends.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import numpy as np

from motorcade.server import Scenario, run
from motorcade.sim.world import World

APP_OVERRIDES = [
    f"modules={Path(__file__).parents[1] / 'tests' / 'apps'}",
    'services.toy={app="toy:app", model="toy:first_model", share=0.2, model_bytes=6.5e6, evaluate_every=0}',
]
COVERED_S = 10


def run_city(*overrides):
    """Return the scenario, the summary and the rows of `updates.csv`."""
    scenario = Scenario.load("city", [*APP_OVERRIDES, *overrides])
    with tempfile.TemporaryDirectory() as directory:
        summary = run(scenario, directory, report=False)
        with (Path(directory) / "updates.csv").open(newline="") as file:
            return scenario, summary, list(csv.DictReader(file))


def compare_step_sizes(seed_count, overrides):
    settings = "rounds=10", "duration_s=1e6", *overrides
    times_s = np.array([
        [
            run_city(f"seed={seed}", f"links.step_s={step_s}", *settings)[1]["simulated_s"]
            for seed in range(seed_count)
        ]
        for step_s in (0.1, 0.05)
    ])  # fmt: skip
    coarse_s, fine_s = times_s.mean(axis=1)
    print(f"mean total time: {coarse_s:.3f} s at step_s = 0.1, {fine_s:.3f} s at 0.05: {fine_s / coarse_s - 1:+.4%}")
    print(f"largest change of one seed: {np.abs(times_s[1] / times_s[0] - 1).max():.4%}")


def list_covering_sites(world, vehicle, time_s):
    """Return the RSUs that cover `vehicle` every second from `time_s` to `COVERED_S` later, on one trip."""
    sites, trips = world.sites, set()
    is_covering = sites.tier_names == "rsu"
    for sample_s in world.start_s + time_s + np.arange(COVERED_S + 1):
        snapshot = world.mobility.get_snapshot(sample_s)
        if vehicle not in snapshot.ids:
            return []
        row = np.searchsorted(snapshot.ids, vehicle)
        trips.add(snapshot.trip[row])
        is_covering &= np.linalg.norm(sites.xyz[:, :2] - snapshot.xy[row], axis=1) <= sites.radius_m
    return np.flatnonzero(is_covering).tolist() if len(trips) == 1 else []


def measure_handover(trace, seed_count, overrides):
    """Capacity is ignored, so the share of reachable updates that are delivered is a lower bound."""
    print("handover  trained  delivered  reachable  delivered_of_reachable")
    for handover in ("true", "false"):
        outcomes = []
        for seed in range(seed_count):
            settings = f"mobility.trace={trace}", f"links.handover={handover}", f"seed={seed}", "duration_s=850"
            scenario, _, updates = run_city(*settings, *overrides)
            world = World(scenario)
            vehicles = {name: vehicle for vehicle, name in enumerate(world.names)}
            for row in updates:
                if row["trained_s"] and row["outcome"] != "pending":
                    sites = list_covering_sites(world, vehicles[row["vehicle"]], float(row["trained_s"]))
                    outcomes.append((row["outcome"] == "delivered", bool(sites)))
        is_delivered, is_reachable = np.array(outcomes).T
        counts = f"{len(outcomes):7}  {is_delivered.sum():9}  {is_reachable.sum():9}"
        print(f"{handover:8}  {counts}  {is_delivered[is_reachable].mean():22.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["step", "handover"])
    parser.add_argument("trace", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--set", action="append", default=[], help="KEY=VALUE")
    arguments = parser.parse_args()
    if arguments.check == "step":
        compare_step_sizes(arguments.seeds, arguments.set)
    elif arguments.trace:
        measure_handover(arguments.trace, arguments.seeds, arguments.set)
    else:
        parser.error("the check `handover` needs a trace")
