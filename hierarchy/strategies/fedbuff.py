"""FedBuff (Nguyen et al., 2022), as in FLGo's `algorithm/fedbuff.py`."""

import numpy as np
from flwr.app import Message

from ...sim.core.arrays import Model
from .base import LinearStrategy, get_link_values


class FedBuff(LinearStrategy):
    """Adds `server_learning_rate` times the mean over vehicles of `s (result - base)`, whatever their samples.

    The aggregator has already applied the tier's staleness factor s, whose default is the paper's 1 / sqrt(1 + tau).
    Each step also includes `server_momentum` times the previous one.
    """

    def __init__(
        self, server_learning_rate: float = 1.0, server_momentum: float = 0.0, fraction_train: float = 1.0
    ) -> None:
        if server_momentum >= 1:
            raise ValueError(f"server_momentum must be below 1, but is {server_momentum}")
        super().__init__(fraction_train)
        self.server_learning_rate = server_learning_rate
        self.server_momentum = server_momentum
        self.previous_step: Model = {}

    def apply_momentum(self, step: Model) -> Model:
        for name, array in self.previous_step.items():
            step[name] += np.multiply(array, self.server_momentum, dtype=array.dtype)
        if self.server_momentum:
            self.previous_step = step
        return step

    def compute_coefficients(self, replies: list[Message]) -> list[float]:
        update_counts = get_link_values(replies, "updates")
        return (self.server_learning_rate * update_counts / update_counts.sum()).tolist()
