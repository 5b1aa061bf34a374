"""Planners by name. A planner is a function from a `Problem` to a `Plan`."""

from typing import Protocol

from ..forest import Plan, Problem
from .baselines import plan_c_fl, plan_fedr_fl, plan_md_fl, plan_nearest_uav, plan_ra_fl
from .joint import plan_joint
from .mdp import plan_mdp, plan_mdp_md, plan_mdp_ra


class Planner(Protocol):
    """A planner whose vehicles all upload to one tier also has the attribute `first_tier`, which the router checks."""

    def __call__(self, problem: Problem, /) -> Plan:
        """Return a parent from `problem.choices` for each sender, and from `problem.uplinks` for each site."""


PLANNERS: dict[str, Planner] = {
    "joint": plan_joint,
    "mdp": plan_mdp,
    "mdp-md": plan_mdp_md,
    "mdp-ra": plan_mdp_ra,
    "c-fl": plan_c_fl,
    "md-fl": plan_md_fl,
    "ra-fl": plan_ra_fl,
    "fedr-fl": plan_fedr_fl,
    "nearest-uav": plan_nearest_uav,
}
