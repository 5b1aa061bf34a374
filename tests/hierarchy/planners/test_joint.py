from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.hierarchy.costs import compute_round_cost, cost
from motorcade.hierarchy.forest import NOBODY, admit
from motorcade.hierarchy.planners.joint import improve_plan, plan_joint
from motorcade.hierarchy.planners.mdp import plan_mdp
from motorcade.server import Scenario
from motorcade.server.studies.routes import ALL_PLANNERS, compute_margins
from motorcade.server.studies.routes_plans import compare_planners

from .exhaustive_search import find_lowest_cost


def test_joint_is_within_1_percent_of_exhaustive_search_on_seven_vehicles(build_problem):
    """The annealer approximates how overlapping uploads share a band, so it may miss the optimum narrowly."""
    small = ["road.vehicles=35", "road.length_m=300", "sites.rsu.count=3", "sites.uav.count=3"]
    tight = ["sites.rsu.cap=2", "sites.uav.cap=3", "sites.hap.cap=4"]
    ratios = []
    for seed in range(100, 160):
        problem = build_problem(*small, *tight * (seed % 2), f"seed={seed}")
        problem = replace(problem, senders=replace(problem.senders, velocity=np.zeros((7, 2))))
        ratios.append(cost(problem, admit(problem, plan_joint(problem))) / find_lowest_cost(problem))
    assert min(ratios) == pytest.approx(1, abs=1e-9)
    assert np.quantile(ratios, 0.95) < 1.002 and max(ratios) < 1.01


@given(
    seed=st.integers(0, 1000),
    objective=st.sampled_from(["round", "fair", "paper"]),
    size=st.sampled_from([25_000, 10_000_000]),
    cap=st.integers(1, 32),
    moves=st.sampled_from([0, 100, 20_000]),
)
def test_joint_is_never_worse_than_the_plan_that_it_starts_from(build_problem, seed, objective, size, cap, moves):
    problem = build_problem(
        "road.vehicles=100", f"seed={seed}", f"routing.cost={objective}", f"routing.plan_bytes={size}",
        f"sites.hap.cap={cap}", f"routing.moves={moves}",
    )  # fmt: skip
    assert cost(problem, admit(problem, plan_joint(problem))) <= cost(problem, admit(problem, plan_mdp(problem)))


def test_joint_gives_the_same_plan_every_time(build_problem):
    first, second = (plan_joint(build_problem("road.vehicles=200")) for _ in range(2))
    assert (first.vehicle == second.vehicle).all()
    assert (first.site == second.site).all()


def test_joint_finds_room_where_the_mdp_runs_out(build_problem):
    problem = build_problem("sites.hap.cap=12", "sites.uav.cap=5", "sites.rsu.cap=3", "seed=100")
    joint_share, mdp_share = (
        compute_round_cost(problem, admit(problem, planner(problem))).delivered_share
        for planner in (plan_joint, plan_mdp)
    )
    assert joint_share > mdp_share


def test_a_sender_that_should_be_late_gets_the_site_that_lasts_longest(build_problem):
    problem = build_problem("routing.plan_work_s=12", "sites.hap.direct=false")
    choices, plan = problem.choices, improve_plan(problem, plan_mdp(problem))
    late = choices.sojourn_s.max(axis=1) < 12
    assert late.any()
    assert (plan.vehicle != NOBODY).all()
    assert (plan.vehicle == choices.site[range(80), choices.sojourn_s.argmax(axis=1)])[late].all()


@pytest.mark.parametrize(("vehicles", "max_ratio"), [(200, 0.92), (400, 0.86), (700, 0.84)])
def test_joint_beats_the_papers_planners_on_seeds_that_it_was_not_tuned_on(vehicles, max_ratio):
    scores = compare_planners(
        Scenario.load("air-ground", [f"road.vehicles={vehicles}"]), ALL_PLANNERS, range(1000, 1012)
    )
    curves = {key: {name: scores[name][key][:, None] for name in ALL_PLANNERS} for key in ("cost", "delivered_share")}
    paper, nearest = compute_margins(curves, [vehicles])
    assert paper["ratio"] <= max_ratio
    assert nearest["ratio"] <= 0.88
    assert paper["joint delivers"] == 1
