"""A straight two-way road (Ye et al., eqs. 1 and 2). A vehicle that leaves one end starts a new trip at the other."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator
from scipy.special import ndtr, ndtri

from ..core.arrays import Floats
from ..core.rng import sample_uniform_by_id
from ..core.settings import Positive, Settings
from .snapshot import Snapshot

MAX_GRID_HALF_WIDTH_M = 100


class RoadSettings(Settings):
    """The built-in traffic, centered on (0, 0)."""

    layout: Literal["straight", "grid"] = "straight"
    """A straight road along x, or the urban grid of 3GPP TR 37.885."""
    length_m: float = Field(2000.0, ge=1, le=1e7)
    """The length of the straight road."""
    blocks: list[Annotated[int, Field(ge=1, le=100)]] = Field([3, 3], min_length=2, max_length=2)
    """The grid's size along x and y, in blocks of 433 m by 250 m."""
    vehicles: int = Field(150, ge=1, le=1_000_000)
    """The number of vehicles, which is constant."""
    lanes: int = Field(2, ge=1, le=100)
    """The number of lanes in each direction."""
    lane_m: Positive = 3.5
    """The distance between lanes."""
    speed_kmh: Positive = 35.0
    """The mean of the normal distribution from which each vehicle's constant speed is drawn."""
    speed_sd_kmh: Positive = 7.5
    """The standard deviation of the speed distribution."""
    min_speed_kmh: Positive = 20.0
    """The lower bound of the speed distribution."""
    max_speed_kmh: Positive = 50.0
    """The upper bound of the speed distribution."""

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        self.require_order("min_speed_kmh", "speed_kmh", "max_speed_kmh")
        if self.layout == "grid" and (width_m := self.lanes * self.lane_m) > MAX_GRID_HALF_WIDTH_M:
            raise ValueError(f"lanes x lane_m is {width_m:g} m, but the grid allows at most {MAX_GRID_HALF_WIDTH_M} m")
        return self


def sample_speeds_mps(road: RoadSettings, seed: int) -> Floats:
    """Return each vehicle's constant speed, from a truncated normal distribution."""
    quantile = sample_uniform_by_id(np.arange(road.vehicles), seed, "road", 2)
    limits = np.array([road.min_speed_kmh, road.max_speed_kmh])
    low, high = ndtr((limits - road.speed_kmh) / road.speed_sd_kmh)
    return (road.speed_kmh + road.speed_sd_kmh * ndtri(low + quantile * (high - low))) / 3.6


class Road:
    """The traffic of `road.layout = "straight"`. Its arrays are indexed by vehicle id."""

    start_s, end_s = 0.0, np.inf

    def __init__(self, road: RoadSettings, seed: int) -> None:
        self.ids = np.arange(road.vehicles)
        self.names = [f"v{vehicle}" for vehicle in self.ids]
        self.last_sample_s = np.full(road.vehicles, np.inf)
        self.length_m = road.length_m
        self.bounds = np.array([[-road.length_m / 2, 0.0], [road.length_m / 2, 0.0]])
        position, lane = (sample_uniform_by_id(self.ids, seed, "road", index) for index in range(2))
        self.initial_position_m = position * road.length_m  # uniform positions make exponential gaps
        lane_offset = np.floor(lane * 2 * road.lanes) - road.lanes + 0.5
        self.y = lane_offset * road.lane_m
        self.direction = -np.sign(lane_offset)
        self.speed_mps = sample_speeds_mps(road, seed)

    def get_snapshot(self, time_s: float) -> Snapshot:
        """Return the vehicles at `time_s`, each with its path to the end of the road."""
        trip, position_m = np.divmod(self.initial_position_m + self.speed_mps * time_s, self.length_m)
        heading = np.column_stack([self.direction, np.zeros(len(self.ids))])
        departure_s = time_s + (self.length_m - position_m) / self.speed_mps
        return Snapshot(
            time_s=time_s,
            ids=self.ids,
            xy=np.column_stack([self.direction * (position_m - self.length_m / 2), self.y]),
            velocity=heading * self.speed_mps[:, None],
            heading=heading,
            trip=trip.astype(np.int64),
            path_range=np.column_stack([self.ids, self.ids]),
            path_s=np.maximum(departure_s, np.nextafter(time_s, np.inf)),
            path_xy=np.column_stack([self.direction * self.length_m / 2, self.y]),
        )
