"""Everything that the event handlers share."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ...hierarchy.protocol import serialization
from ...hierarchy.protocol.node_ids import NO_NODE
from ...hierarchy.protocol.operations import NO_HANDLE, OPERATION_CLASSES, AggregatorKey
from ...hierarchy.router import Router
from ...hierarchy.settings import TierSettings
from ...sim.clustering import Clusters
from ...sim.network.event_queue import EventQueue
from ...sim.network.network import Network
from ..config.scenario import Scenario
from ..config.validation import get_tier_caps
from .data_plane import DataPlane
from .jobs import STATE_CLASSES, Aggregator, NodeJob, RoundLog, RoundRecords, ServiceProgress, Transfer
from .round_context import RoundContext
from .service import Service
from .topology import Attachments

PRIORITIES = {
    "check": 1,
    "restart": 2,
    "restart-children": 2,
    "serve": 3,
    "broadcast": 4,
    "train": 4,
    "idle": 5,
    "deadline": 5,
    "barrier": 5,
    "plan": 6,
    "scan": 6,
}
"""Within one instant, these events wait for the others (priority 0), and so see all that happened in it."""


class ControlPlane:
    """The control plane's state. The functions of this package's other modules are its event handlers."""

    def __init__(
        self, *, scenario: Scenario, services: list[Service], router: Router, network: Network, weight_keys: set[str],
        protected_tiers: set[str],
    ) -> None:  # fmt: skip
        world = router.world
        self.scenario = scenario
        self.services = {service.name: service for service in services}
        self.network = network
        self.topology = topology = Attachments(world, scenario.tiers)
        self.nodes = topology.nodes
        self.context = RoundContext.observe(0, world, router, world.start_s, Clusters.empty(), [])
        """The world at the last planning instant."""
        self.weight_keys = weight_keys
        self.protected_tiers = protected_tiers
        """Tiers with a private or robust strategy, which a handover never bypasses."""
        self.start_s = network.time_s
        self.events = EventQueue()
        self.data_plane = DataPlane()
        self.progress = {
            name: ServiceProgress(log=RoundLog(start_s=self.start_s), last_arrival_s=self.start_s)
            for name in self.services
        }
        self.jobs: dict[int, NodeJob] = {}
        self.jobs_by_node: dict[tuple[str, int], NodeJob] = {}
        self.aggregators: dict[tuple[str, int], Aggregator] = {}
        self.transfers: dict[int, Transfer] = {}
        self.relay_messages: dict[int, set[int]] = {}
        """The handles of the messages that each relay has received."""
        self.relay_downloads: dict[tuple[int, int], int] = {}
        """The id of each download in progress to a relay, by the relay and the message's handle."""
        self.cpu_free_s: dict[int, float] = {}
        self.notes: Counter[str] = Counter()
        self.aggregation_counts: Counter[tuple[str, int]] = Counter()
        """How often each tier aggregated each number of children."""
        self.completed_rounds: dict[str, list[RoundRecords]] = {name: [] for name in self.services}
        """By service, the rows that have not been written."""
        self.completed_round_count = 0
        self.is_round_open = False
        self.last_id = 0
        self.batches: dict[tuple[Any, ...], list[int]] = {}
        """NodeJob ids, by the event of this instant that will handle them together."""

        triggers = {tier: getattr(scenario.tiers, tier).trigger for tier in get_tier_caps(scenario, world)}
        self.has_barrier = topology.root == NO_NODE or triggers[topology.get_tier(topology.root)] == "all"
        """Whether a round waits for all roots of all services."""
        self.is_synchronous = set(triggers.values()) <= {"all", "forward"}
        self.siblings_wait = self.is_synchronous and scenario.links.handover
        """Whether a site waits for every update that a handover could still bring it."""
        self.schedule("plan")
        if not self.is_synchronous and scenario.links.handover:
            self.schedule("scan", time_s=self.start_s + scenario.links.scan_s)

    def begin_epoch(self, context: RoundContext) -> RoundContext:
        """Make `context` the current one, whose paths the network follows."""
        self.context = context
        self.network.begin_epoch(context.snapshot, context.round, list(context.heads))
        return context

    def create_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def schedule(self, kind: str, *arguments: Any, time_s: float | None = None) -> None:
        """Add an event at `time_s`, by default at this instant. `scheduler.HANDLERS` lists the kinds."""
        self.events.push(self.network.time_s if time_s is None else time_s, PRIORITIES.get(kind, 0), kind, arguments)

    def add_to_batch(self, job: NodeJob, *event: Any) -> None:
        """Have `event`, a kind and its arguments, run once at this instant for all jobs that are added to it."""
        if event not in self.batches:
            self.batches[event] = []
            self.schedule(*event)
        self.batches[event].append(job.id)

    def take_batch(self, *event: Any) -> list[NodeJob]:
        return [self.jobs[job_id] for job_id in dict.fromkeys(self.batches.pop(event)) if job_id in self.jobs]

    def add_transfer(self, transfer_id: int, transfer: Transfer) -> None:
        self.transfers[transfer_id] = transfer
        for child, _, handle in () if transfer.is_upload else transfer.receivers.values():
            if self.topology.is_relay(child):
                self.relay_downloads[child, handle] = transfer_id

    def get_aggregator(self, service: str, node: int) -> Aggregator:
        """Return the state of `node` in `service`, which is created on first use."""
        if (service, node) not in self.aggregators:
            tier = self.topology.get_tier(node)
            self.aggregators[service, node] = Aggregator(
                service=service,
                node=node,
                tier=tier,
                trigger=getattr(self.scenario.tiers, tier).trigger,
                created_round=self.topology.clusters.get(node, 0),
            )
        return self.aggregators[service, node]

    def get_key(self, service: str, node: int) -> AggregatorKey:
        topology = self.topology
        created_round = topology.clusters.get(node) or self.context.heads.get(self.nodes.get_endpoint(node), 0)
        return AggregatorKey(
            service=service,
            node=node,
            name=topology.get_name(node),
            tier=topology.get_tier(node),
            created_round=created_round,
        )

    def get_tier_settings(self, aggregator: Aggregator) -> TierSettings:
        return getattr(self.scenario.tiers, aggregator.tier)

    def get_aggregation_cost(self, node: int, child_count: int) -> tuple[float, float]:
        """Return the seconds and the watts that `node` needs to aggregate. A cluster head needs none."""
        if not child_count or not self.nodes.is_site(node):
            return 0.0, 0.0
        sites, site_id = self.context.world.sites, self.nodes.get_site_id(node)
        flop = self.scenario.routing.count_aggregation_flop(child_count)
        return float(flop / sites.flops[site_id]), float(sites.compute_w[site_id])

    def keeps_models(self, node: int) -> bool:
        """Return whether `node` may later be a root, and so keeps the last model that it received."""
        return self.is_synchronous and (self.context.has_clusters or self.nodes.is_site(node))

    def iterate_payload_locations(self) -> Iterator[tuple[int, int]]:
        """Yield each handle that is still needed, with a node that holds its payload."""
        for job in self.jobs.values():
            if job.message != NO_HANDLE:
                yield from ((job.message, job.node), (job.message, job.aggregator), (job.result, job.holder))
        for aggregator in self.aggregators.values():
            handles = [aggregator.model, aggregator.reported_model]
            handles += {handle for handle, _ in aggregator.messages.values()}
            handles += [job.result for job in (*aggregator.batch, *aggregator.inbox)]
            yield from ((handle, aggregator.node) for handle in handles)
        for transfer in self.transfers.values():
            for child, parent, handle in transfer.receivers.values():
                yield handle, child if transfer.is_upload else parent
        for progress in self.progress.values():
            for endpoint, (handle, _) in progress.stored_models.items():
                yield handle, self.nodes.get_aggregator_node(endpoint)
            yield from ((handle, node) for node, handle in progress.log.root_models)

    def get_payload_locations(self) -> dict[int, list[int]]:
        """Return, for each handle in use, the nodes that need its payload."""
        pairs = set(self.iterate_payload_locations())
        pairs.update((train.message, train.node) for train in self.data_plane.pending_training.values())
        pairs.update((handle, relay) for relay, handles in self.relay_messages.items() for handle in handles)
        locations: dict[int, list[int]] = {}
        for handle, node in sorted(pairs):
            if handle in self.data_plane.handles and node != NO_NODE:
                locations.setdefault(handle, []).append(node)
        return locations

    def list_node_jobs(self, node: int) -> list[NodeJob]:
        """Return the jobs of `node`, at most one for each service."""
        return [job for service in self.services if (job := self.jobs_by_node.get((service, node)))]

    def get_state(self) -> bytes:
        """Return the state for a checkpoint. The keys are part of the stored format."""
        context, clusters = self.context, self.context.clusters
        state = {
            "plan": (context.round, context.time_s, context.unavailable, context.head_change_count),
            "clusters": (clusters.ids, clusters.trip, clusters.head, clusters.created_round),
            "network": self.network.save(),
            "events": self.events.get_state(),
            "topology": self.topology.get_state(),
            "data_plane": self.data_plane.get_state(),
            "progress": self.progress,
            "jobs": list(self.jobs.values()),
            "aggregators": list(self.aggregators.values()),
            "transfers": self.transfers,
            "relay_messages": self.relay_messages,
            "cpu_free_s": self.cpu_free_s,
            "aggregation_counts": dict(self.aggregation_counts),
            "completed_rounds": self.completed_rounds,
            "is_round_open": self.is_round_open,
            "last_id": self.last_id,
            "batches": self.batches,
        }
        return serialization.dumps(state, *STATE_CLASSES, *OPERATION_CLASSES)

    def load_state(self, data: bytes) -> None:
        state = serialization.loads(data, *STATE_CLASSES, *OPERATION_CLASSES)
        index, time_s, unavailable, head_change_count = state["plan"]
        world, router, clusters = self.context.world, self.context.router, Clusters(*state["clusters"])
        context = RoundContext.observe(index, world, router, time_s, clusters, unavailable)
        self.begin_epoch(replace(context, head_change_count=head_change_count))
        self.network.load(state["network"])
        self.events.load_state(state["events"])
        self.topology.load_state(state["topology"])
        self.data_plane.load_state(state["data_plane"])
        self.progress = state["progress"]
        self.jobs = {job.id: job for job in state["jobs"]}
        self.jobs_by_node = {(job.service, job.node): job for job in state["jobs"]}
        self.aggregators = {(aggregator.service, aggregator.node): aggregator for aggregator in state["aggregators"]}
        for transfer_id, transfer in state["transfers"].items():
            self.add_transfer(transfer_id, transfer)
        self.relay_messages = state["relay_messages"]
        self.cpu_free_s = state["cpu_free_s"]
        self.aggregation_counts = Counter(state["aggregation_counts"])
        self.completed_rounds = state["completed_rounds"]
        self.is_round_open = state["is_round_open"]
        self.last_id = state["last_id"]
        self.batches = state["batches"]
