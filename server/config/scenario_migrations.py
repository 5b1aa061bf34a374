"""Keeps the meaning of a scenario that a format-1 run stored."""

from math import inf
from pathlib import Path
from typing import Any


def is_format_1_scenario(tables: dict[str, Any], directory: Path) -> bool:
    """Return whether `tables` is the `scenario.toml` of a format-1 run. A run stores every key that it knows."""
    links = tables.get("links")
    is_stored = (
        (directory / "transfers.csv").exists() and isinstance(links, dict) and isinstance(links.get("v2v"), dict)
    )
    return is_stored and "noise_dbm" in tables["links"]["v2v"] and "handover" not in tables["links"]


def add_format_1_links(tables: dict[str, Any]) -> None:
    """Add the keys under which the radio is format 1's: no ceiling, a band for each V2V link, and no handover."""
    tables["links"] = {"max_bits_per_hz": inf, "handover": False} | tables["links"]
    tables["links"]["v2v"] = {"shared_band": False} | tables["links"]["v2v"]
