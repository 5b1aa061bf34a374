"""What the training methods share, and the scheduler that interleaves their workers."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .data import BatchSource
from .graphs import GraphCache
from .jobs import Task
from .layout import Layout, find_slots
from .losses import Loss
from .optimizer import Optimizer, State


@dataclass(frozen=True)
class TrainingTask:
    """What the workers of one device train."""

    module: nn.Module
    layout: Layout
    source: BatchSource
    loss: Loss
    optimizer: Optimizer


class Worker(ABC):
    """Trains up to `capacity` vehicles at a time, in storage and on a CUDA stream of its own."""

    def __init__(self, workload: TrainingTask, capacity: int, use_graphs: bool) -> None:
        self.workload = workload
        self.capacity = capacity
        self.device = workload.source.device
        self.slots = find_slots(workload.module, workload.layout)
        self.storage = workload.optimizer.allocate_state(workload.layout, capacity, self.device)
        self.stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self.graph_cache = GraphCache(self.device) if use_graphs else None

    @abstractmethod
    def train_group(self, tasks: Sequence[Task], rows: Tensor, loss_sums: Tensor) -> Iterator[None]:
        """Train `tasks` into their positions of `rows` and `loss_sums`. Yield whenever another worker may run."""


def store_results(state: State, tasks: Sequence[Task], rows: Tensor, loss_sums: Tensor) -> None:
    """Copy the weights and the loss sum of each task from `state` to its position in `rows` and `loss_sums`."""
    torch._foreach_copy_([rows[task.position] for task in tasks], state["weights"].unbind())
    torch._foreach_copy_([loss_sums[task.position] for task in tasks], state["loss_sum"][:, 0].unbind())


def run_workers(workers: Sequence[Worker], tasks: Sequence[Task], rows: Tensor, loss_sums: Tensor) -> None:
    """Distribute `tasks` over `workers`, whose steps are enqueued in turn so that streams and GPUs overlap."""
    # Tasks of similar length share a group, and those with batches left are the group's first rows.
    tasks = sorted(tasks, key=lambda task: -len(task.sample_order))
    group_size = min(workers[0].capacity, -(-len(tasks) // len(workers)))
    groups = (tasks[start : start + group_size] for start in range(0, len(tasks), group_size))

    def train_groups(worker: Worker) -> Iterator[None]:
        for group in groups:
            yield from worker.train_group(group, rows, loss_sums)

    with ExitStack() as stack:
        caller_streams = {
            worker.device: torch.cuda.current_stream(worker.device) for worker in workers if worker.stream is not None
        }
        for caller_stream in caller_streams.values():
            stack.enter_context(torch.cuda.stream(caller_stream))  # restores the stream and the device on exit
        for worker in workers:
            if worker.stream is not None:
                for caller_stream in caller_streams.values():
                    worker.stream.wait_stream(caller_stream)
                    stack.callback(caller_stream.wait_stream, worker.stream)
        queue = deque((worker, train_groups(worker)) for worker in workers)
        while queue:
            worker, steps = queue.popleft()
            if worker.stream is not None:
                torch.cuda.set_stream(worker.stream)
            for _ in steps:
                queue.append((worker, steps))
                break
