"""Restoring the process-wide state that a run changes."""

import logging
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from .rng import seed_cuda


@contextmanager
def preserve_caller_state() -> Iterator[None]:
    """Restore `sys.path`, the global random generators and Flower's log levels on exit, also after an exception.

    The generators are those of `random`, NumPy and torch. If torch or CUDA is first initialized inside the block, it
    has no earlier state, and is seeded from the operating system. Import Flower before entering, because its import
    sets its log levels.
    """
    with ExitStack() as stack:
        stack.callback(sys.path.__setitem__, slice(None), sys.path.copy())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
        if torch := sys.modules.get("torch"):
            stack.callback(torch.default_generator.set_state, torch.default_generator.get_state())
        else:
            stack.callback(_reseed_torch)
        if torch and torch.cuda.is_initialized():
            stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        else:
            stack.callback(seed_cuda)
        logger = logging.getLogger("flwr")
        stack.callback(logger.setLevel, logger.level)
        for handler in logger.handlers:
            stack.callback(handler.setLevel, handler.level)
        yield


def _reseed_torch() -> None:
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
