from itertools import pairwise, product
from math import dist, exp

import numpy as np
import pytest

from motorcade.hierarchy.costs import (
    compute_missing_update_cost,
    compute_penalty,
    compute_round_cost,
    compute_training_cost,
    compute_tree_costs,
)
from motorcade.hierarchy.forest import NOBODY, Plan, admit
from motorcade.hierarchy.planners import PLANNERS, mdp

LONE = "road.vehicles=1", "routing.cost=fair"


def list_paths(routes):
    return [tuple(site for site in row if site != NOBODY) for row in routes.site.tolist()]


def admit_path(problem, path):
    """Return the forest in which a lone vehicle sends along `path`."""
    site = np.full(len(problem.sites), NOBODY)
    site[list(path[:-1])] = path[1:]
    return admit(problem, Plan(np.array(path[:1]), site))


def test_the_routes_are_those_of_equation_13_shortest_first(build_problem):
    problem = build_problem("road.vehicles=30", "routing.cost=paper")
    sites, table = problem.sites, mdp.list_routes(problem)

    def is_covered(site, xy):
        return dist(sites.xyz[site, :2], xy) <= sites.radius_m[site]

    for sender, xy in enumerate(problem.senders.xy):
        expected = []
        for route in product(*([None, *np.flatnonzero(sites.tier == tier)] for tier in range(3))):
            path = tuple(site for site in route if site is not None)
            linked = all(is_covered(above, sites.xyz[below, :2]) for below, above in pairwise(path))
            if path and linked and is_covered(path[0], xy) and is_covered(path[-1], xy):
                expected.append(path)
        assert list_paths(table[table.sender == sender]) == sorted(expected, key=lambda path: (len(path), path))


def test_a_lone_vehicles_estimates_are_the_evaluators(build_problem):
    problem = build_problem(*LONE)
    routes = mdp.list_routes(problem)
    seconds, joules, _ = mdp.estimate_route_costs(problem, routes, mdp.Loads(*np.zeros((2, 61), int)))
    assert len({tuple(row) for row in routes.site != NOBODY}) == 7
    for path, route_s, route_j in zip(list_paths(routes), seconds, joules, strict=True):
        trees = compute_tree_costs(problem, admit_path(problem, path))
        assert (route_s, route_j) == pytest.approx((trees.latency_s.sum(), trees.energy_j.sum()), rel=1e-12)


@pytest.mark.parametrize("cost", ["fair", "paper"])
def test_a_lone_vehicles_training_values_solve_the_bellman_equation_of_the_evaluators_costs(build_problem, cost):
    overrides = "routing.convergence=5000", "routing.enough_share=0.5", "routing.tolerance=0", "routing.sweeps=300"
    problem = build_problem("road.vehicles=1", f"routing.cost={cost}", *overrides)
    routes, loads = mdp.list_routes(problem), mdp.Loads(*np.zeros((2, 61), int))
    candidates = np.unique(routes.last)
    states = np.array(list(product([False, True], repeat=len(candidates))))
    costs, fractions = np.zeros((len(states), len(routes.last))), set()
    for index, path in enumerate(list_paths(routes)):
        score = compute_training_cost(problem, admit_path(problem, path))
        fractions.add(fraction := score.iterations / 5000)
        # If the bit of the route's root is clear, the penalty is that of at most `enough_share` of the iterations.
        extra_penalty = compute_penalty(problem.settings, np.array(min(fraction, 0.5))) - score.penalty
        root_is_clear = ~states[:, candidates.tolist().index(path[-1])]
        costs[:, index] = getattr(score, f"{cost}_cost") + root_is_clear * extra_penalty
    assert min(fractions) < 0.5 < max(fractions)
    expected = mdp.run_value_iteration(
        costs, mdp.compute_transition_probabilities(routes, loads, candidates, states), 0.9, 0.0, 300
    )[0]
    assert mdp.compute_training_values(problem, routes, loads) == pytest.approx(expected, rel=1e-9)


