"""A model as one flat row on the trainer's device."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from ...sim.core.arrays import Model
from ...sim.core.device_model import DeviceModel
from ..training import Layout


class RowModel(DeviceModel):
    def __init__(self, layout: Layout, row: Tensor) -> None:
        self.layout = layout
        self.row = row
        self.size_bytes = layout.size_bytes
        self.is_on_accelerator = row.is_cuda

    def to_host(self) -> Model:
        return self.layout.to_arrays(self.row)

    def compute_weighted_mean(self, models: Sequence[Self], weights: Sequence[float]) -> Self:
        """Round as the host's mean does, so that a resumed run, whose updates are on the host, stays bit-equal."""
        if len(models) == 1:
            return models[0]
        total_weight = sum(weights)
        factors = [weight / total_weight for weight in weights]
        rows = [model.row for model in models]
        mean = _sum_scaled(rows, factors)
        for columns in self.layout.integer_columns:
            mean[columns] = _sum_scaled([row[columns].double() for row in rows], factors).round_()
        # An entry that is equal in all models, such as a frozen one, stays exactly as it is.
        entries = self.layout.entries
        for row in rows[1:]:
            if entries:
                differences = (row != rows[0]).to(row.dtype)
                counts = torch._foreach_norm([differences[entry.columns] for entry in entries], 1)
                entries = [
                    entry for entry, count in zip(entries, torch.stack(counts).tolist(), strict=True) if not count
                ]
        for entry in entries:
            mean[entry.columns] = rows[0][entry.columns]
        return type(self)(self.layout, mean)


def _sum_scaled(rows: list[Tensor], factors: list[float]) -> Tensor:
    """Round each product before adding it, which `add_` with `alpha` would not."""
    total = rows[0] * factors[0]
    product = torch.empty_like(total)
    for row, factor in zip(rows[1:], factors[1:], strict=True):
        total += torch.mul(row, factor, out=product)
    return total
