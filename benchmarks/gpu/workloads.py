"""The three jobs of the GPU benchmark. The data is synthetic: a smooth pattern for each class, under Gaussian noise."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

CLASS_COUNT = 10
TEST_SAMPLE_COUNT = 2000
Split = tuple[Tensor, Tensor]


def create_cnn() -> nn.Module:
    """Return the architecture of pfl's CIFAR-10 benchmark, with 1,626,442 parameters."""
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Dropout(0.25),
        nn.Flatten(),
        nn.Linear(64 * 14 * 14, 128),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(128, CLASS_COUNT),
    )
    for parameter in model.parameters():
        if parameter.ndim > 1:
            nn.init.xavier_uniform_(parameter)
    return model.to(memory_format=torch.channels_last)


def create_normalized_convolution(in_channels: int, out_channels: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, size, stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


class ResidualBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // in_channels
        self.first = create_normalized_convolution(in_channels, out_channels, 3, stride)
        self.second = create_normalized_convolution(out_channels, out_channels, 3)
        self.shortcut = nn.Identity() if stride == 1 else create_normalized_convolution(in_channels, out_channels, 1, 2)

    def forward(self, inputs: Tensor) -> Tensor:
        return (self.second(self.first(inputs).relu()) + self.shortcut(inputs)).relu()


def create_resnet() -> nn.Module:
    """Return ResNet-18 (He et al., 2016) in its usual form for 32 x 32 images: a 3 x 3 stem without pooling."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = map(ResidualBlock, widths, widths[1:])
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, CLASS_COUNT)
    model = nn.Sequential(create_normalized_convolution(3, 64, 3), nn.ReLU(), *blocks, *head)
    return model.to(memory_format=torch.channels_last)


class LstmClassifier(nn.Module):
    """Two LSTM layers of width 64, with a linear layer on the last time step."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(16, 64, num_layers=2, batch_first=True)
        self.head = nn.Linear(64, CLASS_COUNT)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.lstm(inputs)[0][:, -1])


def add_noise(patterns: Tensor, train_count: int, generator: torch.Generator) -> tuple[Split, Split]:
    """Return a training set and a test set whose samples are their class's pattern plus noise of variance 1."""
    labels = torch.randint(CLASS_COUNT, (train_count + TEST_SAMPLE_COUNT,), generator=generator)
    inputs = torch.randn(len(labels), *patterns.shape[1:], generator=generator).add_(patterns[labels])
    return (inputs[:train_count], labels[:train_count]), (inputs[train_count:], labels[train_count:])


def create_images(train_count: int = 50_000) -> tuple[Split, Split]:
    """Return images of CIFAR-10's shape, (3, 32, 32)."""
    generator = torch.Generator().manual_seed(0)
    coarse = 0.1 * torch.randn(CLASS_COUNT, 3, 4, 4, generator=generator)
    return add_noise(nn.functional.interpolate(coarse, size=32, mode="bilinear"), train_count, generator)


def create_resnet_images() -> tuple[Split, Split]:
    return create_images(50 * 160)


def create_sequences() -> tuple[Split, Split]:
    """Return sequences of 20 time steps with 16 features."""
    generator = torch.Generator().manual_seed(0)
    patterns = 0.2 * torch.randn(CLASS_COUNT, 1, 16, generator=generator)
    return add_noise(patterns.expand(-1, 20, -1), 200 * 320, generator)


@dataclass(frozen=True)
class Workload:
    """FedAvg with plain SGD. Each round, `cohort_size` of `client_count` equal clients train for one epoch."""

    create_model: Callable[[], nn.Module]
    create_data: Callable[[], tuple[Split, Split]]
    client_count: int
    cohort_size: int
    batch_size: int
    learning_rate: float
    round_count: int
    """The rounds after which accuracy is compared."""


WORKLOADS = {
    "cnn": Workload(create_cnn, create_images, 1000, 50, 10, 0.1, 60),
    "resnet": Workload(create_resnet, create_resnet_images, 50, 50, 32, 0.05, 15),
    "lstm": Workload(LstmClassifier, create_sequences, 200, 200, 32, 1.0, 10),
}
