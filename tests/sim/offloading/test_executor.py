import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.sim.core.exceptions import InputError
from motorcade.sim.offloading.cluster import Cluster, build_clusters
from motorcade.sim.offloading.evaluation import Evaluation
from motorcade.sim.offloading.executor import Executor
from motorcade.sim.offloading.graphs import Graph
from motorcade.sim.offloading.kernels import DONE
from motorcade.sim.offloading.policies import POLICIES, greedy, heft, local, lookahead
from motorcade.sim.offloading.tasks import Tasks
from motorcade.sim.offloading.workload import build_workload, sample_workload
from motorcade.sim.task_settings import TaskSettings
from motorcade.sim.world import World, WorldSettings

A, B, C = range(3)
DIAMOND = Graph.build(
    {0: 1e8, 1: 6e8, 2: 4e8, 3: 1e8},
    {(0, 1): 4e6, (0, 2): 4e6, (1, 3): 2e6, (2, 3): 8e6},
    inputs={0: 2e6},
    outputs={3: 1e6},
)


def build_three_vehicles(link_duration_s=np.inf, expected_s=np.inf):
    """A at 0 m with 1 GHz, B at 100 m with 3 GHz, C at -50 m with 2 GHz. The times are those of B's links."""
    x = np.array([0.0, 100.0, -50.0])
    loss_db = 148.1 + 40 * np.log10(np.maximum(abs(x - x[:, None]), 1) / 1000)
    rate_bps = 20e6 * np.log2(1 + 10 ** ((23 + 114 - loss_db) / 10))
    is_link_of_b = (np.arange(3) == B) ^ (np.arange(3) == B)[:, None]
    times = {
        "link_duration_s": np.where(is_link_of_b, link_duration_s, np.inf),
        "predicted_duration_s": np.where(is_link_of_b, expected_s, np.inf),
    }
    return replace(Cluster.still([1e9, 3e9, 2e9], rate_bps), **times)


def build_diamond(cluster=None, arrivals=(0.0,), **settings):
    tasks = Tasks.from_graphs([DIAMOND] * len(arrivals), [0] * len(arrivals), arrivals)
    busy_s = np.array([0, 0.05, 0])
    return build_workload(TaskSettings(**settings), [cluster or build_three_vehicles()], tasks, busy_s=busy_s)


def build_fixed_policy(workload, slots):
    executor = Executor(workload)
    return executor, executor.run_policy(lambda d: np.array(slots)[workload.origin[d.subtask] - 1])


def test_the_worked_example():
    executor, results = build_fixed_policy(build_diamond(), [B, B, C, B])
    times = executor.subtasks[np.argsort(executor.workload.origin)][1:-1]
    assert times["ready"] == pytest.approx([0.010414, 0.083333, 0.110844, 0.365865], abs=1e-6)
    assert times["start"] == pytest.approx([0.050000, 0.083333, 0.110844, 0.365865], abs=1e-6)
    assert times["end"] == pytest.approx([0.083333, 0.283333, 0.310844, 0.399199], abs=1e-6)
    assert results.latency_s == pytest.approx([0.404406], abs=1e-6)
    assert results.queueing_s == pytest.approx([0.05 - 0.010414], abs=1e-6)
    assert results.computing_s == pytest.approx([1 / 30 + 0.2 + 1 / 30])
    assert results.computation_s == pytest.approx([1 / 30 + 0.2 + 0.2 + 1 / 30])
    assert results.energy_j == pytest.approx([1e-27 * (8e8 * 9e18 + 4e8 * 4e18)])


def test_the_best_of_the_worked_examples_81_placements_is_the_one_that_looking_ahead_finds():
    workload = build_diamond()
    latency = {
        item: build_fixed_policy(workload, item)[1].latency_s[0] for item in itertools.product(range(3), repeat=4)
    }
    assert min(latency, key=latency.get) == (C, B, C, B)
    assert latency[C, B, C, B] == pytest.approx(0.350915, abs=1e-6)
    assert Executor(workload).run_policy(lookahead).latency_s == pytest.approx([0.350915], abs=1e-6)
    assert Executor(workload).run_policy(local).latency_s == pytest.approx([1.2])
    assert Executor(workload).run_policy(greedy).latency_s == pytest.approx([0.455207], abs=1e-6)


