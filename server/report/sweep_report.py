"""The contents of a sweep's report."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from math import isnan
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from ..storage.export import unescape_cell
from ..storage.reader import AXIS_LABELS, ServiceHistory, StoredRun, read_columns
from ..storage.schema import RESULTS_FILE
from .breakdown import LOSS_REASON_LABELS, STAGE_LABELS, RunBreakdown, compute_breakdown
from .elements import Chart, Estimate, Page, Section, Series, Table, format_metric_label, format_value
from .paired_stats import (
    BySeed,
    StoredSweep,
    build_comparison_rows,
    estimate_mean,
    estimate_mean_curve,
    estimate_paired_difference,
)
from .playback import build_playback
from .run_report import LOSSES_TEXT, MAX_MAPS, STAGE_TIME_TITLE, STAGES_TEXT
from .targets import Target, Targets, check_targets, choose_targets, find_first_crossing

TOTAL_LABELS = {
    "simulated_s": "Simulated time (s)",
    "energy_j": "Energy (J)",
    "radio_j": "Radio energy (J)",
    "delivered_share": "Fraction delivered",
}
MAX_SCENARIOS = 24
MAX_NOTES = 8
END_TIME_TOLERANCE = 0.02
"""Arms whose mean simulated times differ by more than this fraction are also compared at a common time."""
DOTTED_KEY = re.compile(r"(?<![^\s,])[\w.-]+(?==)")
"""In an arm's name."""


def build_sweep_page(directory: Path, sweep: StoredSweep, targets: Targets) -> Page:
    runs = sweep.list_runs()
    check_targets(targets, [history for run in runs for history in run.services.values()])
    planned_count = len(sweep.settings) * len(sweep.seeds)
    facts = {
        "Arms": format_value(len(sweep.settings)),
        "Seeds": format_value(len(sweep.seeds)),
        "Runs finished": f"{len(runs):,} of {planned_count:,}",
    }
    notes = list(dict.fromkeys(note for run in runs for note in run.summary["notes"]))[:MAX_NOTES]
    notes += find_identical_arms(sweep)
    if len(runs) < planned_count:
        notes.insert(0, "Only finished runs are included. A difference uses the seeds that both arms finished.")
    if len(sweep.seeds) == 1:
        notes.append("With one seed there are no intervals.")
    if not runs:
        return Page(kind="Sweep", facts=facts, notes=notes, sections=_build_failure_sections(directory))
    breakdowns = {run.directory: compute_breakdown(run) for run in runs}
    sections = [
        _build_learning_section(sweep, name, metric, targets) for name, metric in _get_primary_metrics(sweep).items()
    ]
    sections += [_build_cost_section(sweep, breakdowns), _build_loss_section(sweep, breakdowns)]
    first_runs = {f"{arm}, seed {min(by_seed)}": by_seed[min(by_seed)] for arm, by_seed in sweep.runs.items()}
    mapped = [(title, run, name) for title, run in first_runs.items() for name in run.services][:MAX_MAPS]
    return Page(
        kind="Sweep",
        facts=facts | {"Baseline": next(iter(sweep.runs))},
        notes=notes,
        sections=sections + _build_failure_sections(directory),
        maps=[
            build_playback(run, name, title + f", {name}" * (len(run.services) > 1), 1 / len(mapped))
            for title, run, name in mapped
        ],
        scenarios={title: tomli_w.dumps(run.scenario) for title, run in list(first_runs.items())[:MAX_SCENARIOS]},
    )


def find_identical_arms(sweep: StoredSweep) -> list[str]:
    """Return a note for each group of arms whose summaries agree in every digit."""
    arms_by_result: dict[str, list[str]] = {}
    for arm, runs in sweep.runs.items():
        result = repr([(seed, run.summary | {"wall_s": 0}) for seed, run in runs.items()])
        arms_by_result.setdefault(result, []).append(arm)
    groups = [arms for arms in arms_by_result.values() if len(arms) > 1][:MAX_NOTES]
    return [f"The settings in which these arms differ had no effect at all: {'; '.join(arms)}." for arms in groups]


def build_primary_metric_tables(sweep: StoredSweep) -> list[Table]:
    """Return the terminal's tables: each service's score by arm, or else the fraction of updates delivered."""
    metrics = _get_primary_metrics(sweep)
    tables = [table for name, metric in metrics.items() if metric for table in _build_score_tables(sweep, name, metric)]
    return [table for table in tables or [_build_total_table(sweep, "delivered_share")] if table.rows]


