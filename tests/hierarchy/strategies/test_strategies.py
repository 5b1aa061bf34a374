"""FedAsync, FedBuff, FedNova and Scaffold: worked examples, and whole runs replayed by the references' rules."""

import gc
from itertools import groupby

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict

from motorcade.client.runtime.vehicle_host import VehicleHost
from motorcade.hierarchy.aggregation.strategy_factory import STOCK_STRATEGIES
from motorcade.hierarchy.protocol.flower_compat import initialize_task_identity, read_array_record
from motorcade.hierarchy.strategies import FedAsync, FedNova, Scaffold
from motorcade.server import InputError, RunError, Scenario
from motorcade.server.engines.local import LocalEngine
from motorcade.server.federation.scheduler import Federation
from motorcade.server.storage.schema import TABLE_COLUMNS

CITY = ["routing.planner=md-fl", "road.vehicles=40", "tiers.cloud.strategy=FedAvg"]
LONG_JOBS = "services.classify.share=0.5", "services.classify.steps=10", "services.classify.learning_rate=0.1"
TOY = "services.toy.model_bytes=6.5e6", "services.toy.evaluate_every=0"
BUFFER = "tiers.rsu.trigger=forward", "tiers.cloud.trigger=buffer"


def simulate(scenario):
    """Return the federation and the engine after the last round, and the rows of `updates.csv`."""
    federation = Federation(scenario)
    engine = LocalEngine(federation.aggregation_config, VehicleHost(scenario.model_dump_json()))
    rows = []
    gc.freeze()  # some of Flower's strategies collect garbage for each reply
    try:
        while records := federation.run_round(engine):
            rows += [dict(zip(TABLE_COLUMNS["updates"], row, strict=True)) for row in records.updates]
    finally:
        gc.unfreeze()
    return federation, engine, rows


def load_city(*overrides):
    return Scenario.load("city", [*CITY, "services.classify.hidden=[8]", *LONG_JOBS, *overrides])


def iterate_buffers(federation, rows):
    """Yield for each version the base version and the toy app's step of its updates, in order of vehicle."""
    ids = {name: index for index, name in enumerate(federation.world.names)}
    partition = federation.services[0].partition
    for _, group in groupby((row for row in rows if row["outcome"] == "delivered"), lambda row: row["round"]):
        ordered = sorted(group, key=lambda row: ids[row["vehicle"]])
        yield [
            (row["base_version"], np.sin(np.arange(300) * (partition[ids[row["vehicle"]]] + 1.0))) for row in ordered
        ]


def aggregate_scalars(strategy, current, replies):
    """Return the next model, for `replies` that are each a value, its metrics and its link record."""
    initialize_task_identity()
    strategy.receive_model(ArrayRecord({"w": Array(np.array([current]))}))
    contents = (
        {"arrays": ArrayRecord({"w": Array(np.array([value]))}), "m": MetricRecord(metrics), "link": ConfigRecord(link)}
        for value, metrics, link in replies
    )
    arrays, metrics = strategy.aggregate_train(1, [Message(RecordDict(content), 1, "train") for content in contents])
    return arrays["w"].numpy().item(), metrics


@pytest.mark.parametrize(
    ("overrides", "weigh"),
    [
        ([], lambda tau: (tau + 1) ** -0.5),
        (["tiers.cloud.staleness=constant"], lambda tau: 1),
        (["tiers.cloud.staleness_options.exponent=1"], lambda tau: 1 / (tau + 1)),
        (
            ["tiers.cloud.staleness=hinge", "tiers.cloud.staleness_options={slope=2, threshold=3}"],
            lambda tau: 1 if tau <= 3 else 1 / ((tau - 3) * 2 + 1),
        ),
    ],
)
def test_fedasync_mixes_in_each_raw_result(toy, overrides, weigh):
    settings = "tiers.cloud.strategy=FedAsync", "tiers.cloud.options.alpha=0.4", "tiers.cloud.buffer_size=1"
    federation, _, rows = simulate(toy(*CITY, *TOY, *BUFFER, *settings, "rounds=40", *overrides, preset="city"))
    versions = [np.zeros(300)]
    for ((base, step),) in iterate_buffers(federation, rows):
        mixing = 0.4 * weigh(len(versions) - 1 - base)
        versions.append((1 - mixing) * versions[-1] + mixing * (versions[base] + step))
    assert len(versions) == 41
    assert max(row["staleness"] or 0 for row in rows) > 5
    np.testing.assert_allclose(federation.services[0].model["w"], versions[-1], atol=1e-5)


