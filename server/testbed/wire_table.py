"""`wire.csv`: the real duration of each simulated transfer."""

import os
from pathlib import Path

from ...hierarchy.protocol.operations import TransferOperation
from ...hierarchy.transport.node_pb2 import Receipt
from ..storage.export import encode_csv

WIRE_FILE = "wire.csv"
WIRE_COLUMNS = (
    "round", "service", "step", "direction", "source", "target",
    "bytes", "simulated_s", "paced_s", "measured_s", "outcome",
)  # fmt: skip


class WireTable:
    def __init__(self, output_directory: Path, time_scale: float) -> None:
        self._path = output_directory / WIRE_FILE
        self._time_scale = time_scale
        self.size_bytes = 0
        """Of the file's part that belongs to the run. What follows was written after the last checkpoint."""

    def restore(self, size_bytes: int | None) -> None:
        """Continue after the last complete row within `size_bytes`, which a checkpoint of another engine lacks."""
        if self._path.exists():
            self.size_bytes = self._path.read_bytes()[:size_bytes].rfind(b"\n") + 1

    def append_rows(self, transfers: list[tuple[TransferOperation, Receipt]]) -> None:
        """Write a row for each of `transfers` that has a label and did not fail."""
        rows: list[tuple[object, ...]] = [] if self.size_bytes else [WIRE_COLUMNS]
        for operation, receipt in transfers:
            if operation.label and not receipt.error:
                seconds = operation.seconds, operation.seconds * self._time_scale, receipt.measured_s
                outcome = "delivered" if operation.fraction == 1 else "cut"
                rows.append((*operation.label, receipt.body_bytes, *seconds, outcome))
        with self._path.open("ab") as file:
            os.truncate(self._path, self.size_bytes)
            self.size_bytes += file.write(encode_csv(rows))
