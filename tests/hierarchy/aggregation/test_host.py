"""One aggregator's strategies, against Flower's own loop and worked values."""

import gc
from dataclasses import replace

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

from motorcade.hierarchy.aggregation.strategy_factory import STOCK_STRATEGIES
from motorcade.hierarchy.protocol import serialization
from motorcade.hierarchy.protocol.flower_compat import SERIALIZABLE_CLASSES
from motorcade.hierarchy.protocol.messages import AGGREGATOR_TIERS, NodeResponse
from motorcade.sim.core.exceptions import RunError
from motorcade.sim.core.rng import seed_global_rngs

from . import harness
from .harness import RSU, run_round

INITIAL_MODEL = {"w": np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4), "b": np.zeros(2, np.float32)}
DP = {"noise_multiplier": 0.3, "num_sampled_clients": 7}
OPTIONS = {
    "FedAvg": {},
    "FedAvgM": {"server_momentum": 0.9, "server_learning_rate": 0.7},
    "FedProx": {"proximal_mu": 0.1},
    "FedAdam": {},
    "FedAdagrad": {},
    "FedYogi": {},
    "FedMedian": {},
    "FedTrimmedAvg": {"beta": 0.2},
    "Krum": {"num_malicious_nodes": 1},
    "MultiKrum": {"num_malicious_nodes": 1, "num_nodes_to_select": 3},
    "Bulyan": {"num_malicious_nodes": 1},
    "QFedAvg": {"client_learning_rate": 0.1},
    "DifferentialPrivacyServerSideFixedClipping": DP | {"clipping_norm": 0.5},
    "DifferentialPrivacyClientSideFixedClipping": DP | {"clipping_norm": 0.5},
    "DifferentialPrivacyServerSideAdaptiveClipping": DP,
    "DifferentialPrivacyClientSideAdaptiveClipping": DP,
}


@pytest.fixture(autouse=True)
def freeze_garbage():
    """Flower collects garbage for each reply that it empties."""
    gc.freeze()
    yield
    gc.unfreeze()


def train_model(model, node, step_size=1.0):
    rng = np.random.default_rng(node)
    return {
        name: (array + step_size * rng.normal(size=array.shape)).astype(array.dtype) for name, array in model.items()
    }


def build_metrics(node, weight):
    return {"num-examples": weight, "train_loss": 1.0 + node, "norm_bit": node % 2}


def build_executor(get_weight=lambda node: node + 1, step_size=1.0, **settings):
    def respond(request):
        base = request.message.model
        update = train_model(base, request.node, step_size)
        return NodeResponse(update=update, metrics=build_metrics(request.node, get_weight(request.node)))

    return harness.build_executor(respond, **settings)


def test_every_stock_strategy_is_compared_or_refused():
    assert STOCK_STRATEGIES.keys() == OPTIONS.keys() | {"FedXgbBagging", "FedXgbCyclic"}


@pytest.mark.parametrize("tier", AGGREGATOR_TIERS)
@pytest.mark.parametrize("name", OPTIONS)
def test_one_tier_equals_flowers_own_loop(name, tier, monkeypatch):
    is_private = name.startswith("Diff")
    get_weight = (lambda node: 3) if is_private else (lambda node: node + 1)
    executor = build_executor(get_weight, strategy=name, options=OPTIONS[name], repeatable_noise=True)
    actual = INITIAL_MODEL
    for server_round in (1, 2, 3):
        actual = run_round(executor, actual, 7, server_round, replace(RSU, tier=tier)).model

    class Grid:
        def get_node_ids(self):
            return range(7)

        def send_and_receive(grid, messages, timeout):
            replies = []
            for message in sorted(messages, key=lambda message: message.metadata.dst_node_id):
                node, content = message.metadata.dst_node_id, message.content
                model = train_model({key: array.numpy() for key, array in content["arrays"].items()}, node)
                metrics = MetricRecord(build_metrics(node, get_weight(node)))
                arrays = ArrayRecord({key: Array(array) for key, array in model.items()})
                replies.append(Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message))
                seed_global_rngs(0, "s", RSU.node, content["config"]["server-round"], "average")  # the same noise
            return replies

    monkeypatch.setattr("flwr.serverapp.strategy.strategy.send_and_receive", Grid.send_and_receive)
    options = {"strategy": flower.FedAvg(fraction_evaluate=0)} if is_private else {"fraction_evaluate": 0}
    initial_arrays = ArrayRecord({key: Array(array) for key, array in INITIAL_MODEL.items()})
    expected = getattr(flower, name)(**options, **OPTIONS[name]).start(Grid(), initial_arrays, 3).arrays
    for key, array in actual.items():
        assert array.dtype == np.float32
        np.testing.assert_allclose(array, expected[key].numpy(), atol=2e-6)


