"""Whole runs of one or two vehicles, against times and energies that are worked out here. See `conftest.SETTINGS`."""

import sys

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import quad
from scipy.optimize import brentq

NO_CEILING = "links.max_bits_per_hz=inf"
TWO_RSUS = "sites.rsu.positions=[[0, 0], [90, 0]]"
ONE_SECOND_PER_SAMPLE = "services.a.cycles_per_sample=2e9"
MODEL_BITS = 8e6


def compute_shannon_rate_bps(ground_m, power_w):
    """Friis at 2 GHz to an antenna 5 m high, over 1 MHz at -165 dBm/Hz."""
    gain = (299_792_458 / (4 * np.pi * 2e9 * np.hypot(ground_m, 5))) ** 2
    return 1e6 * np.log2(1 + power_w * gain / (1e6 * 10 ** (-195 / 10)))


def list_radio_transfers(run, direction):
    rows = [row for row in run.transfers if "cloud" not in (row.source_tier, row.target_tier)]
    return [(row.source, row.target, row.start_s, row.end_s, row.outcome) for row in rows if row.direction == direction]


def expect_rows(*rows):
    return [approx(row, abs=1e-6) for row in rows]


def test_a_parked_vehicle_downloads_trains_and_uploads_at_shannons_rate(simulate):
    run = simulate([30], NO_CEILING, "links.backhaul={rate_bps=1e8, delay_s=0.01}")
    wire_s = 0.01 + MODEL_BITS / 1e8
    download_s, upload_s = (MODEL_BITS / compute_shannon_rate_bps(30, power_w) for power_w in (1.3, 1.5))
    (update,), (row,) = run.updates, run.rounds
    times_s = [update.download_s, update.start_s, update.trained_s, update.delivered_s, row.simulated_s]
    assert times_s == approx(np.cumsum([wire_s, download_s, 2, upload_s, wire_s]), rel=1e-4)
    assert (row.work_s, row.bytes, row.work_j) == approx((2, 4e6, 2 * 1.1))
    assert row.radio_j == approx(download_s * (1.3 + 1.3) + upload_s * (1.5 + 1.2), rel=1e-4)


def test_a_drive_past_an_rsu_integrates_the_rate_along_the_path(simulate):
    run = simulate([{0: -45, 60: 555}], NO_CEILING, "services.a.model_bytes=1e7")

    def find_end_s(start_s, power_w):
        def count_bits(end_s):
            return quad(lambda time_s: compute_shannon_rate_bps(-45 + 10 * time_s, power_w), start_s, end_s)[0]

        return brentq(lambda end_s: count_bits(end_s) - 8e7, start_s, 20)

    (update,) = run.updates
    assert update.start_s == approx(find_end_s(0, 1.3), rel=1e-4)
    assert update.delivered_s == approx(find_end_s(update.trained_s, 1.5), rel=1e-4)
    assert abs(update.start_s - 8e7 / compute_shannon_rate_bps(45, 1.3)) > 0.1  # the rate at the start is no substitute


@pytest.mark.parametrize(("allocation", "first_end_s"), [("equal", 6), ("shortest-first", 5), ("min-max", 7)])
def test_two_uploads_share_a_band(simulate, allocation, first_end_s):
    """One broadcast serves both. At 4 s, when v1 joins, v0 has sent half of its update."""
    run = simulate([10, 20], ONE_SECOND_PER_SAMPLE, f"links.allocation={allocation}")
    assert sorted(list_radio_transfers(run, "up")) == expect_rows(
        ("v0", "rsu0", 3, first_end_s, "delivered"), ("v1", "rsu0", 4, 7, "delivered")
    )
    assert run.rounds[0].bytes == 5e6
    assert run.models["a"][:2] == approx([1 / 3, 2 / 3])


def test_an_upload_that_is_cut_off_starts_again_at_the_next_rsu(simulate):
    run = simulate([{0: 0, 60: 600}], TWO_RSUS)
    assert list_radio_transfers(run, "up") == expect_rows(
        ("v0", "rsu0", 4, 5, "out-of-range"), ("v0", "rsu1", 5.05, 7.05, "delivered")
    )
    (update,) = run.updates
    assert (update.aggregator, update.handovers, update.outcome) == ("rsu1", 1, "delivered")
    assert run.rounds[0].radio_j == approx(2 * 2.6 + (1 + 2) * 2.7)
    assert run.models["a"][0] == 1


