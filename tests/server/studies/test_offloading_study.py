import csv

import numpy as np
import pytest

from motorcade.server.studies import offloading
from motorcade.server.studies.offloading_claims import SeedResults, compute_margins, evaluate_claims


def create_results(ddqn_s, **baselines_s):
    """Three seeds whose latencies differ by 1%, and whose loss falls at once."""
    latency = [{"ddqn": ddqn_s * noise} | baselines_s for noise in (0.99, 1.0, 1.01)]
    summaries = [{"latency_s": s, "computation_s": s, "failure_rate": dict.fromkeys(s, 0.0)} for s in latency]
    return SeedResults(summaries, [{"train_loss": [9, 1, 1]}] * 3)


def test_a_verdict_needs_the_whole_interval():
    baselines = {"heft": 1.0, "random": 2.0, "greedy": 1 / (1 - 0.176), "q-learning": 1.1}
    arms = {"mobility": 1.0, "lowest-id": 1.2, "mobic": 0.8}
    by_method = {method: [create_results(latency, **baselines)] * 2 for method, latency in arms.items()}
    rows = evaluate_claims(
        (50, 200),
        by_method,
        np.array([100, 200, 300]),
        create_results(1.0, **baselines),
        create_results(1.0, **baselines),
    )
    assert [row["held"] for row in rows[:9]] == ["yes", "yes", "no", "yes", "no", "yes", "unclear", "yes", "no"]
    assert compute_margins(create_results(0.9, heft=1.0))["/ heft"] == "0.900 [0.878, 0.922]"


@pytest.mark.parametrize(
    ("early_loss", "growth", "computation_share", "expected"), [(1.4, 1.1, 0.4, "yes"), (2.2, 0.9, 0.6, "no")]
)
def test_the_loss_growth_and_computation_claims_use_their_thresholds(early_loss, growth, computation_share, expected):
    def create_runs(ddqn_s):
        summaries = create_results(ddqn_s, **{"random": 2.0, "greedy": 2.0, "q-learning": 2.0}).summaries
        for summary in summaries:
            summary["computation_s"] = {name: computation_share * s for name, s in summary["latency_s"].items()}
        return SeedResults(summaries, [{"train_loss": [9, early_loss, 1]}] * 3)

    base = create_runs(1.0)
    by_method = dict.fromkeys(("mobility", "lowest-id", "mobic"), (base, create_runs(growth)))
    rows = evaluate_claims((50, 200), by_method, np.array([100, 200, 300]), base, base)
    assert [row["held"] for row in (rows[0], *rows[9:])] == [expected] * 4
    assert rows[0]["measured"].startswith("95%" if expected == "yes" else "85%")


def test_the_study_writes_its_figures_and_tables(tmp_path, monkeypatch):
    load = offloading.Scenario.load
    small = ["road.vehicles=20", "road.length_m=500", "services.offloading.lookahead=5"]
    monkeypatch.setattr(offloading.Scenario, "load", lambda preset, keys=(): load(preset, [*keys, *small]))
    monkeypatch.setattr(
        offloading,
        "QUICK",
        offloading.StudySize(seeds=2, reduced_seeds=2, rounds=10, reduced_rounds=2, episodes=1, vehicles=(50, 200)),
    )
    offloading.reproduce(tmp_path, quick=True)
    expected_figures = {"figure4", "figure5", "figure6", "figure7", "federation", "latency_parts"}
    assert {path.stem for path in tmp_path.glob("*.png")} == expected_figures
    rows = [*csv.DictReader((tmp_path / "runs.csv").read_text().splitlines())]
    heft = [row["latency_s"] for row in rows if row["policy"] == "heft" and row["case"].startswith("default")]
    assert (len(heft), len(set(heft))) == (4, 2)  # with one road and radio, two cases share their seeds' episodes
