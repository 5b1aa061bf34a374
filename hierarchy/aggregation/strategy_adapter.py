"""One node's strategy, adapted to keep its meaning with few children and a parent."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import strategy as stock

from ...sim.core.arrays import Model
from ..protocol.flower_compat import build_unchecked_record
from .child_grid import ChildGrid
from .model_view import ModelView
from .strategy_factory import (
    CLIPPED_BY_CLIENTS,
    PRIVACY_STRATEGIES,
    classify_strategy,
    get_min_children,
    get_weight_key,
    unwrap_strategy,
)
from .weighted_mean import needs_only_mean

MIN_NODE_ATTRIBUTES = ("min_train_nodes", "min_evaluate_nodes", "min_available_nodes")


class StrategyAdapter:
    def __init__(self, strategy: stock.Strategy, repeatable_noise: bool) -> None:
        self.strategy = strategy
        self.repeatable_noise = repeatable_noise
        self.aggregation_count = 0
        """The calls of the strategy's `aggregate_train` so far."""
        self.layers = unwrap_strategy(strategy)
        self.weight_key = get_weight_key(strategy)
        self.min_node_counts = [
            (layer, key, getattr(layer, key))
            for layer in self.layers
            for key in MIN_NODE_ATTRIBUTES
            if hasattr(layer, key)
        ]
        self.config_changes: dict[str, dict[str, tuple[Any, Any]]] = {}
        """By message type and config key: the parent's value, and the value with which the strategy replaced it."""
        self.private_layers: list[tuple[Any, int]] = [
            (layer, layer.num_sampled_clients) for layer in self.layers if isinstance(layer, PRIVACY_STRATEGIES)
        ]
        self.category = classify_strategy(strategy)
        self.needs_only_mean = needs_only_mean(strategy)

    def create_view(self, sent: Model, buffers: Collection[str]) -> ModelView:
        return ModelView(sent, buffers, self.category)

    def get_client_clipping_norm(self) -> float | None:
        """Return the norm to which vehicles must clip their updates, or None if the strategy asks for none."""
        return next((layer.clipping_norm for layer in self.layers if isinstance(layer, CLIPPED_BY_CLIENTS)), None)

    def configure_messages(
        self, message_type: str, server_round: int, arrays: ArrayRecord, provided: dict[str, Any], children: list[int]
    ) -> list[Message]:
        """Return the strategy's messages, given the parent's config `provided`.

        As in Flower, a strategy's change to its config persists, until the parent changes that key.
        """
        for layer, key, min_count in self.min_node_counts:
            setattr(layer, key, min(min_count, len(children)))  # else it polls for more nodes forever
        for layer in self.layers:
            if message_type == "train" and isinstance(layer, stock.FedAvgM):
                layer.current_arrays = None  # else it steps from its own last result, and not from its parent's
        changes = self.config_changes.get(message_type, {})
        overrides = {key: value for key, (original, value) in changes.items() if provided.get(key) == original}
        config = build_unchecked_record(ConfigRecord, copy.deepcopy(provided) | overrides)
        grid = ChildGrid(children)
        messages = getattr(self.strategy, f"configure_{message_type}")(server_round, arrays, config, grid)
        if messages is None:
            raise TypeError(f"configure_{message_type} must return its messages, and returned None")
        messages = list(messages)
        grid.close()
        self.config_changes[message_type] = {
            key: (provided.get(key), value) for key, value in config.items() if provided.get(key) != value
        }
        return messages

    def aggregate_train(
        self,
        server_round: int,
        view: ModelView,
        replies: list[Message],
        model_loaders: Sequence[Callable[[], Model]],
        unchanged_names: Collection[str] | None = None,
    ) -> tuple[Model | None, dict[str, Any], str]:
        """Return the aggregate of `replies` to the model `view.sent`, its metrics, and a note for the run's summary.

        Each reply has a positive weight. For the other arguments, see `ModelView.read_result`.
        The aggregate is None if the strategy returns no model. `apply_server_step` makes it the next model.
        """
        name, count, note = type(self.strategy).__name__, len(replies), ""
        if count < (needed := get_min_children(self.strategy)):
            return None, {}, f"{name} had fewer than the {needed} children that it needs, and passed nothing on"
        if isinstance(self.strategy, stock.FedMedian) and count < 3:
            note = f"{name} had fewer than 3 children, so one of them could move the median at will"
        if isinstance(self.strategy, stock.FedTrimmedAvg) and 0 < self.strategy.beta * count < 1:
            note = f"{name} had too few children for its beta, and trimmed nothing"
        weights: list[Any] = [next(iter(reply.content.metric_records.values()))[self.weight_key] for reply in replies]
        for layer, max_count in self.private_layers:
            # Zeroing one child's clipped update moves a weighted mean by up to clipping_norm * max(w) / sum(w).
            # Flower's noise is for clipping_norm / num_sampled_clients.
            layer.num_sampled_clients = min(max_count, float(np.sum(weights) / np.max(weights)))
            if not self.repeatable_noise:
                np.random.seed(None)  # noqa: NPY002
        self.aggregation_count += 1
        if any(isinstance(layer, stock.FedAdam) for layer in self.layers):
            server_round = self.aggregation_count  # its bias correction counts steps, and this node may have taken few
        match self.strategy.aggregate_train(server_round, replies):
            case (None, _):
                return None, {}, note
            case (arrays, metric_record):
                aggregate = view.read_result(arrays, model_loaders, weights, unchanged_names)
            case other:
                raise TypeError(f"aggregate_train must return (arrays, metrics), and returned {other!r:.80}")
        metrics = dict(metric_record or {})
        metrics.pop("norm_bit", None)  # adaptive clipping's count is private
        exposed = [key for key in view.bypassed_names if aggregate[key] is not view.sent[key]]
        if self.private_layers and exposed:
            note = f'{name} adds no noise to integer and boolean arrays, and children changed "{exposed[0]}"'
        return aggregate, metrics, note
