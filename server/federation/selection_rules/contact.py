"""Contact scheduling: each vehicle trains until its own upload slot, which lies within its predicted coverage."""

from math import floor

import numpy as np

from ....sim.core.settings import NonNegative, Positive, Share


def select_by_contact(
    learners: np.recarray,
    rng: np.random.Generator,
    *,
    round_s: Positive = 5.0,
    min_step_share: Share = 0.2,
    margin_s: NonNegative = 0.3,
) -> dict[int, int]:
    """Return the local steps of each vehicle that gets an upload slot.

    Args:
        learners: The table of learners.
        rng: Unused.
        round_s: The time from the start of the download to the end of the last upload.
        min_step_share: A vehicle needs at least this fraction of the steps that the fastest CPU could run.
        margin_s: An upload ends at least this long before the predicted end of its link.
    """
    if np.isnan(learners.step_s).any():
        raise ValueError('"contact" sets local steps, so it needs an app whose training time follows `local-steps`')
    learners = learners[learners.parent >= 0]
    # A vehicle with fewer samples than a batch has short steps, which must not set the bar for the others.
    full_step_s = np.max(learners.step_s * learners.cpu_hz, initial=0.0) / learners.cpu_hz
    max_steps = np.max((round_s - learners.download_s - learners.upload_s) / full_step_s, initial=0.0)
    min_steps = max(floor(min_step_share * max_steps), 1)
    steps: dict[int, int] = {}
    for parent in np.unique(learners.parent):
        steps |= _schedule_band(learners[learners.parent == parent], round_s, min_steps, margin_s)
    return steps


def _schedule_band(candidates: np.recarray, round_s: float, min_steps: int, margin_s: float) -> dict[int, int]:
    """Fill one band with uploads, backward from `round_s`. Each slot goes to the vehicle that runs most steps by it."""
    ids, step_s, upload_s = candidates.id, candidates.step_s, candidates.upload_s
    link_end_s = candidates.sojourn_s - margin_s
    is_feasible = candidates.download_s + min_steps * step_s + upload_s <= np.minimum(link_end_s, round_s)
    broadcast_s = np.max(candidates.download_s, where=is_feasible, initial=0.0)
    steps, free_until_s = {}, round_s
    while is_feasible.any():
        upload_start_s = np.minimum(link_end_s, free_until_s) - upload_s
        step_counts = np.where(is_feasible, np.floor((upload_start_s - broadcast_s) / step_s + 1e-9), 0)
        is_feasible &= step_counts >= min_steps
        if not is_feasible.any():
            break
        # A vehicle that leaves before the free slot waits for an earlier one, so that no airtime is skipped.
        can_use_slot = is_feasible & (link_end_s >= min(free_until_s, link_end_s[is_feasible].max()))
        index = np.argmax(step_counts * can_use_slot)
        steps[int(ids[index])] = int(step_counts[index])
        free_until_s = broadcast_s + step_counts[index] * step_s[index]
        is_feasible[index] = False
    return steps
