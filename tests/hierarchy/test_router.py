import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from motorcade.hierarchy.costs import compute_round_cost, cost
from motorcade.hierarchy.forest import NOBODY, Plan, Senders, admit
from motorcade.hierarchy.planners import PLANNERS
from motorcade.hierarchy.router import Router
from motorcade.server import Scenario
from motorcade.sim.core.exceptions import InputError, RunError
from motorcade.sim.sites.table import HAP, RSU, UAV
from motorcade.sim.world import World

BITS = 2e5


def build_router(*overrides, preset="corridor", directory="."):
    scenario = Scenario.load(preset, ["road.vehicles=30", "routing.moves=20000", *overrides])
    world = World(scenario)
    snapshot, count = world.mobility.get_snapshot(0.0), scenario.road.vehicles
    learners = 1 + snapshot.ids % 3
    senders = Senders(snapshot.ids, snapshot.xy, snapshot.velocity, learners, np.full(count, 5.0), 5.5 * learners)
    return Router(scenario.routing, world, str(directory)), senders, world.sites


def select_senders(senders, rows):
    return Senders(*(column[rows] for column in vars(senders).values()))


def compute_signals_hz(router, senders, sites, server_round):
    forest = router.build_forest(senders, sites, BITS, server_round)
    problem = router.build_problem(senders, sites, BITS, server_round)
    return problem.compute_signal_hz(False, np.arange(len(senders.ids)), forest.vehicle, forest.has_fading)


def count_children(forest):
    parents = np.concatenate([forest.vehicle, forest.site])
    return np.bincount(parents[parents != NOBODY], minlength=len(forest.site))


@pytest.mark.parametrize("planner", PLANNERS)
@settings(max_examples=30)
@given(
    objective=st.sampled_from(["round", "fair", "paper"]),
    caps=st.tuples(*[st.integers(1, 6)] * 3),
    hap_m=st.sampled_from([400, 1200]),
    seed=st.integers(0, 1000),
    count=st.integers(0, 30),
    alive=st.sampled_from([0.0, 0.5, 0.8, 1.0, 1.0]),
)
def test_no_plan_breaks_a_cap_or_leaves_coverage(planner, objective, caps, hap_m, seed, count, alive):
    router, senders, sites = build_router(
        f"routing.planner={planner}", f"routing.cost={objective}", f"seed={seed}", "sites.hap.direct=true",
        f"sites.hap.radius_m={hap_m}",
        *(f"sites.{tier}.cap={cap}" for tier, cap in zip(("rsu", "uav", "hap"), caps, strict=True)),
    )  # fmt: skip
    random = np.random.default_rng(seed)
    senders, sites = select_senders(senders, slice(count)), sites.filter_rows(random.random(len(sites)) < alive)
    senders = replace(senders, velocity=senders.velocity * (random.random((count, 1)) < 0.8))
    forest = router.build_forest(senders, sites, BITS, 1)

    assert (count_children(forest) <= sites.cap).all()
    assert (forest.active == (count_children(forest) > 0)).all()
    assert (forest.site[~forest.active] == NOBODY).all()
    for xy, parent in ((senders.xy, forest.vehicle), (sites.xyz[:, :2], forest.site)):
        sends = parent != NOBODY
        assert (np.hypot(*(xy[sends] - sites.xyz[parent[sends], :2]).T) <= sites.radius_m[parent[sends]]).all()
    assert (sites.tier[forest.site[sends]] > sites.tier[sends]).all()
    assert np.isfinite(cost(router.build_problem(senders, sites, BITS, 1), forest))
    if planner.startswith(("mdp", "joint")):  # these keep to the caps by themselves
        plan = router.compute_plan(router.build_problem(senders, sites, BITS, 1))
        assert (plan.vehicle == forest.vehicle).all()
        assert (forest.site_refused_by == NOBODY).all()


def test_admission_takes_sites_first_and_then_the_nearest():
    router, senders, sites = build_router("sites.uav.cap=2", "sites.rsu.cap=1")
    senders = replace(select_senders(senders, slice(4)), xy=np.array([[-400.0, 0], [-490, 0], [-600, 0], [-620, 0]]))
    rsu, uav, site = 1, 8, np.full(len(sites), NOBODY)
    site[rsu] = uav
    forest = admit(router.build_problem(senders, sites, BITS, 1), Plan(np.array([uav, uav, rsu, rsu]), site))
    assert forest.vehicle.tolist() == [NOBODY, uav, NOBODY, rsu]
    assert forest.vehicle_refused_by.tolist() == [uav, NOBODY, rsu, NOBODY]
    assert forest.site[rsu] == uav


@pytest.mark.parametrize("planner", ["joint", "mdp", "md-fl"])
def test_only_a_sender_that_the_caps_keep_out_names_a_site(planner):
    router, senders, sites = build_router(f"routing.planner={planner}", "sites.rsu.cap=1", "sites.uav.cap=1")
    senders.xy[0] = 0, 5000
    forest = router.build_forest(senders, sites, BITS, 1)
    assert forest.vehicle[0] == forest.vehicle_refused_by[0] == NOBODY
    assert (forest.vehicle[1:] == NOBODY).any()
    assert ((forest.vehicle[1:] == NOBODY) == (forest.vehicle_refused_by[1:] != NOBODY)).all()


