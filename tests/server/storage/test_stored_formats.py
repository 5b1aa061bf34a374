"""Run directories as each format wrote them. They are never made again: a later release must open these."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from motorcade.client.offloading.replay_buffer import ReplayBuffer
from motorcade.client.offloading.trained import load_policy
from motorcade.client.runtime.vehicle_host import VehicleHost
from motorcade.hierarchy.protocol import serialization
from motorcade.hierarchy.protocol.flower_compat import SERIALIZABLE_CLASSES, read_array_record
from motorcade.server import Scenario, run, write_report
from motorcade.server.engines.local import LocalEngine
from motorcade.sim.offloading.evaluation import Evaluation
from motorcade.sim.world import World


@pytest.fixture(params=sorted(Path(__file__).parents[2].glob("stored/format-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "run")


@pytest.fixture(scope="module")
def format_1(root, tmp_path_factory):
    """The final models, the checkpoint as stored, and the engine after a resume that has no round left to run."""
    directory = shutil.copytree(root / "tests/stored/format-1", tmp_path_factory.mktemp("stored") / "run")
    raw_state = serialization.loads((directory / "checkpoint.bin").read_bytes(), *SERIALIZABLE_CLASSES)
    models = {name: load_file(directory / f"{name}.safetensors") for name in ("offloading", "digits")}
    engines = []

    def build_engine(federation):
        engines.append(LocalEngine(federation.aggregation_config, VehicleHost(federation.scenario.model_dump_json())))
        engines[0].federation = federation
        return engines[0]

    run(directory / "scenario.toml", directory, engine=build_engine, resume=True, report=False)
    return models, raw_state, engines[0]


@pytest.mark.parametrize("index", [0, 1])
def test_format_1_restores_each_service(format_1, index):
    models, raw_state, engine = format_1
    service = engine.federation.services[index]
    expected = raw_state["federation"]["services"][service.name]
    np.testing.assert_equal(service.model, models[service.name])
    assert not any(np.array_equal(service.model[name], service.initial_model[name]) for name in service.model)
    simulation = engine.federation.simulation
    stored_models = simulation.progress[service.name].stored_models
    assert len(stored_models) >= 12 and service.last_delivery_round.max() == 2
    attributes = {
        "first": service.initial_model,
        "seen": {
            node: engine.executor.payloads[stored_models[simulation.nodes.get_endpoint(node)][0]].model
            for node in expected["seen"]
        },
        "heard_in": service.last_delivery_round,
        "samples": service.samples,
        "loss": service.loss,
        "evaluates": service.has_client_evaluation,
    }
    for key, actual in attributes.items():
        np.testing.assert_equal(actual, expected[key])


def test_format_1_restores_the_clock_and_clusters(format_1):
    _, raw_state, engine = format_1
    federation, clusters = engine.federation, engine.federation.simulation.context.clusters
    assert (federation.round, federation.elapsed_s, len(federation.rows)) == (2, 19.54614187506544, 4)
    assert federation.simulation.aggregation_counts["rsu", 1] == 12 and len(clusters.ids) == 8
    for key, expected in raw_state["federation"]["clusters"].items():
        np.testing.assert_array_equal(getattr(clusters, {"born": "created_round"}.get(key, key)), expected)


@pytest.mark.parametrize("service", ["offloading", "digits"])
def test_format_1_restores_the_moments_of_fedadam(format_1, service):
    _, raw_state, engine = format_1
    nodes = engine.executor.aggregator_host.nodes
    assert nodes.keys() == raw_state["engine"]["tiers"].keys()
    assert (nodes[service, 15].tier, nodes[service, 15].created_round) == ("cluster", 1)
    aggregator = nodes[service, 22].adapter
    _, _, (_, (expected,)) = raw_state["engine"]["tiers"][service, 22]
    assert aggregator.aggregation_count == 2 and all(moment.any() for moment in expected["m_t"].values())
    for name in ("m_t", "v_t", "current_arrays"):
        np.testing.assert_equal(getattr(aggregator.layers[0], name), expected[name])


@pytest.mark.parametrize("vehicle", [0, 2, 3, 6])
def test_format_1_restores_each_replay_buffer(format_1, vehicle):
    _, raw_state, engine = format_1
    buffer = ReplayBuffer.from_arrays(
        read_array_record(engine.vehicle_host.states["offloading", vehicle]["offloading.buffer"])
    )
    assert len(buffer) > 0 and buffer.rows.shape == (buffer.count.sum(), 13)
    for key, expected in raw_state["engine"]["vehicles"]["offloading", vehicle]["offloading.buffer"].items():
        np.testing.assert_array_equal(getattr(buffer, key), expected.numpy())


def test_it_resumes_and_keeps_its_rows(stored, read):
    before = {name: read(stored, name) for name in ("rounds", "transfers", "vehicles", "positions")}
    summary = run(Scenario.load(stored / "scenario.toml", ["rounds=3"]), stored, resume=True)
    assert summary["rounds"] == 3
    for name, rows in before.items():
        rows, after = [row for row in rows if row["round"] <= 2], read(stored, name)
        for old, new in zip(rows, after, strict=False):
            is_broadcast = old.get("target") == "*"  # format 1 gave it the target tier "vehicle"
            assert new == new | old | ({"target_tier": ""} if is_broadcast else {})
        assert min(row["round"] for row in after[len(rows) :]) == 3


@pytest.fixture
def stored_format_1(root, tmp_path):
    return shutil.copytree(root / "tests/stored/format-1", tmp_path / "run")


def test_format_1_keeps_its_radio_and_says_where_the_new_timing_begins(stored_format_1, read):
    scenario = Scenario.load(stored_format_1 / "scenario.toml", ["rounds=3"])
    links = scenario.links
    assert (links.max_bits_per_hz, links.v2v.shared_band, links.handover) == (np.inf, False, False)
    summary = run(scenario, stored_format_1, resume=True, report=False)
    assert any("timing applies from round 3" in note for note in summary["notes"])
    updates = read(stored_format_1, "updates")
    assert summary["delivered_share"] == sum(row["outcome"] == "delivered" for row in updates) / len(updates)
    assert min(row["download_s"] for row in updates if row["round"] == 3) >= 19.546
    assert Scenario.load(stored_format_1 / "scenario.toml") == scenario


def test_an_interrupted_upgrade_of_format_1_can_be_repeated(stored_format_1, tmp_path):
    interrupted = shutil.copytree(stored_format_1, tmp_path / "interrupted")
    checkpoint = (interrupted / "checkpoint.bin").read_bytes()
    run(interrupted / "scenario.toml", interrupted, resume=True, report=False)
    (interrupted / "checkpoint.bin").write_bytes(checkpoint)
    for directory in (stored_format_1, interrupted):
        run(Scenario.load(directory / "scenario.toml", ["rounds=3"]), directory, resume=True, report=False)
    for path in stored_format_1.glob("*.csv"):
        assert path.read_bytes() == (interrupted / path.name).read_bytes(), path.name


def test_its_report_is_drawn_and_its_model_scores_as_it_did(stored):
    assert "digits" in write_report(stored, figures=False).read_text(encoding="utf-8")
    expected = json.loads((stored / "summary.json").read_text())["services"]["offloading"]["latency_s"]["ddqn"]
    evaluation = Evaluation(World(Scenario.load(stored / "scenario.toml")), 2)
    assert evaluation.score(load_policy(stored / "offloading.safetensors"))["latency_s"] == pytest.approx(expected)
