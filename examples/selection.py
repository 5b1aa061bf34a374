"""A selection rule: of the clients whose link should outlast the round, those with the stalest updates."""

import numpy as np


def stale_and_staying(learners, rng):
    staying = learners[learners.sojourn_s > 11]
    order = np.lexsort((rng.random(len(staying)), -staying.rounds_since_heard))
    return staying.id[order[: len(learners) // 2]]
