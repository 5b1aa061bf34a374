"""Creating jobs, assigning them to aggregators, and ending them."""

from collections.abc import Iterable

from ...hierarchy.protocol.node_ids import NO_NODE
from ...hierarchy.protocol.operations import NO_HANDLE
from .jobs import DOWNLOADING, NO_ID, WAITING, Aggregator, NodeJob, TransferRecord, UpdateRecord
from .state import ControlPlane


def has_work(simulation: ControlPlane, service: str, node: int) -> bool:
    """Return whether `node` is a selected learner, or has one or an update below it."""
    if simulation.nodes.is_vehicle(node):
        return node in simulation.progress[service].selected
    aggregator = simulation.aggregators.get((service, node))
    if aggregator and (aggregator.outstanding or aggregator.inbox or aggregator.updates):
        return True
    return any(has_work(simulation, service, child) for child in simulation.topology.children.get(node, ()))


def start_children(simulation: ControlPlane, aggregator: Aggregator, children: Iterable[int] | None = None) -> None:
    """Create a job for each of `children` (by default, all) that is idle and has work."""
    service = aggregator.service
    for child in simulation.topology.iterate_clients(aggregator.node) if children is None else children:
        is_idle = (service, child) not in simulation.jobs_by_node and child not in aggregator.finished_children
        if is_idle and has_work(simulation, service, child):
            create_job(simulation, aggregator, child)


def create_job(simulation: ControlPlane, aggregator: Aggregator, node: int, is_on_demand: bool = False) -> None:
    """Create the job of `node`, and those of a synchronous subtree below it, which wait for the model.

    `is_on_demand` marks an aggregator that a handover needs: no sampling applies, and it aggregates once.
    """
    nodes, service = simulation.nodes, aggregator.service
    progress = simulation.progress[service]
    job = NodeJob(
        id=simulation.create_id(),
        service=service,
        node=node,
        holder=node,
        is_detached=aggregator.is_detached,
        is_sampled=is_on_demand,
    )
    simulation.jobs[job.id] = simulation.jobs_by_node[service, node] = job
    if not nodes.is_site(node):
        job.departure_s = simulation.network.get_departure_s(nodes.get_endpoint(node))
        progress.mobile_job_count += not job.is_detached
    if nodes.is_vehicle(node):
        job.updates.append(UpdateRecord(vehicle=node))
        progress.admission_queue.append(job.id)
        assign_job(simulation, job, aggregator.node)
        return
    job.is_admitted = True
    assign_job(simulation, job, aggregator.node)
    child = simulation.get_aggregator(service, node)
    child.is_root = False
    child.is_detached = aggregator.is_detached
    if child.trigger == "all":
        child.inner_round = getattr(simulation.scenario.tiers, child.tier).rounds - 1 if is_on_demand else 0
        child.finished_children.clear()
        child.siblings_are_done = False
        if not is_on_demand:
            start_children(simulation, child)


def admit_jobs(simulation: ControlPlane, service: str) -> None:
    """Let queued vehicles start, first in, first out, while `concurrency` allows.

    Under a limit, a job whose aggregator has no model is skipped: it could hold its slot forever.
    """
    progress, limit = simulation.progress[service], simulation.services[service].settings.concurrency
    queue, index = progress.admission_queue, 0
    while index < len(queue) and (limit is None or progress.slot_count < limit):
        job = simulation.jobs.get(queue[index])
        if job and limit is not None and not _has_model(simulation, job):
            index += 1
            continue
        del queue[index]
        if job:
            job.is_admitted = job.has_slot = True
            progress.slot_count += 1
            _request_message(simulation, job)


def release_slot(simulation: ControlPlane, job: NodeJob) -> None:
    if job.has_slot:
        job.has_slot = False
        simulation.progress[job.service].slot_count -= 1
        admit_jobs(simulation, job.service)


def assign_job(simulation: ControlPlane, job: NodeJob, node: int) -> None:
    """Make `node` the aggregator that expects `job`. An unfinished download starts again, from that node."""
    if node == job.aggregator:
        return
    if previous := simulation.aggregators.get((job.service, job.aggregator)):
        del previous.outstanding[job.id]
        if not previous.outstanding:
            previous.radio_s = job.radio_s
            simulation.schedule("check", job.service, previous.node)
    job.aggregator = node
    if node == NO_NODE:
        return
    aggregator = simulation.get_aggregator(job.service, node)
    aggregator.outstanding[job.id] = None
    job.is_asynchronous = aggregator.trigger != "all"
    if job.phase == DOWNLOADING:
        job.phase = WAITING
        abandon_transfer(simulation, job, "out-of-range")
    if not job.is_admitted:
        admit_jobs(simulation, job.service)
    elif job.phase == WAITING:
        _request_message(simulation, job)


def abandon_transfer(simulation: ControlPlane, job: NodeJob, outcome: str) -> None:
    """Stop waiting for the job's transfer, which then ends with `outcome` unless another job needs it."""
    if job.transfer in simulation.transfers:
        simulation.schedule("cancel", job.transfer, outcome)
    job.transfer = NO_ID


def activate_aggregator(simulation: ControlPlane, aggregator: Aggregator) -> None:
    """Give an aggregator that has just gained a child a job under its own parent, if it has none."""
    if aggregator.is_root or (aggregator.service, aggregator.node) in simulation.jobs_by_node:
        return
    if (parent_node := simulation.topology.find_aggregator(aggregator.node)) != NO_NODE:
        parent = simulation.get_aggregator(aggregator.service, parent_node)
        if aggregator.node not in parent.finished_children:
            create_job(simulation, parent, aggregator.node, is_on_demand=True)
            activate_aggregator(simulation, parent)


