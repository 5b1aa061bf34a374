"""The method "vmap": one forward and backward pass over the stacked weights of many vehicles."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from .global_state import fold_seed
from .jobs import Task
from .optimizer import State, load_state
from .recurrent import find_fused_layers, unroll_layers
from .replica import Replica
from .vmap_rules import VehicleRules
from .worker import TrainingTask, Worker, store_results


class Stack(Worker):
    """The weights of up to `capacity` vehicles. On a GPU, steps without dropout are replayed as CUDA graphs.

    A group whose steps would stack fewer than `min_mean_size` vehicles on average trains one vehicle at a time. That
    is for the CPU only, where both ways draw the same dropout masks.
    """

    def __init__(self, workload: TrainingTask, capacity: int, is_random: bool, min_mean_size: int = 0) -> None:
        super().__init__(workload, capacity, use_graphs=workload.source.device.type == "cuda" and not is_random)
        self.generators = [torch.Generator(self.device) for _ in range(capacity * is_random)]
        self.buffer_entries = [entry for entry in workload.layout.entries if entry.name in workload.layout.buffer_names]
        self.unrolled_layers = find_fused_layers(workload.module)
        self.min_mean_size = min_mean_size
        self.replica = Replica(workload) if min_mean_size else None

    def train_group(self, tasks: Sequence[Task], rows: Tensor, loss_sums: Tensor) -> Iterator[None]:
        schedule = list(schedule_steps(tasks)) if len(tasks) >= self.min_mean_size else []
        step_count = sum(len(task.batch_sizes) for task in tasks)
        if self.replica and (not schedule or step_count < self.min_mean_size * len(schedule)):
            for task in tasks:
                yield from self.replica.train_group([task], rows, loss_sums)
            return
        state = load_state(self.storage, tasks)
        seeds = np.array([task.job.seed for task in tasks], np.uint64)
        for generator, seed in zip(self.generators, seeds.tolist(), strict=False):
            generator.manual_seed(fold_seed(seed))
        for members, step_indices, sample_indices in schedule:
            prepared = self.workload.source.prepare_batch(
                sample_indices, seeds[members].tolist(), step_indices.tolist()
            )
            generators = [self.generators[member] for member in members] if self.generators else []
            first, last = int(members[0]), int(members[-1])
            if last - first + 1 == len(members):
                step = partial(self._run_step, {name: state[name][first : last + 1] for name in state}, generators)
                if self.graph_cache:
                    self.graph_cache.run_step((first, *state), step, prepared)
                else:
                    step(*prepared)
            else:
                member_index = torch.from_numpy(members).to(self.device, non_blocking=True)
                subset = {name: matrix.index_select(0, member_index) for name, matrix in state.items()}
                self._run_step(subset, generators, *prepared)
                for name, matrix in state.items():
                    matrix.index_copy_(0, member_index, subset[name])
            yield
        store_results(state, tasks, rows, loss_sums)

    def _run_step(self, state: State, generators: list[torch.Generator], *prepared: Tensor) -> None:
        layout = self.workload.layout
        inputs, targets = self.workload.source.gather_batch(*prepared)
        tensors = {entry.name: entry.get_view(state["weights"]).to(entry.dtype) for entry in layout.entries}
        for entry in self.buffer_entries:  # BatchNorm's batching rule updates only contiguous statistics
            tensors[entry.name] = tensors[entry.name].clone(memory_format=torch.contiguous_format)
        parameters = [tensors[entry.name].detach().requires_grad_() for entry in layout.trainable_entries]
        tensors.update(zip((entry.name for entry in layout.trainable_entries), parameters, strict=True))
        if len(inputs) == 1:  # `vmap` would only add overhead
            single = {name: tensor.squeeze(0) for name, tensor in tensors.items()}
            losses, buffers = self._compute_loss(generators, single, inputs[0], targets[0])
        else:
            losses, buffers = torch.vmap(partial(self._compute_loss, generators))(tensors, inputs, targets)
        gradients = torch.autograd.grad(losses.sum(), parameters, allow_unused=True)
        with torch.no_grad():
            for entry, buffer in zip(self.buffer_entries, buffers, strict=True):
                entry.get_view(state["weights"]).copy_(buffer)
            state["loss_sum"].add_(losses.reshape(-1, 1), alpha=inputs.shape[1])
            self.workload.optimizer.apply_step(state, layout, gradients)

    def _compute_loss(
        self, generators: list[torch.Generator], tensors: dict[str, Tensor], inputs: Tensor, targets: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """Return one vehicle's loss and its updated buffers."""
        originals = [owner[key] for owner, key, _ in self.slots]
        try:
            for owner, key, entry in self.slots:
                owner[key] = tensors[entry.name]
            with VehicleRules(generators, targets), unroll_layers(self.unrolled_layers):
                loss = self.workload.loss(self.workload.module(inputs), targets)
            updated = {entry.name: owner[key] for owner, key, entry in self.slots}
            return loss, [updated[entry.name] for entry in self.buffer_entries]
        finally:
            for (owner, key, _), original in zip(self.slots, originals, strict=True):
                owner[key] = original


def schedule_steps(tasks: Sequence[Task]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield groups of tasks whose next batches have one size: their indices, step numbers and sample indices.

    Padding would change BatchNorm's statistics and a user's loss. So in each epoch the full batches run together, and
    then the last batches, grouped by size.
    """
    sizes = np.zeros((len(tasks), max(len(task.batch_sizes) for task in tasks) + 1), np.int64)
    for row, task in zip(sizes, tasks, strict=True):
        row[: len(task.batch_sizes)] = task.batch_sizes
    full_size = sizes.max()
    is_partial = sizes < full_size
    finished = np.iinfo(np.int64).max
    priorities = np.where(sizes, (is_partial.cumsum(axis=1) - is_partial) * full_size - sizes, finished)
    offsets = sizes.cumsum().reshape(sizes.shape) - sizes
    sample_order = np.concatenate([task.sample_order for task in tasks])
    task_indices = np.arange(len(tasks))
    next_steps = np.zeros(len(tasks), np.int64)
    while (next_priorities := priorities[task_indices, next_steps]).min() < finished:
        members = np.flatnonzero(next_priorities == next_priorities.min())
        steps = next_steps[members]
        yield members, steps, sample_order[offsets[members, steps][:, None] + np.arange(sizes[members[0], steps[0]])]
        next_steps[members] += 1
