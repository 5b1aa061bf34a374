"""SCAFFOLD (Karimireddy et al., 2020, option II), as in FL-bench's `scaffold.py`."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid

from ...sim.core.arrays import Model
from ..protocol.flower_compat import build_array_record, read_array_record
from .base import get_link_values
from .fedbuff import FedBuff

CONTROL_RECORD = "control"
CONTROL_DELTA_RECORD = "sum:control"


class Scaffold(FedBuff):
    """Adds `server_learning_rate` times the vehicles' mean step to x, and `sum(c_i' - c_i) / learners` to c.

    Only the root has a control variate c. Lower tiers pass it down and sum the differences, so a difference enters c
    exactly if its update reaches the root.
    """

    def __init__(self, server_learning_rate: float = 1.0, fraction_train: float = 1.0) -> None:
        super().__init__(server_learning_rate, fraction_train=fraction_train)
        self.is_root = True
        self.control: Model = {}
        """Empty for zeros, until the first replies name the trainable arrays."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_train(server_round, arrays, config, grid))
        if self.is_root:
            control = build_array_record(self.control)
            for message in messages:
                message.content[CONTROL_RECORD] = control
        return messages

    def aggregate_records(self, replies: list[Message], unreported: dict[str, Any]) -> dict[str, ArrayRecord]:
        """Return the sum of the children's differences for the parent; at the root, add it to c."""
        total: Model = {}
        for reply in replies:
            if record := reply.content.array_records.get(CONTROL_DELTA_RECORD):
                total |= {name: total.get(name, 0) + array for name, array in read_array_record(record).items()}
            elif self.is_root:
                raise ValueError(f'every reply needs the ArrayRecord "{CONTROL_DELTA_RECORD}", as `torch` sends it')
        if not self.is_root:
            return {CONTROL_DELTA_RECORD: build_array_record(total)} if total else {}
        learner_count = float(get_link_values(replies, "learners")[0])
        for name, array in total.items():
            self.control[name] = np.asarray(self.control.get(name, 0) + array / learner_count)
        return {}
