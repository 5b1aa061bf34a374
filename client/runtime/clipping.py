"""Clipping of a vehicle's update, for the client-side differential privacy strategies."""

import math

import numpy as np

from ...sim.core.arrays import Model

NORM_TOLERANCE = 1e-6
"""An update that a mod has clipped exceeds the norm by about float32's rounding error."""


def clip_update(model: Model, sent: Model, clipping_norm: float) -> tuple[Model, bool]:
    """Return `model` with `model - sent` scaled to an L2 norm of at most `clipping_norm`, and whether it was scaled.

    Integer and boolean arrays, and the infinite elements of `sent`, are neither counted nor scaled.
    """
    updates = {
        name: np.subtract(model[name], base, out=np.zeros(base.shape), where=np.isfinite(base), dtype=float)
        for name, base in sent.items()
        if base.dtype.kind == "f"
    }
    norm = math.hypot(*(np.linalg.norm(update.ravel()) for update in updates.values()))
    if norm <= clipping_norm * (1 + NORM_TOLERANCE):
        return model, False
    clipped = dict(model)
    for name, update in updates.items():
        base = sent[name]
        exact = base + update * (clipping_norm / norm)
        nearest = np.asarray(exact, base.dtype)
        # Rounding away from `base` would exceed the norm, by up to a factor of 2 in float16.
        overshoots = np.where(update > 0, nearest > exact, nearest < exact)
        clipped[name] = np.where(overshoots, np.nextafter(nearest, base), nearest)
    return clipped, True