@pytest.mark.parametrize("planner", ["joint", "mdp", "mdp-md", "mdp-ra", "md-fl", "ra-fl"])
@pytest.mark.parametrize("dead", [UAV, HAP])
def test_standing_vehicles_all_deliver_when_a_tier_is_dead(planner, dead):
    router, senders, sites = build_router(f"routing.planner={planner}")
    arguments = replace(senders, velocity=0 * senders.velocity), sites.filter_rows(sites.tier != dead), BITS, 1
    assert compute_round_cost(router.build_problem(*arguments), router.build_forest(*arguments)).delivered_share == 1


@pytest.mark.parametrize("planner", ["joint", "mdp", "ra-fl"])
def test_a_tier_that_is_not_direct_still_relays(planner):
    router, senders, sites = build_router(f"routing.planner={planner}", "sites.hap.cap=2", "sites.uav.direct=false")
    forest = router.build_forest(senders, sites, BITS, 1)
    assert set(sites.tier[forest.vehicle[forest.vehicle != NOBODY]]) == {RSU}
    assert forest.active[sites.tier == UAV].all()


def test_routes_and_fading_depend_on_the_seed_and_round_alone():
    def compute_round_signals(*rounds):
        router, senders, sites = build_router("routing.planner=ra-fl", "links.rsu.fading=rayleigh")
        return [compute_signals_hz(router, senders, sites, index).tolist() for index in rounds]

    first, second = compute_round_signals(1, 2)
    assert first != second
    assert compute_round_signals(2, 1) == [second, first]


def test_fading_changes_rates_and_not_plans():
    plain, faded = build_router(), build_router("links.rsu.fading=rician", "links.uav.fading=rayleigh")
    parents = [router.build_forest(senders, sites, BITS, 1).vehicle for router, senders, sites in (plain, faded)]
    assert (parents[0] == parents[1]).all()
    assert (compute_signals_hz(*plain, 1) != compute_signals_hz(*faded, 1)).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["routing.planner=jiont"], 'routing.planner: no planner "jiont"; did you mean "joint"'),
        (["routing.planner=c-fl"], "sites.hap.direct is false"),
        (["routing.planner=nearest-uav", "sites.uav.count=0"], "sites.uav.count is 0"),
        (["sites.rsu.direct=false", "sites.uav.direct=false"], "sites.rsu.direct is false"),
        (["routing.planner=math:pi"], "is not a function"),
    ],
)
def test_a_planner_that_cannot_work_is_refused_at_once(overrides, message):
    with pytest.raises(InputError, match=message):
        build_router(*overrides)


def test_any_planner_suits_a_road_with_no_sites():
    router, senders, sites = build_router(
        "routing.planner=c-fl", *(f"sites.{tier}.count=0" for tier in ("rsu", "uav", "hap"))
    )
    assert set(router.build_forest(senders, sites, BITS, 1).vehicle) == {NOBODY}


def build_user_router(directory, body):
    lines = ["from motorcade.hierarchy.forest import *", "def plan(problem):"]
    lines += ["    v, s = problem.choices.first(), problem.uplinks.first()", f"    {body}"]
    (directory / "my_routes.py").write_text("\n".join(lines))
    return build_router("routing.planner=my_routes:plan", directory=directory)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("v[3] = 10; return Plan(v, s)", "the hop v3 -> hap in round 7, but v3 can send only to rsu"),
        ("v[3] = -2; return Plan(v, s)", "the hop v3 -> row -2"),
        ("s[0] = 9; return Plan(v, s)", "the hop rsu0 -> uav1 in round 7, but rsu0 can send only to hap, NOBODY"),
        ("s[10] = 10; return Plan(v, s)", "the hop hap -> hap"),
        ("return Plan(v[1:], s)", "Plan.vehicle as 30 integers"),
        ("return Plan(v, s + 0.5)", "Plan.site as 11 integers"),
        ("return v, s", "returned tuple, not a motorcade.hierarchy.forest.Plan"),
    ],
)
def test_a_wrong_plan_gets_a_message_that_names_the_hop(tmp_path, body, message):
    router, senders, sites = build_user_router(tmp_path, body)
    with pytest.raises(InputError, match=re.escape(message)):
        router.build_forest(senders, sites, BITS, 7)


def test_a_planner_that_raises_is_named(tmp_path):
    router, senders, sites = build_user_router(tmp_path, "1 / 0")
    with pytest.raises(RunError, match='"my_routes:plan" failed in round 2: ZeroDivisionError'):
        router.build_forest(senders, sites, BITS, 2)


def test_a_users_planner_may_answer_in_lists_and_cannot_change_the_caps(tmp_path):
    router, senders, sites = build_user_router(tmp_path, "problem.sites.cap[:] = 0; return Plan(list(v), s.tolist())")
    expected = build_router("routing.planner=md-fl")[0].build_forest(senders, sites, BITS, 1)
    assert (router.build_forest(senders, sites, BITS, 1).vehicle == expected.vehicle).all()
    assert sites.cap.min() == 8
