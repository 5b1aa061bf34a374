"""The app "torch": its replies against plain torch, and whole runs."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch.nn import functional

from motorcade.client.pytorch.app import TorchApp
from motorcade.client.pytorch.row_model import RowModel
from motorcade.client.runtime.vehicle_host import VehicleHost
from motorcade.client.supervised.algorithms import compute_normalizer
from motorcade.client.training import trainer
from motorcade.hierarchy.protocol.flower_compat import build_array_record, read_array_record
from motorcade.hierarchy.protocol.messages import ModelPayload, NodeRequest
from motorcade.server import InputError, RunError, Scenario, run
from motorcade.sim.core.rng import create_rng
from motorcade.sim.world import World

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device is available")
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=needs_gpu)])
LEARNER_COUNT = 12


def load_scenario(*keys, overrides=()):
    """`keys` belong to the service."""
    defaults = "app=torch", "device=cpu", "model=user_code:create_network", "data=user_code:load_pairs", "batch=5"
    base = f"modules={Path(__file__).parent}", "rounds=3", f"road.vehicles={LEARNER_COUNT}", "routing.planner=mdp"
    return Scenario.load(None, [*base, *(f"services.net.{key}" for key in (*defaults, *keys)), *overrides])


class Harness:
    def __init__(self, *keys):
        scenario = load_scenario(*keys)
        self.app = TorchApp("net", scenario.services["net"], World(scenario), scenario.modules)
        self.app.register_learners(np.arange(LEARNER_COUNT))
        self.model = self.app.create_initial_model()
        self.host = VehicleHost(scenario.model_dump_json(), keeps_device_models=True)

    def train(self, configs, server_round=1, extras=None, last_outcome=""):
        """Train the first vehicles, one for each of `configs`."""
        message = ModelPayload(model=self.model, extras=extras or {})
        common = {"num-partitions": LEARNER_COUNT, "last-outcome": last_outcome}
        requests = [
            NodeRequest("net", node, server_round, "1", message, common | {"partition-id": node}, config=config)
            for node, config in enumerate(configs)
        ]
        return self.host.run_requests(requests)

    def read_samples(self, node):
        """Return the vehicle's inputs and labels, in the order of its first pass."""
        indices = self.app.backend.get_partitions(LEARNER_COUNT)[node]
        order = create_rng(0, "net", "batches", node, "1").permutation(indices)
        return [part[order].cpu() for part in self.app.backend.trainer.sources["train"].tensors]


def read_weights(directory):
    return load_file(next(directory.rglob("net*.safetensors")))


@each_device
@pytest.mark.parametrize(
    ("key", "cls", "options"),
    [("momentum=0.5", torch.optim.SGD, {"momentum": 0.5}), ("optimizer=adam", torch.optim.Adam, {})],
)
def test_a_reply_equals_a_plain_loop_with_the_scenarios_settings(device, key, cls, options):
    keys = "epochs=1", "learning_rate=0.08", "learning_rate_decay=0.5", "weight_decay=0.1"
    harness = Harness("model=user_code:create_linear", f"device={device}", key, *keys)
    response = harness.train([{"proximal-mu": 3.0}] * 6, server_round=3)[2]
    start = [torch.tensor(array) for array in harness.model.values()]
    weights = [tensor.clone().requires_grad_() for tensor in start]
    optimizer = cls(weights, lr=0.02, weight_decay=0.1, **options)
    inputs, labels = harness.read_samples(2)
    total_loss = 0.0
    for batch in torch.arange(16).split(5):
        loss = functional.cross_entropy(functional.linear(inputs[batch], *weights), labels[batch])
        distance = sum((weight - initial).square().sum() for weight, initial in zip(weights, start, strict=True))
        optimizer.zero_grad()
        (loss + 1.5 * distance).backward()
        optimizer.step()
        total_loss += loss.item() * len(batch)
    assert response.metrics == pytest.approx(
        {"num-examples": 16, "samples-processed": 16, "train_loss": total_loss / 16}, 1e-5
    )
    for actual, expected in zip(response.update.values(), weights, strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-6)


