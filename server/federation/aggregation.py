"""An aggregator's calls to its strategy: sending out a model, aggregating what came back, and reporting it."""

from ...hierarchy.protocol.node_ids import NO_NODE
from ...hierarchy.protocol.operations import (
    AggregateOperation,
    AggregationInput,
    ConfigureOperation,
    Failure,
    ReportOperation,
)
from .jobs import DOWNLOADING, NO_ID, UPLOADING, WAITING, Aggregator, NodeJob
from .lifecycle import close_aggregator, discard_job, fail_job, finish_job, settle_updates
from .state import ControlPlane
from .transfers import route_job


def serve_children(simulation: ControlPlane, service: str, node: int) -> None:
    """Start the downloads of the jobs that wait for this aggregator's model, if the strategy samples them."""
    aggregator = simulation.aggregators.get((service, node))
    if not aggregator or not aggregator.is_open or aggregator.aggregation_id != NO_ID:
        return
    waiting = _filter_waiting(simulation, aggregator, aggregator.waiting)
    aggregator.waiting = []
    if waiting and not aggregator.messages:
        # A barrier's sampling covers the whole round, and so also the jobs that `concurrency` holds back.
        is_whole_round = aggregator.trigger != "buffer"
        candidates = (
            _filter_waiting(simulation, aggregator, list(aggregator.outstanding)) if is_whole_round else waiting
        )
        if not _configure_messages(simulation, aggregator, [job.node for job in candidates]):
            return
        for job in candidates:
            if job.node not in aggregator.messages and not job.is_sampled:
                discard_job(simulation, job)
    for job in waiting:
        if job.id in simulation.jobs:
            _start_download(simulation, aggregator, job)


def aggregate_batch(simulation: ControlPlane, aggregator: Aggregator) -> bool:
    """Run the strategy on `aggregator.batch`. Returns False if its host failed, which closes the aggregator."""
    jobs, service = aggregator.batch, simulation.services[aggregator.service]
    progress = simulation.progress[aggregator.service]
    aggregator.aggregation_id = NO_ID
    if not jobs:
        return True
    if not aggregator.messages and not _configure_messages(simulation, aggregator, [job.node for job in jobs]):
        return False
    jobs.sort(key=lambda job: job.node)
    operation = AggregateOperation(
        aggregator=simulation.get_key(aggregator.service, aggregator.node),
        message_type="train",
        server_round=progress.round + 1,
        step=aggregator.step,
        model=aggregator.model,
        inputs=[_build_input(simulation, aggregator, job) for job in jobs],
        output=simulation.data_plane.allocate_handles(),
        has_progress=bool(aggregator.updates),
    )
    (result,) = simulation.data_plane.execute(operation)
    if isinstance(result, Failure):
        fail_aggregator(simulation, aggregator, result)
        return False
    aggregator.batch = []
    aggregator.model = operation.output
    aggregator.messages = {}
    simulation.notes.update(result.notes)
    seconds, power_w = simulation.get_aggregation_cost(aggregator.node, len(jobs))
    progress.log.aggregations.append((aggregator.tier, result.child_count, seconds * power_w))
    for job in jobs:
        if rejection := result.rejections.get(job.result):
            settle_updates(simulation, job.service, job.updates, rejection.outcome, rejection.reason)
            continue
        service.last_reception_round[job.node] = progress.round + 1
        for update in job.updates:
            update.staleness = max(update.staleness or 0, get_staleness(aggregator, job))
        aggregator.updates += job.updates
    return True


def report_progress(simulation: ControlPlane, aggregator: Aggregator, job: NodeJob) -> None:
    """Upload the aggregator's model as the result of its `job`. With no update in it, nothing is sent."""
    job.radio_s = aggregator.radio_s
    if not aggregator.updates:
        finish_job(simulation, job)
        return
    job.result = simulation.data_plane.allocate_handles()
    last_reports = simulation.progress[job.service].last_reports
    operation = ReportOperation(
        node=job.node,
        model=aggregator.model,
        message=job.message,
        output=job.result,
        service=job.service,
        step=job.step,
        is_previous_lost=job.node not in last_reports,
    )
    last_reports[job.node] = job.result
    aggregator.updates[0].reports.append((job.node, job.result))
    (size_bytes,) = simulation.data_plane.execute(operation)
    if isinstance(size_bytes, Failure):
        fail_aggregator(simulation, aggregator, size_bytes)
        return
    job.result_bytes = simulation.services[job.service].scale_bytes(size_bytes)
    job.updates, aggregator.updates = aggregator.updates, []
    job.phase = UPLOADING
    aggregator.reported_model = aggregator.model
    route_job(simulation, job)


