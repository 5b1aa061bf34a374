import gzip

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from motorcade.client.classify.app import ClassifyApp
from motorcade.client.runtime.vehicle_host import VehicleHost
from motorcade.client.supervised.datasets import load_dataset
from motorcade.client.supervised.partition import partition_dirichlet, partition_iid
from motorcade.hierarchy.protocol.flower_compat import build_array_record
from motorcade.hierarchy.protocol.messages import ModelPayload, NodeRequest
from motorcade.server import InputError, Scenario, run
from motorcade.sim.core.rng import create_rng
from motorcade.sim.world import World

X = np.random.default_rng(0).integers(256, size=(50, 6, 6), dtype=np.uint8)
Y = (np.arange(50) % 3).astype(np.uint8)


def create_app(*overrides):
    scenario = Scenario.load(None, [f"services.classify.{override}" for override in ("split=dirichlet", *overrides)])
    app = ClassifyApp("classify", scenario.services["classify"], World(scenario), ".")
    model = app.create_initial_model()

    def train(partitions, **config):
        message = ModelPayload(model=model, config=config)
        requests = [
            NodeRequest("classify", index, 1, "1", message, {"partition-id": index, "num-partitions": 9})
            for index in partitions
        ]
        return VehicleHost(scenario.model_dump_json()).run_requests(requests)

    return app, model, train


@pytest.mark.parametrize(("mu", "method"), [(0.0, "numba"), (2.0, "numba"), (2.0, "torch")])
@pytest.mark.parametrize(("channels", "hidden"), [([], [64]), ([], []), ([4], [64]), ([3, 5], [7, 6]), ([2, 3, 4], [])])
def test_training_and_scoring_equal_plain_torch(channels, hidden, mu, method, tmp_path):
    """The images have odd sides, two channels, and blank corners in which pooling meets ties."""
    rng, path = np.random.default_rng(1), str(tmp_path / "a.npz")
    x = rng.integers(256, size=(500, 11, 9, 2), dtype=np.uint8)
    x[:, :5, :5] = 0
    np.savez(path, x=x, y=rng.integers(4, size=500))
    keys = (f"data={path}", f"channels={channels}", f"hidden={hidden}", "batch=7", "epochs=2", "learning_rate=0.02")
    app, model, train = create_app(*keys, f"weight_decay={1e-30 * (method == 'torch')}")
    assert (app.describe_trainer()["method"] == "numba") == (method == "numba")
    for name in model:
        model[name] += np.float32(0.05) * name.endswith("bias")
    nn, layers = torch.nn, []
    for name, weight in list(model.items())[::2]:
        if name.startswith("conv"):
            layers += [nn.Conv2d(*weight.shape[1::-1], 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
        else:
            layers += [nn.Flatten(), nn.Linear(*weight.shape[::-1]), nn.ReLU()]
    net, start = nn.Sequential(*layers[:-1]), [torch.tensor(array) for array in model.values()]
    net.load_state_dict(dict(zip(net.state_dict(), start, strict=True)))

    images, rows, losses = load_dataset(path), partition_dirichlet(load_dataset(path).y_train, 9, 0.5, 0)[4], []
    x, y = torch.tensor(images.x_train / 255).float(), torch.tensor(images.y_train)
    order = create_rng(0, "classify", "batches", 4, "1")
    assert len(rows) > 7 and len(rows) % 7
    for batch in (batch for _ in range(2) for batch in torch.tensor(order.permutation(rows)).split(7)):
        distance = sum(((weight - initial) ** 2).sum() for weight, initial in zip(net.parameters(), start, strict=True))
        loss = nn.functional.cross_entropy(net(x[batch]), y[batch])
        losses.append(loss * len(batch))
        gradients = torch.autograd.grad(loss + mu / 2 * distance, net.parameters())
        for weight, gradient in zip(net.parameters(), gradients, strict=True):
            weight.data -= 0.02 * gradient
    response = train(range(9), **{"proximal-mu": mu})[4]
    assert response.metrics == {
        "num-examples": len(rows),
        "samples-processed": 2 * len(rows),
        "train_loss": pytest.approx(sum(losses).item() / (2 * len(rows)), 1e-5),
    }
    for actual, expected in zip(response.update.values(), net.parameters(), strict=True):
        np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)

    scores, y = net(torch.tensor(images.x_test / 255).float()).detach(), torch.tensor(images.y_test)
    accuracy, loss = (scores.argmax(1) == y).float().mean(), nn.functional.cross_entropy(scores, y)
    assert app.evaluate_model(response.update) == pytest.approx(
        {"accuracy": accuracy.item(), "loss": loss.item()}, 1e-5
    )


def test_a_single_vehicle_learns_exactly_what_it_would_among_others():
    *_, train = create_app("channels=[3]")
    for partition, batched in enumerate(train(range(9))):
        np.testing.assert_equal(train([partition])[0].update, batched.update)


def test_training_that_diverges_loses_its_update():
    *_, train = create_app("learning_rate=1e30", "channels=[3]")
    assert {response.outcome for response in train(range(9))} == {"invalid"}


def test_a_split_assigns_each_image_once_and_alpha_sets_its_skew():
    labels, skews = load_dataset(None).y_train, []
    for alpha in (None, 1.0, 0.05):
        parts = partition_dirichlet(labels, 20, alpha, 0) if alpha else partition_iid(len(labels), 20, 0)
        assert sorted(np.concatenate(parts)) == list(range(len(labels)))
        skews.append(np.mean([np.bincount(labels[rows]).max() / len(rows) for rows in parts if len(rows)]))
    assert skews == sorted(skews) and skews[0] < 0.2 and skews[2] > 0.6


def test_it_learns_the_digits_even_where_some_have_none(read, tmp_path):
    scenario = Scenario.load(None, ["services.classify.split=dirichlet", "services.classify.alpha=0.05", "rounds=25"])
    assert run(scenario, tmp_path)["services"]["classify"]["accuracy"] > 0.7
    assert any(row["samples"] == 0 for row in read(tmp_path, "vehicles"))


def test_idx_and_npz_files_read_the_same(tmp_path):
    for name, array in {"train-images": X, "train-labels": Y, "t10k-images": X[:9], "t10k-labels": Y[:9]}.items():
        data = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        zipped = "images" in name
        (tmp_path / f"{name}.idx-ubyte{'.gz' * zipped}").write_bytes(gzip.compress(data) if zipped else data)
    np.savez(
        tmp_path / "a.npz", X_train=X[..., None], y_train=np.eye(3)[Y], X_test=X[:9, ..., None], y_test=Y[:9, None]
    )
    for path in (tmp_path, tmp_path / "a.npz"):
        images = load_dataset(str(path))
        np.testing.assert_equal(
            (images.x_train[:, 0], images.y_train, images.y_test, images.class_count), (X, Y, Y[:9], 3)
        )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X}, "needs arrays x and y"),
        ({"x": X, "y": Y[:5]}, "a label for each"),
        ({"x": X * np.nan, "y": Y}, "finite"),
        ({"x": X, "y": Y / 7}, "whole"),
    ],
)
def test_a_wrong_data_file_is_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=rf"services\.classify\.data: .*a\.npz: .*{message}"):
        create_app(f"data={tmp_path / 'a.npz'}")


