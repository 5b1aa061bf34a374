"""Checks a run of the `probe` app from its directory and its trace alone. It imports nothing of Motorcade."""

import csv
import json
import tomllib
from collections import defaultdict
from itertools import pairwise
from math import inf, isclose
from types import SimpleNamespace

import numpy as np
from safetensors.numpy import load_file

TOLERANCE_S = 1e-5
LEVELS = {"vehicle": 0, "cluster": 1, "rsu": 2, "uav": 3, "cloud": 4, "hap": 4}


class AuditError(AssertionError):
    pass


def require(condition, rule, *evidence):
    if not condition:
        raise AuditError("\n".join([rule, *map(str, evidence)]))


def is_close(actual, expected):
    return isclose(actual, expected, rel_tol=1e-6, abs_tol=1e-7)


def read_table(path):
    def parse_cell(text):
        try:
            return float(text)
        except ValueError:
            return text or None

    with path.open(newline="") as file:
        return [SimpleNamespace(**{key: parse_cell(row[key]) for key in row}) for row in csv.DictReader(file)]


def group_rows(rows, *columns):
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(getattr(row, column) for column in columns)].append(row)
    return groups


class Run:
    """A run's files. The trace must start at 0 s, and sites must not move."""

    def __init__(self, directory, trace_path):
        self.scenario = scenario = tomllib.loads((directory / "scenario.toml").read_text())
        self.summary = json.loads((directory / "summary.json").read_text())
        self.rounds = read_table(directory / "rounds.csv")
        self.transfers = read_table(directory / "transfers.csv")
        self.updates = read_table(directory / "updates.csv")
        self.sites = {row.site: row for row in read_table(directory / "sites.csv")}
        self.models = {name: load_file(directory / f"{name}.safetensors")["w"] for name in scenario["services"]}
        self.root = next((name for name, site in self.sites.items() if LEVELS[site.tier] == 4), None)
        tiers = {site.tier for site in self.sites.values()}
        tiers |= set() if scenario["clusters"]["method"] == "none" else {"cluster"}
        self.tiers = {tier: scenario["tiers"][tier] for tier in tiers}
        self.root_tier = self.root and self.tiers[self.sites[self.root].tier]
        self.has_barrier = not self.root or self.root_tier["trigger"] == "all"
        self.is_synchronous = all(tier["trigger"] in ("all", "forward") for tier in self.tiers.values())
        self.trips = {}
        for (name,), rows in group_rows(read_table(trace_path), "id").items():
            samples = np.array([(row.time, row.x, row.y) for row in rows])
            gaps = np.flatnonzero(np.diff(samples[:, 0]) > scenario["mobility"].get("max_gap_s", inf))
            self.trips[name] = np.split(samples, gaps + 1)

    def find_path(self, name, start_s, end_s):
        """Return the rows (time, x, y) of the trip that contains the interval, or None."""
        if site := self.sites.get(name):
            return np.array([(start_s, site.x_m, site.y_m)])
        trips = self.trips[name]
        return next((t for t in trips if t[0, 0] - TOLERANCE_S <= start_s and end_s <= t[-1, 0] + TOLERANCE_S), None)

    def list_deliveries(self, direction):
        return [row for row in self.transfers if row.direction == direction and row.outcome == "delivered"]


def get_ends(transfer):
    """Return the child's name and tier, and then the parent's."""
    source, target = (transfer.source, transfer.source_tier), (transfer.target, transfer.target_tier)
    return (*source, *target) if transfer.direction == "up" else (*target, *source)


