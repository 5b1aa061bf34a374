"""The endpoints of the network, and which of them are connected when.

An endpoint is a vehicle's id, or the number of vehicles plus a site's id.
"""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.jit import compile_kernel
from ..mobility.snapshot import Snapshot
from ..mobility.tracks import (
    Paths,
    Tracks,
    compute_exit_s,
    compute_link_end_s,
    compute_motion,
    create_static_tracks,
    find_next_sample,
)
from ..radio.interference import assign_channels
from ..radio.links import V2V
from ..sites.table import RSU, UAV
from ..world import World

ENDPOINT = np.dtype(
    [
        ("kind", "i8"),  # a site's tier, or `V2V` for a vehicle: the radio of the links to its children
        ("height_m", "f8"),
        ("range_m", "f8"),
        ("bandwidth_hz", "f8"),
        ("channel", "i8"),
        ("tx_w", "f8"),  # a vehicle's is its power to a site
        ("rx_w", "f8"),
        ("is_direct", "?"),
        ("is_cloud", "?"),
    ],
    align=True,
)
MIN_LINK_S = 1e-6
"""A link that ends sooner is not offered, so that rounding cannot reattach a child at the edge that it just crossed."""


class Topology(NamedTuple):
    vehicle_count: int
    endpoints: np.ndarray
    tracks: Tracks
    paths: Paths
    waypoint_height_m: Floats
    """The heights of the first samples of `paths`, which are the sites' waypoints."""


class TopologyBuilder:
    """Builds the topology of each snapshot of `world`."""

    def __init__(self, world: World) -> None:
        sites, settings = world.sites, world.settings
        self._vehicle_count = vehicle_count = len(world.names)
        self._channel_count = settings.links.reuse if settings.links.interference else 1
        self._endpoints = np.zeros(vehicle_count + len(sites), ENDPOINT)
        vehicle_rows, site_rows = self._endpoints[:vehicle_count], self._endpoints[vehicle_count:]
        vehicle_rows["kind"] = V2V
        for name in ("range_m", "bandwidth_hz"):
            vehicle_rows[name] = getattr(settings.links.v2v, name)
        for name in ("tx_w", "rx_w"):
            vehicle_rows[name] = getattr(settings.vehicles, name)
        for name in ("bandwidth_hz", "tx_w", "rx_w"):
            site_rows[name] = getattr(sites, name)
        site_rows["kind"] = sites.tier
        site_rows["height_m"] = sites.xyz[:, 2]
        site_rows["range_m"] = sites.radius_m
        site_rows["is_direct"] = sites.direct
        site_rows["is_cloud"] = sites.is_wired
        for tier in (RSU, UAV):
            rows = sites.tier == tier
            site_rows["channel"][rows] = assign_channels(sites.xyz[rows, :2], self._channel_count)

        self._tracks = create_static_tracks(np.vstack([np.zeros((vehicle_count, 2)), sites.xyz[:, :2]]))
        self._tracks["departure_s"][:vehicle_count] = -np.inf
        self._waypoints = np.vstack([np.empty((0, 4)), *sites.paths.values()])
        first = 0
        for site_id, waypoints in sites.paths.items():
            time_s, x, y, _ = waypoints[0]
            stop = first + len(waypoints)
            self._tracks[vehicle_count + site_id] = (time_s - 1, x, y, 0, 0, first, stop, np.inf)
            first = stop
        self._vehicle_path_s: Floats | None = None
        self._paths = Paths(self._waypoints[:, 0].copy(), self._waypoints[:, 1:3].copy())

    def build_topology(self, snapshot: Snapshot | None, heads: Ints) -> Topology:
        """Return the topology from `snapshot` on, with a V2V channel for each of the vehicles `heads`."""
        endpoints, tracks = self._endpoints, self._tracks.copy()
        if snapshot is not None:
            self._update_paths(snapshot)
            tracks[snapshot.ids] = snapshot.tracks
            for name in ("first", "stop"):
                tracks[name][snapshot.ids] += len(self._waypoints)
        if self._channel_count > 1:
            endpoints = endpoints.copy()
            head_xy = np.column_stack([tracks["x_m"][heads], tracks["y_m"][heads]])
            endpoints["channel"][heads] = assign_channels(head_xy, self._channel_count)
        return Topology(self._vehicle_count, endpoints, tracks, self._paths, self._waypoints[:, 3].copy())

    def _update_paths(self, snapshot: Snapshot) -> None:
        """Put the sites' waypoints before the vehicles' samples. All snapshots of a trace share their samples."""
        if not len(self._waypoints):
            self._paths = snapshot.paths
        elif snapshot.path_s is not self._vehicle_path_s:
            self._vehicle_path_s = snapshot.path_s
            time_s = np.concatenate([self._waypoints[:, 0], snapshot.path_s])
            self._paths = Paths(time_s, np.ascontiguousarray(np.vstack([self._waypoints[:, 1:3], snapshot.path_xy])))


