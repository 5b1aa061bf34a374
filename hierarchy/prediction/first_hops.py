"""A sender's link at the time of its upload, and the handover that is expected if the link ends too soon."""

from dataclasses import replace
from typing import Any

import numpy as np
from numba.extending import register_jitable

from ...sim.core.arrays import Floats, Ints
from ..forest import NOBODY, Problem

FIRST_HOP = np.dtype(
    [
        ("signal_hz", "f8"),  # at the position from which the upload is expected to start
        ("link_end_s", "f8"),  # the end of the sojourn or of the trip
        # The other fields apply if the link ends before the upload does.
        ("retry_probability", "f8"),  # of delivery after a handover
        ("retry_airtime_s", "f8"),  # expected
        ("retry_delay_s", "f8"),  # from `link_end_s` until the round stops waiting for the sender
    ]
)


@register_jitable
def apply_link_end(end_s: Any, link_end_s: Any, first_hop: Any) -> tuple[Any, Any, Any]:
    """Return the probability of delivery, the airtime of a retry, and when the round stops waiting for the upload.

    `end_s` is when the upload would complete, and `first_hop` has the retry fields of `FIRST_HOP`. The arguments are
    arrays, or scalars in a kernel.
    """
    is_cut_off = end_s > link_end_s
    return (
        1.0 - is_cut_off * (1.0 - first_hop["retry_probability"]),
        is_cut_off * first_hop["retry_airtime_s"],
        np.minimum(end_s, link_end_s) + is_cut_off * first_hop["retry_delay_s"],
    )


def predict_first_hops(problem: Problem, sender: Ints, site: Ints, apply_fading: bool = False) -> np.ndarray:
    """Return a `FIRST_HOP` for the link from each `sender` to the `site` at the same index."""
    hops = np.zeros(len(sender), FIRST_HOP)
    trip_end_s = predict_trip_end_s(problem)[sender]
    link_end_s = np.minimum(problem.predict_sojourn_s(sender, site), trip_end_s)
    start_s = problem.max_download_s[site] + problem.senders.ready_s[sender]
    hops["link_end_s"] = link_end_s
    hops["signal_hz"] = problem.compute_signal_hz(False, sender, site, apply_fading, np.minimum(start_s, link_end_s))
    rows = np.flatnonzero(link_end_s < trip_end_s)
    if problem.links.settings.handover and len(rows):
        retry_start_s = np.maximum(link_end_s[rows] + problem.links.settings.handover_s, start_s[rows])
        probability, airtime_s = _predict_retries(problem, sender[rows], site[rows], retry_start_s)
        retry_end_s = retry_start_s + airtime_s
        hops["retry_probability"][rows] = probability * (retry_end_s <= trip_end_s[rows])
        hops["retry_airtime_s"][rows] = probability * airtime_s
        hops["retry_delay_s"][rows] = np.minimum(retry_end_s, trip_end_s[rows]) - link_end_s[rows]
    return hops


def predict_trip_end_s(problem: Problem) -> Floats:
    """Return the time until each sender reaches the edge of the map at its present velocity, or inf."""
    senders = problem.senders
    if problem.map_bounds_m is None:
        return np.full(len(senders.ids), np.inf)
    distance_m = np.where(senders.velocity > 0, problem.map_bounds_m[1], problem.map_bounds_m[0]) - senders.xy
    times_s = np.divide(distance_m, senders.velocity, np.full(distance_m.shape, np.inf), where=senders.velocity != 0)
    return np.maximum(times_s.min(axis=1), 0.0)


def _predict_retries(problem: Problem, sender: Ints, site: Ints, start_s: Floats) -> tuple[Floats, Floats]:
    """Return the probability that another site admits `sender` at `start_s`, and the duration of the upload to it.

    That site is the one with the longest sojourn. Its load is predicted as if every sender chose a site at random.
    """
    sites, senders = problem.sites, problem.senders
    moved = replace(
        senders,
        ids=senders.ids[sender],
        xy=senders.xy[sender] + senders.velocity[sender] * start_s[:, None],
        velocity=senders.velocity[sender],
    )
    candidates = replace(problem, senders=moved).choices
    is_usable = np.append(problem.reaches_destination, False)[candidates.site] & (candidates.site != site[:, None])
    best = np.arange(len(sender)), np.where(is_usable, candidates.sojourn_s, -1).argmax(axis=1)
    target, has_target = candidates.site[best], is_usable[best]

    is_choice = problem.choices.site != NOBODY
    weights = is_choice / np.maximum(is_choice.sum(axis=1, keepdims=True), 1)
    load = 1 + np.bincount(problem.choices.site[is_choice], weights[is_choice], len(sites))[target]
    signal_hz = np.where(has_target, candidates.signal_hz[best], 1.0)
    airtime_s = problem.compute_transfer_s(signal_hz, target, np.minimum(load, sites.cap[target]))
    return has_target * np.minimum(sites.cap[target] / load, 1.0), has_target * airtime_s
