"""Each vehicle in turn picks a route by value iteration (Shinde and Tarchi, section IV, eqs. 11 to 23)."""

from functools import partial
from itertools import pairwise

import numpy as np

from ...sim.core.arrays import Bools, Floats, Ints
from ...sim.sites.table import HAP, UAV
from ..costs import compute_missing_update_cost, compute_penalty, compute_required_iterations, compute_weighted_cost
from ..forest import NOBODY, Plan, Problem
from .baselines import plan_md_fl, plan_ra_fl
from .route_table import Loads, Routes, compute_loads, estimate_route_costs, list_routes

# Eqs. 16 to 18, with the paper's section V: the weights of the load on the RSU, the UAV and the HAP, of the
# distance and of 1 / sojourn. The row's binary digits are the tiers that the route has passed.
HAZARD = np.array([
    [0, 0, 0, 0, 0],
    [0.025, 0, 0, 0.004, 0.5],  # r
    [0, 0.2, 0, 0.0125, 0.1],  # u
    [0.2, 0.2, 0, 0.005, 0.1],  # r-u
    [0, 0, 0.1, 0.0004, 0.1],  # h
    [0.2, 0, 0.1, 0.00125, 0.1],  # r-h
    [0, 0.1, 0.1, 0.0004, 0.1],  # u-h
    [0.2, 0.1, 0.1, 0.00125, 0.1],  # r-u-h
])  # fmt: skip


def plan_mdp(problem: Problem) -> Plan:
    """Plan against the real loads of the senders assigned so far."""
    return _assign_routes(problem, None)


def plan_mdp_md(problem: Problem) -> Plan:
    """Plan against the loads of the nearest-site plan (eq. 11)."""
    return _assign_routes(problem, compute_loads(problem, plan_md_fl(problem)))


def plan_mdp_ra(problem: Problem) -> Plan:
    """Plan against the loads of a random plan (eq. 12)."""
    return _assign_routes(problem, compute_loads(problem, plan_ra_fl(problem, "mdp-ra")))


def compute_transition_probabilities(routes: Routes, loads: Loads, candidates: Ints, states: Bools) -> Floats:
    """Return P(next state | route) of shape (routes, states) (eqs. 14 to 18). A state has a bit for each candidate."""
    is_used = routes.site != NOBODY
    weights = HAZARD[np.cumsum(is_used * [1, 2, 4], axis=1)]
    hazard = (weights[..., :3] * (is_used * loads.children[routes.site])[:, None]).sum(axis=2)
    hazard += weights[..., 3] * np.cumsum(routes.ground_m, axis=1)
    hazard += weights[..., 4] / np.maximum(routes.sojourn_s, 1e-12)
    bit_probabilities = (np.exp(-hazard)[..., None] * (routes.site[..., None] == candidates)).sum(axis=1)
    return np.where(states, bit_probabilities[:, None], 1 - bit_probabilities[:, None]).prod(axis=2)


def run_value_iteration(
    costs: Floats, transitions: Floats, discount: float, tolerance: float, max_sweeps: int
) -> Floats:
    """Return Q (eqs. 19 to 23). It and `costs` have the shape (states, routes), and `transitions` the transpose."""
    values = np.zeros(len(costs))
    for _ in range(max_sweeps):
        q_values = costs + discount * (transitions @ values)
        previous_values = values
        values = q_values.min(axis=1)
        if abs(values - previous_values).max() <= tolerance:
            break
    return q_values


def compute_training_values(problem: Problem, routes: Routes, loads: Loads) -> Floats:
    """Return Q of one sender's `routes` in the initial state, in which no bit is set."""
    settings, sites, learners = problem.settings, problem.sites, problem.senders.learners
    latency_s, energy_j, _ = estimate_route_costs(problem, routes, loads)
    tree_learners = loads.learners[routes.last] + learners[routes.sender]
    tier = sites.tier[routes.last]
    required_iterations = compute_required_iterations(
        settings, np.where((tier == HAP) | (settings.cost == "paper"), problem.learner_count, tree_learners)
    )
    iterations = np.minimum(required_iterations, np.floor(routes.sojourn_s[np.arange(len(tier)), tier] / latency_s))

    candidates = problem.covering_links.site[routes.sender[0]]
    candidates = candidates[candidates != NOBODY]
    states = (np.arange(2 ** len(candidates))[:, None] >> np.arange(len(candidates)) & 1).astype(bool)
    is_root_bit_set = states @ (candidates[:, None] == routes.last)
    fraction = np.where(
        is_root_bit_set,
        iterations / required_iterations,
        np.minimum(iterations / required_iterations, settings.enough_share),
    )
    costs = (iterations if settings.cost == "paper" else required_iterations) * compute_weighted_cost(
        settings, latency_s, energy_j
    )
    costs = costs + settings.penalty_weight * compute_penalty(settings, fraction)
    transitions = compute_transition_probabilities(routes, loads, candidates, states)
    return run_value_iteration(costs, transitions, settings.discount, settings.tolerance, settings.sweeps)[0]


