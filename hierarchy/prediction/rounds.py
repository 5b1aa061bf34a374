"""One synchronous round of a forest: the downloads, then the uploads and aggregations tier by tier."""

from dataclasses import dataclass

import numpy as np

from ...sim.core.arrays import Bools, Floats, Ints
from ...sim.sites.table import HAP, RSU, UAV
from ..forest import NOBODY, Forest, Problem
from .bands import UPLOAD, predict_uploads
from .first_hops import FIRST_HOP, apply_link_end, predict_first_hops


@dataclass(frozen=True)
class RoundPrediction:
    """Totals over the trees that deliver."""

    round_s: float
    energy_j: float
    delivered_count: float
    """An expectation, because a handover may fail."""


@dataclass(frozen=True)
class _ForestLinks:
    """The links of the trees that deliver, one row each: the senders' and then the sites'."""

    child: Ints
    """A row of the senders or of the sites."""
    parent: Ints
    is_sender: Bools
    child_tx_w: Floats
    child_rx_w: Floats
    signal_hz: Floats
    """Of an upload at the planning instant."""
    hops: np.ndarray
    """A `FIRST_HOP` each. A site's link never ends."""


def predict_round(problem: Problem, forest: Forest) -> RoundPrediction:
    """Return the round's time, energy and deliveries, at constant velocities and without interference."""
    sites, senders = problem.sites, problem.senders
    root = forest.find_roots()
    sender = np.flatnonzero(np.append(problem.is_destination, False)[root])
    links = _list_links(problem, forest, sender)
    if problem.has_hop_downloads:
        received_s, download_j = _predict_hop_downloads(problem, links)
    else:
        received_s, download_j = _predict_root_broadcasts(problem, sender, root[sender], forest.has_fading)

    start_s = np.zeros(len(links.child))
    start_s[links.is_sender] = received_s + senders.ready_s[sender]
    probability = np.zeros(len(links.child))
    upload_j = np.zeros(len(links.child))
    ready_s = np.zeros(len(sites))

    def upload(rows: Bools) -> None:
        probability[rows], upload_j[rows], end_s = _predict_link_uploads(problem, links, rows, start_s[rows])
        np.maximum.at(ready_s, links.parent[rows], end_s)

    is_pending = np.ones(len(links.child), bool)
    if problem.links.settings.handover:  # no site aggregates while a vehicle could still be handed to it
        upload(links.is_sender)
        ready_s[links.parent] = ready_s.max(initial=0.0)
        is_pending = ~links.is_sender
    aggregation_s = np.zeros(len(sites))
    aggregation_s[links.parent] = problem.compute_aggregation_s(links.parent, forest.child_count[links.parent])
    for tier in (RSU, UAV, HAP):
        start_s[~links.is_sender] = ready_s[links.child[~links.is_sender]]
        upload(is_pending & (sites.tier[links.parent] == tier))
        ready_s += aggregation_s * (sites.tier == tier)
    return RoundPrediction(
        round_s=float(ready_s.max(initial=0.0)),
        energy_j=float(download_j + senders.spent_j[sender].sum() + upload_j.sum() + sites.compute_w @ aggregation_s),
        delivered_count=float(probability[links.is_sender] @ senders.learners[sender]),
    )


