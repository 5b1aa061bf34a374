"""Validation of the results that a host returns, before the simulator reads them."""

from typing import Any

from pydantic import TypeAdapter

from ...hierarchy.protocol.messages import LOSS_OUTCOMES
from ...hierarchy.protocol.node_ids import NO_NODE
from ...hierarchy.protocol.operations import (
    AggregateOperation,
    AggregateResult,
    ConfigureOperation,
    Failure,
    FetchOperation,
    Operation,
    ReportOperation,
    TrainOperation,
    TrainResult,
)
from ...hierarchy.transport.frames import ProtocolError
from ...hierarchy.transport.payloads import validate_fields, validate_payload
from ...sim.core.failures import raise_if_fatal
from .session import decode_value

MESSAGES_ADAPTER = TypeAdapter(dict[int, tuple[int, int]])


def decode_results(data: bytes, operations: list[Operation]) -> list[Any]:
    """Return the result of each of `operations`. Raises `ProtocolError` if `data` is anything else."""
    try:
        results = decode_value(data)
        for operation, result in zip(operations, results, strict=True):
            _validate_result(operation, result)
    except Exception as error:
        raise_if_fatal(error, "decoding a host's results")
        raise ProtocolError(f"{error!s:.200}") from None
    return results


def _validate_result(operation: Operation, result: Any) -> None:
    match operation:
        case _ if isinstance(result, Failure):
            _validate_failure(result)
        case ConfigureOperation():
            messages = MESSAGES_ADAPTER.validate_python(result, strict=True)
            handles = range(operation.first_output, operation.first_output + len(operation.children) + 1)
            if NO_NODE not in messages or not all(
                handle in handles and size >= 0 for handle, size in messages.values()
            ):
                raise ValueError("its messages have invalid handles or sizes")
        case TrainOperation():
            validate_fields(result, TrainResult)
            if result.outcome not in ("delivered", "failed", "invalid") or result.size_bytes < 0:
                raise ValueError(f"it reports the outcome {result.outcome!r} with {result.size_bytes} bytes")
        case AggregateOperation():
            validate_fields(result, AggregateResult)
            for failure in result.rejections.values():
                _validate_failure(failure)
        case ReportOperation() if not isinstance(result, int) or result < 0:
            raise ValueError(f"it reports a size of {result!r}")
        case FetchOperation():
            validate_payload(result)


def _validate_failure(failure: Failure) -> None:
    validate_fields(failure, Failure)
    if failure.outcome not in LOSS_OUTCOMES:
        raise ValueError(f"it reports the outcome {failure.outcome!r}")
