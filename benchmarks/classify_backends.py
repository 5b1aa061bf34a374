"""The Numba kernels of `classify` against the torch trainer, on one thread, by process CPU time.

    python benchmarks/classify_backends.py [--data IDX_DIRECTORY]

Each vehicle takes five steps. `prefers_kernels` should choose the kernels where they are at least 1.5 times as fast.
"""

import argparse
import time

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from timing import FASHION

from motorcade.client.classify.app import create_backend
from motorcade.client.services.settings import ClassifySettings
from motorcade.client.supervised.jobs import Job

# Whether it uses Fashion-MNIST or the 8 x 8 digits, the channels, the hidden widths and the batch size.
MODELS = [
    (False, [], [64], 32),
    (False, [8], [64], 32),
    (False, [16, 32], [64], 32),
    (False, [], [256, 256], 32),
    (True, [], [64], 32),
    (True, [], [64], 256),
    (True, [], [200, 200], 32),
    (True, [], [512], 32),
    (True, [], [1024, 1024], 32),
    (True, [8, 16], [64], 32),
    (True, [8, 16], [64], 8),
    (True, [16, 32], [64], 32),
    (True, [32, 64], [128], 32),
]
JOB_FLOPS = 1e9


def compare_backends(settings: ClassifySettings) -> None:
    backends = [create_backend("classify", settings, 0, ".", use_kernels) for use_kernels in (True, False, None)]
    chosen = backends.pop()
    start = chosen.create_initial_model()
    step_flops = chosen.flops_per_sample * settings.batch
    jobs = [
        Job(start=start, indices=np.arange(5 * settings.batch), seed=seed, learning_rate=0.01, steps=5)
        for seed in range(int(np.clip(JOB_FLOPS / step_flops / 5, 1, 150)))
    ]
    durations_s = np.zeros((6, 2))
    for repetition, index in np.ndindex(durations_s.shape):
        start_s = time.process_time()
        list(backends[index].train_jobs(jobs))
        durations_s[repetition, index] = time.process_time() - start_s
    kernel_s, torch_s = np.median(durations_s[1:], axis=0)
    print(
        f"{'Fashion' if settings.data else 'digits':8}{settings.channels!s:9}{settings.hidden!s:13}"
        f"batch {settings.batch:3}, {step_flops / 1e6:6.1f} MFLOP a step: the kernels are {torch_s / kernel_s:.2f}x as "
        f"fast as {backends[1].method}; chosen: {chosen.method}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default=FASHION)
    data = parser.parse_args().data
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for is_fashion, channels, hidden, batch in MODELS:
            compare_backends(
                ClassifySettings(data=data if is_fashion else None, channels=channels, hidden=hidden, batch=batch)
            )
