"""The accumulated mean and the lazy replies, against Flower's strategies on all replies."""

import gc

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord
from flwr.serverapp import strategy as flower
from hypothesis import given
from hypothesis import strategies as st

from motorcade.hierarchy.aggregation.child_grid import ChildGrid
from motorcade.hierarchy.aggregation.node import AggregatorNode
from motorcade.hierarchy.aggregation.staleness import weigh_polynomially
from motorcade.hierarchy.aggregation.strategy_adapter import StrategyAdapter
from motorcade.hierarchy.aggregation.weighted_mean import needs_only_mean
from motorcade.hierarchy.protocol.flower_compat import build_array_record, build_message, initialize_task_identity
from motorcade.hierarchy.protocol.messages import ModelPayload, UpdatePayload
from motorcade.hierarchy.protocol.operations import (
    AggregateOperation,
    AggregationInput,
    AggregatorKey,
    ConfigureOperation,
)
from motorcade.hierarchy.protocol.spill import ArrayStore
from motorcade.hierarchy.settings import TierSettings
from motorcade.sim.core.device_model import DeviceModel
from motorcade.sim.radio.codec_settings import CodecSettings
from motorcade.sim.radio.compression import LinkCodecs, load_codecs

KEY = AggregatorKey("service", 100, "rsu0", "rsu", 0)
STRATEGIES = {
    "FedAvg": flower.FedAvg,
    "FedProx": lambda: flower.FedProx(proximal_mu=0.1),
    "FedAvgM": lambda: flower.FedAvgM(server_momentum=0.9, server_learning_rate=0.7),
    "FedAdam": flower.FedAdam,
    "FedAdagrad": flower.FedAdagrad,
    "FedYogi": flower.FedYogi,
}


class ReadsEveryReply(flower.FedAvg):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, replies)


@pytest.fixture(autouse=True, scope="module")
def prepare_flower():
    initialize_task_identity()
    gc.freeze()  # Flower collects garbage for each record that it empties
    yield
    gc.unfreeze()


def create_node(strategy, codec="float32"):
    return AggregatorNode(
        adapter=StrategyAdapter(strategy, True),
        tier="rsu",
        created_round=0,
        settings=TierSettings(),
        staleness_rule=weigh_polynomially,
        seed=0,
        codecs=load_codecs(CodecSettings(codec=codec), ".", 0),
        weight_keys={"num-examples"},
        store=ArrayStore(0),
    )


def aggregate(node, source, models, metrics, server_round=1, extras=None, has_progress=False):
    """Return the node's next `ModelPayload`."""
    children = list(range(len(models)))
    base = node.configure(ConfigureOperation(KEY, "train", server_round, "1", 0, children, 1, {}), source)[0].model
    replies = []
    for child in children:
        arrays, _ = node.codecs.uplink.encode_update(models[child], base, {})
        update = UpdatePayload(
            arrays, metrics[child], base, codec=node.codecs.uplink.name, extras=extras[child] if extras else {}
        )
        replies.append((AggregationInput(child, child), update))
    operation = AggregateOperation(KEY, "train", server_round, "1", 0, [], 1, has_progress)
    return node.aggregate_train(operation, source, replies)[0]


