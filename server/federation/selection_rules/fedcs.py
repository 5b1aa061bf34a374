"""FedCS (Nishio and Yonetani, 2019, Algorithm 3): as many vehicles as fit a deadline."""

import numpy as np

from ....sim.core.settings import Positive


def select_by_fedcs(learners: np.recarray, rng: np.random.Generator, *, deadline_s: Positive = 10.0) -> list[int]:
    """Return the ids that each parent's band can serve in less than `deadline_s`."""
    parents = np.unique(learners.parent[learners.parent >= 0])
    return [vehicle for parent in parents for vehicle in _fill_band(learners[learners.parent == parent], deadline_s)]


def _fill_band(candidates: np.recarray, deadline_s: float) -> list[int]:
    """Greedily add the vehicle that lengthens the round least: one broadcast, then training, then uploads in turn."""
    selected, broadcast_s, busy_until_s = [], 0.0, 0.0
    while len(candidates):
        next_broadcast_s = np.maximum(broadcast_s, candidates.download_s)
        upload_end_s = np.maximum(busy_until_s, candidates.training_s) + candidates.upload_s
        index = np.argmin(next_broadcast_s + upload_end_s)
        if next_broadcast_s[index] + upload_end_s[index] >= deadline_s:
            break
        selected.append(int(candidates.id[index]))
        broadcast_s, busy_until_s = next_broadcast_s[index], upload_end_s[index]
        candidates = candidates[np.arange(len(candidates)) != index]
    return selected
