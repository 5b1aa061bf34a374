"""TOML tables: from files and from `KEY=VALUE`; merged, flattened and written in one line."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...sim.core.exceptions import InputError

TomlTable = dict[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]
"""`KEY=VALUE` strings, or values by dotted key."""
MAX_BYTES = 4 * 2**20
MAX_DEPTH = 16
TOKEN_PATTERN = r"""(?<![^\s,=\[{])(?:"(?:\\.|[^"\\])*"|'[^']*')|[\[\]{}]"""
"""Matches a bracket, or a whole string so that the brackets inside it are skipped."""


def read_toml(path: Path) -> TomlTable:
    """Parse the file `path`. Raise `InputError` if it is unreadable, invalid, too large or too deeply nested."""
    try:
        with path.open("rb") as file:
            if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise InputError(f"{path}: the file is larger than the limit of {MAX_BYTES >> 20} MB")
        return _parse_toml(text := data.decode("utf-8-sig"), str(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: the file is not UTF-8 text; save it with that encoding") from None
    except tomllib.TOMLDecodeError as error:
        line_match = re.search(r"line (\d+)", str(error))
        line = text.rstrip().split("\n")[int(line_match[1]) - 1 :][:1] if line_match else text.rstrip().split("\n")[-1:]
        raise InputError(
            f"{path}: not TOML: {error}: {''.join(line).strip()!r:.80}{_format_syntax_hint(''.join(line))}"
        ) from None


def parse_override(text: str) -> TomlTable:
    """Return `KEY=VALUE` as a nested table. The value is TOML, or else a bare string."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not all(key.split(".")) or key.count(".") >= MAX_DEPTH:
        raise InputError(f'"{text:.80}" is not KEY=VALUE, such as road.vehicles=200')
    try:
        table = _parse_toml(f"value = {value}", key)
        nested: Any = table["value"] if len(table) == 1 else value
    except tomllib.TOMLDecodeError:
        nested = {"true": True, "false": False}.get(value.lower(), value)
    for part in reversed(key.split(".")):
        nested = {part: nested}
    return nested


def format_overrides(overrides: Overrides) -> list[str]:
    """Return `overrides` as `KEY=VALUE` strings."""
    if isinstance(overrides, Mapping):
        return [f"{key}={format_inline(value)}" for key, value in overrides.items()]
    return [overrides] if isinstance(overrides, str) else list(overrides)


def split_top_level(text: str, separator: str, where: str) -> list[str]:
    """Split `text` at each match of the regex `separator` outside lists, tables and strings.

    Empty parts are dropped. `where` names the option or key in error messages.
    """
    depth = 0
    boundaries = [0]
    for token in re.finditer(f"{TOKEN_PATTERN}|(?P<separator>{separator})", text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token["separator"] and not depth:
            boundaries += token.span()
    if depth:
        raise InputError(f'{where}: the brackets of "{text:.80}" do not match')
    parts = (
        text[start:end].strip() for start, end in zip(boundaries[::2], [*boundaries[1::2], len(text)], strict=True)
    )
    return list(filter(None, parts))


def format_inline(value: Any) -> str:
    """Return `value` as one line of TOML."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{format_inline(key)} = {format_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_inline, value))}]"
    if isinstance(value, float):
        return repr(value)  # inf, where JSON has Infinity
    return json.dumps(value, ensure_ascii=False, default=str)


def merge_tables(base: Any, override: Any) -> Any:
    """Return `base` recursively updated with `override`. Values that are not tables are replaced."""
    if not isinstance(base, dict) or not isinstance(override, dict):
        return override
    return base | {key: merge_tables(base.get(key), value) for key, value in override.items()}


def flatten_table(table: TomlTable, prefix: str = "") -> TomlTable:
    """Return the leaves of `table` by dotted key, each key preceded by `prefix`."""
    flat: TomlTable = {}
    for key, value in table.items():
        flat |= flatten_table(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


def _parse_toml(text: str, where: str) -> TomlTable:
    depth_error = InputError(f"{where}: the TOML nests deeper than the limit of {MAX_DEPTH}")
    if re.search(rf"(?m)^[ \t\[]*+(?:[\w\"' -]++\.){{{MAX_DEPTH}}}", text):  # tomllib is quadratic in these
        raise depth_error
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise depth_error from None
    level: list[Any] = [table]
    for _ in range(MAX_DEPTH):
        children = (container.values() if isinstance(container, dict) else container for container in level)
        level = [value for values in children for value in values if isinstance(value, dict | list)]
    if level:
        raise depth_error
    return table


def _format_syntax_hint(line: str) -> str:
    for pattern, hint in (
        (r"=\s*-?\d+,\d", "write decimals with a point"),
        (r"=\s*\"[^\"]*\\", "put a path with backslashes in single quotes"),
        (r"=\s*(True|False|TRUE|FALSE)\b", "write true and false in lower case"),
        (r"=\s*[A-Za-z.“‘/]", "put text in straight quotes"),  # noqa: RUF001
        (r"^[^=\[]*$", "start a title or a remark with #, and write a setting as key = value"),
    ):
        if re.search(pattern, line):
            return f"; {hint}"
    return ""
