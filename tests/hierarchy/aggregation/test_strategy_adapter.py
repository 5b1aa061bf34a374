"""One node's aggregation of buffers, constant arrays and private updates, against worked values."""

import gc
import time

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod
from flwr.serverapp import strategy as flower

from motorcade.client.runtime.responses import build_response
from motorcade.hierarchy.aggregation.child_grid import ChildGrid
from motorcade.hierarchy.aggregation.strategy_adapter import StrategyAdapter
from motorcade.hierarchy.protocol.flower_compat import (
    build_array_record,
    build_message,
    build_unchecked_record,
    initialize_task_identity,
    read_array_record,
)
from motorcade.sim.core.exceptions import RunError

from . import harness

OPTIMIZERS = {
    "FedAdam": flower.FedAdam,
    "FedYogi": flower.FedYogi,
    "FedAdagrad": flower.FedAdagrad,
    "FedAvgM": lambda: flower.FedAvgM(server_momentum=0.9, server_learning_rate=3.0),
    "QFedAvg": lambda: flower.QFedAvg(0.1, q=1.0),
}
AVERAGES = {
    "FedAvg": flower.FedAvg,
    "FedMedian": flower.FedMedian,
    "FedTrimmedAvg": flower.FedTrimmedAvg,
    "MultiKrum": lambda: flower.MultiKrum(num_malicious_nodes=1, num_nodes_to_select=3),
    "Bulyan": lambda: flower.Bulyan(num_malicious_nodes=1),
}
PRIVATE = [name for name in flower.__all__ if name.startswith("DifferentialPrivacy")]


class TripleStep(flower.FedAvg):
    """A user's server optimizer."""

    def configure_train(self, server_round, arrays, config, grid):
        self.sent = read_array_record(arrays)
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        stepped = {name: np.asarray(3 * mean - 2 * self.sent[name]) for name, mean in read_array_record(arrays).items()}
        return build_array_record(stepped), metrics


class OwnMedian(flower.FedMedian):
    def aggregate_train(self, server_round, replies):
        return super().aggregate_train(server_round, replies)


class Finetune(flower.FedAvg):
    def configure_train(self, server_round, arrays, config, grid):
        content = RecordDict({"arrays": arrays, "config": config})
        return [Message(content, node, "train.finetune" if node else "train") for node in grid.get_node_ids()]


@pytest.fixture(autouse=True)
def prepare_flower():
    initialize_task_identity()
    gc.freeze()  # Flower collects garbage for each reply that it empties
    yield
    gc.unfreeze()


def build_private(name, noise_multiplier=0.0, clipping_norm=1.0):
    options = {"clipping_norm": clipping_norm}
    if "Adaptive" in name:
        options = {"initial_clipping_norm": clipping_norm, "clipped_count_stddev": noise_multiplier}
    return getattr(flower, name)(flower.FedAvg(), noise_multiplier, num_sampled_clients=50, **options)


def build_app(update, mods=(), action="default", app=None, metrics=lambda node: {}):
    """Vehicle `node` has the weight `node + 1`, and replaces the arrays in `update(model, node)`."""
    app = app or ClientApp()

    @app.train(action, mods=list(mods))
    def train(message, context):
        model = read_array_record(message.content["arrays"])
        model |= {name: np.asarray(a, model[name].dtype) for name, a in update(model, context.node_id).items()}
        content = {
            "arrays": ArrayRecord({name: Array(array) for name, array in model.items()}),
            "metrics": MetricRecord(
                {"num-examples": context.node_id + 1, "train_loss": 1.0} | metrics(context.node_id)
            ),
        }
        return Message(RecordDict(content), reply_to=message)

    return app


def run_round(strategy, model, app, child_count=2, eta=1.0, codec="float32", **parent_fields):
    """Return the result of one RSU that has the instance `strategy`, over `child_count` vehicles that run `app`."""

    def respond(request):
        message = request.message
        records = {
            "arrays": build_array_record(message.model),
            "config": build_unchecked_record(ConfigRecord, dict(message.config)),
        }
        message_type = ".".join(filter(None, [message.message_type, message.action]))
        context = Context(0, request.node, {}, RecordDict(), {})
        return build_response(request, app(build_message(message_type, 1, 0, request.node, records), context))

    executor = harness.build_executor(respond, codec, eta=eta)
    executor.aggregator_host.get_node(harness.RSU).adapter = StrategyAdapter(strategy, True)
    return harness.run_round(executor, model, child_count, **parent_fields)


def train_batch_norm(model, node):
    update = {"w": model["w"] + 0.5, "bn.running_var": [0.01, 0.04][node], "bn.num_batches_tracked": [10, 40][node]}
    return {name: value for name, value in update.items() if name in model}


