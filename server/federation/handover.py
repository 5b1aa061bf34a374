"""Links that end, and the search for a new parent."""

from itertools import compress
from math import inf

from ...hierarchy.protocol.messages import AGGREGATOR_TIERS
from ...hierarchy.protocol.node_ids import NO_NODE
from .jobs import DOWNLOADING, NO_ID, UPLOADING, WAITING, NodeJob
from .lifecycle import (
    abandon_transfer,
    activate_aggregator,
    assign_job,
    close_aggregator,
    fail_job,
    lose_job,
    release_slot,
)
from .state import ControlPlane

EPSILON_S = 1e-6
"""Times that different computations give for one moment agree to this."""


def attach_nodes(simulation: ControlPlane, parents: dict[int, int]) -> None:
    """Attach each child to its parent, or renew its link, and schedule the link's end."""
    topology, network, get_endpoint = simulation.topology, simulation.network, simulation.nodes.get_endpoint
    for child, parent in parents.items():
        if topology.parents.get(child) != parent:
            topology.attach(child, parent, simulation.create_id())
    children = [child for child, parent in parents.items() if not topology.is_same_radio(child, parent)]
    endpoints = [get_endpoint(child) for child in children], [get_endpoint(parents[child]) for child in children]
    for child, link in zip(children, network.compute_links(*endpoints, network.time_s), strict=True):
        topology.sojourn_s[child] = link.sojourn_s
        topology.predicted_end_s[child] = network.time_s + link.sojourn_s
        if link.end_s < inf:
            simulation.schedule("link-end", child, topology.link_ids[child], link.outcome, time_s=link.end_s)


def add_cluster(simulation: ControlPlane, node: int, created_round: int) -> None:
    """Register a cluster, and schedule its end for when its head leaves the road."""
    simulation.topology.clusters[node] = created_round
    if (departure_s := simulation.network.get_departure_s(simulation.nodes.get_endpoint(node))) < inf:
        simulation.schedule("head-departure", node, time_s=max(departure_s, simulation.network.time_s))


def handle_link_end(simulation: ControlPlane, node: int, link_id: int, outcome: str) -> None:
    if simulation.topology.link_ids.get(node) == link_id:
        disconnect_node(simulation, node, outcome)


def dissolve_cluster(simulation: ControlPlane, node: int, reason: str = "its cluster head left") -> None:
    """Remove a cluster. Its members hand over, and the updates that it holds are `left`."""
    topology = simulation.topology
    if topology.clusters.pop(node, None) is None:
        return
    for member in list(topology.children.get(node, ())):
        disconnect_node(simulation, member, "left")
    for job in list_dependent_jobs(simulation, node):
        fail_job(simulation, job, "left", reason)
    topology.detach(node)
    for service in simulation.services:
        if aggregator := simulation.aggregators.get((service, node)):
            close_aggregator(simulation, aggregator, "left", reason)
            del simulation.aggregators[service, node]


def disconnect_node(simulation: ControlPlane, node: int, outcome: str) -> None:
    """End the link from `node` to its parent. The jobs that needed it are handed over, wait, or are lost."""
    topology = simulation.topology
    parent = topology.parents[node]
    jobs = list_dependent_jobs(simulation, node)
    topology.detach(node)
    if jobs and attach_to_best_parent(simulation, node, excluded=parent):
        return
    for job in jobs:
        if job.id in simulation.jobs and not is_in_transfer(simulation, job, node):
            strand_job(simulation, job, outcome, parent)


def strand_job(simulation: ControlPlane, job: NodeJob, outcome: str, parent: int = NO_NODE) -> None:
    """Decide what becomes of a job that has no route. `parent` is the node that it has lost."""
    has_left = job.holder == job.node and job.departure_s <= simulation.network.time_s + EPSILON_S
    may_reconnect = job.is_asynchronous or (
        simulation.scenario.links.handover and not job.is_detached and job.phase != UPLOADING
    )
    if has_left or job.phase in (WAITING, DOWNLOADING) or not may_reconnect:
        fail_job(simulation, job, "left" if has_left else outcome, parent=parent)
    else:
        assign_job(simulation, job, NO_NODE)
        release_slot(simulation, job)


def is_in_transfer(simulation: ControlPlane, job: NodeJob, child: int) -> bool:
    """Return whether `job` waits for a transfer on the uplink of `child`. The network itself ends that transfer."""
    transfer = simulation.transfers.get(job.transfer)
    return transfer is not None and any(receiver == child for receiver, _, _ in transfer.receivers.values())


def list_dependent_jobs(simulation: ControlPlane, node: int) -> list[NodeJob]:
    """Return the jobs whose route to their aggregator includes the uplink of `node`."""
    topology = simulation.topology
    if not topology.is_relay(node):
        return [job for job in simulation.list_node_jobs(node) if job.holder == node]

    def is_behind_node(holder: int) -> bool:
        parent = topology.parents.get(holder, NO_NODE)
        return holder == node or (topology.is_relay(parent) and is_behind_node(parent))

    return [job for job in simulation.jobs.values() if is_behind_node(job.holder)]


def attach_to_best_parent(simulation: ControlPlane, node: int, excluded: int = NO_NODE) -> bool:
    """Attach `node` to the parent in range with free capacity and the longest predicted sojourn.

    Returns whether there was one. The jobs that depend on `node` continue after `links.handover_s`.
    """
    links, time_s = simulation.scenario.links, simulation.network.time_s
    jobs = list_dependent_jobs(simulation, node)
    if not links.handover or any(job.is_detached for job in jobs):
        return False
    if not (route := _find_route(simulation, node, [job.service for job in jobs], excluded)):
        return False
    if (parent := route[node]) not in simulation.topology.clusters and simulation.nodes.is_cluster(parent):
        add_cluster(simulation, parent, simulation.context.round)
    attach_nodes(simulation, route)
    simulation.topology.link_ready_s[node] = time_s + links.handover_s
    reroute_jobs(simulation, jobs)
    return True


