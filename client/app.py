"""The ClientApp: a SuperNode runs chunks of its vehicles' requests, and keeps no state between them."""

import os
from collections.abc import Mapping
from typing import Any

from flwr.app import Array, ArrayRecord, Context, Message, RecordDict
from flwr.clientapp import ClientApp

from ..hierarchy.protocol import serialization
from ..hierarchy.protocol.flower_compat import SERIALIZABLE_CLASSES
from ..hierarchy.protocol.messages import PROTOCOL_VERSION, NodeRequest, NodeResponse
from ..sim.core.exceptions import RunError
from .runtime.vehicle_host import VehicleHost, VehicleStates

REAL_HOME_VARIABLE = "MOTORCADE_HOME"
"""Set where Ray was started with another home directory, to keep it from calling outside hosts."""
FATAL_ERROR = "fatal-error"
"""The only key of a reply that stops the run."""
RECORD_NAME = "parcel"
"""Of a message's only record. Every protocol version uses it, so that a mismatch can be reported."""

app = ClientApp()


@app.train()
def handle_chunk(message: Message, context: Context) -> Message:
    restore_home_directory()
    scenario_json, requests, states = decode_content(message)
    return Message(encode_content(run_chunk(scenario_json, requests, states, context.node_config)), reply_to=message)


@app.query("hello")
def describe_node(message: Message, context: Context) -> Message:
    description = {"protocol-version": PROTOCOL_VERSION, "partition-id": context.node_config.get("partition-id")}
    return Message(encode_content(description), reply_to=message)


def run_chunk(
    scenario_json: str, requests: list[NodeRequest], states: VehicleStates, node_config: Mapping[str, Any]
) -> list[tuple[NodeResponse, RecordDict]] | dict[str, str]:
    """Return each request's response with its vehicle's new state, or the message of a `FATAL_ERROR`."""
    host = VehicleHost(scenario_json, node_config)
    host.load_state(states)
    try:
        responses = host.run_requests(requests)
    except RunError as error:  # Flower would turn it into an error reply, which only loses the updates
        return {FATAL_ERROR: str(error)}
    new_states = [host.states[request.service, request.node] for request in requests]
    return list(zip(responses, new_states, strict=True))


def encode_value(value: Any) -> bytes:
    return serialization.dumps(value, *SERIALIZABLE_CLASSES)


def decode_value(data: bytes) -> Any:
    return serialization.loads(data, *SERIALIZABLE_CLASSES)


def encode_content(value: Any) -> RecordDict:
    """Return `value` as one array, which Flower splits if it is large."""
    data = encode_value(value)
    return RecordDict({RECORD_NAME: ArrayRecord({"data": Array("uint8", (len(data),), "safetensors", data)})})


def decode_content(message: Message) -> Any:
    return decode_value(message.content.array_records[RECORD_NAME]["data"].data)


def restore_home_directory() -> None:
    """Users' apps look for their data and caches under the real home directory."""
    if home := os.environ.get(REAL_HOME_VARIABLE):
        os.environ.update(HOME=home, USERPROFILE=home)
