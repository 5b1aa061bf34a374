"""FedAvg on Fashion-MNIST in pfl, as `classify` does it. Usage: FOLDER CLIENTS ROUNDS EPOCHS mlp|cnn"""

import gzip
import os
import sys
from pathlib import Path

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from torch import nn

folder, (clients, rounds, epochs), kind = Path(sys.argv[1]), map(int, sys.argv[2:5]), sys.argv[5]


def read(part):
    x, y = (gzip.decompress(next(folder.glob(f"{part}-{what}*")).read_bytes()) for what in ("images", "labels"))
    x, y = np.frombuffer(x, np.uint8, offset=16).reshape(-1, 1, 28, 28), np.frombuffer(y, np.uint8, offset=8)
    return torch.tensor(x).float() / 255, torch.tensor(y).long()


class Net(nn.Sequential):
    def loss(self, x, y):
        return nn.functional.cross_entropy(self(x), y)

    def metrics(self, x, y):
        return {}


class Score(TrainingProcessCallback):
    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        if os.environ.get("RANK", "0") == "0":
            with torch.no_grad():
                guesses = torch.cat([net(batch).argmax(1) for batch in x_test.split(250)])
            print(f"round {central_iteration + 1} {(guesses == y_test).float().mean():.4f}", flush=True)
        return False, Metrics()


torch.manual_seed(0)
(x, y), (x_test, y_test) = read("train"), read("t10k")
front = [
    nn.Conv2d(1, 8, 3, padding=1),
    nn.MaxPool2d(2),
    nn.ReLU(),
    nn.Conv2d(8, 16, 3, padding=1),
    nn.MaxPool2d(2),
    nn.ReLU(),
]
net = Net(*front * (kind == "cnn"), nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
for name, weight in net.named_parameters():
    nn.init.zeros_(weight) if name.endswith("bias") else nn.init.kaiming_normal_(weight)
net.to(memory_format=torch.channels_last)
users = {user: [x[rows], y[rows]] for user, rows in enumerate(torch.randperm(len(y)).tensor_split(clients))}
data = FederatedDataset.from_slices(users, get_user_sampler("minimize_reuse", list(users)))
FederatedAveraging().run(
    NNAlgorithmParams(rounds, evaluation_frequency=10**6, train_cohort_size=clients, val_cohort_size=0),
    SimulatedBackend(data, data),
    PyTorchModel(net, torch.optim.SGD, torch.optim.SGD(net.parameters(), lr=1.0)),
    NNTrainHyperParams(local_batch_size=32, local_num_epochs=epochs, local_learning_rate=0.1),
    NNEvalHyperParams(local_batch_size=None),
    [Score()],
    send_metrics_to_platform=False,
)