def _list_links(problem: Problem, forest: Forest, sender: Ints) -> _ForestLinks:
    sites, vehicles = problem.sites, problem.vehicles
    first_site = forest.vehicle[sender]
    site = np.union1d(first_site, forest.site[first_site])
    site = site[(site != NOBODY) & (forest.site[site] != NOBODY)]
    site_hops = np.zeros(len(site), FIRST_HOP)
    site_hops["signal_hz"] = problem.compute_signal_hz(True, site, forest.site[site], forest.has_fading)
    site_hops["link_end_s"] = np.inf
    sender_signal_hz = problem.compute_signal_hz(False, sender, first_site, forest.has_fading)
    return _ForestLinks(
        child=np.concatenate([sender, site]),
        parent=np.concatenate([first_site, forest.site[site]]),
        is_sender=np.arange(len(sender) + len(site)) < len(sender),
        child_tx_w=np.concatenate([np.full(len(sender), vehicles.tx_w), sites.tx_w[site]]),
        child_rx_w=np.concatenate([np.full(len(sender), vehicles.rx_w), sites.rx_w[site]]),
        signal_hz=np.concatenate([sender_signal_hz, site_hops["signal_hz"]]),
        hops=np.concatenate([predict_first_hops(problem, sender, first_site, forest.has_fading), site_hops]),
    )


def _predict_hop_downloads(problem: Problem, links: _ForestLinks) -> tuple[Floats, float]:
    """Return when each sender has the model, and the energy. Each site broadcasts at its slowest child's rate."""
    sites, parent = problem.sites, links.parent
    signal_hz = links.signal_hz * sites.tx_w[parent] / links.child_tx_w
    broadcast_s = np.zeros(len(sites))
    np.maximum.at(broadcast_s, parent, problem.compute_transfer_s(signal_hz, parent, 1))
    is_radio = np.isfinite(signal_hz)
    power_w = np.zeros(len(sites))
    power_w[parent[is_radio]] = sites.tx_w[parent[is_radio]]
    np.add.at(power_w, parent[is_radio], links.child_rx_w[is_radio])
    end_s = broadcast_s.copy()
    site = links.child[~links.is_sender]
    for _ in (UAV, RSU):
        end_s[site] = end_s[parent[~links.is_sender]] + broadcast_s[site]
    return end_s[parent[links.is_sender]], float(power_w @ (broadcast_s - problem.delay_s))


def _predict_root_broadcasts(problem: Problem, sender: Ints, root: Ints, apply_fading: bool) -> tuple[Floats, float]:
    """Return when each sender has the model, and the energy. Each root broadcasts straight to its learners."""
    sites, vehicles = problem.sites, problem.vehicles
    signal_hz = problem.compute_signal_hz(False, sender, root, apply_fading) * sites.tx_w[root] / vehicles.tx_w
    broadcast_s = np.zeros(len(sites))
    np.maximum.at(broadcast_s, root, problem.compute_transfer_s(signal_hz, root, 1))
    receivers_j = vehicles.rx_w * problem.senders.learners[sender] @ broadcast_s[root]
    return broadcast_s[root], float(sites.tx_w @ broadcast_s + receivers_j)


def _predict_link_uploads(
    problem: Problem, links: _ForestLinks, rows: Bools, start_s: Floats
) -> tuple[Floats, Floats, Floats]:
    """Return the probability of delivery, the energy and the end of the uploads on `rows` of `links`."""
    parent, hops = links.parent[rows], links.hops[rows]
    uploads = np.zeros(len(parent), UPLOAD)
    uploads["band"] = parent
    uploads["bandwidth_hz"] = problem.sites.bandwidth_hz[parent]
    uploads["max_rate_bps"] = problem.max_rate_bps[parent]
    uploads["signal_hz"] = hops["signal_hz"]
    uploads["bits"] = problem.bits
    uploads["start_s"] = start_s + problem.delay_s[parent]
    uploads["link_end_s"] = hops["link_end_s"]
    is_radio = np.isfinite(hops["signal_hz"])
    end_s = uploads["start_s"] + problem.bits / uploads["max_rate_bps"]
    airtime_s = np.zeros(len(parent))
    end_s[is_radio], airtime_s[is_radio] = predict_uploads(uploads[is_radio], problem.links)
    probability, retry_airtime_s, end_s = apply_link_end(end_s, hops["link_end_s"], hops)
    power_w = links.child_tx_w[rows] + problem.sites.rx_w[parent]
    return probability, power_w * (airtime_s + retry_airtime_s), end_s
