"""Local updates for each second of CPU time: synchronous, FedBuff, and FLGo's FedBuff, all on one thread.

    OMP_NUM_THREADS=1 python benchmarks/asynchronous.py [--flgo ENVIRONMENT] [--repeats N]

The job is Fashion-MNIST in 48 equal parts, a 784-64-10 network, and 10 steps of 32 samples, with no scoring. Start-up
is left out. Motorcade also simulates `city`'s traffic and radio. The arms take turns, and the median counts.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import FASHION, HERE

from motorcade.client.runtime.vehicle_host import VehicleHost
from motorcade.server import Scenario
from motorcade.server.engines.local import LocalEngine
from motorcade.server.federation.scheduler import Federation
from motorcade.server.storage.export import print_table
from motorcade.server.storage.schema import TABLE_COLUMNS

STEPS = 10
BUFFER_SIZE = 10
LOSS_COLUMN = TABLE_COLUMNS["updates"].index("loss")


def measure_motorcade_rate(preset):
    service = f"data={FASHION}", "split=iid", f"steps={STEPS}", "learning_rate=0.1"
    overrides = [
        "duration_s=110",
        "evaluate_every_s=1e6",
        f"tiers.cloud.buffer_size={BUFFER_SIZE}",
        "tiers.cloud.options.server_learning_rate=0.5",
    ]
    scenario = Scenario.load(preset, [*overrides, *(f"services.classify.{setting}" for setting in service)])
    federation = Federation(scenario)
    engine = LocalEngine(federation.aggregation_config, VehicleHost(scenario.model_dump_json()))
    federation.run_round(engine)  # the only round that is scored
    update_count, start_s = 0, time.process_time()
    while records := federation.run_round(engine):
        update_count += sum(row[LOSS_COLUMN] is not None for row in records.updates)
    return update_count / (time.process_time() - start_s)


def measure_flgo_rate(python):
    command = [python, HERE / "peers" / "flgo_fedbuff.py", str(STEPS), str(BUFFER_SIZE), "12"]
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"IDX_DIRECTORY": FASHION, "TQDM_DISABLE": "1"}
        output = subprocess.run(command, cwd=directory, env=environment, stdout=subprocess.PIPE, check=True).stdout
    update_count, cpu_s = map(float, output.splitlines()[-1].split())
    return update_count / cpu_s


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--flgo", type=Path, default=Path(tempfile.gettempdir()) / "motorcade-flgo")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    environment_directory = arguments.flgo
    python = environment_directory / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment_directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "flgo"], check=True)
    arms = {
        "synchronous": lambda: measure_motorcade_rate("city"),
        "FedBuff": lambda: measure_motorcade_rate("city-fedbuff"),
        "FLGo's FedBuff": lambda: measure_flgo_rate(python),
    }
    repetitions = [[measure() for measure in arms.values()] for _ in range(arguments.repeats)]
    rates = dict(zip(arms, map(statistics.median, zip(*repetitions, strict=True)), strict=True))
    print_table([
        {"run": name, "updates per CPU second": rate, "FedBuff's rate over it": rates["FedBuff"] / rate}
        for name, rate in rates.items()
    ])  # fmt: skip
