"""A ClientApp in PyTorch, laid out as Flower's own templates are: a small network on scikit-learn's digits."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from sklearn.datasets import load_digits
from torch import nn

pixels, labels = load_digits(return_X_y=True)
X = torch.tensor(pixels / 16).float()
Y = torch.tensor(labels)
TEST_SIZE = 300

app = ClientApp()


def network():
    return nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 10))


@app.train()
def train(message: Message, context: Context) -> Message:
    model = network()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    partition = slice(TEST_SIZE + context.node_config["partition-id"], None, context.node_config["num-partitions"])
    optimizer = torch.optim.SGD(model.parameters(), message.content["config"]["lr"])
    for _ in range(5):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(X[partition]), Y[partition])
        loss.backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(Y[partition]), "train_loss": loss.item()})
    return Message(RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics}), reply_to=message)


def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
    model = network().eval()
    model.load_state_dict(arrays.to_torch_state_dict())
    return MetricRecord({"accuracy": (model(X[:TEST_SIZE]).argmax(1) == Y[:TEST_SIZE]).float().mean().item()})
