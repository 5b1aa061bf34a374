"""One host's part in one run: what the server tells it, and the executor that it builds from that."""

from dataclasses import dataclass, replace
from typing import Any

from ...client.runtime.vehicle_host import VehicleHost
from ...hierarchy.aggregation.host import AggregationConfig
from ...hierarchy.protocol import serialization
from ...hierarchy.protocol.flower_compat import SERIALIZABLE_CLASSES
from ...hierarchy.protocol.messages import PROTOCOL_VERSION
from ...hierarchy.protocol.operations import OPERATION_CLASSES
from ...hierarchy.settings import TiersSettings
from ...hierarchy.transport.connections import ChannelPool
from ...hierarchy.transport.transfers import TransferEndpoint
from ...sim.core.exceptions import InputError
from ..engines.local import LocalEngine

MAX_STATE_BYTES = 2**33
"""Of all that one host stores."""


@dataclass(frozen=True)
class SessionConfig:
    run_id: str
    scenario_json: str
    aggregation_config: dict[str, Any]
    model_shapes: dict[str, dict[str, tuple[int, ...]]]
    """By service and array name."""
    keepalive_timeout_s: float
    max_message_bytes: int
    protocol_version: int = PROTOCOL_VERSION

    def encode(self) -> bytes:
        """Return the fields as plain values, so that a host of any version can read `protocol_version`."""
        return serialization.dumps(vars(self))

    @classmethod
    def decode(cls, data: bytes) -> "SessionConfig":
        """Invert `encode`. Raises `InputError` if the server has another protocol version."""
        values = serialization.loads(data)
        if (version := values["protocol_version"]) != PROTOCOL_VERSION:
            raise InputError(
                f"its image has protocol version {PROTOCOL_VERSION}, but the server's has {version}; "
                "start all containers from one image, with `docker compose up --build`"
            )
        return cls(**values)


class HostSession:
    def __init__(self, host: str, config: SessionConfig, state: dict[str, Any], channel_pool: ChannelPool) -> None:
        """`state` is the part of an engine's state that belongs on `host`."""
        self.run_id = config.run_id
        aggregation_config = AggregationConfig(**config.aggregation_config)
        tiers = TiersSettings.model_validate(aggregation_config.tiers)
        try:
            self.engine = LocalEngine(replace(aggregation_config, tiers=tiers), VehicleHost(config.scenario_json))
            self.engine.load_state(state, {})
        except InputError as error:
            raise InputError(f"{error}; can every user read your files?") from None
        self.payloads = self.engine.executor.payloads
        self.endpoint = TransferEndpoint(
            host=host,
            payloads=self.payloads,
            put_payload=self.engine.executor.put_payload,
            channel_pool=channel_pool,
            max_message_bytes=config.max_message_bytes,
            model_shapes=config.model_shapes,
            weight_keys=self.engine.executor.aggregator_host.weight_keys,
            codecs=self.engine.executor.aggregator_host.codecs,
        )


def encode_value(value: Any) -> bytes:
    """Serialize operations, results or state."""
    return serialization.dumps(value, *SERIALIZABLE_CLASSES, *OPERATION_CLASSES)


def decode_value(data: bytes) -> Any:
    return serialization.loads(data, *SERIALIZABLE_CLASSES, *OPERATION_CLASSES)
