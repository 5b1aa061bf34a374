"""A run's time, energy and lost updates, by stage and by reason."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ..storage.export import unescape_cell
from ..storage.reader import StoredRun, translate_read_errors

STAGE_LABELS = {
    "down-cloud": "Download from the cloud",
    "down-hap": "Download from the HAP",
    "down-uav": "Download from UAVs",
    "down-rsu": "Download from RSUs",
    "down-cluster": "Download from heads",
    "training": "Training",
    "up-vehicle": "Upload from vehicles",
    "up-cluster": "Upload from heads",
    "up-rsu": "Upload from RSUs",
    "up-uav": "Upload from UAVs",
    "aggregation": "Aggregation",
    "flight": "UAV flight",
}
"""A transfer's key is its direction and its sender's tier."""
LOSS_REASON_LABELS = {
    "out-of-range": "Out of range",
    "left": "Left the road",
    "refused": "Refused",
    "stale": "Stale",
    "failed": "Failed",
    "invalid": "Invalid",
}
"""By outcome."""
NOT_STARTED = "not-started"
"""In place of a tier, for a selected vehicle that never began its download."""
MAX_MESSAGES = 20
MAX_MESSAGE_LENGTH = 300


@dataclass
class PhaseTotal:
    count: int = 0
    """Of the transfers or training jobs that took any time."""
    seconds: float = 0.0
    joules: float = 0.0
    bytes: int = 0

    @property
    def mean_s(self) -> float | None:
        return self.seconds / self.count if self.count else None

    def add_duration(self, seconds: float) -> None:
        self.count += seconds > 0
        self.seconds += seconds


@dataclass
class RunBreakdown:
    """Totals over all services. The counts cover the updates of completed rounds."""

    stages: dict[str, PhaseTotal] = field(default_factory=lambda: defaultdict(PhaseTotal))
    lost_by_time: Counter[tuple[str, float]] = field(default_factory=Counter)
    """By outcome and the end of the round, in simulated seconds."""
    lost_by_tier: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By outcome and the tier of the last node that held the update."""
    messages: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Lost updates by outcome and recorded reason."""
    staleness: Counter[int] = field(default_factory=Counter)
    """Delivered updates by staleness."""
    handover_count: int = 0
    pending_count: int = 0
    """Updates in progress when the run ended."""

    def count_lost(self, outcome: str) -> int:
        return sum(count for (lost_outcome, _), count in self.lost_by_tier.items() if lost_outcome == outcome)


def compute_breakdown(run: StoredRun) -> RunBreakdown:
    breakdown = RunBreakdown()
    stages = breakdown.stages
    with translate_read_errors(run.directory):
        _add_transfers(breakdown, run)
        _add_updates(breakdown, run)
        if not stages["training"].count:  # format 1 has training times only as durations
            for _, _, (work_s,) in run.read_service_rows("vehicles", "work_s"):
                stages["training"].add_duration(float(work_s))
    work_j = run.get_total("work_j")
    if (aggregation_j := work_j - stages["training"].joules) > 1e-11 * work_j:
        stages["aggregation"].joules = aggregation_j
    if flight_j := run.get_total("flight_j"):
        stages["flight"].joules = flight_j
    breakdown.stages = {name: stages[name] for name in STAGE_LABELS if name in stages}
    return breakdown


def _add_transfers(breakdown: RunBreakdown, run: StoredRun) -> None:
    """A broadcast's receivers add their energy to it, and neither bytes nor time."""
    rows = run.read_service_rows("transfers", "direction", "source_tier", "seconds", "joules", "bytes")
    for _, _, (direction, source_tier, seconds, joules, size) in rows:
        if int(size) or float(joules):
            stage = breakdown.stages[f"{direction}-{source_tier}"]
            stage.add_duration(float(seconds) if int(size) else 0.0)
            stage.joules += float(joules)
            stage.bytes += int(size)


def _add_updates(breakdown: RunBreakdown, run: StoredRun) -> None:
    training = breakdown.stages["training"]
    round_ends_s = {name: history.columns["simulated_s"].tolist() for name, history in run.services.items()}
    columns = (
        "start_s",
        "trained_s",
        "work_j",
        "handovers",
        "staleness",
        "outcome",
        "last_tier",
        "reason",
        "download_s",
    )
    for server_round, service, row in run.read_service_rows("updates", *columns):
        start_s, trained_s, work_j, handovers, staleness, outcome, last_tier, reason, download_s = row
        training.joules += float(work_j or 0)
        if start_s and trained_s:
            training.add_duration(float(trained_s) - float(start_s))
        if server_round > len(round_ends_s.get(service, ())):
            breakdown.pending_count += outcome == "pending"
            continue
        breakdown.handover_count += int(handovers or 0)
        if outcome == "delivered":
            breakdown.staleness[int(staleness or 0)] += 1
            continue
        breakdown.lost_by_time[outcome, round_ends_s[service][server_round - 1]] += 1
        has_started = download_s or not handovers  # format 1 records neither
        breakdown.lost_by_tier[outcome, last_tier if has_started else NOT_STARTED] += 1
        if reason:
            key = outcome, unescape_cell(reason)[:MAX_MESSAGE_LENGTH]
            has_room = key in breakdown.messages or len(breakdown.messages) < MAX_MESSAGES
            breakdown.messages[key if has_room else (outcome, "other reasons")] += 1
