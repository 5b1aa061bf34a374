"""Scoring a service's model. It is outside the simulation: it takes no time, and no link loses it."""

from typing import Any

from ...client.runtime.vehicle_host import NO_EVALUATION
from ...client.services.base import average_scores
from ...client.services.external import ExternalApp
from ...hierarchy.protocol.node_ids import NO_NODE
from ...hierarchy.protocol.operations import (
    AggregateOperation,
    AggregationInput,
    ConfigureOperation,
    Failure,
    FetchOperation,
    StoreOperation,
    TrainOperation,
    TransferOperation,
)
from .metrics import average_metrics, check_scores, flatten_metrics, prefix_metrics
from .service import Service
from .state import ControlPlane
from .training import build_node_config


def evaluate_service(simulation: ControlPlane, service: Service, server_round: int, is_last: bool) -> dict[str, float]:
    """Return the scores of the service's model after `server_round`. Raises `RunError` if one is NaN."""
    if not isinstance(service.app, ExternalApp):
        scores = service.app.evaluate_models(service.root_models, service.root_weights)
    else:
        central = [flatten_metrics(service.app.evaluate_round(model, server_round)) for model in service.root_models]
        scores = average_scores(central, service.root_weights)
        if service.has_client_evaluation and (is_last or server_round % service.settings.evaluate_every == 0):
            federated = _evaluate_on_vehicles(simulation, service, server_round)
            scores = prefix_metrics(scores, "central", federated.__contains__, federated) | federated
    check_scores(service.key, server_round, scores, service.model)
    return scores


def _evaluate_on_vehicles(simulation: ControlPlane, service: Service, server_round: int) -> dict[str, float]:
    """Have the selected vehicles run the app's evaluate function, through the tiers of the last plan."""
    data_plane, topology = simulation.data_plane, simulation.topology
    children, roots = _build_trees(simulation, service)
    stored_models = simulation.progress[service.name].stored_models
    keys = {node: simulation.get_key(service.name, node) for node in children}
    common: dict[str, Any] = {"server_round": server_round, "step": str(server_round)}
    messages: dict[int, int] = {}
    for root in roots:
        if topology.root == NO_NODE and (stored := stored_models.get(simulation.nodes.get_endpoint(root))):
            messages[root] = stored[0]
        else:
            messages[root] = data_plane.allocate_handles()
            data_plane.queue(StoreOperation(root, messages[root], service.model, service.buffers))

    errors: list[str] = []
    for node in sorted(children, reverse=True):  # a parent's id is above its children's
        if node in messages:
            operation = ConfigureOperation(
                aggregator=keys[node],
                message_type="evaluate",
                model=messages[node],
                children=sorted(children[node]),
                first_output=data_plane.allocate_handles(len(children[node]) + 1),
                config=dict(service.settings.config) if node in roots else None,
                **common,
            )
            (result,) = data_plane.execute(operation)
            if isinstance(result, Failure):
                errors.append(result.reason)
                continue
            for child in result.keys() & children[node]:
                messages[child] = result[child][0]
                data_plane.queue_transfer(TransferOperation(handle=messages[child], source=node, target=child))

    evaluations = [
        TrainOperation(
            service=service.name,
            node=vehicle,
            message=messages[vehicle],
            output=data_plane.allocate_handles(),
            node_config=build_node_config(simulation, service, vehicle, simulation.network.time_s),
            **common,
        )
        for vehicle in sorted(filter(simulation.nodes.is_vehicle, messages))
    ]
    replies: dict[int, int] = {}
    for evaluation, result in zip(evaluations, data_plane.execute(*evaluations), strict=True):
        if result.outcome == "delivered":
            replies[evaluation.node] = evaluation.output
        else:
            errors.append(result.reason)
    if NO_EVALUATION in errors:
        service.has_client_evaluation = False
        return {}

    notes = []
    for node in sorted(children):
        if inputs := [AggregationInput(child, replies[child]) for child in sorted(replies.keys() & children[node])]:
            for child in inputs:
                data_plane.queue_transfer(TransferOperation(handle=child.handle, source=child.node, target=node))
            output = data_plane.allocate_handles()
            (result,) = data_plane.execute(
                AggregateOperation(keys[node], "evaluate", model=messages[node], inputs=inputs, output=output, **common)
            )
            if isinstance(result, Failure):
                errors.append(result.reason)
            else:
                replies[node] = output
                notes += result.notes
    notes += [f"evaluation failed: {error}" for error in errors]
    simulation.notes.update(f"{service.key}: {note}" for note in notes)
    payloads = data_plane.execute(*(FetchOperation(root, replies[root]) for root in roots if root in replies))
    metrics = [payload.metrics for payload in payloads if not isinstance(payload, Failure)]
    weights = [reply.get(min(simulation.weight_keys), 0) for reply in metrics]
    return average_metrics(metrics, weights, simulation.weight_keys)


def _build_trees(simulation: ControlPlane, service: Service) -> tuple[dict[int, set[int]], list[int]]:
    """Return the planned children of each aggregator above a selected vehicle, without relays, and the roots."""
    topology, parents = simulation.topology, simulation.topology.planned_parents
    children: dict[int, set[int]] = {}
    for node in simulation.progress[service.name].selected:
        parent = parents.get(node)
        while parent is not None:
            if not topology.is_relay(parent):
                children.setdefault(parent, set()).add(node)
                node = parent
            parent = parents.get(parent)
    return children, sorted(children.keys() - {child for nodes in children.values() for child in nodes})
