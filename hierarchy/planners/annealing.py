"""Simulated annealing over forests. A move changes a few parents, and only sites above them are rescored."""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.random import Generator
from numpy.typing import NDArray

from ...sim.core.arrays import Floats, Ints
from ...sim.core.jit import compile_kernel
from ..forest import NOBODY
from ..prediction.first_hops import FIRST_HOP, apply_link_end

# A node's candidate uplinks are `out_degree` rows of the edges from `first_out`, and `edge` is the one in use.
# Its candidate children's edges are `in_degree` rows of `inbound` from `first_in`; the first `children` are in use.
# `ready_s` is when it can upload, counted from when it has the model. If sites wait for each other, a site's counts
# from the last upload of any sender, and `collect_s` is the time from having the model to the last upload below it.
NODE = np.dtype(
    [(name, np.int64) for name in ("edge", "first_out", "out_degree", "first_in", "in_degree", "children", "cap")]
    + [(name, np.int64) for name in ("is_sender", "is_stale", "over_cap", "learners", "waits_for_siblings")]
    + [(name, np.float64) for name in ("delivered", "ready_s", "collect_s", "energy_j", "download_w", "delay_s")]
    + [(name, np.float64) for name in ("compute_w", "fixed_s", "per_child_s")]
)
# `slot` is the edge's row in `inbound`, and `solo_s` the duration of its upload if no other shares the band.
# `link_end_s` counts from when the child has the model. `end_s` and `finish_tag_s` are set by `_share_band`.
EDGE = np.dtype(
    [(name, np.int64) for name in ("child", "parent", "slot", "is_radio")]
    + [(name, np.float64) for name in ("solo_s", "link_w", "learner_w", "download_s", "download_w")]
    + [(name, np.float64) for name in ("end_s", "finish_tag_s")]
    + FIRST_HOP.descr
)
MAX_PUSH_LENGTH = 6
AIRTIME_MARGIN = 1.05
"""An upload counts as cut off unless its link lasts this multiple of its predicted duration."""

Nodes = NDArray[Any]
Edges = NDArray[Any]
Prices = tuple[float, float, float, float]
"""The cost of a second and of a joule, and the reward for a delivered update and for one that has a route."""

kernel = register_jitable(_nrt=False, error_model="numpy")
"""These allocate nothing, so they need not count references to their arrays."""


