"""The costs of a forest: of one simulated round, and of training (Shinde and Tarchi, sections III-D to IV)."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..sim.core.arrays import Floats, Ints
from ..sim.sites.table import HAP, RSU, UAV
from .forest import NOBODY, Forest, Problem
from .prediction.rounds import predict_round
from .settings import RoutingSettings

Value = TypeVar("Value", float, Floats)


@dataclass(frozen=True)
class TreeCosts:
    """One iteration. Each array has, by site, the total of the tree rooted there, or 0 if the site is no root."""

    learner_count: Floats
    latency_s: Floats
    energy_j: Floats


@dataclass(frozen=True)
class RoundCost:
    """One synchronous round, in which only the updates that reach a destination count."""

    cost: float
    base_cost: float
    """Without the cost of missing updates."""
    round_s: float
    energy_j: float
    delivered_share: float


@dataclass(frozen=True)
class TrainingCost:
    """Iterations until the model converges or the vehicle leaves. Each field is a mean over learners."""

    paper_cost: float
    fair_cost: float
    latency_s: float
    """Of one iteration, over the learners that have a route."""
    energy_j: float
    """Of one iteration and one learner, over the learners that have a route."""
    penalty: float
    iterations: float


def cost(problem: Problem, forest: Forest) -> float:
    """Return the cost of `forest` that `routing.cost` names."""
    if problem.settings.cost == "round":
        return compute_round_cost(problem, forest).cost
    return getattr(compute_training_cost(problem, forest), f"{problem.settings.cost}_cost")


def compute_round_cost(problem: Problem, forest: Forest) -> RoundCost:
    """Return the cost of the round that the simulator is predicted to run on `forest`."""
    prediction = predict_round(problem, forest)
    base_cost = compute_weighted_cost(problem.settings, prediction.round_s, prediction.energy_j / problem.learner_count)
    missing_count = problem.senders.learners.sum() - prediction.delivered_count
    return RoundCost(
        cost=float(base_cost + compute_missing_update_cost(problem) * missing_count),
        base_cost=base_cost,
        round_s=prediction.round_s,
        energy_j=prediction.energy_j,
        delivered_share=prediction.delivered_count / problem.learner_count,
    )


def compute_tree_costs(problem: Problem, forest: Forest) -> TreeCosts:
    """Return the paper's iteration: a fixed share of the band for each child, and broadcasts to the coverage edge."""
    senders, sites, vehicles = problem.senders, problem.sites, problem.vehicles
    latency_s = np.zeros(len(sites))
    energy_j = np.zeros(len(sites))
    learner_count = np.zeros(len(sites))

    def upload(from_sites: bool, child: Ints, parent: Ints, subtrees: TreeCosts) -> None:
        signal_hz = problem.compute_signal_hz(from_sites, child, parent, forest.has_fading)
        airtime_s = problem.bits / problem.rate_bps(signal_hz, parent, forest.child_count[parent])
        tx_w = sites.tx_w[child] if from_sites else vehicles.tx_w
        radio_j = np.isfinite(signal_hz) * (tx_w + sites.rx_w[parent]) * airtime_s
        if problem.has_hop_downloads:
            rx_w = sites.rx_w[child] if from_sites else vehicles.rx_w
            radio_j += np.isfinite(signal_hz) * rx_w * download_airtime_s[parent]
        np.maximum.at(latency_s, parent, subtrees.latency_s[child] + problem.delay_s[parent] + airtime_s)
        np.add.at(energy_j, parent, subtrees.energy_j[child] + radio_j)
        np.add.at(learner_count, parent, subtrees.learner_count[child])

    is_root = forest.active & (forest.site == NOBODY)
    broadcasts = forest.active if problem.has_hop_downloads else is_root
    download_airtime_s = broadcasts * np.isfinite(problem.edge_hz) * (problem.edge_download_s - problem.delay_s)
    aggregation_s = forest.active * problem.compute_aggregation_s(np.arange(len(sites)), forest.child_count)
    own_s = aggregation_s + broadcasts * problem.edge_download_s
    own_j = sites.compute_w * aggregation_s + sites.tx_w * download_airtime_s

    sender = np.flatnonzero(forest.vehicle != NOBODY)
    leaves = TreeCosts(learner_count=senders.learners * 1.0, latency_s=senders.ready_s, energy_j=senders.spent_j)
    upload(False, sender, forest.vehicle[sender], leaves)
    for tier in (RSU, UAV, HAP):
        in_tier = sites.tier == tier
        latency_s += in_tier * own_s
        energy_j += in_tier * own_j
        site = np.flatnonzero(in_tier & (forest.site != NOBODY))
        subtrees = TreeCosts(learner_count=learner_count, latency_s=latency_s, energy_j=energy_j)
        upload(True, site, forest.site[site], subtrees)
    if not problem.has_hop_downloads:
        energy_j += learner_count * vehicles.rx_w * download_airtime_s
    return TreeCosts(learner_count=learner_count * is_root, latency_s=latency_s * is_root, energy_j=energy_j * is_root)


