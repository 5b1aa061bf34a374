"""A payload as a message: its arrays, encoded by its codec, are the body, and all else is the header."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, get_type_hints

import numpy as np
from flwr.app import ConfigRecord, MetricRecord, RecordDict
from pydantic import ConfigDict, TypeAdapter, ValidationError

from ...sim.core.arrays import Model, find_model_error
from ...sim.core.device_model import to_host
from ...sim.core.failures import raise_if_fatal
from ...sim.radio.compression import LinkCodecs
from ..aggregation.validation import find_weight_error
from ..protocol import serialization
from ..protocol.flower_compat import SERIALIZABLE_CLASSES
from ..protocol.messages import ModelPayload, UpdatePayload
from .frames import ProtocolError

Payload = ModelPayload | UpdatePayload
SHAPE_ERROR = "its arrays do not have the names and shapes of the service's model"


@dataclass(frozen=True)
class PayloadSpec:
    """What the payload of a simulated transfer must be."""

    is_update: bool
    shapes: dict[str, tuple[int, ...]]
    """Of the service's model."""
    weight_keys: Collection[str]


def encode_header(payload: Payload, target_handles: Collection[int]) -> bytes:
    """An update's base is included only if its handle is not among `target_handles`."""
    layout = {}
    omits_base = False
    if isinstance(payload, ModelPayload):
        if payload.encoded:
            layout = {name: (array.dtype.str, array.shape) for name, array in payload.model.items()}
        payload = replace(payload, model={}, encoded={})
    else:
        omits_base = bool(payload.base) and payload.base_handle in target_handles
        payload = replace(payload, arrays={}, base={} if omits_base else to_host(payload.base))
    return serialization.dumps((payload, layout, omits_base), *SERIALIZABLE_CLASSES)


def encode_body(payload: Payload) -> bytes:
    arrays = (payload.encoded or payload.model) if isinstance(payload, ModelPayload) else payload.arrays
    return serialization.dumps(to_host(arrays))


def decode_payload(
    header: bytes, body: bytes, payloads: Mapping[int, Any], spec: PayloadSpec | None, codecs: LinkCodecs
) -> Payload:
    """Return the payload, with a base from `payloads` if it came without. Raises `ProtocolError` if it is invalid."""
    try:
        payload, layout, omits_base = serialization.loads(header, *SERIALIZABLE_CLASSES)
        arrays = serialization.loads(body)
        if isinstance(payload, ModelPayload) and layout:
            # A codec allocates by `layout`, so it is checked first.
            if spec and {name: shape for name, (_, shape) in layout.items()} != spec.shapes:
                raise ValueError(SHAPE_ERROR)
            template = {name: np.broadcast_to(np.zeros((), dtype), shape) for name, (dtype, shape) in layout.items()}
            payload = replace(payload, model=codecs.downlink.decode_model(arrays, template), encoded=arrays)
        elif isinstance(payload, ModelPayload):
            payload = replace(payload, model=arrays, encoded={})
        else:
            base = to_host(payloads[payload.base_handle].model) if omits_base else payload.base
            payload = replace(payload, arrays=arrays, base=base)
        validate_payload(payload)
        if spec and (reason := _find_spec_error(payload, spec, codecs)):
            raise ValueError(reason)
    except Exception as error:
        raise_if_fatal(error, "decoding a payload")
        raise ProtocolError(f"the payload is invalid: {error!s:.200}") from None
    return payload


def validate_payload(payload: Any) -> None:
    """Raise unless `payload` is a payload whose fields have the types that strategies and apps expect."""
    validate_fields(payload, ModelPayload if isinstance(payload, ModelPayload) else UpdatePayload)
    MetricRecord(payload.metrics)
    RecordDict(payload.extras)
    if isinstance(payload, ModelPayload):
        ConfigRecord(payload.config)
        RecordDict(payload.reply_extras)


def validate_fields(value: Any, expected_class: type) -> None:
    """Raise `TypeError` unless `value` is an `expected_class`, a dataclass, and each field has its declared type."""
    if not isinstance(value, expected_class):
        raise TypeError(f"expected a {expected_class.__name__}, but got a {type(value).__name__}")
    for name, adapter in _build_field_adapters(expected_class).items():
        try:
            adapter.validate_python(getattr(value, name), strict=True)
        except ValidationError:
            raise TypeError(f"{expected_class.__name__}.{name} has the wrong type") from None


@cache
def _build_field_adapters(cls: type) -> dict[str, TypeAdapter[Any]]:
    hints = get_type_hints(cls)
    config = ConfigDict(arbitrary_types_allowed=True)
    return {field.name: TypeAdapter(hints[field.name], config=config) for field in fields(cls)}


def _find_spec_error(payload: Payload, spec: PayloadSpec, codecs: LinkCodecs) -> str:
    if isinstance(payload, UpdatePayload) != spec.is_update:
        return f"a {type(payload).__name__} was not announced"
    model: Model = payload.base if isinstance(payload, UpdatePayload) else payload.model
    if {name: array.shape for name, array in model.items()} != spec.shapes:
        return SHAPE_ERROR
    if isinstance(payload, ModelPayload):
        return ""
    return (
        find_model_error(model, model)
        or find_model_error(codecs.decode_update(payload.arrays, model, payload.codec), model)
        or find_weight_error(payload.metrics, spec.weight_keys)
    )
