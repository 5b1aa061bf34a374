"""The process-wide generators and flags that training uses and then restores."""

import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import cast

import numpy as np
import torch
import torch.utils.deterministic
from torch.nn.attention import SDPBackend, sdpa_kernel


def seed_host_generators(seed: int) -> None:
    """Seed the global generators of Python, NumPy and torch's CPU."""
    random.seed(seed)
    np.random.seed(fold_seed(seed))  # noqa: NPY002 (users' code draws from the global generator)
    torch.default_generator.manual_seed(fold_seed(seed))


def seed_generators(seed: int, device: torch.device) -> None:
    """Seed every global generator that code on `device` can draw from."""
    seed_host_generators(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)


def fold_seed(seed: int) -> int:
    """Reduce a 64-bit `seed` to the 32 bits that a Mersenne Twister takes. A smaller seed is unchanged."""
    return (seed ^ seed >> 32) & 0xFFFFFFFF


def get_host_generator_states() -> tuple[object, object, bytes]:
    """Return comparable states of the global generators of Python, NumPy and torch's CPU."""
    numpy_state = cast(tuple, np.random.get_state())  # noqa: NPY002
    return random.getstate(), (numpy_state[1].tobytes(), numpy_state[2:]), torch.get_rng_state().numpy().tobytes()


@contextmanager
def isolate_global_state(devices: Sequence[torch.device]) -> Iterator[None]:
    """Enable gradients and select deterministic kernels on `devices`; restore these and all generators on exit."""
    cuda_indices = [device.index for device in devices if device.type == "cuda"]
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for index in cuda_indices:
            stack.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(index), index)
        if cuda_indices:
            stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
            torch.set_deterministic_debug_mode("warn")
            for owner, flag in (
                (torch.backends.cudnn, "benchmark"),
                (torch.utils.deterministic, "fill_uninitialized_memory"),
            ):
                stack.callback(setattr, owner, flag, getattr(owner, flag))
                setattr(owner, flag, False)
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))  # the fused kernels' gradients are not deterministic
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "RNN module weights are not part")  # they are views of a flat row
        yield
