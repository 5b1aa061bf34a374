"""Roadside units, UAVs and the high-altitude platform (Shinde and Tarchi, section III), and the cloud."""

from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from ..core.arrays import Bools, Floats, Ints
from ..core.settings import NonNegative, Positive, ResolvedPath, Settings

SITE_TIERS = ("rsu", "uav", "hap")
RSU, UAV, HAP = range(3)
"""The values of `Sites.tier`. The cloud replaces the HAP, and has its value."""
MAX_SITES = 100_000

Point = Annotated[list[float], Field(min_length=2, max_length=2)]


class SiteSettings(Settings):
    """One tier of sites."""

    count: int | None = Field(None, ge=0, le=MAX_SITES)
    """The number of sites; 0 omits the tier. Unset, it follows the road's length or the traffic."""
    coverage: float | None = Field(None, gt=0, le=1)
    """Without count, positions or file: place enough RSUs or UAVs to cover this fraction of the traffic."""
    positions: list[Point] | None = None
    """The sites' positions as [[x, y], ...] in the road's or trace's coordinates. Unset, they are placed."""
    file: ResolvedPath | None = None
    """A file of SUMO POIs, or a table of x, y and optionally tier, radius_m, height_m, cap, name and time."""
    jitter_m: NonNegative = 0.0
    """The maximum random displacement of a placed site along the straight road."""
    radius_m: Positive | None = None
    """The coverage radius on the ground. Unset, the HAP covers the whole map, and at least 1,200 m."""
    height_m: NonNegative
    """The antenna's height above the road."""
    cap: int = Field(ge=1)
    """The maximum number of children of a site."""
    direct: bool = True
    """Whether vehicles may upload directly to this tier."""
    choices: int = Field(ge=1, le=4)
    """The number of nearest sites of this tier among which a planner chooses."""
    bandwidth_hz: Positive
    """The width of each site's band, which its active transfers share."""
    flops: Positive
    """Computing speed in FLOP/s."""
    tx_w: Positive
    """Transmit power."""
    rx_w: NonNegative
    """Power while receiving, for each link."""
    compute_w: NonNegative = 1.1
    """Power while aggregating."""


class CloudSettings(Settings):
    """The wired root. Its radio is a ground gateway for UAVs, at the center of the map."""

    radius_m: ClassVar[None] = None
    height_m: ClassVar[float] = 0.0
    direct: ClassVar[bool] = False
    choices: ClassVar[int] = 1

    count: int = Field(0, ge=0, le=1)
    """1 makes the cloud the root, in place of the HAP."""
    cap: int = Field(MAX_SITES, ge=1)
    """The maximum number of children."""
    bandwidth_hz: Positive = 100e6
    """The width of the gateway's band."""
    flops: Positive = 1e12
    """Computing speed in FLOP/s."""
    tx_w: Positive = 1.3
    """The gateway's power while sending."""
    rx_w: NonNegative = 1.2
    """The gateway's power while receiving, for each link."""
    compute_w: NonNegative = 1.1
    """Power while aggregating."""


class SitesSettings(Settings):
    rsu: SiteSettings = SiteSettings(
        radius_m=150, height_m=5, cap=8, choices=3, bandwidth_hz=25e6, flops=20e9, tx_w=1.3, rx_w=1.2
    )
    """Roadside units."""
    uav: SiteSettings = SiteSettings(
        radius_m=300, height_m=1000, cap=16, choices=2, bandwidth_hz=75e6, flops=20e9, tx_w=1.2, rx_w=1.0
    )
    """Unmanned aerial vehicles."""
    hap: SiteSettings = SiteSettings(
        height_m=10_000, cap=32, direct=False, choices=1, bandwidth_hz=250e6, flops=40e9, tx_w=1.1, rx_w=0.9
    )
    """The high-altitude platform; there is one at most."""
    cloud: CloudSettings = CloudSettings()
    """A wired root, which RSUs reach over `links.backhaul` and UAVs through a gateway at the center of the map."""

    @model_validator(mode="after")
    def _validate_root(self) -> Self:
        if self.cloud.count and self.hap.count != 0 and (self.hap.count or self.hap.positions or self.hap.file):
            raise ValueError("there can be one root, but both the HAP and the cloud are set; set one's count to 0")
        return self


