"""The table of transfers in progress, and the shares, interference and rates of its rows.

A flow is one child's part in a transfer. The table is sorted by parent and then by start, so that a band and a transfer
are each a slice of it. The flows of a broadcast all hold the same values of their transfer.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Floats, Ints
from ..core.jit import compile_kernel
from ..mobility.tracks import compute_motion
from ..radio.allocation import Band, compute_power_fractions
from ..radio.gain import MEAN_DRAWS, Radios, Seeds, compute_gain, sample_draws
from ..radio.links import V2V
from ..radio.rates import RateModel, compute_rate_bps
from ..sites.table import UAV
from .topology import Topology, compute_height_m, is_wired, predict_link

CURRENT, NEEDS_RATE, NEEDS_SHARE = range(3)

FLOW = np.dtype(
    [
        # The transfer
        ("transfer", "i8"),
        ("parent", "i8"),
        ("finish_s", "f8"),  # at the present rate
        ("next_sample_s", "f8"),  # when the gains are next computed
        ("stage", "i1"),
        ("is_upload", "?"),
        ("has_begun", "?"),  # false during the backhaul's delay
        ("bits", "f8"),
        ("tx_w", "f8"),  # the sender's full power
        ("share_hz", "f8"),
        ("rate_bps", "f8"),
        ("sender_w", "f8"),
        ("settled_s", "f8"),  # the time of `remaining_bits` and of both energies
        ("remaining_bits", "f8"),
        ("sender_j", "f8"),
        # The child
        ("child", "i8"),
        ("link_end_s", "f8"),
        ("is_leaving", "?"),
        ("is_wired", "?"),
        ("predicted_end_s", "f8"),
        ("los_draw", "f8"),
        ("shadowing_draw", "f8"),
        ("fading_gain", "f8"),
        ("gain", "f8"),
        ("interference_w_hz", "f8"),
        ("sender_xyz", "f8", 3),  # where `gain` was computed
        ("receiver_xyz", "f8", 3),
        ("receiver_w", "f8"),
        ("receiver_j", "f8"),
    ],
    align=True,
)
Flows = NDArray[np.void]


class Medium(NamedTuple):
    """What the kernels need of the link settings and the epoch."""

    radios: Radios
    seeds: Seeds
    """A row of link seeds for vehicle-vehicle, vehicle-site and site-site links."""
    rate_model: RateModel
    step_s: float
    v2v_tx_w: float
    is_v2v_shared: bool
    has_interference: bool
    backhaul_bps: float
    backhaul_delay_s: float
    allocation_index: int
    """The index in `ALLOCATIONS`, or -1 for a user's function."""


@compile_kernel()
def get_sender(flow: np.void) -> int:
    return flow["child"] if flow["is_upload"] else flow["parent"]


@compile_kernel()
def get_receiver(flow: np.void) -> int:
    return flow["parent"] if flow["is_upload"] else flow["child"]


@compile_kernel()
def find_band_stop(flows: Flows, start: int) -> int:
    stop = start + 1
    while stop < len(flows) and flows[stop]["parent"] == flows[start]["parent"]:
        stop += 1
    return stop


@compile_kernel()
def find_transfer_stop(flows: Flows, start: int) -> int:
    stop = start + 1
    while stop < len(flows) and flows[stop]["transfer"] == flows[start]["transfer"]:
        stop += 1
    return stop


@compile_kernel()
def settle_flow(flow: np.void, time_s: float) -> None:
    """Add the bits and energy up to `time_s`, at the rate and powers that have held since `settled_s`."""
    duration_s = time_s - flow["settled_s"]
    flow["remaining_bits"] = max(flow["remaining_bits"] - flow["rate_bps"] * duration_s, 0.0)
    flow["sender_j"] += flow["sender_w"] * duration_s
    flow["receiver_j"] += flow["receiver_w"] * duration_s
    flow["settled_s"] = time_s


@compile_kernel()
def draw_channel(flow: np.void, topology: Topology, medium: Medium) -> None:
    """Set the link's shadowing and fading for the epoch. They are the same in both directions."""
    child, parent, vehicle_count = flow["child"], flow["parent"], topology.vehicle_count
    if parent < vehicle_count:
        link_id, seeds = (min(child, parent) << 32) + max(child, parent), medium.seeds[0]
    elif child < vehicle_count:
        link_id, seeds = (child << 32) + parent - vehicle_count, medium.seeds[1]
    else:
        link_id, seeds = ((child - vehicle_count) << 32) + parent - vehicle_count, medium.seeds[2]
    radio = medium.radios.kinds[topology.endpoints[parent]["kind"]]
    flow["los_draw"], flow["shadowing_draw"], flow["fading_gain"] = sample_draws(radio, link_id, seeds)


