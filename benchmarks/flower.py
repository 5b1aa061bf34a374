"""One unmodified ClientApp: Flower's simulation against `local`, and against our tiers on the same Ray.

    python benchmarks/flower.py [--app numpy_app|torch_app] [--clients 20 200 700] [--rounds 10]

Flower has a worker on each core, the quickest setting for this app, and its SuperLink keeps state in memory.
"The app alone" is its calls in a plain loop, which no engine on one core can beat.
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from flwr.app import ConfigRecord, Context, RecordDict
from timing import HERE, Timing, flat, motorcade, sized

from motorcade.hierarchy.protocol.flower_compat import build_array_record, build_message, read_array_record
from motorcade.server.storage.export import print_table
from motorcade.server.testbed.superlink import write_project

sys.path.append(str(HERE.parent / "tests" / "runtimes"))
from stock_superlink import start_superlink

TRAIN_SAMPLE_COUNT = 1497


def list_torch_keys(clients):
    """Return the job of examples/torch_app.py, five steps on all of a client's samples, for the app "torch"."""
    functions = "model=flower_fedavg:create_network", "data=flower_fedavg:load_digits"
    batch = -(-TRAIN_SAMPLE_COUNT // clients)
    return "app=torch", "device=cpu", *functions, "steps=5", f"batch={batch}", "learning_rate=0.2"


def time_flower(name, clients, rounds):
    start_s = time.perf_counter()
    with tempfile.TemporaryDirectory(prefix="mc-") as directory:
        home = Path(directory)
        config = {"app": name, "nodes": clients, "rounds": rounds, "out": str(home / "result")}
        components = {"serverapp": "flower_fedavg:app", "clientapp": f"{name}:app"}
        project = write_project(home, components, config)
        with start_superlink() as environment:
            size = f"num-supernodes={clients} client-resources-num-cpus=1"
            command = ["flwr", "run", project, "--stream", "--federation-config", size]
            with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as flwr:
                while not (home / "result").exists():
                    if flwr.poll() is not None:
                        sys.exit("Flower's run ended early")
                    time.sleep(0.02)
                whole_s = time.perf_counter() - start_s
                flwr.kill()
        round_s, accuracy = json.loads((home / "result").read_text())
    return Timing(whole_s, round_s, 0), accuracy


def time_app(name, clients):
    app = importlib.import_module(name).app
    arrays = getattr(importlib.import_module("flower_fedavg"), f"{name}_model")()
    records = {"arrays": build_array_record(read_array_record(arrays)), "config": ConfigRecord({"lr": 0.2})}
    message = build_message("train", 1, 0, 1, records)
    contexts = [Context(0, 1, {"partition-id": i, "num-partitions": clients}, RecordDict(), {}) for i in range(clients)]
    return statistics.median(timeit.repeat(lambda: [app(message, context) for context in contexts], number=1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--app", choices=["numpy_app", "torch_app"], default="numpy_app")
    parser.add_argument("--clients", type=int, nargs="+", default=[20, 200, 700])
    parser.add_argument("--only", help="Run only the engines whose names contain this.")
    parser.add_argument("--rounds", type=int, default=10)
    arguments, rows = parser.parse_args(), []
    sys.path += (directories := [str(HERE / "peers"), str(HERE.parent / "examples")])
    os.environ["PYTHONPATH"] = os.pathsep.join(directories)
    own = f"app={arguments.app}:app", "config.lr=0.2", "evaluate_every=0"
    own += f"model=flower_fedavg:{arguments.app}_model", f"evaluate=flower_fedavg:{arguments.app}_score"
    for clients in arguments.clients:
        peer, accuracy = time_flower(arguments.app, clients, arguments.rounds)
        job = f"rounds={arguments.rounds}", *(f"services.own.{key}" for key in own), *sized(clients)
        sides = {
            "local, flat": flat(clients),
            "local, flat, a worker a core": (*flat(clients), "--workers", os.cpu_count()),
            "local": (),
            "flower": ("--engine", "flower"),
        }
        if clients == 200:
            sides["flower, a SuperNode a vehicle"] = (flags := ("--engine", "flower", "--workers", clients))
            sides["flower, a SuperNode a vehicle, flat"] = (*flags, *flat(clients))
        alone_s = time_app(arguments.app, clients)
        rows.append({
            "clients": clients, "engine": "the app alone", "round_s": alone_s, "Flower's round_s": peer.round_s,
            "times as fast": peer.round_s / alone_s,
        })  # fmt: skip
        runs = {name: (job, flags) for name, flags in sides.items()}
        if arguments.app == "torch_app":
            batched_job = (
                f"rounds={arguments.rounds}",
                *(f"services.own.{key}" for key in list_torch_keys(clients)),
                *sized(clients),
            )
            runs |= {'app "torch", flat': (batched_job, flat(clients)), 'app "torch"': (batched_job, ())}
        for name, (overrides, flags) in runs.items():
            if arguments.only and arguments.only not in name:
                continue
            timing = motorcade(*overrides, flags=flags)
            gap = timing.summary["services"]["own"]["accuracy"] - accuracy
            assert abs(gap) < (0.02 if overrides is job else 0.05), gap  # "torch" draws other partitions
            rows.append({
                "clients": clients, "engine": name, "round_s": timing.round_s, "Flower's round_s": peer.round_s,
                "times as fast": peer.round_s / timing.round_s, "whole_s": timing.whole_s,
                "Flower's whole_s": peer.whole_s, "whole, times": peer.whole_s / timing.whole_s, "accuracy gap": gap,
            })  # fmt: skip
    print_table(rows)
