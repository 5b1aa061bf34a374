"""A planner's input (`Problem`), its output (`Plan`), and the forest that remains after admission."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..sim.core.arrays import Bools, Floats, Ints
from ..sim.core.rng import create_rng
from ..sim.mobility.snapshot import predict_sojourn_s
from ..sim.radio.links import Links
from ..sim.radio.rates import compute_rate_bps
from ..sim.sites.table import HAP, RSU, UAV, Sites
from ..sim.vehicles import VehicleSettings
from .settings import RoutingSettings

NOBODY = -1


@dataclass(frozen=True)
class Senders:
    """The vehicles that need a route, one row each: cluster heads, or learners if there are no clusters."""

    ids: Ints
    xy: Floats
    """Positions in m, of shape (senders, 2)."""
    velocity: Floats
    """In m/s, of shape (senders, 2)."""
    learners: Ints
    """The number of local updates in the sender's upload."""
    ready_s: Floats
    """The predicted time from receiving the model to starting the upload: training, and the cluster's transfers."""
    spent_j: Floats
    """The energy that the sender and its members use in that time."""


@dataclass(frozen=True)
class CandidateLinks:
    """Possible parents, of shape (children, columns). The columns are RSUs, UAVs and the root, each nearest first."""

    site: Ints
    """Rows of the sites. Where it is `NOBODY`, the other fields are undefined."""
    tier: Ints
    """The tier of each column."""
    ground_m: Floats
    signal_hz: Floats
    """Mean received power over noise density, or inf for a wire. Divided by a bandwidth, it is the SNR."""
    sojourn_s: Floats
    """The predicted time until the child leaves the site's coverage."""

    def first(self, allowed: Bools | bool = True) -> Ints:
        """Return each row's first site for which the mask `allowed` is true, or `NOBODY`."""
        site = np.where(allowed, self.site, NOBODY)
        return site[np.arange(len(site)), (site != NOBODY).argmax(axis=1)]


