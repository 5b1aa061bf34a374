"""The scenario: every setting of a run, from a preset, a file and the command line, in that order."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import or_
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import tomli_w
from pydantic import Discriminator, Field, Tag, ValidationError, field_validator, model_validator

from ...client.offloading.settings import OffloadingSettings
from ...client.services.registry import BUILT_IN_APPS, EXTERNAL_APP, get_app_entry
from ...client.services.settings import ExternalSettings
from ...hierarchy.settings import RoutingSettings, TiersSettings
from ...sim.core.exceptions import InputError, format_unknown_name
from ...sim.world import MAX_ROUNDS, WorldSettings
from .merge import PRESETS, get_override_precedence, merge_layers
from .relocation import SCENARIO_FILE, relocate_inputs
from .scenario_migrations import add_format_1_links, is_format_1_scenario
from .toml_io import Overrides, TomlTable, flatten_table, format_overrides, merge_tables, parse_override, read_toml


def _get_settings_tag(service: Any) -> str:
    app = service.get("app") if isinstance(service, dict) else getattr(service, "app", None)
    return get_app_entry(str(app)).app_path


if TYPE_CHECKING:
    Service = Any
else:
    _TAGGED_SETTINGS = [
        Annotated[entry.load_settings_class(), Tag(entry.app_path)] for entry in (*BUILT_IN_APPS.values(), EXTERNAL_APP)
    ]
    Service = Annotated[reduce(or_, _TAGGED_SETTINGS), Discriminator(_get_settings_tag)]


class Scenario(WorldSettings):
    """`Scenario(rounds=5, road={"vehicles": 50})` names only what differs from the default, as a file does."""

    memory_budget_bytes: float = Field(1e9, ge=0, le=1e15)
    """The memory for models, updates and vehicles' state; the rest goes to a temporary file. It changes no result."""
    routing: RoutingSettings = RoutingSettings()
    """How updates are routed to the root."""
    tiers: TiersSettings = TiersSettings()
    """How each tier aggregates: cluster, rsu, uav, cloud and hap. [tiers.all] sets those that name no strategy."""
    services: dict[str, Service] = Field({"offloading": OffloadingSettings()}, min_length=1, max_length=64)
    """What vehicles learn. A file that names a service replaces the default one."""

    @classmethod
    def load(cls, source: str | Path | None = None, overrides: Overrides = ()) -> Self:
        """Load a TOML file or a preset by name, and apply `overrides`: `KEY=VALUE` strings, or values by key."""
        overrides = format_overrides(overrides)
        # Path's own tests raise for an unreadable directory, or too long a name.
        if source is None or (str(source).lower() in PRESETS and not os.path.isfile(source)):  # noqa: PTH113
            return cls._build({"preset": str(source or "corridor")}, overrides, Path(), "")
        if not os.path.exists(source) and not Path(source).suffix:  # noqa: PTH110
            if os.path.isfile(f"{source}.toml"):  # noqa: PTH113
                raise InputError(f'{source}: no such file or preset; did you mean "{source}.toml"?')
            raise InputError(f"{source}: no such file, and {format_unknown_name('preset', str(source), PRESETS)}")
        tables = read_toml(Path(source))
        if Path(source).name == SCENARIO_FILE:
            relocate_inputs(tables, Path(source).parent)
            if is_format_1_scenario(tables, Path(source).parent):
                add_format_1_links(tables)
        return cls._build(tables, overrides, Path(source).parent, f"{source}: ")

    def changed(self, *overrides: str | Mapping[str, Any]) -> Self:
        """Return a copy with `overrides`, each a `KEY=VALUE` string or a dictionary of values by key."""
        texts = [text for override in overrides for text in format_overrides(override)]
        return self._build(self.model_dump(exclude_none=True), texts, Path(), "")

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(exclude_none=True))

    def find_differences(self, other: "Scenario") -> Iterator[tuple[str, Any, Any]]:
        """Return each key whose values differ, with its value here and in `other`."""
        values, other_values = flatten_table(self.model_dump()), flatten_table(other.model_dump())
        return (
            (key, values.get(key), other_values.get(key))
            for key in values | other_values
            if values.get(key) != other_values.get(key)
        )

    @classmethod
    def _build(cls, file: TomlTable, overrides: Sequence[str], directory: Path, error_prefix: str) -> Self:
        override_layers = [parse_override(override) for override in sorted(overrides, key=get_override_precedence)]
        leaves = [
            (key.rpartition(".")[2].lower(), value)
            for layer in override_layers
            for key, value in flatten_table(layer).items()
        ]
        keys = [key.lower() for layer in override_layers for key in flatten_table(layer)]
        try:
            tables = merge_layers([file, *override_layers], cls)
            tables.setdefault("modules", ".")
            scenario = cls.model_validate(tables, context={"folder": directory, "typed": leaves})
        except (ValidationError, InputError) as error:
            message = _format_validation_error(error.errors()[0]) if isinstance(error, ValidationError) else str(error)
            overridden = any(message.lower().startswith(f"{key}:") for key in keys)
            raise InputError(message if overridden else error_prefix + message) from None
        return scenario._add_run_config()

    def _add_run_config(self) -> Self:
        """Flower reads an app's run config from its pyproject.toml."""
        external = {name: service for name, service in self.services.items() if isinstance(service, ExternalSettings)}
        if not external or not (project := Path(self.modules) / "pyproject.toml").is_file():
            return self
        config = flatten_table(read_toml(project).get("tool", {}).get("flwr", {}).get("app", {}).get("config", {}))
        config.pop("num-server-rounds", None)  # the scenario's `rounds` replaces it
        for name, service in external.items():
            external[name] = service.model_copy(update={"run_config": config | service.run_config})
        return self.model_copy(update={"services": self.services | external})

    @model_validator(mode="before")
    @classmethod
    def _fill_defaults(cls, tables: Any) -> Any:
        """A tier of sites has defaults of its own, which a table that names a few keys must keep."""
        if not isinstance(tables, dict):
            return tables
        tables = merge_layers([tables], cls)
        if tables.get("duration_s") is not None:
            tables.setdefault("rounds", MAX_ROUNDS)
        return merge_tables({"sites": cls.model_fields["sites"].default.model_dump()}, tables)

    @field_validator("services")
    @classmethod
    def _check_service_names(cls, services: dict[str, Any]) -> dict[str, Any]:
        for name in services:
            if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
                raise ValueError(f'"{name}" must be up to 64 letters, digits, - and _, since it names a file')
        if len({name.lower() for name in services}) < len(services):
            raise ValueError("two names differ only in letter case")
        return services


def _format_validation_error(error: Mapping[str, Any]) -> str:
    location = [str(part) for part in error["loc"]]
    key = ".".join(location[:2] + location[3:5] if location[:1] == ["services"] else location)
    if error["type"] == "missing":
        return f"{key} is missing"
    if location[-1:] == ["bool"]:
        return f"{key}: should be a finite number, text, true or false, but is {error['input']!r:.80}"
    if error["type"] == "value_error":
        return f"{key}: {error['ctx']['error']}".removeprefix(": ")
    expected = (
        "should be a table" if error["type"] in ("model_type", "dict_type") else error["msg"].removeprefix("Input ")
    )
    return f"{key}: {expected}, but is {error['input']!r:.80}"