def shorten_arm_names(arms: Iterable[str]) -> dict[str, str]:
    """Return a label for each arm, in which each dotted key is cut to its shortest unambiguous suffix."""
    keys = {key for arm in arms for key in DOTTED_KEY.findall(arm)}
    suffixes = {key: [key.split(".", index)[-1] for index in range(key.count("."), -1, -1)] for key in keys}
    counts = Counter(suffix for key_suffixes in suffixes.values() for suffix in key_suffixes)
    short_keys = {key: next((suffix for suffix in suffixes[key] if counts[suffix] == 1), key) for key in keys}
    return {arm: DOTTED_KEY.sub(lambda match: short_keys[match[0]], arm) for arm in arms}


def _get_primary_metrics(sweep: StoredSweep) -> dict[str, str | None]:
    """By service."""
    metrics: dict[str, str | None] = {}
    for run in sweep.list_runs():
        metrics |= {
            name: metrics.get(name) or next(iter(history.metrics), None) for name, history in run.services.items()
        }
    return metrics


def _build_comparison_table(file: str, title: str, column: str, values: Mapping[str, BySeed], note: str = "") -> Table:
    if len(values) > 1:
        note = f"Differences are from {next(iter(values))}, seed by seed. {note}".strip()
    return Table(file=file, title=title, rows=build_comparison_rows(values, column), note=note)


def _build_total_table(sweep: StoredSweep, key: str) -> Table:
    values = sweep.collect_values(lambda run: run.summary[key])
    return _build_comparison_table(key, TOTAL_LABELS[key], TOTAL_LABELS[key], values, _describe_end_times(sweep))


def _describe_end_times(sweep: StoredSweep) -> str:
    """Return a caveat for the tables of whole runs if the arms stopped at different simulated times, or else ""."""
    ends_s = [estimate_mean(by_seed).mean for by_seed in sweep.collect_values(lambda run: run.simulated_s).values()]
    if not ends_s or max(ends_s) <= (1 + END_TIME_TOLERANCE) * min(ends_s):
        return ""
    return f"The arms stopped at different times, from {format_value(min(ends_s))} s to {format_value(max(ends_s))} s."


def _build_score_tables(sweep: StoredSweep, name: str, metric: str) -> list[Table]:
    """Return the final scores and, if the arms stopped at different times, the scores at the earliest end."""
    label = format_metric_label(metric)
    caveat = _describe_end_times(sweep)
    title = f"Final {metric} of {name}{', at different times' if caveat else ''}, with 95% intervals"
    final_scores = sweep.collect_values(lambda run: run.get_final_score(name, metric))
    tables = [_build_comparison_table(f"{name}-final", title, label, final_scores, caveat)]
    if caveat:
        common_s = min(run.simulated_s for run in sweep.list_runs())
        scores = sweep.collect_values(
            lambda run: run.services[name].get_last_score(metric, common_s) if name in run.services else None
        )
        title = f"{label} of {name} at {format_value(common_s)} s, with 95% intervals"
        note = "Each run's last evaluation by the time when the shortest run ended."
        tables.append(_build_comparison_table(f"{name}-common-time", title, label, scores, note))
    return tables


def _build_series(name: str, points: Mapping[float, Estimate]) -> Series:
    return Series(name, list(points), *np.reshape(list(points.values()), (-1, 3)).T)


def _build_learning_section(sweep: StoredSweep, name: str, metric: str | None, targets: Targets) -> Section:
    if metric is None:
        return Section(f"Learning: {name}", "This service reported no metrics.")
    labels = shorten_arm_names(sweep.runs)
    scores = sweep.collect_values(lambda run: run.get_final_score(name, metric))
    histories = {labels[arm]: [sweep.runs[arm][seed].services[name] for seed in seeds] for arm, seeds in scores.items()}
    charts = list(_build_curve_charts(histories, name, metric)) if histories else []
    tables = _build_score_tables(sweep, name, metric)
    if differences := {labels[row["Arm"]]: row["Difference"] for row in tables[0].rows[1:]}:
        chart = Chart(
            file=f"{name}-differences",
            title=f"Final {metric} minus that of {labels[tables[0].rows[0]['Arm']]}",
            xlabel="",
            ylabel=f"Difference in {metric}",
            series=[_build_series("", dict(enumerate(differences.values())))],
            categories=list(differences),
            includes_zero=True,
        )
        charts.append(chart)
    charts += _build_setting_charts(sweep, name, metric, scores)
    if all_histories := [history for arm_histories in histories.values() for history in arm_histories]:
        tables += [_build_target_table(sweep, name, target) for target in choose_targets(all_histories, targets)]
    tables.append(_build_baseline_table(sweep, name, metric))
    text = (
        "Means over seeds, with 95% intervals by Student's t. A difference whose interval includes zero may be chance."
    )
    return Section(f"Learning: {name}", text, charts=charts, tables=tables)


