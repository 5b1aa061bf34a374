"""The run time of each option that a user can choose, relative to the first option of its group.

    python benchmarks/width.py [rounds] [policies] [readers] [--vehicles 150]

Rounds are of the NumPy app. Policies run the default evaluation. Readers get one trace, or one graph, in each format.
"""

import argparse
import gzip
import json
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from timing import HERE, sized
from traces import write_trace

from motorcade.client.offloading.app import OffloadingApp
from motorcade.client.offloading.baselines import LEARNING_BASELINES
from motorcade.client.offloading.policy import build_greedy_policy, build_value_function
from motorcade.hierarchy.aggregation.strategy_factory import STOCK_STRATEGIES
from motorcade.hierarchy.planners import PLANNERS
from motorcade.server import Scenario, run
from motorcade.server.storage.export import print_table
from motorcade.sim.mobility.traces import TraceSettings, read_trace
from motorcade.sim.offloading.graph_files import read_graph
from motorcade.sim.offloading.policies import POLICIES
from motorcade.sim.radio.channels import CHANNELS
from motorcade.sim.world import World

OPTIONS = {
    "QFedAvg": "{client_learning_rate=0.1}",
    "Fixed": "{noise_multiplier=0.1, clipping_norm=1}",
    "Adaptive": "{noise_multiplier=0.1}",
}
CHOICES = {
    "tiers.cluster.strategy": [
        "FedAvg",
        *(name for name in STOCK_STRATEGIES if name != "FedAvg" and "Xgb" not in name),
    ],
    "routing.planner": list(PLANNERS),
    "routing.cost": ["round", "fair", "paper"],
    "clusters.method": ["mobility", "lowest-id", "mobic", "none"],
    "links.codec": ["float32", "float16", "int8"],
    "links.v2v.fading": ["none", "rayleigh", "rician"],
} | {f"links.{group}.channel": list(channels) for group, channels in CHANNELS.items()}


def measure_seconds(job):
    start_s = time.perf_counter()
    job()
    return time.perf_counter() - start_s


def time_rounds(vehicles):
    def measure_round_s(*overrides):
        base_overrides = "rounds=6", "services.points.evaluate_every=0", "sites.hap.direct=true"
        scenario = Scenario.load(
            HERE.parent / "examples" / "own_app.toml", [*base_overrides, *sized(vehicles), *overrides]
        )
        round_end_s = []
        with tempfile.TemporaryDirectory() as out:
            run(scenario, out, report=False, watch=lambda *_: round_end_s.append(time.perf_counter()))
        return statistics.median(np.diff(round_end_s))

    def get_option_overrides(name):
        return [f"tiers.cluster.options={text}" for part, text in OPTIONS.items() if part in name]

    for key, names in CHOICES.items():
        yield key, {name: measure_round_s(f"{key}={name}", *get_option_overrides(name)) for name in names}


def time_policies(vehicles):
    scenario = Scenario.load(None, sized(vehicles))
    app = OffloadingApp("offloading", settings := scenario.services["offloading"], World(scenario), ".")
    all_policies = POLICIES | {
        "ddqn": build_greedy_policy(build_value_function(app.network, [app.network.initial_model]), settings.features)
    }
    for title, names, lookahead in (
        ("policy", [name for name in POLICIES if name != "lookahead"], 0),
        ("policy that looks ahead", ["lookahead", "ddqn"], settings.lookahead),
    ):
        jobs = {name: partial(app.final_evaluation.score, all_policies[name], lookahead) for name in names}
        yield title, {name: min(measure_seconds(job), measure_seconds(job)) for name, job in jobs.items()}
    learners = {
        name: learner_class(app.world, settings, app.network, app.learners)
        for name, learner_class in LEARNING_BASELINES.items()
    }
    yield (
        "a baseline's round",
        {
            name: np.median([measure_seconds(learner.train_round) for _ in range(5)])
            for name, learner in learners.items()
        },
    )