def test_heft_gives_its_published_schedule():
    """Topcuoglu, Hariri and Wu (2002), figures 3 and 4."""
    cost = [[14, 16, 9], [13, 19, 18], [11, 13, 19], [13, 8, 17], [12, 13, 10], [13, 16, 9], [7, 15, 11],
            [5, 11, 14], [18, 12, 20], [21, 7, 16]]  # fmt: skip
    edges = {(0, 1): 18, (0, 2): 12, (0, 3): 9, (0, 4): 11, (0, 5): 14, (1, 7): 19, (1, 8): 16, (2, 6): 23,
             (3, 7): 27, (3, 8): 23, (4, 8): 13, (5, 7): 15, (6, 9): 17, (7, 9): 11, (8, 9): 13}  # fmt: skip
    graph = Graph.build(dict.fromkeys(range(10), 1.0), edges, {0: 0}, {9: 0})
    run_s = np.pad(np.array(cost, float)[list(graph.names)], ((1, 1), (0, 0)))
    workload = build_workload(
        TaskSettings(deadline_s=1000),
        [Cluster.still([1, 1, 1], 1.0)],
        Tasks.from_graphs([graph], [0], [0]),
        run_s=run_s,
    )
    executor = Executor(workload)
    assert executor.run_policy(heft).latency_s == [80]
    times = executor.subtasks[np.argsort(workload.origin)][1:-1][np.argsort(graph.names)]
    assert times["slot"].tolist() == [2, 0, 2, 1, 2, 1, 2, 0, 1, 1]
    assert times["start"].tolist() == [0, 27, 9, 18, 28, 26, 38, 57, 56, 73]


def test_after_a_link_breaks_the_owner_recomputes_only_remote_results():
    _, results = build_fixed_policy(build_diamond(build_three_vehicles(link_duration_s=0.2)), [A, B, A, A])
    expected_arrival_s = 0.1 + 4e6 / 192_044_591 + 0.2 + 2e6 / 192_044_591
    assert expected_arrival_s < 0.5  # when the owner ends subtask 2, and so misses subtask 1's output
    assert results.redone == [True]
    assert results.latency_s == pytest.approx([0.5 + 0.6 + 0.1])


@pytest.mark.parametrize("policy", [heft, greedy, lookahead])
def test_policies_avoid_a_link_that_is_expected_to_end_but_cannot_foresee_one_that_is_not(policy):
    assert Executor(build_diamond(build_three_vehicles(0.2, 0.2))).run_policy(policy).redone == [False]
    assert Executor(build_diamond(build_three_vehicles(0.2))).run_policy(policy).redone == [True]


def test_the_worked_examples_features_at_the_first_decision():
    # The speeds are all 10 m/s, so only the difference of the vectors (eq. 20) tells the helpers from the owner.
    xy = np.array([[0.0, 0], [100, 0], [-50, 0]])
    velocity = np.array([[10.0, 0], [8, 6], [6, -8]])
    decisions = Executor(build_diamond(replace(build_three_vehicles(), xy=xy, velocity=velocity))).decisions
    cpu_hz = np.array([1e9, 3e9, 2e9])
    transfer_s = 2e6 / build_three_vehicles().rate_bps[A]
    start_s = np.maximum(transfer_s, [0, 0.05, 0])
    expected = {
        "run": 1e8 / cpu_hz,
        "transfer": transfer_s,
        "wait": start_s - transfer_s,
        "backlog": [0, 0.05, 0],
        "remaining": 11e8 / cpu_hz,
        "progress": [0] * 3,
        "cycles": [1e8] * 3,
        "bits": [4e6] * 3,
        "owner": [1, 0, 0],
        "cpu": cpu_hz,
        "distance": [0, 100, 50],
        "speed": np.sqrt([0, 40, 80]),
        "helpers": [2] * 3,
    }
    for name, values in expected.items():
        assert decisions[name][0] == pytest.approx(values), name


def test_a_subtasks_tail_is_its_descendants_longest_path_on_the_fastest_cpu():
    workload = build_diamond()
    assert workload.subtasks["tail"][np.argsort(workload.origin)] * 3e9 == pytest.approx([8e8, 7e8, 1e8, 1e8, 0, 0])


def test_given_run_times_grow_at_a_lower_frequency_level():
    settings = TaskSettings(levels=[1.0, 0.5])
    tasks = Tasks.from_graphs([DIAMOND], [0], [0.0])
    workload = build_workload(settings, [build_three_vehicles()], tasks, run_s=np.tile([3.0, 1, 2], (6, 1)))
    assert workload.tables.run_s[1].tolist() == [3, 6, 1, 2, 2, 4]


