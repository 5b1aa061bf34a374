"""Time to a target: the choice of target levels, and the cost of reaching one."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ...sim.core.arrays import Floats
from ...sim.core.exceptions import InputError, format_unknown_name
from ..storage.reader import ServiceHistory

Targets = Mapping[str, list[float]]
LOWER_IS_BETTER = re.compile(r"loss|latency|err|fail|mse|mae|perplexity|cost|delay", re.IGNORECASE)
HIGHER_IS_BETTER = re.compile(r"acc|f1|auc|iou|reward|precision|recall", re.IGNORECASE)
GAIN_FRACTIONS = (0.5, 0.8, 0.95)


class Target(NamedTuple):
    metric: str
    sign: int
    """1 if higher is better, and otherwise -1."""
    level: float

    def __str__(self) -> str:
        return f"{self.metric} {'>=' if self.sign > 0 else '<='} {self.level:g}"


def check_targets(targets: Targets, histories: list[ServiceHistory]) -> None:
    known = dict.fromkeys(metric for history in histories for metric in history.metrics)
    for metric in targets:
        if metric not in known:
            raise InputError(f"--target: {format_unknown_name('metric', metric, known)}")


def choose_targets(histories: list[ServiceHistory], targets: Targets) -> list[Target]:
    """Return the user's `targets`, or else levels between the primary metric's start and every run's best value."""
    chosen = []
    for metric in [metric for metric in histories[0].metrics if metric in targets] or histories[0].metrics[:1]:
        curves = [history.columns[metric] for history in histories if metric in history.metrics]
        curves = [curve[~np.isnan(curve)] for curve in curves]
        has_risen = sum(curve[-1] - curve[0] for curve in curves) >= 0
        sign = -1 if LOWER_IS_BETTER.search(metric) else 1 if HIGHER_IS_BETTER.search(metric) or has_risen else -1
        levels = targets.get(metric) or [sign * level for level in _choose_levels([sign * curve for curve in curves])]
        chosen += [Target(metric=metric, sign=sign, level=level) for level in levels]
    return chosen


def find_first_crossing(history: ServiceHistory, target: Target) -> dict[str, float]:
    """Return where the run first reached `target` on each of its axes; NaN if it never did."""
    curve = history.columns.get(target.metric, np.empty(0))
    indices = np.flatnonzero(target.sign * curve >= target.sign * target.level)
    return {name: float(axis[indices[0]]) if len(indices) else math.nan for name, axis in history.axes.items()}


def _choose_levels(rising_curves: list[Floats]) -> list[float]:
    start = float(np.mean([curve[0] for curve in rising_curves]))
    # A run that never improved must not leave the others with no target.
    best = min((curve.max() for curve in rising_curves if curve.max() > start), default=start)
    if (gain := best - start) <= 0:
        return []
    digits = 1 - math.floor(math.log10(gain))
    return list(dict.fromkeys(round(float(start + fraction * gain), digits) for fraction in GAIN_FRACTIONS))
