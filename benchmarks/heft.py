"""Scheduling DAGs with HEFT: Motorcade against the packages anrg-saga and heft.

    uv run --no-project --with anrg-saga --with heft benchmarks/heft.py

Each DAG has 8 idle CPUs to itself. Each side gets its input in its own form before the clock starts; the best
of three counts, in CPU seconds. Motorcade's time includes building its tables and executing the schedule;
all makespans are as planned. The package heft fills no gaps, and ranks by following every path,
in exponential time, so it is left out of the larger graphs.
"""

import sys
import time
from importlib.machinery import PathFinder
from itertools import pairwise

import numpy as np
from saga import Network, TaskGraph
from saga.schedulers.heft import HeftScheduler

from motorcade.sim.offloading.cluster import Cluster
from motorcade.sim.offloading.executor import Executor
from motorcade.sim.offloading.graphs import Graph
from motorcade.sim.offloading.policies import heft
from motorcade.sim.offloading.tasks import Tasks
from motorcade.sim.offloading.workload import build_workload
from motorcade.sim.task_settings import TaskSettings

CPU_HZ = np.linspace(1e9, 3e9, 8).tolist()
RATE_BPS = 2e8
CASES = ((1000, 10, 3), (50, 100, 6), (1, 1000, 20))
"""DAGs, the subtasks of each, and the width of their layers."""


def build_layered_dag(count, width, rng):
    """Cycles by subtask and bits by edge, with one entry and one exit."""
    layers = [
        [0],
        *(list(range(start, min(start + width, count - 1))) for start in range(1, count - 1, width)),
        [count - 1],
    ]
    edges = set()
    for upper, lower in pairwise(layers):
        edges |= {(parent, int(rng.choice(lower))) for parent in upper}
        edges |= {(int(rng.choice(upper)), child) for child in lower}
    cycles = dict(enumerate(rng.uniform(3e7, 1e8, count).tolist()))
    return cycles, {edge: rng.uniform(1e6, 8e6) for edge in sorted(edges)}


def prepare_motorcade(dags):
    graphs = [Graph.build(cycles, bits, {0: 0}, {len(cycles) - 1: 0}) for cycles, bits in dags]
    tasks = Tasks.from_graphs(graphs, range(len(dags)), [0] * len(dags))
    clusters = [Cluster.still(CPU_HZ, RATE_BPS)] * len(dags)

    def schedule_all():
        executor = Executor(build_workload(TaskSettings(deadline_s=1e9), clusters, tasks), 0)
        executor.run_policy(heft)
        return executor.planned["end"][executor.workload.tables.tasks["last"] - 1]

    return schedule_all


def prepare_saga(dags):
    nodes = [(str(cpu), hz) for cpu, hz in enumerate(CPU_HZ)]
    network = Network.create(nodes, [(a, b, RATE_BPS) for a, _ in nodes for b, _ in nodes if a < b])
    graphs = [
        TaskGraph.create(
            [(str(subtask), cost) for subtask, cost in cycles.items()],
            [(str(a), str(b), size) for (a, b), size in bits.items()],
        )
        for cycles, bits in dags
    ]
    return lambda: [HeftScheduler().schedule(network, graph).makespan for graph in graphs]


def prepare_heft_package(dags):
    # It imports its own modules as Python 2 did, and shares its name with this script.
    sys.path.insert(0, PathFinder.find_spec("heft", sys.path[1:]).submodule_search_locations[0])
    from core import makespan, schedule

    def build_job(cycles, bits):
        children = {parent: [b for a, b in bits if a == parent] for parent, _ in bits}
        return (
            children,
            CPU_HZ,
            lambda subtask, hz: cycles[subtask] / hz,
            lambda a, b, x, y: bits[a, b] / RATE_BPS * (x != y),
        )

    jobs = [build_job(*dag) for dag in dags]
    return lambda: [makespan(schedule(*arguments)[0]) for arguments in jobs]


def main():
    for count, subtasks, width in CASES:
        rng = np.random.default_rng(0)
        dags = [build_layered_dag(subtasks, width, rng) for _ in range(count)]
        motorcade_s = None
        print(f"{count} x {subtasks} subtasks")
        for prepare in (prepare_motorcade, prepare_saga, prepare_heft_package)[: 3 if subtasks <= 10 else 2]:
            schedule_all = prepare(dags)
            seconds = np.inf
            for _ in range(3):
                start_s = time.process_time()
                makespans = schedule_all()
                seconds = min(seconds, time.process_time() - start_s)
            motorcade_s = motorcade_s or seconds
            name = prepare.__name__.removeprefix("prepare_")
            print(f"  {name:14}{seconds:8.3f} s {seconds / motorcade_s:7.1f}x  makespan {np.mean(makespans):.4f} s")


if __name__ == "__main__":
    main()
