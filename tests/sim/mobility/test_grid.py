import numpy as np
import pytest

from motorcade.server import Scenario
from motorcade.sim.core.exceptions import InputError
from motorcade.sim.mobility.grid import Grid
from motorcade.sim.mobility.road import RoadSettings

SIZE_M = np.array([3 * 433, 3 * 250])


def create_grid(vehicles, seed=0):
    return Grid(RoadSettings(layout="grid", vehicles=vehicles), seed)


@pytest.mark.parametrize("time_s", [0, 77.7, 5000])
def test_vehicles_keep_right_in_their_lanes_and_spread_evenly_over_the_streets(time_s):
    snapshot = create_grid(5000).get_snapshot(time_s)
    assert (abs(snapshot.xy) <= SIZE_M / 2).all()
    from_junction_m = snapshot.xy - np.round(snapshot.xy / (433, 250)) * (433, 250)
    right = snapshot.heading[:, ::-1] * (1, -1)
    assert np.unique((from_junction_m * right).sum(axis=1).round(6)).tolist() == [1.75, 5.25]
    is_along_x = snapshot.heading[:, 0] != 0
    assert is_along_x.mean() == pytest.approx(433 / 683, abs=0.025)
    counts = np.histogram(snapshot.xy[is_along_x, 0], 6, (-SIZE_M[0] / 2, SIZE_M[0] / 2))[0]
    assert counts == pytest.approx([counts.mean()] * 6, rel=0.15)


def test_half_of_the_vehicles_go_straight_at_a_junction_and_a_quarter_turn_each_way():
    snapshot = create_grid(5000).get_snapshot(100)
    rows = np.flatnonzero(snapshot.path_range[:, 0] < snapshot.path_range[:, 1])
    sample = snapshot.path_range[rows, 0]
    before, after = snapshot.heading[rows], np.sign(snapshot.path_xy[sample + 1] - snapshot.path_xy[sample])
    turn = before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]
    assert np.bincount(turn.astype(int) + 1) / len(rows) == pytest.approx([0.25, 0.5, 0.25], abs=0.025)
    assert ((before * after).sum(axis=1) >= 0).all()


def test_motion_is_continuous_on_the_torus_and_links_end_as_the_snapshots_show():
    grid, step_s = create_grid(20), 0.1
    first = previous = grid.get_snapshot(30)
    a, b = np.triu_indices(20, 1)
    is_connected, expected_s = np.ones(len(a), bool), np.zeros(len(a))
    for time_s in 30 + step_s * np.arange(1, 2500):
        snapshot = grid.get_snapshot(time_s)
        moved_m = abs((snapshot.xy - previous.xy + SIZE_M / 2) % SIZE_M - SIZE_M / 2).sum(axis=1)
        assert np.allclose(moved_m, step_s * abs(first.velocity).sum(axis=1))
        is_same_trip = snapshot.trip == first.trip
        assert np.array_equal(is_same_trip, time_s < 30 + first.remaining_trip_s)
        is_connected &= (
            is_same_trip[a] & is_same_trip[b] & (np.linalg.norm(snapshot.xy[a] - snapshot.xy[b], axis=1) <= 300)
        )
        expected_s += is_connected * step_s
        previous = snapshot
    assert expected_s.max() > 30 and not is_connected.any()
    assert first.compute_link_duration_s(a, b, 300) == pytest.approx(expected_s, abs=step_s)


def test_a_snapshot_depends_on_neither_earlier_snapshots_nor_the_number_of_vehicles():
    grid, expected = create_grid(50), create_grid(9).get_snapshot(900)
    for earlier_s in (400, 2000):
        grid.get_snapshot(earlier_s)
        snapshot = grid.get_snapshot(900)
        assert np.array_equal(snapshot.xy[:9], expected.xy) and np.array_equal(snapshot.trip[:9], expected.trip)
    assert not np.array_equal(create_grid(9, seed=1).get_snapshot(900).xy, expected.xy)


def test_streets_wider_than_the_blocks_allow_are_refused():
    with pytest.raises(InputError, match="road: lanes x lane_m is 140 m"):
        Scenario.load(None, ["road.layout=grid", "road.lanes=40"])
