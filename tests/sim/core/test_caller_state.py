import logging
import random
import sys
from contextlib import suppress

import numpy as np
import pytest
import torch

from motorcade.sim.core.caller_state import preserve_caller_state
from motorcade.sim.core.plugins import load_plugin
from motorcade.sim.core.rng import seed_global_rngs


def sample_global_rngs():
    return random.gauss(), np.random.normal(), torch.rand(1).item()  # noqa: NPY002


@pytest.mark.parametrize("raises", [False, True])
def test_generators_continue_the_callers_sequences(raises):
    seed_global_rngs("caller")
    expected = [sample_global_rngs() for _ in range(2)]
    seed_global_rngs("caller")
    actual = [sample_global_rngs()]
    with suppress(KeyboardInterrupt), preserve_caller_state():
        seed_global_rngs("run")
        if raises:
            raise KeyboardInterrupt
    assert [*actual, sample_global_rngs()] == expected


def test_the_import_path_and_flowers_log_levels_are_restored(tmp_path, monkeypatch):
    logger = logging.getLogger("flwr")
    handler = logging.NullHandler(logging.INFO)
    monkeypatch.setattr(logger, "handlers", [handler])
    expected = (sys.path.copy(), logger.level, logging.INFO)
    with preserve_caller_state():
        load_plugin("key", "math:pi", {}, str(tmp_path))
        assert sys.path[0] == str(tmp_path)
        logger.setLevel(logger.level + 1)
        handler.setLevel(logging.CRITICAL)
    assert (sys.path, logger.level, handler.level) == expected


def test_torch_imported_inside_the_block_does_not_keep_the_runs_seed(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")
    with preserve_caller_state():
        sys.modules["torch"] = torch
        torch.default_generator.manual_seed(7)
    assert torch.initial_seed() != 7
