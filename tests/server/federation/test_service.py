import sys

import numpy as np
import pytest

from motorcade.server import Scenario, run
from motorcade.server.federation.scheduler import Federation
from motorcade.sim.core.exceptions import InputError

MODELS = """
import numpy as np
import torch
from flwr.clientapp import ClientApp

app = ClientApp()

def build_module():
    module = torch.nn.ModuleDict({"a": torch.nn.Linear(2, 2), "bn": torch.nn.BatchNorm1d(2)})
    module["tied"] = module["a"]
    module.register_buffer("prototypes", torch.zeros(2))
    return module

def build_state_dict():
    return build_module().state_dict()

def build_large():
    return [np.full(2, 1e5, np.float32)]
"""
BATCH_NORM = {"bn.running_mean", "bn.running_var", "bn.num_batches_tracked"}


def build_service(tmp_path, model, *overrides):
    (tmp_path / "buffer_models.py").write_text(MODELS)
    app = ["services.s.app=buffer_models:app", f"services.s.model=buffer_models:{model}", "routing.planner=mdp"]
    return Federation(Scenario.load(None, [f"modules={tmp_path}", "road.vehicles=10", *app, *overrides])).services[0]


@pytest.mark.parametrize(
    ("model", "overrides", "expected"),
    [
        ("build_module", [], BATCH_NORM | {"prototypes"}),
        ("build_state_dict", [], BATCH_NORM),
        ("build_module", ['services.s.buffers=["*.running_var"]'], {"bn.running_var", "bn.num_batches_tracked"}),
    ],
)
def test_buffers_come_from_the_key_or_the_module_or_the_names(tmp_path, model, overrides, expected):
    assert set(build_service(tmp_path, model, *overrides).buffers) == expected


def test_a_model_that_float16_cannot_represent_is_refused(tmp_path):
    with pytest.raises(InputError, match='array "0" reaches 100000'):
        build_service(tmp_path, "build_large", "links.codec=float16")


def test_state_is_stored_under_fixed_keys_and_restored(toy):
    source, target = (Federation(toy("road.vehicles=10")).services[0] for _ in range(2))
    state = {key: np.array([index]) for index, key in enumerate(source.get_state())} | {"app": {}}
    assert state.keys() == {
        "model", "initial_model", "root_models", "root_weights", "last_delivery_round", "last_reception_round",
        "last_outcomes", "samples", "reported_samples", "app", "loss", "failures", "has_succeeded",
        "has_client_evaluation",
    }  # fmt: skip
    target.load_state(state)
    assert target.get_state() == state


def test_rounds_since_heard_counts_from_the_parents_last_receipt(toy, read, tmp_path):
    """The HAP takes one site, so most vehicles reach their head and not the global model."""
    scenario = toy(
        "road.vehicles=40",
        "tiers.cluster.strategy=toy:RecordingFedAvg",
        "sites.hap.cap=1",
        "sites.rsu.cap=1",
        "sites.uav.cap=1",
    )
    Federation(scenario)
    links = sys.modules["toy"].RecordingFedAvg.links
    links.clear()
    run(scenario, tmp_path, report=False)
    last_round = {}
    for server_round, link in sys.modules["toy"].RecordingFedAvg.links:
        assert link["rounds_since_heard"] == server_round - last_round.get(link["id"], 0)
        last_round[link["id"]] = server_round
    assert sum(row["delivered"] for row in read(tmp_path, "rounds")) < len(sys.modules["toy"].RecordingFedAvg.links) / 2
    sys.modules["toy"].RecordingFedAvg.links.clear()
