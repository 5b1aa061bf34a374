import numpy as np
import pytest
from safetensors.numpy import load_file

from motorcade.client.offloading.baselines import LocalDdqn
from motorcade.client.offloading.network import QNetwork
from motorcade.client.offloading.run_time_head import RUN_TIME_TOTALS, compute_estimates
from motorcade.client.offloading.trained import load_policy
from motorcade.server import Scenario, run
from motorcade.sim.offloading.evaluation import Evaluation
from motorcade.sim.world import World

FACTORS = [[0.5, 2.0], [3.0, 0.25]]
OVERRIDES = [
    "road.length_m=700", "road.vehicles=36", "rounds=3", "tasks.kinds=2", "vehicles.hardware_classes=2",
    f"tasks.run_time_factors={FACTORS}", "services.offloading.episodes=2", "services.offloading.teacher_lookahead=10",
    'services.offloading.rivals=["heft", "heft-adaptive", "ddqn-central"]',
]  # fmt: skip


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    scenario = Scenario.load("mixed-fleet", OVERRIDES)
    output_directory = tmp_path_factory.mktemp("run")
    latency_s = run(scenario, output_directory, report=False)["services"]["offloading"]["latency_s"]
    return scenario, output_directory / "offloading.safetensors", latency_s


def test_the_federated_head_learns_the_factors(trained):
    assert compute_estimates([load_file(trained[1])])[0] == pytest.approx(np.array(FACTORS), rel=0.01)


@pytest.mark.parametrize("policy", ["ddqn", "heft-adaptive", "ddqn-central"])
def test_each_learner_beats_nominal_heft(trained, policy):
    assert trained[2][policy] < 0.85 * trained[2]["heft"]


def test_a_vehicle_observes_each_of_its_own_subtasks_and_no_other():
    scenario = Scenario.load("mixed-fleet", [*OVERRIDES, "tasks.rate_hz=0.4", "services.offloading.steps=1"])
    world, settings = World(scenario), scenario.services["offloading"]
    baseline = LocalDdqn(world, settings, QNetwork(settings), np.flatnonzero(world.makes_tasks))
    baseline.train_round()
    counts = [learner.model[RUN_TIME_TOTALS][1].sum() for learner in baseline.vehicles.values()]
    assert counts == [len(learner.buffer) for learner in baseline.vehicles.values()] and max(counts) > 10


def test_a_saved_model_keeps_its_head_and_ignores_it_where_run_times_are_nominal(trained):
    scenario, path, latency_s = trained
    policy = load_policy(path)
    assert Evaluation(World(scenario), 2).score(policy, 0)["latency_s"] == latency_s["ddqn"]
    nominal = Evaluation(World(Scenario.load(None, OVERRIDES[:2])), 1)
    assert nominal.score(policy, 0) == nominal.score(policy.policy, 0)