@compile_kernel()
def _set_position(xyz: Floats, topology: Topology, endpoint: int, time_s: float) -> None:
    xyz[0], xyz[1], _, _ = compute_motion(topology.paths, topology.tracks[endpoint], time_s)
    xyz[2] = compute_height_m(topology, endpoint, time_s)


@compile_kernel()
def _compute_offset_m(source: np.void, target: np.void) -> tuple[float, float]:
    """Return the ground distance and the rise from the sender of `source` to the receiver of `target`."""
    a, b = source["sender_xyz"], target["receiver_xyz"]
    return math.sqrt((b[0] - a[0]) ** 2 + (b[1] - a[1]) ** 2), b[2] - a[2]


@compile_kernel()
def sample_gain(flow: np.void, topology: Topology, medium: Medium, time_s: float) -> None:
    """Set the gain that holds until the next multiple of `step_s` to its value at that interval's midpoint."""
    next_sample_s = (math.floor(time_s / medium.step_s) + 1) * medium.step_s
    if next_sample_s <= time_s:
        next_sample_s += medium.step_s
    flow["next_sample_s"] = next_sample_s
    flow["has_begun"] = True
    child, parent = flow["child"], flow["parent"]
    if is_wired(topology, child, parent):
        return
    midpoint_s = (time_s + min(next_sample_s, flow["link_end_s"])) / 2
    _set_position(flow["sender_xyz"], topology, get_sender(flow), midpoint_s)
    _set_position(flow["receiver_xyz"], topology, get_receiver(flow), midpoint_s)
    ground_m, rise_m = _compute_offset_m(flow, flow)
    is_airborne = topology.endpoints[child]["kind"] == UAV and not topology.endpoints[parent]["is_cloud"]
    draws = (flow["los_draw"], flow["shadowing_draw"], flow["fading_gain"])
    flow["gain"] = compute_gain(medium.radios, topology.endpoints[parent]["kind"], ground_m, rise_m, is_airborne, draws)
    if medium.allocation_index < 0:  # no built-in allocation reads it
        flow["predicted_end_s"] = time_s + predict_link(topology, child, parent, time_s)[0]


@compile_kernel()
def _compute_signal_hz(flow: np.void, noise_w_hz: float) -> float:
    return flow["tx_w"] * flow["gain"] / (noise_w_hz + flow["interference_w_hz"])


@compile_kernel()
def is_band_shared(flows: Flows, topology: Topology, medium: Medium) -> bool:
    return medium.is_v2v_shared or topology.endpoints[flows[0]["parent"]]["kind"] != V2V


@compile_kernel()
def build_band(flows: Flows, topology: Topology, medium: Medium, time_s: float) -> tuple[Band, Ints]:
    """Settle the `flows` of one parent. Return their radio transfers as a band, and the first flow of each."""
    parent = topology.endpoints[flows[0]["parent"]]
    noise_w_hz = medium.radios.kinds[parent["kind"]]["noise_w_hz"]
    remaining_bits, signal_hz, sojourn_s = np.empty(len(flows)), np.empty(len(flows)), np.empty(len(flows))
    sender, first_flows = np.empty(len(flows), np.int64), np.empty(len(flows), np.int64)
    count = start = 0
    while start < len(flows):
        stop = find_transfer_stop(flows, start)
        weakest_hz = predicted_end_s = np.inf
        for index in range(start, stop):
            flow = flows[index]
            settle_flow(flow, time_s)
            if flow["has_begun"] and not flow["is_wired"]:
                weakest_hz = min(weakest_hz, _compute_signal_hz(flow, noise_w_hz))
                predicted_end_s = min(predicted_end_s, flow["predicted_end_s"])
        if weakest_hz < np.inf:
            first_flows[count] = start
            remaining_bits[count] = flows[start]["remaining_bits"]
            signal_hz[count] = weakest_hz
            sojourn_s[count] = max(predicted_end_s - time_s, 0.0)
            sender[count] = 0
            while get_sender(flows[first_flows[sender[count]]]) != get_sender(flows[start]):
                sender[count] += 1
            count += 1
        start = stop
    arrays = (remaining_bits[:count], signal_hz[:count], sojourn_s[:count], sender[:count])
    return Band(time_s, parent["bandwidth_hz"], *arrays, medium.rate_model), first_flows[:count]