@dataclass(frozen=True)
class SiteList:
    """One tier's sites, before the tier's settings fill in what they lack."""

    xy: Floats
    values: dict[str, Floats] = field(default_factory=dict)
    """By key of `SiteSettings`, each site's own value, or NaN."""
    paths: dict[int, Floats] = field(default_factory=dict)
    """By row of `xy`, a moving site's waypoints (time, x, y, height), sorted by time. A height may be NaN."""


@dataclass(frozen=True)
class Sites:
    """One row for each site: RSUs, then UAVs, then the HAP or the cloud."""

    ids: Ints
    names: NDArray[np.str_]
    tier: Ints
    tier_names: NDArray[np.str_]
    """One of `SITE_TIERS`, or "cloud"."""
    is_wired: Bools
    """True for the cloud."""
    xyz: Floats
    radius_m: Floats
    cap: Ints
    direct: Bools
    choices: Ints
    bandwidth_hz: Floats
    flops: Floats
    tx_w: Floats
    rx_w: Floats
    compute_w: Floats
    paths: dict[int, Floats] = field(default_factory=dict)
    """By site id, a moving site's waypoints (time, x, y, height), sorted by time."""

    @classmethod
    def build(cls, settings: SitesSettings, xy: list[Floats], root_radius_m: float = 1200.0) -> "Sites":
        """Return the sites at `xy`, which has an (n, 2) array of ground positions for each tier.

        A tier with no `radius_m` gets `root_radius_m`.
        """
        tier_names = (*SITE_TIERS[:HAP], "cloud") if settings.cloud.count else SITE_TIERS
        tier_settings = [getattr(settings, name) for name in tier_names]
        tier = np.repeat(np.arange(3), [len(points) for points in xy])

        def build_column(key: str) -> NDArray[Any]:
            return np.array([getattr(site, key) for site in tier_settings])[tier]

        names = [f"{tier_names[index]}{number}" for index in (RSU, UAV) for number in range(len(xy[index]))]
        names += [tier_names[HAP]] * len(xy[HAP])
        return cls(
            ids=np.arange(len(tier)),
            names=np.array(names, dtype=np.str_),
            tier=tier,
            tier_names=np.array(tier_names)[tier],
            is_wired=(tier == HAP) & bool(settings.cloud.count),
            xyz=np.column_stack([np.concatenate(xy), build_column("height_m")]).astype(float),
            radius_m=np.array([site.radius_m or root_radius_m for site in tier_settings], float)[tier],
            paths={},
            **{item.name: build_column(item.name) for item in fields(cls)[7:-1]},
        )

    def __len__(self) -> int:
        return len(self.ids)

    def filter_rows(self, rows: Bools) -> "Sites":
        """Return the sites that the mask `rows` selects. They keep their ids."""
        return replace(self, **{item.name: getattr(self, item.name)[rows] for item in fields(self)[:-1]})

    def at(self, time_s: float) -> "Sites":
        """Return the sites at `time_s`: linear between waypoints, and constant before the first and after the last."""
        if not self.paths:
            return self
        xyz = self.xyz.copy()
        for row in np.flatnonzero(np.isin(self.ids, list(self.paths))):
            waypoint_s, *axes = self.paths[self.ids[row]].T
            xyz[row] = [np.interp(time_s, waypoint_s, axis) for axis in axes]
        return replace(self, xyz=xyz)

    @property
    def root(self) -> int | None:
        """The row of the HAP or the cloud, if there is one."""
        return len(self) - 1 if HAP in self.tier[-1:] else None
