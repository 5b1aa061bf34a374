"""The worked cases of routes_example.json, on which two separate programs agree."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import truncnorm

from motorcade.hierarchy import costs
from motorcade.hierarchy.forest import NOBODY, Plan, Problem, Senders, admit
from motorcade.hierarchy.settings import RoutingSettings
from motorcade.server import Scenario
from motorcade.sim.radio.links import Links
from motorcade.sim.sites.table import SITE_TIERS, Sites

EXAMPLE = json.loads(Path(__file__).with_name("routes_example.json").read_bytes())
NODES, VEHICLES = list(EXAMPLE["nodes"]), list(EXAMPLE["vehicles"])
for_all_cases = pytest.mark.parametrize("case", EXAMPLE["cases"], ids=lambda case: case["name"])


def approximate(value):
    return pytest.approx(value, rel=1e-9, abs=1e-15)


def build_case(case):
    """On the air-ground preset, so that its constants are tested too."""
    scenario = Scenario.load("air-ground", [f"sites.hap.cap={case['hap_cap']}"])
    positions = [[node["xyz"][:2] for node in EXAMPLE["nodes"].values() if node["tier"] == tier] for tier in SITE_TIERS]
    cars, work_s = EXAMPLE["vehicles"].values(), np.full(5, scenario.routing.plan_work_s)
    xy, velocity = [car["xyz"][:2] for car in cars], [[car["dir"] * car["speed"], 0] for car in cars]
    senders = Senders(
        np.arange(5), np.array(xy, float), np.array(velocity, float), np.ones(5, int), work_s, 1.1 * work_s
    )
    sites = Sites.build(scenario.sites, [np.array(position, float) for position in positions])
    problem = Problem(
        senders, sites, 8 * case["model_bytes"], scenario.routing, scenario.vehicles, Links(scenario.links, 0)
    )
    parents = np.array([get_row(case["plan"].get(name)) for name in VEHICLES + NODES])
    return problem, admit(problem, Plan(parents[:5], parents[5:]))


def get_row(name):
    return NODES.index(name) if name else NOBODY


def test_sojourns_and_candidates_match_the_example():
    problem, _ = build_case(EXAMPLE["cases"][0])
    expected = np.array([list(EXAMPLE["sojourn_s"][name].values()) for name in VEHICLES])
    assert problem.predict_sojourn_s(np.arange(5)[:, None], np.arange(5)[None]) == approximate(expected)
    assert [set(sites) - {NOBODY} for sites in problem.choices.site] == [set(np.flatnonzero(s)) for s in expected]


@for_all_cases
def test_admission_and_rates_match_the_example(case):
    problem, forest = build_case(case)
    links = [case["expected"]["links"].get(name, {}) for name in VEHICLES + NODES]
    assert [*forest.vehicle, *forest.site] == [get_row(link.get("to")) for link in links]
    for from_sites, parents, names in ((False, forest.vehicle, VEHICLES), (True, forest.site, NODES)):
        child = np.flatnonzero(parents != NOBODY)
        signal_hz = problem.compute_signal_hz(from_sites, child, parents[child])
        rates_bps = problem.rate_bps(signal_hz, parents[child], forest.child_count[parents[child]])
        assert rates_bps == approximate([case["expected"]["links"][names[index]]["rate_bps"] for index in child])
    aggregation_s = forest.active * problem.compute_aggregation_s(np.arange(len(NODES)), forest.child_count)
    assert aggregation_s == approximate([case["expected"]["proc_s"].get(name, 0) for name in NODES])
    assert forest.vehicle_refused_by.tolist() == [NOBODY] * 4 + [get_row("h" if case["hap_cap"] == 2 else None)]


@for_all_cases
def test_trees_match_the_example(case):
    problem, forest = build_case(case)
    trees, expected = costs.compute_tree_costs(problem, forest), case["expected"]
    assert forest.find_roots().tolist() == [get_row(expected["vehicles"][name]["root"]) for name in VEHICLES]
    assert trees.latency_s == approximate([expected["trees"].get(name, {}).get("T_s", 0) for name in NODES])
    assert trees.energy_j == approximate([expected["trees"].get(name, {}).get("Etot_j", 0) for name in NODES])


@for_all_cases
def test_the_three_costs_match_the_example(case):
    problem, forest = build_case(case)
    expected, score = case["expected"], costs.compute_round_cost(problem, forest)
    assert (costs.compute_worst_round_s(problem), costs.compute_missing_update_cost(problem)) == approximate(
        (expected["T_worst_s"], expected["K"])
    )
    # The example keeps fixed shares of each band, so its round bounds one whose uploads share only while they overlap.
    assert 5 * score.delivered_share >= len(expected["round"]["delivered"])
    assert 0 < score.round_s <= expected["round"]["T_s"]
    assert costs.compute_training_cost(problem, forest).iterations == approximate(
        sum(vehicle.get("rho", 0) for vehicle in expected["vehicles"].values()) / 5
    )
    for name, value in (("fair", expected["J_fair"]), ("paper", expected["J_paper"])):
        assert costs.cost(replace(problem, settings=RoutingSettings(cost=name)), forest) == approximate(value)


@for_all_cases
def test_latency_energy_and_penalty_are_means_over_vehicles(case):
    score, expected = costs.compute_training_cost(*build_case(case)), case["expected"]
    trees = [expected["trees"][vehicle["root"]] for vehicle in expected["vehicles"].values() if vehicle["root"]]
    assert score.latency_s == approximate(np.mean([tree["T_s"] for tree in trees]))
    assert score.energy_j == approximate(np.mean([tree["Etot_j"] / len(tree["vehicles"]) for tree in trees]))
    # An unserved vehicle's whole cost is its penalty.
    penalties = [vehicle.get("penalty", vehicle["paper_cost"]) for vehicle in expected["vehicles"].values()]
    assert score.penalty == approximate(np.mean(penalties))


def test_a_missing_head_is_billed_for_each_of_its_learners():
    problem, forest = build_case(EXAMPLE["cases"][3])  # the last vehicle is refused
    problem = replace(problem, senders=replace(problem.senders, learners=np.array([1, 2, 1, 1, 3])))
    score = costs.compute_round_cost(problem, forest)
    assert score.delivered_share == 5 / 8
    assert score.cost - score.base_cost == approximate(3 * costs.compute_missing_update_cost(problem))


@pytest.mark.parametrize("done", [0.0, 0.4, 0.9])
def test_the_penalty_is_the_mean_error_of_a_truncated_normal(done):
    spread = 0.3 * (1 - done)
    assert costs.compute_penalty(RoutingSettings(), np.array(done)) == approximate(
        truncnorm.mean(0, 0.5 / spread, scale=spread)
    )
