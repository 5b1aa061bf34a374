"""Drives one aggregator of an `OperationExecutor` through a round, with no simulator."""

from dataclasses import replace
from types import SimpleNamespace

from motorcade.hierarchy.aggregation.executor import OperationExecutor
from motorcade.hierarchy.aggregation.host import AggregationConfig
from motorcade.hierarchy.protocol.messages import AGGREGATOR_TIERS, ModelPayload
from motorcade.hierarchy.protocol.operations import (
    AggregateOperation,
    AggregationInput,
    AggregatorKey,
    ConfigureOperation,
    TrainOperation,
)
from motorcade.hierarchy.settings import TierSettings, TiersSettings
from motorcade.sim.core.buffers import find_buffers

RSU = AggregatorKey(service="s", node=100, name="rsu", tier="rsu", created_round=0)
MODEL_HANDLE, OUTPUT_HANDLE, FIRST_MESSAGE_HANDLE, FIRST_UPDATE_HANDLE = 0, 1, 100, 200


def build_executor(respond, codec="float32", module_directory=".", **settings):
    """`respond` maps a vehicle's request to its response. Every tier has the `TierSettings` of `settings`."""
    tiers = TiersSettings(**dict.fromkeys(AGGREGATOR_TIERS, TierSettings(**settings)))
    config = AggregationConfig(tiers, dict.fromkeys(AGGREGATOR_TIERS, 50), 0, {"codec": codec}, str(module_directory))
    return OperationExecutor(config, lambda requests: map(respond, requests))


def run_round(executor, model, child_count, server_round=1, key=RSU, **parent_fields):
    """Have the vehicles below `child_count` train on `model`, which a parent sent with `parent_fields`."""
    common = {"server_round": server_round, "step": str(server_round)}
    executor.put_payload(MODEL_HANDLE, replace(ModelPayload(model, find_buffers(model, None, None)), **parent_fields))
    children = list(range(child_count))
    (messages,) = executor.execute(
        [
            ConfigureOperation(
                key, "train", model=MODEL_HANDLE, children=children, first_output=FIRST_MESSAGE_HANDLE, **common
            )
        ]
    )
    trainings = [
        TrainOperation(key.service, node, messages[node][0], FIRST_UPDATE_HANDLE + node, node_config={}, **common)
        for node in children
        if node in messages
    ]
    results = {training.node: result for training, result in zip(trainings, executor.execute(trainings), strict=True)}
    delivered = [node for node, result in results.items() if result.outcome == "delivered"]
    inputs = [AggregationInput(node, FIRST_UPDATE_HANDLE + node) for node in delivered]
    (result,) = executor.execute(
        [AggregateOperation(key, "train", model=MODEL_HANDLE, inputs=inputs, output=OUTPUT_HANDLE, **common)]
    )
    output = executor.payloads[OUTPUT_HANDLE]
    return SimpleNamespace(
        model=output.model,
        metrics=output.metrics,
        notes=result.notes,
        train_results=results,
        contributors=[child.node for child in inputs if child.handle not in result.rejections],
    )
