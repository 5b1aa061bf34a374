from dataclasses import replace
from math import dist, log10

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.sim.clustering import Clusters, ClusterSettings, _ClusterBuilder, count_head_changes, update_clusters
from motorcade.sim.mobility.snapshot import Snapshot
from motorcade.sim.world import World, WorldSettings


def build_line_snapshot(x, kmh, trip=0, ids=None):
    count = len(x)
    zeros = np.zeros(len(x))
    velocity = np.column_stack([np.broadcast_to(kmh, count) / 3.6, zeros])
    ids = np.arange(count) if ids is None else np.array(ids)
    trips = np.broadcast_to(trip, count)
    return Snapshot(0, ids, np.column_stack([x, zeros]), velocity, np.sign(velocity), trips, None, None, None)


def form_clusters(current, before=None, tasks=(), server_round=1, **settings):
    makes_tasks = np.isin(np.arange(10), tasks)
    return update_clusters(
        before or Clusters.empty(), current, makes_tasks, ClusterSettings(**settings), 200, server_round
    )


def test_the_vehicle_nearest_its_neighbours_is_the_head():
    # Head factors: 0.4 * (75, 50, 75) / 200 + 0.2 / 2.
    assert form_clusters(build_line_snapshot([0, 50, 100], 36)).head.tolist() == [1, 1, 1]


def rotate_headings(snapshot, degrees):
    heading = np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    return replace(snapshot, heading=heading, velocity=heading * snapshot.velocity[:, :1])


def test_the_head_factor_uses_the_difference_of_velocity_vectors():
    # At 36 km/h, headings 20 and 40 degrees apart differ by 72 sin(10) = 12.5 and 72 sin(20) = 24.6 km/h (eq. 20).
    # Head factors: 0.4 * (18.6, 18.6, 12.5) / 30 + 0.4 * (15, 10, 15) / 200 + 0.1. Equal speeds alone would elect 1.
    assert form_clusters(rotate_headings(build_line_snapshot([0, 10, 20], 36), [-20, 20, 0])).head.tolist() == [2, 2, 2]


@pytest.mark.parametrize(("distance_m", "expected_head"), [(80, 2), (87, 1)])
def test_the_head_factor_weighs_scaled_velocity_against_scaled_distance(distance_m, expected_head):
    # Vehicle 2 leads vehicle 1 by 6.06 / 30 in velocity and trails by distance_m / 2 / 200: they tie at 80.8 m.
    snapshot = rotate_headings(build_line_snapshot([0, distance_m, 2 * distance_m], 36), [-20, 20, 0])
    assert form_clusters(snapshot).head.tolist() == [expected_head] * 3


def test_entry_and_drift_compare_scalar_speeds():
    # The velocities differ by 24.6 km/h, which would exceed both limits. Eqs. 24 and 26 take magnitudes first.
    snapshot = rotate_headings(build_line_snapshot([0, 50], 36), [-20, 20])
    before = form_clusters(snapshot, tasks=[0], drift_kmh=1)
    assert before.head.tolist() == [0, 0]
    assert form_clusters(snapshot, before, tasks=[0, 1], server_round=2, drift_kmh=1).head.tolist() == [0, 0]


def test_baseline_methods_choose_their_own_heads():
    assert form_clusters(build_line_snapshot([0, 50, 100], 36), method="lowest-id").head.tolist() == [0, 0, 0]
    # 0 and 1 close on each other quickly; 2 is far from both, so its received power hardly changes.
    assert form_clusters(build_line_snapshot([0, 20, 190], [45, 30, 36]), method="mobic").head.tolist() == [2, 2, 2]


def test_oncoming_vehicles_are_not_neighbours():
    assert form_clusters(build_line_snapshot([0, 10, 20, 30], [36, -36, 36, -36])).head.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize(("kmh", "joins"), [(41.9, True), (42.1, False)])
def test_entry_factor_weighs_speed_and_load(kmh, joins):
    # The head makes tasks, so J = 0.5 * difference / 30 + 0.5, which is 0.6 at 6 km/h.
    assert (form_clusters(build_line_snapshot([0, 50], [36, kmh]), tasks=[0]).head[1] == 0) == joins


def test_a_cluster_keeps_its_head_and_drops_departed_members():
    before = form_clusters(build_line_snapshot([0, 50, 100, 120], 36))
    head = before.head[0]
    x = np.array([0.0, 50, 100, 120])
    x[0] = x[head] - 201
    after = form_clusters(build_line_snapshot(x, [36, 36, 36, 80]), before, server_round=2)
    assert after.head.tolist() == [0, head, head, 3]
    assert after.created_round.tolist() == [2, 1, 1, 2]
    assert count_head_changes(before, after) == 2


