"""Oort (Lai et al., 2021), with FedScale's constants. It has no pacer and no blacklist."""

from typing import Annotated

import numpy as np
from pydantic import Field

from ....sim.core.arrays import Floats, Ints
from ....sim.core.settings import NonNegative, Share

INITIAL_EXPLORATION = 0.9
EXPLORATION_DECAY = 0.98
MIN_EXPLORATION = 0.3
UTILITY_CLIP_QUANTILE = 0.9
CUTOFF_FRACTION = 0.95
EXPLOITATION_WINDOW = 10
EXPLORATION_WINDOW = 5


def select_by_oort(
    learners: np.recarray,
    rng: np.random.Generator,
    *,
    share: Share = 0.5,
    duration_quantile: Annotated[float, Field(ge=0, le=1)] = 0.3,
    penalty: NonNegative = 2.0,
) -> Ints:
    """Return the ids of `share` of the learners that have a link.

    A vehicle whose job takes t, above the `duration_quantile` T of all durations, has its score multiplied by
    (T / t) ** `penalty`.
    """
    learners = learners[learners.parent >= 0]
    if not len(learners) or not share:
        return learners.id[:0]
    count = max(round(share * len(learners)), 1)
    duration_s = learners.download_s + learners.training_s + learners.upload_s
    speed_factor = np.minimum(_get_quantile(duration_s, duration_quantile) / duration_s, 1.0) ** penalty
    is_explored = np.isfinite(learners.loss) & (learners.rounds_since_heard < learners["round"])
    explored, unexplored = np.flatnonzero(is_explored), np.flatnonzero(~is_explored)

    exploration = max(INITIAL_EXPLORATION * EXPLORATION_DECAY ** learners["round"][0], MIN_EXPLORATION)
    exploit_count = min(count - int(count * exploration), len(explored))
    selected = explored[:0]
    if exploit_count:
        scores = compute_oort_scores(learners[explored]) * speed_factor[explored]
        cutoff = CUTOFF_FRACTION * np.sort(scores)[::-1][min(exploit_count, len(scores) - 1)]
        window = max(int((scores >= cutoff).sum()), EXPLOITATION_WINDOW * exploit_count + 1)
        selected = explored[_sample_top(scores, window, exploit_count, rng)]
    if explore_count := min(count - exploit_count, len(unexplored)):
        scores = (np.maximum(learners.samples, 1) * speed_factor)[unexplored]
        sampled = _sample_top(scores, EXPLORATION_WINDOW * explore_count, explore_count, rng)
        selected = np.append(selected, unexplored[sampled])
    remaining = np.setdiff1d(np.arange(len(learners)), selected)
    return learners.id[np.append(selected, rng.choice(remaining, count - len(selected), replace=False))]


def compute_oort_scores(explored: np.recarray) -> Floats:
    """Return the normalized utility, `samples` times `loss`, plus the bonus for the time since the last delivery."""
    utility = explored.samples * np.abs(explored.loss)
    floor = 0.999 * utility.min()
    clipped = np.minimum(utility, _get_quantile(utility, UTILITY_CLIP_QUANTILE))
    bonus = np.sqrt(0.1 * np.log(explored["round"]) / (explored["round"] - explored.rounds_since_heard))
    return (clipped - floor) / max(utility.max() - floor, 1e-4) + bonus


def _get_quantile(values: Floats, quantile: float) -> float:
    return np.sort(values)[min(int(quantile * len(values)), len(values) - 1)]


def _sample_top(scores: Floats, window: int, count: int, rng: np.random.Generator) -> Ints:
    """Return `count` indices among the `window` highest `scores`, drawn in proportion to them."""
    top = np.argsort(-scores, kind="stable")[:window]
    weights = np.maximum(scores[top], 1e-100)
    return rng.choice(top, count, replace=False, p=weights / weights.sum())
