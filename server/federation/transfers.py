"""Moving a job's message down and its result up, one hop at a time."""

from math import inf

from ...hierarchy.protocol.node_ids import NO_NODE
from ...hierarchy.protocol.operations import TransferOperation
from ...sim.network.network import Reception
from .handover import attach_to_best_parent, disconnect_node, strand_job
from .jobs import DOWNLOADING, NO_ID, UPLOADING, WORKING, NodeJob, Transfer, TransferRecord
from .lifecycle import lose_job
from .state import ControlPlane

MAX_ATTEMPTS = 3
"""For one transfer, under the trigger "all"."""


def handle_route(simulation: ControlPlane, job_id: int) -> None:
    if job := simulation.jobs.get(job_id):
        route_job(simulation, job)


def route_job(simulation: ControlPlane, job: NodeJob) -> None:
    """Start the next hop of the download or upload of `job`, unless one is in progress."""
    if job.transfer != NO_ID or job.phase not in (DOWNLOADING, UPLOADING):
        return
    topology = simulation.topology
    if job.phase == UPLOADING:
        child, parent = job.holder, topology.parents.get(job.holder, NO_NODE)
    else:
        child, parent = _find_download_hop(simulation, job)
    if parent == NO_NODE:
        if not attach_to_best_parent(simulation, child):
            strand_job(simulation, job, "out-of-range")
    elif (ready_s := topology.link_ready_s.get(child, -inf)) > simulation.network.time_s:
        simulation.schedule("route", job.id, time_s=ready_s)
    elif job.phase == UPLOADING:
        _start_upload(simulation, job, parent)
    elif simulation.scenario.links.downlink == "root":
        if simulation.nodes.is_vehicle(child) and not topology.is_same_radio(child, job.origin):
            simulation.add_to_batch(job, "broadcast", job.service, job.origin, NO_ID)
        else:  # aggregators overhear the root at no cost
            _copy_payload(simulation, job.message, parent, child)
            _complete_download_hop(simulation, job, child)
    elif topology.is_same_radio(child, parent):
        _complete_download_hop(simulation, job, child)
    elif not _join_relay_download(simulation, job, child):
        simulation.add_to_batch(job, "broadcast", job.service, parent, job.message)


def start_broadcast(simulation: ControlPlane, service: str, sender: int, message: int) -> None:
    """Send `message` to every child that asked for it at this instant, in one transfer."""
    receivers: dict[int, tuple[int, int, int]] = {}
    job_ids: dict[int, list[int]] = {}
    jobs = []
    for job in simulation.take_batch("broadcast", service, sender, message):
        child, parent = _find_download_hop(simulation, job)
        is_current = message == NO_ID or (parent, job.message) == (sender, message)
        if job.phase == DOWNLOADING and job.transfer == NO_ID and is_current:
            endpoint = simulation.nodes.get_endpoint(child)
            receivers[endpoint] = child, parent, job.message
            job_ids.setdefault(endpoint, []).append(job.id)
            jobs.append(job)
    if jobs:
        transfer = Transfer(
            service=service,
            parent=sender,
            is_upload=False,
            size_bytes=max(job.message_bytes for job in jobs),
            step=jobs[0].step,
            version=jobs[0].base_version,
            start_s=simulation.network.time_s,
            receivers=receivers,
            job_ids=job_ids,
            is_broadcast=len(receivers) > 1,
        )
        _start_transfer(simulation, transfer, jobs)


def cancel_transfer(simulation: ControlPlane, transfer_id: int, outcome: str) -> None:
    """Stop a transfer, and record the part that was sent."""
    for reception in simulation.network.cancel_transfer(transfer_id, outcome):
        _record_reception(simulation, reception)


def cancel_unused_transfer(simulation: ControlPlane, transfer_id: int, outcome: str) -> None:
    if transfer := simulation.transfers.get(transfer_id):
        jobs = (simulation.jobs.get(job_id) for job_ids in transfer.job_ids.values() for job_id in job_ids)
        if not any(job and job.transfer == transfer_id for job in jobs):
            cancel_transfer(simulation, transfer_id, outcome)


