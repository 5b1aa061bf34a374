"""The benchmarks of Shinde and Tarchi (section IV-C), and `nearest-uav`. None retries after a refusal."""

from dataclasses import dataclass

import numpy as np

from ...sim.core.arrays import Ints
from ...sim.sites.table import HAP, RSU, UAV
from ..forest import NOBODY, CandidateLinks, Plan, Problem


@dataclass(frozen=True)
class NearestSitePlanner:
    """Each vehicle uploads to the nearest site of `first_tier`, and each site to the nearest of the next tier."""

    first_tier: int

    def __call__(self, problem: Problem) -> Plan:
        choices = problem.choices
        return Plan(vehicle=choices.first(choices.tier == self.first_tier), site=problem.uplinks.first())


class FedRPlanner:
    """A random subset of vehicles uploads to the nearest RSU, which is a root except under the round cost."""

    first_tier = RSU

    def __call__(self, problem: Problem) -> Plan:
        choices, uplinks, settings = problem.choices, problem.uplinks, problem.settings
        is_selected = problem.random("fedr-fl").random((len(choices.site), 1)) < settings.fedr_share
        is_forwarded = (uplinks.tier == HAP) & (settings.cost == "round")
        return Plan(vehicle=choices.first(is_selected & (choices.tier == RSU)), site=uplinks.first(is_forwarded))


plan_c_fl = NearestSitePlanner(first_tier=HAP)
plan_md_fl = NearestSitePlanner(first_tier=RSU)  # eq. 11
plan_nearest_uav = NearestSitePlanner(first_tier=UAV)
plan_fedr_fl = FedRPlanner()


def plan_ra_fl(problem: Problem, purpose: str = "ra-fl") -> Plan:
    """Sample every parent uniformly (eq. 12) from the stream `purpose`. Under the round cost, a site must have one."""
    rng = problem.random(purpose)

    def sample_parents(links: CandidateLinks, may_be_root: bool) -> Ints:
        priorities = np.where(links.site == NOBODY, -1, rng.random(links.site.shape))
        highest = priorities.max(axis=1, keepdims=True)
        return links.first((priorities == highest) & (highest >= may_be_root * rng.random(highest.shape)))

    vehicle = sample_parents(problem.choices, False)
    return Plan(vehicle=vehicle, site=sample_parents(problem.uplinks, problem.settings.cost != "round"))
