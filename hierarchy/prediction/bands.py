"""Uploads that share a band while they overlap, at constant gains."""

import numpy as np

from ...sim.core.arrays import Floats
from ...sim.core.jit import compile_kernel
from ...sim.radio.allocation import ALLOCATIONS, Band, compute_band_rates_bps, run_built_in_allocation
from ...sim.radio.links import Links
from ...sim.radio.rates import RateModel

UPLOAD = np.dtype(
    [
        ("band", "i8"),  # equal for uploads that share a band
        ("bandwidth_hz", "f8"),
        ("max_rate_bps", "f8"),
        ("signal_hz", "f8"),
        ("bits", "f8"),
        ("start_s", "f8"),
        ("link_end_s", "f8"),
    ]
)


def predict_uploads(uploads: np.ndarray, links: Links) -> tuple[Floats, Floats]:
    """Return each `UPLOAD`'s completion time, which is inf if its link ends first, and its time with a share.

    Bands are divided by `links.allocation`. A user's allocation is predicted as equal shares.
    """
    name = links.settings.allocation.lower()
    allocation_index = list(ALLOCATIONS).index(name if name in ALLOCATIONS else "equal")
    order = np.lexsort((uploads["start_s"], uploads["band"]))
    times_s = np.empty((2, len(uploads)))
    times_s[:, order] = _run_uploads(uploads[order], links.rate_model, allocation_index)
    return times_s[0], times_s[1]


@compile_kernel()
def _run_uploads(uploads: np.ndarray, rate_model: RateModel, allocation_index: int) -> Floats:
    """Advance from event to event, one band after another. `uploads` is sorted by band and then by start."""
    count = len(uploads)
    times_s = np.zeros((2, count))
    # The first `active_count` entries of these describe the uploads in progress.
    active = np.empty(count, np.int64)
    sender = np.empty(count, np.int64)
    remaining_bits = np.empty(count)
    signal_hz = np.empty(count)
    sojourn_s = np.empty(count)
    active_count = next_index = 0
    time_s = 0.0
    while active_count or next_index < count:
        if not active_count:
            time_s = uploads[next_index]["start_s"]
        first = uploads[active[0] if active_count else next_index]
        next_start_s = np.inf
        while next_index < count and uploads[next_index]["band"] == first["band"]:
            if uploads[next_index]["start_s"] > time_s:
                next_start_s = uploads[next_index]["start_s"]
                break
            active[active_count] = next_index
            remaining_bits[active_count] = uploads[next_index]["bits"]
            active_count += 1
            next_index += 1
        for i in range(active_count):
            sender[i] = i
            signal_hz[i] = uploads[active[i]]["signal_hz"]
            sojourn_s[i] = max(uploads[active[i]]["link_end_s"] - time_s, 0.0)
        arrays = remaining_bits[:active_count], signal_hz[:active_count], sojourn_s[:active_count]
        band = Band(time_s, first["bandwidth_hz"], *arrays, sender[:active_count], rate_model)
        rates_bps = compute_band_rates_bps(band, run_built_in_allocation(allocation_index, band))

        step_s = next_start_s - time_s
        for i in range(active_count):
            rates_bps[i] = min(rates_bps[i], first["max_rate_bps"])
            step_s = min(step_s, sojourn_s[i], remaining_bits[i] / rates_bps[i] if rates_bps[i] > 0 else np.inf)
        time_s = next_start_s if step_s == next_start_s - time_s else time_s + step_s
        kept_count = 0
        for i in range(active_count):
            times_s[1, active[i]] += step_s if rates_bps[i] > 0 else 0.0
            if rates_bps[i] > 0 and remaining_bits[i] / rates_bps[i] <= step_s:
                times_s[0, active[i]] = time_s
            elif sojourn_s[i] <= step_s:
                times_s[0, active[i]] = np.inf
            else:
                active[kept_count] = active[i]
                remaining_bits[kept_count] = remaining_bits[i] - rates_bps[i] * step_s
                kept_count += 1
        active_count = kept_count
    return times_s