def test_weights_of_another_shape_are_refused(tmp_path):
    save_file(create_app("hidden=[5]")[1], tmp_path / "a.safetensors")
    with pytest.raises(InputError, match="does not fit"):
        run(Scenario.load(None, [f"services.classify.weights={tmp_path / 'a.safetensors'}"]), tmp_path / "out")


def test_both_backends_give_one_reply_under_scaffold_and_local_steps():
    responses = []
    for weight_decay in 0, 1e-30:
        app, model, _ = create_app(f"weight_decay={weight_decay}")
        scenario = Scenario(services={"classify": app.settings.model_dump(exclude_none=True)})
        control = build_array_record({name: np.full_like(array, 0.01) for name, array in model.items()})
        message = ModelPayload(model=model, config={"local-steps": 7}, extras={"control": control})
        request = NodeRequest("classify", 0, 1, "1", message, {"partition-id": 0, "num-partitions": 9})
        responses += VehicleHost(scenario.model_dump_json()).run_requests([request])
    kernel_response, torch_response = responses
    assert kernel_response.metrics["samples-processed"] == 7 * 32
    assert kernel_response.metrics == pytest.approx(torch_response.metrics, 1e-5)
    for name in model:
        np.testing.assert_allclose(kernel_response.update[name], torch_response.update[name], atol=1e-5)


@pytest.mark.parametrize(("key", "uses_kernels"), [("channels=[8]", True), ("hidden=[999,999]", False)])
def test_only_small_networks_use_the_kernels(key, uses_kernels):
    assert (create_app(key)[0].describe_trainer()["method"] == "numba") == uses_kernels
