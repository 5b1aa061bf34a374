"""Hidden run times, an extension of Ye et al.'s model, and their estimation from completed subtasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtri

from ..core.arrays import Floats, Ints
from ..core.rng import SeedKey, create_rng, sample_uniform_by_id
from ..world import WorldSettings
from .cluster import Cluster
from .tasks import Tasks

Estimates = Floats | Literal["nominal", "actual"]
"""The run times that a policy plans with. An array holds factors by cluster (or 1 for all), kind and class."""
PRIOR_COUNT = 1e-3
"""The weight of the factor 1 in an estimate. Averaging over n vehicles gives one observation the weight 1 / n."""


@dataclass(frozen=True)
class RunTimes:
    """An actual run time is the nominal one times `factors[kind, hardware_class] * noise * slowdown`."""

    factors: Floats
    kind: Ints
    """By subtask."""
    noise: Floats
    """By subtask."""
    hardware_class: Ints
    """By CPU, over all clusters."""
    slowdown: Floats
    """By CPU, the effect of its background load."""


def sample_run_times(
    settings: WorldSettings, clusters: Sequence[Cluster], keys: Sequence[SeedKey], tasks: Tasks
) -> RunTimes:
    """Sample the run times of `tasks`. `keys` has one entry per cluster, and seeds the background load."""
    seed = settings.seed
    shape = kind_count, class_count = settings.run_time_shape
    if settings.tasks.run_time_factors:
        factors = np.array(settings.tasks.run_time_factors)
    else:
        factors = create_rng(seed, "run-time factors").lognormal(0, settings.tasks.heterogeneity, shape)
    subtask_ids = (tasks.uniform_samples[:, 0] * 2**53).astype(np.int64)  # independent of the other owners' tasks
    vehicle_ids = np.concatenate([np.zeros(0, int), *(cluster.ids for cluster in clusters)])
    load = np.zeros(len(vehicle_ids))
    if settings.vehicles.background_load and clusters:
        load = settings.vehicles.background_load * np.concatenate(
            [sample_uniform_by_id(cluster.ids, seed, "load", key) for cluster, key in zip(clusters, keys, strict=True)]
        )
    sigma = settings.tasks.run_time_noise
    return RunTimes(
        factors=factors,
        kind=(kind_count * sample_uniform_by_id(subtask_ids, seed, "kind")).astype(int),
        noise=np.exp(sigma * ndtri(sample_uniform_by_id(subtask_ids, seed, "run-time noise")) - sigma**2 / 2),
        hardware_class=(class_count * sample_uniform_by_id(vehicle_ids, seed, "hardware class")).astype(int),
        slowdown=1 / (1 - load),
    )


@dataclass(frozen=True)
class ObservedRunTimes:
    """One row per subtask that ran to its end."""

    cluster: Ints
    """An index into the list of clusters."""
    owner_id: Ints
    kind: Ints
    hardware_class: Ints
    factor: Floats
    """The actual run time divided by the nominal one."""

    def compute_totals(self, cluster: int, owner_id: int, shape: tuple[int, ...]) -> Floats:
        """Return the sums and the counts of one owner's factors, shape [2, kinds, classes]."""
        rows = (self.cluster == cluster) & (self.owner_id == owner_id)
        totals = np.zeros((2, *shape), np.float32)
        np.add.at(totals[0], (self.kind[rows], self.hardware_class[rows]), self.factor[rows])
        np.add.at(totals[1], (self.kind[rows], self.hardware_class[rows]), 1)
        return totals


def estimate_factors(totals: Floats) -> Floats:
    """Return the mean factors [..., kinds, classes] of `totals` [..., 2, kinds, classes]; 1 with no observation."""
    sums, counts = np.moveaxis(np.maximum(totals, 0, dtype=float) + PRIOR_COUNT, -3, 0)
    return sums / counts
