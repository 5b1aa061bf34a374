"""The scenario's keys with their descriptions, from the settings classes: as a TOML file and as a manual page."""

import textwrap
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from ...client.services.settings import ClassifySettings, ExternalSettings, TorchSettings
from .scenario import Scenario
from .toml_io import format_inline

Key = tuple[str, Any, str]
"""A key's name, value and description."""


def format_commented_toml(scenario: Scenario) -> str:
    """Return `scenario` as TOML, with each description as a comment at its first occurrence."""
    lines: list[str] = []
    seen_descriptions: set[str] = set()

    def format_comment(description: str) -> list[str]:
        is_new = description not in seen_descriptions
        seen_descriptions.add(description)
        return textwrap.wrap(description, 110, initial_indent="# ", subsequent_indent="# ") if is_new else []

    for table, table_description, keys in _walk_tables(scenario, "", ""):
        lines += ["", *format_comment(table_description), f"[{table}]"] if table else []
        for key, value, description in keys:
            lines += [
                *format_comment(description),
                f"# {key} =" if value is None else f"{key} = {_format_value(value)}",
            ]
    return "\n".join(lines) + "\n"


def format_key_reference() -> str:
    """Return the Markdown reference of all keys. TOML tables with the same keys share a table, one column each."""
    services = {
        "classify": ClassifySettings(),
        "torch": TorchSettings(model="module:function"),
        "NAME": ExternalSettings(app="module:attribute", model="module:function"),
    }
    scenario = Scenario.load()
    groups: dict[tuple[str, ...], list[tuple[str, str, list[Key]]]] = {}
    for table in _walk_tables(scenario.model_copy(update={"services": scenario.services | services}), "", ""):
        groups.setdefault(tuple(key for key, _, _ in table[2]), []).append(table)
    lines = []
    for group in groups.values():
        names = [table for table, _, _ in group]
        headers = [name.rpartition(".")[2] for name in names] if len(group) > 1 else ["default"]
        lines += ["", "## " + (", ".join(f"`[{name}]`" for name in names) if names[0] else "Top level"), ""]
        lines += [group[0][1], ""] if group[0][1] and len(group) == 1 else []
        lines += [f"| key | {' | '.join(headers)} | meaning |", "| --- " * (len(headers) + 2) + "|"]
        for row_keys in zip(*(keys for _, _, keys in group), strict=True):
            values = " | ".join("" if value is None else f"`{_format_value(value)}`" for _, value, _ in row_keys)
            lines.append(f"| `{row_keys[0][0]}` | {values} | {row_keys[0][2]} |")
    return "\n".join(lines) + "\n"


def _walk_tables(settings: BaseModel, table: str, table_description: str) -> Iterator[tuple[str, str, list[Key]]]:
    keys: list[Key] = []
    subtables: list[tuple[BaseModel, str, str]] = []
    for key, field in type(settings).model_fields.items():
        value = getattr(settings, key)
        name = f"{table}.{key}".lstrip(".")
        description = " ".join((field.description or "").split())
        if get_origin(field.annotation) is Literal and f'"{value}"' not in description:
            description += f" One of {', '.join(map(_format_value, get_args(field.annotation)))}."
        if name == "tiers" and all(tier == value.hap for _, tier in value):
            subtables.append((value.hap, "tiers.all", description))
        elif name == "services":
            subtables += [(subtable, f"services.{service}", description) for service, subtable in value.items()]
        elif isinstance(value, BaseModel):
            subtables.append((value, name, description))
        else:
            keys.append((key, None if name == "modules" else value, description))
    if keys:
        yield table, table_description, keys
    for subtable in subtables:
        yield from _walk_tables(*subtable)


def _format_value(value: Any) -> str:
    """Format `value` as TOML, with large floats in exponent notation (2e+09)."""
    use_exponent = isinstance(value, float) and value >= 1e6 and float(f"{value:g}") == value
    return f"{value:g}" if use_exponent else format_inline(value)
