"""A scenario's tables from a preset, a file and overrides, in any letter case, before they are checked."""

import difflib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from ...client.services.registry import BUILT_IN_APPS, get_app_entry
from ...hierarchy.protocol.messages import AGGREGATOR_TIERS
from ...hierarchy.settings import TierSettings, TiersSettings
from ...sim.core.exceptions import InputError, format_unknown_name
from .toml_io import TomlTable, merge_tables, read_toml

PRESETS = {file.stem: file for file in sorted((Path(__file__).parent / "presets").glob("*.toml"))}
NAMES = ("app", "planner", "select", "staleness", "allocation", "time_unit", "length_unit")
"""Keys that hold a built-in, lower-case name, or a user's as module:attribute."""


def get_override_precedence(override: str) -> tuple[bool, bool]:
    """Return a sort key under which one tier's keys override `all`, and options follow their strategy."""
    key = override.partition("=")[0].strip().lower()
    return not key.startswith("tiers.all"), key.startswith("tiers.") and ".options" in key


def merge_layers(layers: list[TomlTable], cls: type[BaseModel]) -> TomlTable:
    """Return the preset that `layers` name, overridden by each layer in order. `cls` defines the keys."""
    layers = [_normalize_keys(layer, [*cls.model_fields, "preset"], "") for layer in layers]
    preset = str([layer.pop("preset") for layer in [{"preset": "corridor"}, *layers] if "preset" in layer][-1])
    if preset.lower() not in PRESETS:
        raise InputError(f"preset: {format_unknown_name('preset', preset, PRESETS)}")
    tables = read_toml(PRESETS[preset.lower()])
    tables = merge_layers([tables], cls) if "preset" in tables else _expand_tiers(tables, {})
    service_names = [name for layer in layers if isinstance(layer.get("services"), dict) for name in layer["services"]]
    if service_names:
        tables["services"] = {
            name: table for name, table in tables.get("services", {}).items() if name in service_names
        }
    for layer in layers:
        services = layer.pop("services", {})
        tables = merge_tables(tables, _expand_tiers(_normalize_table(layer, cls, ""), tables))
        if services != {}:
            tables["services"] = merge_tables(tables.get("services", {}), services)
    if isinstance(tables.get("services"), dict):
        tables["services"] = {
            name: _normalize_service(name, table, service_names) for name, table in tables["services"].items()
        }
    return tables


def _expand_tiers(layer: TomlTable, base: TomlTable) -> TomlTable:
    """Copy [tiers.all] to each tier. A tier that changes its strategy drops its options from `base`."""
    tiers = layer.get("tiers")
    if not isinstance(tiers, dict) or not all(isinstance(table, dict) for table in tiers.values()):
        return layer
    expanded = {}
    for tier in AGGREGATOR_TIERS:
        table, base_table = tiers.get(tier, {}), base.get("tiers", {}).get(tier, {})
        expanded[tier] = table if "strategy" in table else merge_tables(tiers.get("all", {}), table)
        if (
            "strategy" in expanded[tier]
            and "strategy" in base_table
            and expanded[tier]["strategy"] != base_table["strategy"]
        ):
            base_table.pop("options", None)
    return layer | {"tiers": expanded}


def _normalize_service(name: str, table: Any, service_names: list[str]) -> Any:
    if not isinstance(table, dict):
        return table
    app = next((str(value) for key, value in table.items() if key.lower() == "app"), None)
    if app is None and name.lower() not in BUILT_IN_APPS:
        for match in difflib.get_close_matches(name, {*service_names, *BUILT_IN_APPS} - {name}, n=1):
            raise InputError(f'services.{name}.app is missing; did you mean the service "{match}"?')
        choices = ", ".join(f'"{choice}"' for choice in BUILT_IN_APPS)
        raise InputError(f'services.{name}.app is missing; it is {choices} or "module:attribute"')
    if ":" not in (app := app or name) and app.lower() not in BUILT_IN_APPS:
        raise InputError(
            f"services.{name}.app: {format_unknown_name('app', app, [*BUILT_IN_APPS, 'module:attribute'])}"
        )
    return {"app": app.lower()} | _normalize_table(
        table, get_app_entry(app.lower()).load_settings_class(), f"services.{name}."
    )


def _normalize_keys(table: TomlTable, known: Sequence[str], prefix: str) -> TomlTable:
    """Return `table` with each key spelled as in `known`. `prefix` is the table's path in error messages."""
    normalized: TomlTable = {}
    for key, value in table.items():
        if (standard_key := key.lower().replace("-", "_")) not in known:
            raise InputError(f"{prefix}{key}: {format_unknown_name('key', key, known)}")
        if standard_key in normalized:
            raise InputError(f"{prefix}{key} is given twice")
        normalized[standard_key] = value
    return normalized


def _normalize_table(table: TomlTable, cls: type[BaseModel], prefix: str) -> TomlTable:
    """Return `table` with the keys of `cls` and the built-in names in their standard spelling, recursively."""
    annotations: dict[str, Any] = {key: field.annotation for key, field in cls.model_fields.items()}
    annotations |= {"all": TierSettings} if cls is TiersSettings else {}
    table = _normalize_keys(table, list(annotations), prefix)
    for key, value in table.items():
        if isinstance(value, dict) and isinstance(annotations[key], type) and issubclass(annotations[key], BaseModel):
            table[key] = _normalize_table(value, annotations[key], f"{prefix}{key}.")
        elif isinstance(value, str) and get_origin(annotations[key]) is Literal:
            table[key] = next((choice for choice in get_args(annotations[key]) if choice == value.lower()), value)
        elif isinstance(value, str) and key in NAMES and ":" not in value:
            table[key] = value.lower()
    return table
