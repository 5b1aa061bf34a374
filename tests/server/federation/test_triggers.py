"""The triggers "deadline" and "buffer", staleness and `concurrency`, against worked values. See `conftest.SETTINGS`."""

import sys

import numpy as np
import pytest
from pytest import approx

from motorcade.server import Scenario, run

RELAY = "tiers.rsu.trigger=forward"
BUFFER = (RELAY, "tiers.cloud.trigger=buffer", "tiers.cloud.buffer_size=1")
DEADLINE = (RELAY, "tiers.cloud.trigger=deadline")
INSTANT_RADIO = "services.a.model_bytes=100"
UNEQUAL_JOBS = (INSTANT_RADIO, "services.a.cycles_per_sample=2e9")
"""Vehicle `vN` trains for N + 1 seconds, and transfers take under 1 ms."""


@pytest.mark.parametrize("overrides", [DEADLINE, ["tiers.cloud.trigger=deadline"], ["tiers.rsu.trigger=deadline"]])
def test_a_deadline_that_all_parked_vehicles_meet_equals_synchronous_fedavg(simulate, overrides):
    paths, common = [10, 20, 90], ("sites.rsu.positions=[[0, 0], [90, 0]]", "rounds=3")
    expected, actual = simulate(paths, *common), simulate(paths, *common, *overrides)
    np.testing.assert_allclose(actual.models["a"], expected.models["a"], atol=1e-12)
    assert [(row.delivered, row.simulated_s) for row in actual.rounds] == [approx((3, 10 * k)) for k in (1, 2, 3)]
    checksums = [[row.loss for row in each.updates if row.outcome == "delivered"] for each in (actual, expected)]
    assert checksums[0] == approx(checksums[1])


@pytest.mark.parametrize(
    ("rule", "factor"), [("polynomial", 3**-0.5), ("constant", 1), ("hinge", 1), ("probe:halve_by_staleness", 0.25)]
)
def test_a_late_update_adds_its_step_times_the_staleness_factor(simulate, rule, factor):
    """v0 makes versions 1 and 2 while v2 trains on version 0. v1 is out of coverage."""
    overrides = "rounds=3", f"tiers.cloud.staleness={rule}", "tiers.cloud.strategy=probe:RecordingFedAvg"
    result = simulate([10, 200, 20], *BUFFER, *UNEQUAL_JOBS, *overrides)
    assert [(row.vehicle, row.base_version, row.staleness) for row in result.updates[:3]] == [
        ("v0", 0, 0),
        ("v0", 1, 0),
        ("v2", 0, 2),
    ]
    assert [link["staleness"] for link in sys.modules["probe"].links] == [0, 0, 2]
    assert result.models["a"][:3] == approx([2, 0, factor])


def test_an_update_past_max_staleness_is_stale_and_does_not_fill_the_buffer(simulate):
    result = simulate([10, 200, 20], *BUFFER, *UNEQUAL_JOBS, "rounds=3", "tiers.cloud.max_staleness=1")
    assert [(row.vehicle, row.staleness) for row in result.updates if row.outcome == "stale"] == [("v2", 2)]
    assert result.models["a"][:3] == approx([3, 0, 0])


def test_what_a_buffer_holds_at_the_end_is_pending(simulate):
    result = simulate([10, 20], *BUFFER, *UNEQUAL_JOBS, "tiers.cloud.buffer_size=2", "duration_s=1.5")
    assert [(row.outcome, row.aggregator) for row in result.updates if row.delivered_s] == [("pending", "cloud")]
    assert (result.rounds, result.summary["simulated_s"], result.models["a"].any()) == ([], 1.5, False)


def test_an_empty_deadline_is_a_round_without_a_version(simulate):
    result = simulate([10], *DEADLINE, "tiers.cloud.deadline_s=4", "rounds=4")
    assert [(row.version, row.delivered) for row in result.rounds] == [(0, 0), (1, 1), (1, 0), (2, 1)]
    assert [update.download_s for update in result.updates[:2]] == approx([0, 8], abs=1e-6)


@pytest.mark.parametrize("overrides", [BUFFER, DEADLINE])
def test_a_vehicle_outside_coverage_carries_its_update_to_its_next_contact(simulate, overrides):
    """The vehicle leaves rsu0 at 3 s and enters rsu1 at 13.5 s. The scan at 14 s finds it."""
    path = {0: 20, 20: 220, 60: 220}
    update = simulate(
        [path], *overrides, "sites.rsu.positions=[[0, 0], [205, 0]]", "duration_s=21", "rounds=2"
    ).updates[0]
    assert (update.trained_s, update.delivered_s, update.handovers, update.outcome) == approx(
        (4, 16.05, 1, "delivered")
    )