def test_features_do_not_depend_on_what_will_happen_later():
    observed = []
    for workload in build_diamond(arrivals=(0, 0.1)), build_diamond(build_three_vehicles(0.2), arrivals=(0, 0.1, 0.15)):
        executor = Executor(workload)
        for _ in range(8):
            observed.append(executor.decisions.features)
            executor.assign_subtasks(heft(executor.decisions))
    assert np.array_equal(observed[:8], observed[8:])


def test_a_helper_whose_link_has_ended_is_masked_and_cannot_be_chosen():
    executor = Executor(build_diamond(build_three_vehicles(0.2), arrivals=(0.3,)))
    assert executor.decisions.mask.tolist() == [[True, False, True]]
    for invalid, message in (([B], "allows"), ([3], "allows"), ([-1], "allows"), ([0.0], "integer"), (0, "integer")):
        with pytest.raises(ValueError, match=message):
            executor.assign_subtasks(invalid)


def test_a_late_task_fails_counts_as_its_deadline_and_frees_the_cpu():
    executor = Executor(build_diamond(arrivals=(0, 0.8), deadline_s=0.5))
    results = executor.run_policy(local)
    assert results.failed.all() and results.latency_s == pytest.approx([0.5, 0.5])
    assert executor.subtasks["start"][7] == 0.8  # the second task's entry; the first would run until 1.2 s


def test_the_energy_weight_trades_latency_for_energy():
    free, expensive = (Executor(build_diamond(levels=[0.5, 1.0], energy_weight=w)).run_policy(heft) for w in (0.0, 1.0))
    assert free.latency_s == pytest.approx(Executor(build_diamond()).run_policy(heft).latency_s)
    assert expensive.energy_j < free.energy_j / 3 and expensive.latency_s > free.latency_s
    assert expensive.cost_s == pytest.approx(expensive.latency_s + expensive.energy_j)


def build_small_world(seed, **tasks):
    road = {"length_m": 700.0, "vehicles": 30}
    return World(WorldSettings.model_validate({"seed": seed, "road": road, "tasks": tasks}))


def choose_any_candidate(decisions):
    return decisions.any_of(decisions.mask)


worlds = st.builds(
    build_small_world,
    st.integers(0, 1000),
    rate_hz=st.sampled_from([0.5, 4.0]),
    levels=st.sampled_from([[1.0], [1.0, 0.6]]),
    sites=st.sampled_from([[], ["rsu", "uav"]]),
    deadline_s=st.sampled_from([1.0, 5.0]),
)


@given(worlds, st.sampled_from([choose_any_candidate, *POLICIES.values()]))
def test_subtasks_follow_their_inputs_and_each_cpu_serves_one_at_a_time_in_order(world, policy):
    workload = Evaluation(world, 1).workload
    executor = Executor(workload, 10)
    tables = workload.tables
    results = executor.run_policy(policy)
    subtasks = executor.subtasks
    owner = tables.tasks["owner"][subtasks["task"]]
    has_run = subtasks["waiting"] == DONE
    assert (subtasks["waiting"] < 0).all()
    child = np.repeat(np.arange(len(subtasks)), subtasks["in_to"] - subtasks["in_from"])
    parent = tables.inputs["source"]
    link = tables.links[owner[child], subtasks["slot"][parent], subtasks["slot"][child]]
    arrival_s = subtasks["end"][parent] + tables.inputs["bits"] * link["s_per_bit"]
    has_inputs = has_run[child] & ~np.isin(child, tables.tasks["last"][results.redone])
    assert (subtasks["start"][child] >= arrival_s)[has_inputs].all() and (arrival_s <= link["duration_s"])[
        has_inputs
    ].all()

    cpu = tables.cpu_of[owner, subtasks["slot"]]
    for item in np.unique(cpu):
        runs = np.sort(subtasks[has_run & (cpu == item) & (subtasks["end"] > subtasks["start"])], order="start")
        assert (np.diff(runs["ready"]) >= 0).all()
        assert np.array_equal(runs["start"], np.maximum(runs["ready"], np.append(0, runs["end"][:-1])))
    assert (results.transfer_s > -1e-9).all() and (results.latency_s <= world.settings.tasks.deadline_s + 1e-9).all()


