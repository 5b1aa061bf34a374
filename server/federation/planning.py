"""A planning instant: observe the world, select learners, plan routes, and attach the nodes."""

from dataclasses import dataclass

import numpy as np

from ...hierarchy.forest import NOBODY
from ...hierarchy.protocol.node_ids import NO_NODE
from .handover import add_cluster, attach_nodes, dissolve_cluster, lose_departed_jobs, reroute_jobs, strand_job
from .jobs import DOWNLOADING, NO_ID, WAITING
from .lifecycle import assign_job, has_work
from .round_context import RoundContext
from .selection import select_vehicles
from .senders import build_senders
from .state import ControlPlane


@dataclass(frozen=True)
class PlannedRoutes:
    parents: dict[int, int]
    refusals: dict[int, int]
    """For a node with no parent, the site whose cap turned it away."""


def update_routes(simulation: ControlPlane, unavailable: set[int]) -> PlannedRoutes:
    """Plan for the present moment without the `unavailable` nodes, and move every node to its planned parent."""
    lose_departed_jobs(simulation)
    previous = simulation.context
    context = simulation.begin_epoch(previous.observe_next(simulation.network.time_s, unavailable))
    simulation.topology.unavailable = set(unavailable)
    _release_nodes(simulation, previous, context)
    for name, service in simulation.services.items():
        progress = simulation.progress[name]
        progress.selected = select_vehicles(service, context, progress.round + 1)
    routes = _plan_routes(simulation, context)
    _apply_routes(simulation, context, routes.parents)
    return routes


def _release_nodes(simulation: ControlPlane, previous: RoundContext, context: RoundContext) -> None:
    """Free the state of dissolved clusters and of vehicles past their last sample, and forget lost payloads."""
    nodes, last_sample_s = simulation.nodes, context.world.mobility.last_sample_s
    departed = np.flatnonzero((previous.time_s < last_sample_s) & (last_sample_s <= context.time_s)).tolist()
    clusters = {*map(nodes.get_cluster_node, previous.heads), *simulation.topology.clusters}
    dissolved = clusters.difference(map(nodes.get_cluster_node, context.heads))
    simulation.data_plane.release_nodes(departed + sorted(dissolved))
    for endpoint in (*departed, *map(nodes.get_endpoint, simulation.topology.unavailable)):
        simulation.cpu_free_s.pop(endpoint, None)
        for progress in simulation.progress.values():
            progress.stored_models.pop(endpoint, None)


def _plan_routes(simulation: ControlPlane, context: RoundContext) -> PlannedRoutes:
    """Plan one forest for the selected learners of all services."""
    nodes, snapshot, sites = simulation.nodes, context.snapshot, context.sites
    senders, rows = build_senders(simulation, context)
    bits = sum(8 * service.upload_bytes for service in simulation.services.values())
    forest = context.router.build_forest(senders, sites, bits, context.round)
    parents, sender_nodes = {}, senders.ids.tolist()
    if context.has_clusters:
        heads = snapshot.ids[context.clusters.head[rows]].tolist()
        parents = dict(zip(snapshot.ids[rows].tolist(), map(nodes.get_cluster_node, heads), strict=True))
        sender_nodes = [nodes.get_cluster_node(head) for head in sender_nodes]
    site_nodes = [nodes.get_site_node(site_id) for site_id in sites.ids.tolist()]
    children = sender_nodes + site_nodes
    planned = np.concatenate([forest.vehicle, np.where(forest.active, forest.site, NOBODY)]).tolist()
    refused = np.concatenate([forest.vehicle_refused_by, forest.site_refused_by]).tolist()
    parents |= {child: site_nodes[row] for child, row in zip(children, planned, strict=True) if row != NOBODY}
    return PlannedRoutes(
        parents, {child: site_nodes[row] for child, row in zip(children, refused, strict=True) if row != NOBODY}
    )


def _apply_routes(simulation: ControlPlane, context: RoundContext, planned: dict[int, int]) -> None:
    """Attach nodes as planned. Jobs in progress continue: a link in use stays, and so does one that has work."""
    topology, nodes = simulation.topology, simulation.nodes
    previous = dict(topology.parents)
    in_transfer = {child for transfer in simulation.transfers.values() for child, _, _ in transfer.receivers.values()}
    simulation.events.remove_kinds(("link-end", "head-departure"))
    for child in previous.keys() - in_transfer:
        topology.detach(child)

    created_rounds = {nodes.get_cluster_node(head): created for head, created in context.heads.items()}
    for cluster in [node for node, created in topology.clusters.items() if created_rounds.get(node) != created]:
        for job in [job for job in simulation.jobs.values() if job.aggregator == cluster and job.transfer == NO_ID]:
            assign_job(simulation, job, NO_NODE)
        dissolve_cluster(simulation, cluster, "its cluster was dissolved")
    for cluster in dict.fromkeys([*topology.clusters, *filter(nodes.is_cluster, planned.values())]):
        add_cluster(simulation, cluster, created_rounds[cluster])

    def attach_if_possible(child: int, parent: int) -> None:
        exists = all(node in topology.clusters or not nodes.is_cluster(node) for node in (child, parent))
        if exists and child not in topology.parents and topology.has_capacity(parent):
            topology.attach(child, parent, simulation.create_id())

    for child, parent in planned.items():
        attach_if_possible(child, parent)
    if not simulation.is_synchronous:
        holders = {job.holder for job in simulation.jobs.values()}
        for child, parent in sorted(previous.items()):  # from the ground up
            is_aggregator = not nodes.is_vehicle(child)
            is_needed = child in holders or child in topology.children
            is_needed |= is_aggregator and any(has_work(simulation, name, child) for name in simulation.services)
            if is_needed and topology.unavailable.isdisjoint((child, parent)):
                attach_if_possible(child, parent)
    topology.planned_parents = planned
    attach_nodes(simulation, dict(topology.parents))
    _continue_jobs(simulation, previous)


def _continue_jobs(simulation: ControlPlane, previous_parents: dict[int, int]) -> None:
    topology = simulation.topology
    for job in list(simulation.jobs.values()):
        if job.id not in simulation.jobs:
            continue
        aggregator = topology.find_aggregator(job.holder)
        if aggregator == NO_NODE:
            if job.aggregator != NO_NODE or job.phase in (WAITING, DOWNLOADING):
                strand_job(simulation, job, "out-of-range", previous_parents.get(job.holder, NO_NODE))
        elif topology.parents[job.holder] != previous_parents.get(job.holder):
            topology.link_ready_s[job.holder] = simulation.network.time_s + simulation.scenario.links.handover_s
            reroute_jobs(simulation, [job])
        elif aggregator != job.aggregator:
            reroute_jobs(simulation, [job], is_handover=False)