def _build_curve_charts(histories: dict[str, list[ServiceHistory]], name: str, metric: str) -> Iterator[Chart]:
    """Yield a chart for each axis. `histories` has each arm's seeds, by label."""
    curves = {label: [(history, history.columns[metric]) for history in seeds] for label, seeds in histories.items()}
    first_seeds = next(iter(histories.values()))
    if len(histories) == 1:  # the baselines' scores differ from arm to arm
        for policy in first_seeds[0].baselines:
            curves[policy] = [(history, history.baselines[policy]) for history in first_seeds]
    for axis_name, xlabel in AXIS_LABELS.items():
        yield Chart(
            file=f"{name}-{metric}-{axis_name}",
            title=f"{format_metric_label(metric)} by {axis_name}",
            xlabel=xlabel,
            ylabel=format_metric_label(metric),
            series=[
                estimate_mean_curve(label, [(history.axes[xlabel], curve) for history, curve in seeds])
                for label, seeds in curves.items()
            ],
        )


def _build_setting_charts(sweep: StoredSweep, name: str, metric: str, scores: dict[str, BySeed]) -> Iterator[Chart]:
    """Yield `scores` against each key that was varied over numbers, with a line for each setting of the others."""
    for key in next(iter(sweep.settings.values())):
        x_values = {arm: sweep.settings[arm][key] for arm in scores}
        if all(type(value) in (int, float) for value in x_values.values()) and len(set(x_values.values())) > 1:
            lines: dict[str, dict[float, Estimate]] = {}
            for arm in sorted(scores, key=x_values.__getitem__):
                label = ", ".join(
                    f"{other}={str(value).lower() if isinstance(value, bool) else value}"
                    for other, value in sweep.settings[arm].items()
                    if other != key
                )
                lines.setdefault(label, {})[x_values[arm]] = estimate_mean(scores[arm])
            yield Chart(
                file=f"{name}-{metric}-by-{key}",
                title=f"Final {metric} by {key}",
                xlabel=key,
                ylabel=format_metric_label(metric),
                series=[_build_series(short, lines[label]) for label, short in shorten_arm_names(lines).items()],
            )


def _build_target_table(sweep: StoredSweep, name: str, target: Target) -> Table:
    """A mean over only the seeds that reached `target` would favor an arm that often misses it, so there is none."""
    rows: list[dict[str, Any]] = []
    baseline_times_s = None
    for arm, runs in sweep.runs.items():
        crossings = {
            seed: find_first_crossing(run.services[name], target) for seed, run in runs.items() if name in run.services
        }
        if not crossings:
            continue
        by_axis = {axis: {seed: crossings[seed][axis] for seed in crossings} for axis in next(iter(crossings.values()))}
        times_s = by_axis["Simulated time (s)"]
        row: dict[str, Any] = {
            "Arm": arm,
            "Reached": f"{sum(not isnan(time_s) for time_s in times_s.values())} of {len(times_s)}",
            "Round": estimate_mean(by_axis["Round"]),
            "Time (s)": estimate_mean(times_s),
            "Energy (J)": estimate_mean(by_axis["Energy (J)"]),
        }
        if baseline_times_s:
            row["Difference (s)"] = estimate_paired_difference(times_s, baseline_times_s)
        baseline_times_s = baseline_times_s or times_s
        rows.append(row)
    note = "Differences are in time, from the first arm. " * (len(rows) > 1)
    note += "An arm has means only if all its seeds reached the target." * any(isnan(row["Round"].mean) for row in rows)
    return Table(
        file=f"{name}-target-{target.metric}-{target.level:g}", title=f"Time to {target}", rows=rows, note=note
    )


