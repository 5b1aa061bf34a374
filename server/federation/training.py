"""A vehicle's local training: when its CPU runs a job, and what the job's result means for the update."""

from math import hypot, inf
from typing import Any

import numpy as np

from ...hierarchy.protocol.operations import NO_HANDLE, TrainOperation, TrainResult
from .jobs import UPLOADING, WORKING, NodeJob, UpdateRecord
from .lifecycle import fail_job
from .service import Service
from .state import ControlPlane
from .transfers import route_job


def start_training(simulation: ControlPlane, service_name: str) -> None:
    """Queue the jobs whose download ended at this instant on their vehicles' CPUs, first in, first out.

    Only a job that will finish is given to the engine, unless its duration depends on its reply.
    """
    service, data_plane = simulation.services[service_name], simulation.data_plane
    jobs = [job for job in simulation.take_batch("train", service_name) if job.phase == WORKING]
    if not jobs:
        return
    vehicles = np.array([job.node for job in jobs])
    configs = [simulation.progress[service_name].selected.get(job.node, {}) for job in jobs]
    observations = simulation.context.get_observations(service, vehicles)
    starts_s = [max(simulation.network.time_s, simulation.cpu_free_s.get(job.node, -inf)) for job in jobs]
    is_timed_by_reply = service.app.is_timed_by_reply
    durations_s = [0.0] * len(jobs) if is_timed_by_reply else service.app.compute_training_s(vehicles, configs).tolist()
    for job, config, observation, start_s, seconds in zip(
        jobs, configs, observations, starts_s, durations_s, strict=True
    ):
        if start_s + seconds < job.departure_s:
            job.result = job.updates[0].result_handle = data_plane.allocate_handles()
            data_plane.defer_training(_build_operation(simulation, job, start_s, config, observation))
            simulation.progress[service_name].last_training_s[job.node] = start_s
            service.last_outcomes[job.node] = "pending"
    for job, start_s, seconds in zip(jobs, starts_s, durations_s, strict=True):
        if is_timed_by_reply and job.result != NO_HANDLE:
            samples = data_plane.get_train_result(job.result).processed_samples
            seconds = service.app.compute_reply_training_s(job.node, samples)
        update, end_s = job.updates[0], min(start_s + seconds, job.departure_s)
        if start_s < job.departure_s:
            update.start_s = start_s
            update.trained_s = simulation.cpu_free_s[job.node] = end_s
            update.is_trained = start_s + seconds < job.departure_s
        simulation.schedule("trained", job.id, time_s=max(end_s, simulation.network.time_s))


def finish_training(simulation: ControlPlane, job_id: int) -> None:
    """Upload the job's result, if its vehicle is still on the road and the app gave a valid one."""
    if not (job := simulation.jobs.get(job_id)):
        return
    if not job.updates[0].is_trained:
        fail_job(simulation, job, "left")
        return
    result = collect_result(simulation, simulation.services[job.service], job.updates[0])
    if result.outcome != "delivered":
        fail_job(simulation, job, result.outcome, result.reason)
        return
    job.result_bytes = simulation.services[job.service].scale_bytes(result.size_bytes)
    job.phase = UPLOADING
    route_job(simulation, job)


def collect_result(simulation: ControlPlane, service: Service, update: UpdateRecord) -> TrainResult:
    """Return the result of the training of `update`, which runs now if it was deferred, and record its metrics."""
    result = simulation.data_plane.pop_train_result(update.result_handle)
    update.result_handle = NO_HANDLE
    update.samples, update.loss = result.samples, result.loss
    service.record_training(update.vehicle, result)
    return result


def build_node_config(simulation: ControlPlane, service: Service, vehicle: int, time_s: float) -> dict[str, Any]:
    """Return what the app on `vehicle` finds in `context.node_config` when it starts at `time_s`."""
    topology, network = simulation.topology, simulation.network
    x_m, y_m, vx_mps, vy_mps = network.get_motion(vehicle, time_s)
    parent = topology.parents.get(vehicle)
    sender = parent if parent is not None and topology.is_same_radio(vehicle, parent) else vehicle
    return {
        "partition-id": int(service.partition[vehicle]),
        "num-partitions": len(service.learners),
        "vehicle": vehicle,
        "name": topology.get_name(vehicle),
        "time-s": time_s - simulation.start_s,
        "x-m": x_m,
        "y-m": y_m,
        "speed-mps": hypot(vx_mps, vy_mps),
        "sojourn-s": max(topology.predicted_end_s.get(sender, time_s) - time_s, 0.0),
        "last-outcome": service.last_outcomes.get(vehicle, ""),
    }


def _build_operation(
    simulation: ControlPlane, job: NodeJob, start_s: float, config: dict[str, Any], observation: bytes
) -> TrainOperation:
    return TrainOperation(
        service=job.service,
        node=job.node,
        message=job.message,
        output=job.result,
        server_round=simulation.progress[job.service].round + 1,
        step=job.step,
        node_config=build_node_config(simulation, simulation.services[job.service], job.node, start_s),
        is_encoded=not simulation.topology.is_same_radio(job.node, job.aggregator),
        config=config,
        observation_bytes=observation,
    )
