"""The choice of a training method and of its sizes, from the module's profile and the device."""

import warnings
from contextlib import ExitStack
from typing import Literal

import numpy as np
import psutil
import torch
from torch import Tensor

from ..supervised.jobs import Job
from .jobs import Task
from .profile import Profile
from .replica import Replica
from .stack import Stack
from .worker import TrainingTask, Worker, run_workers

Method = Literal["vmap", "cuda-graphs", "loop"]

MAX_CHUNK_SIZE = 1024
MAX_CHUNK_BYTES = {"cpu": 2**29, "cuda": 2**34}
MAX_STREAM_COUNT = 16
REPLAY_TOLERANCE = 0.01
"""The relative difference of two updates that kernels without a deterministic order of summation can explain."""
CPU_STACK_BYTES = 2**24
"""A stack that outgrows the CPU's cache is slower than several smaller ones."""


def estimate_vehicle_bytes(profile: Profile, row_bytes: int, batch_size: int) -> int:
    """Return the memory of one vehicle in training: weights, gradients, optimizer state and activations."""
    return int(8 * row_bytes + 3 * profile.activation_bytes_per_sample * batch_size)


def list_methods(profile: Profile, device: torch.device, vehicle_bytes: int) -> list[Method]:
    """Return the methods to try on `device`, the fastest first."""
    if profile.has_host_state:
        return ["loop"]
    # `vmap` turns a convolution into a grouped one, which cuDNN and oneDNN optimize less than a plain one.
    if device.type == "cuda":
        return ["cuda-graphs", "vmap", "loop"] if profile.has_convolution else ["vmap", "cuda-graphs", "loop"]
    is_small = CPU_STACK_BYTES // vehicle_bytes > get_min_cpu_stack_size(profile)
    return ["vmap", "loop"] if is_small and not profile.has_convolution else ["loop"]


def get_min_cpu_stack_size(profile: Profile) -> int:
    """Return how many vehicles a CPU must stack to outrun a loop, in which oneDNN runs an LSTM as one kernel."""
    return 32 if profile.has_lstm else 4


def get_memory_budget(device: torch.device) -> int:
    """Return the bytes that a chunk may use on `device`: a third of the free memory, up to `MAX_CHUNK_BYTES`."""
    free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
    return min(free_bytes // 3, MAX_CHUNK_BYTES[device.type])


def choose_chunk_size(method: Method, devices: list[torch.device], row_bytes: int, vehicle_bytes: int) -> int:
    """Return how many jobs fit the memory budget. The first device holds each job's start, correction and result."""
    budget = min(map(get_memory_budget, devices))
    size = budget // (3 * row_bytes)
    if method == "vmap" and devices[0].type == "cuda":
        size = min(size, len(devices) * (budget // vehicle_bytes))
    return max(1, min(size, MAX_CHUNK_SIZE))


def create_workers(
    method: Method, workload: TrainingTask, profile: Profile, job_count: int, vehicle_bytes: int, is_forced: bool
) -> list[Worker]:
    """Return the workers of one device, which trains up to `job_count` jobs of each chunk.

    If `is_forced`, "vmap" also stacks groups that a loop would train faster.
    """
    device = workload.source.device
    if method == "vmap" and device.type == "cuda":
        return [Stack(workload, job_count, profile.is_random)]
    if method == "vmap":
        capacity = min(job_count, max(2, CPU_STACK_BYTES // vehicle_bytes))
        return [Stack(workload, capacity, profile.is_random, 0 if is_forced else get_min_cpu_stack_size(profile))]
    if method == "loop":
        return [Replica(workload)]
    # The number of streams does not affect the results, so it may depend on the free memory.
    stream_count = max(1, min(MAX_STREAM_COUNT, job_count, torch.cuda.mem_get_info(device)[0] // 3 // vehicle_bytes))
    return [Replica(workload, use_graphs=True) for _ in range(stream_count)]


def find_method_error(
    method: Method, workload: TrainingTask, profile: Profile, start: Tensor, batch_size: int
) -> Exception | None:
    """Train two trial jobs from the row `start` with `method`, and return the exception if that fails."""
    if method == "loop":
        return None
    device = workload.source.device
    if method == "cuda-graphs" and device.type != "cuda":
        return ValueError("it needs a CUDA device")
    if profile.has_host_state:
        return ValueError("the model draws random numbers on the host or changes state outside its state_dict")
    worker = Stack(workload, 2, profile.is_random) if method == "vmap" else Replica(workload, use_graphs=True)
    indices = np.arange(batch_size) % workload.source.sample_count
    job = Job(start=start, indices=indices, seed=0, learning_rate=0.01, steps=1)
    tasks = [Task(job, start, None, indices, [batch_size], position) for position in range(2)]
    rows = start.new_empty(2, len(start))
    loss_sums = start.new_empty(2)
    try:
        with ExitStack() as stack:
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("error", "There is a performance drop")  # an operator without a batching rule
            if device.type == "cuda":  # a step that waits for the GPU cannot be captured
                warnings.filterwarnings("ignore", "Synchronization debug mode")
                stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
                torch.cuda.set_sync_debug_mode("error")
            run_workers([worker], tasks, rows, loss_sums)
        if worker.graph_cache:
            eager_row = rows[0].clone()
            run_workers([worker], tasks, rows, loss_sums)
            if (rows[0] - eager_row).norm() > REPLAY_TOLERANCE * (eager_row - start).norm():
                return ValueError("a step replayed as a CUDA graph differs from the same step run eagerly")
    except Exception as error:  # the same step succeeded in `profile_module`, so the method is the cause
        return error
    finally:
        if worker.stream is not None:
            worker.stream.synchronize()
    return None
