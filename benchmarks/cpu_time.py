"""The CPU time of a round on one thread, which a busy machine distorts less than wall time. pfl must be installed.

    python benchmarks/cpu_time.py [--data IDX_DIRECTORY]

It compares `classify` with pfl on the job of classify.py, and `torch` with a ClientApp on the job of flower.py.
"""

import argparse
import os
import subprocess
import sys
import tempfile

import psutil
from flower import list_torch_keys
from timing import FASHION, HERE, sized

ROUND_COUNT = 7


def measure_round(name, *arguments):
    """Return the mean CPU time between the lines "round N" of a Python command, omitting the first and last round."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
    environment["PYTHONPATH"] = os.pathsep.join(map(str, [HERE / "peers", HERE.parent / "examples", *sys.path]))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    cpu_times_s, lines = [], []
    with psutil.Popen([sys.executable, *map(str, arguments)], env=environment, **pipes) as process:
        for line in process.stdout:
            if line.startswith("round"):
                cpu_times_s.append(sum(process.cpu_times()[:2]))
            lines.append(line)
    if process.returncode:
        sys.exit("".join(lines[-30:]))
    round_s = (cpu_times_s[ROUND_COUNT - 2] - cpu_times_s[0]) / (ROUND_COUNT - 2)
    print(f"{name}: {round_s:.3f} s;", [line for line in lines if line.startswith("round")][-1], end="", flush=True)
    return round_s


def measure_run(name, vehicle_count, *keys):
    overrides = f"rounds={ROUND_COUNT}", *sized(vehicle_count), *(f"services.job.{key}" for key in keys)
    code = (
        "import sys; from motorcade.server import Scenario, run; "
        "run(Scenario.load(None, sys.argv[2:]), sys.argv[1], report=False, watch=lambda _, line: print(line))"
    )
    with tempfile.TemporaryDirectory() as directory:
        return measure_round(name, "-c", code, directory, *overrides)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=FASHION)
    data = parser.parse_args().data
    classify_s = measure_run("classify", 500, "app=classify", f"data={data}", "epochs=1")
    pfl_s = measure_round("pfl", HERE / "peers" / "pfl_fedavg.py", data, 500, ROUND_COUNT, 1, "mlp")
    print(f"classify is {pfl_s / classify_s:.2f}x as fast as pfl")
    torch_s = measure_run("torch", 200, *list_torch_keys(200))
    functions = "model=flower_fedavg:torch_app_model", "evaluate=flower_fedavg:torch_app_score"
    client_app_s = measure_run("ClientApp", 200, "app=torch_app:app", "config.lr=0.2", "evaluate_every=0", *functions)
    print(f"torch is {client_app_s / torch_s:.2f}x as fast as the ClientApp in the local engine")
