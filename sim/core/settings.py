"""The base class and field types of all settings."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo


class Settings(BaseModel):
    """A table of a scenario. The docstring under each key is what `motorcade init` prints."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )

    def require_order(self, *keys: str) -> None:
        """Raise `ValueError` unless the values of `keys` are in non-decreasing order."""
        values = [getattr(self, key) for key in keys]
        if values != sorted(values):
            actual = ", ".join(f"{key} = {value}" for key, value in zip(keys, values, strict=True))
            raise ValueError(f"needs {' <= '.join(keys)}, but has {actual}")


def _resolve_path(value: Any, info: ValidationInfo) -> Any:
    """Resolve `value` against the scenario's directory, or the working directory if it is from the command line."""
    context = info.context or {}
    base_directory = Path("." if (info.field_name, value) in context.get("typed", []) else context.get("folder", "."))
    return str((base_directory / Path(value).expanduser()).resolve()) if isinstance(value, str | Path) else value


ResolvedPath = Annotated[str, BeforeValidator(_resolve_path)]
"""A path that is written relative to the scenario file, and is absolute after validation."""

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
