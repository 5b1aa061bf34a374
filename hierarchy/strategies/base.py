"""What the strategies of this package share: a step that is linear in the children's models."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord
from flwr.serverapp.strategy import FedAvg

from ...sim.core.arrays import Model
from ..protocol.flower_compat import build_array_record, read_array_record


class LinearStrategy(FedAvg):
    """Steps from the current model x to `x + sum(coefficient * (child's model - x))`."""

    def __init__(self, fraction_train: float = 1.0) -> None:
        super().__init__(fraction_train=fraction_train)
        self.current_arrays: ArrayRecord | None = None

    def receive_model(self, arrays: ArrayRecord) -> None:
        """Take the aggregator's current model, before each `aggregate_train`."""
        self.current_arrays = arrays

    def compute_coefficients(self, replies: list[Message]) -> Sequence[float]:
        raise NotImplementedError

    def apply_momentum(self, step: Model) -> Model:
        """Return the step to take, given this aggregation's."""
        return step

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        replies = list(replies)
        current = read_array_record(cast(ArrayRecord, self.current_arrays))
        self.current_arrays = None  # a checkpoint need not store it
        step = {name: np.zeros_like(array) for name, array in current.items()}
        for coefficient, reply in zip(self.compute_coefficients(replies), replies, strict=True):
            for name, array in read_array_record(next(iter(reply.content.array_records.values()))).items():
                step[name] += np.multiply(array - current[name], coefficient, dtype=array.dtype)
        model = {name: np.asarray(current[name] + array) for name, array in self.apply_momentum(step).items()}
        metrics = self.train_metrics_aggr_fn([reply.content for reply in replies], self.weighted_by_key)
        return build_array_record(model), metrics


def get_link_values(replies: list[Message], key: str) -> Any:
    """Return an array of each reply's value of `key` in its `link` record."""
    return np.array([reply.content["link"][key] for reply in replies], float)
