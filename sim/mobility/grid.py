"""The urban grid of 3GPP TR 37.885. A vehicle that leaves one edge starts a new trip at the opposite edge."""

from functools import cached_property

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.jit import compile_kernel
from ..core.kernel_rng import hash_to_uniform
from ..core.rng import derive_seed, sample_uniform_by_id
from .road import RoadSettings, sample_speeds_mps
from .snapshot import Snapshot

BLOCK_M = (433.0, 250.0)
"""The distance between junctions along x and along y."""
STRAIGHT_PROBABILITY = 0.5
"""At a junction. Left and right turns share the remainder equally."""
TRAFFIC_SPACING_M = 5.0

VEHICLE = np.dtype(
    [
        ("time_s", "f8"),
        ("xy", "f8", 2),
        ("axis", "i8"),  # 0 on a street along x, 1 along y
        ("direction", "f8"),  # +1 or -1 along that axis
        ("speed_mps", "f8"),
        ("lane_offset_m", "f8"),  # to the right of the street's center line
        ("junction_count", "i8"),
        ("trip", "i8"),
        ("id", "i8"),
    ]
)


class Grid:
    """Two-way streets with right-hand traffic, centered on (0, 0). The map's edges cut the outer blocks in half."""

    start_s, end_s = 0.0, np.inf

    def __init__(self, road: RoadSettings, seed: int) -> None:
        self.ids = np.arange(road.vehicles)
        self.names = [f"v{vehicle}" for vehicle in self.ids]
        self.last_sample_s = np.full(road.vehicles, np.inf)
        self._block_counts = np.array(road.blocks)
        self._size_m = self._block_counts * BLOCK_M
        self.bounds = np.array([-self._size_m / 2, self._size_m / 2])
        self._turn_seed = np.uint64(derive_seed(seed, "grid", "turn"))
        self._initial_state = self._place_vehicles(road, seed)
        # Each vehicle's state at the start of its trip at `_state_s`, from which later snapshots continue.
        self._state = self._initial_state.copy()
        self._state_s = 0.0

    @cached_property
    def streets(self) -> Floats:
        """The two ends of each street's center line, with the shape (streets, 2, 2)."""
        streets = []
        for axis in (0, 1):
            ends = np.tile(self.bounds, (self._block_counts[1 - axis], 1, 1))
            ends[:, :, 1 - axis] = self._get_street_m(1 - axis, np.arange(len(ends)))[:, None]
            streets.append(ends)
        return np.concatenate(streets)

    @cached_property
    def junctions(self) -> Floats:
        """The center of each junction, with the shape (junctions, 2)."""
        return self._get_street_m(np.arange(2), np.indices(tuple(self._block_counts)).reshape(2, -1).T)

    @cached_property
    def traffic_points(self) -> Floats:
        """Points spread evenly along the streets, as the traffic is on average."""
        return np.concatenate([
            np.linspace(start, end, round(np.linalg.norm(end - start) / TRAFFIC_SPACING_M), endpoint=False)
            for start, end in self.streets
        ])  # fmt: skip

    def get_snapshot(self, time_s: float) -> Snapshot:
        """Return the vehicles at `time_s`, each with its path to the edge of the map."""
        if time_s < self._state_s:
            self._state = self._initial_state.copy()
        self._state_s = time_s = float(time_s)
        path_range, path_s, path_xy = _trace_trips(self._state, self._size_m, self._turn_seed, time_s)
        next_sample = path_range[:, 0]
        displacement = path_xy[next_sample] - path_xy[next_sample - 1]
        heading = np.sign(displacement)
        velocity = heading * self._state["speed_mps"][:, None]
        return Snapshot(
            time_s=time_s,
            ids=self.ids,
            xy=path_xy[next_sample - 1] + velocity * (time_s - path_s[next_sample - 1])[:, None],
            velocity=velocity,
            heading=heading,
            trip=self._state["trip"].copy(),
            path_range=path_range,
            path_s=path_s,
            path_xy=path_xy,
        )

    def _get_street_m(self, axis: Ints | int, index: Floats | Ints) -> Floats:
        """Return the coordinate along `axis` of the crossing street with this index."""
        return (index + 0.5) * np.take(BLOCK_M, axis) - self._size_m[axis] / 2

    def _place_vehicles(self, road: RoadSettings, seed: int) -> np.ndarray:
        """Return a uniform distribution over the lanes, which the random turns preserve."""
        axis_draw, street_draw, position_draw, direction_draw, lane_draw = (
            sample_uniform_by_id(self.ids, seed, "grid", index) for index in range(5)
        )
        axis = (axis_draw > BLOCK_M[0] / sum(BLOCK_M)).astype(np.int64)
        vehicles = np.zeros(road.vehicles, VEHICLE)
        vehicles["id"] = self.ids
        vehicles["axis"] = axis
        vehicles["direction"] = np.where(direction_draw < 0.5, 1, -1)
        vehicles["speed_mps"] = sample_speeds_mps(road, seed)
        vehicles["lane_offset_m"] = (np.floor(lane_draw * road.lanes) + 0.5) * road.lane_m
        street_m = self._get_street_m(1 - axis, np.floor(street_draw * self._block_counts[1 - axis]))
        right = vehicles["direction"] * (2 * axis - 1)
        vehicles["xy"][self.ids, axis] = (position_draw - 0.5) * self._size_m[axis]
        vehicles["xy"][self.ids, 1 - axis] = street_m + right * vehicles["lane_offset_m"]
        return vehicles


