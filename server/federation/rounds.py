"""A round at the roots: how it begins, and when it ends."""

from ...hierarchy.protocol.node_ids import NO_NODE
from ...hierarchy.protocol.operations import StoreOperation
from .aggregation import aggregate_batch
from .jobs import Aggregator, UpdateRecord
from .lifecycle import close_aggregator, lose_job, record_unsent_upload, settle_updates, start_children
from .planning import PlannedRoutes, update_routes
from .results import finish_round
from .state import ControlPlane
from .transfers import cancel_transfer
from .triggers import open_aggregator

NO_ROUTE = "its aggregator had no route to the root"


def handle_plan(simulation: ControlPlane) -> None:
    """Plan the routes. Under a barrier this begins a round; otherwise it recurs every `routing.interval_s`."""
    routes = update_routes(simulation, simulation.data_plane.get_unavailable_nodes())
    topology = simulation.topology
    simulation.is_round_open = True
    for name, service in simulation.services.items():
        if simulation.has_barrier:
            _begin_round(simulation, name, routes)
        else:
            service.check_failures(len(simulation.progress[name].selected), simulation.progress[name].round + 1)
            if not simulation.get_aggregator(name, topology.root).is_open:
                _open_root(simulation, simulation.get_aggregator(name, topology.root))
        if not simulation.is_synchronous:
            for aggregator in simulation.aggregators.values():
                if aggregator.service == name and aggregator.trigger == "buffer":
                    aggregator.finished_children.clear()
            for vehicle in simulation.progress[name].selected:
                job = simulation.jobs_by_node.get((name, vehicle))
                if vehicle in topology.parents and not (job and job.aggregator == topology.root):
                    simulation.schedule("restart", name, vehicle)
    if simulation.has_barrier:
        simulation.schedule("barrier")
    else:
        simulation.schedule("plan", time_s=simulation.network.time_s + simulation.scenario.routing.interval_s)


def handle_root_aggregation(simulation: ControlPlane, service: str, node: int) -> None:
    """A root has aggregated. Without a barrier, that ends the service's round."""
    if not (root := simulation.aggregators.get((service, node))):
        return
    progress = simulation.progress[service]
    _settle_root(simulation, root)
    if node in progress.open_roots or not simulation.has_barrier:
        progress.log.end_s = simulation.network.time_s
        progress.log.radio_s = root.radio_s
    if simulation.has_barrier:
        progress.open_roots.discard(node)
        simulation.schedule("barrier")
    else:
        finish_round(simulation, service)
        root.version = progress.version


def handle_barrier(simulation: ControlPlane) -> None:
    """End the round of every service, once none has a root at work. With no job at all, it lasts `work_s`."""
    progresses = simulation.progress.values()
    if not simulation.is_round_open or any(
        progress.open_roots or (simulation.siblings_wait and progress.mobile_job_count) for progress in progresses
    ):
        return
    if not any(progress.log.started_count or progress.log.root_models for progress in progresses):
        end_s = min(progress.log.start_s for progress in progresses) + simulation.scenario.work_s
        if simulation.network.time_s < end_s:
            for progress in progresses:
                progress.log.end_s = end_s
            simulation.schedule("barrier", time_s=end_s)
            return
    for root in [each for each in simulation.aggregators.values() if each.is_root and each.is_open]:
        _close_detached_root(simulation, root)
    if simulation.is_synchronous:
        for transfer_id in list(simulation.transfers):
            cancel_transfer(simulation, transfer_id, "out-of-range")
    for service in simulation.services:
        finish_round(simulation, service)
    simulation.is_round_open = False
    simulation.schedule("plan")


def _begin_round(simulation: ControlPlane, service: str, routes: PlannedRoutes) -> None:
    """Open every root that has a selected learner. A tree with no route to the common root never delays it."""
    topology, progress = simulation.topology, simulation.progress[service]
    step = str(progress.round + 1)
    learners: dict[int, list[int]] = {} if topology.root == NO_NODE else {topology.root: []}
    for vehicle in progress.selected if simulation.is_synchronous else ():
        learners.setdefault(topology.find_top_client(vehicle), []).append(vehicle)
    for aggregator in simulation.aggregators.values():
        if aggregator.service == service and simulation.is_synchronous:
            aggregator.is_root = aggregator.is_detached = False
            aggregator.finished_children.clear()
    roots = []
    for node, vehicles in learners.items():
        refused_by = routes.refusals.get(topology.find_root(node), NO_NODE)
        outcome, reason = ("out-of-range", "no site took it") if refused_by == NO_NODE else ("refused", "the cap")
        is_detached = topology.root not in (NO_NODE, node)
        is_alone = vehicles == [simulation.nodes.get_endpoint(node)]
        if is_detached or is_alone or refused_by != NO_NODE:
            record_unsent_upload(simulation, service, node, refused_by, step, outcome, reason)
        if is_alone:
            settle_updates(simulation, service, [UpdateRecord(vehicle=vehicles[0], step=step)], outcome, reason)
            continue
        roots.append(root := simulation.get_aggregator(service, node))
        root.is_detached = is_detached
        root.detached_outcome = outcome
        _open_root(simulation, root)
    attached = [root for root in roots if not root.is_detached and (root.outstanding or root.inbox)]
    progress.open_roots = {root.node for root in roots if not root.is_detached or not attached}


def _open_root(simulation: ControlPlane, root: Aggregator) -> None:
    """The common root starts from the global model, and any other from the last model that it saw."""
    service, progress = simulation.services[root.service], simulation.progress[root.service]
    model, version = progress.stored_models.get(simulation.nodes.get_endpoint(root.node), (None, 0))
    if model is None:
        model = simulation.data_plane.allocate_handles()
        weights = service.model if root.node == simulation.topology.root else service.initial_model
        simulation.data_plane.queue(
            StoreOperation(node=root.node, output=model, model=weights, buffers=service.buffers)
        )
    root.is_root = True
    root.inner_round = 0
    root.origin = root.node
    root.radio_s = 0.0
    root.siblings_are_done = False
    root.finished_children.clear()
    start_children(simulation, root)
    open_aggregator(simulation, root, model, version if root.is_detached else progress.version, str(progress.round + 1))


def _settle_root(simulation: ControlPlane, root: Aggregator) -> None:
    """Keep the root's model for its next round, and give the updates in it their outcome."""
    progress, endpoint = simulation.progress[root.service], simulation.nodes.get_endpoint(root.node)
    progress.stored_models[endpoint] = root.model, root.version
    updates, root.updates = root.updates, []
    if root.is_detached:
        settle_updates(simulation, root.service, updates, root.detached_outcome, NO_ROUTE)
    elif all(update.vehicle == endpoint for update in updates):
        settle_updates(simulation, root.service, updates, "out-of-range", "it was averaged with no other update")
    else:
        settle_updates(simulation, root.service, updates, "delivered")
        progress.log.root_models.append((root.node, root.model))


def _close_detached_root(simulation: ControlPlane, root: Aggregator) -> None:
    """At the barrier, a tree with no route to the common root aggregates what it has, and loses the rest."""
    for job in [simulation.jobs[job_id] for job_id in root.outstanding]:
        lose_job(simulation, job, root.detached_outcome, NO_ROUTE)
    root.batch += root.inbox
    root.inbox = []
    if aggregate_batch(simulation, root):
        _settle_root(simulation, root)
        close_aggregator(simulation, root, root.detached_outcome, NO_ROUTE)
