"""From an app's reply to the vehicle's response."""

from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord

from ...hierarchy.protocol.flower_compat import read_array_record
from ...hierarchy.protocol.messages import NodeRequest, NodeResponse
from ...sim.core.arrays import Model, cast_like, find_model_error
from ...sim.core.device_model import DeviceModel
from .clipping import clip_update


def build_response(request: NodeRequest, reply: Message, keeps_device_model: bool = False) -> NodeResponse:
    """Validate `reply`. One that is an error, or is invalid, gives a response with the reason.

    With `keeps_device_model`, a `DeviceModel` that needs no clipping is passed on unread.
    """
    if reply.has_error():
        return NodeResponse(outcome="failed", reason=reply.error.reason or "the app replied with an error")
    try:
        return _read_reply(request, reply, keeps_device_model)
    except MemoryError:
        raise  # it depends on the host, so it must stop the run
    except Exception as error:
        return NodeResponse(outcome="invalid", reason=str(error))


def _read_reply(request: NodeRequest, reply: Message, keeps_device_model: bool) -> NodeResponse:
    message = request.message
    update: Any = {}
    records: dict[str, Any] = dict(reply.content.items())
    array_names = [name for name, record in records.items() if isinstance(record, ArrayRecord | DeviceModel)]
    metric_names = [name for name, record in records.items() if isinstance(record, MetricRecord)]
    if len(metric_names) != 1:
        raise ValueError(f"a reply needs one MetricRecord, and this has {len(metric_names)}")
    arrays_name = message.names[0] if message.names[0] in array_names or not array_names else array_names[0]
    metrics = {
        key: value if type(value) in (int, float) else np.asarray(value).tolist()
        for key, value in records.pop(metric_names[0]).items()
    }
    arrays: Any = records.get(arrays_name)
    if isinstance(arrays, DeviceModel) and message.clipping_norm is None:
        update = arrays if keeps_device_model else arrays.to_host()
    elif message.message_type == "train":
        if not array_names:
            raise ValueError("the reply has no ArrayRecord")
        model = arrays.to_host() if isinstance(arrays, DeviceModel) else read_array_record(arrays)
        model = _validate_model(model, message.model)
        if message.clipping_norm is not None:
            model, is_clipped = clip_update(model, message.model, message.clipping_norm)
            metrics["norm_bit"] = int(is_clipped or metrics.get("norm_bit", 0))
        update = _cast_model(model, message.model)
    records.pop(arrays_name, None)
    return NodeResponse(update=update, metrics=metrics, names=(arrays_name, metric_names[0]), extras=records)


def _cast_model(model: Model, base: Model) -> Model:
    """Return `model` with the order and dtypes of `base`. Raises `ValueError` if the cast overflows."""
    if any(model[name].dtype != array.dtype for name, array in base.items()):
        with np.errstate(over="ignore", invalid="ignore"):
            return _validate_model(cast_like(model, base), base)
    return {name: model[name] for name in base}


def _validate_model(model: Model, template: Model) -> Model:
    if error := find_model_error(model, template):
        raise ValueError(error)
    return model
