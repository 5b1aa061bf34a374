import random

import numpy as np
import pytest
import torch
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from safetensors.numpy import load_file

from motorcade.client.runtime.mods import isolate_mod_randomness
from motorcade.hierarchy.protocol.flower_compat import initialize_task_identity
from motorcade.server import run
from motorcade.sim.core.rng import seed_global_rngs


@pytest.fixture
def train_model(toy, tmp_path_factory):
    def train(app, *overrides):
        directory = tmp_path_factory.mktemp("run")
        model = "services.toy.model=faulty:build_float_model"
        scenario = toy(f"services.toy.app={app}", model, "rounds=1", *overrides, preset="testbed")
        assert run(scenario, directory, report=False)["delivered_share"] > 0
        return load_file(directory / "toy.safetensors")["w"]

    return train


def test_local_dp_noise_repeats_only_on_request(train_model):
    assert (train_model("faulty:local_dp_app") != train_model("faulty:local_dp_app")).all()
    first, second = (train_model("faulty:local_dp_app", "services.toy.repeatable_noise=true") for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_mod_without_noise_changes_no_result(train_model):
    noise = "services.toy.run_config.noise=1.0"
    np.testing.assert_array_equal(train_model("faulty:noiseless_mod_app", noise), train_model("toy:app", noise))


@pytest.mark.parametrize("level", ["app", "handler"])
def test_mods_draw_from_entropy_before_and_after_a_seeded_handler(level):
    samples = []

    def draw_samples():
        samples.append([random.random(), np.random.random(), torch.rand((), dtype=torch.float64).item()])  # noqa: NPY002

    def mod(message, context, call_next):
        draw_samples()
        reply = call_next(message, context)
        draw_samples()
        return reply

    app = ClientApp(mods=[mod] if level == "app" else None)
    app.train("custom", mods=[mod] if level == "handler" else None)(lambda message, context: draw_samples())
    initialize_task_identity()
    for _ in range(2):
        seed_global_rngs(0)
        isolate_mod_randomness(app, lambda: seed_global_rngs(0))(Message(RecordDict(), 1, "train.custom"), None)
    assert np.equal(samples[:3], samples[3:]).tolist() == [[False] * 3, [True] * 3, [False] * 3]