def check_downloads(run):
    """A version exists before it is sent, and a node sends or trains on only a version that it received."""
    downloads = group_rows(run.list_deliveries("down"), "service", "target", "version")
    created_s = {(row.service, row.version): row.simulated_s for row in reversed(run.rounds)}
    unrouted = {row.source for row in run.transfers if row.direction == "up" and not row.seconds}
    is_hop_by_hop = run.scenario["links"]["downlink"] == "hops"

    def has_model(service, name, version, time_s):
        if not run.root or name == run.root or (name in unrouted and not version) or not is_hop_by_hop:
            return not version or created_s.get((service, version), inf) <= time_s + TOLERANCE_S
        return any(row.end_s <= time_s + TOLERANCE_S for row in downloads[service, name, version])

    for row in run.transfers:
        if row.direction == "down":
            require(has_model(row.service, row.source, row.version, row.start_s), "sent a version that it lacked", row)
    for update in (update for update in run.updates if update.start_s is not None):
        is_received = any(
            row.target_tier == "vehicle" and update.download_s <= row.start_s and row.end_s <= update.start_s
            for row in downloads[update.service, update.vehicle, update.base_version]
        )
        may_be_head = "cluster" in run.tiers and (
            has_model(update.service, update.vehicle, update.base_version, update.start_s)
        )
        require(is_received or may_be_head, "trained on a version that it did not receive", update)
    updates = group_rows(run.updates, "service", "vehicle")
    for key, rows in group_rows(run.list_deliveries("down"), "service", "target", "target_tier").items():
        started_count = sum(1 + update.handovers for update in updates[key[:2]] if update.download_s is not None)
        require(key[2] != "vehicle" or len(rows) <= started_count, "a download has no row in updates.csv", *rows)


def check_uploads(run):
    """An update travels after its training, hop by hop, to its first aggregator and then to the root."""
    uploads = group_rows(run.list_deliveries("up"), "service", "source", "source_tier")
    round_end_s = {(row.service, row.round): row.simulated_s for row in run.rounds}

    def list_arrivals(service, name, tier, time_s):
        arrivals = {(name, tier): time_s}
        if tier == "vehicle" and "cluster" in run.tiers:
            arrivals[name, "cluster"] = time_s
        for level in range(4):
            for (node, node_tier), ready_s in list(arrivals.items()):
                for row in uploads[service, node, node_tier] if LEVELS[node_tier] == level else ():
                    if row.start_s >= ready_s - TOLERANCE_S:
                        key = row.target, row.target_tier
                        arrivals[key] = min(arrivals.get(key, inf), row.end_s)
        return {node: time_s for (node, _), time_s in arrivals.items()}

    for update in run.updates:
        times_s = [update.download_s, update.start_s, update.trained_s, update.delivered_s]
        known_s = [time_s for time_s in times_s if time_s is not None]
        require(times_s[: len(known_s)] == sorted(known_s), "an update's times are out of order", update)
        if update.delivered_s is not None:
            arrivals = list_arrivals(update.service, update.vehicle, "vehicle", update.trained_s)
            require(arrivals.get(update.aggregator, inf) <= update.delivered_s, "arrived without an upload", update)
        if update.outcome == "delivered":
            require(update.delivered_s is not None, "delivered without an aggregator", update)
            tier = run.sites[update.aggregator].tier if update.aggregator in run.sites else "cluster"
            arrivals = list_arrivals(update.service, update.aggregator, tier, update.delivered_s)
            end_s = round_end_s.get((update.service, update.round), run.summary["simulated_s"])
            require(not run.root or arrivals.get(run.root, inf) <= end_s, "delivered without a route", update)


def check_links(run):
    """Both ends of a transfer are on the road and in range for as long as it lasts."""
    for row in run.transfers:
        child, child_tier, parent, parent_tier = get_ends(row)
        if not row.seconds or child == "*":
            continue
        require(LEVELS[child_tier] < LEVELS[parent_tier], "a link does not join a child to a higher tier", row)
        paths = [run.find_path(name, row.start_s, row.end_s) for name in (child, parent)]
        require(all(path is not None for path in paths), "a transfer continued after a vehicle left", row)
        # Between samples the distance is convex, so its maximum is at a sample or at an end.
        times_s = np.clip(np.concatenate([[row.end_s], *(path[:, 0] for path in paths)]), row.start_s, row.end_s)
        a, b = (np.array([np.interp(times_s, path[:, 0], path[:, axis]) for axis in (1, 2)]) for path in paths)
        range_m = run.sites[parent].radius_m if parent in run.sites else run.scenario["links"]["v2v"]["range_m"]
        require(np.hypot(*(a - b)).max() <= range_m + 1e-3, "a transfer outlived its link", row)