@pytest.mark.parametrize("overrides", [(), BUFFER, DEADLINE])
def test_concurrency_limits_the_updates_in_progress(simulate, overrides):
    limits = "services.a.concurrency=2", "duration_s=20", "rounds=100"
    updates = [row for row in simulate([10, 20, 30, 40], *overrides, *UNEQUAL_JOBS, *limits).updates if row.delivered_s]
    assert max(sum(row.download_s <= other.download_s < row.delivered_s for row in updates) for other in updates) == 2
    assert {update.vehicle for update in updates} == {"v0", "v1", "v2", "v3"}


def test_a_job_frees_its_concurrency_slot_when_it_leaves_coverage(simulate):
    result = simulate([{0: 20, 60: 620}, 10], *BUFFER, "services.a.concurrency=1")
    assert (result.updates[0].vehicle, result.updates[0].download_s) == approx(("v1", 3))


def test_a_cluster_without_a_model_holds_no_concurrency_slot(simulate):
    clusters = "clusters.method=lowest-id", 'tiers.cluster={trigger="buffer", buffer_size=1}'
    result = simulate([200, 210, 10], *BUFFER, *clusters, "services.a.concurrency=1", "rounds=2")
    assert [row.version for row in result.rounds] == [1, 2]


def test_a_synchronous_tier_below_a_buffer_starts_again_when_it_has_reported(simulate):
    result = simulate([10, 20], *BUFFER, *UNEQUAL_JOBS, "tiers.rsu.trigger=all", "rounds=3")
    assert [(row.delivered, row.simulated_s) for row in result.rounds] == [
        approx((2, 2 * k), abs=0.01) for k in (1, 2, 3)
    ]
    assert result.models["a"][:2] == approx([1, 2])


def test_an_aggregator_keeps_its_unreported_progress_on_top_of_a_new_model(simulate):
    """rsu0 aggregates an update every second, and reports at 1, 4 and 7 s: after each model of the cloud."""
    tiers = 'tiers.rsu={trigger="buffer", buffer_size=1}', 'tiers.cloud={trigger="deadline", deadline_s=3.25}'
    result = simulate([10], *UNEQUAL_JOBS, *tiers, "rounds=3", "tiers.rsu.staleness=constant")
    assert [row.delivered for row in result.rounds] == [1, 3, 3]
    assert result.models["a"][0] == approx(7)


def test_without_a_barrier_each_service_counts_its_own_rounds(simulate):
    other = 'services.b={app="probe:app", model="probe:create_model", model_bytes=100, concurrency=1}'
    result = simulate([10, 20, 30], *BUFFER, INSTANT_RADIO, other, "duration_s=20", "rounds=100")
    counts = [sum(row.service == service for row in result.rounds) for service in "ab"]
    assert counts[0] > counts[1] > 0


def test_a_run_in_which_nothing_can_reach_the_root_stops_and_says_why(toy, tmp_path):
    overrides = "road.vehicles=4", "services.toy.select=toy:select_none", "routing.interval_s=1000", "links.scan_s=1000"
    summary = run(toy(*overrides, 'tiers.hap={trigger="buffer", buffer_size=1}'), tmp_path, report=False)
    assert any("no update of services.toy reached the root" in note for note in summary["notes"])


def test_offloading_with_clusters_and_fading_runs_without_a_barrier(read, tmp_path):
    overrides = [
        "road={vehicles=30, length_m=600}",
        "routing={planner='mdp', interval_s=2}",
        "links.v2v.fading=rayleigh",
    ]
    overrides += ["tiers.hap={trigger='deadline', deadline_s=6}", "rounds=3"]
    overrides += ["services.offloading={app='offloading', rivals=[], episodes=1, curve_episodes=1, lookahead=0}"]
    run(Scenario.load(None, overrides), tmp_path, report=False)
    updates = [row for row in read(tmp_path, "updates") if row["start_s"] != ""]
    assert len({(row["vehicle"], row["step"]) for row in updates}) == len(updates)
    assert len({row["loss"] for row in updates if row["outcome"] == "delivered"}) > 5
    assert all(row["time_s"] % 2 == 0 for row in read(tmp_path, "positions"))