def reroute_jobs(simulation: ControlPlane, jobs: list[NodeJob], is_handover: bool = True) -> None:
    """Continue `jobs` on their new routes. `is_handover` says that the link which they need next has changed."""
    for job in jobs:
        aggregator_node = simulation.topology.find_aggregator(job.holder)
        if is_handover and job.is_sampled and job.handover_s != simulation.network.time_s:
            job.handover_s = simulation.network.time_s
            for update in job.updates:
                update.handovers += update.delivered_s is None
        if job.phase == DOWNLOADING and not is_in_transfer(simulation, job, job.node):
            abandon_transfer(simulation, job, "out-of-range")
        assign_job(simulation, job, aggregator_node)
        if aggregator_node != NO_NODE:
            activate_aggregator(simulation, simulation.get_aggregator(job.service, aggregator_node))
        simulation.schedule("route", job.id)


def scan_for_parents(simulation: ControlPlane) -> None:
    """Under asynchronous triggers, let every node that has work and no parent look for one."""
    topology, time_s = simulation.topology, simulation.network.time_s
    lose_departed_jobs(simulation)
    selected = [vehicle for progress in simulation.progress.values() for vehicle in progress.selected]
    holders = [job.holder for job in simulation.jobs.values() if job.aggregator == NO_NODE]
    orphans = [node for node in dict.fromkeys(map(topology.find_root, holders + selected)) if node != topology.root]
    children = list(map(simulation.nodes.get_endpoint, orphans))
    parents = list(map(simulation.nodes.get_endpoint, topology.list_free_parents()))
    for node in compress(orphans, simulation.network.get_coverage_mask(children, parents, time_s)):
        if node not in topology.parents and attach_to_best_parent(simulation, node):
            for service in simulation.services:
                simulation.schedule("restart", service, node)
    simulation.schedule("scan", time_s=time_s + simulation.scenario.links.scan_s)


def lose_departed_jobs(simulation: ControlPlane) -> None:
    """Lose the jobs of vehicles that left the road while they had no link that could end."""
    time_s = simulation.network.time_s
    for job in [job for job in simulation.jobs.values() if job.departure_s <= time_s and job.holder == job.node]:
        if job.transfer == NO_ID:
            lose_job(simulation, job, "left")


def _find_route(simulation: ControlPlane, node: int, services: list[str], excluded: int) -> dict[int, int]:
    """Return the new links, child to parent, that connect `node` to a root; empty if there are none."""
    topology, nodes, network = simulation.topology, simulation.nodes, simulation.network
    endpoint = nodes.get_endpoint(node)
    if not nodes.is_site(node) and network.get_departure_s(endpoint) <= network.time_s + EPSILON_S:
        return {}
    heads = [nodes.get_endpoint(cluster) for cluster in topology.clusters] if nodes.is_vehicle(node) else []
    candidates = [nodes.get_aggregator_node(parent) for parent in network.find_parents(endpoint, network.time_s, heads)]
    if nodes.is_vehicle(node) and "cluster" in simulation.protected_tiers:
        candidates.append(nodes.get_cluster_node(node))
    for parent in candidates:
        if parent == excluded or not _may_attach(simulation, node, parent):
            continue
        top = topology.find_root(parent)
        is_routed = top == topology.root or (topology.root == NO_NODE and _is_open(simulation, top, services))
        route = {} if is_routed else _find_route(simulation, top, services, NO_NODE)
        if (is_routed or route) and all(_accepts_work(simulation, service, parent, route) for service in services):
            return route | {node: parent}
    return {}


def _may_attach(simulation: ControlPlane, node: int, parent: int) -> bool:
    topology, get_endpoint, time_s = simulation.topology, simulation.nodes.get_endpoint, simulation.network.time_s
    levels = ("vehicle", *AGGREGATOR_TIERS)
    skipped_tiers = levels[levels.index(topology.get_tier(node)) + 1 : levels.index(topology.get_tier(parent))]
    if parent in topology.unavailable or not topology.has_capacity(parent):
        return False
    if not simulation.protected_tiers.isdisjoint(skipped_tiers):
        return False
    if topology.is_same_radio(node, parent):
        return True
    (link,) = simulation.network.compute_links([get_endpoint(node)], [get_endpoint(parent)], time_s)
    return link.end_s > time_s + EPSILON_S  # at the very edge of its coverage, a site is listed and has no link


def _is_open(simulation: ControlPlane, node: int, services: list[str]) -> bool:
    return all(node in simulation.progress[service].open_roots for service in services)


def _accepts_work(simulation: ControlPlane, service: str, node: int, route: dict[int, int]) -> bool:
    """Return whether an update that reaches `node` can still enter this round. `route` has links yet to be made."""
    if not simulation.is_synchronous:
        return True
    topology = simulation.topology
    parent = route.get(node, topology.parents.get(node, NO_NODE))
    aggregator = simulation.aggregators.get((service, node))
    job = simulation.jobs_by_node.get((service, node))
    if aggregator and (job or aggregator.is_root):
        is_last = aggregator.inner_round >= getattr(simulation.scenario.tiers, aggregator.tier).rounds
        is_closing = is_last and (aggregator.aggregation_id != NO_ID or not aggregator.is_open)
        return not is_closing and not aggregator.is_detached
    above = simulation.aggregators.get((service, topology.find_aggregator(node)))
    if parent == NO_NODE or (above and node in above.finished_children):
        return False
    return _accepts_work(simulation, service, parent, route)
