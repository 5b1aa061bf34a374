"""The network as the control plane sees it: links, transfers and the clock.

An endpoint is a vehicle's id, or the number of vehicles plus a site's id. Times are the mobility's own seconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..mobility.snapshot import Snapshot
from ..mobility.tracks import compute_motion
from ..radio.allocation import ALLOCATIONS, Allocation, run_user_allocation
from ..radio.gain import Seeds, derive_link_seeds
from ..world import World
from .coverage import compute_coverage_mask
from .events import NEEDS_USER_ALLOCATION, NO_TRANSFER, OUTCOMES, advance_flows, insert_flows, remove_flows, renew_flows
from .flows import FLOW, NEEDS_SHARE, Medium, build_band, find_band_stop, set_shares
from .topology import TopologyBuilder, compute_link_table, list_parents


@dataclass(frozen=True, slots=True)
class Link:
    """A link from some time on."""

    end_s: float
    """When it really ends: that time itself if there is no link, and inf if it never ends."""
    outcome: str
    """Is "left" if an endpoint leaves the road at `end_s`, and otherwise "out-of-range"."""
    sojourn_s: float
    """Its duration as predicted from the present velocities."""


@dataclass(frozen=True, slots=True)
class Reception:
    """The end of one child's part in a transfer."""

    transfer: int
    child: int
    outcome: str
    """Is "delivered", "out-of-range", "left", or the outcome given to `cancel_transfer`."""
    end_s: float
    bits: float
    """Transferred by `end_s`."""
    sender_j: float
    """The sender's energy for the whole transfer if `is_last`, and otherwise 0."""
    receiver_j: float
    is_last: bool


