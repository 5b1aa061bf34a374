"""The default run, and how time and peak memory grow when one dimension is ten times as large.

    python benchmarks/scale.py [--large]

Times are of the whole command; memory is its peak up to the last round. `--large` adds 10,000 vehicles.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import HERE, motorcade, sized

from motorcade.server.storage.export import print_table

IMPORTS = "import motorcade.server.runner.single_run, motorcade.client.offloading.app, psutil; print(psutil.Process().memory_info().rss)"


def write_trace_override(directory, duration_s):
    """A vehicle enters 2 km of road each second."""
    vehicle, age = np.divmod(np.arange((duration_s + 150) * 150), 150)
    rows = np.column_stack([vehicle + age - 150, vehicle, age * (12 + vehicle % 7 / 3), 500 + vehicle % 2 * 3.5])
    path = Path(directory) / f"{duration_s}.csv"
    np.savetxt(
        path, rows[(rows[:, 0] >= 0) & (rows[:, 0] <= duration_s)], "%.2f", ",", header="time,id,x,y", comments=""
    )
    return f"mobility.trace={path}"


if __name__ == "__main__":
    motorcade("rounds=2")  # compiles the kernels
    default = motorcade()
    imports_mb = int(subprocess.check_output([sys.executable, "-c", IMPORTS])) / 2**20
    print_table(
        [
            {
                "default run, s": default.whole_s,
                "peak_mb": default.peak_mb,
                "over imports, MB": default.peak_mb - imports_mb,
            }
        ]
    )
    app_scenario = HERE.parent / "examples" / "own_app.toml"
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        short = "rounds=5"
        small = ("road.vehicles=40", "services.points.evaluate_every=0")
        pairs = {
            "vehicles and road: 150, 1,500": [motorcade(short, *sized(count)) for count in (150, 1500)],
            "rounds: 100, 1,000": [motorcade(f"rounds={count}", *small, source=app_scenario) for count in (100, 1000)],
            "trace: 600 s, 6,000 s": [
                motorcade(short, write_trace_override(directory, duration_s)) for duration_s in (600, 6000)
            ],
            "model: 0.15 MB, 1.5 MB": [
                motorcade(short, f"services.classify.hidden=[{width}]") for width in (500, 5000)
            ],
        }
    if "--large" in sys.argv:
        minimal_overrides = "rounds=3", "services.offloading.episodes=1", "services.offloading.curve_episodes=1"
        pairs["vehicles and road: 1,000, 10,000"] = [motorcade(*minimal_overrides, *sized(n)) for n in (1000, 10_000)]
    for name, (base, larger) in pairs.items():
        rows.append({
            "what grows": name, "whole, times": larger.whole_s / base.whole_s, "a round, times": larger.round_s / base.round_s,
            "memory, times": larger.peak_mb / base.peak_mb, "round_s": larger.round_s, "peak_mb": larger.peak_mb,
            "report_mb": larger.summary["report_mb"],
        })  # fmt: skip
    print_table(rows)
