"""Partitions of a training set: each learner's sample indices."""

import numpy as np

from ...sim.core.arrays import Ints
from ...sim.core.rng import create_rng


def partition_iid(sample_count: int, learner_count: int, seed: int) -> list[Ints]:
    """Return random partitions whose sizes differ by at most 1."""
    return np.array_split(create_rng(seed, "split").permutation(sample_count), learner_count)


def partition_dirichlet(labels: Ints, learner_count: int, alpha: float, seed: int) -> list[Ints]:
    """Return partitions in which each class is split by Dirichlet(`alpha`) (Hsu et al., 2019)."""
    rng = create_rng(seed, "split")
    order = rng.permutation(len(labels))
    owners = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        indices = order[labels[order] == label]
        counts = rng.multinomial(len(indices), rng.dirichlet([alpha] * learner_count))
        owners[indices] = np.repeat(np.arange(learner_count), counts)
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners, minlength=learner_count))[:-1])