def test_round_values_charge_for_a_route_whose_first_link_ends_too_soon(build_problem):
    problem = build_problem("road.vehicles=1", "routing.plan_work_s=15")
    routes, loads = mdp.list_routes(problem), mdp.Loads(*np.zeros((2, 61), int))
    scores = [compute_round_cost(problem, admit_path(problem, path)) for path in list_paths(routes)]
    assert {score.delivered_share for score in scores} == {0, 1}
    charged, free = (
        mdp.compute_round_values(problem, routes, loads, missing)
        for missing in (compute_missing_update_cost(problem), 0)
    )
    assert charged - free == pytest.approx([score.cost - score.base_cost for score in scores])


def test_value_iteration_stops_at_the_tolerance():
    # The values are 1, 1.5, 1.75 and 1.875: the fourth sweep is the first to move by at most 0.2.
    assert mdp.run_value_iteration(np.ones((1, 1)), np.ones((1, 1)), 0.5, 0.2, 100).item() == 1.875


def test_transitions_follow_equations_16_to_18(build_problem):
    problem = build_problem(*LONE)
    routes = mdp.list_routes(problem)[-1:]
    (rsu, uav, hap), xy = list_paths(routes)[0], [problem.senders.xy[0], *problem.sites.xyz[routes.site[0], :2]]
    loads = np.zeros(61, int)
    loads[[rsu, uav, hap]] = 2, 3, 5
    far, stay = (
        np.cumsum([dist(*hop) for hop in pairwise(xy)]),
        problem.predict_sojourn_s(np.zeros(3, int), routes.site[0]),
    )
    r = exp(-(0.025 * 2 + 0.004 * far[0] + 0.5 / stay[0]))
    u = exp(-(0.2 * 2 + 0.2 * 3 + 0.005 * far[1] + 0.1 / stay[1])) if stay[1] else 0
    h = exp(-(0.2 * 2 + 0.1 * 3 + 0.1 * 5 + 0.00125 * far[2] + 0.1 / stay[2]))
    states = np.array([[1, 0, 1, 0], [0, 1, 0, 0], [1, 1, 1, 1]], bool)
    odds = mdp.compute_transition_probabilities(
        routes, mdp.Loads(loads, loads), np.array([rsu, uav, hap, (rsu + 9) % 40]), states
    )
    assert odds[0] == pytest.approx([r * (1 - u) * h, (1 - r) * u * (1 - h), 0])


def test_value_iteration_finds_the_best_of_all_policies():
    random = np.random.default_rng(0)
    costs, odds = random.random((4, 3)), random.dirichlet(np.ones(4), 3)
    values = [
        np.linalg.solve(np.eye(4) - 0.9 * odds[list(policy)], costs[range(4), policy])
        for policy in product(range(3), repeat=4)
    ]
    assert mdp.run_value_iteration(costs, odds, 0.9, 0.0, 400).min(axis=1) == pytest.approx(np.min(values, axis=0))


def test_assumed_loads_count_active_children_and_all_learners_below(build_problem):
    problem = build_problem("road.vehicles=700", "sites.rsu.cap=4")
    plan = PLANNERS["md-fl"](problem)
    loads, under = mdp.compute_loads(problem, plan), np.bincount(plan.vehicle, minlength=40)
    assert (loads.children[:40] == np.minimum(under, 4)).all()
    assert loads.children[40:60].sum() == np.count_nonzero(under)
    assert loads.learners[60] == 140


@pytest.mark.parametrize("planner", ["mdp", "mdp-md", "mdp-ra"])
def test_early_vehicles_do_not_fill_the_hap_and_cut_off_the_rest(build_problem, planner):
    problem = build_problem("sites.hap.cap=21")
    assert (admit(problem, PLANNERS[planner](problem)).find_roots() == problem.sites.root).all()
