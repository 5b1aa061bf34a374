import sys
from itertools import count

import numpy as np
import pytest

from motorcade.server import Scenario, run

from .auditor import Run, audit_run
from .random_scenarios import APPS_DIRECTORY

SETTINGS = (
    'services.a={app="probe:app", model="probe:create_model", model_bytes=1e6, evaluate_every=0}',
    'mobility={units="metres", max_gap_s=1.5}',
    "rounds=1",
    "work_s=2",
    "vehicles={min_cpu_hz=2e9, max_cpu_hz=2e9}",
    "routing.planner=md-fl",
    "clusters.method=none",
    "links.max_bits_per_hz=4",
    'links.v2v={bandwidth_hz=1e6, range_m=50, channel="free-space"}',
    "links.backhaul={rate_bps=1e15, delay_s=0}",
    "sites.rsu={positions=[[0, 0]], radius_m=50, bandwidth_hz=1e6, flops=1e15}",
    "sites.uav.count=0",
    "sites.cloud={count=1, flops=1e15}",
)
"""A lone radio transfer takes 2 s, and so does training. Wires and aggregation take under 1e-7 s."""


@pytest.fixture
def simulate(tmp_path):
    """Return a function that runs the `probe` app under `SETTINGS`, audits the run, and returns its `Run`.

    Its `paths` have, for each of the vehicles v0, v1 and so on, a constant x or the waypoints {time_s: x_m}.
    """
    run_indices = count()

    def simulate_paths(paths, *overrides):
        directory = tmp_path / str(next(run_indices))
        trace_path, lines = directory.with_suffix(".csv"), ["time,id,x,y"]
        for index, path in enumerate(paths):
            times_s, x_m = zip(*(path if isinstance(path, dict) else {0: path, 60: path}).items(), strict=True)
            lines += [f"{t},v{index},{np.interp(t, times_s, x_m)},0" for t in range(times_s[0], times_s[-1] + 1)]
        trace_path.write_text("\n".join(lines))
        scenario = Scenario.load(
            None, [f"modules={APPS_DIRECTORY}", *SETTINGS, f"mobility.trace={trace_path}", *overrides]
        )
        if probe := sys.modules.get("probe"):
            probe.node_configs.clear()
            probe.links.clear()
        run(scenario, directory, report=False)
        audit_run(result := Run(directory, trace_path))
        return result

    return simulate_paths