@pytest.mark.parametrize(
    "later", [build_line_snapshot([0, 50, 100], 36, trip=[0, 1, 0]), build_line_snapshot([0, 100], 36, ids=[0, 2])]
)
def test_a_cluster_whose_head_wraps_or_leaves_is_dissolved(later):
    assert set(
        form_clusters(later, form_clusters(build_line_snapshot([0, 50, 100], 36)), server_round=2).created_round
    ) == {2}


def test_neighbouring_heads_merge():
    before = form_clusters(build_line_snapshot([0, 10, 500, 510], 36))
    assert len(set(before.head)) == 2
    assert len(set(form_clusters(build_line_snapshot([0, 10, 100, 110], 36), before).head)) == 1


@given(st.integers(0, 999), st.sampled_from(["mobility", "lowest-id", "mobic"]), st.integers(1, 12))
def test_members_neighbour_their_head_and_clusters_respect_the_size_limit(seed, method, size):
    world = World(WorldSettings(seed=seed, clusters={"method": method, "size": size}))
    clusters = None
    for server_round in range(1, 5):
        snapshot, clusters = world.observe(20.0 * server_round, clusters, server_round)
        head = clusters.head
        assert (head[head] == head).all()
        assert clusters.size.max() <= size
        assert (np.linalg.norm(snapshot.xy - snapshot.xy[head], axis=1) <= 200).all()
        assert (snapshot.heading == snapshot.heading[head]).all()
        assert (clusters.created_round == clusters.created_round[head]).all()


@given(st.integers(0, 999), st.sampled_from(["mobility", "mobic"]))
def test_head_factors_equal_a_loop_over_neighbours(seed, method):
    rng = np.random.default_rng(seed)
    degrees = rng.uniform(-60, 60, 10)
    snapshot = rotate_headings(build_line_snapshot(np.zeros(10), rng.uniform(20, 50, 10)), degrees)
    snapshot = replace(snapshot, xy=rng.uniform(0, 300, (10, 2)))
    settings = ClusterSettings(method=method, head_weights=[0.5, 0.3, 0.2], beacon_s=2)
    factors = _ClusterBuilder(np.arange(10), snapshot, np.zeros(10, bool), settings, 200).compute_head_factor()
    xy = snapshot.xy
    velocity = snapshot.velocity
    previous_xy = xy - 2 * velocity
    for k in range(10):
        neighbours = [
            q for q in range(10) if q != k and dist(xy[k], xy[q]) <= 200 and abs(degrees[k] - degrees[q]) <= 45
        ]
        if not neighbours:
            continue
        if method == "mobic":
            ratios = [max(dist(previous_xy[k], previous_xy[q]), 1) / max(dist(xy[k], xy[q]), 1) for q in neighbours]
            expected = np.mean([(10 * log10(ratio**4)) ** 2 for ratio in ratios])
        else:
            relative_kmh = np.mean([3.6 * dist(velocity[k], velocity[q]) for q in neighbours])  # eqs. 20 and 21
            distance_m = np.mean([dist(xy[k], xy[q]) for q in neighbours])  # eq. 22
            expected = 0.5 * relative_kmh / 30 + 0.3 * distance_m / 200 + 0.2 / len(neighbours)
        assert factors[k] == pytest.approx(expected)


@pytest.mark.parametrize(("degrees", "cluster_count"), [(45, 1), (45.1, 2)])
def test_the_heading_limit_is_inclusive(degrees, cluster_count):
    assert (
        len(set(form_clusters(rotate_headings(build_line_snapshot([0, 50], 36), [0, degrees])).head)) == cluster_count
    )


@pytest.mark.parametrize(("kmh", "joins"), [(54.9, True), (55.1, False)])
def test_the_entry_factor_counts_the_members_admitted_in_the_same_round(kmh, joins):
    # Vehicles 0 to 2 join first, with a mean of 34 km/h and one task vehicle for two resource vehicles.
    # J = 0.5 * difference / 30 + 0.5 / 2, which is 0.6 at 21 km/h.
    heads = form_clusters(build_line_snapshot([0, 10, 20, 150], [32, 34, 36, kmh]), tasks=[0]).head
    assert len(set(heads[:3])) == 1
    assert (heads[3] == heads[0]) == joins
