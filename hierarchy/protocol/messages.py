"""The payloads that nodes store and send, and the request and response of a vehicle's app."""

from dataclasses import dataclass, field
from typing import Any

from ...sim.core.arrays import Model

PROTOCOL_VERSION = 2
"""Of all that passes between processes. Every node of a run must have the same."""
WEIGHT_KEY = "num-examples"
AGGREGATOR_TIERS = ("cluster", "rsu", "uav", "cloud", "hap")
"""From the ground up. A scenario has the cloud or the HAP, never both."""
LOSS_OUTCOMES = ("out-of-range", "left", "refused", "failed", "invalid")
"""Of a transfer or an update. The other outcomes are "delivered", "pending" and, for an update, "stale"."""


@dataclass(frozen=True, slots=True)
class ModelPayload:
    """An aggregator's model, or a strategy's message to a child."""

    model: Model
    """In a message, as the receiver has it after decoding."""
    buffers: tuple[str, ...] = ()
    """The names of the arrays of `model` that no server optimizer steps: see `find_buffers`."""
    message_type: str = "train"
    """Or "evaluate"."""
    action: str = ""
    """The part of the message type after the dot, as in "train.finetune". The lowest tier that names one wins."""
    config: dict[str, Any] = field(default_factory=dict)
    names: tuple[str, str] = ("arrays", "config")
    """What the strategy called the model's record and the config's."""
    extras: dict[str, Any] = field(default_factory=dict)
    """The other records of the strategy's message."""
    encoded: Model = field(default_factory=dict)
    """`model` as the downlink's codec encoded it. Empty if `model` is sent as it is, or is no message's."""
    clipping_norm: float | None = None
    """The L2 norm to which a vehicle clips its update. Only a client-side privacy strategy sets it."""
    metrics: dict[str, Any] = field(default_factory=dict)
    """Of the updates that an aggregator's model contains, with their weights summed."""
    reply_names: tuple[str, str] = ("arrays", "metrics")
    """What those updates called their records."""
    reply_extras: dict[str, Any] = field(default_factory=dict)
    """The records that the aggregator's strategy adds to its report."""


@dataclass(frozen=True, slots=True)
class UpdatePayload:
    """A vehicle's or an aggregator's reply to a message."""

    arrays: Model
    """As they are sent: see `LinkCodec.encode_update`. Empty after an evaluation."""
    metrics: dict[str, Any]
    base: Model = field(default_factory=dict)
    """The model of the message."""
    base_handle: int = -1
    codec: str = "float32"
    names: tuple[str, str] = ("arrays", "metrics")
    extras: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class NodeRequest:
    """One call of one vehicle's app."""

    service: str
    node: int
    round: int
    step: str
    """Differs between any two training jobs of the vehicle, and so keys its random numbers."""
    message: ModelPayload
    node_config: dict[str, Any]
    config: dict[str, Any] = field(default_factory=dict)
    """Overrides the message's."""
    observation_bytes: bytes = b""


@dataclass(frozen=True, slots=True)
class NodeResponse:
    update: Model = field(default_factory=dict)
    """The trained model, before any codec."""
    metrics: dict[str, Any] = field(default_factory=dict)
    names: tuple[str, str] = ("arrays", "metrics")
    extras: dict[str, Any] = field(default_factory=dict)
    outcome: str = "delivered"
    """Or "failed" or "invalid", with a `reason`, if there is no update."""
    reason: str = ""


MESSAGE_CLASSES = (ModelPayload, UpdatePayload, NodeRequest, NodeResponse)
"""For `serialization`."""
