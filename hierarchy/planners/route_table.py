"""The MDP's actions: each sender's routes, and what one would cost at given loads (Shinde and Tarchi, eq. 13)."""

from dataclasses import dataclass, fields

import numpy as np

from ...sim.core.arrays import Floats, Ints
from ...sim.sites.table import HAP, RSU, UAV
from ..forest import NOBODY, Plan, Problem
from ..prediction.first_hops import apply_link_end, predict_first_hops


@dataclass(frozen=True)
class Routes:
    """One row for each route (eq. 13). Fields with three columns have one for each tier, and 0 where it is skipped."""

    sender: Ints
    site: Ints
    """`NOBODY` where the tier is skipped."""
    first: Ints
    last: Ints
    signal_hz: Floats
    """Of the hop into this tier, as are `ground_m` and `link_w`."""
    ground_m: Floats
    link_w: Floats
    """The power of both ends during the upload."""
    rx_w: Floats
    """The power of the hop's child during a download."""
    sojourn_s: Floats
    """The vehicle's own, in each site."""
    first_hop: np.ndarray
    """A `FIRST_HOP` each."""

    def __getitem__(self, rows: slice | Ints) -> "Routes":
        return Routes(*(getattr(self, field.name)[rows] for field in fields(self)))


@dataclass(frozen=True)
class Loads:
    """By site, its children and the learners below it."""

    children: Ints
    learners: Ints


def compute_loads(problem: Problem, plan: Plan) -> Loads:
    """Return the loads of `plan` before admission, with the children clipped to the caps."""
    sites, served = problem.sites, plan.vehicle != NOBODY
    children, learners = np.zeros((2, len(sites)), np.int64)
    np.add.at(children, plan.vehicle[served], 1)
    np.add.at(learners, plan.vehicle[served], problem.senders.learners[served])
    for tier in (RSU, UAV):
        child = (sites.tier == tier) & (children > 0) & (plan.site != NOBODY)
        np.add.at(children, plan.site[child], 1)
        np.add.at(learners, plan.site[child], learners[child])
    return Loads(children=np.minimum(children, sites.cap), learners=learners)


def list_routes(problem: Problem) -> Routes:
    """Return every sender's routes, sorted by sender, then by length, then by site."""
    sites, choices, uplinks = problem.sites, problem.choices, problem.uplinks
    sender, column = np.nonzero(choices.site != NOBODY)
    first = choices.site[sender, column]
    routes = Routes(
        sender=sender,
        site=np.full((len(sender), 3), NOBODY),
        first=first,
        last=first.copy(),
        **{name: np.zeros((len(sender), 3)) for name in ("signal_hz", "ground_m", "link_w", "rx_w", "sojourn_s")},
        first_hop=predict_first_hops(problem, sender, first),
    )
    links = choices
    child: Ints = sender
    tx_w: Floats | float = problem.vehicles.tx_w
    rx_w: Floats | float = problem.vehicles.rx_w
    by_length: list[Routes] = []
    while len(child) or not by_length:  # each pass appends one hop to the routes of the previous pass
        routes.last[:] = links.site[child, column]
        cell = np.arange(len(child)), sites.tier[routes.last]
        is_radio = np.isfinite(links.signal_hz[child, column])
        routes.site[cell] = routes.last
        routes.signal_hz[cell] = links.signal_hz[child, column]
        routes.ground_m[cell] = links.ground_m[child, column]
        routes.link_w[cell] = is_radio * (tx_w + sites.rx_w[routes.last])
        routes.rx_w[cell] = is_radio * rx_w
        routes.sojourn_s[cell] = problem.predict_sojourn_s(routes.sender, routes.last)
        by_length.append(routes)
        extended, column = np.nonzero(uplinks.site[routes.last] != NOBODY)
        links, child = uplinks, routes.last[extended]
        tx_w, rx_w = sites.tx_w[child], sites.rx_w[child]
        routes = routes[extended]
    routes = Routes(**{name: np.concatenate([vars(part)[name] for part in by_length]) for name in vars(routes)})
    if problem.settings.cost == "round":
        is_allowed = (uplinks.site[routes.last] == NOBODY).all(axis=1)  # the route cannot be extended
    else:
        is_allowed = (problem.covering_links.site[routes.sender] == routes.last[:, None]).any(axis=1)
    length = (routes.site != NOBODY).sum(axis=1)
    order = np.lexsort((routes.site[:, UAV], routes.last, routes.first, length, routes.sender))
    return routes[order[is_allowed[order]]]


def estimate_route_costs(problem: Problem, routes: Routes, loads: Loads) -> tuple[Floats, Floats, Floats]:
    """Return an iteration's latency in s, its energy per learner in J, and the probability of delivery.

    `routes` are one sender's. Under the round cost, the latency and energy include an expected handover.
    """
    sites, senders = problem.sites, problem.senders
    sender, site = routes.sender[0], routes.site
    is_used = site != NOBODY
    own_learners = senders.learners[sender]
    child_count = np.minimum(loads.children[site] + 1, sites.cap[site])
    airtime_s = is_used * problem.bits / problem.rate_bps(np.where(is_used, routes.signal_hz, 1.0), site, child_count)
    aggregation_s = is_used * problem.compute_aggregation_s(site, child_count)
    broadcasts = is_used if problem.has_hop_downloads else site == routes.last[:, None]
    download_s = broadcasts * problem.edge_download_s[site]
    download_airtime_s = (broadcasts & np.isfinite(routes.signal_hz)) * (download_s - problem.delay_s[site])

    site_learners = own_learners + is_used * loads.learners[site]
    hop_learners = np.full(site.shape, own_learners)  # a hop's energy is divided among the learners that it carries
    hop_learners[:, UAV] = site_learners[:, RSU]
    hop_learners[:, HAP] = np.where(is_used[:, UAV], site_learners[:, UAV], site_learners[:, RSU])
    rx_w = routes.rx_w / hop_learners if problem.has_hop_downloads else problem.vehicles.rx_w
    site_j = sites.compute_w[site] * aggregation_s + sites.tx_w[site] * download_airtime_s
    hop_j = routes.link_w * airtime_s / hop_learners + rx_w * download_airtime_s
    energy_j = (hop_j + site_j / site_learners).sum(axis=1) + senders.spent_j[sender] / own_learners

    start_s = download_s.sum(axis=1) + senders.ready_s[sender]
    latency_s = start_s + (is_used * problem.delay_s[site] + airtime_s + aggregation_s).sum(axis=1)
    first_cell = np.arange(len(site)), sites.tier[routes.first]
    end_s = start_s + airtime_s[first_cell]
    probability, retry_airtime_s, wait_end_s = apply_link_end(end_s, routes.first_hop["link_end_s"], routes.first_hop)
    if problem.settings.cost == "round":
        latency_s += np.maximum(wait_end_s - end_s, 0.0)
        energy_j += routes.link_w[first_cell] * retry_airtime_s / own_learners
    return latency_s, energy_j, probability