def check_bands(run):
    """In no interval does a band or wire carry more than its capacity, or a site serve more children than its cap."""
    links, sites = run.scenario["links"], run.scenario["sites"]
    media, children = defaultdict(list), defaultdict(list)
    for row in (row for row in run.transfers if row.seconds):
        child, child_tier, parent, parent_tier = get_ends(row)
        if (child_tier, parent_tier) == ("rsu", "cloud"):
            media[child, row.direction, links["backhaul"]["rate_bps"]].append(row)
        elif row.bytes and (child, parent_tier) != ("*", "cloud"):
            bandwidth_hz = (links["v2v"] if parent_tier == "cluster" else sites[parent_tier])["bandwidth_hz"]
            media[parent, "", bandwidth_hz * links["max_bits_per_hz"]].append(row)
        if row.direction == "up":
            children[parent, parent_tier].append((row.start_s, row.end_s, (child, child_tier)))
    for (name, _, capacity_bps), rows in media.items():
        start_s, end_s, bits = np.array([(row.start_s, row.end_s, row.rate_bps * row.seconds) for row in rows]).T
        carried_bits = ((start_s >= start_s[:, None]) * bits) @ (end_s[:, None] <= end_s)
        limit_bits = capacity_bps * (np.maximum(end_s - start_s[:, None], 0) + TOLERANCE_S)
        require((carried_bits <= limit_bits).all(), "a receiver exceeded its band", name)
    for (name, tier), intervals in children.items():
        cap = run.scenario["clusters"]["size"] if tier == "cluster" else sites[tier]["cap"]
        for time_s, _, _ in intervals:
            active = {child for start_s, end_s, child in intervals if start_s <= time_s < end_s - TOLERANCE_S}
            require(len(active) <= cap, "a parent exceeded its cap", name, time_s, active)


def check_cpus(run):
    """A vehicle runs one job at a time, on the road, at one speed."""
    scenario, vehicles = run.scenario, run.scenario["vehicles"]
    trained = sorted((update for update in run.updates if update.start_s is not None), key=lambda row: row.start_s)
    for (name,), updates in group_rows(trained, "vehicle").items():
        for earlier, later in pairwise(updates):
            require(earlier.trained_s <= later.start_s + TOLERANCE_S, "a CPU ran two jobs at once", earlier, later)
        speeds_hz = []
        for update in updates:
            path = run.find_path(name, update.download_s, update.trained_s)
            require(path is not None, "a vehicle trained after it left", update)
            if update.delivered_s is not None:
                per_sample = scenario["services"][update.service].get("cycles_per_sample")
                samples = scenario["services"][update.service]["run_config"].get("processed", update.samples)
                cycles = per_sample * samples if per_sample else 2e9 * scenario["work_s"]
                speeds_hz.append(cycles / (update.trained_s - update.start_s))
        for speed_hz in speeds_hz:
            is_in_bounds = 0.999 * vehicles["min_cpu_hz"] <= speed_hz <= 1.001 * vehicles["max_cpu_hz"]
            require(is_in_bounds and is_close(speed_hz, speeds_hz[0]), "a training time is wrong", name, speeds_hz)