def time_readers(vehicles):
    with tempfile.TemporaryDirectory() as directory:
        paths = write_traces(Path(directory), 4000 * vehicles)
        jobs = {path.name: partial(read_trace, TraceSettings(trace=str(path))) for path in paths}
        yield "trace", {name: min(measure_seconds(job), measure_seconds(job)) for name, job in jobs.items()}
        for path in write_graphs(Path(directory), 5):
            read_graph(path)
        yield (
            "graph",
            {
                path.name: measure_seconds(partial(read_graph, path))
                for path in write_graphs(Path(directory), 7 * vehicles)
            },
        )


def write_traces(directory, samples):
    write_trace(directory / "sumo.xml", samples)
    (directory / "sumo.xml.gz").write_bytes(gzip.compress((directory / "sumo.xml").read_bytes(), 1))
    trace = read_trace(TraceSettings(trace=str(directory / "sumo.xml")))
    ids = np.repeat(trace.trip_vehicle, np.diff(trace.trip_start))
    (x, y) = trace.xy.T
    table = pa.table({"time": trace.time_s, "id": ids, "x": x, "y": y}).sort_by("time")
    pyarrow.csv.write_csv(table, directory / "plain.csv")
    pyarrow.parquet.write_table(table, directory / "plain.parquet")
    text = (directory / "plain.csv").read_text()
    (directory / "semicolons.csv").write_text(text.replace(",", ";").replace(".", ","))
    (directory / "spaces.txt").write_text(text.replace(",", "  ").replace('"', ""))
    degrees = {"time": trace.time_s, "id": ids, "lon": (13 + x / 68e3).round(7), "lat": (52 + y / 111e3).round(7)}
    pyarrow.csv.write_csv(pa.table(degrees).sort_by("time"), directory / "degrees.csv")
    with (directory / "sumo.ns2").open("w") as file:
        seen = set()
        for time_s, node, x, y in zip(*table.to_pydict().values(), strict=True):
            if node not in seen:
                seen.add(node)
                file.write(f"$node_({node}) set X_ {x}\n$node_({node}) set Y_ {y}\n$node_({node}) set Z_ 0\n")
            file.write(f'$ns_ at {time_s} "$node_({node}) setdest {x} {y} 8.21"\n')
    names = "sumo.xml sumo.xml.gz plain.csv semicolons.csv spaces.txt degrees.csv plain.parquet sumo.ns2"
    return [directory / name for name in names.split()]


def write_graphs(directory, subtasks):
    edges = [(parent, child) for child in range(subtasks) for parent in (child - 1, child - 3) if parent >= 0]
    dagbench = {
        "tasks": [{"name": str(task), "cost": 5} for task in range(subtasks)],
        "dependencies": [{"source": str(a), "target": str(b), "size": 7} for a, b in edges],
    }
    parents = {task: [str(parent) for parent in (task - 1, task - 3) if parent >= 0] for task in range(subtasks)}
    tasks = [
        {"id": str(t), "parents": parent_ids, "inputFiles": parent_ids, "outputFiles": [str(t)]}
        for t, parent_ids in parents.items()
    ]
    workflow = {
        "specification": {"tasks": tasks, "files": [{"id": str(task), "sizeInBytes": 7} for task in parents]},
        "execution": {"tasks": [{"id": str(task), "runtimeInSeconds": 5} for task in parents]},
    }
    lines = [f'{task} [size="5"]' for task in parents] + [f'{a} -> {b} [size="7"]' for a, b in edges]
    texts = {
        "dagbench.json": json.dumps({"task_graph": dagbench}),
        "wfformat.json": json.dumps({"workflow": workflow}),
        "daggen.gv": "\n".join(["digraph G {", *lines, "}"]),
    }
    for name, text in texts.items():
        (directory / name).write_text(text)
    return [directory / name for name in texts]


if __name__ == "__main__":
    benchmarks = {"rounds": time_rounds, "policies": time_policies, "readers": time_readers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(benchmarks))
    parser.add_argument("--vehicles", type=int, default=150)
    arguments = parser.parse_args()
    for title, times in (table for group in arguments.groups for table in benchmarks[group](arguments.vehicles)):
        reference_s = next(iter(times.values()))
        print_table(
            [
                {title: name, "ms": 1000 * duration_s, "times the first": duration_s / reference_s}
                for name, duration_s in times.items()
            ]
        )
