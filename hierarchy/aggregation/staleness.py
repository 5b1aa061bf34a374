"""Late updates: their weight by staleness, and their move from an old base to the aggregator's model."""

from collections.abc import Collection
from typing import Protocol

import numpy as np

from ...sim.core.arrays import Model
from ...sim.core.exceptions import InputError
from ...sim.core.options import bind_options
from ...sim.core.plugins import load_plugin
from ...sim.core.settings import NonNegative
from ..settings import TierSettings


class StalenessRule(Protocol):
    def __call__(self, staleness: int, /) -> float:
        """Return the factor for the step of an update whose base is `staleness` versions old."""


def weigh_polynomially(staleness: int, exponent: NonNegative = 0.5) -> float:
    return (1 + staleness) ** -exponent


def weigh_constantly(staleness: int) -> float:
    return 1.0


def weigh_by_hinge(staleness: int, slope: NonNegative = 10.0, threshold: NonNegative = 4.0) -> float:
    """Return 1 up to `threshold`, and then 1 / (slope (staleness - threshold) + 1) (Xie et al., 2019)."""
    return 1 / (slope * max(staleness - threshold, 0) + 1)


STALENESS_RULES: dict[str, StalenessRule] = {
    "polynomial": weigh_polynomially,
    "constant": weigh_constantly,
    "hinge": weigh_by_hinge,
}


def load_staleness_rule(key: str, settings: TierSettings, module_directory: str) -> StalenessRule:
    """Return the rule that the tier's table `key` names, with its `staleness_options` bound."""
    if not callable(rule := load_plugin(f"{key}.staleness", settings.staleness, STALENESS_RULES, module_directory)):
        raise InputError(f'{key}.staleness: "{settings.staleness}" must be a function from the staleness to a factor')
    return bind_options(f"{key}.staleness_options", rule, settings.staleness_options, positional_count=1)


def rebase_model(result: Model, base: Model, target: Model, buffers: Collection[str], factor: float = 1.0) -> Model:
    """Return `target + factor (result - base)` for parameters, and `result` itself for `buffers`."""
    rebased = {}
    for name, array in result.items():
        is_same_base = factor == 1 and (base[name] is target[name] or np.array_equal(base[name], target[name]))
        if is_same_base or name in buffers or array.dtype.kind != "f":
            rebased[name] = array
        else:
            rebased[name] = np.asarray(target[name] + factor * (array - base[name]), array.dtype)
    return rebased
