"""A whole run as `summary.json`."""

from math import fsum, isfinite
from typing import Any

from ...hierarchy.protocol.messages import AGGREGATOR_TIERS
from ...sim.core.arrays import get_size_bytes
from ...sim.mobility.traces import Trace
from ...sim.sites.flight import compute_flight_energy_j
from ...sim.world import MAX_ROUNDS
from ..config.validation import collect_warnings
from ..storage.schema import FORMAT_VERSION, LAST_FIXED_COLUMN, sort_metrics
from .scheduler import Federation
from .service import Service

FAILURES = {"failed": "updates lost because the app or its host failed", "invalid": "updates rejected as invalid"}
"""By outcome of the transfer."""


def build_summary(federation: Federation) -> dict[str, Any]:
    """Return the summary of a run that has been closed."""
    scenario, world = federation.scenario, federation.world
    notes = [note + f" ({count} times)" * (count > 1) for note, count in federation.notes.items()]
    children = _average_children(federation, notes)
    notes += collect_warnings(scenario)
    if isinstance(trace := world.mobility, Trace) and trace.dropped_count:
        notes.append(f"impossible position fixes dropped from the trace: {trace.dropped_count:,}")
    if reason := _explain_early_end(federation):
        notes.append(reason)
    services = {service.name: _summarize_service(federation, service, notes) for service in federation.services}
    summary = {
        "format": FORMAT_VERSION,
        "rounds": federation.round,
        "simulated_s": federation.elapsed_s,
        "wall_s": None,
        **_sum_totals(federation.rows, list(federation.closing_energy.values())),
        "flight_j": compute_flight_energy_j(world.sites, world.start_s, world.start_s + federation.elapsed_s),
        "children": children,
        "services": services,
        "notes": notes,
    }
    if trainers := {service.name: info for service in federation.services if (info := service.app.describe_trainer())}:
        summary["trainers"] = trainers
    return _replace_non_finite(summary)


def _average_children(federation: Federation, notes: list[str]) -> dict[str, float]:
    """Return each tier's mean number of children, and add a note for a strategy that mostly had one."""
    children = {}
    for tier in AGGREGATOR_TIERS:
        by_tier = federation.simulation.aggregation_counts.items()
        counts = {child_count: times for (name, child_count), times in by_tier if name == tier}
        if total := sum(counts.values()):
            children[tier] = sum(child_count * times for child_count, times in counts.items()) / total
            settings = getattr(federation.scenario.tiers, tier)
            if settings.strategy.lower() != "fedavg" and settings.trigger != "buffer" and counts.get(1, 0) > total / 2:
                notes.append(
                    f"tiers.{tier}: {settings.strategy} had one child in {counts[1] / total:.0%} of its averages"
                )
    return children


def _explain_early_end(federation: Federation) -> str:
    scenario = federation.scenario
    has_all_rounds = any(row["round"] >= scenario.rounds for row in federation.rows)
    if has_all_rounds or (scenario.duration_s and federation.elapsed_s >= scenario.duration_s - 1e-6):
        return ""
    limit = f" of {scenario.rounds}" * (scenario.rounds < MAX_ROUNDS)
    if federation.stop_reason:
        return f"the run stopped after round {federation.round}{limit}: {federation.stop_reason}"
    return f"the trace ran out after round {federation.round}{limit}"


def _summarize_service(federation: Federation, service: Service, notes: list[str]) -> dict[str, Any]:
    rows = [row for row in federation.rows if row["service"] == service.name]
    scores = service.app.summarize_models(service.root_models, service.root_weights, len(rows))
    if not scores:
        scores = {key: row[key] for row in rows for key in get_metric_columns(row)}
        scores |= federation.closing_scores.get(service.name, {})
    for outcome, description in FAILURES.items():
        if count := sum(row[f"hops_{outcome}"] for row in rows):
            notes.append(f"{service.key}: {description}: {count:,}; transfers.csv gives each reason")
    if not any(row["delivered"] for row in rows):
        notes.append(f"{service.key}: no update was delivered, so its model is the initial one; see updates.csv")
    if service.settings.model_bytes:
        charged, real = service.settings.model_bytes, get_size_bytes(service.model)
        notes.append(f"{service.key}: transfers are charged for a model of {charged:,.0f} bytes; it has {real:,}")
    if len(service.root_models) > 1:
        count = len(service.root_models)
        notes.append(f"{service.key}: with no common root, the scores are the weighted mean of {count} roots' scores")
    primary_metric = service.app.primary_metric or next(iter(sort_metrics(scores)), None)
    return {"headline": primary_metric} | _sum_totals(rows, [federation.closing_energy[service.name]]) | scores


def get_metric_columns(row: dict[str, Any]) -> list[str]:
    """The app's columns in a row of `rounds.csv`."""
    return list(row)[list(row).index(LAST_FIXED_COLUMN) + 1 :]


def _sum_totals(rows: list[dict[str, Any]], closing_energy: list[dict[str, float]]) -> dict[str, Any]:
    totals = {key: fsum(row[key] for row in (*rows, *closing_energy)) for key in ("energy_j", "work_j", "radio_j")}
    delivered, asked = (sum(row[key] for row in rows) for key in ("delivered", "asked"))
    return totals | {"delivered_share": delivered / asked if asked else None}


def _replace_non_finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _replace_non_finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not isfinite(value) else value
