"""CUDA's generators follow the global seed. A stub of torch's CUDA module covers machines without a GPU."""

import pytest
import torch

from motorcade.sim.core import rng
from motorcade.sim.core.caller_state import preserve_caller_state


def test_cuda_gets_the_keyed_seed_for_a_handler_and_entropy_for_a_mod(monkeypatch):
    seeds = []
    monkeypatch.setattr(rng, "_has_gpu", lambda module: True)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    with preserve_caller_state():
        rng.seed_global_rngs(7, "train")
        rng.seed_global_rngs_from_entropy()
        rng.seed_global_rngs_from_entropy()
        rng.seed_global_rngs(7, "train")
    assert seeds[0] == seeds[3] == rng.derive_seed(7, "train") and len(set(seeds[:3])) == 3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device")
def test_draws_on_the_gpu_repeat_and_the_callers_generator_is_restored():
    torch.rand(1, device="cuda")
    state, draws = torch.cuda.get_rng_state(), []
    with preserve_caller_state():
        for vehicle in (1, 2, 1):
            rng.seed_global_rngs(7, vehicle)
            draws.append(torch.rand(1, device="cuda").item())
    assert draws[0] == draws[2] != draws[1] and torch.equal(torch.cuda.get_rng_state(), state)