def handle_reception(simulation: ControlPlane, reception: Reception) -> None:
    """Record the end of one child's part in a transfer, and continue, retry or lose the jobs that waited for it."""
    topology, transfer = simulation.topology, simulation.transfers[reception.transfer]
    child, parent, _ = transfer.receivers[reception.child]
    waiting = (simulation.jobs.get(job_id) for job_id in transfer.job_ids[reception.child])
    jobs = [job for job in waiting if job and job.transfer == reception.transfer]
    is_root_broadcast = not transfer.is_upload and simulation.scenario.links.downlink == "root"
    if reception.outcome != "delivered" and not is_root_broadcast and topology.parents.get(child) == parent:
        disconnect_node(simulation, child, reception.outcome)
    record = _record_reception(simulation, reception)
    for job in jobs:
        if job.id not in simulation.jobs or job.transfer != reception.transfer:
            continue
        job.transfer = NO_ID
        job.radio_s += record.end_s - record.start_s
        if reception.outcome != "delivered":
            job.attempt_count += 1
            has_parent = child in topology.parents
            may_carry = job.is_asynchronous and transfer.is_upload
            if may_carry and not has_parent:
                strand_job(simulation, job, reception.outcome, parent)
            elif has_parent and not is_root_broadcast and (job.is_asynchronous or job.attempt_count < MAX_ATTEMPTS):
                route_job(simulation, job)
            else:
                lose_job(simulation, job, reception.outcome)
        elif transfer.is_upload:
            job.link = {"rate_bps": record.rate_bps, "seconds": record.end_s - record.start_s, "joules": record.joules}
            _complete_upload_hop(simulation, job, parent)
        else:
            _complete_download_hop(simulation, job, child)


def _find_download_hop(simulation: ControlPlane, job: NodeJob) -> tuple[int, int]:
    """Return the highest child on the job's route that lacks its message, and that child's parent."""
    topology, child = simulation.topology, job.node
    if simulation.scenario.links.downlink == "root":
        return child, job.aggregator
    parent = topology.parents.get(child, NO_NODE)
    while topology.is_relay(parent) and job.message not in simulation.relay_messages.get(parent, ()):
        child, parent = parent, topology.parents.get(parent, NO_NODE)
    return child, parent


def _join_relay_download(simulation: ControlPlane, job: NodeJob, child: int) -> bool:
    """If the job's message is already on its way to the relay `child`, wait for that transfer."""
    job.transfer = simulation.relay_downloads.get((child, job.message), NO_ID)
    if job.transfer != NO_ID:
        simulation.transfers[job.transfer].job_ids[simulation.nodes.get_endpoint(child)].append(job.id)
    return job.transfer != NO_ID


def _start_upload(simulation: ControlPlane, job: NodeJob, parent: int) -> None:
    if simulation.topology.is_same_radio(job.holder, parent):
        job.link = {"rate_bps": inf, "seconds": 0.0, "joules": 0.0}
        _complete_upload_hop(simulation, job, parent)
        return
    endpoint = simulation.nodes.get_endpoint(job.holder)
    transfer = Transfer(
        service=job.service,
        parent=parent,
        is_upload=True,
        size_bytes=job.result_bytes,
        step=job.step,
        version=job.base_version,
        start_s=simulation.network.time_s,
        receivers={endpoint: (job.holder, parent, job.result)},
        job_ids={endpoint: [job.id]},
    )
    _start_transfer(simulation, transfer, [job])


def _start_transfer(simulation: ControlPlane, transfer: Transfer, jobs: list[NodeJob]) -> None:
    transfer_id = simulation.create_id()
    simulation.add_transfer(transfer_id, transfer)
    for job in jobs:
        job.transfer = transfer_id
    parent = simulation.nodes.get_endpoint(transfer.parent)
    bits = 8.0 * transfer.size_bytes
    simulation.network.start_transfer(transfer_id, parent, list(transfer.receivers), transfer.is_upload, bits)