@compile_kernel()
def run_annealing(
    nodes: Nodes, edges: Edges, inbound: Ints, slowdown: Floats, chosen: Ints, sender_count: int, prices: Prices,
    soft_s: float, first_temperature: float, last_temperature: float, moves: int, rng: Generator,
) -> float:  # fmt: skip
    """Improve `chosen`, each node's edge, and return its cost. Senders come first; the last node is above all roots.

    `slowdown[first_in + n - 1]` is the factor on `solo_s` while n uploads share that node's band.
    """
    undo = np.zeros((len(nodes) + MAX_PUSH_LENGTH + 2, 2), np.int64)
    queue = np.zeros(len(nodes), np.int64)
    active = np.zeros(len(nodes), np.int64)
    for slot in range(len(inbound)):
        edges[inbound[slot]].slot = slot
    for node in range(len(nodes)):
        nodes[node].edge = NOBODY
        nodes[node].children = nodes[node].over_cap = 0
    for node in range(len(nodes)):
        undo[0, 0] = 0
        _set_edge(nodes, edges, inbound, undo, node, chosen[node])
    current_cost = best_cost = np.inf
    for step in range(moves + 1):
        undo[0, 0] = 0
        if step and rng.random() < 0.7:
            _reassign_chain(nodes, edges, inbound, undo, sender_count, rng)
        elif step:
            _toggle_site(nodes, edges, inbound, undo, sender_count, rng)
        cost = (
            np.inf
            if nodes[-1].over_cap
            else _compute_cost(nodes, edges, inbound, slowdown, queue, active, prices, soft_s)
        )
        temperature = first_temperature * (last_temperature / first_temperature) ** (step / (moves + 1))
        if cost <= current_cost - temperature * np.log(1 - rng.random()):
            current_cost = cost
        else:
            for row in range(undo[0, 0], 0, -1):
                undo[0, 0] = row
                _set_edge(nodes, edges, inbound, undo, undo[row, 0], undo[row, 1])
        if current_cost < best_cost and (moves - step) % (1 + len(nodes) // 100) == 0:  # a copy costs many moves
            best_cost = current_cost
            for node in range(len(nodes)):
                chosen[node] = nodes[node].edge
    return best_cost


@kernel
def _reassign_chain(nodes: Nodes, edges: Edges, inbound: Ints, undo: Ints, sender_count: int, rng: Generator) -> None:
    """Give a node another parent, which may push a child of its own on; over its cap, it must."""
    site_count = len(nodes) - 1 - sender_count
    node = int(rng.random() * sender_count) if rng.random() < 0.8 else sender_count + int(rng.random() * site_count)
    for _ in range(MAX_PUSH_LENGTH):
        edge = _sample_other_edge(nodes, edges, node, rng.random(), rng.random() < 0.8)
        if node < sender_count and (edge == NOBODY or rng.random() < 0.02):
            _set_edge(nodes, edges, inbound, undo, node, int(NOBODY))
            return
        if edge == NOBODY:
            return
        _set_edge(nodes, edges, inbound, undo, node, edge)
        site = nodes[edges[edge].parent]
        if site.children < 2 or (site.children <= site.cap and rng.random() < 0.5):
            return
        node = edges[inbound[site.first_in + int(rng.random() * site.children)]].child


@kernel
def _toggle_site(nodes: Nodes, edges: Edges, inbound: Ints, undo: Ints, sender_count: int, rng: Generator) -> None:
    """Send a site's children elsewhere or, if it has none, let it take some of those in its reach."""
    index = sender_count + int(rng.random() * (len(nodes) - 1 - sender_count))
    site = nodes[index]
    if site.children:
        for _ in range(site.children):
            node = edges[inbound[site.first_in + int(rng.random() * site.children)]].child
            edge = _sample_other_edge(nodes, edges, node, rng.random(), site.children > 0)
            if edge == NOBODY:
                return
            _set_edge(nodes, edges, inbound, undo, node, edge)
    elif site.out_degree:
        _set_edge(nodes, edges, inbound, undo, index, site.first_out + int(rng.random() * site.out_degree))
        probability = 1.5 * rng.random()
        for slot in range(site.first_in, site.first_in + site.in_degree):
            if site.children < site.cap and rng.random() < probability:
                _set_edge(nodes, edges, inbound, undo, edges[inbound[slot]].child, inbound[slot])


@kernel
def _sample_other_edge(nodes: Nodes, edges: Edges, index: int, uniform: float, prefer_open: bool) -> int:
    """Return another edge of the node, chosen by `uniform`, or `NOBODY`. `prefer_open` favors active sites."""
    node, candidate = nodes[index], NOBODY
    for step in range(node.out_degree):
        edge = node.first_out + (int(uniform * node.out_degree) + step) % node.out_degree
        if edge != node.edge:
            candidate = edge
            if not prefer_open or nodes[edges[edge].parent].children:
                break
    return candidate


@kernel
def _set_edge(nodes: Nodes, edges: Edges, inbound: Ints, undo: Ints, index: int, edge: int) -> None:
    """Give a node another edge, and note the old one in `undo`, whose first cell counts its rows."""
    node = nodes[index]
    undo[0, 0] += 1
    undo[undo[0, 0], 0], undo[undo[0, 0], 1] = index, node.edge
    if node.is_sender or node.children:
        for change, link in ((-1, node.edge), (1, edge)):
            changes_count = True  # until a site is reached that neither opens nor closes
            while link != NOBODY:
                parent = nodes[edges[link].parent]
                if changes_count:
                    slot = parent.first_in + parent.children - (change < 0)
                    other = inbound[slot]
                    inbound[slot], inbound[edges[link].slot] = link, other
                    edges[other].slot, edges[link].slot = edges[link].slot, slot
                    nodes[-1].over_cap += change * (parent.children + (change > 0) > parent.cap)
                    parent.children += change
                    changes_count = parent.children == (change > 0)
                parent.is_stale = True
                link = parent.edge
    node.edge = edge


@kernel
def _compute_cost(
    nodes: Nodes,
    edges: Edges,
    inbound: Ints,
    slowdown: Floats,
    queue: Ints,
    active: Ints,
    prices: Prices,
    soft_s: float,
) -> float:
    """Update the stale sites from the bottom up, and return the round cost less a constant."""
    queue[0] = len(nodes) - 1
    length = 1
    index = 0
    while index < length:
        site = nodes[queue[index]]
        index += 1
        for slot in range(site.first_in, site.first_in + site.children):
            queue[length] = edges[inbound[slot]].child
            length += nodes[queue[length]].is_stale
    for index in range(length - 1, -1, -1):
        _update_site(nodes, edges, inbound, slowdown, active, queue[index], soft_s)
    top = nodes[-1]
    round_s = top.collect_s + top.ready_s
    return prices[0] * round_s + prices[1] * top.energy_j - prices[2] * top.delivered - prices[3] * top.learners


@kernel
def _update_site(
    nodes: Nodes, edges: Edges, inbound: Ints, slowdown: Floats, active: Ints, index: int, soft_s: float
) -> None:
    """Compute a site's times, energy and deliveries from its children's."""
    site = nodes[index]
    start, stop = site.first_in, site.first_in + site.children
    _sort_children(nodes, edges, inbound, start, stop, site.waits_for_siblings)
    first_site = start
    while site.waits_for_siblings and first_site < stop and nodes[edges[inbound[first_site]].child].is_sender:
        first_site += 1
    _share_band(nodes, edges, inbound, slowdown, active, index, start, first_site)
    _share_band(nodes, edges, inbound, slowdown, active, index, first_site, stop)

    ready_s = ready_weight = collect_s = collect_weight = download_s = download_w = 0.0
    site.energy_j = site.delivered = 0.0
    site.learners = 0
    for slot in range(start, stop):
        edge = edges[inbound[slot]]
        child = nodes[edge.child]
        airtime_s = edge.end_s - child.ready_s
        link_end_s = edge.link_end_s - (AIRTIME_MARGIN - 1) * airtime_s
        probability, retry_airtime_s, end_s = apply_link_end(edge.end_s, link_end_s, edge)
        airtime_s = max(min(airtime_s, edge.link_end_s - child.ready_s), 0.0) + retry_airtime_s
        if site.waits_for_siblings:
            last_upload_s = end_s if child.is_sender else child.collect_s
            collect_s, collect_weight = _add_to_maximum(collect_s, collect_weight, last_upload_s, soft_s)
        if slot >= first_site:
            ready_s, ready_weight = _add_to_maximum(ready_s, ready_weight, end_s + site.delay_s, soft_s)
        download_s = max(download_s, edge.download_s)
        download_w += edge.download_w
        site.energy_j += child.energy_j + (edge.link_w + edge.learner_w * child.learners) * airtime_s
        site.learners += child.learners
        site.delivered += probability * child.delivered
    aggregation_s = site.fixed_s + site.children * site.per_child_s
    site.energy_j += site.compute_w * aggregation_s + (site.download_w + download_w) * download_s
    site.ready_s = ready_s + aggregation_s + (soft_s * np.log(ready_weight) if ready_weight > 1 else 0.0)
    if site.waits_for_siblings:
        site.collect_s = download_s + collect_s + (soft_s * np.log(collect_weight) if collect_weight > 1 else 0.0)
    else:
        site.ready_s += download_s
    site.is_stale = False


@kernel
def _add_to_maximum(max_s: float, weight: float, time_s: float, soft_s: float) -> tuple[float, float]:
    """Add `time_s` to the running log-sum-exp `max_s + soft_s * log(weight)`.

    Under a plain maximum, a move that shortens one of several slowest branches would gain nothing.
    """
    gap_s = abs(time_s - max_s)
    factor = np.exp(-gap_s / soft_s) if gap_s < 10 * soft_s else 0.0
    return (time_s, weight * factor + 1) if time_s > max_s else (max_s, weight + factor)


@kernel
def _sort_children(nodes: Nodes, edges: Edges, inbound: Ints, start: int, stop: int, senders_first: int) -> None:
    """Sort these slots of `inbound` by `ready_s`. An insertion sort is fast, since a move displaces few."""
    for slot in range(start + 1, stop):
        edge = inbound[slot]
        child = nodes[edges[edge].child]
        target = slot
        while target > start:
            previous = nodes[edges[inbound[target - 1]].child]
            if senders_first and previous.is_sender != child.is_sender:
                if previous.is_sender:
                    break
            elif previous.ready_s <= child.ready_s:
                break
            inbound[target] = inbound[target - 1]
            edges[inbound[target]].slot = target
            target -= 1
        inbound[target] = edge
        edges[edge].slot = target


@kernel
def _share_band(
    nodes: Nodes, edges: Edges, inbound: Ints, slowdown: Floats, active: Ints, index: int, start: int, stop: int
) -> None:
    """Set `end_s` of the uploads in these sorted slots, by processor sharing in virtual time.

    This approximates `predict_uploads`, which is too slow for a search: sharing slows all of a site's links alike.
    """
    time_s = virtual_s = 0.0
    head = tail = 0  # `active[head:tail]` is sorted by `finish_tag_s`
    for slot in range(start, stop + 1):
        start_s = nodes[edges[inbound[slot]].child].ready_s if slot < stop else np.inf
        while head < tail:
            first = edges[active[head]]
            factor = slowdown[nodes[index].first_in + tail - head - 1]
            end_s = time_s + (first.finish_tag_s - virtual_s) * factor
            if end_s > start_s:
                virtual_s += (start_s - time_s) / factor
                break
            time_s = first.end_s = end_s
            virtual_s = first.finish_tag_s
            head += 1
        if slot == stop:
            return
        time_s = start_s
        edge = edges[inbound[slot]]
        edge.end_s = start_s + edge.solo_s
        if edge.is_radio:
            edge.finish_tag_s = virtual_s + edge.solo_s
            position = tail
            while position > head and edges[active[position - 1]].finish_tag_s > edge.finish_tag_s:
                active[position] = active[position - 1]
                position -= 1
            active[position] = inbound[slot]
            tail += 1
