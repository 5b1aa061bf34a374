"""Applies a scenario's codecs to models and updates, and validates what they return.

A model goes down whole, and an update comes up as its difference from that model. Integer and boolean arrays, and
masks that contain infinity, bypass the codec.
"""

import inspect
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Model, cast_like, find_model_error, get_size_bytes
from ..core.exceptions import InputError, format_user_error
from ..core.failures import raise_if_fatal
from ..core.options import bind_options
from ..core.plugins import load_plugin
from ..core.rng import SeedKey, create_rng
from .codec_settings import CodecSettings
from .codecs import CODECS, LOSSLESS_CODEC, Codec

BYPASS_PREFIX = "\0"
"""Marks an array of an encoded model that is sent unchanged."""
METHOD_PARAMETERS = {"encode": ("arrays", "state", "rng"), "decode": ("encoded", "template")}
PROBE_STD = 0.01
"""Of the normally distributed update whose encoded size is the estimate for planning."""


class CodecError(ValueError):
    """A codec raised an exception, or returned invalid arrays."""


@dataclass(frozen=True)
class LinkCodec:
    """The codec of one direction. Its methods raise `CodecError`."""

    key: str = "links.codec"
    name: str = LOSSLESS_CODEC
    codec: Codec | None = None
    seed: int = 0

    @property
    def is_lossless(self) -> bool:
        return self.codec is None

    def encode_model(self, model: Model) -> tuple[Model, Model]:
        """Return `model` as the receiver has it, and the arrays to send, which are empty for the lossless codec.

        The random numbers are keyed by `model`, so an aggregator can compute again what it sent.
        """
        if self.is_lossless:
            return model, {}
        checksums = [zlib.crc32(np.ascontiguousarray(array).data) for array in model.values()]
        arrays = {name: array.copy() for name, array in model.items() if _is_encodable(array)}
        encoded, state = self._encode(model, arrays, {}, ("downlink", *checksums))
        if state:
            raise CodecError(self._format_downlink_error("it keeps state, and receivers may miss any download"))
        return self.decode_model(encoded, model), encoded

    def decode_model(self, encoded: Model, template: Model) -> Model:
        """Return the model in `encoded`, with the names, shapes and dtypes of `template`."""
        bypassed = {name: encoded[BYPASS_PREFIX + name] for name in template if BYPASS_PREFIX + name in encoded}
        zeros = {
            name: np.broadcast_to(np.zeros((), array.dtype), array.shape)
            for name, array in template.items()
            if name not in bypassed
        }
        decoded = {}
        if zeros and self.codec:
            views = {name: _view_read_only(a) for name, a in encoded.items() if not name.startswith(BYPASS_PREFIX)}
            with self._convert_errors("decode"):
                decoded = _validate_arrays(self.codec.decode(views, dict(zeros)), "its result")
                decoded = cast_like(decoded, zeros) if decoded.keys() == zeros.keys() else decoded
        if reason := find_model_error(decoded, zeros):
            raise CodecError(f'{self.key}: after "{self.name}" decoded it, {reason}')
        decoded |= bypassed
        return {name: decoded[name] for name in template}

    def encode_update(self, model: Model, base: Model, state: Model, *rng_key: SeedKey) -> tuple[Model, Model]:
        """Return the arrays to send for the step from `base` to `model`, and the sender's next `state`."""
        if self.is_lossless:
            return model, state
        with np.errstate(over="ignore", invalid="ignore"):
            step = {name: np.asarray(model[name] - array) for name, array in base.items() if _is_encodable(array)}
        if reason := find_model_error(step, {name: base[name] for name in step}):
            raise CodecError(reason)
        encoded, state = self._encode(model, step, state, rng_key)
        self.decode_update(encoded, base)  # the sender reports an invalid update, as for the lossless codec
        return encoded, state

    def decode_update(self, encoded: Model, base: Model) -> Model:
        """Return the sender's model, as the receiver has it."""
        if self.is_lossless:
            return encoded
        with np.errstate(over="ignore", invalid="ignore"):
            model = add_models(self.decode_model(encoded, base), base, 1)
        if reason := find_model_error(model, base):
            raise CodecError(f'{self.key}: after "{self.name}" decoded it, {reason}')
        return model

    def estimate_update_bytes(self, model: Model) -> int:
        """Return the expected size of an update of `model`. It is exact if the size does not depend on the values."""
        if self.is_lossless:
            return get_size_bytes(model)
        rng = create_rng("codec probe")
        zeros = {name: np.zeros_like(array) for name, array in model.items() if _is_encodable(array)}
        probe = {name: PROBE_STD * rng.standard_normal(array.shape, np.float32) for name, array in zeros.items()}
        encoded, _ = self.encode_update(model | cast_like(probe, zeros), model | zeros, {}, "probe")
        if estimate_bytes := getattr(self.codec, "estimate_bytes", None):
            with self._convert_errors("estimate_bytes"):
                return max(ceil(estimate_bytes(zeros)), 1) + get_size_bytes(model) - get_size_bytes(zeros)
        return get_size_bytes(encoded)

    def check_downlink(self) -> None:
        """Raise `InputError` if the codec declares that it cannot encode a whole model."""
        if reason := getattr(self.codec, "downlink_error", ""):
            raise InputError(self._format_downlink_error(reason))

    def _encode(self, model: Model, arrays: Model, state: Model, rng_key: tuple[SeedKey, ...]) -> tuple[Model, Model]:
        """Encode `arrays` with a copy of `state`, and add the other arrays of `model` unchanged."""
        encoded = {BYPASS_PREFIX + name: array for name, array in model.items() if name not in arrays}
        if arrays and self.codec:
            state = {name: array.copy() for name, array in state.items()}
            with self._convert_errors("encode"):
                result = self.codec.encode(arrays, state, create_rng(self.seed, "codec", *rng_key))
                encoded |= _validate_arrays(result, "its result")
                state = _validate_arrays(state, "state")
                if not get_size_bytes(encoded):
                    raise ValueError("its result has 0 bytes; send at least a count")
        return encoded, state

    def _format_downlink_error(self, reason: str) -> str:
        return f'{self.key}: "{self.name}" cannot encode the downlink: {reason}; name it in links.uplink_codec'

    @contextmanager
    def _convert_errors(self, method: str) -> Iterator[None]:
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                yield
        except (Exception, SystemExit) as error:
            raise_if_fatal(error, f"{self.key} ({self.name})")
            raise CodecError(f'{self.key}: {method} of "{self.name}" failed: {format_user_error(error)}') from error


