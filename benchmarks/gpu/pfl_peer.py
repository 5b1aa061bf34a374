"""FedAvg in pfl on the jobs of workloads.py; prints a line of JSON for each.

    torchrun --standalone --nproc-per-node N pfl_peer.py [--rounds R] JOB...

pfl gets its best case: the data is on the GPU, cuDNN picks its kernels by timing, and nothing is evaluated between rounds.
"""

import argparse
import json
import os
import statistics
import time

import torch
from workloads import WORKLOADS

# pfl gives each process its own GPU and joins them with NCCL, which rejects two processes on one GPU. Gloo allows it.
RANK = int(os.environ["RANK"])
os.environ["LOCAL_RANK"] = "0"
initialize_process_group = torch.distributed.init_process_group
torch.distributed.init_process_group = lambda backend: initialize_process_group("gloo")

from pfl.aggregate.simulate import SimulatedBackend  # noqa: E402
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams  # noqa: E402
from pfl.callback.base import TrainingProcessCallback  # noqa: E402
from pfl.data.federated_dataset import FederatedDataset  # noqa: E402
from pfl.data.sampling import get_user_sampler  # noqa: E402
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams  # noqa: E402
from pfl.internal.ops import pytorch_ops  # noqa: E402
from pfl.metrics import Metrics  # noqa: E402
from pfl.model.pytorch import PyTorchModel  # noqa: E402

DEVICE = pytorch_ops.get_default_device()
ALL_REDUCE = torch.distributed.all_reduce


def read_clock() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


class RoundTimer(TrainingProcessCallback):
    """Records each round's duration, and how much of it Gloo's all-reduce took after all processes had finished."""

    def __init__(self) -> None:
        self.round_s, self.reduce_s = [], [0.0]
        self.start = read_clock()

    def run_all_reduce(self, *arguments, **options):
        read_clock()
        torch.distributed.barrier()
        start = read_clock()
        ALL_REDUCE(*arguments, **options)
        self.reduce_s[-1] += read_clock() - start

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        now = read_clock()
        self.round_s.append(now - self.start)
        self.reduce_s.append(0.0)
        self.start = now
        return False, Metrics()


def run_workload(name: str, round_count: int | None) -> dict:
    workload = WORKLOADS[name]
    round_count = round_count or workload.round_count
    (inputs, labels), (test_inputs, test_labels) = (
        [part.to(DEVICE) for part in split] for split in workload.create_data()
    )
    torch.manual_seed(0)
    module = workload.create_model().to(DEVICE)
    torch.manual_seed(RANK)
    module.loss = lambda inputs, labels: torch.nn.functional.cross_entropy(module(inputs), labels)
    module.metrics = lambda inputs, labels: {}
    clients = dict(
        enumerate(map(list, zip(inputs.chunk(workload.client_count), labels.chunk(workload.client_count), strict=True)))
    )
    data = FederatedDataset.from_slices(clients, get_user_sampler("minimize_reuse", list(clients)))
    timer = RoundTimer()
    torch.distributed.all_reduce = timer.run_all_reduce
    FederatedAveraging().run(
        NNAlgorithmParams(
            round_count, evaluation_frequency=10**6, train_cohort_size=workload.cohort_size, val_cohort_size=0
        ),
        SimulatedBackend(data, data),
        PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1.0)),
        NNTrainHyperParams(
            local_batch_size=workload.batch_size, local_num_epochs=1, local_learning_rate=workload.learning_rate
        ),
        NNEvalHyperParams(local_batch_size=None),
        [timer],
        send_metrics_to_platform=False,
    )
    with torch.no_grad():
        accuracy = (module.eval()(test_inputs).argmax(dim=1) == test_labels).float().mean().item()
    return {
        "job": name,
        "processes": torch.distributed.get_world_size(),
        "rounds": round_count,
        "round_s": statistics.median(timer.round_s[1:]),
        "all_reduce_s": statistics.median(timer.reduce_s[1:-1]),
        "accuracy": accuracy,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int)
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    for job in arguments.jobs:
        result = run_workload(job, arguments.rounds)
        if RANK == 0:
            print(json.dumps(result), flush=True)
