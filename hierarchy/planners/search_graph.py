"""A `Problem` as the arrays that the annealing kernel reads."""

import numpy as np

from ...sim.core.arrays import Bools, Floats
from ..forest import NOBODY, Problem
from ..prediction.first_hops import FIRST_HOP, predict_first_hops
from .annealing import EDGE, NODE, Edges, Nodes


def get_candidate_mask(problem: Problem) -> Bools:
    """Return, of each sender's choices, those that outlast its training, or else the one that lasts longest."""
    choices = problem.choices
    sojourn_s = np.where(np.append(problem.reaches_destination, False)[choices.site], choices.sojourn_s, -1)
    longest_s = sojourn_s.max(axis=1, keepdims=True, initial=0)
    return sojourn_s >= np.minimum(problem.senders.ready_s[:, None], longest_s)


def build_graph(problem: Problem) -> tuple[Nodes, Edges, Floats]:
    """Return the nodes, edges and slowdowns. The nodes are the senders, the sites, and one above every root."""
    senders, sites = problem.senders, problem.sites
    sender_count = len(senders.ids)
    nodes = np.zeros(sender_count + len(sites) + 1, NODE)
    sender_nodes, site_nodes = nodes[:sender_count], nodes[sender_count:-1]
    sender_nodes["is_sender"] = True
    sender_nodes["ready_s"] = senders.ready_s
    sender_nodes["energy_j"] = senders.spent_j
    sender_nodes["learners"] = sender_nodes["delivered"] = senders.learners
    site_rows = np.arange(len(sites))
    site_nodes["cap"] = sites.cap
    site_nodes["compute_w"] = sites.compute_w
    site_nodes["download_w"] = sites.tx_w
    site_nodes["delay_s"] = problem.delay_s
    site_nodes["fixed_s"] = problem.compute_aggregation_s(site_rows, 0)
    site_nodes["per_child_s"] = problem.compute_aggregation_s(site_rows, 1) - site_nodes["fixed_s"]
    nodes["waits_for_siblings"] = problem.links.settings.handover
    nodes["cap"][-1] = len(sites)

    edges = np.concatenate([_build_edges(problem, False), _build_edges(problem, True), _build_root_edges(problem)])
    edges = edges[np.argsort(edges["child"], kind="stable")]
    for endpoint, first, degree in (("child", "first_out", "out_degree"), ("parent", "first_in", "in_degree")):
        nodes[degree] = np.bincount(edges[endpoint], minlength=len(nodes))
        nodes[first] = np.cumsum(nodes[degree]) - nodes[degree]
    return nodes, edges, _compute_slowdowns(problem, site_nodes, edges)


def _build_edges(problem: Problem, from_sites: bool) -> Edges:
    sites, vehicles, links = problem.sites, problem.vehicles, problem.uplinks if from_sites else problem.choices
    sender_count = len(problem.senders.ids)
    is_allowed = problem.reaches_destination[links.site] if from_sites else get_candidate_mask(problem)
    child, column = np.nonzero(is_allowed & (links.site != NOBODY))
    parent = links.site[child, column]
    edges = np.zeros(len(child), EDGE)
    edges["child"] = child + from_sites * sender_count
    edges["parent"] = parent + sender_count
    if from_sites:
        edges["signal_hz"] = links.signal_hz[child, column]
        edges["link_end_s"] = np.inf
    else:
        edges[list(FIRST_HOP.names or ())] = predict_first_hops(problem, child, parent)
        edges["link_end_s"] -= problem.max_download_s[parent]
    tx_w, rx_w = (sites.tx_w[child], sites.rx_w[child]) if from_sites else (vehicles.tx_w, vehicles.rx_w)
    is_radio = np.isfinite(edges["signal_hz"])
    edges["is_radio"] = is_radio
    edges["solo_s"] = problem.bits / problem.rate_bps(edges["signal_hz"], parent, 1)
    edges["link_w"] = is_radio * (tx_w + sites.rx_w[parent])
    if problem.has_hop_downloads:
        signal_hz = links.signal_hz[child, column] * sites.tx_w[parent] / tx_w
        edges["download_s"] = problem.compute_transfer_s(signal_hz, parent, 1)
        edges["download_w"] = is_radio * rx_w
    return edges


def _build_root_edges(problem: Problem) -> Edges:
    """Return an edge from each root to the last node. Under `links.downlink = "root"` it is the root's broadcast."""
    sender_count = len(problem.senders.ids)
    root = np.flatnonzero(problem.is_destination & (problem.uplinks.first() == NOBODY))
    edges = np.zeros(len(root), EDGE)
    edges["child"] = root + sender_count
    edges["parent"] = sender_count + len(problem.sites)
    edges["link_end_s"] = np.inf
    if not problem.has_hop_downloads:
        edges["solo_s"] = problem.edge_download_s[root]
        edges["link_w"] = problem.sites.tx_w[root]
        edges["learner_w"] = problem.vehicles.rx_w
    return edges


def _compute_slowdowns(problem: Problem, site_nodes: Nodes, edges: Edges) -> Floats:
    """Return each site's solo rate over its rate on 1/n of the band, at the geometric mean of its links' signals."""
    radio_edges = edges[edges["is_radio"] != 0]
    parent = radio_edges["parent"] - len(problem.senders.ids)
    log_sum = np.bincount(parent, np.log(radio_edges["signal_hz"]), len(site_nodes))
    site = np.repeat(np.arange(len(site_nodes)), site_nodes["in_degree"])
    signal_hz = np.exp(log_sum / np.maximum(np.bincount(parent, minlength=len(site_nodes)), 1))[site]
    upload_count = 1 + np.arange(len(site)) - site_nodes["first_in"][site]
    return problem.rate_bps(signal_hz, site, 1) / problem.rate_bps(signal_hz, site, upload_count)
