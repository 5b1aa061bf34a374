"""A module, an augmented dataset and a metric for the built-in app "torch"."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import Dataset

TEST_SAMPLE_COUNT = 300


def create_model():
    return nn.Sequential(nn.Linear(64, 48), nn.BatchNorm1d(48), nn.ReLU(), nn.Dropout(0.1), nn.Linear(48, 10))


class NoisyDataset(Dataset):
    """Adds new noise at each read, from torch's global generator, which Motorcade seeds for each vehicle and step."""

    def __init__(self, inputs, labels):
        self.inputs = inputs
        self.labels = labels

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.inputs[index] + 0.1 * torch.randn(64), self.labels[index]


def load_data():
    pixels, labels = map(torch.tensor, load_digits(return_X_y=True))
    inputs = pixels.float() / 16
    train = NoisyDataset(inputs[TEST_SAMPLE_COUNT:], labels[TEST_SAMPLE_COUNT:])
    return train, (inputs[:TEST_SAMPLE_COUNT], labels[:TEST_SAMPLE_COUNT])


def compute_metrics(outputs, labels):
    is_match = outputs.topk(3).indices == labels[:, None]
    return {"accuracy": is_match[:, 0].float().mean(), "top_3_accuracy": is_match.any(dim=1).float().mean()}