def test_without_handover_that_update_is_lost_and_its_energy_is_spent(simulate):
    run = simulate([{0: 0, 60: 600}], TWO_RSUS, "links.handover=false")
    assert [update.outcome for update in run.updates] == ["out-of-range"]
    assert (run.rounds[0].simulated_s, run.rounds[0].energy_j) == approx((5, 2 * 2.6 + 2 * 1.1 + 2.7))
    assert not run.models["a"].any()


def test_a_vehicle_whose_download_is_cut_off_does_not_train(simulate):
    run = simulate([{0: 40, 60: 640}])
    assert list_radio_transfers(run, "down") == expect_rows(("rsu0", "v0", 0, 1, "out-of-range"))
    assert [(update.outcome, update.start_s, update.work_j) for update in run.updates] == [("out-of-range", None, 0)]
    assert sys.modules["probe"].node_configs == []


def test_a_download_that_is_cut_off_starts_again_from_the_next_rsu(simulate):
    run = simulate([{0: 40, 60: 640}], TWO_RSUS)
    assert list_radio_transfers(run, "down") == expect_rows(
        ("rsu0", "v0", 0, 1, "out-of-range"), ("rsu1", "v0", 1.05, 3.05, "delivered")
    )
    assert (run.updates[0].delivered_s, run.updates[0].handovers) == approx((7.05, 1))


def test_a_transfer_has_three_attempts_under_the_trigger_all(simulate):
    """Each RSU covers the vehicle for under 2 s after its training."""
    run = simulate([{0: 0, 4: 0, 14: 600}], "sites.rsu.positions=[[0, 0], [90, 0], [180, 0], [270, 0]]")
    assert [row[1] for row in list_radio_transfers(run, "up")] == ["rsu0", "rsu1", "rsu2"]
    assert run.updates[0].outcome == "out-of-range"


def test_training_stops_and_costs_no_more_when_the_vehicle_leaves(simulate):
    update = simulate([{0: 10, 3: 10}, 20]).updates[0]
    assert (update.vehicle, update.outcome, update.trained_s, update.work_j) == approx(("v0", "left", 3, 1.1))


def test_the_jobs_of_two_services_use_one_cpu_in_turn(simulate):
    run = simulate([10], 'services.b={app="probe:app", model="probe:create_model", model_bytes=1e6}')
    assert [(update.start_s, update.trained_s) for update in run.updates] == expect_rows((4, 6), (6, 8))


@pytest.mark.parametrize(
    ("overrides", "expected_s"),
    [
        ([], [2, 2]),
        (["vehicles={min_cpu_hz=1e9, max_cpu_hz=1e9}"], [4, 4]),
        (["services.a.cycles_per_sample=1e9"], [0.5, 1]),
        (["services.a.cycles_per_sample=1e9", "services.a.run_config.processed=6"], [3, 3]),
    ],
)
def test_training_time_follows_the_cpu_and_the_samples_processed(simulate, overrides, expected_s):
    assert [update.trained_s - update.start_s for update in simulate([10, 20], *overrides).updates] == approx(
        expected_s
    )


def test_node_config_describes_the_vehicle_when_its_training_starts(simulate):
    """In round 2 the vehicle leaves coverage at 10 s, as its training ends. It is back for round 3."""
    simulate([{0: 0, 9: 45, 10: 51, 11: 40, 60: 40}], "rounds=4")
    configs = sys.modules["probe"].node_configs
    keys = ("name", "time-s", "x-m", "y-m", "speed-mps", "last-outcome")
    assert [tuple(config[key] for key in keys) for config in configs[:2]] == expect_rows(
        ("v0", 2, 10, 0, 5, ""), ("v0", 8, 40, 0, 5, "delivered")
    )
    assert configs[1]["sojourn-s"] == approx(2)
    assert configs[2]["last-outcome"] == "out-of-range"
