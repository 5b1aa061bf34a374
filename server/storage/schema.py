"""The names of the files in a run's folder and a sweep's, and the columns that are always there."""

from collections.abc import Iterable

FORMAT_VERSION = 2
"""Of the run directory."""
CHECKPOINT_FILE, SUMMARY_FILE, REPORT_FILE = ("checkpoint.bin", "summary.json", "report.html")
SWEEP_FILE, RESULTS_FILE = "sweep.json", "results.csv"

TABLE_COLUMNS = {
    "transfers": (
        "round", "service", "source", "target", "source_tier", "target_tier", "bytes", "rate_bps", "seconds", "joules",
        "outcome", "reason", "step", "direction", "start_s", "end_s", "version",
    ),
    "updates": (
        "round", "service", "vehicle", "base_version", "start_s", "trained_s", "delivered_s", "aggregator", "handovers",
        "staleness", "outcome", "download_s", "step", "samples", "loss", "work_j", "last_tier", "reason",
    ),
    "vehicles": ("round", "service", "vehicle", "selected", "trained", "heard", "samples", "loss", "work_s", "work_j"),
    "positions": ("round", "vehicle", "x_m", "y_m", "head", "time_s"),
}  # fmt: skip
"""Of the tables that only grow."""
LAST_FIXED_COLUMN = "children_hap"
"""In `rounds.csv`, the columns after this one are the apps' metrics."""
TOTAL_KEYS = ("energy_j", "work_j", "radio_j", "delivered_share")
"""In the summary, of the run and of each service."""


def sort_metrics(metrics: Iterable[str]) -> list[str]:
    """For an app that names no main score: the global model's before training's, and accuracy before the rest."""
    return sorted(metrics, key=lambda key: (key.startswith("train"), "acc" not in key.lower()))
