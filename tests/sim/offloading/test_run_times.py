import numpy as np
import pytest

from motorcade.sim.env import OffloadingEnv
from motorcade.sim.offloading.cluster import Cluster
from motorcade.sim.offloading.evaluation import Evaluation
from motorcade.sim.offloading.executor import Executor, PolicyWithEstimates
from motorcade.sim.offloading.graphs import Graph
from motorcade.sim.offloading.policies import POLICIES, heft, local, peft
from motorcade.sim.offloading.run_times import RunTimes, estimate_factors
from motorcade.sim.offloading.tasks import Tasks
from motorcade.sim.offloading.workload import build_workload
from motorcade.sim.task_settings import TaskSettings
from motorcade.sim.world import World, WorldSettings

FACTORS = [[0.5, 2.0, 1.0], [3.0, 0.25, 1.5]]


def build_settings(background_load=0.0, **tasks):
    return WorldSettings(
        road={"length_m": 600.0, "vehicles": 30},
        tasks={"kinds": 2, "run_time_factors": FACTORS} | tasks,
        vehicles={"hardware_classes": 3, "background_load": background_load},
    )


def record_features(workload, lookahead, policy=local):
    features = []
    executor = Executor(workload, lookahead)
    results = executor.run_policy(lambda decisions: features.append(decisions.features) or policy(decisions))
    return features, results


def build_single_cpu_workload(factor, arrivals_s):
    """Each task has one subtask, whose nominal run time is 0.1 s."""
    tasks = Tasks.from_graphs([Graph.build({0: 1e8}, {})] * len(arrivals_s), [0] * len(arrivals_s), arrivals_s)
    subtask_count = len(tasks.cycles)
    run_times = RunTimes(
        np.array([[factor]]), np.zeros(subtask_count, int), np.ones(subtask_count), np.zeros(1, int), np.ones(1)
    )
    return build_workload(TaskSettings(), [Cluster.still([1e9], 1e8)], tasks, run_times=run_times)


@pytest.mark.parametrize("lookahead", [0, 5])
def test_features_do_not_reveal_the_run_time_of_a_running_or_queued_subtask(lookahead):
    arrivals_s = [0.0, 0.02, 0.04, 0.15]
    slow, slow_results = record_features(build_single_cpu_workload(2.0, arrivals_s), lookahead)
    slower, _ = record_features(build_single_cpu_workload(5.0, arrivals_s), lookahead)
    np.testing.assert_allclose(slow, slower, atol=1e-12)
    # At 0.15 s the first subtask is overdue, so it is expected to end at once.
    assert [features[0, 0, 0] for features in slow] == pytest.approx([0.1, 0.18, 0.26, 0.3])
    assert slow_results.latency_s == pytest.approx([0.2, 0.38, 0.56, 0.65])


def collect_run_times(settings):
    executor = Executor(Evaluation(World(settings), 3).workload, 0)
    executor.run_policy(heft)
    return executor.collect_run_times()


def test_an_owners_estimates_are_the_factors_that_it_observed_and_1_elsewhere():
    observed = collect_run_times(build_settings())
    assert observed.factor == pytest.approx(np.array(FACTORS)[observed.kind, observed.hardware_class])
    totals = observed.compute_totals(observed.cluster[0], observed.owner_id[0], (3, 3))
    assert 0 < totals[1].sum() < len(observed.factor)
    expected = np.where(totals[1] > 0, [*FACTORS, [0, 0, 0]], 1)
    assert estimate_factors(totals) == pytest.approx(expected, rel=0.01)
    assert estimate_factors(totals / 10) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("keys", "mean", "deviation"), [({"run_time_noise": 0.2}, 1.0, 0.202), ({"background_load": 0.5}, 1.386, 0.28)]
)
def test_noise_and_background_load_have_their_moments(keys, mean, deviation):
    factor = collect_run_times(build_settings(run_time_factors=None, **keys)).factor
    assert (factor.mean(), factor.std()) == pytest.approx((mean, deviation), rel=0.1)


def test_heft_on_the_actual_factors_is_the_oracle_and_beats_nominal_heft():
    evaluation = Evaluation(World(build_settings()), 2)
    oracle_s = evaluation.score(POLICIES["heft-oracle"], 0)["latency_s"]
    assert evaluation.score(PolicyWithEstimates(heft, np.array([FACTORS])), 0)["latency_s"] == oracle_s
    assert oracle_s < 0.8 * evaluation.score(heft, 0)["latency_s"]
    with pytest.raises(ValueError, match=r"\(2, 2\), but the scenario has \(2, 3\)"):
        evaluation.score(PolicyWithEstimates(heft, np.ones((1, 2, 2))))


def test_peft_avoids_a_fast_cpu_whose_output_is_slow_to_return():
    graph = Graph.build({0: 1e8, 1: 1e6}, {(0, 1): 1e8}, inputs={0: 0}, outputs={1: 1e8})
    workload = build_workload(TaskSettings(), [Cluster.still([1e9, 2e9], 1e8)], Tasks.from_graphs([graph], [0], [0]))
    assert workload.tables.optimistic_s[1] == pytest.approx([0.001, 1.0005])
    assert Executor(workload, 0).run_policy(peft).latency_s == pytest.approx([0.101])
    assert Executor(workload, 0).run_policy(heft).latency_s == pytest.approx([1.0505])


def test_the_graph_features_of_a_fork():
    graph = Graph.build({0: 4e8, 1: 3e8}, {}, inputs={0: 0, 1: 0}, outputs={0: 0, 1: 0})
    workload = build_workload(TaskSettings(), [Cluster.still([1e9, 2e9], 1e8)], Tasks.from_graphs([graph], [0], [0]))
    decisions = Executor(workload, 0).decisions
    assert decisions["children"][0] == pytest.approx([0.4, 0.2])
    assert decisions["slack"][0] == pytest.approx([0.0, 0.3 - 0.2])
    assert decisions["frontier"][0] == pytest.approx([0.4, 0.3])


def test_removing_the_lookahead_gives_the_features_of_an_executor_without_it():
    workload = Evaluation(World(build_settings()), 1).workload
    searching, plain = Executor(workload, 20), Executor(workload, 0)
    while plain.decisions:
        np.testing.assert_array_equal(searching.decisions.remove_lookahead().features, plain.decisions.features)
        slots = heft(plain.decisions)
        for executor in searching, plain:
            executor.assign_subtasks(slots)


@pytest.mark.parametrize("factors", [[], [[1.0, 2.0, 3.0]], [[1.0, 2.0, 3.0], [1.0]]])
def test_a_table_of_the_wrong_shape_is_rejected(factors):
    with pytest.raises(ValueError, match=r"expected tasks\.kinds = 2 rows"):
        build_settings(run_time_factors=factors)


def test_the_environment_reports_the_run_times_of_the_chosen_kinds_and_classes():
    env = OffloadingEnv(build_settings(rate_hz=0.3), features=["kind", "class"], lookahead=0)
    observation, _ = env.reset(seed=0)
    chosen, done = [], False
    while not done:
        chosen.append(np.sinh(observation[0]).round().astype(int))
        observation, _, done, _, info = env.step(0)
    assert info["run_times"]["factor"] == pytest.approx([FACTORS[kind][column] for kind, column in chosen])