def check_transfer_totals(run):
    """A transfer's time, bits and energy agree with each other and with the scenario's powers."""
    scenario, links = run.scenario, run.scenario["links"]
    for row in run.transfers:
        require(row.seconds >= 0 and is_close(row.end_s - row.start_s, row.seconds), "a duration is wrong", row)
        if not row.bytes:
            continue
        bits = row.rate_bps * row.seconds
        is_whole = is_close(bits, 8 * row.bytes) if row.outcome == "delivered" else bits <= 8.00001 * row.bytes
        expected_bytes = scenario["services"][row.service].get("model_bytes", 128)
        require(is_whole and row.bytes == expected_bytes, "a transfer's bytes are wrong", row)
        if row.target == "*" or "cloud" in (row.source_tier, row.target_tier):
            continue
        sender, receiver = (scenario["sites"].get(tier) for tier in (row.source_tier, row.target_tier))
        tx_w = (
            (sender or scenario["vehicles"])["tx_w"]
            if sender or receiver
            else 10 ** (links["v2v"]["power_dbm"] / 10 - 3)
        )
        rx_w = (receiver or scenario["vehicles"])["rx_w"]
        is_always_served = links["allocation"] == "equal"
        # The concurrent transfers of one sender divide its power.
        min_j = rx_w * row.seconds * is_always_served
        require(min_j - 1e-7 <= row.joules <= (tx_w + rx_w) * row.seconds + 1e-7, "a transfer's energy is wrong", row)


def check_round_totals(run):
    """Each round's row and the summary are sums of the rows of the other tables."""
    transfers, updates = (group_rows(rows, "service", "round") for rows in (run.transfers, run.updates))
    compute_w = run.scenario["vehicles"]["compute_w"]
    for update in run.updates:
        work_s = 0 if update.start_s is None else update.trained_s - update.start_s
        require(is_close(update.work_j, compute_w * work_s), "a training's energy is wrong", update)
    for rounds in group_rows(run.rounds, "service").values():
        start_s = version = 0
        for index, row in enumerate(rounds, 1):
            hops, settled = transfers[row.service, row.round], updates[row.service, row.round]
            delivered_count = sum(update.outcome == "delivered" for update in settled)
            version += bool(delivered_count)
            require((row.round, row.version) == (index, version), "rounds or versions are misnumbered", row)
            require((row.asked, row.delivered) == (len(settled), delivered_count), "update counts do not add up", row)
            require(row.bytes == sum(hop.bytes for hop in hops), "bytes do not add up", row)
            require(is_close(row.radio_j, sum(hop.joules for hop in hops)), "radio energy does not add up", row)
            aggregation_j = row.work_j - sum(update.work_j for update in settled)
            require(aggregation_j >= -1e-7, "work energy does not add up", row)
            require(is_close(row.energy_j, row.work_j + row.radio_j), "energy does not add up", row)
            elapsed_s = row.simulated_s - start_s
            shares_barrier = run.has_barrier and len(run.models) > 1
            is_timed = row.round_s <= elapsed_s + TOLERANCE_S if shares_barrier else is_close(row.round_s, elapsed_s)
            is_split = min(row.work_s, row.radio_s) >= 0 and is_close(row.work_s + row.radio_s, row.round_s)
            require(is_timed and is_split, "time does not add up", row)
            for hop in hops:
                require(start_s <= hop.end_s <= row.simulated_s, "a transfer is in the wrong round", hop, row)
            start_s = row.simulated_s
    summary = run.summary
    ends_s = [row.end_s for row in run.transfers] + [row.delivered_s or 0 for row in run.updates]
    require(max(ends_s, default=0) <= summary["simulated_s"] + TOLERANCE_S, "an event follows the run's end")
    require(is_close(summary["radio_j"], sum(row.joules for row in run.transfers)), "the summary's energy is wrong")
    require(summary["work_j"] >= sum(row.work_j for row in run.updates) - 1e-6, "the summary's energy is wrong")
    asked, delivered = sum(row.asked for row in run.rounds), sum(row.delivered for row in run.rounds)
    require(summary["delivered_share"] == (delivered / asked if asked else None), "delivered_share is wrong")


