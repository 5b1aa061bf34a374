"""The edge cases of docs/round.md under synchronous triggers. See `conftest.SETTINGS`."""

import sys

import pytest
from pytest import approx

from motorcade.server import InputError

CLUSTERS = "clusters.method=lowest-id"
NO_ROOT = ("sites.cloud.count=0", "sites.hap.count=0")
TWO_RSUS = "sites.rsu.positions=[[0, 0], [90, 0]]"


def get_outcomes(run):
    return {update.vehicle: update.outcome for update in run.updates}


def test_a_round_in_which_no_job_starts_lasts_work_s(simulate):
    run = simulate([{0: 100, 50: 100, 60: 0}], "rounds=3")
    assert [(row.simulated_s, row.version, row.bytes) for row in run.rounds] == [(2, 0, 0), (4, 0, 0), (6, 0, 0)]


def test_a_run_stops_at_the_end_of_its_trace_and_says_so(simulate):
    run = simulate([{0: 10, 15: 10}], "rounds=5")
    assert "the trace ran out after round 3 of 5" in run.summary["notes"]
    assert [row.delivered for row in run.rounds] == [1, 1, 0]


def test_a_lone_vehicle_with_no_route_does_not_train(simulate):
    run = simulate([10, 200])
    assert get_outcomes(run) == {"v0": "delivered", "v1": "out-of-range"}
    assert [config["name"] for config in sys.modules["probe"].node_configs] == ["v0"]


def test_a_vehicle_that_a_full_site_turns_away_is_refused(simulate):
    assert sorted(get_outcomes(simulate([10, 20], "sites.rsu.cap=1")).values()) == ["delivered", "refused"]


def test_a_cluster_with_no_route_trains_on_its_heads_model_and_never_delays_the_root(simulate):
    run = simulate([10, 200, 210], CLUSTERS, "rounds=2", "links.v2v.bandwidth_hz=1e7")
    assert get_outcomes(run) == {"v0": "delivered", "v1": "out-of-range", "v2": "out-of-range"}
    checksums = [update.loss for update in run.updates if update.vehicle == "v2"]
    assert checksums == approx([0, 0.4 * 2**0.5 + 0.6 * 3**0.5])
    slow = simulate([10, 200, 210], CLUSTERS, "links.v2v.bandwidth_hz=1e4")
    assert slow.rounds[0].simulated_s == approx(6) == run.rounds[0].simulated_s


def test_a_relay_with_no_route_starts_no_vehicle(simulate):
    run = simulate([10, 200, 210], CLUSTERS, "tiers.cluster.trigger=forward")
    assert [update.vehicle for update in run.updates if update.start_s is not None] == ["v0"]
    assert get_outcomes(run) == {"v0": "delivered", "v1": "out-of-range", "v2": "out-of-range"}


def test_roots_share_one_barrier_and_keep_their_own_models(simulate):
    run = simulate([10, 20, 90], TWO_RSUS, *NO_ROOT, "rounds=2")
    second_round = {update.vehicle: update for update in run.updates if update.round == 2}
    assert [update.download_s for update in second_round.values()] == approx([8] * 3)
    assert second_round["v2"].loss == approx(3**0.5)
    assert run.models["a"][:3] == approx([2 / 6, 4 / 6, 6 / 6])


def test_a_head_that_leaves_loses_the_updates_that_it_holds(simulate):
    """v1 reaches its head at 8 s, and the head leaves in the middle of its report."""
    run = simulate([{0: 10, 9: 10}, 20], CLUSTERS)
    assert get_outcomes(run) == {"v0": "left", "v1": "left"}
    assert max(update.delivered_s for update in run.updates) == approx(8)


def test_a_round_lasts_until_its_last_root_leaves(simulate):
    """The pair at 200 m finishes at 6 s. The head of the three others leaves at 7 s, during their uploads."""
    run = simulate(
        [{0: 10, 7: 10}, 20, 30, 200, 210], CLUSTERS, *NO_ROOT, "sites.rsu={count=0}", "links.handover=false"
    )
    assert (run.rounds[0].round_s, run.rounds[0].delivered) == approx((7, 2))


def test_a_lost_report_is_not_kept_as_progress(simulate):
    """The cluster is out of coverage during its first report, and back for the second round."""
    path = {0: 30, 7: 30, 9: 55, 10: 30, 60: 30}
    run = simulate([path, path], CLUSTERS, "rounds=3")
    delivered_count = sum(row.delivered > 0 for row in run.rounds)
    assert run.rounds[0].delivered == 0 < delivered_count
    assert run.models["a"].sum() == approx(delivered_count)