def finish_job(simulation: ControlPlane, job: NodeJob) -> None:
    """Remove `job` from every table, whatever became of its result."""
    del simulation.jobs[job.id], simulation.jobs_by_node[job.service, job.node]
    aggregator = simulation.aggregators.get((job.service, job.aggregator))
    if aggregator and aggregator.trigger != "buffer":
        aggregator.finished_children.add(job.node)
    assign_job(simulation, job, NO_NODE)
    release_slot(simulation, job)
    if simulation.nodes.is_site(job.node) or job.is_detached:
        return
    progress = simulation.progress[job.service]
    progress.mobile_job_count -= 1
    if simulation.siblings_wait and not progress.mobile_job_count:
        simulation.schedule("siblings-done", job.service, job.radio_s)


def discard_job(simulation: ControlPlane, job: NodeJob) -> None:
    """End a job that never started, and those that wait below it. They leave no row."""
    if aggregator := simulation.aggregators.get((job.service, job.aggregator)):
        aggregator.finished_children.add(job.node)
    finish_job(simulation, job)
    child = simulation.aggregators.get((job.service, job.node))
    if child and child.trigger == "all":
        for below in [simulation.jobs[job_id] for job_id in child.outstanding]:
            if below.is_sampled:
                lose_job(simulation, below, "refused", "the strategy did not sample its aggregator")
            else:
                discard_job(simulation, below)


def lose_job(simulation: ControlPlane, job: NodeJob, outcome: str, reason: str = "") -> None:
    """End `job` without a result. A synchronous aggregator loses all that it holds and expects with it."""
    if job.id not in simulation.jobs:
        return
    if job.phase == WAITING and job.is_asynchronous and not job.is_sampled:
        discard_job(simulation, job)
        return
    abandon_transfer(simulation, job, outcome)
    finish_job(simulation, job)
    settle_updates(simulation, job.service, job.updates, outcome, reason)
    child = simulation.aggregators.get((job.service, job.node))
    if child and child.trigger == "all":
        close_aggregator(simulation, child, outcome, reason)
    elif simulation.nodes.is_vehicle(job.node) and job.is_asynchronous:
        simulation.schedule("restart", job.service, job.node)


def close_aggregator(simulation: ControlPlane, aggregator: Aggregator, outcome: str, reason: str) -> None:
    """Stop `aggregator`, and lose the updates that it holds and the jobs that it expects."""
    held = [update for job in (*aggregator.batch, *aggregator.inbox) for update in job.updates]
    settle_updates(simulation, aggregator.service, aggregator.updates + held, outcome, reason)
    aggregator.inbox, aggregator.batch, aggregator.updates = [], [], []
    aggregator.is_open = False
    aggregator.aggregation_id = aggregator.timer_id = NO_ID
    aggregator.model = aggregator.reported_model = NO_HANDLE
    aggregator.messages = {}
    for job in [simulation.jobs[job_id] for job_id in aggregator.outstanding]:
        lose_job(simulation, job, outcome, reason)
    if aggregator.node in (progress := simulation.progress[aggregator.service]).open_roots:
        progress.open_roots.remove(aggregator.node)
        progress.log.end_s = simulation.network.time_s
        simulation.schedule("barrier")


def settle_updates(
    simulation: ControlPlane, service: str, updates: list[UpdateRecord], outcome: str, reason: str = ""
) -> None:
    """Give `updates` their final outcome, in the service's current round."""
    progress = simulation.progress[service]
    for update in updates:
        update.outcome = outcome
        update.reason = reason
        if update.start_s is not None and update.start_s == progress.last_training_s.get(update.vehicle):
            simulation.services[service].last_outcomes[update.vehicle] = outcome
        for node, handle in update.reports:
            if outcome not in ("delivered", "pending") and progress.last_reports.get(node) == handle:
                del progress.last_reports[node]
    progress.log.updates += updates


def record_unsent_upload(
    simulation: ControlPlane, service: str, source: int, target: int, step: str, outcome: str, reason: str = ""
) -> None:
    """Add a row of zero length to `transfers.csv`, for an upload that could not begin."""
    time_s = simulation.network.time_s
    simulation.progress[service].log.transfers.append(
        TransferRecord(
            source=source,
            target=target,
            is_upload=True,
            step=step,
            version=None,
            start_s=time_s,
            end_s=time_s,
            outcome=outcome,
            reason=reason,
        )
    )


def fail_job(simulation: ControlPlane, job: NodeJob, outcome: str, reason: str = "", parent: int | None = None) -> None:
    """Lose `job` before its upload to `parent` (by default, its present one), and record that hop as lost."""
    if job.phase != WAITING or job.is_sampled or not job.is_asynchronous:
        target = simulation.topology.parents.get(job.holder, NO_NODE) if parent is None else parent
        step = job.step or str(simulation.progress[job.service].round + 1)
        record_unsent_upload(simulation, job.service, job.holder, target, step, outcome, reason)
    lose_job(simulation, job, outcome, reason)


def _has_model(simulation: ControlPlane, job: NodeJob) -> bool:
    aggregator = simulation.aggregators.get((job.service, job.aggregator))
    return aggregator is not None and aggregator.is_open


def _request_message(simulation: ControlPlane, job: NodeJob) -> None:
    if aggregator := simulation.aggregators.get((job.service, job.aggregator)):
        if not aggregator.waiting:
            simulation.schedule("serve", job.service, aggregator.node)
        aggregator.waiting.append(job.id)
