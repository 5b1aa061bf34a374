"""What the simulator asks of an engine: operations on payloads, which it knows by handle alone.

Every operation runs on the host of one node, and finds its payloads there. An engine returns one result for each.
"""

from dataclasses import dataclass, field
from typing import Any

from ...sim.core.arrays import Model

NO_HANDLE = -1


@dataclass(frozen=True, slots=True)
class AggregatorKey:
    """Identifies a strategy instance. A cluster with another `created_round` gets a new one."""

    service: str
    node: int
    name: str
    tier: str
    created_round: int


@dataclass(frozen=True, slots=True)
class Failure:
    """The result of any operation whose host did not answer, or lacked a payload."""

    reason: str
    outcome: str = "failed"


@dataclass(frozen=True, slots=True)
class StoreOperation:
    """Put a model of the server's, such as the initial one, on `node`. It takes no simulated time."""

    node: int
    output: int
    model: Model
    buffers: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class FetchOperation:
    """Return a payload to the server, for scoring. It takes no simulated time."""

    node: int
    handle: int


@dataclass(frozen=True, slots=True)
class ConfigureOperation:
    """Run the strategy's `configure_train` or `configure_evaluate` on `model`, and store its messages.

    The result maps each sampled child to the handle and bytes of its message, and `NO_NODE` to those of the message
    for a child that arrives later. Handles count up from `first_output`, and number at most `len(children) + 1`.
    """

    aggregator: AggregatorKey
    message_type: str
    server_round: int
    step: str
    model: int
    children: list[int]
    first_output: int
    config: dict[str, Any] | None = None
    """A root's. Other aggregators use the config that came with `model`."""

    @property
    def node(self) -> int:
        return self.aggregator.node


@dataclass(frozen=True, slots=True)
class TrainOperation:
    """Give `message` to a vehicle's app, which trains or evaluates, and store the reply. Returns a `TrainResult`."""

    service: str
    node: int
    message: int
    output: int
    server_round: int
    step: str
    node_config: dict[str, Any]
    is_encoded: bool = True
    """False if the reply crosses no radio link, and so is not rounded by the codec."""
    config: dict[str, Any] = field(default_factory=dict)
    """Overrides the message's."""
    observation_bytes: bytes = b""


@dataclass(frozen=True, slots=True)
class TrainResult:
    size_bytes: int = 0
    outcome: str = "delivered"
    """Or "failed" or "invalid", with a `reason`, if there is no update."""
    reason: str = ""
    samples: float | None = None
    processed_samples: float | None = None
    loss: float | None = None


@dataclass(frozen=True, slots=True)
class AggregationInput:
    node: int
    handle: int
    link: dict[str, Any] = field(default_factory=dict)
    """The strategy's `link` record."""
    has_other_base: bool = False
    """Whether it was trained from another model than the aggregator's present one."""


@dataclass(frozen=True, slots=True)
class AggregateOperation:
    """Run the strategy on `inputs`, store the next model, and free the inputs. Returns an `AggregateResult`.

    After an evaluation, `output` is an update that has only metrics.
    """

    aggregator: AggregatorKey
    message_type: str
    server_round: int
    step: str
    model: int
    inputs: list[AggregationInput]
    output: int
    has_progress: bool = False
    """Whether `model` contains updates that have not been reported, whose metrics then carry over."""

    @property
    def node(self) -> int:
        return self.aggregator.node


@dataclass(frozen=True, slots=True)
class AggregateResult:
    child_count: int = 0
    """The inputs that had any weight."""
    rejections: dict[int, Failure] = field(default_factory=dict)
    """By the input's handle."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ReportOperation:
    """Store an aggregator's `model` as its reply to `message`. Returns the bytes to upload."""

    node: int
    model: int
    message: int
    output: int
    service: str = ""
    step: str = ""
    """Keys the codec's random numbers."""
    is_previous_lost: bool = False
    """Whether the aggregator's previous report was lost, which discards its effect on the codec's state."""


@dataclass(frozen=True, slots=True)
class RebaseOperation:
    """Store `message` plus an aggregator's unreported progress, which is `model` less `reported_model`."""

    node: int
    message: int
    model: int
    reported_model: int
    output: int


@dataclass(frozen=True, slots=True)
class TransferOperation:
    """Copy a payload from the host of `source` to that of `target`, as the simulator has timed it."""

    handle: int
    source: int
    target: int
    seconds: float = 0.0
    fraction: float = 1.0
    """Of the payload's bytes, those that arrived. Below 1, the target does not get the payload."""
    label: tuple[int, str, str, str, str, str] | None = None
    """The round, service, step, direction, source and target; None for a copy that is outside the simulation."""


@dataclass(frozen=True, slots=True)
class ReleaseOperation:
    """On every host, free these payloads, and the state of these vehicles and clusters."""

    handles: list[int] = field(default_factory=list)
    nodes: list[int] = field(default_factory=list)


Operation = (
    StoreOperation
    | FetchOperation
    | ConfigureOperation
    | TrainOperation
    | AggregateOperation
    | ReportOperation
    | RebaseOperation
    | TransferOperation
    | ReleaseOperation
)
OPERATION_CLASSES = (*Operation.__args__, AggregatorKey, Failure, TrainResult, AggregationInput, AggregateResult)
"""For `serialization`."""