def compute_round_values(problem: Problem, routes: Routes, loads: Loads, missing_cost: float) -> Floats:
    """Return the cost of each route. The round cost does not depend on the state, so it ranks routes as Q does."""
    latency_s, energy_j, probability = estimate_route_costs(problem, routes, loads)
    loss_probability = 1 - probability * problem.is_destination[routes.last]
    return compute_weighted_cost(problem.settings, latency_s, energy_j) + missing_cost * loss_probability


def _assign_routes(problem: Problem, assumed_loads: Loads | None) -> Plan:
    """Give each sender in turn its best route that is consistent with the fixed parents and within the caps."""
    table = list_routes(problem)
    sender_count = len(problem.senders.ids)
    is_round_cost = problem.settings.cost == "round"
    compute_values = (
        partial(compute_round_values, missing_cost=compute_missing_update_cost(problem))
        if is_round_cost
        else compute_training_values
    )
    forest = _ForestBuilder(problem, table)
    refused_by = np.full(sender_count, NOBODY)
    bounds = np.searchsorted(table.sender, np.arange(sender_count + 1))
    for sender in np.flatnonzero(np.diff(bounds)).tolist():
        rows = slice(bounds[sender], bounds[sender + 1])
        first_sites = table.first[rows]
        if (forest.loads.children[first_sites] >= problem.sites.cap[first_sites]).all():
            refused_by[sender] = first_sites[0]
            continue
        routes = table[rows]
        for route in np.argsort(compute_values(problem, routes, assumed_loads or forest.loads), kind="stable"):
            path = [site for site in routes.site[route].tolist() if site != NOBODY]
            if not forest.is_consistent(path):
                continue
            if forest.has_capacity(path):
                forest.add_route(sender, path)
                break
            if refused_by[sender] == NOBODY:
                refused_by[sender] = path[0]
    return Plan(vehicle=forest.vehicle, site=forest.parent, refused_by=refused_by)


class _ForestBuilder:
    """The forest of the senders assigned so far. A path is a route's sites, from the ground up."""

    def __init__(self, problem: Problem, table: Routes) -> None:
        self.sites = problem.sites
        self.learners = problem.senders.learners
        self.hap = problem.sites.root
        self.vehicle = np.full(len(self.learners), NOBODY)
        self.parent = np.full(len(self.sites), NOBODY)
        self.loads = Loads(children=np.zeros_like(self.parent), learners=np.zeros_like(self.parent))
        # The HAP reserves a slot for each UAV, or the first vehicles would fill it and cut off the rest.
        may_overflow = (
            problem.settings.cost == "round" and self.hap is not None and self.sites.cap[-1] < len(self.vehicle)
        )
        self.reserved_uavs = set(table.site[table.last == self.hap, UAV].tolist()) - {NOBODY} if may_overflow else set()

    def is_consistent(self, path: list[int]) -> bool:
        return all(
            not self.loads.children[site] or self.parent[site] == parent for site, parent in pairwise([*path, NOBODY])
        )

    def has_capacity(self, path: list[int]) -> bool:
        attachment = next((site for site in path if self.loads.children[site]), path[-1])
        reserved_count = (
            len(self.reserved_uavs) if attachment == self.hap and not self.reserved_uavs.intersection(path) else 0
        )
        return bool(self.loads.children[attachment] + reserved_count < self.sites.cap[attachment])

    def add_route(self, sender: int, path: list[int]) -> None:
        self.vehicle[sender] = path[0]
        self.parent[path] = [*path[1:], NOBODY]
        self.loads.learners[path] += self.learners[sender]
        self.reserved_uavs.difference_update(path)
        for site in path:
            self.loads.children[site] += 1
            if self.loads.children[site] > 1:
                break
