"""The state of one aggregator in a checkpoint: its counters, and the attributes of its strategy."""

from collections.abc import Container
from typing import Any

from ...sim.core.exceptions import format_user_error
from .state_decoding import StateDecoder
from .state_encoding import StateEncoder
from .strategy_adapter import StrategyAdapter


def save_aggregator(aggregator: StrategyAdapter, templates: list[Any]) -> dict[str, Any]:
    """Return the state of `aggregator`. `templates` are the layers of an unused instance of its strategy.

    Raises `TypeError` with the path of each attribute that cannot be stored.
    """
    encoder = StateEncoder(aggregator.layers)
    try:
        encoded_layers = _encode_layers(encoder, aggregator.layers, templates)
    except Exception as error:  # from the user's `state_dict` or `__getstate__`, or a RecursionError
        raise TypeError(f"{type(aggregator.layers[0]).__name__} ({format_user_error(error)})") from error
    if encoder.errors:
        raise TypeError(", ".join(encoder.errors[:5]) + ", ..." * (len(encoder.errors) > 5))
    return {
        "average_count": aggregator.aggregation_count,
        "config_changes": aggregator.config_changes,
        "layers": encoded_layers,
    }


def load_aggregator(aggregator: StrategyAdapter, state: dict[str, Any], shared_ids: Container[int]) -> None:
    """Give a new `aggregator` the `state` from `save_aggregator`. `shared_ids` is from `collect_object_ids`."""
    aggregator.aggregation_count = state["average_count"]
    aggregator.config_changes = state["config_changes"]
    decoder = StateDecoder(aggregator.layers, shared_ids)
    for layer, encoded in zip(aggregator.layers, state["layers"], strict=True):
        decoder.decode_instance(encoded, layer)


def collect_object_ids(templates: list[Any]) -> dict[int, Any]:
    """Return each object that `templates` refer to, by `id`. One that another instance also has is shared by all."""
    encoder = StateEncoder(templates)
    _encode_layers(encoder, templates, templates)
    return encoder.visited


def _encode_layers(encoder: StateEncoder, layers: list[Any], templates: list[Any]) -> list[dict[str, Any]]:
    return [
        encoder.encode_instance(layer, template, type(layer).__name__)
        for layer, template in zip(layers, templates, strict=True)
    ]