@dataclass(frozen=True)
class LinkCodecs:
    uplink: LinkCodec = LinkCodec()
    downlink: LinkCodec = LinkCodec()

    @property
    def is_lossless(self) -> bool:
        return self.uplink.is_lossless and self.downlink.is_lossless

    def decode_update(self, arrays: Model, base: Model, codec_name: str) -> Model:
        """Return the model in an update. One that crossed no radio link has the lossless `codec_name`."""
        return arrays if codec_name == LOSSLESS_CODEC else self.uplink.decode_update(arrays, base)


def load_codecs(settings: CodecSettings, module_directory: str, seed: int) -> LinkCodecs:
    """Return the codecs that `settings` name. Raises `InputError` for a wrong name, option or interface."""
    uplink, downlink = (
        _load_codec(key if getattr(settings, key) else "codec", settings, module_directory, seed)
        for key in ("uplink_codec", "downlink_codec")
    )
    downlink.check_downlink()
    return LinkCodecs(uplink=uplink, downlink=downlink)


def add_models(model: Model, other: Model, sign: int) -> Model:
    """Add (`sign` 1) or subtract (-1) the arrays of `other` that codecs encode, and keep the others of `model`."""
    operation = np.add if sign > 0 else np.subtract
    return {
        name: np.asarray(operation(array, other[name])) if _is_encodable(other[name]) else array
        for name, array in model.items()
    }


def _load_codec(field_name: str, settings: CodecSettings, module_directory: str, seed: int) -> LinkCodec:
    key, name = f"links.{field_name}", getattr(settings, field_name)
    options = getattr(settings, f"{field_name}_options")
    factory = load_plugin(key, name, CODECS, module_directory)
    if name == LOSSLESS_CODEC:
        if options:
            raise InputError(f'{key}_options: "{name}" has no options')
        return LinkCodec(key=key)
    signatures = {method: f"{method}({', '.join(parameters)})" for method, parameters in METHOD_PARAMETERS.items()}
    if not inspect.isclass(factory):
        raise InputError(f'{key}: "{name}" must be a class with the methods {" and ".join(signatures.values())}')
    create_codec = bind_options(f"{key}_options", factory, options, positional_count=0)
    try:
        codec = create_codec()
    except Exception as error:
        raise InputError(f'{key}: cannot construct "{name}": {format_user_error(error)}') from error
    for method, parameters in METHOD_PARAMETERS.items():
        try:
            inspect.signature(getattr(codec, method)).bind(*parameters)
        except (AttributeError, TypeError):
            raise InputError(f'{key}: "{name}" lacks the method {signatures[method]}') from None
    return LinkCodec(key=key, name=name, codec=codec, seed=seed)


def _validate_arrays(arrays: Any, description: str) -> Model:
    """Return `arrays`, with NumPy scalars as arrays. Raises `TypeError` unless it maps names to real arrays."""
    if not isinstance(arrays, dict):
        raise TypeError(f"{description} must be a dict of NumPy arrays, but is a {type(arrays).__name__}")
    for name, array in arrays.items():
        if (
            not isinstance(name, str)
            or not isinstance(array, np.ndarray | np.generic)
            or array.dtype.kind not in "fiub"
        ):
            raise TypeError(f"{description} must map strings to NumPy arrays of real numbers, but {name!r} does not")
    return {name: np.asarray(array) for name, array in arrays.items()}


def _view_read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def _is_encodable(array: NDArray[np.generic]) -> bool:
    return array.dtype.kind == "f" and array.itemsize > 2 and array.size > 0 and not np.isinf(array).any()
