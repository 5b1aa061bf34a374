"""One process's part of the data plane: its payloads, and the operations on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

from ...sim.core.arrays import Model, get_size_bytes
from ...sim.core.device_model import DeviceModel, to_host
from ...sim.core.exceptions import RunError, format_user_error
from ...sim.radio.codecs import LOSSLESS_CODEC
from ...sim.radio.compression import CodecError
from ..protocol.flower_compat import admit_records, count_extra_bytes
from ..protocol.messages import WEIGHT_KEY, ModelPayload, NodeRequest, NodeResponse, UpdatePayload
from ..protocol.operations import (
    AggregateOperation,
    AggregateResult,
    ConfigureOperation,
    Failure,
    FetchOperation,
    Operation,
    RebaseOperation,
    ReleaseOperation,
    ReportOperation,
    StoreOperation,
    TrainOperation,
    TrainResult,
)
from ..protocol.spill import evict_all_pages
from .host import AggregationConfig, AggregatorHost
from .staleness import rebase_model
from .update_encoder import UpdateEncoder
from .validation import find_metrics_error

RunRequests = Callable[[list[NodeRequest]], Iterable[NodeResponse]]
"""Runs vehicles' apps, and yields a response for each request, in order. Each is stored before the next is taken."""
MISSING_PAYLOAD = Failure("its host has lost a payload")


class _MissingPayloadError(Exception):
    """Its argument is the `Failure` to return."""


def _get_arrays(payload: ModelPayload | UpdatePayload) -> Model | DeviceModel:
    return payload.model if isinstance(payload, ModelPayload) else payload.arrays