@pytest.mark.parametrize("eta", [1.0, 2.0])
@pytest.mark.parametrize("build", [*OPTIMIZERS.values(), flower.FedAvg, TripleStep])
def test_buffers_get_the_weighted_mean_and_do_not_affect_the_parameters(build, eta):
    parameters = {"w": np.zeros(3, np.float32)}
    buffers = {"bn.running_var": np.array(1, np.float32), "bn.num_batches_tracked": np.array(0)}
    app = build_app(train_batch_norm)
    model = run_round(build(), parameters | buffers, app, eta=eta).model
    assert model["bn.running_var"] == pytest.approx(0.03)
    assert model["bn.num_batches_tracked"] == 30
    np.testing.assert_allclose(model["w"], eta * run_round(build(), parameters, app).model["w"], rtol=1e-6)


@pytest.mark.parametrize("build", [flower.FedMedian, OwnMedian])
def test_a_robust_strategy_protects_buffers_too(build):
    app = build_app(lambda model, node: {"bn.running_var": [2, 3, 1e6][node]})
    assert run_round(build(), {"bn.running_var": np.array(1.0)}, app, 3).model["bn.running_var"] == 3


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("codec", ["float32", "float16", "int8"])
@pytest.mark.parametrize("build", [*OPTIMIZERS.values(), *AVERAGES.values(), TripleStep])
def test_an_array_that_no_child_changed_is_bit_identical(build, codec):
    constants = {
        "frozen": np.linspace(-8, 8, 200, dtype=np.float32),
        "half": np.linspace(-8, 8, 9, dtype=np.float16),
        "mask": np.array([0.1, -np.inf], np.float32),
        "flags": np.array([True, False]),
        "seed": np.array(2**60 + 1),
    }
    app = build_app(lambda model, node: {"w": model["w"] + 1 + node / 10})
    model = run_round(build(), {"w": np.zeros(3, np.float32)} | constants, app, 7, 0.7, codec).model
    assert (model["w"] > 0).all()
    for name, expected in constants.items():
        assert (model[name].dtype, model[name].tobytes()) == (expected.dtype, expected.tobytes()), name


@pytest.mark.parametrize("name", PRIVATE)
def test_clipping_counts_0d_arrays_and_no_integer_boolean_or_infinite_element(name):
    model = {
        "w": np.zeros(1, np.float32),
        "scale": np.array(0, np.float32),
        "mask": np.array([0, -np.inf], np.float32),
        "count": np.array(0),
        "flag": np.array(False),
    }
    app = build_app(lambda model, node: {"w": [30], "scale": 40, "count": 1000, "flag": True})
    result = run_round(build_private(name), model, app)
    expected = {"w": [0.6], "scale": 0.8, "mask": [0, -np.inf], "count": 1000, "flag": True}
    for key, value in expected.items():
        np.testing.assert_allclose(result.model[key], np.asarray(value, model[key].dtype), atol=1e-6, strict=True)
    assert 'children changed "count"' in result.notes[0]


@pytest.mark.parametrize("name", PRIVATE)
def test_noise_leaves_integers_exact_and_variances_positive(name):
    model = {"bn.running_var": np.full(500, 1e-3, np.float32), "ids": np.arange(500), "w": np.zeros(500, np.float16)}
    result = run_round(build_private(name, 3.0), model, build_app(lambda model, node: {})).model
    np.testing.assert_array_equal(result["ids"], model["ids"])
    assert result["bn.running_var"].min() > 0 and result["bn.running_var"].std() > 1 and result["w"].std() > 1


def test_quantization_leaves_a_variance_positive():
    app = build_app(lambda model, node: {"bn.running_var": np.zeros(256)})
    model = {"bn.running_var": np.linspace(0.01, 1, 256, dtype=np.float32)}
    variance = run_round(flower.FedAvg(), model, app, codec="int8").model["bn.running_var"]
    assert 0 <= variance.min() <= variance.max() < 0.01


@pytest.mark.parametrize("shape", [(), (1,)])
@pytest.mark.parametrize(("kind", "mod"), [("Fixed", fixedclipping_mod), ("Adaptive", adaptiveclipping_mod)])
def test_an_app_with_a_clipping_mod_is_clipped_once(kind, mod, shape):
    strategy = build_private(f"DifferentialPrivacyClientSide{kind}Clipping")
    model = {"w": np.zeros(1, np.float32), "scale": np.zeros(shape, np.float32)}
    app = build_app(lambda model, node: {"w": [30], "scale": model["scale"] + 40}, [mod])
    result = run_round(strategy, model, app).model
    assert (result["w"].item(), result["scale"].item()) == pytest.approx((0.6, 0.8))
    assert strategy.clipping_norm == pytest.approx(np.exp(0.2 * 0.5) if kind == "Adaptive" else 1)


