import numpy as np
import pytest
from scipy.spatial.distance import cdist

from motorcade.hierarchy.forest import NOBODY
from motorcade.hierarchy.planners import PLANNERS
from motorcade.sim.sites.table import HAP, RSU, UAV


def find_nearest_site(problem, xy, tier):
    rows = np.flatnonzero(problem.sites.tier == tier)
    return rows[cdist(xy, problem.sites.xyz[rows, :2]).argmin(axis=1)]


@pytest.mark.parametrize(("planner", "tier"), [("md-fl", RSU), ("nearest-uav", UAV), ("c-fl", HAP)])
def test_vehicles_take_the_nearest_site_of_the_planners_tier(build_problem, planner, tier):
    problem = build_problem()
    plan, tiers = PLANNERS[planner](problem), problem.sites.tier
    assert (plan.vehicle == find_nearest_site(problem, problem.senders.xy, tier)).all()
    for lower in (RSU, UAV):
        rows = tiers == lower
        assert (plan.site[rows] == find_nearest_site(problem, problem.sites.xyz[rows, :2], lower + 1)).all()


@pytest.mark.parametrize(("cost", "roots"), [("paper", 0.5), ("round", 0.0)])
def test_ra_fl_draws_evenly(build_problem, cost, roots):
    problem = build_problem("road.vehicles=20000", "sites.uav.count=2000", f"routing.cost={cost}")
    plan, options = PLANNERS["ra-fl"](problem), (problem.choices.site != NOBODY).sum(axis=1)
    assert np.mean(plan.vehicle == problem.sites.root) == pytest.approx(np.mean(1 / options), abs=0.02)
    assert np.mean(plan.site[problem.sites.tier == UAV] == NOBODY) == pytest.approx(roots, abs=0.04)


@pytest.mark.parametrize("cost", ["paper", "round"])
def test_fedr_fl_selects_seven_in_ten_and_forwards_only_for_a_round(build_problem, cost):
    problem = build_problem("road.vehicles=20000", f"routing.cost={cost}")
    plan = PLANNERS["fedr-fl"](problem)
    assert np.mean(plan.vehicle != NOBODY) == pytest.approx(0.7, abs=0.02)
    assert set(plan.site[problem.sites.tier == RSU]) == {problem.sites.root if cost == "round" else NOBODY}