class Network:
    """Integrates the rates of concurrent transfers along the paths of their endpoints."""

    def __init__(self, world: World, allocation: Allocation) -> None:
        settings, built_in = world.settings.links, list(ALLOCATIONS.values())
        self.time_s = float(world.start_s)
        self.active_count = 0
        """The number of transfers in progress."""
        self._seed = world.seed
        self._allocation = allocation
        self._builder = TopologyBuilder(world)
        self._topology = self._builder.build_topology(None, np.empty(0, np.int64))
        self._medium = Medium(
            radios=world.links.radios,
            seeds=self._derive_seeds(0),
            rate_model=world.links.rate_model,
            step_s=float(settings.step_s),
            v2v_tx_w=settings.v2v.tx_w,
            is_v2v_shared=settings.v2v.shared_band,
            has_interference=settings.interference,
            backhaul_bps=float(settings.backhaul.rate_bps),
            backhaul_delay_s=float(settings.backhaul.delay_s),
            allocation_index=built_in.index(allocation) if allocation in built_in else -1,
        )
        self._empty_flow = np.zeros(1, FLOW)
        self._storage = np.zeros(0, FLOW)
        self._flows = self._storage

    def begin_epoch(self, snapshot: Snapshot, epoch: int, heads: Sequence[int] = ()) -> None:
        """Follow the paths of `snapshot` from its time on. Transfers in progress continue.

        `epoch` selects shadowing and fading, and the vehicles `heads` are assigned V2V channels.
        """
        if self.active_count and snapshot.time_s > self.time_s:
            raise ValueError(f"advance to {snapshot.time_s} s first: transfers are in progress at {self.time_s} s")
        self.time_s = max(self.time_s, float(snapshot.time_s))
        self._topology = self._builder.build_topology(snapshot, np.array(heads, np.int64))
        self._medium = self._medium._replace(seeds=self._derive_seeds(epoch))
        if self.active_count:
            renew_flows(self._flows, self._topology, self._medium, self.time_s)

    def get_motion(self, vehicle: int, time_s: float) -> tuple[float, float, float, float]:
        """Return x, y, vx and vy. After its departure, a vehicle stands where it left."""
        return compute_motion(self._topology.paths, self._topology.tracks[vehicle], float(time_s))

    def get_departure_s(self, vehicle: int) -> float:
        """Return the end of the vehicle's trip, or -inf if it is not in the epoch's snapshot."""
        return self._topology.tracks.item(vehicle)[-1]

    def compute_links(self, children: Sequence[int], parents: Sequence[int], time_s: float) -> list[Link]:
        """Return the link of each child to the parent at the same index, from `time_s` on."""
        child_ids, parent_ids = np.array([children, parents], np.int64)
        table = compute_link_table(self._topology, child_ids, parent_ids, float(time_s)).tolist()
        return [Link(end_s, "left" if leaves else "out-of-range", sojourn_s) for end_s, leaves, sojourn_s in table]

    def find_parents(self, child: int, time_s: float, heads: Sequence[int] = ()) -> list[int]:
        """Return the sites that `child` may use and the `heads` in range: longest predicted sojourn, then nearest."""
        candidates = list_parents(self._topology, child, np.array(heads, np.int64), float(time_s))
        return [parent for _, _, parent in sorted(candidates)]

    def get_coverage_mask(self, children: Sequence[int], parents: Sequence[int], time_s: float) -> list[bool]:
        """Return, for each of `children`, False if `find_parents` would list none of `parents`."""
        child_ids, parent_ids = np.array(children, np.int64), np.array(parents, np.int64)
        return compute_coverage_mask(self._topology, child_ids, parent_ids, float(time_s)).tolist()

    def start_transfer(self, transfer: int, parent: int, children: Sequence[int], is_upload: bool, bits: float) -> None:
        """Start a transfer at `time_s` on the band of `parent`, under an id that no transfer in progress has.

        A download to several `children` is a broadcast at the rate of the slowest that is still connected.
        """
        if not len(children) or (is_upload and len(children) > 1):
            raise ValueError(f"transfer {transfer} has {len(children)} children; an upload has 1, a download 1 or more")
        self._resize_flows(len(self._flows) + len(children))
        insert_flows(
            self._flows, self._empty_flow, self._topology, self._medium, self.time_s,
            transfer, parent, np.array(children, np.int64), is_upload, float(bits),
        )  # fmt: skip
        self.active_count += 1

    def cancel_transfer(self, transfer: int, outcome: str) -> list[Reception]:
        """End the parts of `transfer` that are still in progress, with `outcome`."""
        return self._remove_flows(transfer, (outcome,) * len(OUTCOMES))

    def advance(self, until_s: float) -> list[Reception]:
        """Move `time_s` to the earliest completion or cut-off and return that instant's, or to `until_s`.

        The receptions are sorted by parent, then by the start of their transfers.
        """
        if not self.active_count:
            if until_s == np.inf:
                raise ValueError("until_s is inf, but no transfer is in progress")
            self.time_s = max(self.time_s, float(until_s))
            return []
        while True:
            self.time_s, status = advance_flows(self._flows, self._topology, self._medium, self.time_s, float(until_s))
            if status != NEEDS_USER_ALLOCATION:
                return self._remove_flows(NO_TRANSFER, OUTCOMES) if status else []
            self._run_user_allocation()

    def save(self) -> dict[str, Any]:
        """Return the clock, and a column for each field of `FLOW`. Checkpoints store these names."""
        return {"time_s": self.time_s, "flows": {name: self._flows[name].copy() for name in FLOW.names or ()}}

    def load(self, state: dict[str, Any]) -> None:
        """Restore what `save` returned. Call `begin_epoch` with the arguments of that epoch first."""
        self.time_s = float(state["time_s"])
        self._resize_flows(len(state["flows"]["transfer"]))
        for name in FLOW.names or ():
            self._flows[name] = np.reshape(state["flows"][name], self._flows[name].shape)
        self.active_count = len(np.unique(self._flows["transfer"]))

    def _derive_seeds(self, epoch: int) -> Seeds:
        return np.array([derive_link_seeds(self._seed, *kind, epoch) for kind in ((), ("vehicle",), ("site",))])

    def _resize_flows(self, flow_count: int) -> None:
        if flow_count > len(self._storage):
            self._storage = np.zeros(2 * flow_count, FLOW)
            self._storage[: len(self._flows)] = self._flows
        self._flows = self._storage[:flow_count]

    def _remove_flows(self, cancelled: int, outcomes: tuple[str, ...]) -> list[Reception]:
        receptions = []
        ended = remove_flows(self._flows, self._medium, self.time_s, cancelled)
        for transfer, child, outcome, bits, sender_j, receiver_j, is_last in ended:
            receptions.append(
                Reception(transfer, child, outcomes[outcome], self.time_s, bits, sender_j, receiver_j, is_last)
            )
            self.active_count -= is_last
        self._flows = self._storage[: len(self._flows) - len(ended)]
        return receptions

    def _run_user_allocation(self) -> None:
        for start in np.flatnonzero(self._flows["stage"] == NEEDS_SHARE).tolist():
            flows = self._flows[start : find_band_stop(self._flows, start)]
            band, first_flows = build_band(flows, self._topology, self._medium, self.time_s)
            shares_hz = run_user_allocation(self._allocation, band._replace(sender=band.sender.copy()))
            set_shares(flows, band, first_flows, shares_hz, True)
