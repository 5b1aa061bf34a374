"""The rounds that each learner needs to close 80% of the gap between HEFT and heft-oracle, and a decision's CPU time.

python benchmarks/learning.py [SCENARIO] [--set KEY=VALUE]... [--seeds 5] [--baselines NAME...]
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from motorcade.client.offloading.trained import load_policy
from motorcade.server import Scenario, run
from motorcade.server.storage.export import print_table
from motorcade.server.storage.reader import read_run
from motorcade.server.studies.offloading import find_convergence_round, train_baseline_curve
from motorcade.server.studies.offloading_claims import format_interval
from motorcade.sim.offloading.evaluation import Evaluation
from motorcade.sim.offloading.executor import Executor
from motorcade.sim.offloading.policies import heft
from motorcade.sim.world import World


def measure_decision_us(scenario, policy):
    """Return the CPU time per subtask of ten episodes' decisions, features and execution; the best of three."""
    workload = Evaluation(World(scenario)).workload
    lookahead = 0 if policy is heft else scenario.services["offloading"].lookahead
    durations_s = []
    for _ in range(3):
        start_s = time.process_time()
        Executor(workload, lookahead).run_policy(policy)
        durations_s.append(time.process_time() - start_s)
    return 1e6 * min(durations_s) / workload.decision_counts.sum()


def measure_remaining_gaps(scenario, baselines, output_directory):
    """Return, by learner, the fraction of the gap that remains after each round."""
    run(scenario.changed('services.offloading.rivals=["heft", "heft-oracle"]'), output_directory, report=False)
    columns = read_run(output_directory).services["offloading"].columns
    latency_s = {"federated": columns["latency_s"]} | {
        name: np.array(train_baseline_curve(scenario, scenario.seed, name, scenario.rounds)) for name in baselines
    }
    heft_s, oracle_s = columns["heft_latency_s"], columns["heft-oracle_latency_s"]
    return {name: (curve_s - oracle_s) / (heft_s - oracle_s) for name, curve_s in latency_s.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario", nargs="?", default="mixed-fleet")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--baselines", nargs="*", default=["ddqn-alone", "heft-adaptive"])
    arguments = parser.parse_args()
    scenario = Scenario.load(arguments.scenario, arguments.set)
    with TemporaryDirectory() as directory:
        runs = [
            measure_remaining_gaps(scenario.changed(f"seed={seed}"), arguments.baselines, Path(directory, str(seed)))
            for seed in range(arguments.seeds)
        ]
        policy = load_policy(Path(directory, "0", "offloading.safetensors"))
    gaps = {name: np.array([by_learner[name] for by_learner in runs]) for name in runs[0]}
    print_table([
        {"learner": name, "rounds": find_convergence_round(gap, 0.2), "gap closed": format_interval(1 - gap[:, -1], ".0%")}
        for name, gap in gaps.items()
    ])  # fmt: skip
    for name, timed_policy in {"ddqn": policy, "heft": heft}.items():
        print(f"{name}: {measure_decision_us(scenario, timed_policy):.1f} us per decision")


if __name__ == "__main__":
    main()
