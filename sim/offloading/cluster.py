"""A cluster as arrays: the part of the world that an episode needs."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from safetensors.numpy import load, save
from scipy.spatial import KDTree

from ..clustering import Clusters
from ..core.arrays import Bools, Floats, Ints
from ..core.rng import SeedKey
from ..mobility.snapshot import Snapshot, predict_sojourn_s
from ..radio.rates import compute_rate_bps
from ..world import World


@dataclass(frozen=True)
class Cluster:
    """One row per member, the head first. Times are relative to the episode's start; links are [members, members]."""

    ids: Ints
    """Negative for a site that takes subtasks."""
    cpu_hz: Floats
    makes_tasks: Bools
    xy: Floats
    velocity: Floats
    remaining_trip_s: Floats
    """The time until each member leaves the road."""
    rate_bps: Floats
    link_duration_s: Floats
    """The actual duration of each link; 0 for no link. Policies observe it only after the link has ended."""
    predicted_duration_s: Floats
    """The duration of each link at constant velocities."""

    @classmethod
    def still(cls, cpu_hz: Sequence[float], rate_bps: Floats | float) -> "Cluster":
        """Return a stationary owner, first in `cpu_hz`, and its helpers. `rate_bps` is a scalar or a matrix by pair."""
        rows = np.arange(len(cpu_hz))
        infinite_s = np.full((len(cpu_hz),) * 2, np.inf)
        xy = np.zeros((len(rows), 2))
        rates = np.where(np.eye(len(rows)), np.inf, rate_bps)
        return cls(
            ids=rows,
            cpu_hz=np.array(cpu_hz, float),
            makes_tasks=rows == 0,
            xy=xy,
            velocity=xy,
            remaining_trip_s=infinite_s[0],
            rate_bps=rates,
            link_duration_s=infinite_s,
            predicted_duration_s=infinite_s,
        )

    def to_bytes(self) -> bytes:
        return save({field.name: np.ascontiguousarray(getattr(self, field.name)) for field in fields(self)})

    @classmethod
    def from_bytes(cls, data: bytes) -> "Cluster":
        return cls(**load(data))


def build_clusters(world: World, snapshot: Snapshot, clusters: Clusters, heads: Ints, *key: SeedKey) -> list[Cluster]:
    """Return the cluster of each of `heads`, which are rows of `snapshot`. `key` seeds the shadowing."""
    range_m = world.settings.links.v2v.range_m
    size = clusters.size
    remaining_trip_s = snapshot.remaining_trip_s
    by_head = np.lexsort((clusters.head != np.arange(len(size)), clusters.head))
    ends = np.cumsum(size)
    members = [by_head[ends[head] - size[head] : ends[head]] for head in heads]
    if not members:
        return []
    source = np.concatenate([np.repeat(rows, len(rows)) for rows in members])
    target = np.concatenate([np.tile(rows, len(rows)) for rows in members])
    offset_m = snapshot.xy[source] - snapshot.xy[target]
    relative_velocity = snapshot.velocity[source] - snapshot.velocity[target]
    links = np.stack([
        world.links.compute_v2v_rate_bps(snapshot, source, target, *key),
        snapshot.compute_link_duration_s(source, target, range_m),
        predict_sojourn_s(offset_m, relative_velocity, range_m),
    ])  # fmt: skip
    links[:, source == target] = np.inf
    results = []
    for rows, table in zip(members, np.split(links, np.cumsum(size[heads] ** 2)[:-1], axis=1), strict=True):
        ids = snapshot.ids[rows]
        rate_bps, link_duration_s, predicted_duration_s = table.reshape(3, len(rows), len(rows))
        results.append(
            Cluster(
                ids=ids,
                cpu_hz=world.cpu_hz[ids],
                makes_tasks=world.makes_tasks[ids],
                xy=snapshot.xy[rows],
                velocity=snapshot.velocity[rows],
                remaining_trip_s=remaining_trip_s[rows],
                rate_bps=rate_bps,
                link_duration_s=link_duration_s,
                predicted_duration_s=predicted_duration_s,
            )
        )
    if world.settings.tasks.sites:
        sites_by_head, cluster_counts = _find_covering_sites(world, snapshot, clusters)
        for index, (head, rows) in enumerate(zip(heads, members, strict=True)):
            if sites := sites_by_head.get(head):
                results[index] = _append_sites(
                    results[index], world, snapshot, rows, np.array(sites), cluster_counts[sites], key
                )
    return results


