"""When an aggregator runs its strategy, and when its children start again.

| trigger | it aggregates | an idle child starts again |
| --- | --- | --- |
| "all" | when no update is outstanding | with the next round |
| "deadline" | every `deadline_s` | at that moment |
| "buffer" | on every `buffer_size` arrivals | at once |
"""

from ...hierarchy.protocol.node_ids import NO_NODE
from ...hierarchy.protocol.operations import RebaseOperation
from .aggregation import aggregate_batch, get_staleness, report_progress
from .jobs import NO_ID, WORKING, Aggregator, NodeJob
from .lifecycle import activate_aggregator, admit_jobs, finish_job, settle_updates, start_children
from .state import ControlPlane


def open_aggregator(simulation: ControlPlane, aggregator: Aggregator, model: int, version: int, step: str) -> None:
    """Let `aggregator` serve and aggregate on the payload `model`, which derives from the root's `version`."""
    aggregator.model = model
    aggregator.version = version
    aggregator.base_step = step
    aggregator.is_open = True
    admit_jobs(simulation, aggregator.service)
    if aggregator.trigger == "deadline":
        _start_timer(simulation, aggregator)
    if aggregator.trigger != "all":
        start_children(simulation, aggregator)
    _begin_step(simulation, aggregator)


def handle_download(simulation: ControlPlane, job_id: int) -> None:
    """An aggregator has its parent's model. It keeps its unreported progress as a difference on top of it."""
    if not (job := simulation.jobs.get(job_id)):
        return
    aggregator, model = simulation.get_aggregator(job.service, job.node), job.message
    if aggregator.trigger != "all" and aggregator.model != aggregator.reported_model:
        model = simulation.data_plane.allocate_handles()
        simulation.data_plane.queue(
            RebaseOperation(
                node=job.node,
                message=job.message,
                model=aggregator.model,
                reported_model=aggregator.reported_model,
                output=model,
            )
        )
    aggregator.reported_model = job.message
    aggregator.origin = job.origin
    aggregator.radio_s = job.radio_s
    open_aggregator(simulation, aggregator, model, job.base_version, job.step)


def handle_upload(simulation: ControlPlane, job_id: int) -> None:
    """A job's result has reached an aggregator."""
    if not (job := simulation.jobs.get(job_id)):
        return
    aggregator = simulation.get_aggregator(job.service, job.holder)
    finish_job(simulation, job)
    for update in job.updates:
        if update.delivered_s is None:
            update.delivered_s, update.aggregator = simulation.network.time_s, aggregator.node
    aggregator.inbox.append(job)
    if aggregator.is_root:
        simulation.progress[job.service].last_arrival_s = simulation.network.time_s
    if aggregator.trigger == "buffer":
        simulation.schedule("check", job.service, aggregator.node)
        simulation.schedule("restart", job.service, job.node)
    elif aggregator.trigger == "deadline" and aggregator.is_open:
        _start_timer(simulation, aggregator)


def check_trigger(simulation: ControlPlane, service: str, node: int) -> None:
    """Begin an aggregation if the trigger "all" or "buffer" has fired."""
    aggregator = simulation.aggregators.get((service, node))
    if not aggregator or not aggregator.is_open or aggregator.aggregation_id != NO_ID:
        return
    if aggregator.trigger == "all":
        if simulation.siblings_wait and simulation.nodes.is_site(node) and not aggregator.is_detached:
            aggregator.siblings_are_done |= not simulation.progress[service].mobile_job_count
            if not aggregator.siblings_are_done:
                return
        if not aggregator.outstanding:
            _begin_aggregation(simulation, aggregator)
    elif aggregator.trigger == "buffer":
        buffer_size = simulation.get_tier_settings(aggregator).buffer_size
        _drop_stale_updates(simulation, aggregator)
        if len(aggregator.inbox) >= buffer_size:
            _begin_aggregation(simulation, aggregator, buffer_size)
        elif not aggregator.outstanding and not aggregator.is_root:
            simulation.schedule("idle", service, node)


def handle_idle_buffer(simulation: ControlPlane, service: str, node: int) -> None:
    """A buffer that no job could fill reports what it has aggregated, so that its parent does not wait for it."""
    aggregator = simulation.aggregators.get((service, node))
    is_idle = aggregator and not aggregator.outstanding and aggregator.aggregation_id == NO_ID
    if aggregator and is_idle and (job := _get_working_job(simulation, aggregator)):
        report_progress(simulation, aggregator, job)


def handle_siblings_done(simulation: ControlPlane, service: str, radio_s: float) -> None:
    """No vehicle can hand an update over any more, so the sites stop waiting for each other."""
    if simulation.progress[service].mobile_job_count:
        return
    for aggregator in simulation.aggregators.values():
        is_waiting_site = simulation.nodes.is_site(aggregator.node) and not aggregator.siblings_are_done
        if aggregator.service == service and is_waiting_site and not aggregator.is_detached:
            aggregator.siblings_are_done = True
            aggregator.radio_s = radio_s
            simulation.schedule("check", service, aggregator.node)
    simulation.schedule("barrier")


