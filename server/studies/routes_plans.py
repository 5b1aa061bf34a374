"""Planners on frozen snapshots, with no training. For each seed, every planner gets the same vehicles."""

import time
from collections.abc import Sequence

import numpy as np

from ...hierarchy.costs import compute_round_cost, compute_training_cost, cost
from ...hierarchy.forest import Senders, admit
from ...hierarchy.planners import PLANNERS
from ...hierarchy.router import Router, find_planner_error
from ...hierarchy.settings import RoutingSettings
from ...sim.core.arrays import Floats
from ...sim.core.exceptions import InputError
from ...sim.core.rng import create_rng, sample_indices
from ...sim.radio.compression import load_codecs
from ...sim.world import World
from ..config.scenario import Scenario

Scores = dict[str, dict[str, Floats]]
"""By planner and measure, a value for each seed."""


def compare_planners(scenario: Scenario, planners: Sequence[str], seeds: Sequence[int]) -> Scores:
    """With no `planners` named, it takes the scenario's and every built-in planner that its sites allow."""
    first = World(scenario)
    if not len(first.sites):
        raise InputError("sites: this scenario has none, so there are no routes to plan")
    allowed = [name for name in PLANNERS if not find_planner_error(name, first.sites)]
    planners = list(dict.fromkeys(planners or [scenario.routing.planner, *allowed]))
    routing_settings = [scenario.routing.model_copy(update={"planner": name}) for name in planners]
    weights = {"model": np.broadcast_to(np.float32(0), -(-scenario.routing.plan_bytes // 4))}
    codecs = load_codecs(scenario.links, scenario.modules, scenario.seed)
    bits = 8 * codecs.uplink.estimate_update_bytes(weights)
    rows: dict[str, list[dict[str, float]]] = {name: [] for name in planners}
    for seed in seeds:
        world = first.resample(seed) if scenario.mobility.trace else World(scenario.model_copy(update={"seed": seed}))
        world.sites = world.sites.at(choose_time_s(scenario, world))
        senders = build_senders(scenario, world)
        routers = [Router(routing, world, scenario.modules) for routing in routing_settings]
        if seed == seeds[0]:  # load libraries and kernels outside the timing
            idle = RoutingSettings(planner="joint" if "joint" in planners else "mdp", moves=0)
            Router(idle, world, scenario.modules).build_forest(senders, world.sites, bits, 1)
        for router in routers:
            rows[router.settings.planner].append(measure_planner(router, senders, bits))
    return {name: {key: np.array([row[key] for row in done]) for key in done[0]} for name, done in rows.items()}


def choose_time_s(scenario: Scenario, world: World) -> float:
    """Return the time to plan for. On a trace with no start, the seed picks it."""
    if scenario.mobility.trace and scenario.mobility.start_s is None:
        return create_rng(world.seed, "plan").uniform(world.mobility.start_s, world.mobility.end_s)
    return world.start_s


def build_senders(scenario: Scenario, world: World) -> Senders:
    """The learners of every service, under their heads."""
    snapshot, clusters = world.observe(choose_time_s(scenario, world))
    learners = np.zeros(len(snapshot.ids), np.int64)
    for name, service in scenario.services.items():
        able = np.flatnonzero(world.makes_tasks[snapshot.ids] | (service.app != "offloading"))
        np.add.at(
            learners, clusters.head[able[sample_indices(len(able), service.share, world.seed, name, "learners")]], 1
        )
    heads, work_s = np.flatnonzero(learners), scenario.routing.plan_work_s
    spent_j = learners[heads] * work_s * scenario.vehicles.compute_w
    return Senders(
        snapshot.ids[heads],
        snapshot.xy[heads],
        snapshot.velocity[heads],
        learners[heads],
        np.full(len(heads), work_s),
        spent_j,
    )


def measure_planner(router: Router, senders: Senders, bits: float) -> dict[str, float]:
    started = time.perf_counter()
    problem = router.build_problem(senders, router.world.sites, bits, 1)
    plan = router.compute_plan(problem)
    plan_s = time.perf_counter() - started
    forest = admit(problem, plan, apply_fading=True)
    training = compute_training_cost(problem, forest)
    return vars(compute_round_cost(problem, forest)) | {
        "cost": cost(problem, forest),
        "plan_s": plan_s,
        "iteration_s": training.latency_s,
        "iteration_j": training.energy_j,
        "penalty": training.penalty,
        "iterations": training.iterations,
    }
