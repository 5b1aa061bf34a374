"""The control plane's records. They hold payload handles and sizes, never weights, and checkpoints store them."""

from dataclasses import dataclass, field
from math import inf
from typing import Any

from ...hierarchy.protocol.node_ids import NO_NODE
from ...hierarchy.protocol.operations import NO_HANDLE

NO_ID = -1
WAITING, DOWNLOADING, WORKING, UPLOADING = "waiting", "downloading", "working", "uploading"
"""A job's phases. It is waiting until its aggregator has a model to send it."""


@dataclass(slots=True, eq=False)
class UpdateRecord:
    """One local update of one vehicle: a row of `updates.csv`. Times are the mobility's own seconds."""

    vehicle: int
    step: str = ""
    base_version: int | None = None
    download_s: float | None = None
    start_s: float | None = None
    trained_s: float | None = None
    """When training ended, or was stopped."""
    is_trained: bool = False
    delivered_s: float | None = None
    aggregator: int = NO_NODE
    handovers: int = 0
    staleness: int | None = None
    outcome: str = "pending"
    reason: str = ""
    last_tier: str = "vehicle"
    """The tier of the last node that held it."""
    reports: list[tuple[int, int]] = field(default_factory=list)
    """The node and payload handle of each aggregator's report in which it was the first update."""
    result_handle: int = NO_HANDLE
    """Set while `samples` and `loss` wait for deferred training."""
    samples: float | None = None
    loss: float | None = None

    @property
    def work_s(self) -> float:
        return 0.0 if self.start_s is None or self.trained_s is None else self.trained_s - self.start_s


@dataclass(slots=True, eq=False)
class TransferRecord:
    """A row of `transfers.csv`. `target` is `NO_NODE` for a broadcast, and for a sender that has no parent."""

    source: int
    target: int
    is_upload: bool
    step: str
    version: int | None
    start_s: float
    end_s: float
    size_bytes: int = 0
    rate_bps: float = 0.0
    joules: float = 0.0
    outcome: str = "delivered"
    reason: str = ""


@dataclass(slots=True, eq=False)
class NodeJob:
    """One child's download, work and upload. A vehicle's work is training; an aggregator's is its own round."""

    id: int
    service: str
    node: int
    holder: int
    """The node whose uplink the job needs next: `node`, and then each relay that receives the result."""
    departure_s: float = inf
    """When `node` leaves the road."""
    phase: str = WAITING
    aggregator: int = NO_NODE
    """The node that expects the result; `NO_NODE` while `holder` has no route."""
    is_detached: bool = False
    """Whether its tree has no route to the common root."""
    is_asynchronous: bool = False
    """Whether its last aggregator had a trigger other than "all", and so accepts it after a gap in coverage."""
    is_admitted: bool = False
    """Whether `concurrency` has let it start."""
    has_slot: bool = False
    is_sampled: bool = False
    """Once one strategy has sampled it, a later aggregator's sampling does not apply."""
    message: int = NO_HANDLE
    message_bytes: int = 0
    base_model: int = NO_HANDLE
    """The model of the aggregator that made `message`."""
    base_version: int = 0
    step: str = ""
    origin: int = NO_NODE
    """The highest node that passed this model down, which broadcasts it if `links.downlink` is "root"."""
    result: int = NO_HANDLE
    result_bytes: int = 0
    transfer: int = NO_ID
    attempt_count: int = 0
    handover_s: float = -inf
    """When it last changed parent. Several changes at one instant count as one handover."""
    radio_s: float = 0.0
    """The transfer time on the longest path that leads to this job's present phase."""
    link: dict[str, Any] = field(default_factory=dict)
    """The strategy's `link` record for the last hop."""
    updates: list[UpdateRecord] = field(default_factory=list)
    """The local updates that the result contains."""