@compile_kernel()
def _drive_segment(vehicle: np.void, size_m: Floats, turn_seed: np.uint64) -> bool:
    """Move `vehicle` to the next junction, and turn there. Return False if it reaches the map's edge instead."""
    axis, direction, offset_m = vehicle["axis"], vehicle["direction"], vehicle["lane_offset_m"]
    block_m, edge_m = BLOCK_M[axis], size_m[axis] / 2
    driven_m = edge_m + direction * vehicle["xy"][axis]
    # A left turn ends `offset_m` before its junction's center, which must not count as the next junction.
    target_m = (np.floor((driven_m + offset_m + 1) / block_m + 0.5) + 0.5) * block_m
    is_on_map = target_m < size_m[axis]
    if is_on_map:
        draw = hash_to_uniform((vehicle["id"] << 32) + vehicle["junction_count"], turn_seed)
        vehicle["junction_count"] += 1
        if draw > STRAIGHT_PROBABILITY:
            turn = 1 if draw > (1 + STRAIGHT_PROBABILITY) / 2 else -1  # left or right
            target_m += turn * offset_m
            vehicle["axis"] = 1 - axis
            vehicle["direction"] = direction * turn * (1 - 2 * axis)
    else:
        target_m = size_m[axis]
    vehicle["xy"][axis] = direction * (target_m - edge_m)
    vehicle["time_s"] += (target_m - driven_m) / vehicle["speed_mps"]
    return is_on_map


@compile_kernel()
def _trace_trips(
    vehicles: np.ndarray, size_m: Floats, turn_seed: np.uint64, time_s: float
) -> tuple[Ints, Floats, Floats]:
    """Advance `vehicles` to the start of their trips at `time_s`, and return a `Snapshot`'s three path arrays."""
    path_range = np.empty((len(vehicles), 2), np.int64)
    samples = [(0.0, 0.0, 0.0) for _ in range(0)]
    cursor = vehicles.copy()
    for index in range(len(vehicles)):
        vehicle, first = cursor[index], len(samples)
        while True:
            samples.append((vehicle["time_s"], vehicle["xy"][0], vehicle["xy"][1]))
            if _drive_segment(vehicle, size_m, turn_seed):
                continue
            if vehicle["time_s"] > time_s:
                break
            del samples[first:]
            vehicle["xy"][vehicle["axis"]] *= -1
            vehicle["trip"] += 1
            vehicles[index] = vehicle
        samples.append((vehicle["time_s"], vehicle["xy"][0], vehicle["xy"][1]))
        while samples[first][0] <= time_s:
            first += 1
        path_range[index, 0], path_range[index, 1] = first, len(samples) - 1
    path_s, path_xy = np.empty(len(samples)), np.empty((len(samples), 2))
    for index, sample in enumerate(samples):
        path_s[index], path_xy[index, 0], path_xy[index, 1] = sample
    return path_range, path_s, path_xy