def test_the_timed_samples_equal_the_processed_ones():
    """Of 16 samples in batches of 5, BatchNorm cannot train on the last one."""
    harness, configs = Harness("epochs=2"), [{}, {"local-steps": 7}, {"local-steps": 1.0}]
    assert [response.metrics["samples-processed"] for response in harness.train(configs)] == [30, 35, 5]
    assert harness.app.count_samples(np.arange(3), configs).tolist() == [30, 35, 5]
    assert Harness("steps=4").app.count_samples(np.arange(1), [{}]) == 20
    with pytest.raises(RunError, match=r'"local-steps" must be an integer from 1 to 1,000,000, not 2\.5'):
        harness.app.count_samples(np.arange(1), [{"local-steps": 2.5}])


def test_flops_count_the_forward_pass_and_the_weights_gradient():
    assert Harness("model=user_code:create_linear").app.count_flop_per_sample() == 2 * (2 * 6 * 3)


def test_the_normalizer_has_fednovas_closed_forms():
    assert compute_normalizer(7, 0.9) == pytest.approx((7 - 0.9 * (1 - 0.9**7) / 0.1) / 0.1)
    assert compute_normalizer(7, 0.0, 0.2) == pytest.approx((1 - 0.8**7) / 0.2)
    (response,) = Harness("momentum=0.5", "steps=2").train([{"report-normalizer": True}])
    assert response.metrics["normalizer"] == 2.5


@pytest.mark.parametrize("outcome", ["delivered", "left"])
def test_scaffolds_control_becomes_the_gradient_only_after_a_delivery(outcome):
    harness = Harness("model=user_code:create_linear", "steps=1", "batch=99")
    control = {name: np.full_like(array, 0.25) for name, array in harness.model.items()}
    extras = {"control": build_array_record(control)}
    weights = [torch.tensor(array, requires_grad=True) for array in harness.model.values()]
    inputs, labels = harness.read_samples(0)
    functional.cross_entropy(functional.linear(inputs, *weights), labels).backward()
    harness.train([{}], extras=extras)
    (response,) = harness.train([{}], extras=extras, last_outcome=outcome)
    for (name, start), weight in zip(harness.model.items(), weights, strict=True):
        difference = weight.grad.numpy() * (outcome != "delivered")  # the gradient less the vehicle's control
        np.testing.assert_allclose(response.update[name], start - 0.1 * (difference + 0.25), atol=1e-6)
        np.testing.assert_allclose(read_array_record(response.extras["sum:control"])[name], difference, atol=1e-5)


@each_device
def test_the_mean_on_the_device_equals_numpys_and_keeps_frozen_arrays(device):
    harness = Harness(f"device={device}")
    models = [response.update for response in harness.train([{"local-steps": steps} for steps in (1, 2, 6)])]
    assert all(isinstance(model, RowModel) for model in models)
    mean = models[0].compute_weighted_mean(models, [3, 5, 11])
    for name in harness.model.keys() - {"1.num_batches_tracked"}:
        expected = np.average([model[name] for model in models], axis=0, weights=[3, 5, 11])
        np.testing.assert_allclose(mean[name], expected, atol=1e-6)
    assert mean["1.num_batches_tracked"] == round((3 * 1 + 5 * 2 + 11 * 6) / 19)
    np.testing.assert_equal(mean["4.weight"], harness.model["4.weight"])
    assert mean.size_bytes == sum(array.nbytes for array in mean.values())


def test_a_diverged_update_is_invalid_and_the_others_are_kept():
    responses = Harness("steps=3").train([{}, {"proximal-mu": 1e38}, {}, {}, {}])
    assert [response.outcome for response in responses] == ["delivered", "invalid", *["delivered"] * 3]
    assert "holds NaN" in responses[1].reason


