"""Clustering that persists across rounds (Ye et al., Algorithm 1), and the lowest-id and MOBIC baselines."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.spatial import KDTree

from .core.arrays import Bools, Floats, Ints
from .core.settings import NonNegative, Positive, Settings
from .mobility.snapshot import Snapshot


class ClusterSettings(Settings):
    """How vehicles form clusters and elect cluster heads."""

    method: Literal["mobility", "lowest-id", "mobic", "none"] = "mobility"
    """The clustering algorithm: "mobility" (Ye et al.), the baselines "lowest-id" and "mobic", or "none"."""
    size: int = Field(50, ge=1, le=1000)
    """The maximum number of vehicles in a cluster, including its head."""
    heading_deg: float = Field(45.0, ge=0, le=180)
    """Two vehicles in radio range are neighbours if their headings differ by at most this angle."""
    speed_scale_kmh: Positive = 30.0
    """The divisor of speed differences in the head factor and the entry factor."""
    head_weights: list[NonNegative] = Field([0.4, 0.4, 0.2], min_length=3, max_length=3)
    """The weights of relative velocity, distance and 1 / neighbours in the head factor (Ye et al., eq. 23)."""
    entry_weights: list[NonNegative] = Field([0.5, 0.5], min_length=2, max_length=2)
    """The weights of speed difference and of task vehicles per resource vehicle in the entry factor (eq. 26)."""
    entry_limit: Positive = 0.6
    """A head admits a vehicle whose entry factor is below this threshold."""
    drift_kmh: Positive = 15.0
    """A member leaves its cluster when its speed differs from the cluster's mean by more than this."""
    beacon_s: Positive = 1.0
    """The time between MOBIC's beacons."""


@dataclass(frozen=True)
class Clusters:
    """A row for each vehicle of a snapshot. A vehicle outside every cluster is its own head."""

    ids: Ints
    trip: Ints
    head: Ints
    """The head's row."""
    created_round: Ints
    """The round in which the vehicle's cluster was formed."""

    @classmethod
    def empty(cls) -> "Clusters":
        return cls(*np.zeros((4, 0), np.int64))

    @property
    def size(self) -> Ints:
        """By row, the size of the cluster that the vehicle heads; 0 for a member."""
        return np.bincount(self.head, minlength=len(self.head))


def update_clusters(
    previous: Clusters,
    snapshot: Snapshot,
    makes_tasks: Bools,
    settings: ClusterSettings,
    range_m: float,
    server_round: int,
) -> Clusters:
    """Return the clusters of `snapshot`, starting from the last round's, `previous` (Ye et al., Algorithm 1).

    `makes_tasks` is indexed by vehicle id, and `range_m` is the V2V range. New clusters record `server_round`.
    """
    head, created_round = _retain_clusters(previous, snapshot, server_round)
    if settings.method != "none" and len(head):
        builder = _ClusterBuilder(head, snapshot, makes_tasks[snapshot.ids], settings, range_m)
        was_head = builder.size > 0
        builder.remove_departed_members()
        builder.merge_clusters()
        builder.join_clusters(applicants=builder.size == 1, heads=builder.size > 1)
        builder.elect_heads()
        created_round = np.where(was_head, created_round, server_round)[head]
    return Clusters(ids=snapshot.ids, trip=snapshot.trip, head=head, created_round=created_round)


def count_head_changes(previous: Clusters, current: Clusters) -> int:
    """Count the vehicles that are in both `previous` and `current` and whose head differs."""
    _, previous_rows, current_rows = np.intersect1d(previous.ids, current.ids, assume_unique=True, return_indices=True)
    return int(np.sum(previous.ids[previous.head[previous_rows]] != current.ids[current.head[current_rows]]))


def _retain_clusters(previous: Clusters, snapshot: Snapshot, server_round: int) -> tuple[Ints, Ints]:
    """Return each row's head and creation round. A vehicle is unclustered if its trip or its head's has ended."""
    head = np.arange(len(snapshot.ids))
    created_round = np.full(len(snapshot.ids), server_round)
    _, previous_rows, current_rows = np.intersect1d(previous.ids, snapshot.ids, assume_unique=True, return_indices=True)
    row = np.full(len(previous.ids), -1)
    row[previous_rows] = np.where(previous.trip[previous_rows] == snapshot.trip[current_rows], current_rows, -1)
    is_retained = (row >= 0) & (row[previous.head] >= 0)
    head[row[is_retained]] = row[previous.head[is_retained]]
    created_round[row[is_retained]] = previous.created_round[is_retained]
    return head, created_round