@compile_kernel()
def compute_height_m(topology: Topology, endpoint: int, time_s: float) -> float:
    track = topology.tracks[endpoint]
    if endpoint < topology.vehicle_count or track["first"] == track["stop"]:
        return topology.endpoints[endpoint]["height_m"]
    sample = find_next_sample(topology.paths, track, time_s, False)
    path_s, height_m = topology.paths.time_s, topology.waypoint_height_m
    if sample == track["first"] or sample == track["stop"]:
        return height_m[min(sample, track["stop"] - 1)]
    fraction = (time_s - path_s[sample - 1]) / (path_s[sample] - path_s[sample - 1])
    return height_m[sample - 1] + fraction * (height_m[sample] - height_m[sample - 1])


@compile_kernel()
def is_wired(topology: Topology, child: int, parent: int) -> bool:
    return topology.endpoints[parent]["is_cloud"] and topology.endpoints[child]["kind"] == RSU


@compile_kernel()
def compute_link(topology: Topology, child: int, parent: int, time_s: float, limit_s: float) -> tuple[float, bool]:
    """Return when the link ends, but at most `limit_s`, and whether an endpoint has left the road by then."""
    if is_wired(topology, child, parent):
        return limit_s, False
    a, b = topology.tracks[child], topology.tracks[parent]
    end_s = compute_link_end_s(topology.paths, a, b, topology.endpoints[parent]["range_m"], time_s, limit_s)
    return end_s, end_s < np.inf and end_s >= min(a["departure_s"], b["departure_s"])


@compile_kernel()
def predict_link(topology: Topology, child: int, parent: int, time_s: float) -> tuple[float, float]:
    """Return the sojourn time at the present velocities, and the ground distance."""
    a, b = topology.tracks[child], topology.tracks[parent]
    ax, ay, avx, avy = compute_motion(topology.paths, a, time_s)
    bx, by, bvx, bvy = compute_motion(topology.paths, b, time_s)
    ground_m = np.sqrt((ax - bx) ** 2 + (ay - by) ** 2)
    if is_wired(topology, child, parent):
        return np.inf, ground_m
    if time_s >= min(a["departure_s"], b["departure_s"]):
        return 0.0, ground_m
    return compute_exit_s(ax - bx, ay - by, avx - bvx, avy - bvy, topology.endpoints[parent]["range_m"]), ground_m


@compile_kernel()
def compute_link_table(topology: Topology, children: Ints, parents: Ints, time_s: float) -> Floats:
    """Return a row for each pair: the link's end, 1 if an endpoint leaves then, and the predicted sojourn time."""
    table = np.empty((len(children), 3))
    for i in range(len(children)):
        table[i, 0], table[i, 1] = compute_link(topology, children[i], parents[i], time_s, np.inf)
        table[i, 2] = predict_link(topology, children[i], parents[i], time_s)[0]
    return table


@compile_kernel()
def list_parents(topology: Topology, child: int, heads: Ints, time_s: float) -> list[tuple[float, float, int]]:
    """Return (-sojourn time, ground distance, endpoint) of each site or head to which `child` can attach."""
    endpoints, vehicle_count = topology.endpoints, topology.vehicle_count
    site_count = len(endpoints) - vehicle_count
    candidates = []
    for index in range(site_count + len(heads)):
        parent = vehicle_count + index if index < site_count else heads[index - site_count]
        if child >= vehicle_count:
            is_allowed = index < site_count and endpoints[parent]["kind"] > endpoints[child]["kind"]
        else:
            is_allowed = endpoints[parent]["is_direct"] if index < site_count else parent != child
        if is_allowed and compute_link(topology, child, parent, time_s, time_s + MIN_LINK_S)[0] == time_s + MIN_LINK_S:
            sojourn_s, ground_m = predict_link(topology, child, parent, time_s)
            candidates.append((-sojourn_s, ground_m, parent))
    return candidates