def compute_training_cost(problem: Problem, forest: Forest) -> TrainingCost:
    """Return the paper's cost (eq. 9), the fair cost, and their terms."""
    settings, learners = problem.settings, problem.senders.learners
    trees = compute_tree_costs(problem, forest)
    served = np.flatnonzero(forest.vehicle != NOBODY)
    root = forest.find_roots()[served]
    weights = learners[served] / problem.learner_count
    unserved_weight = 1 - learners[served].sum() / problem.learner_count if len(learners) else 0.0

    latency_s = trees.latency_s[root]
    energy_j = trees.energy_j[root] / trees.learner_count[root]
    iteration_cost = compute_weighted_cost(settings, latency_s, energy_j)
    possible_iterations = np.floor(problem.predict_sojourn_s(served, root) / latency_s)  # eq. 6
    max_penalty = compute_penalty(settings, np.zeros(1))[0]

    max_iterations = compute_required_iterations(settings, problem.learner_count)
    iterations = np.minimum(possible_iterations, max_iterations)
    mean_penalty = weights @ compute_penalty(settings, iterations / max_iterations) + unserved_weight * max_penalty

    tree_iterations = compute_required_iterations(settings, trees.learner_count[root])
    tree_penalty = compute_penalty(settings, np.minimum(possible_iterations, tree_iterations) / tree_iterations)
    fair_cost = tree_iterations * iteration_cost + settings.penalty_weight * tree_penalty
    unserved_cost = settings.convergence * compute_missing_update_cost(problem) + settings.penalty_weight * max_penalty
    return TrainingCost(
        paper_cost=float(weights @ (iterations * iteration_cost) + settings.penalty_weight * mean_penalty),  # eq. 9
        fair_cost=float(weights @ fair_cost + unserved_weight * unserved_cost),
        latency_s=float(weights @ latency_s / weights.sum()) if len(served) else np.nan,
        energy_j=float(weights @ energy_j / weights.sum()) if len(served) else np.nan,
        penalty=float(mean_penalty),
        iterations=float(weights @ iterations),
    )


def compute_weighted_cost(settings: RoutingSettings, latency_s: Value, energy_j: Value) -> Value:
    """Return the cost of `latency_s` and of `energy_j` per learner."""
    return settings.time_weight * latency_s + settings.energy_weight * energy_j


def compute_required_iterations(settings: RoutingSettings, learner_count: Floats | int) -> Floats:
    """Return the iterations until a federation of `learner_count` converges (eq. 7)."""
    return np.ceil(settings.convergence / np.sqrt(learner_count))


def compute_penalty(settings: RoutingSettings, completed_fraction: Floats) -> Floats:
    """Return the mean error of a model after `completed_fraction` of its required iterations (eq. 8)."""
    from scipy.special import erf

    std = settings.penalty_spread * (1 - completed_fraction)
    truncation = 0.5 / np.maximum(std, 1e-12)
    return std * np.sqrt(2 / np.pi) * -np.expm1(-(truncation**2) / 2) / erf(truncation / np.sqrt(2))


def compute_worst_round_s(problem: Problem) -> float:
    """Return the time of a round in which every tier is full, and is reached from its edge at the lowest power."""
    sites = problem.sites
    site = np.unique(sites.tier, return_index=True)[1]
    max_children = np.where(sites.is_wired[site], np.count_nonzero(sites.tier == UAV), sites.cap[site])
    child_count = np.maximum(np.minimum(len(problem.senders.ids), np.minimum(max_children, sites.cap[site])), 1)
    min_tx_w = sites.tx_w[sites.tier != HAP].min(initial=problem.vehicles.tx_w)
    upload_s = problem.compute_transfer_s(min_tx_w * problem.edge_hz[site], site, child_count)
    return float(
        problem.max_download_s[problem.reaches_destination].max(initial=0.0)
        + problem.senders.ready_s.max(initial=0.0)
        + (upload_s + problem.compute_aggregation_s(site, child_count)).sum()
    )


def compute_missing_update_cost(problem: Problem) -> float:
    """Return the cost of an update that is not delivered: the worst round, at the highest power."""
    sites, vehicles = problem.sites, problem.vehicles
    radio_w = sites.tx_w.max(initial=vehicles.tx_w) + sites.rx_w.max(initial=vehicles.rx_w)
    max_power_w = float(max(radio_w, sites.compute_w.max(initial=vehicles.compute_w)))
    return compute_weighted_cost(problem.settings, 1.0, max_power_w) * compute_worst_round_s(problem)