class _ClusterBuilder:
    """The steps of Algorithm 1, which update `head` in place. `rank` orders the vehicles by head factor."""

    def __init__(self, head: Ints, snapshot: Snapshot, makes_tasks: Bools, settings: ClusterSettings, range_m: float):
        self.head = head
        self.snapshot = snapshot
        self.settings = settings
        self.range_m = range_m
        self.makes_tasks = makes_tasks
        self.speed_kmh = np.linalg.norm(snapshot.velocity, axis=1) * 3.6
        self.rows = np.arange(len(head))
        pairs = KDTree(snapshot.xy).query_pairs(range_m, output_type="ndarray")
        source, target = pairs[self.are_neighbours(*pairs.T)].T
        # The directed edges of the neighbour graph.
        self.source = np.concatenate([source, target])
        self.target = np.concatenate([target, source])
        self.order = np.argsort(self.compute_head_factor(), kind="stable")  # ties go to the lower id
        self.rank = np.argsort(self.order)
        self._update_totals()

    def _update_totals(self) -> None:
        self.size = np.bincount(self.head, minlength=len(self.head))
        self.speed_sum_kmh = np.bincount(self.head, self.speed_kmh, len(self.head))
        self.task_count = np.bincount(self.head, self.makes_tasks, len(self.head))

    def are_neighbours(self, source: Ints, target: Ints | int) -> Bools:
        xy = self.snapshot.xy
        heading = self.snapshot.heading
        offset = xy[source] - xy[target]
        heading_difference = heading[source] - heading[target]
        max_chord = 2 * np.sin(np.radians(self.settings.heading_deg) / 2) + 1e-9
        return (np.hypot(*offset.T) <= self.range_m) & (np.hypot(*heading_difference.T) <= max_chord)

    def compute_head_factor(self) -> Floats:
        """Return each vehicle's head factor (eqs. 20 to 23). The lowest makes the best head."""
        source = self.source
        target = self.target
        settings = self.settings
        neighbour_count = np.maximum(np.bincount(source, minlength=len(self.rows)), 1)
        offset = self.snapshot.xy[source] - self.snapshot.xy[target]
        distance_m = np.hypot(*offset.T)
        # Eq. 20 uses velocity vectors; eqs. 24 and 26 use scalar speeds.
        relative_velocity = self.snapshot.velocity[source] - self.snapshot.velocity[target]

        def average_over_neighbours(values: Floats) -> Floats:
            return np.bincount(source, values, len(self.rows)) / neighbour_count

        if settings.method == "lowest-id":
            return self.snapshot.ids.astype(float)
        if settings.method == "mobic":  # received power falls with the fourth power of distance
            previous_distance_m = np.hypot(*(offset - relative_velocity * settings.beacon_s).T)
            return average_over_neighbours(
                (40 * np.log10(np.maximum(previous_distance_m, 1) / np.maximum(distance_m, 1))) ** 2
            )
        relative_speed = average_over_neighbours(np.hypot(*relative_velocity.T) * 3.6) / settings.speed_scale_kmh
        relative_distance = average_over_neighbours(distance_m) / self.range_m
        return np.dot(settings.head_weights, [relative_speed, relative_distance, 1 / neighbour_count])

    def can_admit(self, head: int, speed_kmh: float, joining_count: int) -> bool:
        """Return whether the cluster of `head` has capacity, and the entry factor (eq. 26) is below its limit."""
        settings = self.settings
        size = self.size[head]
        task_count = self.task_count[head]
        speed_difference = abs(speed_kmh - self.speed_sum_kmh[head] / size) / settings.speed_scale_kmh
        speed_weight, load_weight = settings.entry_weights
        entry_factor = speed_weight * speed_difference + load_weight * task_count / max(size - task_count, 1)
        has_capacity = size + joining_count <= settings.size
        return has_capacity and (settings.method != "mobility" or entry_factor < settings.entry_limit)

    def move_vehicle(self, vehicle: int, new_head: int) -> None:
        for cluster, sign in ((self.head[vehicle], -1), (new_head, 1)):
            self.size[cluster] += sign
            self.speed_sum_kmh[cluster] += sign * self.speed_kmh[vehicle]
            self.task_count[cluster] += sign * self.makes_tasks[vehicle]
        self.head[vehicle] = new_head

    def remove_departed_members(self) -> None:
        """Remove the members that are no longer neighbours of their head, or whose speed has drifted."""
        has_departed = ~self.are_neighbours(self.rows, self.head)
        if self.settings.method == "mobility":
            mean_kmh = self.speed_sum_kmh[self.head] / self.size[self.head]
            has_departed |= np.abs(self.speed_kmh - mean_kmh) > self.settings.drift_kmh
        self.head[has_departed] = self.rows[has_departed]
        self._update_totals()

    def merge_clusters(self) -> None:
        """Merge the clusters of neighbouring heads under the better head. Members out of its range leave."""
        source = self.source
        target = self.target
        is_head_pair = (self.size[source] > 1) & (self.size[target] > 1) & (self.rank[source] < self.rank[target])
        for ranks in sorted(zip(self.rank[source[is_head_pair]], self.rank[target[is_head_pair]], strict=True)):
            better, other = self.order[list(ranks)]
            size = self.size[other]
            if size > 1 and self.size[better] > 1 and self.can_admit(better, self.speed_sum_kmh[other] / size, size):
                members = np.flatnonzero(self.head == other)
                for member, is_neighbour in zip(members.tolist(), self.are_neighbours(members, better), strict=True):
                    self.move_vehicle(member, better if is_neighbour else member)

    def find_best_neighbour_rank(self, vehicles: Bools, candidates: Bools) -> Ints:
        """Return the lowest rank of a neighbour in `candidates` for each of `vehicles`; the row count if none."""
        best_rank = np.full(len(self.rows), len(self.rows))
        edges = vehicles[self.source] & candidates[self.target]
        np.minimum.at(best_rank, self.source[edges], self.rank[self.target[edges]])
        return best_rank

    def join_clusters(self, applicants: Bools, heads: Bools) -> None:
        """Let each of `applicants`, in order of head factor, request to join its best neighbour among `heads`."""
        best_rank = self.find_best_neighbour_rank(applicants, heads)
        for vehicle in self.order[best_rank[self.order] < len(best_rank)]:
            if self.can_admit(head := self.order[best_rank[vehicle]], self.speed_kmh[vehicle], 1):
                self.move_vehicle(vehicle, head)

    def elect_heads(self) -> None:
        """Make each unclustered vehicle with the best rank in its neighbourhood a head, until none remains."""
        unclustered = self.size == 1
        while unclustered.any():
            heads = unclustered & (self.rank < self.find_best_neighbour_rank(unclustered, unclustered))
            self.join_clusters(unclustered & ~heads, heads)
            unclustered &= ~heads & (self.head == self.rows)
