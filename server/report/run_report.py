"""The contents of one run's report."""

from math import isnan
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from ...sim.core.arrays import Floats
from ..config.relocation import SCENARIO_FILE
from ..storage.reader import AXIS_LABELS, ServiceHistory, StoredRun, read_run
from ..storage.schema import TOTAL_KEYS
from .breakdown import LOSS_REASON_LABELS, NOT_STARTED, STAGE_LABELS, RunBreakdown, compute_breakdown
from .elements import Chart, Page, Section, Series, Table, format_metric_label, format_value
from .playback import build_playback
from .targets import Targets, check_targets, choose_targets, find_first_crossing
from .timeline import build_timeline

MAX_METRICS = 6
MAX_MAPS = 6
STAGES_TEXT = "A transfer's energy is that of its sender and receivers, whether or not it was delivered."
STAGE_TIME_TITLE = "Time of one transfer or training job"
LOSSES_TEXT = (
    "A lost upload drops every update aggregated in it. A selected vehicle with no route loses its update without "
    "starting it."
)
TIMELINE_TEXT = "A vehicle waits for its CPU or a link, and then for the root to aggregate its update."
TIER_LABELS = {
    NOT_STARTED: "Not started", "vehicle": "Vehicle", "cluster": "Head", "rsu": "RSU", "uav": "UAV", "hap": "HAP",
    "cloud": "Cloud", "": "Unknown",
}  # fmt: skip


def build_run_page(directory: Path, targets: Targets) -> Page:
    run = read_run(directory)
    check_targets(targets, list(run.services.values()))
    notes = run.summary["notes"] if run.summary else [_describe_unfinished_run(run)]
    scenarios = {SCENARIO_FILE: tomli_w.dumps(run.scenario)}
    if not run.rounds:
        return Page(kind="Run", facts={}, notes=notes, scenarios=scenarios)
    breakdown = compute_breakdown(run)
    mapped_services = list(run.services)[:MAX_MAPS]
    page_fraction = 1 / len(mapped_services)
    sections = [_build_learning_section(run, name, targets) for name in run.services]
    if timelines := [timeline for name in mapped_services if (timeline := build_timeline(run, name, page_fraction))]:
        sections.append(Section("Timeline", TIMELINE_TEXT, timelines=timelines))
    sections += [
        _build_cost_section(breakdown),
        *_build_staleness_sections(breakdown),
        _build_loss_section(run, breakdown),
    ]
    return Page(
        kind="Run",
        facts=_build_facts(run, breakdown),
        notes=notes,
        sections=sections,
        maps=[build_playback(run, name, name, page_fraction) for name in mapped_services],
        scenarios=scenarios,
    )


def _describe_unfinished_run(run: StoredRun) -> str:
    if duration_s := run.scenario.get("duration_s"):
        return f"This run is unfinished: it has {format_value(run.simulated_s)} of {format_value(duration_s)} s."
    return f"This run is unfinished: it has {run.rounds} of {run.scenario.get('rounds')} rounds."


def _build_facts(run: StoredRun, breakdown: RunBreakdown) -> dict[str, str]:
    facts = {}
    for name, history in list(run.services.items())[:3]:
        for metric in history.metrics[:1]:
            label = format_metric_label(metric) + f", {name}" * (len(run.services) > 1)
            facts[label] = format_value(run.get_final_score(name, metric))
    round_counts = sorted({history.round_count for history in run.services.values()})
    peak_count = max(history.columns["vehicles"].max() for history in run.services.values())
    update_count = run.sum_column("asked")
    facts |= {
        "Rounds": f"{round_counts[0]:,} to " * (len(round_counts) > 1) + f"{round_counts[-1]:,}",
        "Vehicles, at most": format_value(int(peak_count)),
        "Simulated time": f"{format_value(run.simulated_s)} s",
        "Energy": f"{format_value(run.get_total('energy_j'))} J",
        "Updates delivered": f"{run.sum_column('delivered') / update_count:.1%}" if update_count else "none started",
    }
    if flight_j := run.get_total("flight_j"):
        facts["UAV flight"] = f"{format_value(flight_j)} J"
    if breakdown.handover_count:
        facts["Handovers"] = format_value(breakdown.handover_count)
    return facts


def _build_learning_section(run: StoredRun, name: str, targets: Targets) -> Section:
    history = run.services[name]
    metrics = history.metrics[:1] + [
        key for key in history.metrics[1:] if np.nanmin(history.columns[key]) < np.nanmax(history.columns[key])
    ]

    def build_chart(metric: str, suffix: str, title: str, xlabel: str, baselines: dict[str, Floats]) -> Chart:
        curves = {history.policy: history.columns[metric]} | baselines
        return Chart(
            file=f"{name}-{metric}-{suffix}",
            title=format_metric_label(metric) + title,
            xlabel=xlabel,
            ylabel=format_metric_label(metric),
            series=[Series(policy, history.axes[xlabel], curve) for policy, curve in curves.items()],
        )

    charts = []
    for metric in metrics[:1]:
        if close_baselines := _find_close_baselines(history):
            charts.append(build_chart(metric, "close", ", closest baselines", "Round", close_baselines))
        for axis_name, xlabel in AXIS_LABELS.items():
            charts.append(build_chart(metric, axis_name, f" by {axis_name}", xlabel, history.baselines))
    charts += [build_chart(metric, "rounds", " by rounds", "Round", {}) for metric in metrics[1:MAX_METRICS]]
    tables = [
        Table(f"{name}-final", "Final scores", _build_score_rows(run.summary.get("services", {}).get(name, {}))),
        Table(
            file=f"{name}-targets",
            title="Time to a target",
            rows=_build_target_rows(history, targets),
            note="When the curve first reached each level.",
        ),
    ]
    text = "This service reported no metrics."
    if metrics:
        scored_count = np.count_nonzero(~np.isnan(history.columns[metrics[0]]))
        scored = (
            "each round"
            if scored_count == history.round_count
            else f"{scored_count:,} of {history.round_count:,} rounds"
        )
        text = f"The global model, evaluated after {scored}."
    if history.baselines:
        text += " Baselines run the same held-out episodes. The curve uses only some of the final scores' episodes."
    if (omitted_count := len(metrics) - MAX_METRICS) > 0:
        text += f" {omitted_count} more metrics are in rounds.csv."
    return Section(f"Learning: {name}", text, charts=charts, tables=tables)


