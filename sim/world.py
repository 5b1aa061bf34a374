"""The simulated world of one run: vehicles, mobility, sites and links."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from .clustering import Clusters, ClusterSettings, update_clusters
from .core.exceptions import InputError
from .core.rng import sample_indices, sample_uniform_by_id
from .core.settings import ResolvedPath, Settings
from .mobility.grid import Grid
from .mobility.road import Road, RoadSettings
from .mobility.snapshot import Snapshot
from .mobility.traces import Trace, TraceSettings, read_trace
from .radio.links import Links
from .radio.settings import LinkSettings
from .sites.placement import place_sites
from .sites.table import Sites, SitesSettings
from .task_settings import TaskSettings
from .vehicles import VehicleSettings

MAX_ROUNDS = 1_000_000


class WorldSettings(Settings):
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed of every random number of the run."""
    rounds: int = Field(30, ge=1, le=MAX_ROUNDS)
    """The number of aggregations at the root. With duration_s, it is a limit only if it is set."""
    duration_s: float | None = Field(None, gt=0, le=1e9)
    """The simulated time at which the run ends."""
    evaluate_every_s: float | None = Field(None, gt=0)
    """Score only the first round that ends in each interval of this many simulated seconds. Unset, every round."""
    work_s: float = Field(5.0, gt=0, le=3600)
    """An offloading episode's length; at 2 GHz, the time for 320 samples, or for one call of your own app."""
    road: RoadSettings = RoadSettings()
    """The built-in road or grid, centered on (0, 0)."""
    mobility: TraceSettings = TraceSettings()
    """A mobility trace, which replaces the road."""
    vehicles: VehicleSettings = VehicleSettings()
    """Roles, CPUs and power."""
    links: LinkSettings = LinkSettings()
    """The radio and the backhaul."""
    clusters: ClusterSettings = ClusterSettings()
    """How vehicles form clusters."""
    sites: SitesSettings = SitesSettings()
    """The aggregators: RSUs, UAVs, and the HAP or the cloud."""
    tasks: TaskSettings = TaskSettings()
    """The tasks that vehicles offload."""
    modules: ResolvedPath = Field(".", validate_default=True)
    """The directory that is searched first for your own modules; by default, the scenario file's."""

    @model_validator(mode="after")
    def _validate_downlink(self) -> Self:
        if self.sites.cloud.count and self.links.downlink == "root":
            raise ValueError(
                'links.downlink: "root" is a broadcast to vehicles, which the cloud cannot send; use "hops"'
            )
        return self

    @model_validator(mode="after")
    def _validate_run_time_factors(self) -> Self:
        kind_count, class_count = self.run_time_shape
        factors = self.tasks.run_time_factors
        if factors is not None and [*map(len, factors)] != [class_count] * kind_count:
            raise ValueError(
                f"tasks.run_time_factors: expected tasks.kinds = {kind_count} rows of vehicles.hardware_classes = "
                f"{class_count} factors, but the rows have lengths {[*map(len, factors)]}"
            )
        return self

    @property
    def run_time_shape(self) -> tuple[int, int]:
        return self.tasks.kinds, self.vehicles.hardware_classes

    @property
    def has_hidden_run_times(self) -> bool:
        tasks = self.tasks
        return any((tasks.heterogeneity, tasks.run_time_factors, tasks.run_time_noise, self.vehicles.background_load))


class World:
    """`cpu_hz`, `makes_tasks` and `names` are indexed by vehicle id. `template` is for `resample`."""

    def __init__(self, settings: WorldSettings, template: "World | None" = None) -> None:
        self.settings = settings
        self.seed = settings.seed
        self.mobility: Road | Grid | Trace
        if settings.mobility.trace:
            self.mobility = template.mobility if template else read_trace(settings.mobility)
        elif settings.road.layout == "grid":
            self.mobility = Grid(settings.road, self.seed)
        else:
            self.mobility = Road(settings.road, self.seed)
        self.sites: Sites = template.sites if template else place_sites(settings.sites, self.mobility, self.seed)
        self.links: Links
        if template:
            self.links = template.links.resample(self.seed)
        else:
            self.links = Links(settings.links, self.seed, bool(settings.sites.cloud.count), settings.modules)
        self.names = self.mobility.names
        ids = np.arange(len(self.names))
        vehicles = settings.vehicles
        cpu_quantile = sample_uniform_by_id(ids, self.seed, "cpu")
        self.cpu_hz = vehicles.min_cpu_hz + cpu_quantile * (vehicles.max_cpu_hz - vehicles.min_cpu_hz)
        self.makes_tasks = np.isin(ids, sample_indices(len(ids), vehicles.task_share, self.seed, "role"))
        first_s, last_s = self.mobility.start_s, self.mobility.end_s
        start_s = settings.mobility.start_s
        self.start_s = first_s if start_s is None else start_s
        if not first_s <= self.start_s < last_s:
            raise InputError(f"mobility.start_s: {start_s} is outside the traffic, {first_s:g} to {last_s:g} s")

    def resample(self, seed: int) -> "World":
        """Return this trace and these sites with the road traffic, roles, CPUs and shadowing of `seed`."""
        return World(self.settings.model_copy(update={"seed": seed}), template=self)

    def observe(
        self, time_s: float, before: Clusters | None = None, server_round: int = 0
    ) -> tuple[Snapshot, Clusters]:
        """Return the vehicles at `time_s` and their clusters, which are updated from `before` or else newly formed."""
        snapshot = self.mobility.get_snapshot(time_s)
        return snapshot, self.update_clusters(snapshot, before or Clusters.empty(), server_round)

    def update_clusters(self, snapshot: Snapshot, before: Clusters, server_round: int) -> Clusters:
        """Return the clusters `before`, updated for `snapshot`. New ones record `server_round` as their first."""
        settings = self.settings
        return update_clusters(
            before, snapshot, self.makes_tasks, settings.clusters, settings.links.v2v.range_m, server_round
        )
