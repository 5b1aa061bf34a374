import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.sim.mobility.snapshot import predict_sojourn_s
from motorcade.sim.mobility.traces import Trace

STEP_S = 0.002


def create_trace(*paths):
    """Return a trace with a vehicle for each path of (time, x, y)."""
    rows, starts = np.concatenate(paths).astype(float), np.cumsum([0, *map(len, paths)])
    ids = np.arange(len(paths))
    return Trace([f"v{i}" for i in ids], rows[:, 0].copy(), rows[:, 1:].copy(), starts, ids)


def create_random_path(rng):
    """Return a path with irregular sample times that include 2 to 4 s."""
    time_s = rng.uniform(0, 2) + np.cumsum([0, *rng.uniform(0.5, 2, rng.integers(8, 12))])
    return np.column_stack([time_s, np.cumsum(rng.normal(0, 15, (len(time_s), 2)), axis=0)])


def interpolate_path(path, time_s):
    return np.column_stack([np.interp(time_s, path[:, 0], path[:, axis]) for axis in (1, 2)])


def find_link_duration_by_stepping(a, b, start_s, radius_m):
    time_s = np.arange(start_s, min(a[-1, 0], b[-1, 0]), STEP_S)
    is_out_of_range = np.linalg.norm(interpolate_path(a, time_s) - interpolate_path(b, time_s), axis=1) > radius_m
    return np.argmax([*is_out_of_range, True]) * STEP_S


def test_sojourn_in_worked_cases():
    offset = np.array([[0, 0], [-30, 40], [30, 40], [60, 0], [1, 1]])
    velocity = np.array([[3, 4], [10, 0], [10, 0], [-10, 0], [0, 0]])
    assert predict_sojourn_s(offset, velocity, 50.0) == pytest.approx([10, 6, 0, 0, np.inf])


@given(st.integers(0, 10**6))
def test_sojourn_ends_on_the_edge_of_the_disc(seed):
    rng = np.random.default_rng(seed)
    offset, velocity, radius_m = rng.uniform(-70, 70, (4, 3, 2)), rng.normal(0, 9, (4, 1, 2)), [100, 150, 300]
    sojourn_s = predict_sojourn_s(offset, velocity, np.array(radius_m))
    assert (sojourn_s > 0).all()
    assert np.allclose(np.linalg.norm(offset + velocity * sojourn_s[..., None], axis=-1), radius_m)


@given(st.integers(0, 10**6), st.booleans())
def test_positions_links_and_coverage_agree_with_small_steps(seed, on_a_sample):
    rng = np.random.default_rng(seed)
    paths = [create_random_path(rng) for _ in range(4)]
    start_s = max(path[0, 0] for path in paths) if on_a_sample else rng.uniform(2, 3.9)
    snapshot, (a, b) = create_trace(*paths).get_snapshot(start_s), np.triu_indices(4, 1)
    assert np.allclose(snapshot.xy, [interpolate_path(path, start_s)[0] for path in paths])
    assert np.allclose(snapshot.remaining_trip_s, [path[-1, 0] - start_s for path in paths])
    expected = [find_link_duration_by_stepping(paths[i], paths[j], start_s, 60) for i, j in zip(a, b, strict=True)]
    assert snapshot.compute_link_duration_s(a, b, 60) == pytest.approx(expected, abs=STEP_S)
    center, radius_m = rng.normal(0, 10, (4, 2)), rng.uniform(20, 90, 4)
    expected = [
        find_link_duration_by_stepping(paths[i], np.array([[99, *center[i]]]), start_s, radius_m[i]) for i in range(4)
    ]
    assert snapshot.compute_coverage_duration_s(np.arange(4), center, radius_m) == pytest.approx(expected, abs=STEP_S)


def test_velocity_on_a_sample_comes_from_the_past():
    trace = create_trace([(0, 0, 0), (1, 10, 0), (2, 10, 5)])
    assert [trace.get_snapshot(t).velocity[0].tolist() for t in (0, 1, 1.5)] == [[10, 0], [10, 0], [0, 5]]


def test_a_stationary_vehicle_keeps_a_heading():
    trace = create_trace([(0, 0, 0), (1, 0, 0), (2, 0, -8), (3, 0, -8), (4, 5, -8)], [(0, 1, 1), (4, 1, 1)])
    assert [trace.get_snapshot(t).heading[0].tolist() for t in (0.5, 2.5, 3, 3.5)] == [[0, -1]] * 3 + [[1, 0]]
    assert np.linalg.norm(trace.get_snapshot(1).heading[1]) == 1


def test_no_vehicle_is_present_outside_the_trace():
    trace = create_trace([(5, 0, 0), (6, 9, 0)], [(5, 1, 1)])
    assert [trace.get_snapshot(t).ids.tolist() for t in (4, 5, 6)] == [[], [0], []]
    assert trace.get_snapshot(9).xy.shape == (0, 2)


def test_a_filtered_snapshot_keeps_each_vehicles_path():
    snapshot = create_trace(*(create_random_path(np.random.default_rng(seed)) for seed in range(3))).get_snapshot(2.5)
    filtered = snapshot.filter_rows(np.array([False, True, True]))
    assert filtered.compute_link_duration_s(np.array([0]), np.array([1]), 500) == snapshot.compute_link_duration_s(
        np.array([1]), np.array([2]), 500
    )
