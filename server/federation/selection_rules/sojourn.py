"""Select the vehicles that are predicted to finish within their coverage."""

import numpy as np

from ....sim.core.arrays import Bools
from ....sim.core.settings import NonNegative


def select_by_sojourn(learners: np.recarray, rng: np.random.Generator, *, margin_s: NonNegative = 0.0) -> Bools:
    """Return the mask of those whose download, training and upload end `margin_s` or more before their link does."""
    duration_s = learners.download_s + learners.training_s + learners.upload_s
    return (learners.parent >= 0) & (duration_s + margin_s <= learners.sojourn_s)
