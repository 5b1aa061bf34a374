"""One aggregator around its Flower Strategy: the same for cluster heads, RSUs, UAVs, the cloud and the HAP."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from math import isfinite
from typing import Any

import numpy as np
from flwr.serverapp.strategy import FedAvg

from ...sim.core.arrays import Model
from ...sim.core.device_model import DeviceModel, to_host
from ...sim.core.rng import seed_global_rngs
from ...sim.radio.compression import LinkCodec, LinkCodecs
from ..protocol.messages import ModelPayload, UpdatePayload
from ..protocol.node_ids import NO_NODE
from ..protocol.operations import AggregateOperation, AggregateResult, AggregationInput, ConfigureOperation, Failure
from ..protocol.spill import ArrayStore, evict_all_pages
from ..settings import TierSettings
from .conversion import Reply, build_replies, build_shared_message, list_common_metrics, read_strategy_message
from .model_view import ModelView
from .server_step import apply_server_step
from .staleness import StalenessRule, rebase_model
from .strategy_adapter import StrategyAdapter
from .validation import find_nan_metric, find_weight_error
from .weighted_mean import Records, accumulate_mean, average_metrics, is_summable, sum_records

StrategyResult = tuple[Model | None, dict[str, Any], Records, str]
"""The aggregate, its metrics, the records for the parent, and a note for the run's summary."""


