"""The heuristic offloading policies, and their registry."""

import numpy as np

from ..core.arrays import Ints
from .executor import Decisions, Policy, PolicyWithEstimates


def local(decisions: Decisions) -> Ints:
    """Assign every subtask to the owner."""
    return np.zeros(len(decisions.mask), int)


def random(decisions: Decisions) -> Ints:
    """Assign the whole task to a random helper in range, at its highest frequency."""
    level = decisions["level"]
    helpers = decisions.mask & (decisions["owner"] == 0) & (level == level[:, :1])
    return _assign_whole_task(decisions, decisions.any_of(helpers))


def greedy(decisions: Decisions) -> Ints:
    """Assign the whole task to the candidate where it would finish first."""
    return _assign_whole_task(decisions, decisions.least(decisions["whole"]))


def heft(decisions: Decisions) -> Ints:
    """Assign each subtask, in order of upward rank, where it would finish first (Topcuoglu et al., 2002)."""
    return decisions.least(decisions["finish"])


def peft(decisions: Decisions) -> Ints:
    """Assign each subtask where its finish time plus its optimistic cost is lowest (Arabnejad and Barbosa, 2014)."""
    return decisions.least(decisions["optimistic"] + 1e-6 * decisions["finish"])


def lookahead(decisions: Decisions) -> Ints:
    """Assign each subtask where the feature "ahead" is lowest: the look-ahead search without a network."""
    return decisions.least(decisions["ahead"] + 1e-6 * decisions["finish"])


def _assign_whole_task(decisions: Decisions, choice: Ints) -> Ints:
    return np.where(decisions["progress"][:, 0] == 0, choice, decisions["previous"].argmax(axis=1))


POLICIES: dict[str, Policy] = {policy.__name__: policy for policy in (heft, peft, lookahead, greedy, random, local)}
POLICIES["heft-oracle"] = PolicyWithEstimates(heft, "actual")
