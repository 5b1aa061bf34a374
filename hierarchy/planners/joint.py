"""The default planner, which refines the MDP's plan by annealing over the whole forest.

Vehicles that choose one at a time ignore that a round waits for its slowest branch, and that every active site takes a
share of its parent's band.
"""

from dataclasses import replace

import numpy as np

from ...sim.core.arrays import Ints
from ..costs import compute_missing_update_cost, compute_worst_round_s, cost
from ..forest import NOBODY, Plan, Problem, admit
from .annealing import Nodes, run_annealing
from .mdp import plan_mdp
from .search_graph import build_graph, get_candidate_mask

# Each stage's fraction of the moves; the softness of its maximum, as a fraction of the worst round's radio time; and
# its first and last temperature, as fractions of that round's radio cost per sender.
STAGES = ((0.3, 0.08, 0.05, 0.02), (0.4, 0.025, 0.06, 0.02), (0.2, 0.007, 0.04, 0.01), (0.1, 0.0, 0.015, 0.002))
PROBE_FRACTIONS = (1 / 64, 1 / 16)
PROBE_TOLERANCE = 1e-4
"""The full search is skipped if two short ones agree to this fraction of the radio cost."""
MAX_UNPROBED_MOVES = 8000
MIN_PROBED_MOVES = 30_000
FULL_BUDGET_SENDERS = 100
FULL_BUDGET_SENDERS_PER_SITE = 15
"""A move rescores whole sites, so with more senders per site the budget shrinks in proportion."""
WIRED_MOVES_PER_SENDER = 30
"""The budget if every site is wired to the cloud, so that only the first hops remain to be chosen."""


def plan_joint(problem: Problem) -> Plan:
    """Search for a low round cost, and return the result if it beats the MDP's plan under `routing.cost`."""
    mdp_plan = initial_plan = plan_mdp(problem)
    if problem.settings.cost != "round":
        initial_plan = plan_mdp(replace(problem, settings=problem.settings.model_copy(update={"cost": "round"})))
    return min(mdp_plan, improve_plan(problem, initial_plan), key=lambda plan: cost(problem, admit(problem, plan)))


def improve_plan(problem: Problem, initial_plan: Plan) -> Plan:
    """Anneal from `initial_plan`, which must satisfy the caps and have routes that cannot be extended."""
    settings = problem.settings
    sender_count = len(initial_plan.vehicle)
    nodes, edges, slowdown = build_graph(problem)
    parent = np.concatenate([initial_plan.vehicle, initial_plan.site])
    used_edges = np.flatnonzero(edges["parent"] - sender_count == parent[edges["child"]])
    initial_edges = np.where(nodes["is_sender"] | (nodes["out_degree"] == 0), NOBODY, nodes["first_out"])
    initial_edges[edges["child"][used_edges]] = used_edges

    # A sender that is predicted to be late may slow down and deliver, so a route has a small reward of its own.
    missing_cost = compute_missing_update_cost(problem)
    joule_cost = settings.energy_weight / problem.learner_count
    prices = float(settings.time_weight), joule_cost, missing_cost, missing_cost / (problem.learner_count + 1)
    radio_s = compute_worst_round_s(problem) - problem.senders.ready_s.max()
    radio_cost = max((settings.time_weight + settings.energy_weight * problem.vehicles.tx_w) * radio_s, 1e-30)

    def anneal(move_count: float, stream: str) -> tuple[float, Ints]:
        rng = problem.random(stream)
        graph = nodes.copy(), edges.copy(), np.argsort(edges["parent"], kind="stable"), slowdown
        chosen = initial_edges.copy()
        scale = radio_cost / sender_count
        for fraction, softness, first_temperature, last_temperature in STAGES:
            stage = softness * radio_s, first_temperature * scale, last_temperature * scale, int(fraction * move_count)
            best_cost = run_annealing(*graph, chosen, sender_count, prices, *stage, rng)
        return best_cost, chosen

    move_count = _compute_move_count(problem, nodes)
    results = []
    if move_count > MAX_UNPROBED_MOVES:
        probed_count = max(move_count, MIN_PROBED_MOVES)
        results = [anneal(fraction * probed_count, f"joint {fraction}") for fraction in PROBE_FRACTIONS]
    if not results or abs(results[0][0] - results[1][0]) > PROBE_TOLERANCE * radio_cost:
        results.append(anneal(move_count, "joint"))
    _, chosen = min(results, key=lambda result: result[0])

    parent = np.append(edges["parent"] - sender_count, NOBODY)[chosen[:-1]]
    vehicle, site = np.split(np.where(parent == len(problem.sites), NOBODY, parent), [sender_count])
    # Senders that cannot reach a destination stay in their detached trees.
    is_detached = (vehicle == NOBODY) & ~np.append(problem.reaches_destination, True)[initial_plan.vehicle]
    return Plan(
        vehicle=np.where(is_detached, initial_plan.vehicle, vehicle),
        site=np.where(problem.reaches_destination, site, initial_plan.site),
        refused_by=problem.choices.first(get_candidate_mask(problem)),
    )


def _compute_move_count(problem: Problem, nodes: Nodes) -> float:
    sender_count = len(problem.senders.ids)
    move_count = problem.settings.moves * min(sender_count / FULL_BUDGET_SENDERS, 1) ** 1.5
    move_count *= min(FULL_BUDGET_SENDERS_PER_SITE * len(problem.sites) / sender_count, 1)
    if np.isinf(problem.edge_hz).any():
        return min(move_count, WIRED_MOVES_PER_SENDER * int(np.count_nonzero(nodes["out_degree"][:sender_count])))
    return move_count
