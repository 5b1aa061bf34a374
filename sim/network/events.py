"""The events that change the table of flows: a start, a step of the clock, a completion and a cut-off."""

import numpy as np

from ..core.arrays import Ints
from ..core.jit import compile_kernel
from ..radio.allocation import run_built_in_allocation
from .flows import (
    CURRENT,
    NEEDS_RATE,
    NEEDS_SHARE,
    Flows,
    Medium,
    build_band,
    draw_channel,
    find_band_stop,
    is_band_shared,
    sample_gain,
    set_shares,
    settle_flow,
    update_interference,
    update_rates,
)
from .topology import Topology, compute_link, is_wired

DELIVERED, OUT_OF_RANGE, LEFT = range(3)
OUTCOMES = ("delivered", "out-of-range", "left")
NO_TRANSFER = -(2**63)
NEEDS_USER_ALLOCATION = -1

EndedFlow = tuple[int, int, int, float, float, float, bool]
"""Transfer, child, index in `OUTCOMES`, bits, sender's energy, receiver's energy, and whether it is the last."""


@compile_kernel()
def insert_flows(
    flows: Flows,
    template: Flows,
    topology: Topology,
    medium: Medium,
    time_s: float,
    transfer: int,
    parent: int,
    children: Ints,
    is_upload: bool,
    bits: float,
) -> None:
    """Insert a transfer after its parent's others. The last `len(children)` rows of `flows` are free."""
    endpoints = topology.endpoints
    start = len(flows) - len(children)
    while start > 0 and flows[start - 1]["parent"] > parent:
        start -= 1
        flows[start + len(children)] = flows[start]
    for index, child in enumerate(children):
        flows[start + index] = template[0]
        flow = flows[start + index]
        flow["transfer"], flow["parent"], flow["child"] = transfer, parent, child
        flow["is_upload"] = is_upload
        flow["is_wired"] = is_wired(topology, child, parent)
        flow["bits"] = flow["remaining_bits"] = bits
        flow["settled_s"] = time_s
        flow["finish_s"] = np.inf
        flow["next_sample_s"] = time_s + (medium.backhaul_delay_s if endpoints[parent]["is_cloud"] else 0.0)
        is_v2v = parent < topology.vehicle_count
        flow["tx_w"] = medium.v2v_tx_w if is_v2v else endpoints[child if is_upload else parent]["tx_w"]
        flow["link_end_s"], flow["is_leaving"] = compute_link(topology, child, parent, time_s, np.inf)
        draw_channel(flow, topology, medium)


@compile_kernel()
def renew_flows(flows: Flows, topology: Topology, medium: Medium, time_s: float) -> None:
    """Carry `flows` into a new epoch: draw their channels again, and cut off those that lost an endpoint."""
    for flow in flows:
        draw_channel(flow, topology, medium)
        if flow["has_begun"]:
            flow["next_sample_s"] = time_s
        departure_s = min(topology.tracks[flow["child"]]["departure_s"], topology.tracks[flow["parent"]]["departure_s"])
        if departure_s <= time_s:
            flow["link_end_s"], flow["is_leaving"] = time_s, True


