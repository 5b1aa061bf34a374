"""The trainer against a plain loop with torch.optim on one CPU thread, by process CPU time. It needs no GPU.

python benchmarks/gpu/cpu_loop.py [MODEL...] [--method vmap|loop]
"""

import argparse
import itertools
import time
from functools import partial

import numpy as np
import torch
from torch import nn
from workloads import CLASS_COUNT, LstmClassifier, create_cnn, create_resnet

from motorcade.client.training import Job, Trainer

STEP_COUNT = 5
LEARNING_RATE = 0.01


def create_mlp(*widths: int) -> nn.Module:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers, nn.Linear(widths[-1], CLASS_COUNT))


def create_lenet() -> nn.Module:
    features = nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), create_mlp(256, 120, 84))


# The factory, a sample's shape, the vehicle count and the batch size.
MODELS = {
    "mlp-40-64-64": (partial(create_mlp, 40, 64, 64), (40,), 200, 32),
    "mlp-24-48-32": (partial(create_mlp, 24, 48, 32), (24,), 200, 16),
    "mlp-one-vehicle": (partial(create_mlp, 40, 64, 64), (40,), 1, 32),
    "mlp-batch-norm-dropout": (lambda: nn.Sequential(nn.Linear(40, 64), nn.BatchNorm1d(64), nn.Dropout(), create_mlp(64)), (40,), 200, 32),
    "mlp-784-64": (partial(create_mlp, 784, 64), (784,), 100, 32),
    "mlp-784-200-200": (partial(create_mlp, 784, 200, 200), (784,), 40, 32),
    "mlp-784-2048-2048": (partial(create_mlp, 784, 2048, 2048), (784,), 3, 10),
    "lenet": (create_lenet, (1, 28, 28), 10, 32),
    "lstm": (LstmClassifier, (20, 16), 10, 32),
    "lstm-short": (LstmClassifier, (4, 16), 40, 8),
    "cnn": (create_cnn, (3, 32, 32), 4, 10),
    "resnet": (create_resnet, (3, 32, 32), 1, 4),
}  # fmt: skip


def compare_model(name: str, method: str | None) -> None:
    factory, shape, vehicle_count, batch_size = MODELS[name]
    vehicle_indices = np.arange(vehicle_count * batch_size * STEP_COUNT).reshape(vehicle_count, -1)
    inputs = torch.randn(vehicle_indices.size, *shape)
    labels = torch.randint(CLASS_COUNT, (len(inputs),))
    trainer = Trainer(factory, (inputs, labels), batch_size=batch_size, device="cpu", method=method)
    module = factory()
    start = factory().state_dict()

    def run_trainer() -> None:
        jobs = [
            Job(start=start, indices=indices, seed=seed, learning_rate=LEARNING_RATE, epochs=1)
            for seed, indices in enumerate(vehicle_indices)
        ]
        list(trainer.train(jobs))

    def run_plain_loop() -> None:
        results = []
        for indices in torch.from_numpy(vehicle_indices):
            module.load_state_dict(start)
            optimizer = torch.optim.SGD(module.parameters(), lr=LEARNING_RATE)
            for batch in indices[torch.randperm(len(indices))].split(batch_size):
                optimizer.zero_grad()
                nn.functional.cross_entropy(module(inputs[batch]), labels[batch]).backward()
                optimizer.step()
            results.append({name: value.clone() for name, value in module.state_dict().items()})

    durations = {run_trainer: [], run_plain_loop: []}
    while len(durations[run_trainer]) < 5 or sum(durations[run_plain_loop]) < 1:
        for function, samples in durations.items():
            start_s = time.process_time()
            function()
            samples.append(time.process_time() - start_s)
    trainer_s, loop_s = (np.median(samples[1:]) for samples in durations.values())
    print(
        f"{name:24} {trainer.method:5} {trainer_s * 1e3:7.1f} ms, plain loop {loop_s * 1e3:7.1f} ms: {loop_s / trainer_s:.2f}x",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--method")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for model in arguments.models:
        compare_model(model, arguments.method)
