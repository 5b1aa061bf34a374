"""A sweep on two cores against the same sweep on one.

    python benchmarks/sweep.py [--seeds 2] [--rounds 20]

Each side is the whole command in wall time, from its start to its report, on the default scenario with two
planners. On Linux it is pinned to its cores with CPU affinity. A short warm-up sweep runs first,
so that neither side compiles. Both must give the same tables.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_SPEEDUP = 1.7
MOTORCADE = [sys.executable, "-c", "from motorcade.server.cli import app; app()"]


def time_sweep(out, cores, seeds, rounds):
    def set_affinity():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    options = f"--vary routing.planner=mdp,md-fl --set rounds={rounds} --seeds {seeds} --workers {cores}"
    start_s = time.perf_counter()
    result = subprocess.run(
        [*MOTORCADE, "sweep", *options.split(), "--out", out],
        capture_output=True,
        text=True,
        preexec_fn=set_affinity if hasattr(os, "sched_setaffinity") else None,
    )
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - start_s


def read_tables(out):
    return {path.relative_to(out): path.read_bytes() for path in out.glob("runs/*/*/*.csv")}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        time_sweep(directory / "warm", 2, 1, 1)
        one_core_s, two_cores_s = (
            time_sweep(directory / str(cores), cores, arguments.seeds, arguments.rounds) for cores in (1, 2)
        )
        if read_tables(directory / "1") != read_tables(directory / "2"):
            sys.exit("the two sweeps' tables differ")
    print(
        f"{2 * arguments.seeds} runs of {arguments.rounds} rounds: {one_core_s:.1f} s on one core, {two_cores_s:.1f} s on two"
    )
    print(f"{one_core_s / two_cores_s:.2f}x as fast; the target is {TARGET_SPEEDUP}x")
    sys.exit(one_core_s / two_cores_s < TARGET_SPEEDUP)


if __name__ == "__main__":
    main()
