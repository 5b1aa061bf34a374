"""Each vehicle's downloads, training, waiting and uploads, thinned to what a page can show."""

from collections import defaultdict
from itertools import pairwise
from math import ceil
from statistics import median
from zlib import crc32

import numpy as np

from ..storage.export import unescape_cell
from ..storage.reader import ServiceHistory, StoredRun, translate_read_errors
from .elements import Lane, Span, Timeline
from .events import MOBILE_TIERS, Hop, Update, read_hops, read_updates

MAX_LANES = 60
"""The approximate limit on vehicles at one time."""
MAX_SPANS = 12_000
"""Summed over the timelines of a page."""
WINDOW_CYCLES = 3.5
"""The first view, and the exported figure, show about this many updates of each vehicle."""


def build_timeline(run: StoredRun, service: str, page_fraction: float) -> Timeline | None:
    """Return the timeline of `service`, with at most `page_fraction` of `MAX_SPANS`; None if it has no times."""
    with translate_read_errors(run.directory):
        updates: dict[str, list[Update]] = defaultdict(list)
        for update in read_updates(run, service):
            if update.download_s is not None:
                updates[update.vehicle].append(update)
        if not updates:
            return None
        columns = run.services[service].columns
        lane_count = ceil(len(updates) * MAX_LANES / columns["learners"].max(initial=MAX_LANES))
        sampled = set(sorted(updates, key=lambda name: crc32(name.encode()))[:lane_count])
        hops: dict[str, list[Hop]] = defaultdict(list)
        for hop in read_hops(run, service):
            if hop.child[0] in MOBILE_TIERS and hop.child[1] in sampled:
                hops[hop.child[1]].append(hop)
    round_ends_s = columns["simulated_s"].tolist()
    spans = {name: list_spans(updates[name], hops[name], [*round_ends_s, run.simulated_s]) for name in sampled}
    starts_s = sorted(span.start_s for vehicle_spans in spans.values() for span in vehicle_spans)
    max_spans = int(MAX_SPANS * page_fraction)
    end_s = starts_s[max_spans] if len(starts_s) > max_spans else run.simulated_s
    # In order of appearance, and then with "v2" before "v10".
    names = sorted(
        (name for name in sampled if spans[name]), key=lambda name: (spans[name][0].start_s, len(name), name)
    )
    limits = [f"{len(sampled):,} of {len(updates):,} vehicles"] * (len(sampled) < len(updates))
    limits += [f"the first {end_s:,.0f} s of {run.simulated_s:,.0f} s"] * (end_s < run.simulated_s)
    return Timeline(
        file=f"{service}-timeline",
        title=f"Timeline of {service}",
        lanes=[Lane(unescape_cell(name), [span for span in spans[name] if span.start_s <= end_s]) for name in names],
        round_ends_s=[time_s for time_s in round_ends_s if time_s <= end_s][:max_spans],
        end_s=end_s,
        window_s=_choose_window_s(run.services[service], updates, end_s),
        note=f"To keep the page small, it shows {' and '.join(limits)}." if limits else "",
    )


def list_spans(updates: list[Update], hops: list[Hop], round_ends_s: list[float]) -> list[Span]:
    """Return one vehicle's spans in order of start. `round_ends_s` includes the end of the run.

    A vehicle waits whenever it has an unsettled update and neither trains nor transfers. A cluster head's
    transfers include those of its cluster.
    """
    active, markers, unsettled = [], [], []
    for hop in hops:
        if hop.start_s is not None and hop.end_s is not None and hop.start_s < hop.end_s:
            kind = "upload" if hop.is_upload else "download"
            detail = f"{'to' if hop.is_upload else 'from'} {unescape_cell(hop.parent[1])}, {hop.outcome}"
            active.append(Span(kind, hop.start_s, hop.end_s, detail))
            if hop.previous_parent:
                detail = f"from {unescape_cell(hop.previous_parent[1])} to {unescape_cell(hop.parent[1])}"
                markers.append(Span("handover", hop.start_s, hop.start_s, detail))
    starts_s = np.array([span.start_s for span in active])
    ends_s = np.array([span.end_s for span in active])
    updates = sorted(updates, key=lambda update: update.download_s or 0.0)
    downloads_s = [update.download_s or 0.0 for update in updates]
    for update, (download_s, next_download_s) in zip(updates, pairwise([*downloads_s, np.inf]), strict=True):
        end_s = round_ends_s[update.round - 1]
        if update.outcome not in ("delivered", "pending"):
            transfer_ends_s = ends_s[(starts_s >= download_s) & (starts_s < min(next_download_s, end_s))]
            end_s = min(end_s, float(transfer_ends_s.max(initial=update.delivered_s or update.trained_s or download_s)))
            markers.append(Span("lost", end_s, end_s, update.outcome))
        if update.start_s is not None and update.trained_s is not None:
            active.append(Span("training", update.start_s, update.trained_s, ""))
        unsettled.append((download_s, end_s))
    return sorted(active + _list_waits(unsettled, active) + markers, key=lambda span: span.start_s)


def _list_waits(unsettled: list[tuple[float, float]], active: list[Span]) -> list[Span]:
    """Return the parts of the `unsettled` intervals that no `active` span covers."""
    changes = [(time_s, step, 0) for interval in unsettled for time_s, step in zip(interval, (1, -1), strict=True)]
    changes += [change for span in active for change in ((span.start_s, 0, 1), (span.end_s, 0, -1))]
    waits = []
    unsettled_count = active_count = 0
    for (start_s, unsettled_step, active_step), (end_s, _, _) in pairwise(sorted(changes)):
        unsettled_count += unsettled_step
        active_count += active_step
        if unsettled_count > 0 and not active_count and end_s > start_s + 1e-9:
            waits.append(Span("waiting", start_s, end_s, ""))
    return waits


def _choose_window_s(history: ServiceHistory, updates: dict[str, list[Update]], end_s: float) -> tuple[float, float]:
    """Return `WINDOW_CYCLES` median intervals between a vehicle's updates, within the first `end_s` seconds.

    A trace may start with an empty road, so the window starts when half the peak number of learners is present.
    """
    starts_s = [sorted(update.download_s or 0.0 for update in vehicle_updates) for vehicle_updates in updates.values()]
    intervals_s = [later - earlier for times_s in starts_s for earlier, later in pairwise(times_s)]
    duration_s = WINDOW_CYCLES * median(intervals_s or [0.0]) or end_s
    learner_counts = history.columns["learners"]
    round_index = np.argmax(learner_counts >= learner_counts.max() / 2)
    busy_s = float(history.columns["simulated_s"][round_index - 1]) if round_index else 0.0
    start_s = max(0.0, min(busy_s, end_s - duration_s))
    return start_s, min(start_s + duration_s, end_s)
