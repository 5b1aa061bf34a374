"""Models, data and functions that the tests' scenarios name."""

import torch
from torch import nn
from torch.utils.data import Subset, TensorDataset

INPUTS = torch.randn(230, 6, generator=torch.Generator().manual_seed(0))
LABELS = INPUTS[:, :3].argmax(dim=1)


def create_linear():
    return nn.Linear(6, 3)


def create_network():
    frozen = nn.Linear(8, 8).requires_grad_(False)
    return nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), frozen, nn.Linear(8, 3))


def load_pairs():
    return (INPUTS[:190], LABELS[:190]), (INPUTS[190:], LABELS[190:])


def load_datasets():
    dataset = TensorDataset(INPUTS, LABELS)
    return Subset(dataset, range(190)), Subset(dataset, range(190, 230))


def load_regression():
    targets = 2 * INPUTS[:, :3] + 1
    return (INPUTS[:190], targets[:190]), (INPUTS[190:], targets[190:])


def load_unsplit():
    return INPUTS, LABELS


def compute_absolute_error(outputs, targets):
    return (outputs - targets).abs().mean()


def compute_metrics(outputs, targets):
    return {"max_error": (outputs - targets).abs().max()}
