"""Fast construction and reading of Flower's messages and records, for vehicles and aggregators.

Flower validates each item at each write, and parses an array's header at each read. For a small model that costs
more than the training. Bypassing it needs Flower's private API. Only this module uses that, and it is why Flower's
minor version is pinned.
"""

import copy
import inspect
import io
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from math import inf
from time import time
from typing import Any, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, Metadata, MetricRecord, RecordDict
from flwr.app.message.recorddict import _SyncedDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod.utils import make_ffn
from flwr.clientapp.typing import Mod
from flwr.common.config import get_project_dir as get_project_dir
from flwr.serverapp.strategy.dp_adaptive_clipping import (
    DifferentialPrivacyAdaptiveBase as DifferentialPrivacyAdaptiveBase,
)
from flwr.serverapp.strategy.dp_fixed_clipping import (
    DifferentialPrivacyFixedClippingBase as DifferentialPrivacyFixedClippingBase,
)
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords as aggregate_metricrecords
from flwr.serverapp.strategy.strategy_utils import sample_nodes as sample_nodes
from flwr.supercore.task_identity import TaskIdentity
from numpy.typing import NDArray

from ...sim.core.arrays import Model
from . import messages
from .spill import MIN_SPILL_BYTES, ArrayStore, evict_pages

SERIALIZABLE_CLASSES = (*messages.MESSAGE_CLASSES, Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict)
"""The classes that requests, responses and the state of strategies and vehicles may contain, for `serialization`."""

NUMPY_STYPE = "numpy.ndarray"
NUMERIC_DTYPES = frozenset(np.dtype(code).name for code in "?bhiqBHIQefd")
"""Those that a checkpoint stores as arrays."""

Record = TypeVar("Record")


class LazyArray(Array):
    """Refers to an `ndarray`, and serializes it only if `data` is read."""

    def __init__(self, array: NDArray[Any], load: Callable[[], NDArray[Any]] | None = None) -> None:
        """With `load`, which runs at each read, `array` gives only the dtype and shape."""
        source = load or array
        vars(self).update(dtype=_get_dtype_name(array.dtype), shape=array.shape, stype=NUMPY_STYPE, source=source)

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        np.save(file := io.BytesIO(), array := read_array(self))
        evict_pages(array)
        return file.getvalue()

    def numpy(self) -> NDArray[Any]:
        array_copy = (array := read_array(self)).copy()
        evict_pages(array)
        return array_copy


class UncheckedRecordDict(RecordDict):
    """Flower's `RecordDict` writes each record back into itself whenever one of these views is read."""

    def _create_view(self, cls: type) -> Any:
        view: Any = _SyncedDict(self, cls)
        records = vars(self)["_data"]
        vars(view)["_data"] = {name: record for name, record in records.items() if cls in type(record).__mro__}
        return view

    array_records = property(lambda self: self._create_view(ArrayRecord))
    metric_records = property(lambda self: self._create_view(MetricRecord))
    config_records = property(lambda self: self._create_view(ConfigRecord))


_EMPTY_ATTRIBUTES: dict[type, Any] = {
    cls: vars(cls()) for cls in (ArrayRecord, ConfigRecord, MetricRecord, RecordDict, UncheckedRecordDict)
}


def build_unchecked_record(cls: type[Record], items: dict[str, Any]) -> Record:
    """Return a record that uses the dictionary `items`, which is known to be valid, without copying it."""
    record = cls.__new__(cls)
    vars(record).update(_EMPTY_ATTRIBUTES[cls], _data=items)
    return record


def build_array_record(model: Model) -> ArrayRecord:
    return build_unchecked_record(ArrayRecord, {name: LazyArray(array) for name, array in model.items()})


def build_message(
    message_type: str, server_round: int, source: int, target: int, records: dict[str, Any], run_id: int = 0
) -> Message:
    """Return a request as an app gets it, or a reply as a strategy gets it."""
    metadata = Metadata(run_id, "", source, target, "", str(server_round), time(), inf, message_type)
    message = Message.__new__(Message)
    vars(message).update(_metadata=metadata, _content=build_unchecked_record(UncheckedRecordDict, records), _error=None)
    return message


def read_array_record(record: Mapping[str, Array]) -> Model:
    """Return read-only views of the arrays of `record`."""
    return {name: read_array(array) for name, array in record.items()}


def count_extra_bytes(records: Mapping[str, Mapping[str, Any]]) -> int:
    """Return the total size of the arrays in `records`."""
    if not records:
        return 0
    values = (value for record in records.values() for value in record.values())
    arrays = (value for value in values if isinstance(value, Array))
    return sum(read_array(array).nbytes if array.stype == NUMPY_STYPE else len(array.data) for array in arrays)


def admit_records(store: ArrayStore, records: Mapping[str, Any]) -> None:
    """Apply `store.admit_array` in place to the numeric arrays in `records`, such as a vehicle's state."""
    for record in records.values():
        for name, array in vars(record)["_data"].items():
            if not isinstance(array, Array) or array.stype != NUMPY_STYPE:
                continue
            if "data" not in vars(array) and isinstance(source := vars(array)["source"], np.ndarray):
                vars(array)["source"] = store.admit_array(source)
            elif len(array.data) >= MIN_SPILL_BYTES and array.dtype in NUMERIC_DTYPES:
                vars(record)["_data"][name] = LazyArray(store.admit_array(read_array(array)))


def initialize_task_identity() -> None:
    """Let `Message(content, node, type)` work outside Flower's runtime, and inside its Ray actors."""
    for name in ("task_id", "run_id", "node_id"):
        try:
            getattr(TaskIdentity, name)
        except RuntimeError:
            setattr(TaskIdentity, name, 0)


def is_legacy_app(app: Any) -> bool:
    """Return whether a ClientApp was built from a `client_fn`, and so uses Flower's older API."""
    return app._call is not None


def read_array(array: Array) -> NDArray[Any]:
    """Return a read-only view of `array`."""
    if "data" not in vars(array):
        source = vars(array)["source"]
        (view := (source() if callable(source) else source).view()).flags.writeable = False
        return view
    data = array.data
    start = 10 + int.from_bytes(data[8:10], "little")
    shape, is_fortran, dtype = _parse_header(data[8:start])
    return np.frombuffer(data, dtype, offset=start).reshape(shape, order="F" if is_fortran else "C")


@lru_cache
def _get_dtype_name(dtype: np.dtype[Any]) -> str:
    return dtype.name


@lru_cache(maxsize=4096)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


def rewrap_handlers(app: ClientApp, outer_mod: Mod, inner_mod: Mod) -> ClientApp:
    """Return a copy of `app` in which each handler that has mods runs inside `[outer_mod, *mods, inner_mod]`."""
    wrapper_code = make_ffn(app, [outer_mod]).__code__  # Flower keeps mods only in nested closures with this code

    def rewrap_handler(handler: Any) -> Any:
        mods = []
        while getattr(handler, "__code__", None) is wrapper_code:
            closure = inspect.getclosurevars(handler).nonlocals
            mods.append(closure["_mod"])
            handler = closure["_ffn"]
        return make_ffn(handler, [outer_mod, *mods, inner_mod]) if mods else handler

    app_copy = copy.copy(app)
    app_copy._registered_funcs = {name: rewrap_handler(handler) for name, handler in app._registered_funcs.items()}
    return app_copy
