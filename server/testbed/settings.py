"""The testbed's settings, which come from the environment or from `.env`."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, ValidationError

from ...sim.core.exceptions import InputError
from ...sim.core.settings import Settings
from ..config.toml_io import split_top_level

VARIABLE_PREFIX = "MOTORCADE_"


class ContainerSettings(Settings):
    """Each is the variable `MOTORCADE_<KEY>`; docs/testbed.md describes them."""

    scenario: str = ""
    set: str = ""
    resume: str = ""
    time_scale: float = Field(1.0, ge=0, le=1e6)
    deadline_s: float = Field(600.0, gt=0, le=1e6)
    silence_s: float = Field(10.0, ge=1, le=3600)
    wait_s: float = Field(300.0, ge=0, le=1e6)
    message_mb: float = Field(512.0, gt=0, le=8000)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self:
        values = {key: environment.get(VARIABLE_PREFIX + key.upper(), "").strip() for key in cls.model_fields}
        try:
            return cls.model_validate({key: value for key, value in values.items() if value}, strict=False)
        except ValidationError as error:
            details = error.errors()[0]
            name = VARIABLE_PREFIX + str(details["loc"][0]).upper()
            expected = details["msg"].removeprefix("Input ")
            raise InputError(f"{name}: {expected}, but is {details['input']!r:.80}") from None

    @property
    def overrides(self) -> list[str]:
        """Each `KEY=VALUE` of `set`. Outside quotes and brackets, spaces, commas or semicolons separate them."""
        return split_top_level(self.set, r"[\s,;]++(?=[\w.-]+\s*=|\Z)", f"{VARIABLE_PREFIX}SET")
