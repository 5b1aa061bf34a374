"""Between payloads and the Flower messages that a strategy sends and receives."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord

from ...sim.radio.compression import LinkCodec
from ..protocol.flower_compat import build_message, build_unchecked_record
from ..protocol.messages import ModelPayload, UpdatePayload
from ..protocol.operations import AggregateOperation, AggregationInput
from .model_view import ModelView

Reply = tuple[AggregationInput, UpdatePayload]


def read_strategy_message(
    message: Message, template: ModelPayload, view: ModelView, provided: ArrayRecord, codec: LinkCodec
) -> ModelPayload:
    """Return a strategy's `message` as a payload. It got the model of `template` as the record `provided`."""
    records: dict[str, Any] = dict(message.content.items())
    category, _, action = message.metadata.message_type.partition(".")
    if category != template.message_type:
        raise ValueError(
            f'configure_{template.message_type} returned a message of type "{message.metadata.message_type}"'
        )

    def find_name(cls: type, default: str) -> str:
        matches = (name for name, record in records.items() if isinstance(record, cls))
        return default if default in records else next(matches, default)

    names = find_name(ArrayRecord, template.names[0]), find_name(ConfigRecord, template.names[1])
    arrays = records.pop(names[0], {})
    model, encoded = template.model, template.encoded
    if arrays.keys() != provided.keys() or any(arrays[key] is not array for key, array in provided.items()):
        model, encoded = codec.encode_model(view.read_record(arrays, "sent down"))
    config = template.config | dict(records.pop(names[1], {}))
    if template.clipping_norm is not None and any(
        array.ndim == 0 and array.dtype.kind == "f" for array in model.values()
    ):
        # Flower's clipping mods scale all arrays but the 0-d ones, and `clip_update` would scale those arrays again.
        config["clipping_norm"] = inf
    return replace(
        template,
        model=model,
        encoded=encoded,
        config=config,
        names=names,
        extras=template.extras | records,
        action=action or template.action,
    )


def build_shared_message(template: ModelPayload, messages: list[ModelPayload]) -> ModelPayload:
    """Return the message for a child that the strategy has not seen: `template`, with what all `messages` agree on."""
    if not messages:
        return template
    first = messages[0]
    config = {
        key: value for key, value in first.config.items() if all(other.config.get(key) == value for other in messages)
    }
    extras = {
        name: record
        for name, record in first.extras.items()
        if all(other.extras.get(name) is record for other in messages)
    }
    return replace(
        first, model=template.model, encoded=template.encoded, config=template.config | config, extras=extras
    )


def build_replies(
    operation: AggregateOperation, replies: list[Reply], array_records: Sequence[ArrayRecord] = ()
) -> list[Message]:
    """Return the `replies` as a strategy gets them. After training, `array_records` has each one's model."""
    arrays_name, metrics_name = replies[0][1].names
    keys = list_common_metrics([update.metrics for _, update in replies])
    messages = []
    for index, (source, update) in enumerate(replies):
        metrics = build_unchecked_record(MetricRecord, {key: update.metrics[key] for key in keys})
        records = {metrics_name: metrics, **update.extras}
        if array_records:
            link = build_unchecked_record(ConfigRecord, source.link)
            records = {arrays_name: array_records[index], **records, "link": link}
        messages.append(
            build_message(operation.message_type, operation.server_round, source.node, operation.node, records)
        )
    return messages


def list_common_metrics(metrics: list[dict[str, Any]]) -> list[str]:
    """Return the keys that all replies have, in one shape. Flower refuses replies that differ."""
    first, *others = (
        {key: len(value) if isinstance(value, list) else -1 for key, value in reply.items()} for reply in metrics
    )
    return [key for key in first if all(other.get(key) == first[key] for other in others)]