@pytest.mark.parametrize("name", STRATEGIES)
@given(weights=st.lists(st.integers(1, 1000) | st.floats(0.01, 10), min_size=1, max_size=5), seed=st.integers(0, 99))
def test_the_accumulated_mean_gives_flowers_own_result_in_each_of_three_rounds(name, weights, seed):
    rng = np.random.default_rng(seed)
    node, reference = create_node(STRATEGIES[name]()), STRATEGIES[name]()
    assert node.adapter.needs_only_mean
    source = ModelPayload(model={"w": rng.normal(size=(3, 4)).astype(np.float32), "b": rng.normal(size=2)})
    for server_round in (1, 2, 3):
        models = [
            {key: (array + rng.normal(size=array.shape)).astype(array.dtype) for key, array in source.model.items()}
            for _ in weights
        ]
        metrics = [
            {"num-examples": weight, "loss": rng.random(), "counts": rng.integers(9, size=2).tolist()}
            for weight in weights
        ]
        reference.min_train_nodes = reference.min_available_nodes = 1
        reference.configure_train(server_round, build_array_record(source.model), ConfigRecord(), ChildGrid([0]))
        replies = [
            build_message("train", 1, 0, 1, {"arrays": build_array_record(model), "metrics": MetricRecord(values)})
            for model, values in zip(models, metrics, strict=True)
        ]
        expected_arrays, expected_metrics = reference.aggregate_train(server_round, replies)
        source = aggregate(node, source, models, metrics, server_round)
        assert source.metrics == dict(expected_metrics) | {"num-examples": sum(weights)}
        for key, array in source.model.items():
            np.testing.assert_allclose(array, expected_arrays[key].numpy(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", STRATEGIES)
def test_frozen_arrays_stay_identical_and_buffers_get_the_mean(name):
    start = {
        "weight": np.zeros(2, np.float16),
        "frozen": np.full(3, 0.1, np.float32),
        "running_var": np.ones(1, np.float32),
        "counter": np.array(2**40),
        "mask": np.array([0, -np.inf], np.float32),
    }
    models = [
        start
        | {"weight": start["weight"] + step, "running_var": start["running_var"] + step}
        | {"counter": np.array(2**40 + step), "mask": np.array([step, -np.inf], np.float32)}
        for step in (7, 14)
    ]
    source = ModelPayload(model=start, buffers=("running_var", "counter", "mask"))
    model = aggregate(create_node(STRATEGIES[name]()), source, models, [{"num-examples": 4}, {"num-examples": 3}]).model
    assert model["frozen"] is start["frozen"] and model["weight"].min() > 0
    assert {key: array.dtype for key, array in model.items()} == {key: array.dtype for key, array in start.items()}
    assert model["counter"] == 2**40 + 10
    assert [*model["running_var"], *model["mask"]] == pytest.approx([11, 10, -np.inf])


def test_momentum_still_steps_when_the_children_cancel_each_other():
    node, source = create_node(flower.FedAvgM(server_momentum=0.5)), ModelPayload(model={"w": np.zeros(1)})
    source = aggregate(node, source, [{"w": np.ones(1)}], [{"num-examples": 1}])
    source = aggregate(node, source, [{"w": np.zeros(1)}, {"w": np.full(1, 2.0)}], [{"num-examples": 1}] * 2, 2)
    assert source.model["w"] == 1.5


def test_a_strategy_that_could_see_the_difference_gets_every_reply():
    class Mixed(flower.FedAdam, ReadsEveryReply):
        pass

    class OnlyConfigures(flower.FedYogi):
        def configure_train(self, *arguments):
            return super().configure_train(*arguments)

    private = flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 1.0, 1.0, 2)
    own_metrics = flower.FedAvg(train_metrics_aggr_fn=lambda records, key: MetricRecord({"count": len(records)}))
    for strategy in (ReadsEveryReply(), Mixed(), flower.FedMedian(), flower.QFedAvg(0.1), private, own_metrics):
        assert not needs_only_mean(strategy)
    assert needs_only_mean(OnlyConfigures())


def test_only_the_replies_that_a_strategy_reads_are_decoded(monkeypatch):
    class TakesFirst(flower.FedAvg):
        def aggregate_train(self, server_round, replies):
            assert {(array.dtype, array.shape) for array in replies[2].content["arrays"].values()} == {
                ("float32", (2000,))
            }
            return replies[0].content["arrays"], None

    decoded, decode_update = [], LinkCodecs.decode_update
    monkeypatch.setattr(LinkCodecs, "decode_update", lambda *values: decoded.append(1) or decode_update(*values))
    models = [{"w": np.full(2000, value, np.float32)} for value in (0, 1, 2, 3)]
    node = create_node(TakesFirst(), "float16")
    result = aggregate(node, ModelPayload(model=models[0]), models[1:], [{"num-examples": 1}] * 3)
    assert len(decoded) == 1 and (result.model["w"] == 1).all()


class ScalarModel(DeviceModel):
    def __init__(self, value):
        self.value = value

    def to_host(self):
        return {"w": np.full(1, self.value)}

    def compute_weighted_mean(self, models, weights):
        return ScalarModel(np.average([model.value for model in models], weights=weights))


@pytest.mark.parametrize(
    ("base", "staleness", "expected", "stays_on_device"), [(0.0, 0, 4, True), (2.0, 0, 3, False), (0.0, 3, 2.5, False)]
)
def test_a_mean_stays_on_its_device_unless_an_update_must_be_rebased(base, staleness, expected, stays_on_device):
    source, metrics = ModelPayload(model={"w": np.zeros(1)}), {"num-examples": 1}
    handed_over = AggregationInput(1, 1, {"staleness": staleness}, has_other_base=True)
    replies = [
        (AggregationInput(0, 0), UpdatePayload(ScalarModel(2.0), metrics, source.model)),
        (handed_over, UpdatePayload(ScalarModel(6.0), metrics, {"w": np.full(1, base)})),
    ]
    operation = AggregateOperation(KEY, "train", 1, "1", 0, [], 1)
    model = create_node(flower.FedAvg()).aggregate_train(operation, source, replies)[0].model
    assert (model["w"].item(), isinstance(model, DeviceModel)) == (expected, stays_on_device)


def test_records_named_sum_add_up_until_they_are_reported():
    node, source = create_node(flower.FedAvg()), ModelPayload(model={"w": np.zeros(1)})
    extras = [{"sum:control": ArrayRecord({"w": Array(np.full(1, value))})} for value in (1.0, 10.0)]
    totals = []
    for has_progress in (False, True, False):
        source = aggregate(node, source, [source.model] * 2, [{"num-examples": 3}] * 2, 1, extras, has_progress)
        totals.append(source.reply_extras["sum:control"]["w"].numpy().item())
    assert totals == [11, 22, 11]