def _build_baseline_table(sweep: StoredSweep, name: str, metric: str) -> Table:
    rows = []
    for arm, runs in sweep.runs.items():
        policies: dict[str, dict[int, float]] = {}
        for seed, run in runs.items():
            if isinstance(scores := run.summary["services"].get(name, {}).get(metric), dict):
                for policy in (policy for policy, score in scores.items() if score is not None):
                    policies.setdefault(policy, {})[seed] = scores[policy]
        rows += [{"Arm": arm} | row for row in build_comparison_rows(policies, format_metric_label(metric), "Policy")]
    note = "Differences are from the arm's own ddqn, seed by seed."
    return Table(file=f"{name}-baselines", title="Baseline policies", rows=rows, note=note)


def _build_category_elements(
    values: dict[str, dict[str, BySeed]], *, file: str, title: str, axis_label: str, is_log_scale: bool, note: str = ""
) -> tuple[Chart, Table]:
    """`values` are by category, arm and seed. A category that is zero everywhere is omitted."""
    categories = [category for category, arms in values.items() if any(any(seeds.values()) for seeds in arms.values())]
    estimates: dict[str, dict[float, Estimate]] = {}
    for index, category in enumerate(categories):
        for arm, by_seed in values[category].items():
            estimates.setdefault(arm, {})[index] = estimate_mean(by_seed)
    chart = Chart(
        file=file,
        title=title,
        xlabel="",
        ylabel=axis_label,
        series=[_build_series(label, estimates[arm]) for arm, label in shorten_arm_names(estimates).items()],
        categories=categories,
        is_log_scale=is_log_scale,
        includes_zero=not is_log_scale,
    )
    rows = [
        {"Arm": arm} | {category: points.get(index) for index, category in enumerate(categories)}
        for arm, points in estimates.items()
    ]
    return chart, Table(file=file, title=axis_label, rows=rows, note=note)


def _build_cost_section(sweep: StoredSweep, breakdowns: dict[Path, RunBreakdown]) -> Section:
    def collect_stages(attribute: str, default: float | None) -> dict[str, dict[str, BySeed]]:
        def get_value(stage: str, run: StoredRun) -> float | None:
            return getattr(breakdowns[run.directory].stages.get(stage), attribute, default)

        return {label: sweep.collect_values(partial(get_value, stage)) for stage, label in STAGE_LABELS.items()}

    time_chart, time_table = _build_category_elements(
        collect_stages("mean_s", None),
        file="time-by-tier",
        title=STAGE_TIME_TITLE,
        axis_label="Mean time (s)",
        is_log_scale=True,
    )
    energy_chart, energy_table = _build_category_elements(
        collect_stages("joules", 0.0),
        file="energy-by-tier",
        title="Energy of a whole run",
        axis_label="Energy by stage (J)",
        is_log_scale=True,
        note=_describe_end_times(sweep),
    )
    totals = [_build_total_table(sweep, key) for key in ("simulated_s", "energy_j", "radio_j")]
    return Section(
        "Time and energy", STAGES_TEXT, charts=[time_chart, energy_chart], tables=[*totals, time_table, energy_table]
    )


def _build_loss_section(sweep: StoredSweep, breakdowns: dict[Path, RunBreakdown]) -> Section:
    def compute_lost_percent(outcome: str, run: StoredRun) -> float | None:
        update_count = run.sum_column("asked")
        return 100 * breakdowns[run.directory].count_lost(outcome) / update_count if update_count else None

    chart, table = _build_category_elements(
        {
            label: sweep.collect_values(partial(compute_lost_percent, outcome))
            for outcome, label in LOSS_REASON_LABELS.items()
        },
        file="lost-updates",
        title="By outcome",
        axis_label="Updates lost (%)",
        is_log_scale=False,
        note=_describe_end_times(sweep),
    )
    return Section(
        "Lost updates", LOSSES_TEXT, charts=[chart], tables=[_build_total_table(sweep, "delivered_share"), table]
    )


def _build_failure_sections(directory: Path) -> list[Section]:
    path = directory / RESULTS_FILE
    rows: list[dict[str, Any]] = [
        {"Arm": unescape_cell(arm), "Seed": seed, "Error": unescape_cell(error)[:500]}
        for arm, seed, error in (read_columns(path, "arm", "seed", "error") if path.exists() else ())
        if error
    ]
    text = "Running the sweep again retries these, each from its last checkpoint."
    return [Section("Failed runs", text, tables=[Table("failed-runs", "Errors", rows)])] if rows else []