@dataclass(frozen=True)
class Problem:
    """The state at a planning instant. It has no information about the future."""

    senders: Senders
    sites: Sites
    bits: float
    """The size of a model, on every hop."""
    settings: RoutingSettings
    vehicles: VehicleSettings
    links: Links
    round: int = 0
    map_bounds_m: Floats | None = None
    """The corners ((min x, min y), (max x, max y)) of the area outside which trips end, if it is known."""

    def random(self, purpose: str) -> np.random.Generator:
        """Return a generator that depends only on the seed, the round and `purpose`."""
        return create_rng(self.links.seed, "routes", self.round, purpose)

    @cached_property
    def learner_count(self) -> int:
        """The number of learners, and at least 1 (M)."""
        return max(int(self.senders.learners.sum()), 1)

    @cached_property
    def covering_links(self) -> CandidateLinks:
        """The nearest sites of each tier that cover each sender."""
        return self._find_links(False, np.ones((len(self.senders.ids), 3), bool))

    @cached_property
    def choices(self) -> CandidateLinks:
        """The parents that each sender may have."""
        is_direct = np.isin(np.arange(3), self.sites.tier[self.sites.direct])
        if is_direct.all():
            return self.covering_links
        return self._find_links(False, np.tile(is_direct, (len(self.senders.ids), 1)))

    @cached_property
    def uplinks(self) -> CandidateLinks:
        """The parents that each site may have."""
        return self._find_links(True, self.sites.tier[:, None] < np.arange(3))

    @cached_property
    def is_destination(self) -> Bools:
        """By site, whether a tree that ends there delivers: the HAP or the cloud, or any site if there is neither."""
        return (self.sites.tier == HAP) | (self.sites.root is None)

    @cached_property
    def reaches_destination(self) -> Bools:
        """By site, whether some chain of `uplinks` leads to a destination."""
        reaches = self.is_destination.copy()
        for _ in (UAV, RSU):
            reaches |= self.uplinks.first(reaches[self.uplinks.site]) != NOBODY
        return reaches

    @cached_property
    def has_hop_downloads(self) -> bool:
        return self.links.settings.downlink == "hops"

    @cached_property
    def delay_s(self) -> Floats:
        """By site, the fixed delay of every transfer between it and a child."""
        return self.sites.is_wired * self.links.settings.backhaul.delay_s

    @cached_property
    def max_rate_bps(self) -> Floats:
        """By site, the limit on the rate of a transfer between it and a child."""
        return np.where(self.sites.is_wired, self.links.settings.backhaul.rate_bps, np.inf)

    @cached_property
    def edge_hz(self) -> Floats:
        """By site, `signal_hz` per watt at the edge of its coverage; inf for a cloud that has only wires."""
        sites = self.sites
        gain = self.links.compute_gain_over_noise(
            sites.tier, sites.radius_m, sites.xyz[:, 2], np.zeros(len(sites), bool)
        )
        return np.where(sites.is_wired & (UAV not in sites.tier), np.inf, gain)

    @cached_property
    def edge_download_s(self) -> Floats:
        """By site, the duration of a broadcast to the edge of its coverage, which bounds that to its children."""
        return self.compute_transfer_s(self.sites.tx_w * self.edge_hz, np.arange(len(self.sites)), 1)

    @cached_property
    def max_download_s(self) -> Floats:
        """By site, a bound on the time until its vehicles have the model, over all its routes."""
        uplinks = self.uplinks
        own_s = self.edge_download_s * (self.has_hop_downloads | (uplinks.first() == NOBODY))
        total_s = own_s
        for _ in (UAV, RSU):
            total_s = own_s + np.where(uplinks.site == NOBODY, 0.0, total_s[uplinks.site]).max(axis=1, initial=0.0)
        return total_s

    def rate_bps(self, signal_hz: Floats, site: Ints, children: Ints | int) -> Floats:
        """Return the rate of a link to `site` while `children` transfers share its band equally (eq. 5)."""
        is_wire = np.isinf(signal_hz)
        share_hz = self.sites.bandwidth_hz[site] / children
        radio_bps = compute_rate_bps(share_hz, np.where(is_wire, 1.0, signal_hz), self.links.rate_model)
        return np.minimum(np.where(is_wire, np.inf, radio_bps), self.max_rate_bps[site])

    def compute_transfer_s(self, signal_hz: Floats, site: Ints, child_count: Ints | int) -> Floats:
        """Return the duration of one model's transfer at `rate_bps`, with the backhaul's delay."""
        return self.delay_s[site] + self.bits / self.rate_bps(signal_hz, site, child_count)

    def compute_aggregation_s(self, site: Ints, child_count: Ints | int) -> Floats:
        """Return the time that `site` takes to aggregate `child_count` models."""
        return self.settings.count_aggregation_flop(child_count) / self.sites.flops[site]

    def predict_sojourn_s(self, sender: Ints, site: Ints) -> Floats:
        """Return the time until each `sender` leaves the coverage of `site`, at its present velocity."""
        offset_m = self.senders.xy[sender] - self.sites.xyz[site, :2]
        return predict_sojourn_s(offset_m, self.senders.velocity[sender], self.sites.radius_m[site])

    def compute_offset_m(self, from_sites: bool, child: Ints, site: Ints, time_s: Floats | None = None) -> Floats:
        """Return the (x, y, z) vector to `site` from each `child`, which is a row of the sites or of the senders.

        With `time_s`, a sender has moved for that long at its present velocity.
        """
        if from_sites:
            return self.sites.xyz[site] - self.sites.xyz[child]
        offset_m = self.sites.xyz[site]
        offset_m[:, :2] -= self.senders.xy[child]
        if time_s is not None:
            offset_m[:, :2] -= self.senders.velocity[child] * time_s[:, None]
        return offset_m

    def compute_signal_hz(
        self, from_sites: bool, child: Ints, site: Ints, apply_fading: bool = False, time_s: Floats | None = None
    ) -> Floats:
        """Return `signal_hz` of each upload from `child` to `site`: the mean, or with this round's random draws."""
        sites = self.sites
        x_m, y_m, rise_m = self.compute_offset_m(from_sites, child, site, time_s).T
        child_tier = sites.tier[child] if from_sites else np.full(len(child), NOBODY)
        is_airborne = (child_tier == UAV) & ~sites.is_wired[site]
        child_ids = (sites if from_sites else self.senders).ids[child]
        link_ids = (child_ids.astype(np.int64) << 32) + sites.ids[site] if apply_fading else None
        key = "site" if from_sites else "vehicle", self.round
        gain = self.links.compute_gain_over_noise(
            sites.tier[site], np.hypot(x_m, y_m), rise_m, is_airborne, link_ids, *key
        )
        tx_w = sites.tx_w[child] if from_sites else self.vehicles.tx_w
        return np.where((child_tier == RSU) & sites.is_wired[site], np.inf, gain * tx_w)

    def _find_links(self, from_sites: bool, allowed_tiers: Bools) -> CandidateLinks:
        """Return the links to the nearest covering sites. `allowed_tiers` has the shape (children, 3)."""
        from scipy.spatial import KDTree

        sites = self.sites
        xy = sites.xyz[:, :2] if from_sites else self.senders.xy
        blocks = []
        for tier in (RSU, UAV, HAP):
            rows = np.flatnonzero(sites.tier == tier)
            site = np.full((len(xy), 1), NOBODY)
            ground_m = np.zeros((len(xy), 1))
            if len(rows) and allowed_tiers[:, tier].any():
                ranks = 1 + np.arange(min(sites.choices[rows[0]], len(rows)))
                ground_m, nearest = KDTree(sites.xyz[rows, :2]).query(xy, ranks)
                is_covered = ground_m <= sites.radius_m[rows[nearest]]
                if from_sites and sites.is_wired[rows[0]]:
                    is_covered[sites.tier == RSU] = True
                site = np.where(is_covered & allowed_tiers[:, [tier]], rows[nearest], NOBODY)
            blocks.append((site, np.full(site.shape[1], tier), ground_m))
        site, column_tier, ground_m = (np.hstack(columns) for columns in zip(*blocks, strict=True))
        exists = site != NOBODY
        child = np.nonzero(exists)[0]
        signal_hz = np.zeros(site.shape)
        signal_hz[exists] = self.compute_signal_hz(from_sites, child, site[exists])
        sojourn_s = np.zeros(site.shape)
        sojourn_s[exists] = np.inf if from_sites else self.predict_sojourn_s(child, site[exists])
        return CandidateLinks(site=site, tier=column_tier, ground_m=ground_m, signal_hz=signal_hz, sojourn_s=sojourn_s)