def test_fedasync_mixes_the_results_of_one_aggregation_in_turn():
    replies = [
        (value, {"num-examples": 1}, {"staleness_factor": factor}) for value, factor in ((4.0, 1.0), (10.0, 0.5))
    ]
    assert aggregate_scalars(FedAsync(alpha=0.5), 0.0, replies)[0] == pytest.approx(0.75 * 2 + 0.25 * 10)


@pytest.mark.parametrize(("buffer_size", "momentum"), [(1, 0), (4, 0), (4, 0.5)])
def test_fedbuff_adds_the_unweighted_mean_of_the_discounted_steps(toy, buffer_size, momentum):
    options = f"tiers.cloud.options={{server_learning_rate=0.7, server_momentum={momentum}}}"
    settings = "tiers.cloud.strategy=fedbuff", options, f"tiers.cloud.buffer_size={buffer_size}"
    federation, _, rows = simulate(toy(*CITY, *TOY, *BUFFER, *settings, "rounds=20", preset="city"))
    model = velocity = 0
    for version, updates in enumerate(iterate_buffers(federation, rows)):
        assert len(updates) == buffer_size
        velocity = momentum * velocity + sum(step / np.sqrt(1 + version - base) for base, step in updates) / buffer_size
        model += 0.7 * velocity
    assert max(row["staleness"] or 0 for row in rows) > 2
    np.testing.assert_allclose(federation.services[0].model["w"], model, atol=1e-4)


def test_tiers_of_fedbuff_weigh_every_vehicle_equally(toy):
    federation, _, rows = simulate(toy(*CITY[:2], *TOY, "tiers.all.strategy=FedBuff", preset="city"))
    expected = sum(np.mean([step for _, step in updates], axis=0) for updates in iterate_buffers(federation, rows))
    np.testing.assert_allclose(federation.services[0].model["w"], expected, atol=1e-5)


def test_fednova_normalizes_each_step():
    replies = [(3.0, {"num-examples": 1, "normalizer": 2.0}, {}), (17.0, {"num-examples": 3, "normalizer": 8.0}, {})]
    model, metrics = aggregate_scalars(FedNova(), 1.0, replies)
    assert metrics["normalizer"] == pytest.approx(6.5)
    assert model == pytest.approx(1 + 6.5 * (0.25 * 2 / 2 + 0.75 * 16 / 8))


@pytest.mark.parametrize("strategy", ["FedNova", "Scaffold"])
def test_tiers_equal_one_flat_aggregator(strategy):
    settings = "services.classify.select=contact", "rounds=3"

    def train(*overrides):
        federation, _, rows = simulate(load_city(*settings, *overrides))
        assert len({row["trained_s"] - row["start_s"] for row in rows if row["trained_s"]}) > 3
        return federation.services[0].model["linear0.weight"]

    tiered = train(f"tiers.rsu.strategy={strategy}", f"tiers.cloud.strategy={strategy}")
    np.testing.assert_allclose(
        tiered, train("tiers.rsu.trigger=forward", f"tiers.cloud.strategy={strategy}"), atol=1e-5
    )
    assert np.abs(tiered - train()).max() > 1e-3