class OperationExecutor:
    def __init__(self, config: AggregationConfig, run_requests: RunRequests) -> None:
        self.aggregator_host = AggregatorHost(config)
        self.store = self.aggregator_host.store
        self.payloads: dict[int, Any] = {}
        """By handle: a `ModelPayload`, an `UpdatePayload`, or the `Failure` of its transfer."""
        self._run_requests = run_requests
        self._encoder = UpdateEncoder(self.aggregator_host.codecs.uplink, self.store)

    def execute(self, operations: Sequence[Operation]) -> list[Any]:
        """Return the result of each operation. Consecutive `TrainOperation`s run as one batch.

        Raises `RunError` if a strategy fails.
        """
        results: list[Any] = []
        for is_training, group in groupby(operations, lambda operation: isinstance(operation, TrainOperation)):
            batch: list[Any] = list(group)
            results += self._train(batch) if is_training else map(self._execute_operation, batch)
        return results

    def get_state(self) -> dict[str, Any]:
        payloads = {handle: self._copy_to_host(payload) for handle, payload in self.payloads.items()}
        return {"tiers": self.aggregator_host.get_state(), "codecs": self._encoder.states, "payloads": payloads}

    def load_state(self, state: dict[str, Any]) -> None:
        self.aggregator_host.load_state(state["tiers"])
        self._encoder.load_state(state.get("codecs", {}))
        for handle, payload in state["payloads"].items():
            if isinstance(payload, UpdatePayload):
                self.store.admit_model(payload.base)  # its message may have been released
            self.put_payload(handle, payload)

    def put_payload(self, handle: int, payload: ModelPayload | UpdatePayload | Failure) -> None:
        """Store `payload`. Its arrays that exceed the memory budget are replaced in place by spilled ones."""
        if not isinstance(payload, Failure):
            arrays = _get_arrays(payload)
            if not isinstance(arrays, DeviceModel):
                self.store.admit_model(arrays)
            elif not arrays.is_on_accelerator and not self.store.reserve_bytes(arrays, arrays.size_bytes):
                payload = self._copy_to_host(payload)
        if isinstance(payload, ModelPayload) and payload.encoded:
            self.store.admit_model(payload.encoded)
        for records in (getattr(payload, "extras", None), getattr(payload, "reply_extras", None)):
            if records:
                admit_records(self.store, records)
        self.payloads[handle] = payload
        evict_all_pages()

    def _copy_to_host(self, payload: Any) -> Any:
        """Return `payload` with NumPy arrays in place of a `DeviceModel`."""
        if isinstance(payload, Failure) or not isinstance(device_model := _get_arrays(payload), DeviceModel):
            return payload
        self.store.admit_model(model := device_model.to_host())
        return replace(payload, model=model) if isinstance(payload, ModelPayload) else replace(payload, arrays=model)

    def _execute_operation(self, operation: Operation) -> Any:
        try:
            match operation:
                case ConfigureOperation():
                    return self._configure(operation)
                case AggregateOperation():
                    return self._aggregate(operation)
                case ReportOperation():
                    return self._report(operation)
                case FetchOperation():
                    return self._get_payload(operation.handle)
                case RebaseOperation():
                    self._rebase(operation)
                case StoreOperation():
                    self.put_payload(operation.output, ModelPayload(model=operation.model, buffers=operation.buffers))
                case ReleaseOperation():
                    self.aggregator_host.release_nodes(operation.nodes)
                    self._encoder.release_nodes(operation.nodes)
                    for handle in operation.handles:
                        self.payloads.pop(handle, None)
        except _MissingPayloadError as error:
            return error.args[0]
        return None

    def _get_payload(self, handle: int, is_read: bool = True) -> Any:
        """Return the payload of `handle`. If `is_read`, a `DeviceModel` in it moves to the host."""
        if isinstance(payload := self.payloads.get(handle, MISSING_PAYLOAD), Failure):
            raise _MissingPayloadError(payload)
        if is_read:
            payload = self.payloads[handle] = self._copy_to_host(payload)
        return payload

    def _configure(self, operation: ConfigureOperation) -> dict[int, tuple[int, int]]:
        node, source = self.aggregator_host.get_node(operation.aggregator), self._get_payload(operation.model)
        with self._name_strategy_errors(operation):
            messages = node.configure(operation, source)
        stored: dict[int, tuple[int, int]] = {}
        for message in messages.values():
            if id(message) not in stored:
                size_bytes = get_size_bytes(message.encoded or message.model)
                handle = operation.first_output + len(stored)
                stored[id(message)] = handle, size_bytes + count_extra_bytes(message.extras)
                self.put_payload(handle, message)
        return {child: stored[id(message)] for child, message in messages.items()}

    def _aggregate(self, operation: AggregateOperation) -> AggregateResult:
        node, source = self.aggregator_host.get_node(operation.aggregator), self._get_payload(operation.model)
        inputs = [(child, self.payloads.pop(child.handle, MISSING_PAYLOAD)) for child in operation.inputs]
        failures = {child.handle: payload for child, payload in inputs if isinstance(payload, Failure)}
        replies = [(child, payload) for child, payload in inputs if child.handle not in failures]
        output: ModelPayload | UpdatePayload
        with self._name_strategy_errors(operation):
            if operation.message_type == "train":
                output, result = node.aggregate_train(operation, source, replies)
            else:
                output, result = node.aggregate_evaluate(operation, replies)
        self.put_payload(operation.output, output)
        return replace(result, rejections=result.rejections | failures)

    def _report(self, operation: ReportOperation) -> int | Failure:
        source = self._get_payload(operation.model, is_read=not self._encoder.codec.is_lossless)
        message = self._get_payload(operation.message)
        sender = operation.service, operation.node
        self._encoder.resolve_state(sender, operation.is_previous_lost)
        try:
            arrays = self._encoder.encode_update(sender, source.model, message.model, operation.step)
        except CodecError as error:
            return Failure(str(error), "invalid")
        update = UpdatePayload(
            arrays=arrays,
            metrics=source.metrics,
            base=message.model,
            base_handle=operation.message,
            codec=self._encoder.codec.name,
            names=source.reply_names,
            extras=source.reply_extras,
        )
        self.put_payload(operation.output, update)
        return get_size_bytes(arrays) + count_extra_bytes(update.extras)

    def _rebase(self, operation: RebaseOperation) -> None:
        handles = operation.message, operation.model, operation.reported_model
        message, source, reported = map(self._get_payload, handles)
        model = rebase_model(source.model, reported.model, message.model, message.buffers)
        rebased = replace(
            message,
            model=model,
            encoded={},
            metrics=source.metrics,
            reply_names=source.reply_names,
            reply_extras=source.reply_extras,
        )
        self.put_payload(operation.output, rebased)

    def _train(self, operations: list[TrainOperation]) -> list[TrainResult | Failure]:
        messages = [self.payloads.get(operation.message, MISSING_PAYLOAD) for operation in operations]
        requests = {
            index: NodeRequest(
                service=operation.service,
                node=operation.node,
                round=operation.server_round,
                step=operation.step,
                message=message,
                node_config=operation.node_config,
                config=operation.config,
                observation_bytes=operation.observation_bytes,
            )
            for index, (operation, message) in enumerate(zip(operations, messages, strict=True))
            if not isinstance(message, Failure)
        }
        results = list(messages)
        responses = self._run_requests(list(requests.values())) if requests else []
        for (index, request), response in zip(requests.items(), responses, strict=True):
            results[index] = self._store_response(operations[index], request, response)
        return results

    def _store_response(self, operation: TrainOperation, request: NodeRequest, response: NodeResponse) -> TrainResult:
        metrics, outcome, reason = response.metrics, response.outcome, response.reason
        is_training = request.message.message_type == "train"
        if outcome == "delivered" and is_training:
            reason = find_metrics_error(metrics, self.aggregator_host.weight_keys)
            outcome = "invalid" if reason else outcome
        arrays, codec_name = response.update, LOSSLESS_CODEC
        if is_training and not self._encoder.codec.is_lossless:
            sender = operation.service, operation.node
            is_previous_lost = operation.node_config.get("last-outcome") not in ("delivered", "pending")
            self._encoder.resolve_state(sender, is_previous_lost)
            if outcome == "delivered" and operation.is_encoded:
                codec_name = self._encoder.codec.name
                try:
                    arrays = self._encoder.encode_update(sender, to_host(arrays), request.message.model, operation.step)
                except CodecError as error:
                    return TrainResult(outcome="invalid", reason=str(error))
        if outcome == "delivered":
            update = UpdatePayload(
                arrays=arrays,
                metrics=metrics,
                base=request.message.model if is_training else {},
                base_handle=operation.message,
                codec=codec_name,
                names=response.names,
                extras=response.extras,
            )
            self.put_payload(operation.output, update)

        def get_number(key: str) -> float | None:
            return float(metrics[key]) if isinstance(metrics.get(key), int | float) else None

        return TrainResult(
            size_bytes=get_size_bytes(arrays) + count_extra_bytes(response.extras),
            outcome=outcome,
            reason=reason,
            samples=get_number(WEIGHT_KEY),
            processed_samples=get_number("samples-processed" if "samples-processed" in metrics else WEIGHT_KEY),
            loss=get_number("train_loss"),
        )

    @contextmanager
    def _name_strategy_errors(self, operation: ConfigureOperation | AggregateOperation) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            key = operation.aggregator
            strategy = getattr(self.aggregator_host.config.tiers, key.tier).strategy
            location = f"tiers.{key.tier}.strategy: {strategy} failed at {key.name} in round {operation.server_round}"
            raise RunError(f"{location}: {format_user_error(error)}") from error