@each_device
@pytest.mark.parametrize("strategy", ["FedAvg", "FedAdam", "Scaffold"])
def test_a_resumed_run_equals_an_unbroken_one_with_other_free_memory(device, strategy, tmp_path, monkeypatch):
    scenario = load_scenario(f"device={device}", "split=dirichlet", overrides=[f"tiers.hap.strategy={strategy}"])
    monkeypatch.setattr(trainer, "choose_chunk_size", lambda *_: 7)
    expected = run(scenario, tmp_path / "unbroken", report=False)
    run(scenario.changed("rounds=1"), tmp_path / "resumed", report=False)
    monkeypatch.setattr(trainer, "choose_chunk_size", lambda *_: 2)
    actual = run(scenario, tmp_path / "resumed", resume=True, report=False)
    assert actual["trainers"] == expected["trainers"]
    assert (actual["trainers"]["net"]["method"], actual["trainers"]["net"]["chunk_size"]) == ("vmap", 7)
    np.testing.assert_equal(read_weights(tmp_path / "resumed"), read_weights(tmp_path / "unbroken"))


@each_device
def test_updates_on_the_device_give_the_same_model_as_on_the_host(device, tmp_path, monkeypatch):
    scenario = load_scenario(f"device={device}")
    devices, compute_mean = [], RowModel.compute_weighted_mean

    def record_mean(model, *arguments):
        devices.append(str(model.row.device))
        return compute_mean(model, *arguments)

    monkeypatch.setattr(RowModel, "compute_weighted_mean", record_mean)
    run(scenario, tmp_path / "device", report=False)
    assert set(devices) == {device}
    monkeypatch.setattr("motorcade.client.pytorch.backend.TorchBackend._has_free_memory", lambda _: False)
    run(scenario, tmp_path / "host", report=False)
    np.testing.assert_equal(read_weights(tmp_path / "device"), read_weights(tmp_path / "host"))


def test_datasets_give_the_same_run_as_tensors(tmp_path):
    scores = [
        run(load_scenario(f"data=user_code:{name}", "split=dirichlet"), tmp_path / name, report=False)["services"]
        for name in ("load_pairs", "load_datasets")
    ]
    assert scores[0] == scores[1]


def test_a_table_in_a_file_is_learned_through_a_lossy_codec(tmp_path):
    inputs = np.random.default_rng(0).normal(size=(400, 6))
    np.savez(tmp_path / "table.npz", x=inputs, y=inputs[:, :3].argmax(axis=1))
    keys = f"data={tmp_path / 'table.npz'}", "model=user_code:create_linear", "learning_rate=2"
    summary = run(load_scenario(*keys, overrides=["links.codec=int8"]), tmp_path / "run", report=False)
    assert summary["services"]["net"]["accuracy"] > 0.85


@pytest.mark.parametrize(
    ("keys", "headline"),
    [
        (["loss=MSE"], "loss"),
        (["loss=user_code:compute_absolute_error", "metrics=user_code:compute_metrics"], "max_error"),
    ],
)
def test_a_regression_is_learned_and_reported(keys, headline, tmp_path):
    scenario = load_scenario("model=user_code:create_linear", "data=user_code:load_regression", "steps=60", *keys)
    scores = run(scenario, tmp_path, report=False)["services"]["net"]
    assert scores["headline"] == headline
    assert scores["loss"] < 0.1
    assert "accuracy" not in scores


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["epochs=1", "steps=1"], "either epochs or steps"),
        (["optimizer=adam", "momentum=0.9"], 'needs optimizer = "sgd"'),
        (["device=cuda:99"], r"net\.device: .*unavailable"),
        (["model=user_code:load_pairs"], "must return a torch.nn.Module, not tuple"),
        (["model=user_code:INPUTS"], r"net\.model: .*must be a function"),
        (["data=user_code:load_unsplit"], r"net\.data: .*must return \(train, test\)"),
        (["data=absent.npz"], r"net\.data: .*absent\.npz"),
        (["data=absent.npz", "loss=mse"], "a data file has classes"),
        (["data=user_code:load_regression", "loss=mse", "split=dirichlet"], "one integer label"),
        (["loss=hinge"], r"net\.loss: no loss .hinge"),
        (["metrics=user_code:load_pairs"], "evaluation failed"),
        (["config.local-steps=0"], r"net\.config: .*local-steps"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_file_is_written(keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(load_scenario(*keys), tmp_path / "run")
    assert not (tmp_path / "run").exists()
