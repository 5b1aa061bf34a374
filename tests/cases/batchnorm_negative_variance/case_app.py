"""A classifier with one BatchNorm layer, whose inputs have a variance far below the initial running_var of 1."""

import torch
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import nn

app = ClientApp()


def draw_samples(seed, sample_count):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(3, (sample_count,), generator=generator)
    return 0.3 * torch.eye(3)[labels] + 0.05 * torch.randn(sample_count, 3, generator=generator), labels


def build_model():
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


@app.train()
def train(message, context):
    model = build_model()
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    features, labels = draw_samples(context.node_config["partition-id"], 80)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in torch.arange(80).split(10):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(features[batch]), labels[batch]).backward()
        optimizer.step()
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": 80})})
    return Message(content, reply_to=message)


def evaluate_model(server_round, arrays):
    model = build_model().eval()
    model.load_state_dict(arrays.to_torch_state_dict())
    features, labels = draw_samples(1000, 200)
    logits = model(features)
    return MetricRecord(
        {
            "accuracy": (logits.argmax(1) == labels).float().mean().item(),
            "loss": nn.functional.cross_entropy(logits, labels).item(),
            "min_running_var": model[1].running_var.min().item(),
        }
    )
