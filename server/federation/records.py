"""A service's round as rows of the run directory's tables. `storage.schema` names their columns."""

from collections import Counter
from math import fsum
from typing import Any

import numpy as np

from ...hierarchy.protocol.messages import AGGREGATOR_TIERS, LOSS_OUTCOMES
from ...hierarchy.protocol.node_ids import NO_NODE
from ...sim.sites.flight import compute_flight_energy_j
from ..storage.schema import TOTAL_KEYS
from .jobs import RoundLog, RoundRecords, UpdateRecord
from .metrics import build_metric_columns
from .service import Service
from .state import ControlPlane


def build_records(
    simulation: ControlPlane, service: Service, train_metrics: dict[str, float], scores: dict[str, float]
) -> RoundRecords:
    """Return the rows of the service's current round, which has just ended."""
    context, progress, time_s = simulation.context, simulation.progress[service.name], simulation.network.time_s
    log, clusters = progress.log, context.clusters
    round_s = (time_s if log.end_s is None else log.end_s) - log.start_s
    radio_s = min(log.radio_s, round_s)
    ages = context.round - clusters.created_round[clusters.size > 1] + 1
    learners = context.snapshot.ids[service.partition[context.snapshot.ids] >= 0]
    has_new_plan = context.round != progress.recorded_plan
    progress.recorded_plan = context.round
    row = {
        "round": progress.round + 1,
        "service": service.name,
        "simulated_s": time_s - simulation.start_s,
        "round_s": round_s,
        "work_s": round_s - radio_s,
        "radio_s": radio_s,
        **sum_energy(simulation, log),
        "bytes": sum(transfer.size_bytes for transfer in log.transfers),
        "version": progress.version,
        "flight_j": compute_flight_energy_j(context.world.sites, log.start_s, time_s) / len(simulation.services),
        "vehicles": len(context.snapshot.ids),
        "clusters": len(ages),
        "cluster_age": float(ages.mean()) if len(ages) else None,
        "head_changes": context.head_change_count if has_new_plan else 0,
        "learners": len(learners),
        "selected": len(progress.selected),
        "asked": len(log.updates),
        "delivered": sum(update.outcome == "delivered" for update in log.updates),
        **_count_events(log),
    }
    records = build_log_records(simulation, service)
    records.rounds.append(row | build_metric_columns(train_metrics, scores, {*row, *TOTAL_KEYS, "headline"}))
    records.vehicles += _build_vehicle_rows(simulation, service, learners.tolist() if simulation.has_barrier else [])
    if has_new_plan and service.name == next(iter(simulation.services)):
        records.positions += _build_position_rows(simulation, progress.round + 1)
    return records


def build_log_records(simulation: ControlPlane, service: Service) -> RoundRecords:
    """Return the rows of `transfers.csv` and `updates.csv` for what the service has settled in its current round."""
    progress, topology, start_s = simulation.progress[service.name], simulation.topology, simulation.start_s
    get_name, get_tier, server_round = topology.get_name, topology.get_tier, progress.round + 1
    compute_w = simulation.scenario.vehicles.compute_w

    def get_elapsed_s(time_s: float | None) -> float | None:
        return None if time_s is None else time_s - start_s

    transfers = [
        (
            server_round, service.name, get_name(transfer.source),
            "*" if transfer.target == NO_NODE and not transfer.is_upload else get_name(transfer.target),
            get_tier(transfer.source), get_tier(transfer.target), transfer.size_bytes, transfer.rate_bps,
            transfer.end_s - transfer.start_s, transfer.joules, transfer.outcome, transfer.reason, transfer.step,
            "up" if transfer.is_upload else "down", transfer.start_s - start_s, transfer.end_s - start_s,
            transfer.version,
        )
        for transfer in progress.log.transfers
    ]  # fmt: skip
    updates = [
        (
            server_round, service.name, get_name(update.vehicle), update.base_version, get_elapsed_s(update.start_s),
            get_elapsed_s(update.trained_s), get_elapsed_s(update.delivered_s), get_name(update.aggregator),
            update.handovers, update.staleness, update.outcome, get_elapsed_s(update.download_s), update.step,
            update.samples, update.loss, update.work_s * compute_w, update.last_tier, update.reason,
        )
        for update in progress.log.updates
    ]  # fmt: skip
    return RoundRecords(transfers=transfers, updates=updates)


def sum_energy(simulation: ControlPlane, log: RoundLog) -> dict[str, float]:
    training_j = fsum(update.work_s for update in log.updates) * simulation.scenario.vehicles.compute_w
    work_j = training_j + fsum(joules for _, _, joules in log.aggregations)
    radio_j = fsum(transfer.joules for transfer in log.transfers)
    return {"energy_j": work_j + radio_j, "work_j": work_j, "radio_j": radio_j}


def _count_events(log: RoundLog) -> dict[str, float | None]:
    """Count lost hops by outcome, and average the children by tier. A broadcast counts once for each receiver."""
    outcomes = Counter(each.outcome for each in log.transfers if each.is_upload or each.target != NO_NODE)
    counts: dict[str, float | None] = {f"hops_{name.replace('-', '_')}": outcomes[name] for name in LOSS_OUTCOMES}
    for tier in AGGREGATOR_TIERS:
        child_counts = [count for name, count, _ in log.aggregations if name == tier and count]
        counts[f"children_{tier}"] = sum(child_counts) / len(child_counts) if child_counts else None
    return counts


def _build_vehicle_rows(simulation: ControlPlane, service: Service, learners: list[int]) -> list[tuple[Any, ...]]:
    """Return a row for each of `learners`, and for any other vehicle that has an update in this round."""
    progress, compute_w = simulation.progress[service.name], simulation.scenario.vehicles.compute_w
    by_vehicle: dict[int, list[UpdateRecord]] = {vehicle: [] for vehicle in learners}
    for update in progress.log.updates:
        by_vehicle.setdefault(update.vehicle, []).append(update)
    rows = []
    for vehicle, updates in sorted(by_vehicle.items()):
        trained = [update for update in updates if update.is_trained]
        work_s = fsum(update.work_s for update in updates)
        rows.append((
            progress.round + 1, service.name, simulation.topology.get_name(vehicle),
            int(vehicle in progress.selected or bool(updates)), int(bool(trained)),
            int(any(update.outcome == "delivered" for update in updates)),
            trained[-1].samples if trained else None, trained[-1].loss if trained else None, work_s, work_s * compute_w,
        ))  # fmt: skip
    return rows


def _build_position_rows(simulation: ControlPlane, server_round: int) -> list[tuple[Any, ...]]:
    context, names = simulation.context, simulation.context.world.names
    snapshot, elapsed_s = context.snapshot, context.time_s - simulation.start_s
    columns = snapshot.ids.tolist(), np.round(snapshot.xy, 2).tolist(), snapshot.ids[context.clusters.head].tolist()
    return [
        (server_round, names[vehicle], x_m, y_m, names[head], elapsed_s)
        for vehicle, (x_m, y_m), head in zip(*columns, strict=True)
    ]
