"""The codec keys of the `links` table. Aggregators read them without loading the channel models."""

from typing import Self

from pydantic import JsonValue, field_validator, model_validator

from ..core.exceptions import format_unknown_name
from ..core.settings import Settings
from .codecs import CODECS, LOSSLESS_CODEC


class CodecSettings(Settings):
    codec: str = LOSSLESS_CODEC
    """How models are encoded on every hop: "float32", "float16", "int8", "qsgd" or "module:attribute"."""
    codec_options: dict[str, JsonValue] = {}
    """Keyword arguments of `codec`."""
    uplink_codec: str | None = None
    """Replaces `codec` for uploads. It may also be "top-k"."""
    uplink_codec_options: dict[str, JsonValue] = {}
    """Keyword arguments of `uplink_codec`."""
    downlink_codec: str | None = None
    """Replaces `codec` for downloads."""
    downlink_codec_options: dict[str, JsonValue] = {}
    """Keyword arguments of `downlink_codec`."""

    @field_validator("codec", "uplink_codec", "downlink_codec")
    @classmethod
    def _validate_codec(cls, name: str | None) -> str | None:
        if name is None or ":" in name:
            return name
        if name.lower() not in CODECS:
            raise ValueError(format_unknown_name("codec", name, [*CODECS, "module:attribute"]))
        return name.lower()

    @model_validator(mode="after")
    def _validate_codec_options(self) -> Self:
        for key in ("uplink_codec", "downlink_codec"):
            if getattr(self, f"{key}_options") and getattr(self, key) is None:
                raise ValueError(f"{key}_options needs {key}; the options of codec are codec_options")
        return self