@dataclass(frozen=True)
class Plan:
    """A parent for each sender and each site (eqs. 2 to 4): a row of the sites, or `NOBODY`."""

    vehicle: Ints
    site: Ints
    refused_by: Ints | None = None
    """For a sender with no parent, the site that it would have used without the caps. Only the tables use it."""


@dataclass(frozen=True)
class Forest:
    """A plan after admission. Parents are rows of the sites, or `NOBODY`."""

    vehicle: Ints
    """Each sender's parent."""
    site: Ints
    """Each site's parent."""
    child_count: Ints
    """By site."""
    vehicle_refused_by: Ints
    """The site whose cap refused each sender, or that it would have used without the caps."""
    site_refused_by: Ints
    has_fading: bool
    """Whether costs use this round's shadowing and fading, or the mean gains."""

    @property
    def active(self) -> Bools:
        """By site, whether an admitted sender is below it."""
        return self.child_count > 0

    def find_roots(self) -> Ints:
        """Return the root of each sender's tree, or `NOBODY` if the sender has no parent."""
        root = self.vehicle
        for _ in (RSU, UAV):
            parent = np.append(self.site, NOBODY)[root]
            root = np.where(parent == NOBODY, root, parent)
        return root


def admit(problem: Problem, plan: Plan, apply_fading: bool = False) -> Forest:
    """Apply the caps tier by tier (eqs. 10a and 10c), admitting sites before vehicles and then the nearest first."""
    sites = problem.sites
    sender_count = len(plan.vehicle)
    parent = np.concatenate([plan.vehicle, plan.site]).astype(np.int64)
    is_sender = np.arange(len(parent)) < sender_count
    distance_m = np.zeros(len(parent))
    for from_sites, rows in ((False, slice(sender_count)), (True, slice(sender_count, None))):
        child = np.flatnonzero(parent[rows] != NOBODY)
        offset_m = problem.compute_offset_m(from_sites, child, parent[rows][child])
        distance_m[rows][child] = np.linalg.norm(offset_m, axis=1)
    refused_by = np.full(len(parent), NOBODY)
    if plan.refused_by is not None:
        refused_by[:sender_count] = np.where(plan.vehicle == NOBODY, plan.refused_by, NOBODY)

    child_count = np.zeros(len(sites), np.int64)
    for tier in (RSU, UAV, HAP):
        child = np.flatnonzero(np.append(sites.tier, NOBODY)[parent] == tier)
        child = child[np.lexsort((distance_m[child], is_sender[child], parent[child]))]
        requested = parent[child]
        rank = np.arange(len(child)) - np.searchsorted(requested, requested)
        refused = child[rank >= sites.cap[requested]]
        refused_by[refused] = parent[refused]
        parent[refused] = NOBODY
        child_count += np.minimum(np.bincount(requested, minlength=len(sites)), sites.cap)
        parent[sender_count:][(sites.tier == tier) & (child_count == 0)] = NOBODY
    return Forest(
        vehicle=parent[:sender_count],
        site=parent[sender_count:],
        child_count=child_count,
        vehicle_refused_by=refused_by[:sender_count],
        site_refused_by=refused_by[sender_count:],
        has_fading=apply_fading,
    )
