"""How long planners take, and how that grows with the network.

    python benchmarks/routes.py

Times are CPU seconds on the `air-ground` preset, where a fifth of the vehicles send; the median of three seeds
counts. Kernels are compiled first.
"""

import contextlib
import io
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

from motorcade.hierarchy.costs import compute_round_cost
from motorcade.hierarchy.router import Router
from motorcade.server import Scenario
from motorcade.server.storage.export import print_table
from motorcade.server.studies.routes import reproduce
from motorcade.server.studies.routes_plans import build_senders
from motorcade.sim.world import World

CASES = {
    "700": ["road.vehicles=700"],
    "7,000, caps x 10": ["road.vehicles=7000", "sites.rsu.cap=80", "sites.uav.cap=160", "sites.hap.cap=320"],
    "7,000, road and sites x 10": [
        "road.vehicles=7000", "road.length_m=20000", "sites.rsu.count=400", "sites.uav.count=200",
        "sites.hap.cap=320", "sites.hap.radius_m=12000",
    ],
}  # fmt: skip


def measure_planning(overrides, planner, seed, traced=False):
    scenario = Scenario.load("air-ground", [*overrides, f"routing.planner={planner}", f"seed={seed}"])
    world = World(scenario)
    router, senders = Router(scenario.routing, world, "."), build_senders(scenario, world)
    arguments = senders, world.sites, 8 * scenario.routing.plan_bytes, 1
    if traced:
        tracemalloc.start()
    started = time.process_time()
    forest = router.build_forest(*arguments)
    seconds, peak = time.process_time() - started, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak, compute_round_cost(router.build_problem(*arguments), forest)


def main():
    measure_planning(["road.vehicles=20"], "joint", 0)
    rows, first = [], {}
    for case, overrides in CASES.items():
        for planner in ("joint", "mdp", "nearest-uav"):
            seconds = statistics.median(measure_planning(overrides, planner, seed)[0] for seed in range(100, 103))
            _, peak, score = measure_planning(overrides, planner, 100, traced=True)
            rows.append({
                "vehicles": case, "planner": planner, "seconds": seconds,
                "x the time for 700": seconds / first.setdefault(planner, seconds), "peak MB": peak / 1e6,
                "base cost": score.base_cost, "delivered": score.delivered_share,
            })  # fmt: skip
    print_table(rows, "One round's routes (targets for joint: about 1 s for 700, and 5 s for 7,000)")
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        started = time.process_time()
        reproduce(Path(directory), quick=True)
    print(f"reproduce routes --quick: {time.process_time() - started:.1f} s (target: under 60 s)")


if __name__ == "__main__":
    main()
