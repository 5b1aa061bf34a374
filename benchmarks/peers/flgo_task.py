"""FLGo's task file for flgo_fedbuff.py: Fashion-MNIST in 48 equal parts, and the model of `classify`."""

import gzip
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn

_images, _labels = (
    gzip.decompress(next(Path(os.environ["IDX_DIRECTORY"]).glob(f"train-{part}*")).read_bytes())
    for part in ("images", "labels")
)
_x = torch.tensor(np.frombuffer(_images, np.uint8, offset=16).reshape(-1, 784)).float() / 255
_y = torch.tensor(np.frombuffer(_labels, np.uint8, offset=8)).long()
train_data = [torch.utils.data.TensorDataset(_x[rows], _y[rows]) for rows in torch.arange(len(_y)).tensor_split(48)]


def get_model():
    return nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))


def data_to_device(batch, device):
    return batch


def compute_loss(model, batch, device):
    return {"loss": nn.functional.cross_entropy(model(batch[0]), batch[1])}


def eval(model, data_loader, device):
    return {}
