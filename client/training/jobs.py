"""A job as the trainer's workers get it, and the results of a chunk."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..supervised.jobs import Job


@dataclass(frozen=True, eq=False)
class Task:
    """A job ready to run: its weights as rows, and its batches."""

    job: Job
    start: Tensor
    correction: Tensor | None
    sample_order: np.ndarray
    batch_sizes: list[int]
    position: int
    """The row of the chunk that receives the result."""


@dataclass(frozen=True, eq=False)
class ResultChunk:
    """The results of `jobs[job_slice]`, a row for each job, in order. The caller owns the tensors.

    `rows` (job count, layout size) and `mean_losses` are on the trainer's first device. A mean loss weights each step
    by its batch size, excludes the proximal term, and is 0 for a job without steps. `sample_counts` counts a sample
    every time it is processed.
    """

    job_slice: slice
    rows: Tensor
    mean_losses: Tensor
    sample_counts: np.ndarray
    step_counts: np.ndarray