def test_an_update_without_samples_has_no_weight():
    result = run_round(build_executor(lambda node: node % 4), INITIAL_MODEL, 6)
    updates = [train_model(INITIAL_MODEL, node)["w"] for node in range(6)]
    assert result.metrics["num-examples"] == 7
    np.testing.assert_allclose(result.model["w"], np.average(updates, axis=0, weights=[0, 1, 2, 3, 0, 1]), atol=1e-6)


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("weight", [-1, 0], ids=["invalid", "empty"])
def test_no_valid_update_or_no_samples_leaves_the_model_unchanged(name, weight):
    executor = build_executor(lambda _: weight, codec="int8", strategy=name, options=OPTIONS[name])
    np.testing.assert_equal(run_round(executor, INITIAL_MODEL, 7).model, INITIAL_MODEL)


def test_eta_scales_the_step():
    expected = 0.75 * INITIAL_MODEL["w"] + 0.25 * train_model(INITIAL_MODEL, 0)["w"]
    np.testing.assert_allclose(run_round(build_executor(eta=0.25), INITIAL_MODEL, 1).model["w"], expected, atol=1e-6)


def test_steps_smaller_than_the_codecs_rounding_add_up():
    executor, model = build_executor(step_size=1e-4, codec="int8"), INITIAL_MODEL
    for server_round in range(1, 51):
        model = run_round(executor, model, 1, server_round).model
    np.testing.assert_allclose(model["w"], train_model(INITIAL_MODEL, 0, 50e-4)["w"], atol=1e-4)


@pytest.mark.parametrize("name", ["FedAvgM", "FedAdam", "FedYogi", "FedAdagrad", "QFedAvg"])
def test_a_strategy_starts_from_its_parents_model(name):
    executor = build_executor(strategy=name, options=OPTIONS[name])
    run_round(executor, INITIAL_MODEL, 2)
    shifted = {key: array + 100 for key, array in INITIAL_MODEL.items()}
    assert np.abs(run_round(executor, shifted, 2, server_round=2).model["w"] - shifted["w"]).max() < 10


@pytest.mark.parametrize("name", OPTIONS)
def test_saved_state_gives_the_same_next_round(name):
    original, restored = (build_executor(strategy=name, options=OPTIONS[name], repeatable_noise=True) for _ in range(2))
    model = run_round(original, INITIAL_MODEL, 7).model
    data = serialization.dumps(original.aggregator_host.get_state(), *SERIALIZABLE_CLASSES)
    restored.aggregator_host.load_state(serialization.loads(data, *SERIALIZABLE_CLASSES))
    np.testing.assert_equal(*(run_round(executor, model, 7, server_round=2).model for executor in (restored, original)))


def test_a_new_cluster_has_a_new_strategy():
    executor, cluster = build_executor(strategy="FedAdam"), replace(RSU, tier="cluster")
    first, second, third = (
        run_round(executor, INITIAL_MODEL, 1, server_round, replace(cluster, created_round=created_round)).model["w"]
        for server_round, created_round in [(1, 1), (2, 1), (3, 3)]
    )
    assert not np.array_equal(second, first)
    np.testing.assert_array_equal(third, first)


@pytest.mark.parametrize("name", ["Krum", "MultiKrum", "Bulyan"])
def test_a_robust_strategy_below_its_quorum_rejects_every_update_with_a_note(name):
    result = run_round(build_executor(strategy=name, options=OPTIONS[name]), INITIAL_MODEL, 4)
    assert (result.contributors, result.metrics["num-examples"]) == ([], 0)
    assert "fewer than" in result.notes[0]


def test_privacy_noise_fits_the_delivered_updates_and_cannot_be_predicted():
    settings = {
        "strategy": "DifferentialPrivacyServerSideFixedClipping",
        "options": {"noise_multiplier": 2, "clipping_norm": 1},
    }
    executors = [build_executor(lambda node: [3, 1][node], step_size=0, **settings) for _ in range(2)]
    first, second = (run_round(executor, {"w": np.zeros(40_000, np.float32)}, 2).model["w"] for executor in executors)
    assert first.std() == pytest.approx(2 * 0.75, rel=0.03)  # the heavier child can move the mean by 3/4
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.05


def test_a_child_that_the_strategy_does_not_sample_gets_no_message():
    result = run_round(build_executor(options={"fraction_train": 0.5}), INITIAL_MODEL, 8)
    assert len(result.train_results) == len(result.contributors) == 4


def test_a_strategy_that_waits_for_more_children_is_stopped(root, monkeypatch):
    monkeypatch.setattr("flwr.serverapp.strategy.strategy_utils.sleep", lambda _: None)
    with pytest.raises(RunError, match=r"tiers\.rsu\.strategy.*waits for more than"):
        run_round(build_executor(module_directory=root / "tests" / "apps", strategy="toy:Waiting"), INITIAL_MODEL, 1)