def test_rounding_to_float16_does_not_exceed_the_clipping_norm():
    strategy = build_private("DifferentialPrivacyClientSideFixedClipping", clipping_norm=0.006)
    app = build_app(lambda model, node: {"w": model["w"] + 1})  # clipped to 0.0006 each; float16's spacing is 0.001
    assert np.linalg.norm(run_round(strategy, {"w": np.ones(100, np.float16)}, app).model["w"] - 1.0) <= 0.006


@pytest.mark.parametrize("side", ["Server", "Client"])
@pytest.mark.parametrize(("step", "sign"), [(5.0, 1), (0.1, -1)])
def test_adaptive_clipping_moves_the_norm_towards_the_updates(side, step, sign):
    strategy = build_private(f"DifferentialPrivacy{side}SideAdaptiveClipping")
    result = run_round(strategy, {"w": np.zeros(1)}, build_app(lambda model, node: {"w": [step]}))
    assert strategy.clipping_norm == pytest.approx(np.exp(sign * 0.2 * 0.5))
    assert not result.notes and "norm_bit" not in result.metrics


@pytest.mark.parametrize("name", PRIVATE)
def test_noise_is_the_multiplier_times_the_sensitivity_to_zeroing_one_update(name):
    model = {"w": np.zeros(40_000, np.float32)}

    def aggregate(heaviest_step, noise_multiplier=0.0):
        app = build_app(lambda model, node: {"w": model["w"] + (heaviest_step if node == 2 else 1)})
        return run_round(build_private(name, noise_multiplier), model, app, 3).model["w"]

    sensitivity = np.linalg.norm(aggregate(9) - aggregate(0))
    assert sensitivity == pytest.approx(3 / 6, rel=1e-3)
    assert np.linalg.norm(aggregate(9) - aggregate(-9)) == pytest.approx(2 * sensitivity, rel=1e-3)
    # Andrew et al. (2021), theorem 1: the noised count, with a deviation of 2, takes part of the budget.
    multiplier = (2.0**-2 - 4.0**-2) ** -0.5 if "Adaptive" in name else 2.0
    assert aggregate(9, 2.0).std() == pytest.approx(multiplier * sensitivity, rel=0.02)


def test_a_users_clipping_norm_key_clips_nothing():
    app = build_app(lambda model, node: {"w": np.ones(100)})
    result = run_round(flower.FedAvg(), {"w": np.zeros(100)}, app, config={"clipping_norm": 1.0})
    np.testing.assert_allclose(result.model["w"], 1)


def test_a_message_action_reaches_the_app_from_any_tier():
    app = build_app(lambda model, node: {"w": [100]}, action="finetune", app=build_app(lambda model, node: {"w": [1]}))
    assert run_round(Finetune(), {"w": np.zeros(1)}, app).model["w"] == pytest.approx((1 + 2 * 100) / 3)
    assert run_round(flower.FedAvg(), {"w": np.zeros(1)}, app, action="finetune").model["w"] == pytest.approx(100)


@pytest.mark.parametrize("metrics", [{"train_loss": np.nan}, {"train_loss": np.inf}, {"by_class": [1.0, np.nan]}])
def test_a_nan_metric_loses_that_update_only(metrics):
    app = build_app(lambda model, node: {"w": [1 + node]}, metrics=lambda node: metrics if node else {})
    result = run_round(flower.FedAvg(), {"w": np.zeros(1)}, app)
    assert (result.contributors, result.model["w"], result.metrics["train_loss"]) == ([0], 1, 1)


def test_an_update_that_overflows_float16_is_invalid_and_not_clamped():
    app = build_app(lambda model, node: {"w": [[1, 1e5][node]]})
    result = run_round(flower.FedAvg(), {"w": np.zeros(1, np.float32)}, app, codec="float16")
    assert result.model["w"] == 1
    assert '"w" reaches 100000, and float16 ends at 65504' in result.train_results[1].reason


@pytest.mark.parametrize(
    ("build", "eta", "message"), [(flower.FedAvg, 3.0, "after the server step"), (TripleStep, 1.0, "it returned")]
)
def test_a_model_that_overflows_stops_the_run(build, eta, message):
    with pytest.raises(RunError, match=f'{message}.*"w" holds NaN, infinity'):
        run_round(build(), {"w": np.zeros(1, np.float16)}, build_app(lambda model, node: {"w": [3e4]}), eta=eta)


def test_a_slow_strategy_is_not_stopped(monkeypatch):
    monkeypatch.setattr(time, "monotonic", iter(range(0, 10**6, 60)).__next__)
    grid = ChildGrid([1, 2])
    assert [grid.get_node_ids() for _ in range(100)] == [[1, 2]] * 100


def test_a_loop_that_sleeps_until_more_nodes_connect_is_stopped():
    grid = ChildGrid([1, 2])
    with pytest.raises(RuntimeError, match="waits for more than this node's 2 children"):
        while len(grid.get_node_ids()) < 3:
            time.sleep(0)
