"""Replay of repeated training steps as CUDA graphs."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

MAX_GRAPH_COUNT = 64


class GraphCache:
    """Runs steps on the current CUDA stream, which must not be the default stream, with a generator of its own.

    A step runs eagerly the first time, which initializes cuDNN and cuBLAS, and as a graph afterwards. Both launch the
    same kernels with the same random numbers, so the result does not depend on what is in the cache.
    """

    def __init__(self, device: torch.device) -> None:
        self.default_generator = torch.cuda.default_generators[device.index]
        # Graphs that share a generator share its offset on the device, and would race on separate streams.
        self.generator = self.default_generator.clone_state()
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.seen_keys: set[Hashable] = set()
        self.graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def run_step(self, key: Hashable, step: Callable[..., None], arguments: Sequence[Tensor]) -> None:
        """Run `step(*arguments)`. Steps with one `key` and equal shapes must use the same storage and operations."""
        key = (key, *(argument.shape for argument in arguments))
        if key not in self.graphs:
            with self._use_generator():
                if len(self.graphs) == MAX_GRAPH_COUNT:
                    return step(*arguments)
                if key not in self.seen_keys:
                    self.seen_keys.add(key)
                    return step(*arguments)
                self.graphs[key] = self._capture_step(step, [torch.empty_like(argument) for argument in arguments])
        graph, static_arguments = self.graphs[key]
        for static_argument, argument in zip(static_arguments, arguments, strict=True):
            static_argument.copy_(argument)
        return graph.replay()

    def _capture_step(
        self, step: Callable[..., None], arguments: list[Tensor]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor]]:
        graph = torch.cuda.CUDAGraph()
        # cuBLAS keeps a workspace for each stream, which other code can free. Dropping it before and after the capture
        # makes the graph allocate one in its own pool, as torch.compile's graphs do.
        torch._C._cuda_clearCublasWorkspaces()
        # `torch.cuda.graph` would synchronize the device and empty the allocator's cache at every capture.
        graph.capture_begin(self.memory_pool, capture_error_mode="relaxed")
        try:
            step(*arguments)
        finally:
            graph.capture_end()
            torch._C._cuda_clearCublasWorkspaces()
        return graph, arguments

    @contextmanager
    def _use_generator(self) -> Iterator[None]:
        original = self.default_generator.graphsafe_get_state()
        self.default_generator.graphsafe_set_state(self.generator)
        try:
            yield
        finally:
            self.default_generator.graphsafe_set_state(original)
