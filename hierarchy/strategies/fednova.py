"""FedNova (Wang et al., 2020), as in NIID-Bench's `experiments.py`."""

from collections.abc import Iterable

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid

from .base import LinearStrategy

REQUEST_KEY = "report-normalizer"
NORMALIZER_KEY = "normalizer"


class FedNova(LinearStrategy):
    """Steps by `sum(p a) sum(p (y - x) / a)`, for each child's share p of the samples and its metric `normalizer` a.

    An aggregator reports `sum(p a)` as its own normalizer, so tiers of FedNova equal one flat FedNova.
    """

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        config[REQUEST_KEY] = True
        return super().configure_train(server_round, arrays, config, grid)

    def compute_coefficients(self, replies: list[Message]) -> list[float]:
        metrics = [next(iter(reply.content.metric_records.values())) for reply in replies]
        normalizers = np.array([record.get(NORMALIZER_KEY, 0) for record in metrics], float)
        if not (normalizers > 0).all():
            raise ValueError(f'every reply needs a positive metric "{NORMALIZER_KEY}": for plain SGD, its local steps')
        shares = np.array([record[self.weighted_by_key] for record in metrics], float)
        shares /= shares.sum()
        return (shares @ normalizers * shares / normalizers).tolist()
