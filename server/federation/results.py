"""The end of a service's round: its global model, its scores, its rows, and the payloads that it no longer needs."""

from ...hierarchy.protocol.messages import WEIGHT_KEY
from ...hierarchy.protocol.operations import NO_HANDLE, Failure, FetchOperation
from ...sim.core.buffers import average_models
from .evaluation import evaluate_service
from .jobs import RoundLog
from .metrics import average_metrics
from .records import build_records
from .service import Service
from .state import ControlPlane
from .training import collect_result


def finish_round(simulation: ControlPlane, service_name: str) -> None:
    """Complete the current round of the service, and add its rows to `simulation.completed_rounds`."""
    service, progress = simulation.services[service_name], simulation.progress[service_name]
    scenario, log, time_s = simulation.scenario, progress.log, simulation.network.time_s
    server_round = progress.round + 1
    collect_deferred_results(simulation, service)
    if simulation.has_barrier:
        service.check_failures(len(progress.selected), server_round)
    train_metrics = _merge_root_models(simulation, service)
    service.last_delivery_round[[update.vehicle for update in log.updates if update.outcome == "delivered"]] = (
        server_round
    )
    progress.version += bool(log.root_models)

    scores = {}
    if time_s >= progress.next_evaluation_s:
        scores = evaluate_service(simulation, service, server_round, is_last=server_round == scenario.rounds)
        if interval_s := scenario.evaluate_every_s:
            progress.next_evaluation_s = time_s + interval_s - (time_s - simulation.start_s) % interval_s
    log.root_models = []
    simulation.data_plane.retain_handles({handle for handle, _ in simulation.iterate_payload_locations()})
    for handles in simulation.relay_messages.values():
        handles &= simulation.data_plane.handles
    simulation.aggregation_counts.update((tier, count) for tier, count, _ in log.aggregations if count)
    simulation.completed_rounds[service_name].append(build_records(simulation, service, train_metrics, scores))
    simulation.completed_round_count += 1
    progress.round = server_round
    progress.log = RoundLog(start_s=time_s)


def collect_deferred_results(simulation: ControlPlane, service: Service) -> None:
    """Run the training of the updates that were lost before it ended. Their vehicles complete it all the same."""
    for update in simulation.progress[service.name].log.updates:
        if update.result_handle != NO_HANDLE:
            collect_result(simulation, service, update)


def _merge_root_models(simulation: ControlPlane, service: Service) -> dict[str, float]:
    """Take in the roots' models, and return their training metrics. With several, `model` is their weighted mean."""
    roots = sorted(simulation.progress[service.name].log.root_models)
    fetched = simulation.data_plane.execute(*(FetchOperation(node, handle) for node, handle in roots))
    weight_key = WEIGHT_KEY if WEIGHT_KEY in simulation.weight_keys else min(simulation.weight_keys)
    payloads = [payload for payload in fetched if not isinstance(payload, Failure) and payload.metrics[weight_key] > 0]
    if not payloads:
        return {}
    service.root_models = [payload.model for payload in payloads]
    service.root_weights = [payload.metrics[weight_key] for payload in payloads]
    service.model = average_models(service.root_models, service.root_weights)
    return average_metrics([payload.metrics for payload in payloads], service.root_weights, simulation.weight_keys)
