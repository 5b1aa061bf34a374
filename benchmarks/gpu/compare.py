"""FedAvg rounds on one GPU: a whole run of the app "torch", with its tiers, against pfl and the hardware's floor.

    python benchmarks/gpu/compare.py [JOB...] [--processes 1 2 4 8]

pfl must be installed, unless `--processes` is empty. It runs a few rounds with each number of processes, and then the
whole job with the fastest. Both sides use torch's default precision. Every result is a line of JSON; `trainer_round_s`
is a round of the trainer alone, without the simulator.
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from workloads import WORKLOADS

from motorcade.client.training import Job, Trainer
from motorcade.server import Scenario, run

TRIAL_ROUND_COUNT = 4
CHARGED_MODEL_BYTES = 20_000
"""The simulated transfers are this small so that nearly every update arrives, as all do in pfl."""


def time_call(function: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure_ceilings() -> tuple[float, float]:
    """Return the GPU's FLOP/s in a large TF32 matrix product, and its bytes/s in a large copy."""
    matrix = torch.randn(8192, 8192, device="cuda")
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    product_s = min(time_call(lambda: matrix @ matrix) for _ in range(10))
    torch.set_float32_matmul_precision(precision)
    vector = torch.randn(2**29, device="cuda")
    copy_s = min(time_call(vector.clone) for _ in range(10))
    return 2 * len(matrix) ** 3 / product_s, 2 * vector.nbytes / copy_s


def build_scenario(name: str) -> Scenario:
    """Return the preset `corridor`, with clusters, RSUs, UAVs and a HAP, and a vehicle for each client."""
    workload = WORKLOADS[name]
    service = {
        "app": "torch",
        "model": f"workloads:{workload.create_model.__name__}",
        "data": f"workloads:{workload.create_data.__name__}",
        "epochs": 1,
        "batch": workload.batch_size,
        "learning_rate": workload.learning_rate,
        "select": "random",
        "select_share": workload.cohort_size / workload.client_count,
        "model_bytes": CHARGED_MODEL_BYTES,
    }
    return Scenario(
        rounds=workload.round_count,
        modules=str(Path(__file__).parent),
        road={"vehicles": workload.client_count},
        sites={"hap": {"cap": workload.cohort_size}},
        services={name: service},
    )


def run_simulator(name: str) -> dict:
    """Time the rounds of a run, each with its routing, aggregation, evaluation, tables and checkpoint."""
    end_times_s = [time.perf_counter()]
    with tempfile.TemporaryDirectory() as directory:
        summary = run(
            build_scenario(name), directory, report=False, watch=lambda *_: end_times_s.append(time.perf_counter())
        )
        with (Path(directory) / "rounds.csv").open() as file:
            delivered_counts = [int(row["delivered"]) for row in csv.DictReader(file)]
    first_round_s, *round_s = np.diff(end_times_s).tolist()
    return {
        "job": name,
        "method": summary["trainers"][name]["method"],
        "updates_per_round": statistics.mean(delivered_counts),
        "setup_and_first_round_s": first_round_s,
        "round_s": statistics.median(round_s),
        "accuracy": summary["services"][name]["accuracy"],
    }


def run_trainer(name: str, ceilings: tuple[float, float], method: str | None = None) -> dict:
    workload = WORKLOADS[name]
    train, _ = workload.create_data()
    trainer = Trainer(workload.create_model, train, batch_size=workload.batch_size, device="cuda:0", method=method)
    client_indices = np.arange(trainer.sample_count).reshape(workload.client_count, -1)
    rng = np.random.default_rng(0)
    model = trainer.initial_row.clone()

    def run_round() -> None:
        cohort = rng.choice(client_indices, workload.cohort_size, replace=False)
        jobs = [
            Job(start=model, indices=indices, seed=rng.integers(2**63), learning_rate=workload.learning_rate, epochs=1)
            for indices in cohort
        ]
        model.copy_(sum(chunk.rows.sum(dim=0) for chunk in trainer.train(jobs)) / len(jobs))

    round_s = [time_call(run_round) for _ in range(TRIAL_ROUND_COUNT)]
    # At the least, a step reads its batch, reads the weights in both passes, and writes them once.
    sample_count = workload.cohort_size * client_indices.shape[1]
    byte_count = sample_count * (train[0][0].nbytes + 3 * model.nbytes / workload.batch_size)
    return {
        "rejected_methods": trainer.rejected_methods,
        "trainer_round_s": statistics.median(round_s[1:]),
        "flop_floor_s": sample_count * trainer.flops_per_sample / ceilings[0],
        "byte_floor_s": byte_count / ceilings[1],
    }


def run_pfl(process_count: int, *arguments: str) -> list[dict]:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, f"--nproc-per-node={process_count}", Path(__file__).with_name("pfl_peer.py"), *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout
    return [print_result(json.loads(line)) for line in output.splitlines() if line.startswith("{")]


def print_result(result: dict) -> dict:
    print(
        json.dumps({key: round(value, 4) if isinstance(value, float) else value for key, value in result.items()}),
        flush=True,
    )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--processes", type=int, nargs="*", default=[1, 2, 4, 8])
    arguments = parser.parse_args()
    ceilings = measure_ceilings()
    print_result(
        {
            "gpu": torch.cuda.get_device_name(),
            "torch": torch.__version__,
            "tflop_per_s": ceilings[0] / 1e12,
            "tb_per_s": ceilings[1] / 1e12,
        }
    )
    results = {job: print_result(run_simulator(job) | run_trainer(job, ceilings)) for job in arguments.jobs}
    trials = [
        trial for count in arguments.processes for trial in run_pfl(count, f"--rounds={TRIAL_ROUND_COUNT}", *results)
    ]
    best_counts = {trial["job"]: trial["processes"] for trial in sorted(trials, key=lambda trial: -trial["round_s"])}
    for count in sorted(set(best_counts.values())):
        for peer in run_pfl(count, *(job for job in results if best_counts[job] == count)):
            result = results[peer["job"]]
            speedup = peer["round_s"] / result["round_s"]
            print_result(
                {"job": peer["job"], "speedup": speedup, "accuracy_gap": result["accuracy"] - peer["accuracy"]}
            )


if __name__ == "__main__":
    main()
