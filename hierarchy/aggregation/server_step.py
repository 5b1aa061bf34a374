"""From a strategy's aggregate to the node's next model."""

from collections.abc import Collection

import numpy as np

from ...sim.core.arrays import Model, cast_like, find_model_error
from ...sim.core.buffers import VARIANCE_SUFFIXES
from ...sim.radio import compression


def apply_server_step(model: Model, sent: Model, aggregate: Model, buffers: Collection[str], eta: float) -> Model:
    """Return `model + eta (aggregate - sent)` (Ye et al., eq. 39), with `eta` = 1 for `buffers`.

    `sent` is `model` after the codec's rounding. An array of `aggregate` that is the object in `sent` keeps the
    value in `model`. Raises `ValueError` if the step overflows.
    """
    changed = {name: array for name, array in aggregate.items() if array is not sent[name]}
    if eta != 1 or sent is not model:
        previous = {name: model[name] for name in changed}
        with np.errstate(over="ignore", invalid="ignore"):
            if eta != 1:
                for name in changed.keys() - buffers:
                    changed[name] = sent[name] + eta * (changed[name] - sent[name])
            if sent is not model:
                changed = compression.add_models(changed, compression.add_models(previous, sent, -1), 1)
            changed = cast_like(changed, previous)
        if reason := find_model_error(changed, previous):
            raise ValueError(f"after the server step with eta = {eta:g}, {reason}")
    for name in changed.keys() & buffers:
        if name.endswith(VARIANCE_SUFFIXES):
            # Privacy noise and quantization can cross 0. Clamping to 0 would make BatchNorm divide by its epsilon.
            changed[name] = np.asarray(np.abs(changed[name]))
    return model | changed