@dataclass
class AggregatorNode:
    adapter: StrategyAdapter
    tier: str
    created_round: int
    settings: TierSettings
    staleness_rule: StalenessRule
    seed: int
    codecs: LinkCodecs
    weight_keys: set[str]
    """The metrics that weight an average at some tier, and so are summed on the way up."""
    store: ArrayStore

    def configure(self, operation: ConfigureOperation, source: ModelPayload) -> dict[int, ModelPayload]:
        """Return the message for each child that the strategy samples, and under `NO_NODE` that for any other."""
        is_training = operation.message_type == "train"
        codec = self.codecs.downlink if is_training else LinkCodec()
        model, encoded = self._encode_model(source) if is_training else (source.model, {})
        template = ModelPayload(
            model=model,
            buffers=source.buffers,
            message_type=operation.message_type,
            encoded=encoded,
            config=operation.config or {},
        )
        if operation.config is None:
            template = replace(
                template,
                config=source.config,
                names=source.names,
                extras=source.extras,
                action=source.action,
                clipping_norm=source.clipping_norm,
            )
            if is_training and hasattr(self.adapter.strategy, "receive_records"):
                self.adapter.strategy.receive_records(dict(source.extras))
        view = self.adapter.create_view(template.model, template.buffers)
        provided = view.build_record(template.model)
        seed_global_rngs(self.seed, operation.aggregator.service, operation.node, operation.step, template.message_type)
        messages = self.adapter.configure_messages(
            template.message_type, operation.server_round, provided.copy(), template.config, operation.children
        )
        if is_training and (clipping_norm := self.adapter.get_client_clipping_norm()) is not None:
            template = replace(template, clipping_norm=clipping_norm)
        remaining, payloads = set(operation.children), {}
        distinct: dict[tuple[int, str], ModelPayload] = {}  # most strategies send one content to all
        for message in messages:
            if (child := message.metadata.dst_node_id) not in remaining:
                raise ValueError(f"it sent to node {child} twice, or that is no child")
            remaining.remove(child)
            if (key := (id(message.content), message.metadata.message_type)) not in distinct:
                distinct[key] = read_strategy_message(message, template, view, provided, codec)
            payloads[child] = distinct[key]
        first, *others = distinct.values() or [template]
        is_shared = not others and (len(payloads) > 1 or first.model is template.model)
        return payloads | {NO_NODE: first if is_shared else build_shared_message(template, list(distinct.values()))}

    def aggregate_train(
        self, operation: AggregateOperation, source: ModelPayload, replies: list[Reply]
    ) -> tuple[ModelPayload, AggregateResult]:
        """Return the next model, from the `replies` that have any weight."""
        unchanged = source
        if not operation.has_progress:
            unchanged = replace(source, metrics=dict.fromkeys(self.weight_keys, 0), reply_extras={})
        weighted = [reply for reply in replies if reply[1].metrics[self.adapter.weight_key] > 0]
        if not weighted:
            return unchanged, AggregateResult()
        sent, _ = self._encode_model(source)
        view = self.adapter.create_view(sent, source.buffers)
        seed_global_rngs(self.seed, operation.aggregator.service, operation.node, operation.step, "average")
        if hasattr(self.adapter.strategy, "receive_model"):
            self.adapter.strategy.receive_model(view.build_record(sent))
        is_mean = self.adapter.needs_only_mean and all(is_summable(update.extras) for _, update in weighted)
        run_strategy = self._run_on_mean if is_mean else self._run_on_replies
        aggregate, metrics, extras, note = run_strategy(operation, view, weighted, unchanged.reply_extras)
        result = AggregateResult(child_count=len(weighted), notes=(f"tiers.{self.tier}: {note}",) if note else ())
        if aggregate is None:
            rejection = Failure(note or "the strategy returned no model", "refused")
            return unchanged, replace(result, rejections={child.handle: rejection for child, _ in replies})
        # An inner round trains on the same samples again, but an asynchronous aggregation adds further updates.
        earlier = [] if self.settings.trigger == "all" else [unchanged.metrics]
        weights = self._sum_weights([*earlier, *(update.metrics for _, update in weighted)])
        model = aggregate
        if not isinstance(aggregate, DeviceModel):
            model = apply_server_step(source.model, sent, aggregate, source.buffers, self.settings.eta)
        names = weighted[0][1].names
        output = replace(
            source, model=model, encoded={}, metrics=metrics | weights, reply_names=names, reply_extras=extras
        )
        return output, result

    def aggregate_evaluate(
        self, operation: AggregateOperation, replies: list[Reply]
    ) -> tuple[UpdatePayload, AggregateResult]:
        """Return the joint metrics of the `replies`. One that is NaN is left out, unless all are."""
        weight_key, errors, weighted = self.adapter.weight_key, [], []
        for reply in replies:
            if error := find_weight_error(reply[1].metrics, {weight_key}):
                errors.append(error)
            elif reply[1].metrics[weight_key] > 0:
                weighted.append(reply)
        nan_errors = [find_nan_metric(update.metrics) for _, update in weighted]
        if not all(nan_errors):
            errors += filter(None, nan_errors)
            weighted = [reply for reply, error in zip(weighted, nan_errors, strict=True) if not error]
        metrics = self._sum_weights([update.metrics for _, update in weighted])
        output = UpdatePayload(arrays={}, metrics=metrics)
        if weighted:
            messages = build_replies(operation, weighted)
            scores = self.adapter.strategy.aggregate_evaluate(operation.server_round, messages)
            output = UpdatePayload(arrays={}, metrics=dict(scores or {}) | metrics, names=weighted[0][1].names)
        return output, AggregateResult(notes=tuple(f"evaluation failed: {error}" for error in errors))

    def _encode_model(self, source: ModelPayload) -> tuple[Model, Model]:
        """Return the model as a child has it, and its encoding. A parent's message is relayed without further error."""
        if source.encoded:
            return dict(source.model), source.encoded
        return self.codecs.downlink.encode_model(source.model)

    def _run_on_mean(
        self, operation: AggregateOperation, view: ModelView, replies: list[Reply], unreported: Records
    ) -> StrategyResult:
        """Give the strategy one reply, which is the weighted mean of `replies`. One model is decoded at a time.

        FedAvg's own `aggregate_train` would return that reply unchanged and keeps no state, so it is not called.
        """
        returns_mean = type(self.adapter.strategy).aggregate_train is FedAvg.aggregate_train
        weights = [update.metrics[self.adapter.weight_key] for _, update in replies]
        metrics = self._average_metrics(replies)
        extras = sum_records([unreported, *(update.extras for _, update in replies)])
        arrays: list[Any] = [update.arrays for _, update in replies]
        is_on_device = all(isinstance(model, DeviceModel) for model in arrays)
        if is_on_device and not any(self._needs_rebasing(reply, view.sent) for reply in replies):
            device_mean = arrays[0].compute_weighted_mean(arrays, weights)
            if returns_mean and self.settings.eta == 1 and self.codecs.is_lossless:
                return device_mean, metrics, extras, ""  # it is the next model, and stays on its device
            mean, unchanged_names = device_mean.to_host(), None
        else:
            models = (self._decode_reply(reply, view, self._get_staleness_factor(reply[0])) for reply in replies)
            mean, unchanged_names = accumulate_mean(models, weights, view.sent)
        record = view.build_reply_record(lambda: mean)
        if returns_mean:
            return view.read_result(record, [lambda: mean], [1], unchanged_names), metrics, extras, ""
        update = UpdatePayload(arrays={}, metrics=metrics | {self.adapter.weight_key: 1})
        messages = build_replies(operation, [(replies[0][0], update)], [record])
        aggregate, metrics, note = self.adapter.aggregate_train(
            operation.server_round, view, messages, [lambda: mean], unchanged_names
        )
        return aggregate, metrics, extras, note

    def _run_on_replies(
        self, operation: AggregateOperation, view: ModelView, replies: list[Reply], unreported: Records
    ) -> StrategyResult:
        """Give the strategy every reply. A model is decoded when it is first read, and counts against the budget."""

        def load_model(reply: Reply, factor: float) -> Model:
            self.store.admit_model(model := self._decode_reply(reply, view, factor))
            return model

        model_loaders: list[Callable[[], Model]] = []
        annotated = []
        for child, update in replies:
            factor = self._get_staleness_factor(child)
            model_loaders.append(cache(partial(load_model, (child, update), factor)))
            annotated.append((replace(child, link=child.link | {"staleness_factor": factor}), update))
        messages = build_replies(operation, annotated, list(map(view.build_reply_record, model_loaders)))
        aggregate, metrics, note = self.adapter.aggregate_train(operation.server_round, view, messages, model_loaders)
        extras = {}
        if aggregate is not None and hasattr(self.adapter.strategy, "aggregate_records"):
            extras = dict(self.adapter.strategy.aggregate_records(messages, unreported))
        return aggregate, metrics, extras, note

    def _get_staleness_factor(self, child: AggregationInput) -> float:
        if not child.has_other_base:
            return 1.0
        factor = float(self.staleness_rule(staleness := child.link["staleness"]))
        if not isfinite(factor) or factor < 0:
            raise ValueError(f"tiers.{self.tier}.staleness returned {factor} for the staleness {staleness}")
        return factor

    def _needs_rebasing(self, reply: Reply, sent: Model) -> bool:
        """Return whether `rebase_model` can change the reply. After a handover, its base is often a copy of `sent`."""
        child, update = reply
        if not child.has_other_base:
            return False
        return self._get_staleness_factor(child) != 1 or not all(
            array is sent[name] or np.array_equal(array, sent[name]) for name, array in update.base.items()
        )

    def _decode_reply(self, reply: Reply, view: ModelView, factor: float) -> Model:
        """Return the child's model. One from another base becomes `view.sent` plus `factor` times its step."""
        child, update = reply
        model = self.codecs.decode_update(to_host(update.arrays), update.base, update.codec)
        if child.has_other_base and not getattr(self.adapter.strategy, "takes_raw_results", False):
            model = rebase_model(model, update.base, view.sent, view.buffers, factor)
        if model is not update.arrays:
            evict_all_pages()
        return model

    def _average_metrics(self, replies: list[Reply]) -> dict[str, Any]:
        metrics, weight_key = [update.metrics for _, update in replies], self.adapter.weight_key
        keys = [key for key in list_common_metrics(metrics) if key != weight_key]
        return average_metrics(metrics, [reply[weight_key] for reply in metrics], keys)

    def _sum_weights(self, metrics: list[dict[str, Any]]) -> dict[str, Any]:
        return {key: sum(reply.get(key, 0) for reply in metrics) for key in sorted(self.weight_keys)}
