"""The world at a planning instant."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ...hierarchy.protocol.node_ids import NodeIds
from ...hierarchy.router import Router
from ...sim.clustering import Clusters, count_head_changes
from ...sim.core.arrays import Floats, Ints
from ...sim.mobility.snapshot import Snapshot, predict_sojourn_s
from ...sim.sites.table import Sites
from ...sim.world import World
from .service import Service


@dataclass(frozen=True)
class RoundContext:
    """The vehicles, clusters and sites that are available."""

    round: int
    """Counts planning instants from 1. Under a barrier there is one in each round."""
    world: World
    router: Router
    snapshot: Snapshot
    clusters: Clusters
    sites: Sites
    unavailable: list[int]
    head_change_count: int = 0
    _observations: dict[str, dict[int, bytes]] = field(default_factory=dict, init=False)

    @classmethod
    def observe(
        cls, index: int, world: World, router: Router, time_s: float, clusters: Clusters, unavailable: list[int]
    ) -> "RoundContext":
        """Return the context of planning instant `index`, with the given `clusters`."""
        snapshot = world.mobility.get_snapshot(time_s)
        sites = world.sites.at(time_s)
        if unavailable:
            snapshot = snapshot.filter_rows(~np.isin(snapshot.ids, unavailable))
            first_site = NodeIds(len(world.names)).get_site_node(0)
            sites = sites.filter_rows(~np.isin(first_site + sites.ids, unavailable))
        return cls(index, world, router, snapshot, clusters, sites, unavailable)

    def observe_next(self, time_s: float, unavailable: set[int]) -> "RoundContext":
        """Return the context of the next planning instant, with the clusters updated."""
        context = self.observe(self.round + 1, self.world, self.router, time_s, self.clusters, sorted(unavailable))
        clusters = self.world.update_clusters(context.snapshot, self.clusters, context.round)
        return replace(context, clusters=clusters, head_change_count=count_head_changes(self.clusters, clusters))

    @property
    def time_s(self) -> float:
        return self.snapshot.time_s

    @property
    def has_clusters(self) -> bool:
        return self.world.settings.clusters.method != "none"

    @cached_property
    def heads(self) -> dict[int, int]:
        """By the id of each cluster's head, the planning instant at which the cluster was created."""
        rows = np.unique(self.clusters.head) if self.has_clusters else np.zeros(0, int)
        return dict(zip(self.clusters.ids[rows].tolist(), self.clusters.created_round[rows].tolist(), strict=True))

    def predict_head_links(self, rows: Ints) -> tuple[Floats, Floats]:
        """Return the predicted sojourn in s, and the rate in bit/s, of each row's link to its head."""
        snapshot, heads, links = self.snapshot, self.clusters.head[rows], self.world.links
        offset = snapshot.xy[rows] - snapshot.xy[heads]
        velocity = snapshot.velocity[rows] - snapshot.velocity[heads]
        sojourn_s = predict_sojourn_s(offset, velocity, links.settings.v2v.range_m)
        return sojourn_s, links.compute_v2v_rate_bps(snapshot, rows, heads, self.round)

    def get_observations(self, service: Service, vehicles: Ints) -> list[bytes]:
        """Return what each of `vehicles` senses for `service`. All its learners' are computed together, once."""
        if service.name not in self._observations:
            rows = np.flatnonzero(service.partition[self.snapshot.ids] >= 0)
            observations = service.app.encode_observations(self.snapshot, self.clusters, rows, self.round)
            self._observations[service.name] = dict(zip(self.snapshot.ids[rows].tolist(), observations, strict=True))
        return [self._observations[service.name][vehicle] for vehicle in vehicles.tolist()]
