"""Flower alone: FedAvg over an example's ClientApp. Both sides take their first model and their score from here."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

app = ServerApp()


@app.main()
def main(grid, context):
    config, round_times_s = context.run_config, []
    strategy = FedAvg(fraction_evaluate=0, min_train_nodes=config["nodes"], min_available_nodes=config["nodes"])
    first_model, score = (globals()[f"{config['app']}_{part}"] for part in ("model", "score"))
    result = strategy.start(
        grid,
        first_model(),
        config["rounds"],
        train_config=ConfigRecord({"lr": 0.2}),
        evaluate_fn=lambda *_: round_times_s.append(time.time()),
    )
    measurements = [np.median(np.diff(round_times_s[1:])), score(0, result.arrays)["accuracy"]]
    Path(config["out"] + ".partial").write_text(json.dumps(measurements))
    Path(config["out"] + ".partial").rename(config["out"])


def numpy_app_model():
    import numpy_app

    return numpy_app.first_model()


def numpy_app_score(server_round, arrays):
    import numpy_app

    x, labels = numpy_app.points(10**6, 1, 2000)
    return {"accuracy": float(np.mean(numpy_app.odds(x, *arrays.to_numpy_ndarrays()).argmax(axis=1) == labels))}


def create_network():
    import torch
    import torch_app

    torch.manual_seed(0)
    return torch_app.network()


def load_digits():
    from torch_app import TEST_SIZE, X, Y

    return (X[TEST_SIZE:], Y[TEST_SIZE:]), (X[:TEST_SIZE], Y[:TEST_SIZE])


def torch_app_model():
    return ArrayRecord(create_network().state_dict())


def torch_app_score(server_round, arrays):
    import torch_app

    return torch_app.evaluate(server_round, arrays)
