import numpy as np
import pytest
from pydantic import ValidationError
from scipy import stats

from motorcade.sim.mobility.road import Road, RoadSettings

SIGNIFICANCE = 0.001


@pytest.fixture(scope="module")
def dense_road():
    return Road(RoadSettings(vehicles=5000), seed=0)


def test_speeds_follow_the_truncated_normal(dense_road):
    speed_kmh = np.linalg.norm(dense_road.get_snapshot(0).velocity, axis=1) * 3.6
    assert stats.kstest(speed_kmh, stats.truncnorm(-2, 2, 35, 7.5).cdf).pvalue > SIGNIFICANCE
    assert 20 <= speed_kmh.min() < speed_kmh.max() <= 50


@pytest.mark.parametrize("time_s", [0, 1234.5])
def test_gaps_are_exponential_at_any_time(dense_road, time_s):
    gaps_m = np.diff(np.sort(dense_road.get_snapshot(time_s).xy[:, 0]))
    assert stats.kstest(gaps_m, stats.expon(scale=2000 / 5000).cdf).pvalue > SIGNIFICANCE


def test_lanes_are_equally_occupied_and_traffic_keeps_right(dense_road):
    snapshot = dense_road.get_snapshot(0)
    lanes, counts = np.unique(snapshot.xy[:, 1], return_counts=True)
    assert lanes.tolist() == [-5.25, -1.75, 1.75, 5.25]
    assert stats.chisquare(counts).pvalue > SIGNIFICANCE
    assert (snapshot.heading[:, 0] == -np.sign(snapshot.xy[:, 1])).all()


def test_vehicles_wrap_around_as_a_new_trip(dense_road):
    before, after = dense_road.get_snapshot(10), dense_road.get_snapshot(40)
    wrapped = before.remaining_trip_s < 30
    assert 0 < wrapped.mean() < 1
    assert np.array_equal(after.trip - before.trip, wrapped)
    assert np.allclose(after.xy, before.xy + 30 * before.velocity - 2000 * before.heading * wrapped[:, None])


def test_links_last_until_vehicles_go_out_of_range_or_one_wraps_around():
    road, step_s = Road(RoadSettings(vehicles=12, length_m=400), seed=1), 0.02
    snapshot, (a, b) = road.get_snapshot(7), np.triu_indices(12, 1)
    is_connected, expected = np.ones(len(a), bool), np.zeros(len(a))
    for time_s in np.arange(7, 80, step_s):
        later = road.get_snapshot(time_s)
        is_same_trip = later.trip == snapshot.trip
        is_connected &= is_same_trip[a] & is_same_trip[b] & (np.linalg.norm(later.xy[a] - later.xy[b], axis=1) <= 100)
        expected += is_connected * step_s
    assert expected.max() > 10
    assert snapshot.compute_link_duration_s(a, b, 100) == pytest.approx(expected, abs=step_s)


def test_a_vehicle_depends_on_the_seed_and_not_on_how_many_others_there_are(dense_road):
    assert np.array_equal(Road(RoadSettings(vehicles=9), 0).get_snapshot(3).xy, dense_road.get_snapshot(3).xy[:9])
    assert not np.array_equal(Road(RoadSettings(vehicles=9), 1).get_snapshot(3).xy, dense_road.get_snapshot(3).xy[:9])


def test_a_mean_speed_outside_its_limits_is_refused():
    with pytest.raises(ValidationError, match="speed_kmh <= max_speed_kmh"):
        RoadSettings(speed_kmh=80)