@compile_kernel()
def remove_flows(flows: Flows, medium: Medium, time_s: float, cancelled: int) -> list[EndedFlow]:
    """Remove the transfer `cancelled`, or with `NO_TRANSFER` the flows that end at `time_s`, and return them."""
    ended: list[EndedFlow] = []
    kept_count = start = 0
    while start < len(flows):
        stop = find_band_stop(flows, start)
        first_kept, first_ended = kept_count, len(ended)
        for index in range(start, stop):
            flow = flows[index]
            if cancelled == NO_TRANSFER:
                has_ended = min(flow["finish_s"], flow["link_end_s"]) <= time_s
            else:
                has_ended = flow["transfer"] == cancelled
            if not has_ended:
                if kept_count < index:
                    flows[kept_count] = flow
                kept_count += 1
                continue
            settle_flow(flow, time_s)
            is_delivered = flow["finish_s"] <= time_s
            outcome = DELIVERED if is_delivered else LEFT if flow["is_leaving"] else OUT_OF_RANGE
            bits = flow["bits"] if is_delivered else flow["bits"] - flow["remaining_bits"]
            transfer = flow["transfer"]
            is_last = not (index + 1 < stop and flows[index + 1]["transfer"] == transfer) and not (
                kept_count > first_kept and flows[kept_count - 1]["transfer"] == transfer
            )
            sender_j = flow["sender_j"] if is_last else 0.0
            ended.append((transfer, flow["child"], outcome, bits, sender_j, flow["receiver_j"], is_last))
        if kept_count > first_kept and len(ended) > first_ended:
            flows[first_kept]["stage"] = NEEDS_SHARE
        start = stop
    if medium.has_interference and kept_count:
        flows[0]["stage"] = max(flows[0]["stage"], NEEDS_RATE)
    return ended


@compile_kernel()
def _allocate_bands(flows: Flows, topology: Topology, medium: Medium, time_s: float) -> bool:
    """Sample the gains that are due and allocate the bands that changed. Return False if a user's function must."""
    is_complete = True
    start = 0
    while start < len(flows):
        stop = find_band_stop(flows, start)
        for index in range(start, stop):
            if flows[index]["next_sample_s"] <= time_s:
                sample_gain(flows[index], topology, medium, time_s)
                flows[start]["stage"] = NEEDS_SHARE
        if flows[start]["stage"] == NEEDS_SHARE:
            band_flows = flows[start:stop]
            band, first_flows = build_band(band_flows, topology, medium, time_s)
            if not is_band_shared(band_flows, topology, medium) or not len(first_flows):
                set_shares(band_flows, band, first_flows, np.full(len(first_flows), band.bandwidth_hz), False)
            elif medium.allocation_index >= 0:
                set_shares(band_flows, band, first_flows, run_built_in_allocation(medium.allocation_index, band), True)
            else:
                is_complete = False
        start = stop
    return is_complete


@compile_kernel()
def _update_changed_rates(flows: Flows, topology: Topology, medium: Medium, time_s: float) -> None:
    changes_all = False
    if medium.has_interference:
        for flow in flows:
            changes_all |= flow["stage"] != CURRENT
    if changes_all:
        update_interference(flows, topology, medium)
    start = 0
    while start < len(flows):
        stop = find_band_stop(flows, start)
        if changes_all or flows[start]["stage"] != CURRENT:
            update_rates(flows[start:stop], topology, medium, time_s)
        start = stop


@compile_kernel()
def _find_next_times(flows: Flows) -> tuple[float, float]:
    """Return the earliest end of a flow, and the earliest time at which a gain is due."""
    end_s = sample_s = np.inf
    for flow in flows:
        end_s = min(end_s, flow["finish_s"], flow["link_end_s"])
        sample_s = min(sample_s, flow["next_sample_s"])
    return end_s, sample_s


@compile_kernel()
def advance_flows(flows: Flows, topology: Topology, medium: Medium, time_s: float, until_s: float) -> tuple[float, int]:
    """Step from `time_s` to the first end of a flow, or to `until_s`.

    Return the time reached, and 1 if flows end then, 0 if none does, or `NEEDS_USER_ALLOCATION`. Rates change only at
    the flows' own events, so the results do not depend on the values of `until_s`.
    """
    end_s = _find_next_times(flows)[0]
    while time_s < min(end_s, until_s):
        if not _allocate_bands(flows, topology, medium, time_s):
            return time_s, NEEDS_USER_ALLOCATION
        _update_changed_rates(flows, topology, medium, time_s)
        end_s, sample_s = _find_next_times(flows)
        time_s = min(end_s, sample_s, until_s)
    return time_s, int(end_s <= time_s)
