"""Confidence intervals over seeds."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ...sim.core.arrays import Floats


def compute_confidence_interval(values: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """Return the mean along axis 0 and the ends of its 95% Student's t interval, which are NaN for one value."""
    samples = np.asarray(values, float)
    count = len(samples)
    mean = samples.mean(axis=0)
    half_width = stdtrit(count - 1, 0.975) * samples.std(axis=0, ddof=1) / np.sqrt(count) if count > 1 else np.nan
    return mean, mean - half_width, mean + half_width