@dataclass(slots=True, eq=False)
class Aggregator:
    """One cluster head's or site's part in one service."""

    service: str
    node: int
    tier: str
    trigger: str
    created_round: int = 0
    is_root: bool = False
    is_detached: bool = False
    detached_outcome: str = "out-of-range"
    """The outcome of the updates that a detached root aggregates."""
    is_open: bool = False
    """Whether it has a model to serve and to aggregate on."""
    model: int = NO_HANDLE
    reported_model: int = NO_HANDLE
    """`model` at the last report or download. The difference between the two is unreported progress."""
    version: int = 0
    base_step: str = ""
    step: str = ""
    inner_round: int = 0
    origin: int = NO_NODE
    radio_s: float = 0.0
    messages: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Handle and bytes by child, from the strategy's `configure_train` on `model`; `NO_NODE` has the default."""
    outstanding: dict[int, None] = field(default_factory=dict)
    """The ids of the jobs that it expects, in order."""
    waiting: list[int] = field(default_factory=list)
    """Those of them that are admitted and have no message yet."""
    finished_children: set[int] = field(default_factory=set)
    """Children that have had their turn on the present model."""
    siblings_are_done: bool = False
    """Whether, since this inner round began, there was a moment when no vehicle could hand an update over."""
    inbox: list[NodeJob] = field(default_factory=list)
    batch: list[NodeJob] = field(default_factory=list)
    """What the aggregation in progress takes."""
    aggregation_id: int = NO_ID
    """Of the aggregation in progress."""
    timer_id: int = NO_ID
    """Of the running deadline timer."""
    updates: list[UpdateRecord] = field(default_factory=list)
    """Aggregated, and not yet reported."""


@dataclass(slots=True, eq=False)
class Transfer:
    """A transfer in progress: an upload, a download, or a broadcast."""

    service: str
    parent: int
    is_upload: bool
    size_bytes: int
    step: str
    version: int
    start_s: float
    receivers: dict[int, tuple[int, int, int]]
    """By the child's endpoint: the child, the node that has the payload, and the payload's handle."""
    job_ids: dict[int, list[int]]
    """By the child's endpoint, the jobs that wait for it."""
    is_broadcast: bool = False
    delivered_count: int = 0


@dataclass(slots=True, eq=False)
class RoundLog:
    """What has been settled for one service since its last round ended."""

    start_s: float
    started_count: int = 0
    """Vehicles that began a download."""
    transfers: list[TransferRecord] = field(default_factory=list)
    updates: list[UpdateRecord] = field(default_factory=list)
    aggregations: list[tuple[str, int, float]] = field(default_factory=list)
    """The tier, the number of children and the joules of each."""
    root_models: list[tuple[int, int]] = field(default_factory=list)
    """The node and the model's handle of each root whose updates count as delivered."""
    end_s: float | None = None
    """When its slowest root finished."""
    radio_s: float = 0.0


@dataclass(slots=True, eq=False)
class ServiceProgress:
    log: RoundLog
    round: int = 0
    """Completed rounds."""
    version: int = 0
    last_arrival_s: float = 0.0
    """When the root last received anything."""
    next_evaluation_s: float = -inf
    recorded_plan: int = 0
    """The last planning instant whose positions and head changes have been recorded."""
    selected: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The vehicles that may start a job, each with what selection adds to its config."""
    last_training_s: dict[int, float] = field(default_factory=dict)
    """By vehicle, when its app last started. That identifies the update whose outcome is its `last-outcome`."""
    last_reports: dict[int, int] = field(default_factory=dict)
    """By aggregator, the payload handle of its last report, unless that was lost."""
    open_roots: set[int] = field(default_factory=set)
    """The roots that the round waits for."""
    mobile_job_count: int = 0
    """Jobs of vehicles and clusters that could still be handed to a site."""
    slot_count: int = 0
    admission_queue: list[int] = field(default_factory=list)
    stored_models: dict[int, tuple[int, int]] = field(default_factory=dict)
    """Handle and version of the last model that each endpoint saw, from which it starts if it becomes a root."""


@dataclass(slots=True)
class RoundRecords:
    """Rows, by table."""

    rounds: list[dict[str, Any]] = field(default_factory=list)
    transfers: list[tuple[Any, ...]] = field(default_factory=list)
    updates: list[tuple[Any, ...]] = field(default_factory=list)
    vehicles: list[tuple[Any, ...]] = field(default_factory=list)
    positions: list[tuple[Any, ...]] = field(default_factory=list)

    @classmethod
    def concatenate(cls, parts: list["RoundRecords"]) -> "RoundRecords":
        return cls(*([row for part in parts for row in getattr(part, table)] for table in cls.__slots__))

    def get_round(self) -> int:
        """Return the round of these rows, which are of one service; 0 if there are none."""
        return self.rounds[0]["round"] if self.rounds else next((row[0] for row in self.transfers + self.updates), 0)


STATE_CLASSES = (UpdateRecord, TransferRecord, NodeJob, Aggregator, Transfer, RoundLog, ServiceProgress, RoundRecords)
"""For `serialization`. Their class and field names are stored keys."""
