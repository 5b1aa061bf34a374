"""Random streams keyed by purpose, round and id, so that results do not depend on order, workers or resuming."""

import hashlib
import os
import random
import sys
from functools import cache
from typing import Any

import numpy as np

from .arrays import Floats, Ints

SeedKey = int | str | np.integer


def derive_seed(*key: SeedKey) -> int:
    """Return a 64-bit hash of the parts of `key`."""
    return int.from_bytes(hashlib.blake2b("/".join(map(str, key)).encode(), digest_size=8).digest(), "little")


def create_rng(*key: SeedKey) -> np.random.Generator:
    """Return the generator for `key`, such as `create_rng(seed, "tasks", server_round, vehicle)`."""
    return np.random.default_rng(derive_seed(*key))


def sample_uniform_by_id(ids: Ints, *key: SeedKey) -> Floats:
    """Return a number in (0, 1) for each of `ids`, independent of the others (SplitMix64; Steele et al., 2014)."""
    return hash_to_uniform(ids.astype(np.uint64), np.uint64(derive_seed(*key)))


def hash_to_uniform(ids: Any, seed: np.uint64) -> Any:
    """Return `sample_uniform_by_id` under a derived `seed`: of an array in Python, or of one id in a Numba kernel."""
    state = np.uint64(ids) * np.uint64(0x9E3779B97F4A7C15) + seed
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    state = state ^ (state >> np.uint64(31))
    return ((state >> np.uint64(12)) + 0.5) / 2**52


def sample_indices(count: int, share: float, *key: SeedKey) -> Ints:
    """Return a sorted sample of the fraction `share` of `range(count)`: at least one index, unless `share` is 0."""
    sample_size = max(round(share * count), share > 0)
    return np.sort(np.argsort(sample_uniform_by_id(np.arange(count), *key))[:sample_size])


def seed_global_rngs(*key: SeedKey) -> None:
    """Seed the global generators, from which Flower's strategies and users' apps draw."""
    seed = derive_seed(*key)
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
        seed_cuda(seed)


def seed_global_rngs_from_entropy() -> None:
    """Seed the global generators from the operating system, with too many bits to search."""
    random.seed()
    np.random.seed()  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        # Torch's CPU generator uses 32 bits of a seed, so replace the 624 words that follow its state's header.
        torch.default_generator.seed()
        state = torch.default_generator.get_state()
        state.numpy()[24 : 24 + 624 * 8] = np.frombuffer(os.urandom(624 * 8), np.uint8)
        torch.default_generator.set_state(state)
        seed_cuda()


def seed_cuda(seed: int | None = None) -> None:
    """Seed every GPU's generator, now or when CUDA is initialized. By default, seed it from the operating system."""
    if (torch := sys.modules.get("torch")) and _has_gpu(torch):
        # Until CUDA is initialized, an earlier `manual_seed_all` would override `seed_all`.
        torch.cuda.manual_seed_all(int.from_bytes(os.urandom(8)) if seed is None else seed)


@cache
def _has_gpu(torch: Any) -> bool:
    """Unlike `torch.cuda.is_available`, this does not initialize the driver, so the process can still fork."""
    return bool(torch.cuda.device_count())