def _complete_download_hop(simulation: ControlPlane, job: NodeJob, receiver: int) -> None:
    job.attempt_count = 0
    if receiver != job.node:
        simulation.relay_messages.setdefault(receiver, set()).add(job.message)
        route_job(simulation, job)
        return
    job.phase = WORKING
    if simulation.keeps_models(receiver):
        stored_models = simulation.progress[job.service].stored_models
        stored_models[simulation.nodes.get_endpoint(receiver)] = job.message, job.base_version
    if simulation.nodes.is_vehicle(receiver):
        simulation.add_to_batch(job, "train", job.service)
    else:
        simulation.schedule("downloaded", job.id)


def _complete_upload_hop(simulation: ControlPlane, job: NodeJob, receiver: int) -> None:
    job.link["sojourn_s"] = simulation.topology.sojourn_s.get(job.holder, inf)
    job.attempt_count = 0
    job.holder = receiver
    tier = simulation.topology.get_tier(receiver)
    for update in job.updates:
        update.last_tier = tier
    simulation.schedule("route" if simulation.topology.is_relay(receiver) else "uploaded", job.id)
    if not simulation.topology.is_relay(receiver):
        job.phase = WORKING


def _copy_payload(simulation: ControlPlane, handle: int, source: int, target: int) -> None:
    simulation.data_plane.queue_transfer(TransferOperation(handle=handle, source=source, target=target))


def _record_reception(simulation: ControlPlane, reception: Reception) -> TransferRecord:
    """Add the rows of `transfers.csv`, and have the engine move the payload.

    A broadcast has a row with its bytes and the sender's energy, and a row for each receiver with its own energy.
    """
    transfer = simulation.transfers[reception.transfer]
    child, parent, handle = transfer.receivers.pop(reception.child)
    if simulation.relay_downloads.get((child, handle)) == reception.transfer:
        del simulation.relay_downloads[child, handle]
    progress, seconds = simulation.progress[transfer.service], reception.end_s - transfer.start_s
    is_delivered = reception.outcome == "delivered"
    transfer.delivered_count += is_delivered

    def add_record(source: int, target: int, size_bytes: int, joules: float, outcome: str) -> TransferRecord:
        record = TransferRecord(
            source=source,
            target=target,
            is_upload=transfer.is_upload,
            step=transfer.step,
            version=transfer.version,
            start_s=transfer.start_s,
            end_s=reception.end_s,
            size_bytes=size_bytes,
            rate_bps=reception.bits / seconds if seconds else 0.0,
            joules=joules,
            outcome=outcome,
        )
        progress.log.transfers.append(record)
        return record

    ends = (child, transfer.parent) if transfer.is_upload else (transfer.parent, child)
    if transfer.is_broadcast:
        record = add_record(*ends, 0, reception.receiver_j, reception.outcome)
    else:
        record = add_record(*ends, transfer.size_bytes, reception.sender_j + reception.receiver_j, reception.outcome)
    if reception.is_last:
        del simulation.transfers[reception.transfer]
        if transfer.is_broadcast:
            outcome = "delivered" if transfer.delivered_count else reception.outcome
            add_record(transfer.parent, NO_NODE, transfer.size_bytes, reception.sender_j, outcome)
    if simulation.data_plane.moves_payloads:
        source, target = (child, parent) if transfer.is_upload else (parent, child)
        operation = TransferOperation(
            handle=handle,
            source=source,
            target=target,
            seconds=seconds,
            fraction=1.0 if is_delivered else min(reception.bits / (8 * transfer.size_bytes), 1 - 1e-9),
            label=(
                progress.round + 1,
                transfer.service,
                transfer.step,
                "up" if transfer.is_upload else "down",
                simulation.topology.get_name(source),
                simulation.topology.get_name(target),
            ),
        )
        simulation.data_plane.queue_transfer(operation, record)
    return record
