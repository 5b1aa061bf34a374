"""The frames of the page's map, one for each planning instant, thinned to what a browser opens at once."""

from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any
from zlib import crc32

import numpy as np

from ..storage.export import unescape_cell
from ..storage.reader import Row, StoredRun, read_columns, translate_read_errors
from .breakdown import LOSS_REASON_LABELS
from .events import MOBILE_TIERS, Hop, NodeKey, read_hops, read_updates

MAX_FRAMES = 120
MAX_VEHICLES = 3000
MAX_MARKS = 60_000
"""Vehicles and sites, summed over the frames of all the page's maps."""
STATE_LABELS = {"idle": "No update", "delivered": "Delivered", "pending": "In progress"} | LOSS_REASON_LABELS
STATE_CODES = {state: code for code, state in enumerate(STATE_LABELS)}
"""`map.js` takes every code above that of "pending" as a loss."""


@dataclass
class Frame:
    """What happened from one planning instant to the next."""

    positions: list[Row] = field(default_factory=list)
    """Name, x, y and head."""
    states: dict[str, str] = field(default_factory=dict)
    """By vehicle."""
    outcomes: Counter[str] = field(default_factory=Counter)
    """Of the updates that ended in it."""
    links: dict[tuple[NodeKey, NodeKey], str] = field(default_factory=dict)
    """The outcome of the last transfer, by child and parent."""
    handovers: list[Hop] = field(default_factory=list)


