import csv

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, RecordDict

from motorcade.client.offloading.app import OffloadingApp, train
from motorcade.client.offloading.settings import OffloadingSettings
from motorcade.client.offloading.trained import load_policy, place
from motorcade.hierarchy.protocol.flower_compat import initialize_task_identity, read_array_record
from motorcade.server import InputError, Scenario, run
from motorcade.sim.offloading.cluster import Cluster
from motorcade.sim.offloading.evaluation import Evaluation
from motorcade.sim.offloading.graphs import Graph
from motorcade.sim.world import World

SMALL = ["road.length_m=700", "road.vehicles=36"]


def build_app(scenario):
    return OffloadingApp("offloading", scenario.services["offloading"], World(scenario), scenario.modules)


def train_two_rounds(scenario, batch_size, **config):
    """Every vehicle's second reply. In the second round, odd vehicles are sent their own first reply."""
    initialize_task_identity()
    app = build_app(scenario)
    run_config = {"scenario": scenario.model_dump_json(), "service": "offloading"}
    initial_arrays = ArrayRecord({name: Array(array) for name, array in app.create_initial_model().items()})
    rows = np.flatnonzero(app.get_eligible_mask())
    contexts = [Context(0, int(row), {"vehicle": int(row)}, RecordDict(), run_config) for row in rows]
    sent = [initial_arrays] * len(rows)
    for server_round in (1, 2):
        observations = app.encode_observations(*app.world.observe(5.0 * server_round), rows, server_round)
        records = [
            ConfigRecord({"server-round": server_round, "step": str(server_round), "brief": observation} | config)
            for observation in observations
        ]
        messages = [
            Message(RecordDict({"arrays": arrays, "config": record}), 1, "train")
            for arrays, record in zip(sent, records, strict=True)
        ]
        calls = (slice(index, index + batch_size) for index in range(0, len(rows), batch_size))
        replies = [reply.content for call in calls for reply in train(messages[call], contexts[call])]
        sent = [reply["arrays"] if index % 2 else initial_arrays for index, reply in enumerate(replies)]
    weights = [
        np.concatenate([array.ravel() for array in read_array_record(reply["arrays"]).values()]) for reply in replies
    ]
    start = np.concatenate([array.ravel() for array in app.create_initial_model().values()])
    return np.array(weights) - start, [reply["metrics"]["num-examples"] for reply in replies]


def test_a_vehicles_reply_is_independent_of_its_batch():
    scenario = Scenario.load(None, SMALL)
    batched, examples = train_two_rounds(scenario, 100)
    assert max(examples) > 50 and abs(batched).max() > 0.01
    for group in (1, 4):
        separate, counts = train_two_rounds(scenario, group)
        assert counts == examples and abs(separate - batched).max() < 1e-5


def test_fedprox_keeps_vehicles_near_the_model_that_they_were_sent():
    scenario = Scenario.load(None, SMALL)
    free, constrained = (train_two_rounds(scenario, 100, **{"proximal-mu": mu})[0] for mu in (0.0, 10.0))
    assert np.linalg.norm(constrained) < np.linalg.norm(free) / 3


def test_a_vehicle_below_warm_up_returns_the_model_with_zero_weight():
    changes, examples = train_two_rounds(Scenario.load(None, [*SMALL, "services.offloading.warm_up=3000"]), 100)
    assert not changes.any() and not any(examples)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    baselines = 'services.offloading.rivals=["heft", "random", "q-learning", "ddqn-alone", "ddqn-central"]'
    scenario = Scenario.load(None, [*SMALL, "rounds=8", baselines])
    out = tmp_path_factory.mktemp("run")
    return scenario, out, run(scenario, out, report=False)["services"]["offloading"]


def test_the_federated_network_learns_to_beat_heft(trained):
    scenario, _, summary = trained
    latency = summary["latency_s"]
    app = build_app(scenario)
    assert latency["ddqn"] < 0.985 * latency["heft"]
    assert summary["failure_rate"]["ddqn"] <= summary["failure_rate"]["heft"]
    untrained = app.evaluate_models([app.create_initial_model()], [1.0])
    assert untrained["latency_s"] > 1.05 * untrained["heft_latency_s"]


def test_learning_baselines_improve_with_training(trained):
    latency = trained[2]["latency_s"]
    assert latency["ddqn-central"] < latency["heft"] and latency["ddqn-alone"] < 1.05 * latency["heft"]
    assert latency["q-learning"] < 0.7 * latency["random"]