def _find_covering_sites(world: World, snapshot: Snapshot, clusters: Clusters) -> tuple[dict[int, list[int]], Ints]:
    """Return by head the sites that cover a task vehicle of its cluster, and by site the number of such clusters."""
    sites = world.sites.at(snapshot.time_s)
    owners = np.flatnonzero(world.makes_tasks[snapshot.ids])
    sites_by_head: dict[int, list[int]] = {}
    cluster_counts = np.zeros(len(sites), int)
    tree = KDTree(snapshot.xy[owners])
    for site in np.flatnonzero(np.isin(sites.tier_names, world.settings.tasks.sites)):
        heads = np.unique(clusters.head[owners[tree.query_ball_point(sites.xyz[site, :2], sites.radius_m[site])]])
        cluster_counts[site] = len(heads)
        for head in heads:
            sites_by_head.setdefault(head, []).append(int(site))
    return sites_by_head, cluster_counts


def _append_sites(
    cluster: Cluster,
    world: World,
    snapshot: Snapshot,
    rows: Ints,
    site_indices: Ints,
    cluster_counts: Ints,
    key: tuple[SeedKey, ...],
) -> Cluster:
    """Add a share of each site's CPU and bandwidth. The uplink rate applies both ways; sites have no mutual links."""
    sites = world.sites.at(snapshot.time_s)
    site_count = len(site_indices)
    row = np.repeat(rows, site_count)
    site = np.tile(site_indices, len(rows))
    centre = sites.xyz[site, :2]
    radius_m = sites.radius_m[site]
    offset = snapshot.xy[row] - centre
    band_hz = sites.bandwidth_hz[site] / np.tile(cluster_counts, len(rows))
    gain = world.links.compute_gain_over_noise(
        sites.tier[site], np.hypot(*offset.T), sites.xyz[site, 2], np.zeros(len(row), bool),
        (snapshot.ids[row] << 32) + site, "offloading", *key,
    )  # fmt: skip
    between_sites = np.where(np.eye(site_count), np.inf, 0.0)

    def extend_matrix(table: Floats, values: Floats, corner: Floats) -> Floats:
        side = values.reshape(len(rows), site_count)
        return np.block([[table, side], [side.T, corner]])

    rate_bps = compute_rate_bps(band_hz, world.settings.vehicles.tx_w * gain, world.links.rate_model)
    return Cluster(
        ids=np.append(cluster.ids, -1 - site_indices),
        cpu_hz=np.append(cluster.cpu_hz, world.settings.tasks.site_cpu_hz / cluster_counts),
        makes_tasks=np.append(cluster.makes_tasks, np.zeros(site_count, bool)),
        xy=np.vstack([cluster.xy, sites.xyz[site_indices, :2]]),
        velocity=np.vstack([cluster.velocity, np.zeros((site_count, 2))]),
        remaining_trip_s=np.append(cluster.remaining_trip_s, np.full(site_count, np.inf)),
        rate_bps=extend_matrix(cluster.rate_bps, rate_bps, between_sites + np.inf),
        link_duration_s=extend_matrix(
            cluster.link_duration_s, snapshot.compute_coverage_duration_s(row, centre, radius_m), between_sites
        ),
        predicted_duration_s=extend_matrix(
            cluster.predicted_duration_s, predict_sojourn_s(offset, snapshot.velocity[row], radius_m), between_sites
        ),
    )


def encode_observations(
    world: World, snapshot: Snapshot, clusters: Clusters, rows: Ints, server_round: int
) -> list[bytes]:
    """Return the serialized cluster of the vehicle in each of the `rows` of `snapshot`."""
    heads, cluster_indices = np.unique(clusters.head[rows], return_inverse=True)
    encoded = [cluster.to_bytes() for cluster in build_clusters(world, snapshot, clusters, heads, server_round)]
    return [encoded[index] for index in cluster_indices]
