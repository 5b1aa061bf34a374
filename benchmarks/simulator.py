"""Host time of the event-driven simulator for each local update, on `city`.

It is the CPU time of the event loop, with the rows that it builds, less that of the planner and of the engine, which
trains and aggregates. An update counts if its download began. The grid and its RSUs grow with the learners.
"""

import argparse
import gc
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from motorcade.client.runtime.vehicle_host import VehicleHost
from motorcade.hierarchy.router import Router
from motorcade.server import Scenario
from motorcade.server.engines.local import LocalEngine
from motorcade.server.federation.scheduler import Federation
from motorcade.server.storage.schema import TABLE_COLUMNS

TRIGGERS = {"all": [], "buffer": ["tiers.rsu.trigger=forward", "tiers.cloud.trigger=buffer"]}
DOWNLOAD_COLUMN = TABLE_COLUMNS["updates"].index("download_s")


@contextmanager
def time_method(cls, name, totals_s):
    """Add the CPU time of every call of the method to `totals_s[name]`."""
    method = getattr(cls, name)

    def call_timed(*arguments, **keywords):
        start_s = time.process_time()
        try:
            return method(*arguments, **keywords)
        finally:
            totals_s[name] += time.process_time() - start_s

    totals_s[name] = 0.0
    with patch.object(cls, name, call_timed):
        yield


def measure_update_ms(learner_count, trigger, duration_s):
    """Return the simulator's, the planner's and the engine's milliseconds for each update."""
    blocks = round(3 * (learner_count / 200) ** 0.5)
    overrides = [
        f"modules={Path(__file__).parents[1] / 'tests' / 'apps'}",
        'services.toy={app="toy:app", model="toy:first_model", model_bytes=6.5e6, evaluate_every=0}',
        f"road.vehicles={learner_count}",
        f"road.blocks=[{blocks}, {blocks}]",
        f"duration_s={duration_s}",
        f"tiers.cloud.buffer_size={learner_count // 20}",
        *TRIGGERS[trigger],
    ]
    federation = Federation(Scenario.load("city", overrides))
    engine = LocalEngine(federation.aggregation_config, VehicleHost(federation.scenario.model_dump_json()))
    gc.freeze()  # as `run` does
    totals_s, update_count = {}, 0
    with time_method(Router, "build_forest", totals_s), time_method(LocalEngine, "execute", totals_s):
        start_s = time.process_time()
        while records := federation.run_round(engine):
            update_count += sum(row[DOWNLOAD_COLUMN] is not None for row in records.updates)
        simulator_s = time.process_time() - start_s - sum(totals_s.values())
    return [1000 * seconds / update_count for seconds in (simulator_s, *totals_s.values())]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--learners", type=int, nargs="+", default=[200, 2000])
    arguments = parser.parse_args()
    measure_update_ms(200, "all", 30)  # loads the kernels
    print("learners  trigger  simulator_ms  planner_ms  engine_ms")
    for count in arguments.learners:
        for name in TRIGGERS:
            simulator_ms, planner_ms, engine_ms = measure_update_ms(count, name, max(60, 60_000 // count))
            print(f"{count:8}  {name:7}  {simulator_ms:12.3f}  {planner_ms:10.3f}  {engine_ms:9.3f}")