def _find_close_baselines(history: ServiceHistory) -> dict[str, Floats]:
    """Return those that end within 10% of the global model, if others are so far off that they flatten its curve."""
    curve = history.columns[history.metrics[0]]
    last = np.flatnonzero(~np.isnan(curve))[-1]
    close = {
        name: other for name, other in history.baselines.items() if abs(other[last] - curve[last]) <= 0.1 * curve[last]
    }
    return close if len(close) < len(history.baselines) else {}


def _build_score_rows(service: dict[str, Any]) -> list[dict[str, Any]]:
    keys = sorted(service, key=lambda key: key != service["headline"])
    if by_policy := {key: service[key] for key in keys if isinstance(service[key], dict)}:
        return [
            {"Policy": policy} | {format_metric_label(key): scores.get(policy) for key, scores in by_policy.items()}
            for policy in next(iter(by_policy.values()))
        ]
    return [
        {"Metric": format_metric_label(key), "Value": value}
        for key, value in service.items()
        if key not in ("headline", *TOTAL_KEYS)
    ]


def _build_target_rows(history: ServiceHistory, targets: Targets) -> list[dict[str, Any]]:
    crossings = {str(target): find_first_crossing(history, target) for target in choose_targets([history], targets)}
    return [{"Target": name} | ({"Round": "never"} if isnan(row["Round"]) else row) for name, row in crossings.items()]


def _build_cost_section(breakdown: RunBreakdown) -> Section:
    rows: list[dict[str, Any]] = [
        {
            "Stage": STAGE_LABELS[name],
            "Count": stage.count or None,
            "Mean (s)": stage.mean_s,
            "Energy (J)": stage.joules,
            "MB": stage.bytes / 1e6 or None,
        }
        for name, stage in breakdown.stages.items()
    ]
    charts = []
    for file, title, axis_label, column in (
        ("time-by-tier", STAGE_TIME_TITLE, "Mean time (s)", "Mean (s)"),
        ("energy-by-tier", "Energy of the whole run", "Energy (J)", "Energy (J)"),
    ):
        values = {row["Stage"]: row[column] for row in rows if row[column]}
        series = [Series("", range(len(values)), list(values.values()))] if values else []
        charts.append(
            Chart(
                file=file,
                title=title,
                xlabel="",
                ylabel=axis_label,
                series=series,
                categories=list(values),
                is_log_scale=True,
            )
        )
    return Section("Time and energy", STAGES_TEXT, charts=charts, tables=[Table("tiers", "By stage", rows)])


def _build_staleness_sections(breakdown: RunBreakdown) -> list[Section]:
    if not any(breakdown.staleness):
        return []
    values = range(max(breakdown.staleness) + 1)
    counts = [breakdown.staleness[value] for value in values]
    chart = Chart(
        file="staleness",
        title="Delivered updates by staleness",
        xlabel="Staleness (versions)",
        ylabel="Updates",
        series=[Series("", values, counts)],
        includes_zero=True,
    )
    mean = np.average(values, weights=counts)
    text = f"The model versions between an update's base and its aggregation: {mean:.3g} on average."
    return [Section("Staleness", text, charts=[chart])]


def _build_loss_section(run: StoredRun, breakdown: RunBreakdown) -> Section:
    pending_text = f" In progress when the run ended, and not counted: {breakdown.pending_count:,}." * bool(
        breakdown.pending_count
    )
    if not breakdown.lost_by_tier:
        return Section("Lost updates", "No update was lost." + pending_text)
    labels = {outcome: label for outcome, label in LOSS_REASON_LABELS.items() if breakdown.count_lost(outcome)}
    tiers = [tier for tier in TIER_LABELS if any(last_tier == tier for _, last_tier in breakdown.lost_by_tier)]
    times_s = sorted({0.0}.union(*(history.columns["simulated_s"].tolist() for history in run.services.values())))
    chart = Chart(
        file="lost-updates",
        title="Cumulative, by outcome",
        xlabel="Simulated time (s)",
        ylabel="Updates lost",
        series=[
            Series(label, times_s, np.cumsum([breakdown.lost_by_time[outcome, time_s] for time_s in times_s]))
            for outcome, label in labels.items()
        ],
        includes_zero=True,
    )
    rows = [
        {"Outcome": label}
        | {TIER_LABELS[tier]: breakdown.lost_by_tier[outcome, tier] for tier in tiers}
        | {"All": breakdown.count_lost(outcome)}
        for outcome, label in labels.items()
    ]
    messages = [
        {"Outcome": LOSS_REASON_LABELS[outcome], "Reason": reason, "Updates": count}
        for (outcome, reason), count in breakdown.messages.most_common()
    ]
    tables = [
        Table("lost-updates", "By outcome, and by the last node that held them", rows),
        Table("failures", "Recorded reasons", messages),
    ]
    return Section("Lost updates", LOSSES_TEXT + pending_text, charts=[chart], tables=tables)