def check_triggers(run):
    """Staleness, `concurrency`, the root's trigger, and the tiers that no update may bypass."""
    max_staleness = max(tier["max_staleness"] for tier in run.tiers.values())
    for update in run.updates:
        if update.outcome == "delivered":
            require(0 <= update.staleness <= max_staleness, "an update was too stale", update)
        if update.outcome == "pending" and update.last_tier == "vehicle" and run.is_synchronous:
            is_in_last_round = update.round == run.summary["rounds"] + 1
            require(is_in_last_round, "an update is pending in a completed round", update)
    # A job frees its slot when it loses its route. Behind a relay, that does not count as a handover.
    has_relays = any(tier["trigger"] == "forward" for tier in run.tiers.values())
    for (service,), updates in group_rows([] if has_relays else run.updates, "service").items():
        direct = [row for row in updates if row.delivered_s is not None and not row.handovers]
        for update in direct:
            count = sum(row.download_s <= update.download_s < row.delivered_s for row in direct)
            require(count <= run.scenario["services"][service].get("concurrency", inf), "concurrency exceeded", update)
    if not run.has_barrier and all(
        tier["trigger"] == "forward" or tier is run.root_tier for tier in run.tiers.values()
    ):
        for row in run.rounds:
            if run.root_tier["trigger"] == "buffer":
                require(row.delivered == run.root_tier["buffer_size"], "a buffer was not full", row)
            else:
                lag_s = row.simulated_s - row.round * run.root_tier["deadline_s"]
                require(-TOLERANCE_S < lag_s < 0.01, "a deadline was missed", row)
    if "cluster" in run.tiers and run.tiers["cluster"]["strategy"].startswith(("FedMedian", "Differential")):
        for row in run.list_deliveries("up"):
            require(row.source_tier != "vehicle" or row.target_tier == "cluster", "a protected tier was bypassed", row)


def check_models(run):
    """Tiers of FedAvg equal one flat weighted mean of the delivered updates, and a lost update leaves no trace."""
    if not run.root or any(tier["strategy"] != "FedAvg" for tier in run.tiers.values()):
        return
    if any(tier["staleness"] != "polynomial" for tier in run.tiers.values()):
        return
    aggregating = [tier for tier in run.tiers.values() if tier["trigger"] != "forward"]
    is_flat = all(tier["rounds"] == 1 for tier in aggregating) and (run.is_synchronous or len(aggregating) == 1)
    for service, model in run.models.items():
        steps = np.eye(len(model))
        delivered = [row for row in run.updates if row.service == service and row.outcome == "delivered"]
        contributors = {int(row.vehicle[1:]) for row in delivered}
        require(set(np.flatnonzero(abs(model) > 1e-10)) == contributors, "the model has other contributors", model)
        if not is_flat:
            continue
        versions = [np.zeros(len(model))]
        for updates in group_rows(delivered, "round").values():
            terms = []
            for update in updates:
                staleness = len(versions) - 1 - update.base_version
                require(update.staleness == staleness, "an update's staleness is wrong", update)
                checksum = versions[int(update.base_version)] @ np.sqrt(np.arange(1, len(model) + 1))
                require(is_close(update.loss, checksum), "trained on other weights than its version's", update)
                terms.append(steps[int(update.vehicle[1:])] * (1 + staleness) ** -0.5)
            versions.append(versions[-1] + np.average(terms, axis=0, weights=[row.samples for row in updates]))
        require(np.allclose(model, versions[-1], atol=1e-7), "the model is not the flat mean", model, versions[-1])


CHECKS = (
    check_downloads,
    check_uploads,
    check_links,
    check_bands,
    check_cpus,
    check_transfer_totals,
    check_round_totals,
    check_triggers,
    check_models,
)


def audit_run(run):
    """Raise `AuditError` at the first rule that `run` breaks."""
    for check in CHECKS:
        check(run)
