"""The methods "loop" and "cuda-graphs": the unchanged module trains one vehicle at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from .global_state import seed_generators
from .jobs import Task
from .optimizer import State, load_state
from .recurrent import find_fused_layers, unroll_layers
from .worker import TrainingTask, Worker, store_results


class Replica(Worker):
    """One vehicle's weights, to which the module's tensors are bound. The replicas of a device share the module."""

    def __init__(self, workload: TrainingTask, use_graphs: bool = False) -> None:
        super().__init__(workload, 1, use_graphs)
        layout = workload.layout
        self.row = self.storage["weights"][0]
        views = {entry.name: entry.get_view(self.row) for entry in layout.entries}
        self.tensors = {entry.name: views[entry.name].to(entry.dtype) for entry in layout.entries}
        # An entry of another dtype, such as BatchNorm's counter, is a copy of its view.
        self.copies = [(self.tensors[name], view) for name, view in views.items() if self.tensors[name] is not view]
        self.parameters = [workload.module.get_parameter(entry.name) for entry in layout.trainable_entries]
        self.unrolled_layers = [layer for layer in find_fused_layers(workload.module) if use_graphs and layer.dropout]
        self.transient_buffers = [
            (name, buffer.clone()) for name, buffer in workload.module.named_buffers() if name not in layout.names
        ]

    def load_row(self, row: Tensor) -> None:
        """Make the module compute with the weights `row`."""
        self.row.copy_(row)
        self._reset_buffers()
        self._bind_module()

    def train_group(self, tasks: Sequence[Task], rows: Tensor, loss_sums: Tensor) -> Iterator[None]:
        (task,) = tasks
        seed = int(task.job.seed)
        state = load_state(self.storage, tasks)
        step = partial(self._run_step, state)
        self._reset_buffers()
        if self.graph_cache:
            self.graph_cache.generator.manual_seed(seed)
        else:
            seed_generators(seed, self.device)
            self._bind_module()
        offset = 0
        for step_index, batch_size in enumerate(task.batch_sizes):
            indices = task.sample_order[None, offset : offset + batch_size]
            offset += batch_size
            prepared = self.workload.source.prepare_batch(indices, [seed], [step_index])
            if self.graph_cache:
                self.graph_cache.run_step(tuple(state), step, prepared)
                yield
            else:
                step(*prepared)  # no other worker runs during the job, since it draws from the global generators
        for copy, view in self.copies:
            view.copy_(copy)
        store_results(state, tasks, rows, loss_sums)
        yield

    def _run_step(self, state: State, *prepared: Tensor) -> None:
        workload = self.workload
        if self.graph_cache:
            self._bind_module()
        inputs, targets = workload.source.gather_batch(*prepared)
        with unroll_layers(self.unrolled_layers):
            loss = workload.loss(workload.module(inputs[0]), targets[0])
        gradients = torch.autograd.grad(loss, self.parameters, allow_unused=True)
        with torch.no_grad():
            for owner, key, entry in self.slots:
                tensor = self.tensors[entry.name]
                if owner[key].data_ptr() != tensor.data_ptr():  # `forward` assigned a new tensor
                    owner[key].data = tensor.copy_(owner[key])
            state["loss_sum"].add_(loss, alpha=inputs.shape[1])
            workload.optimizer.apply_step(state, workload.layout, gradients)

    def _bind_module(self) -> None:
        for owner, key, entry in self.slots:
            owner[key].data = self.tensors[entry.name]

    def _reset_buffers(self) -> None:
        for copy, view in self.copies:
            copy.copy_(view)
        if not self.graph_cache:  # a module that changes these is never captured
            for name, initial in self.transient_buffers:
                self.workload.module.get_buffer(name).data = initial.clone()