def handle_deadline(simulation: ControlPlane, service: str, node: int, timer_id: int) -> None:
    aggregator = simulation.aggregators.get((service, node))
    if not aggregator or aggregator.timer_id != timer_id:
        return
    aggregator.timer_id = NO_ID
    if aggregator.is_root or aggregator.outstanding or aggregator.inbox or (service, node) in simulation.jobs_by_node:
        _start_timer(simulation, aggregator)
        if aggregator.aggregation_id == NO_ID:
            _begin_aggregation(simulation, aggregator)


def finish_aggregation(simulation: ControlPlane, service: str, node: int, aggregation_id: int) -> None:
    """Run the strategy, and then begin the next inner round, report to the parent, or complete the root's round."""
    aggregator = simulation.aggregators.get((service, node))
    if not aggregator or aggregator.aggregation_id != aggregation_id or not aggregate_batch(simulation, aggregator):
        return
    is_last = aggregator.inner_round >= simulation.get_tier_settings(aggregator).rounds
    job = _get_working_job(simulation, aggregator)
    if aggregator.trigger == "all" and is_last:
        aggregator.is_open = False
    else:
        idle_children = sorted(aggregator.finished_children) if aggregator.trigger == "buffer" else None
        aggregator.finished_children.clear()
        aggregator.siblings_are_done = False
        aggregator.origin = node
        if aggregator.trigger == "all":
            start_children(simulation, aggregator)
        elif aggregator.trigger == "buffer" or not job or job.is_asynchronous:
            # A deadline that reports to a synchronous parent waits for its model, or every update would be stale.
            simulation.schedule("restart-children", service, node, idle_children)
        _begin_step(simulation, aggregator)
    if aggregator.trigger == "all" and not is_last:
        return
    if aggregator.is_root:
        simulation.schedule("root-aggregated", service, node)
    elif job:
        report_progress(simulation, aggregator, job)
    elif aggregator.updates:
        activate_aggregator(simulation, aggregator)


def restart_children(simulation: ControlPlane, service: str, node: int, children: list[int] | None) -> None:
    """After an asynchronous aggregation, start those of `children` (by default, all) that are still attached."""
    if aggregator := simulation.aggregators.get((service, node)):
        find_aggregator = simulation.topology.find_aggregator
        start_children(
            simulation, aggregator, children and [child for child in children if find_aggregator(child) == node]
        )


def restart_node(simulation: ControlPlane, service: str, node: int) -> None:
    """Start an idle `node`, and any idle ancestor, wherever the aggregator above has the trigger "buffer"."""
    topology = simulation.topology
    while (parent := topology.find_aggregator(node)) != NO_NODE:
        if (aggregator := simulation.get_aggregator(service, parent)).trigger == "buffer":
            start_children(
                simulation, aggregator, list(topology.iterate_clients(node)) if topology.is_relay(node) else [node]
            )
        node = parent


def _begin_step(simulation: ControlPlane, aggregator: Aggregator) -> None:
    """Name the step, which keys its random numbers, and have the strategy sample again."""
    aggregator.inner_round += 1
    if aggregator.trigger != "all":
        aggregator.step = f"{aggregator.tier}{aggregator.inner_round}"
    elif simulation.get_tier_settings(aggregator).rounds > 1:
        aggregator.step = f"{aggregator.base_step}.{aggregator.tier}{aggregator.inner_round}"
    else:
        aggregator.step = aggregator.base_step
    aggregator.messages = {}
    simulation.schedule("serve", aggregator.service, aggregator.node)
    simulation.schedule("check", aggregator.service, aggregator.node)


def _begin_aggregation(simulation: ControlPlane, aggregator: Aggregator, max_count: int | None = None) -> None:
    _drop_stale_updates(simulation, aggregator)
    aggregator.batch = aggregator.inbox[:max_count]
    del aggregator.inbox[:max_count]
    aggregator.aggregation_id = simulation.create_id()
    if aggregator.trigger != "all":
        aggregator.radio_s = aggregator.batch[-1].radio_s if aggregator.batch else 0.0
    seconds, _ = simulation.get_aggregation_cost(aggregator.node, len(aggregator.batch))
    time_s = simulation.network.time_s + seconds
    simulation.schedule("aggregated", aggregator.service, aggregator.node, aggregator.aggregation_id, time_s=time_s)


def _drop_stale_updates(simulation: ControlPlane, aggregator: Aggregator) -> None:
    max_staleness = simulation.get_tier_settings(aggregator).max_staleness
    for job in [job for job in aggregator.inbox if get_staleness(aggregator, job) > max_staleness]:
        aggregator.inbox.remove(job)
        for update in job.updates:
            update.staleness = get_staleness(aggregator, job)
        settle_updates(simulation, job.service, job.updates, "stale")


def _start_timer(simulation: ControlPlane, aggregator: Aggregator) -> None:
    if aggregator.timer_id == NO_ID:
        aggregator.timer_id = simulation.create_id()
        time_s = simulation.network.time_s + simulation.get_tier_settings(aggregator).deadline_s
        simulation.schedule("deadline", aggregator.service, aggregator.node, aggregator.timer_id, time_s=time_s)


def _get_working_job(simulation: ControlPlane, aggregator: Aggregator) -> NodeJob | None:
    """Return the aggregator's own job, if its parent's model has arrived and it has not reported on it."""
    job = simulation.jobs_by_node.get((aggregator.service, aggregator.node))
    return job if job and job.phase == WORKING and job.holder == job.node else None
