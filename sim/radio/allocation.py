"""How the active transfers of one band share its bandwidth."""

from typing import NamedTuple, Protocol

import numpy as np

from ..core.arrays import Floats, Ints
from ..core.exceptions import RunError, format_user_error
from ..core.jit import compile_kernel
from .rates import RateModel, compute_rate_bps

MIN_MAX_TOLERANCE = 1e-9
"""The relative spread of completion times at which "min-max" stops iterating."""
MIN_MAX_ITERATIONS = 1000


class Band(NamedTuple):
    """One parent's band. The arrays have an entry for each active transfer, oldest first."""

    time_s: float
    bandwidth_hz: float
    remaining_bits: Floats
    signal_hz: Floats
    """Received power over noise and interference density at the sender's full power; a broadcast's weakest."""
    sojourn_s: Floats
    """The predicted time until the link ends; a broadcast's shortest."""
    sender: Ints
    """The index of the first transfer with the same sender. These transfers divide the sender's power."""
    rate_model: RateModel

    def compute_rates_bps(self, shares_hz: Floats) -> Floats:
        """Return each transfer's rate under the allocation `shares_hz`."""
        return compute_band_rates_bps(self, np.ascontiguousarray(shares_hz, float))


class Allocation(Protocol):
    def __call__(self, band: Band, /) -> Floats:
        """Return each transfer's share in Hz. The sum must be positive, and at most `band.bandwidth_hz`."""


@compile_kernel()
def compute_power_fractions(sender: Ints, shares_hz: Floats) -> Floats:
    """Return each transfer's fraction of its sender's power, which is proportional to its share."""
    sender_hz, fractions = np.zeros(len(sender)), np.zeros(len(sender))
    for i in range(len(sender)):
        sender_hz[sender[i]] += shares_hz[i]
    for i in range(len(sender)):
        if shares_hz[i] > 0:
            fractions[i] = shares_hz[i] / sender_hz[sender[i]]
    return fractions


@compile_kernel()
def compute_band_rates_bps(band: Band, shares_hz: Floats) -> Floats:
    """Return the rate of each transfer of `band` on its share."""
    fractions = compute_power_fractions(band.sender, shares_hz)
    rates_bps = np.empty(len(shares_hz))
    for i in range(len(shares_hz)):
        rates_bps[i] = compute_rate_bps(shares_hz[i], band.signal_hz[i] * fractions[i], band.rate_model)
    return rates_bps


@compile_kernel()
def allocate_equal(band: Band) -> Floats:
    """Return the same share for every transfer."""
    return np.full(len(band.sender), band.bandwidth_hz / len(band.sender))


@compile_kernel()
def allocate_min_max(band: Band) -> Floats:
    """Return the shares with which all transfers finish together, which minimizes the latest completion time.

    Each iteration scales a share by its completion time. That converges, since a rate grows at most in
    proportion to its share.
    """
    shares_hz = allocate_equal(band)
    for _ in range(MIN_MAX_ITERATIONS):
        rates_bps = compute_band_rates_bps(band, shares_hz)
        earliest_s, latest_s, total = np.inf, 0.0, 0.0
        for i in range(len(shares_hz)):
            duration_s = max(band.remaining_bits[i], 1e-9) / rates_bps[i]
            earliest_s, latest_s = min(earliest_s, duration_s), max(latest_s, duration_s)
            shares_hz[i] = max(shares_hz[i] * duration_s, 1e-100)
            total += shares_hz[i]
        for i in range(len(shares_hz)):
            shares_hz[i] *= band.bandwidth_hz / total
        if latest_s - earliest_s <= MIN_MAX_TOLERANCE * latest_s:
            break
    return shares_hz


@compile_kernel()
def allocate_shortest_first(band: Band) -> Floats:
    """Give the whole band to the transfer that would finish first on it. A shorter one preempts it."""
    shortest, shortest_s = 0, np.inf
    for i in range(len(band.sender)):
        duration_s = band.remaining_bits[i] / compute_rate_bps(band.bandwidth_hz, band.signal_hz[i], band.rate_model)
        if duration_s < shortest_s:
            shortest, shortest_s = i, duration_s
    shares_hz = np.zeros(len(band.sender))
    shares_hz[shortest] = band.bandwidth_hz
    return shares_hz


ALLOCATIONS: dict[str, Allocation] = {
    "equal": allocate_equal,
    "min-max": allocate_min_max,
    "shortest-first": allocate_shortest_first,
}


@compile_kernel()
def run_built_in_allocation(index: int, band: Band) -> Floats:
    """Call the entry of `ALLOCATIONS` at `index` from a kernel."""
    if index == 0:
        return allocate_equal(band)
    return allocate_min_max(band) if index == 1 else allocate_shortest_first(band)


def run_user_allocation(allocation: Allocation, band: Band) -> Floats:
    """Return `allocation(band)`, or raise a `RunError` that says why it is no allocation of `band`."""
    prefix = f"links.allocation at {band.time_s:g} s"
    try:
        shares_hz = np.array(allocation(band), float)
    except Exception as error:
        raise RunError(f"{prefix}: {format_user_error(error)}") from error
    if shares_hz.shape != band.sender.shape:
        raise RunError(f"{prefix}: returned the shape {shares_hz.shape}; return {len(band.sender)} shares in Hz")
    if not (shares_hz >= 0).all():
        raise RunError(f"{prefix}: returned a share of {shares_hz.min():g} Hz; every share must be 0 or more")
    if not 1 + 1e-9 < shares_hz.sum() <= band.bandwidth_hz * (1 + 1e-9):
        raise RunError(
            f"{prefix}: the shares sum to {shares_hz.sum():g} Hz; they are in Hz, not fractions, and their sum must be "
            f"above 1 and at most bandwidth_hz = {band.bandwidth_hz:g}"
        )
    return shares_hz
