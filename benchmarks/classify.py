"""FedAvg on Fashion-MNIST: `classify`, with its vehicles and tiers, against pfl in an environment of its own.

    python benchmarks/classify.py [--pfl ENVIRONMENT] [--data IDX_FOLDER]

Each client makes one pass over its share, in batches of 32, and the test set is scored each round.
pfl runs on one thread, on all, and as a process a core; its quickest counts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import FASHION, HERE, command, flat, motorcade, sized

from motorcade.server.storage.export import print_table

JOBS = [("mlp", 50, 10), ("mlp", 500, 10), ("cnn", 50, 4)]


def pfl(python, *job):
    cores = os.cpu_count()
    together = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={cores}"]
    ways = {"one thread": ([], 1), "all threads": ([], cores), "a process a core": (together, 1)}
    results = []
    for name, (start, threads) in ways.items():
        timing, lines = command(
            python, *start, HERE / "peers" / "pfl_fedavg.py", *job, env=os.environ | {"OMP_NUM_THREADS": str(threads)}
        )
        results.append((timing, name, float([line for line in lines if line.startswith("round")][-1].split()[2])))
    timing, name, accuracy = min(results, key=lambda each: each[0].round_s)
    return timing.round_s, min(each[0].whole_s for each in results), name, accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pfl", type=Path, default=Path(tempfile.gettempdir()) / "motorcade-pfl")
    parser.add_argument("--data", default=FASHION)
    arguments, rows = parser.parse_args(), []
    python = arguments.pfl / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", arguments.pfl], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "pfl[pytorch]"], check=True)
    for kind, clients, rounds in JOBS:
        round_s, whole_s, way, accuracy = pfl(python, arguments.data, clients, rounds, 1, kind)
        own = f"data={arguments.data}", "epochs=1", f"channels={[8, 16] if kind == 'cnn' else []}"
        job = f"rounds={rounds}", *sized(clients), *(f"services.classify.{each}" for each in own)
        for shape, flags in {"flat": flat(clients), "tiers": ()}.items():
            ours = motorcade(*job, flags=flags)
            gap = ours.summary["services"]["classify"]["accuracy"] - accuracy
            assert gap > -0.03, gap
            rows.append({
                "model": kind, "clients": clients, "ours": shape, "pfl's best": way, "round_s": ours.round_s,
                "pfl's round_s": round_s, "times as fast": round_s / ours.round_s, "whole_s": ours.whole_s,
                "pfl's whole_s": whole_s, "whole, times": whole_s / ours.whole_s, "accuracy gap": gap,
            })  # fmt: skip
    print_table(rows)
