"""Peak memory of large ClientApps, over all processes of a run. Usage: memory.py [--workers 1 2] [--jobs model state]

The figure is the largest sum of the processes' resident sets, sampled every 20 ms. A page that two processes share
counts twice. The job `model` needs 10 GB in the temporary directory. This module is also the ClientApp.
"""

import argparse
import csv
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

JOBS = {
    "model": {"vehicles": 200, "model": "create_large_model", "state_bytes": 0},
    "state": {"vehicles": 150, "model": "create_small_model", "state_bytes": 10_000_000},
}
TARGET_BYTES = 4e9

app = ClientApp()


def create_large_model():
    """Return 45 MB in 20 arrays, which is the size of ResNet-18."""
    return ArrayRecord([np.zeros(562_500, np.float32) for _ in range(20)])


def create_small_model():
    return ArrayRecord([np.zeros(10_000, np.float32)])


@app.train()
def train(message, context):
    step = np.float32(1 + context.node_config["partition-id"])
    if state_bytes := context.run_config["state-bytes"]:
        history = context.state["history"]["0"].numpy() if context.state else np.zeros(state_bytes // 4, np.float32)
        context.state["history"] = ArrayRecord([history + step])
        step += history[-1]
    arrays = ArrayRecord([array + step for array in message.content["arrays"].to_numpy_ndarrays()])
    return Message(RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 1})}), reply_to=message)


def measure_peak_bytes(command):
    process, peak_bytes = psutil.Popen(command, stdout=sys.stderr), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in family))
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"the run failed with exit code {process.returncode}")
    return peak_bytes


def measure_job(name, worker_count, round_count, overrides):
    """Print the peak of a run, and with `round_count` above 1, that of resuming it for its last round."""
    job = JOBS[name]
    settings = [
        f"modules={Path(__file__).resolve().parent}",
        f"road.vehicles={job['vehicles']}",
        "routing.planner=mdp",
        "services.large.app=memory:app",
        f"services.large.model=memory:{job['model']}",
        f"services.large.run_config.state-bytes={job['state_bytes']}",
        "services.large.model_bytes=25000",  # transfers are short, so that nearly all updates arrive
        *overrides,
    ]
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-c", "from motorcade.server.cli import app; app()", "run", "--out", directory]
        command += ["--workers", str(worker_count), *(f"--set={setting}" for setting in settings)]
        peaks = [measure_peak_bytes([*command, f"--set=rounds={max(round_count - 1, 1)}"])]
        if round_count > 1:
            peaks.append(measure_peak_bytes([*command, f"--set=rounds={round_count}", "--resume"]))
        with (Path(directory) / "updates.csv").open() as file:
            trained_count = sum(bool(row["samples"]) for row in csv.DictReader(file))
    figures = ", resumed ".join(f"{peak / 1e9:.2f} GB" for peak in peaks)
    print(f"{name}, --workers {worker_count}: peak {figures}; {trained_count} updates", flush=True)
    return max(peaks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--set", action="append", default=[], help="a scenario override, KEY=VALUE")
    options = parser.parse_args()
    peaks = [
        measure_job(name, count, options.rounds, options.set) for name in options.jobs for count in options.workers
    ]
    sys.exit(max(peaks) >= TARGET_BYTES)
