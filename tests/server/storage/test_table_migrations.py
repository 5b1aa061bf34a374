import csv
import io
from collections import Counter
from pathlib import Path

import pytest

from motorcade.server.storage.table_migrations import UPGRADED_COLUMNS, encode_upgraded_table, upgrade_table

STORED = Path(__file__).parents[2] / "stored" / "format-1"


def read_stored(table):
    return list(csv.DictReader((STORED / f"{table}.csv").read_text().splitlines()))


def test_derived_updates_agree_with_the_counts_of_each_round():
    updates = list(upgrade_table("updates", read_stored))
    asked = Counter((row["round"], row["service"]) for row in updates)
    delivered = Counter((row["round"], row["service"]) for row in updates if row["outcome"] == "delivered")
    for row in read_stored("rounds"):
        key = row["round"], row["service"]
        assert (asked[key], delivered[key]) == (int(row["asked"]), int(row["delivered"]))
    [lost] = [row for row in updates if row["outcome"] != "delivered"]
    assert [lost[column] for column in ("vehicle", "outcome", "last_tier", "aggregator")] == [
        "v3",
        "left",
        "vehicle",
        "",
    ]
    assert [updates[0][column] for column in ("vehicle", "aggregator", "last_tier", "start_s")] == [
        "v0",
        "v7",
        "hap",
        "",
    ]


def test_transfers_gain_a_direction_and_positions_a_time():
    for stored, row in zip(read_stored("transfers"), upgrade_table("transfers", read_stored), strict=True):
        changes = {"direction": "down", "target_tier": ""} if stored["target"] == "*" else {"direction": "up"}
        assert row == stored | changes | {"start_s": "", "end_s": "", "version": ""}
    times = {(row["round"], row["time_s"]) for row in upgrade_table("positions", read_stored)}
    assert times == {("1", "0.0"), ("2", "9.773073249929789")}


def test_an_update_is_lost_at_the_first_lost_hop_of_its_route():
    hop_columns = ("service", "source_tier", "source", "target_tier", "target", "outcome")
    hops = [
        ("s", "vehicle", "a", "cluster", "h", "left"),
        ("s", "vehicle", "b", "cluster", "h", "delivered"),
        ("s", "vehicle", "b", "cluster", "h", "out-of-range"),  # in a later inner round
        ("s", "cluster", "h", "rsu", "r", "refused"),
        ("s", "cluster", "h", "vehicle", "*", "delivered"),
        ("s", "cluster", "g", "rsu", "r", "delivered"),
        ("other", "rsu", "r", "hap", "hap", "failed"),
    ]
    common = {"round": "1", "service": "s", "reason": "", "samples": "", "loss": "", "work_j": ""}
    tables = {
        "transfers": [common | dict(zip(hop_columns, hop, strict=True)) for hop in hops],
        "vehicles": [common | {"vehicle": name, "trained": "1", "heard": "0"} for name in "abhg"],
        "rounds": [common | {"asked": "5"}],
    }
    assert [(row["vehicle"], row["outcome"], row["last_tier"]) for row in upgrade_table("updates", tables.get)] == [
        ("a", "left", "vehicle"),
        ("b", "refused", "cluster"),
        ("h", "refused", "cluster"),
        ("g", "out-of-range", "rsu"),
        ("", "failed", ""),
    ]


@pytest.mark.parametrize("table", UPGRADED_COLUMNS)
def test_an_interrupted_rewrite_can_be_repeated(table):
    def read_upgraded(name):
        if name not in UPGRADED_COLUMNS:
            return read_stored(name)
        return csv.DictReader(io.StringIO(encode_upgraded_table(name, read_stored, 2).decode()))

    content = encode_upgraded_table(table, read_stored, 1)
    assert encode_upgraded_table(table, read_upgraded, 1) == content
    assert b"\n1," in content and b"\n2," not in content and b"'-" not in content
