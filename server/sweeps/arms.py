"""The arms of a sweep: each scenario, with each combination of the varied keys."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any
from zlib import crc32

from ...sim.core.exceptions import InputError
from ..config.scenario import Scenario
from ..config.toml_io import flatten_table, format_inline, parse_override, split_top_level

ScenarioSource = Scenario | str | Path | None
MAX_ARMS = 1000


@dataclass(frozen=True)
class Arm:
    name: str
    directory_name: str
    """Independent of the other arms and of the order of the keys."""
    settings: dict[str, Any]
    """The values that distinguish this arm from the others."""
    scenario: Scenario


def parse_vary(texts: Iterable[str]) -> dict[str, list[str]]:
    """Return the values of each `KEY=A,B` in `texts` by key, split at commas outside lists, tables and strings."""
    vary: dict[str, list[str]] = {}
    for text in texts:
        key, equals, values_text = (part.strip() for part in text.partition("="))
        if not key or not equals:
            raise InputError(f'--vary: "{text:.80}" is not KEY=A,B, such as road.vehicles=100,200')
        if key in vary:
            raise InputError(f"--vary: {key} is given twice")
        vary[key] = split_top_level(values_text, ",", "--vary")
    return vary


def build_arms(
    sources: Sequence[ScenarioSource] | Mapping[str, ScenarioSource],
    vary: Mapping[str, Iterable[Any]],
    overrides: Sequence[str],
) -> list[Arm]:
    """Return an arm for each scenario in `sources` and each combination of the values in `vary`.

    `vary` maps dotted keys to values. `overrides` are `KEY=VALUE` strings, applied to every arm before `vary`.
    """
    sources_by_name = sources if isinstance(sources, Mapping) else _name_sources(sources)
    values = {key: [value if isinstance(value, str) else format_inline(value) for value in vary[key]] for key in vary}
    normalized_keys = [key.lower().replace("-", "_") for key in values]
    for key, normalized_key in zip(values, normalized_keys, strict=True):
        if normalized_key == "seed":
            raise InputError("--vary: every arm runs the same seeds; use --seeds N, and --set seed=FIRST")
        if normalized_keys.count(normalized_key) > 1:
            raise InputError(f"--vary: {key} is given twice")
        if not values[key] or isinstance(vary[key], str):
            raise InputError(f"--vary: {key} needs a list of values")
    if not 0 < (arm_count := len(sources_by_name) * math.prod(map(len, values.values()))) <= MAX_ARMS:
        raise InputError(f"the sweep has {arm_count:,} arms, but the allowed range is 1 to {MAX_ARMS:,}")
    arms: dict[str, Arm] = {}
    for (title, source), combination in product(sources_by_name.items(), product(*values.values())):
        value_texts = dict(zip(values, combination, strict=True))
        changes = [f"{key}={text}" for key, text in value_texts.items()]
        settings = {"scenario": title} if len(sources_by_name) > 1 else {}
        name_parts = [title] * (len(sources_by_name) > 1 or not value_texts)
        name = ", ".join(name_parts + [f"{_abbreviate_key(key, values)}={text}" for key, text in value_texts.items()])
        try:
            arm_overrides = [*overrides, *changes]
            scenario = (
                source.changed(*arm_overrides) if isinstance(source, Scenario) else Scenario.load(source, arm_overrides)
            )
        except InputError as error:
            raise InputError(f'arm "{name}": {error}') from None
        if scenario.mobility.trace and not any(key.startswith("mobility") for key in normalized_keys):
            for key in (key for key in normalized_keys if key.partition(".")[0] == "road"):
                raise InputError(f'--vary: {key} has no effect on arm "{name}", whose trace replaces the road')
        settings |= {key: _parse_cell(text) for key, text in value_texts.items()}
        directory_name = _sanitize_file_name(",".join([title, *sorted(changes)]))
        if directory_name.lower() in arms:
            raise InputError(f'arm "{name}" is given twice')
        arms[directory_name.lower()] = Arm(
            name=name, directory_name=directory_name, settings=settings, scenario=scenario
        )
    return list(arms.values())


def _name_sources(sources: Sequence[ScenarioSource]) -> dict[str, ScenarioSource]:
    """Name each scenario by its file's stem, or by its directory if two files have the same stem."""
    paths = [Path("scenario" if isinstance(source, Scenario) else source or "corridor") for source in sources]
    stems = [path.stem for path in paths]
    names = [path.stem if stems.count(path.stem) == 1 else path.resolve().parent.name for path in paths]
    for name, path in zip(names, paths, strict=True):
        if names.count(name) > 1:
            raise InputError(f"{path}: two scenarios have this name, and each arm needs its own")
    return dict(zip(names, sources, strict=True))


def _abbreviate_key(key: str, keys: Iterable[str]) -> str:
    leaf = key.rpartition(".")[2]
    return leaf if sum(other_key.rpartition(".")[2] == leaf for other_key in keys) == 1 else key


def _parse_cell(text: str) -> Any:
    """Return a number, boolean or string as its parsed value, and a list or table as `text`."""
    value = flatten_table(parse_override(f"value={text}")).get("value")
    return value if isinstance(value, int | float | str) else text


def _sanitize_file_name(text: str) -> str:
    sanitized = re.sub(r"[^A-Za-z0-9_.,=+-]+", "_", text)[:80].strip(".")
    return sanitized if sanitized == text and sanitized else f"{sanitized}-{crc32(text.encode(errors='replace')):08x}"
