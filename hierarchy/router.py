"""From a round's senders to its forest: plan, check, admit."""

import copy
import reprlib
from typing import Any

import numpy as np

from ..sim.core.arrays import Ints
from ..sim.core.exceptions import InputError, RunError, format_user_error
from ..sim.core.plugins import load_plugin
from ..sim.sites.table import SITE_TIERS, Sites
from ..sim.world import World
from .forest import NOBODY, CandidateLinks, Forest, Plan, Problem, Senders, admit
from .planners import PLANNERS, Planner
from .settings import RoutingSettings


def find_planner_error(planner: str, sites: Sites) -> str | None:
    """Return why `planner` could give no sender a route among `sites`, or None."""
    direct_tiers = sites.tier[sites.direct]
    required_tier = getattr(PLANNERS.get(planner.lower()), "first_tier", None)
    if not len(sites) or (len(direct_tiers) if required_tier is None else required_tier in direct_tiers):
        return None
    tier = sites.tier[0] if required_tier is None else required_tier
    target = "some site" if required_tier is None else f"the {SITE_TIERS[tier]} tier"
    if sites.is_wired[sites.tier == tier].any():
        return f"needs vehicles to upload directly to {target}, but they cannot reach the cloud (sites.cloud.count)"
    key = "direct is false" if tier in sites.tier else "count is 0"
    return f"needs vehicles to upload directly to {target}, but sites.{SITE_TIERS[tier]}.{key}"


class Router:
    def __init__(self, settings: RoutingSettings, world: World, module_directory: str) -> None:
        self.settings = settings
        self.world = world
        self.planner: Planner = load_plugin("routing.planner", settings.planner, PLANNERS, module_directory)
        if not callable(self.planner):
            raise self._build_error("is not a function; it should take a Problem and return a Plan")
        if reason := find_planner_error(settings.planner, world.sites):
            raise self._build_error(reason)

    def build_forest(self, senders: Senders, sites: Sites, bits: float, server_round: int) -> Forest:
        """Plan and admit the routes of `senders`, for models of `bits` on every hop."""
        problem = self.build_problem(senders, sites, bits, server_round)
        return admit(problem, self.compute_plan(problem), apply_fading=True)

    def build_problem(self, senders: Senders, sites: Sites, bits: float, server_round: int) -> Problem:
        world = self.world
        return Problem(
            senders=senders,
            sites=sites,
            bits=float(bits),
            settings=self.settings,
            vehicles=world.settings.vehicles,
            links=world.links,
            round=server_round,
            map_bounds_m=None if world.settings.mobility.trace else world.mobility.bounds,
        )

    def compute_plan(self, problem: Problem) -> Plan:
        senders, sites = problem.senders, problem.sites
        if not len(senders.ids) or not len(sites):
            return Plan(np.full(len(senders.ids), NOBODY), np.full(len(sites), NOBODY))
        if self.planner in PLANNERS.values():
            return self.planner(problem)
        try:
            plan = self.planner(copy.deepcopy(problem))  # so that nothing it writes can reach the run
        except Exception as error:
            reason = f"failed in round {problem.round}: {format_user_error(error)}"
            raise RunError(f'routing.planner: "{self.settings.planner}" {reason}') from error
        if not isinstance(plan, Plan):
            raise self._build_error(f"returned {type(plan).__name__}, not a motorcade.hierarchy.forest.Plan")
        names = [self.world.names[vehicle] for vehicle in senders.ids]
        vehicle = self._validate_parents(problem, "vehicle", plan.vehicle, problem.choices, names)
        site = self._validate_parents(problem, "site", plan.site, problem.uplinks, list(sites.names))
        if plan.refused_by is None:
            return Plan(vehicle, site)
        return Plan(
            vehicle, site, self._validate_parents(problem, "refused_by", plan.refused_by, problem.choices, names)
        )

    def _validate_parents(
        self, problem: Problem, field: str, provided: Any, links: CandidateLinks, names: list[str]
    ) -> Ints:
        sites, parents = problem.sites, np.asarray(provided, dtype=object)
        is_integer = all(isinstance(row, int | np.integer) and not isinstance(row, bool) for row in parents.flat)
        if parents.shape != (len(names),) or not is_integer:
            raise self._build_error(
                f"must give Plan.{field} as {len(names)} integers, each a row of the sites or NOBODY, "
                f"but gave {reprlib.repr(parents.tolist())} of shape {parents.shape}"
            )
        for child in np.flatnonzero((parents != NOBODY) & (links.site != parents[:, None]).all(axis=1)):
            parent = parents[child]
            target = sites.names[parent] if 0 <= parent < len(sites) else f"row {parent}"
            options = [sites.names[site] for site in links.site[child] if site != NOBODY]
            raise self._build_error(
                f"planned the hop {names[child]} -> {target} in round {problem.round}, "
                f"but {names[child]} can send only to {', '.join([*options, 'NOBODY'])}"
            )
        return parents.astype(np.int64)

    def _build_error(self, reason: str) -> InputError:
        return InputError(f'routing.planner: "{self.settings.planner}" {reason}')