@compile_kernel()
def set_shares(flows: Flows, band: Band, first_flows: Ints, shares_hz: Floats, is_shared: bool) -> None:
    """Apply an allocation to the `flows` of one parent. A transfer with no share draws no power."""
    for flow in flows:
        flow["share_hz"] = flow["sender_w"] = 0.0
        flow["stage"] = NEEDS_RATE
    power_fractions = compute_power_fractions(band.sender, shares_hz)
    for i, start in enumerate(first_flows):
        for index in range(start, find_transfer_stop(flows, start)):
            flows[index]["share_hz"] = shares_hz[i]
            flows[index]["sender_w"] = flows[index]["tx_w"] * (power_fractions[i] if is_shared else 1.0)


@compile_kernel()
def update_interference(flows: Flows, topology: Topology, medium: Medium) -> None:
    """Sum at each receiver the mean power from other cells of its tier and channel, spread over their bands."""
    endpoints = topology.endpoints
    for i, flow in enumerate(flows):
        cell = endpoints[flow["parent"]]
        if cell["is_cloud"]:
            continue
        density_w_hz = 0.0
        for j, source in enumerate(flows):
            source_cell = endpoints[source["parent"]]
            is_co_channel = source_cell["kind"] == cell["kind"] and source_cell["channel"] == cell["channel"]
            is_first_flow = j == 0 or flows[j - 1]["transfer"] != source["transfer"]
            is_other_cell = source["parent"] != flow["parent"] and get_sender(source) != get_receiver(flow)
            if is_co_channel and is_first_flow and is_other_cell and source["sender_w"] > 0:
                ground_m, rise_m = _compute_offset_m(source, flow)
                is_airborne = endpoints[get_sender(source)]["kind"] == endpoints[get_receiver(flow)]["kind"] == UAV
                gain = compute_gain(medium.radios, cell["kind"], ground_m, rise_m, is_airborne, MEAN_DRAWS)
                density_w_hz += source["sender_w"] * gain / source_cell["bandwidth_hz"]
        flows[i]["interference_w_hz"] = density_w_hz


@compile_kernel()
def _count_wire_users(flows: Flows, flow: np.void) -> int:
    """Return how many of the cloud's `flows` use the wire of `flow` in its direction."""
    count = 0
    for other in flows:
        count += other["has_begun"] and other["child"] == flow["child"] and other["is_upload"] == flow["is_upload"]
    return count


@compile_kernel()
def update_rates(flows: Flows, topology: Topology, medium: Medium, time_s: float) -> None:
    """Set the rates of the `flows` of one parent from their shares. A broadcast has its slowest flow's rate."""
    parent = topology.endpoints[flows[0]["parent"]]
    noise_w_hz = medium.radios.kinds[parent["kind"]]["noise_w_hz"]
    start = 0
    while start < len(flows):
        stop = find_transfer_stop(flows, start)
        rate_bps = medium.backhaul_bps if parent["is_cloud"] else np.inf
        for index in range(start, stop):
            flow = flows[index]
            settle_flow(flow, time_s)
            if not flow["has_begun"]:
                rate_bps = 0.0
            elif flow["is_wired"]:
                rate_bps = min(rate_bps, medium.backhaul_bps / _count_wire_users(flows, flow))
            else:
                signal_hz = _compute_signal_hz(flow, noise_w_hz) * flow["sender_w"] / flow["tx_w"]
                rate_bps = min(rate_bps, compute_rate_bps(flow["share_hz"], signal_hz, medium.rate_model))
        for index in range(start, stop):
            flow = flows[index]
            is_receiving = flow["share_hz"] > 0 and not flow["is_wired"]
            flow["receiver_w"] = topology.endpoints[get_receiver(flow)]["rx_w"] if is_receiving else 0.0
            flow["rate_bps"] = rate_bps
            flow["finish_s"] = time_s + flow["remaining_bits"] / rate_bps if rate_bps > 0 else np.inf
            flow["stage"] = CURRENT
        start = stop