@pytest.mark.parametrize(("strategy", "aggregator"), [("FedAvg", "rsu0"), ("FedMedian", "v1")])
def test_a_member_with_no_head_becomes_its_own_head_below_a_robust_tier(simulate, strategy, aggregator):
    run = simulate([{0: 10, 5: 10}, 20], CLUSTERS, f"tiers.cluster.strategy={strategy}")
    (update,) = (update for update in run.updates if update.vehicle == "v1")
    assert (update.aggregator, update.handovers, update.outcome) == (aggregator, 1, "delivered")


def test_the_first_parents_sampling_binds_after_a_handover(simulate):
    """rsu1 samples one of its two vehicles, and accepts v0 from rsu0 as well."""
    sampling = "tiers.rsu.options={fraction_train=0.5, min_train_nodes=1}"
    run = simulate([{0: 20, 10: 120, 60: 120}, 90, 100], TWO_RSUS, sampling)
    assert [(update.aggregator, update.outcome) for update in run.updates] == [("rsu1", "delivered")] * 2
    assert get_outcomes(run)["v0"] == "delivered"


def test_krum_below_its_quorum_loses_its_updates_with_that_reason(simulate):
    run = simulate([10, 20], "tiers.rsu.strategy=Krum", "tiers.rsu.options.num_malicious_nodes=1")
    assert [(update.outcome, "fewer than" in update.reason) for update in run.updates] == [("refused", True)] * 2
    assert not run.models["a"].any()


def test_each_inner_round_has_its_own_download_training_and_upload(simulate):
    run = simulate([10], "tiers.rsu.rounds=2")
    assert [(update.download_s, update.delivered_s) for update in run.updates] == [
        approx(times_s, abs=1e-6) for times_s in [(0, 6), (6, 12)]
    ]
    assert (run.rounds[0].work_j, run.models["a"][0]) == approx((2 * 2 * 1.1, 2))


def test_a_handed_over_update_joins_the_receivers_inner_round_as_a_difference(simulate):
    """v0 moves from rsu0 to rsu1 while it trains in the second inner round."""
    run = simulate([{0: 0, 8: 45, 9: 55, 60: 55}, 90], TWO_RSUS, "tiers.rsu.rounds=2")
    assert [update.aggregator for update in run.updates if update.vehicle == "v0"] == ["rsu0", "rsu1"]
    # rsu0 reports (1, 0) with weight 1, and rsu1 (0, 1) + (1 / 3, 2 / 3) with weight 3.
    assert run.models["a"][:2] == approx([(1 + 3 / 3) / 4, 3 * (1 + 2 / 3) / 4])


def test_the_cap_of_the_aggregator_does_not_limit_relayed_updates(simulate):
    run = simulate([10, 20, 30], "tiers.rsu.trigger=forward", "sites.cloud.cap=1")
    assert [(update.aggregator, update.outcome) for update in run.updates] == [("cloud", "delivered")] * 3
    assert [row.source for row in run.list_deliveries("up")].count("rsu0") == 3


def test_services_share_the_barrier(simulate):
    run = simulate([10], 'services.b={app="probe:app", model="probe:create_model", model_bytes=2e6}', "rounds=2")
    assert [row.simulated_s for row in run.rounds] == approx([12, 12, 24, 24])
    assert run.rounds[0].round_s < run.rounds[1].round_s


def test_updates_are_pending_if_the_run_ends_before_their_barrier(simulate):
    """Service a reaches the root at 10 s, and b at 12 s."""
    run = simulate([10], 'services.b={app="probe:app", model="probe:create_model", model_bytes=2e6}', "duration_s=11")
    assert [(update.service, update.outcome) for update in run.updates] == [("a", "pending"), ("b", "pending")]
    assert run.updates[0].last_tier == "cloud"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([*NO_ROOT, "tiers.rsu.trigger=deadline"], "needs a common root"),
        (["tiers.cloud.trigger=forward"], "the root has none"),
        (["tiers.rsu.trigger=forward", "tiers.rsu.strategy=FedAdam"], "never aggregates"),
        (["tiers.rsu.trigger=buffer", "tiers.rsu.buffer_size=1", "tiers.rsu.rounds=2"], "rounds"),
        (["tiers.cloud.trigger=buffer", "tiers.cloud.buffer_size=3"], "exceeds the 2 learners"),
        (["services.a.cycles_per_sample=flops"], "flops"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(simulate, overrides, message):
    with pytest.raises(InputError, match=message):
        simulate([10, 20], *overrides)
