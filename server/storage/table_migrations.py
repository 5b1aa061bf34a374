"""Upgrades the tables of a format-1 run directory to format 2, in memory.

A cell is the stored text, so numbers keep their digits. Cells that format 1 did not record are empty.
"""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

Cells = dict[str, str]
"""One row, by column."""
RowSource = Callable[[str], Iterable[Cells]]
"""Returns the stored rows of the table with this name."""
Uplinks = dict[tuple[str, str], Cells]
"""A row of `transfers.csv`, by the sender's tier and name."""

UPGRADED_COLUMNS = {
    "transfers": (
        "round", "service", "source", "target", "source_tier", "target_tier", "bytes", "rate_bps", "seconds", "joules",
        "outcome", "reason", "step", "direction", "start_s", "end_s", "version",
    ),
    "positions": ("round", "vehicle", "x_m", "y_m", "head", "time_s"),
    "updates": (
        "round", "service", "vehicle", "base_version", "start_s", "trained_s", "delivered_s", "aggregator", "handovers",
        "staleness", "outcome", "download_s", "step", "samples", "loss", "work_j", "last_tier", "reason",
    ),
}  # fmt: skip
"""Format 2's columns of the tables that differ from format 1. `updates.csv` is absent from format 1."""


def upgrade_table(table: str, read_rows: RowSource) -> Iterator[Cells]:
    """Yield the format-2 rows of `table`, a key of `UPGRADED_COLUMNS`.

    `read_rows` may return tables that are already upgraded, so an interrupted rewrite can be repeated.
    """
    upgrade = {"transfers": _upgrade_transfers, "positions": _upgrade_positions, "updates": _derive_updates}[table]
    for row in upgrade(read_rows):
        yield {column: row.get(column, "") for column in UPGRADED_COLUMNS[table]}


def encode_upgraded_table(table: str, read_rows: RowSource, round_count: int) -> bytes:
    """Return the format-2 file of `table`, with the rows of the first `round_count` rounds."""
    text = io.StringIO()
    writer = csv.DictWriter(text, UPGRADED_COLUMNS[table])
    writer.writeheader()
    writer.writerows(row for row in upgrade_table(table, read_rows) if int(row["round"]) <= round_count)
    return text.getvalue().encode()


def _upgrade_transfers(read_rows: RowSource) -> Iterator[Cells]:
    """Format 1's only download is a broadcast. Its target tier identifies it, as a trace may name a vehicle `*`."""
    for row in read_rows("transfers"):
        if "direction" in row:
            yield row
        elif row["target_tier"] == "vehicle":
            yield row | {"direction": "down", "target_tier": ""}
        else:
            yield row | {"direction": "up"}


def _upgrade_positions(read_rows: RowSource) -> Iterator[Cells]:
    """Format 1 stores positions at each round's start, which is the end of the round before it."""
    starts_s = {"1": "0.0"} | {str(int(row["round"]) + 1): row["simulated_s"] for row in read_rows("rounds")}
    for row in read_rows("positions"):
        yield row | {"time_s": starts_s.get(row["round"], "")}


def _derive_updates(read_rows: RowSource) -> Iterator[Cells]:
    """Yield one row for each update that `rounds.csv` counts as `asked`. Format 1 merges a vehicle's inner rounds."""
    uplinks: dict[tuple[str, str], Uplinks] = defaultdict(dict)
    for row in _upgrade_transfers(read_rows):
        round_uplinks, sender = uplinks[row["round"], row["service"]], (row["source_tier"], row["source"])
        # In format 1, a delivery in one inner round counts for all of them.
        if row["direction"] == "up" and round_uplinks.get(sender, {}).get("outcome") != "delivered":
            round_uplinks[sender] = {column: row[column] for column in ("target_tier", "target", "outcome", "reason")}
    updates: dict[tuple[str, str], list[Cells]] = defaultdict(list)
    for row in read_rows("vehicles"):
        key = row["round"], row["service"]
        if row["trained"] == "1" or ("vehicle", row["vehicle"]) in uplinks[key]:
            update = {column: row[column] for column in ("round", "service", "vehicle", "samples", "loss", "work_j")}
            updates[key].append(update | _trace_update(row["vehicle"], row["heard"] == "1", uplinks[key]))
    for row in read_rows("rounds"):
        yield from (recorded := updates[row["round"], row["service"]])
        # When an aggregator's host failed, format 1 recorded nothing about the vehicles below it.
        for _ in range(int(row["asked"]) - len(recorded)):
            yield {"round": row["round"], "service": row["service"], "outcome": "failed"}


def _trace_update(vehicle: str, is_delivered: bool, uplinks: Uplinks) -> Cells:
    """Follow the update of `vehicle` up to the root or its first lost hop, and return the cells that this gives."""
    tier, name = ("vehicle" if ("vehicle", vehicle) in uplinks else "cluster"), vehicle
    aggregator = vehicle if tier == "cluster" else ""
    outcome, reason = "out-of-range", "its aggregator had no route to the root"
    for _ in uplinks:
        if (hop := uplinks.get((tier, name))) is None:
            break
        if hop["outcome"] != "delivered":
            outcome, reason = hop["outcome"], hop["reason"]
            break
        tier, name = hop["target_tier"], hop["target"]
        aggregator = aggregator or name
    if is_delivered:
        outcome, reason = "delivered", ""
    return {"aggregator": aggregator, "outcome": outcome, "last_tier": tier, "reason": reason}