def get_staleness(aggregator: Aggregator, job: NodeJob) -> int:
    """Return by how many of the root's versions the base of `job` is older than the aggregator's model."""
    return max(aggregator.version - job.base_version, 0)


def fail_aggregator(simulation: ControlPlane, aggregator: Aggregator, failure: Failure) -> None:
    """Close an aggregator whose host failed. No handover leads to it until the next plan."""
    simulation.topology.unavailable.add(aggregator.node)
    simulation.progress[aggregator.service].stored_models.pop(simulation.nodes.get_endpoint(aggregator.node), None)
    if job := simulation.jobs_by_node.get((aggregator.service, aggregator.node)):
        fail_job(simulation, job, failure.outcome, failure.reason)
    close_aggregator(simulation, aggregator, failure.outcome, failure.reason)


def _filter_waiting(simulation: ControlPlane, aggregator: Aggregator, job_ids: list[int]) -> list[NodeJob]:
    jobs = (simulation.jobs[job_id] for job_id in dict.fromkeys(job_ids) if job_id in aggregator.outstanding)
    return [job for job in jobs if job.phase == WAITING]


def _configure_messages(simulation: ControlPlane, aggregator: Aggregator, children: list[int]) -> bool:
    children = sorted(set(children))
    (result,) = simulation.data_plane.execute(
        ConfigureOperation(
            aggregator=simulation.get_key(aggregator.service, aggregator.node),
            message_type="train",
            server_round=simulation.progress[aggregator.service].round + 1,
            step=aggregator.step,
            model=aggregator.model,
            children=children,
            first_output=simulation.data_plane.allocate_handles(len(children) + 1),
            config=dict(simulation.services[aggregator.service].settings.config) if aggregator.is_root else None,
        )
    )
    if isinstance(result, Failure):
        fail_aggregator(simulation, aggregator, result)
        return False
    aggregator.messages = result
    return True


def _start_download(simulation: ControlPlane, aggregator: Aggregator, job: NodeJob) -> None:
    progress = simulation.progress[job.service]
    job.message, size_bytes = aggregator.messages.get(job.node) or aggregator.messages[NO_NODE]
    job.message_bytes = simulation.services[job.service].scale_bytes(size_bytes)
    job.base_model = aggregator.model
    job.base_version = aggregator.version
    job.step = aggregator.step if aggregator.trigger == "all" else f"{progress.round + 1}.{job.id}"
    job.origin = aggregator.origin
    job.radio_s = max(job.radio_s, aggregator.radio_s) if aggregator.trigger == "all" else 0.0
    job.is_sampled = True
    job.phase = DOWNLOADING
    for update in job.updates:
        update.step, update.base_version = job.step, job.base_version
        if update.download_s is None:
            update.download_s = simulation.network.time_s
            progress.log.started_count += 1
    route_job(simulation, job)


def _build_input(simulation: ControlPlane, aggregator: Aggregator, job: NodeJob) -> AggregationInput:
    last_round = int(simulation.services[job.service].last_reception_round[job.node])
    link = {
        "id": job.node,
        "name": simulation.topology.get_name(job.node),
        "tier": simulation.topology.get_tier(job.node),
        **job.link,
        "updates": len(job.updates),
        "learners": len(simulation.services[job.service].learners),
        "rounds_since_heard": simulation.progress[job.service].round + 1 - last_round,
        "staleness": get_staleness(aggregator, job),
    }
    return AggregationInput(
        node=job.node, handle=job.result, link=link, has_other_base=job.base_model != aggregator.model
    )
