"""Local training of many vehicles together, for any `torch.nn.Module`. See docs/torch.md."""

from ..supervised.jobs import Job
from .jobs import ResultChunk
from .layout import Layout, Weights
from .optimizer import Optimizer
from .trainer import Trainer

__all__ = ["Job", "Layout", "Optimizer", "ResultChunk", "Trainer", "Weights"]