def build_playback(run: StoredRun, service: str, title: str, page_fraction: float) -> dict[str, Any]:
    """Return the map of `service` for `map.js`, with at most `page_fraction` of `MAX_MARKS`."""
    with translate_read_errors(run.directory):
        sites = list(read_columns(run.directory / "sites.csv", "site", "tier", "x_m", "y_m", "radius_m"))
        vehicle_counts = Counter(time_s for time_s, _ in run.read_table("positions", "time_s", "vehicle"))
        round_ends_s = run.services[service].columns["simulated_s"].tolist()
        round_starts_s = [0.0, *round_ends_s[:-1]]
        instants_s = sorted(float(cell) for cell in vehicle_counts if cell and float(cell) < run.simulated_s)
        # Under a barrier a frame is a round, and needs no times, which format 1 lacks.
        is_by_round = set(instants_s) <= set(round_starts_s) and _has_barrier(run, sites)
        starts_s = round_starts_s if is_by_round else instants_s or [0.0]
        max_marks = int(MAX_MARKS * page_fraction)
        peak_count = max(vehicle_counts.values(), default=0)
        vehicle_limit = min(peak_count, MAX_VEHICLES, max_marks // 4)
        frame_count = min(len(starts_s), MAX_FRAMES, max(2, max_marks // max(1, vehicle_limit + len(sites))))
        frames = {
            index: Frame() for index in np.linspace(0, len(starts_s) - 1, frame_count).round().astype(int).tolist()
        }
        _fill_frames(frames, run, service, starts_s, is_by_round)

        name_indices: dict[str, int] = {}
        site_indices = {(tier, name): -1 - index for index, (name, tier, *_) in enumerate(sites)}
        ends_s = round_ends_s if is_by_round else [*starts_s[1:], run.simulated_s]
        limits = [f"{frame_count} of the {len(starts_s):,} frames, evenly spaced"] * (frame_count < len(starts_s))
        limits += [f"about {vehicle_limit:,} of up to {peak_count:,} vehicles, in whole clusters"] * (
            vehicle_limit < peak_count
        )
        encoded_frames = [
            {
                "round": index + 1 if is_by_round else None,
                "start": round(starts_s[index], 2),
                "end": round(ends_s[index], 2),
            }
            | _encode_frame(frame, vehicle_limit, name_indices, site_indices)
            for index, frame in frames.items()
        ]
        streets = run.directory / "streets.csv"
        street_rows = read_columns(streets, "x1_m", "y1_m", "x2_m", "y2_m") if streets.exists() else ()
        return {
            "title": title,
            "note": f"To keep the page small, the map shows {', and '.join(limits)}." if limits else "",
            "states": list(STATE_LABELS.values()),
            "names": [unescape_cell(name) for name in name_indices],
            "sites": [[unescape_cell(name), tier, *map(float, geometry)] for name, tier, *geometry in sites],
            "paths": _sample_site_paths(run, [site[0] for site in sites], [starts_s[index] for index in frames]),
            "streets": [list(map(float, row)) for row in street_rows],
            "frames": encoded_frames,
        }


def _has_barrier(run: StoredRun, sites: list[Row]) -> bool:
    root_tiers = [tier for _, tier, *_ in sites if tier in ("hap", "cloud")]
    return all(run.scenario.get("tiers", {}).get(tier, {}).get("trigger", "all") == "all" for tier in root_tiers)


def _fill_frames(
    frames: dict[int, Frame], run: StoredRun, service: str, starts_s: list[float], is_by_round: bool
) -> None:
    """Add positions, transfers and updates to `frames`, whose keys are indices into `starts_s`."""

    def find_frame_index(server_round: int, time_s: float | None) -> int:
        return server_round - 1 if is_by_round else max(0, bisect_right(starts_s, time_s or 0.0) - 1)

    frames_by_start = {starts_s[index]: frame for index, frame in frames.items()}
    for row in run.read_table("positions", "time_s", "vehicle", "x_m", "y_m", "head"):
        if row[0] and (frame := frames_by_start.get(float(row[0]))):
            frame.positions.append(row[1:])
    for hop in read_hops(run, service):
        if frame := frames.get(find_frame_index(hop.round, hop.start_s)):
            if hop.is_upload or run.scenario.get("links", {}).get("downlink") != "root":
                frame.links[hop.child, hop.parent] = hop.outcome
            if hop.previous_parent:
                frame.handovers.append(hop)
    round_ends_s = [*run.services[service].columns["simulated_s"].tolist(), run.simulated_s]
    for update in read_updates(run, service):
        times_s = (update.delivered_s, update.trained_s, update.download_s, round_ends_s[update.round - 1])
        known_s = [time_s for time_s in times_s if time_s is not None]
        end_index = find_frame_index(update.round, known_s[-1 if update.outcome == "pending" else 0])
        for index in range(find_frame_index(update.round, min(known_s)), end_index):
            if frame := frames.get(index):
                frame.states.setdefault(update.vehicle, "pending")
        if frame := frames.get(end_index):
            frame.outcomes[update.outcome] += update.outcome != "pending"
            # Of a vehicle's several updates, a loss is the one to show.
            states = (update.outcome, frame.states.get(update.vehicle, "pending"))
            frame.states[update.vehicle] = max(states, key=lambda state: (state != "pending", STATE_CODES[state]))


def _sample_clusters(positions: list[Row], vehicle_limit: int) -> list[Row]:
    """Keep whole clusters in order of a hash of the head's name, so that the same ones stay from frame to frame."""
    sizes = Counter(head for *_, head in positions)
    sampled_heads = set()
    for head in sorted(sizes, key=lambda name: crc32(name.encode())):
        if vehicle_limit > 0:
            sampled_heads.add(head)
            vehicle_limit -= sizes[head]
    return [row for row in positions if row[3] in sampled_heads]


def _encode_frame(
    frame: Frame, vehicle_limit: int, name_indices: dict[str, int], site_indices: dict[NodeKey, int]
) -> dict[str, Any]:
    """A vehicle is [name, x, y, head, state], a link [child, parent, state] and a handover [child, from, to].

    A node is an index into the frame's vehicles, or -1 - j for site j. New names are added to `name_indices`.
    """
    positions = _sample_clusters(frame.positions, vehicle_limit)
    vehicle_indices = {row[0]: index for index, row in enumerate(positions)}

    def find_indices(*nodes: NodeKey | None) -> list[int | None]:
        return [
            vehicle_indices.get(node[1]) if node[0] in MOBILE_TIERS else site_indices.get(node)
            for node in nodes
            if node
        ]

    links = [[*find_indices(*ends), STATE_CODES[outcome]] for ends, outcome in frame.links.items()]
    handovers = [find_indices(hop.child, hop.previous_parent, hop.parent) for hop in frame.handovers]
    return {
        "delivered": frame.outcomes["delivered"],
        "ended": frame.outcomes.total(),
        "handoverCount": len(handovers),
        "vehicles": [
            [
                name_indices.setdefault(name, len(name_indices)),
                round(float(x_m), 1),
                round(float(y_m), 1),
                vehicle_indices[head],
                STATE_CODES[frame.states.get(name, "idle")],
            ]
            for name, x_m, y_m, head in positions
        ],
        "links": [link for link in links if None not in link and link[0] != link[1]],
        "handovers": [handover for handover in handovers if None not in handover],
    }


def _sample_site_paths(run: StoredRun, site_names: list[str], times_s: list[float]) -> dict[int, list[list[float]]]:
    """Return each moving site's [x, y] at each of `times_s`, by its index in `site_names`."""
    waypoints = defaultdict(list)
    if (path := run.directory / "waypoints.csv").exists():
        for name, *cells in read_columns(path, "site", "time_s", "x_m", "y_m"):
            waypoints[site_names.index(name)].append(cells)
    paths = {}
    for index, rows in waypoints.items():
        waypoint_s, *axes = np.array(rows, float).T
        paths[index] = np.column_stack([np.interp(times_s, waypoint_s, axis) for axis in axes]).round(1).tolist()
    return paths