def test_a_saved_model_scores_as_it_did_and_a_run_can_start_from_it(trained, tmp_path):
    scenario, out, summary = trained
    path = out / "offloading.safetensors"
    assert Evaluation(World(scenario)).score(load_policy(path))["latency_s"] == summary["latency_s"]["ddqn"]
    start = [*SMALL, "rounds=1", f"services.offloading.weights='{path}'", "services.offloading.warm_up=3000"]
    run(Scenario.load(None, start), tmp_path, report=False)
    before, after = (
        [*csv.DictReader((directory / "rounds.csv").read_text().splitlines())] for directory in (out, tmp_path)
    )
    assert after[0]["latency_s"] == before[-1]["latency_s"]
    with pytest.raises(InputError, match=r"hidden = \[32, 32\], not \[8\]"):
        load_policy(path, OffloadingSettings(hidden=[8]))


def test_a_saved_model_stores_the_order_of_its_features(tmp_path):
    features = OffloadingSettings().features[::-1]
    scenario = Scenario.load(None, [*SMALL, "rounds=2", f"services.offloading.features={features}"])
    summary = run(scenario, tmp_path / "a", report=False)
    path = tmp_path / "a" / "offloading.safetensors"
    scores = Evaluation(World(scenario)).score(load_policy(path))
    assert scores["latency_s"] == summary["services"]["offloading"]["latency_s"]["ddqn"]
    with pytest.raises(InputError, match=r"weights: .* was trained with features"):
        run(Scenario.load(None, [*SMALL, f"services.offloading.weights='{path}'"]), tmp_path / "b")


def test_a_saved_model_places_a_task(trained):
    policy = load_policy(trained[1] / "offloading.safetensors")
    cluster = Cluster.still([1e9, 2e9, 3e9], 2e8)
    graph = Graph.build({"small": 4e8, "large": 6e8}, {}, {"small": 1e6, "large": 1e6})
    assert place(policy, graph, cluster) == ({"small": 1, "large": 2}, pytest.approx(0.21))


def test_a_users_policy_and_network_are_evaluated_on_the_same_episodes(root, tmp_path):
    scenario = Scenario.load(root / "examples" / "own_offloading.toml", [*SMALL, "rounds=5"])
    latency = run(scenario, tmp_path, report=False)["services"]["offloading"]["latency_s"]
    assert latency["ddqn"] < 1.02 * latency["heft"]
    assert latency["own_policy:sticky"] == pytest.approx(latency["heft"], rel=0.05)


INVALID_PLUGINS = """
import numpy as np
from torch import nn

def one_number(decisions): return 0
def masked(decisions): return np.full(len(decisions.mask), 99)
def no_feature(decisions): return decisions.least(decisions["finnish"])
def wide(features): return nn.Linear(features, 3)
def narrow(features): return nn.Linear(2, 1)
def nothing(features): return None
def mixing(features): return nn.Sequential(nn.Linear(features, 1), nn.Softmax(0))
"""


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ('rivals=["wrong:one_number"]', "one integer for each cluster"),
        ('rivals=["wrong:masked"]', "mask"),
        ('rivals=["wrong:no_feature"]', 'did you mean "finish"'),
        ('rivals=["hefty"]', 'did you mean "heft"'),
        ("network=wrong:wide", r"shape \(5, 3\)"),
        ("network=wrong:narrow", "cannot be multiplied"),
        ("network=wrong:nothing", "returned NoneType"),
        ("network=wrong:mixing", "depends on the other rows"),
        ('features=["finnish"]', 'did you mean "finish"'),
        ("buffer=0", "greater than or equal to 1"),
        ("warm_up=4000", "exceeds buffer"),
    ],
)
def test_invalid_settings_are_rejected_before_the_run(tmp_path, setting, message):
    (tmp_path / "wrong.py").write_text(INVALID_PLUGINS)
    with pytest.raises(InputError, match=f"services.offloading.*{message}"):
        run(Scenario.load(None, [*SMALL, f"modules='{tmp_path}'", f"services.offloading.{setting}"]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("preset", "overrides"),
    [
        ("fdto-paper", ["services.offloading.warm_up=1", "services.offloading.steps=2"]),
        ("fdto", ["tasks.levels=[1.0, 0.5]", "tasks.energy_weight=0.1"]),
        ("corridor", ['tasks.sites=["rsu", "uav"]', "clusters.method=none"]),
    ],
)
def test_other_forms_of_the_service_run(tmp_path, preset, overrides):
    scenario = Scenario.load(preset, [*SMALL, "rounds=2", "services.offloading.episodes=2", *overrides])
    cost = run(scenario, tmp_path, report=False)["services"]["offloading"]["cost_s"]
    assert cost["heft"] < cost["local"] and np.isfinite(cost["ddqn"])
