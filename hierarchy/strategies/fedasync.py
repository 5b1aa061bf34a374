"""FedAsync (Xie, Koyejo and Gupta, 2019), as in the authors' `xcgoner/async_fl`."""

import numpy as np
from flwr.app import Message

from .base import LinearStrategy, get_link_values


class FedAsync(LinearStrategy):
    """Mixes each result y into the model: `x = (1 - alpha s) x + alpha s y`, where s is the tier's staleness factor.

    The results of one aggregation are mixed in one after another.
    """

    takes_raw_results = True

    def __init__(self, alpha: float = 0.6, fraction_train: float = 1.0) -> None:
        if not 0 < alpha <= 1:
            raise ValueError(f"alpha must be above 0 and at most 1, but is {alpha}")
        super().__init__(fraction_train)
        self.alpha = alpha

    def compute_coefficients(self, replies: list[Message]) -> list[float]:
        mixing = self.alpha * get_link_values(replies, "staleness_factor")
        retained = np.append(np.cumprod(1 - mixing[:0:-1])[::-1], 1.0)  # of each result, after the later ones
        return (mixing * retained).tolist()