@given(worlds)
def test_a_clusters_episode_is_independent_of_its_batch(world):
    evaluation = Evaluation(world, 1)
    batched = Executor(evaluation.workload, 10).run_policy(lookahead).latency_s
    alone = [
        Executor(sample_workload(world.settings, [cluster], [key]), 10).run_policy(lookahead).latency_s
        for cluster, key in zip(evaluation.clusters, evaluation.keys, strict=True)
    ]
    assert np.array_equal(batched, np.concatenate(alone))


def test_looking_ahead_predicts_a_lone_tasks_latency_exactly():
    executor = Executor(build_diamond())
    for slot in (B, A, C):
        executor.assign_subtasks([slot])
    expected_s = executor.decisions["ahead"][0, C]
    executor.assign_subtasks([C])
    assert executor.compute_results().latency_s == pytest.approx([expected_s])


def test_baselines_rank_as_expected_and_sites_reduce_latency():
    evaluation = Evaluation(build_small_world(0), 10)
    latency = {name: evaluation.score(policy)["latency_s"] for name, policy in POLICIES.items()}
    assert latency["lookahead"] < latency["heft"] < latency["greedy"] < min(latency["random"], latency["local"])
    assert Evaluation(build_small_world(0, sites=["rsu"]), 10).score(heft)["latency_s"] < 0.9 * latency["heft"]


def test_a_sites_cpu_is_shared_among_clusters_not_copied():
    clusters = Evaluation(build_small_world(0, sites=["rsu", "uav"]), 1).clusters
    ids, hz = (np.concatenate([getattr(c, name)[c.ids < 0] for c in clusters]) for name in ("ids", "cpu_hz"))
    assert len(ids) > len(set(ids))
    assert [hz[ids == site].sum() for site in set(ids)] == pytest.approx([10e9] * len(set(ids)))


def test_a_link_to_a_site_has_the_free_space_rate_of_its_share_of_the_band():
    world = build_small_world(0, sites=["rsu"])
    world.links.rate_model = world.links.rate_model._replace(max_bits_per_hz=np.inf)
    now, clusters = world.observe(0.0)
    described = build_clusters(world, now, clusters, np.flatnonzero(clusters.size), 1)
    site_ids = np.concatenate([cluster.ids[cluster.ids < 0] for cluster in described]).tolist()
    assert len(site_ids) > len(set(site_ids))
    for cluster in described:
        vehicles = cluster.ids >= 0
        for column in np.flatnonzero(~vehicles):
            site = -1 - cluster.ids[column]
            offset = np.pad(cluster.xy[vehicles], ((0, 0), (0, 1))) - world.sites.xyz[site]
            gain = (299792458 / (4 * np.pi * 2e9 * np.linalg.norm(offset, axis=1))) ** 2
            band_hz = world.sites.bandwidth_hz[site] / site_ids.count(cluster.ids[column])
            expected_bps = band_hz * np.log2(1 + world.settings.vehicles.tx_w * gain / (10**-19.5 * band_hz))
            assert cluster.rate_bps[vehicles, column] == pytest.approx(expected_bps)
            # Velocities are constant, so a prediction is exact unless the road ends first.
            predicted_s = np.minimum(cluster.predicted_duration_s[vehicles, column], cluster.remaining_trip_s[vehicles])
            assert cluster.link_duration_s[vehicles, column] == pytest.approx(predicted_s)


def test_a_moving_uav_takes_subtasks_at_its_current_position():
    world = build_small_world(0, sites=["uav"])
    row = list(world.sites.names).index("uav0")
    x, y, z = world.sites.xyz[row]
    world.sites.xyz[row, 1] = y + 5000  # out of range at time 0
    waypoints = np.array([[0, x, y + 5000, z], [10, x, y, z]])
    world.sites = replace(world.sites, paths={world.sites.ids[row]: waypoints})
    for time_s, expected in ((0.0, set()), (10.0, {(x, y)})):
        now, clusters = world.observe(time_s)
        described = build_clusters(world, now, clusters, np.flatnonzero(clusters.size), 1)
        assert {tuple(xy) for cluster in described for xy in cluster.xy[cluster.ids == -1 - row]} == expected


def test_an_oversized_workload_is_rejected_before_sampling():
    with pytest.raises(InputError, match="the limit is 5,000,000"):
        Evaluation(World(WorldSettings(work_s=3600.0)), 10, 1)


def test_a_world_without_tasks_has_no_scores():
    assert Evaluation(build_small_world(0, rate_hz=1e-9), 1).score(heft) == {}
    assert Evaluation(World(WorldSettings(vehicles={"task_share": 0.0})), 1).score(heft) == {}
