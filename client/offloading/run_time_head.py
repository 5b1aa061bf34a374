"""The model's run-time head: the sums and counts of the observed run-time factors, by kind and hardware class.

A mean of sums divided by the same mean of counts is a pooled estimate, so averaging does not dilute a pair that few
vehicles have observed.
"""

from collections.abc import Sequence

import numpy as np

from ...sim.core.arrays import Model
from ...sim.offloading.run_times import Estimates, estimate_factors
from ...sim.world import WorldSettings

RUN_TIME_TOTALS = "run_time_totals"
"""The name of its array [2, kinds, classes] in a model. It is part of the stored format."""


def create_run_time_head(world: WorldSettings) -> Model:
    """Return a head with no observations. It has no array if all run times in `world` are nominal."""
    return {RUN_TIME_TOTALS: np.zeros((2, *world.run_time_shape), np.float32)} if world.has_hidden_run_times else {}


def compute_estimates(models: Sequence[Model]) -> Estimates:
    """Return the estimated factors of each of `models`."""
    if not models or RUN_TIME_TOTALS not in models[0]:
        return "nominal"
    return estimate_factors(np.stack([model[RUN_TIME_TOTALS] for model in models]))