@pytest.mark.parametrize("lower_strategy", ["Scaffold", "FedAvg"])
def test_scaffolds_control_variate_is_the_mean_of_the_vehicles_despite_losses(lower_strategy):
    scenario = load_city(f"tiers.rsu.strategy={lower_strategy}", "tiers.cloud.strategy=Scaffold", "rounds=8")
    federation, engine, rows = simulate(scenario)
    service, name = federation.services[0], "linear1.bias"
    assert sum(row["outcome"] != "delivered" and row["loss"] is not None for row in rows) > 3
    total = 0
    for (_, vehicle), state in engine.get_state()["vehicles"].items():
        total += read_array_record(state.get("control", {})).get(name, 0)
        if service.last_outcomes.get(vehicle) == "delivered":
            total += read_array_record(state["sum:control"])[name]
    strategies = [node.adapter.strategy for node in engine.executor.aggregator_host.nodes.values()]
    (root,) = [strategy for strategy in strategies if isinstance(strategy, Scaffold) and strategy.control]
    assert np.abs(total).max() > 0.01
    np.testing.assert_allclose(root.control[name], total / len(service.learners), atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["tiers.rsu.strategy=Scaffold"], "name it at the cloud or the HAP"),
        (["tiers.cloud.strategy=Scaffold", "tiers.rsu.rounds=2"], 'give tiers.rsu the trigger "all" and rounds = 1'),
        (["tiers.cloud.strategy=Scaffold", *BUFFER], 'give tiers.cloud the trigger "all"'),
        (["tiers.cloud.strategy=Scaffold", "tiers.rsu.strategy=FedMedian"], "FedMedian at tiers.rsu does not pass on"),
        (["tiers.cloud.strategy=FedNova"], "FedAvg at tiers.rsu averages them first"),
        (["tiers.cloud.strategy=FedAsync", "tiers.cloud.options.alpha=2"], "alpha must be above 0 and at most 1"),
        (["tiers.cloud.strategy=FedBuff", "tiers.cloud.options.server_momentum=1"], "must be below 1"),
        (["tiers.cloud.strategy=FedBuf"], 'did you mean "FedBuff"'),
        (["tiers.cloud.staleness_options.exponant=1"], 'did you mean "exponent"'),
        (["tiers.cloud.staleness_options.exponent=-1"], "staleness_options.exponent: should be greater than or equal"),
    ],
)
def test_a_setting_that_would_give_a_wrong_result_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        Federation(load_city(*overrides))


@pytest.mark.parametrize(("strategy", "missing"), [("FedNova", "normalizer"), ("Scaffold", "sum:control")])
def test_an_app_without_the_client_half_stops_the_run(toy, strategy, missing):
    with pytest.raises(RunError, match=f'every reply needs .*"{missing}"'):
        simulate(toy(*CITY, *TOY, f"tiers.cloud.strategy={strategy}", f"tiers.rsu.strategy={strategy}", preset="city"))


@pytest.mark.parametrize("name", STOCK_STRATEGIES)
def test_every_stock_strategy_learns_from_late_updates_or_is_refused(name):
    options = "client_learning_rate=0.1" if name == "QFedAvg" else "noise_multiplier=0.001" * ("Privacy" in name)
    options += ", clipping_norm=5.0" * ("Fixed" in name) + ", clipped_count_stddev=0.5" * ("Adaptive" in name)
    settings = f"tiers.cloud.strategy={name}", f"tiers.cloud.options={{{options}}}", "tiers.cloud.buffer_size=4"
    scenario = load_city(
        *BUFFER, *settings, "tiers.cloud.repeatable_noise=true", "rounds=8", "services.classify.split=iid"
    )
    if "Xgb" in name:
        with pytest.raises(InputError, match="XGBoost"):
            Federation(scenario)
        return
    federation, _, rows = simulate(scenario)
    service = federation.services[0]
    assert any(row["staleness"] and row["outcome"] == "delivered" for row in rows)
    assert service.app.evaluate_model(service.model)["loss"] < service.app.evaluate_model(service.initial_model)["loss"]
