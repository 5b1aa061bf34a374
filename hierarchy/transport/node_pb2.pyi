from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Frame(_message.Message):
    __slots__ = ("header_bytes", "body_bytes", "data")
    HEADER_BYTES_FIELD_NUMBER: _ClassVar[int]
    BODY_BYTES_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    header_bytes: int
    body_bytes: int
    data: bytes
    def __init__(self, header_bytes: _Optional[int] = ..., body_bytes: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class Transfer(_message.Message):
    __slots__ = ("id", "handle", "source_host", "target_host", "paced_s", "fraction", "service", "is_upload")
    ID_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_HOST_FIELD_NUMBER: _ClassVar[int]
    TARGET_HOST_FIELD_NUMBER: _ClassVar[int]
    PACED_S_FIELD_NUMBER: _ClassVar[int]
    FRACTION_FIELD_NUMBER: _ClassVar[int]
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    IS_UPLOAD_FIELD_NUMBER: _ClassVar[int]
    id: str
    handle: int
    source_host: str
    target_host: str
    paced_s: float
    fraction: float
    service: str
    is_upload: bool
    def __init__(self, id: _Optional[str] = ..., handle: _Optional[int] = ..., source_host: _Optional[str] = ..., target_host: _Optional[str] = ..., paced_s: _Optional[float] = ..., fraction: _Optional[float] = ..., service: _Optional[str] = ..., is_upload: _Optional[bool] = ...) -> None: ...

class TransferBatch(_message.Message):
    __slots__ = ("transfers", "targets")
    class TargetsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: HostStatus
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[HostStatus, _Mapping]] = ...) -> None: ...
    TRANSFERS_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    transfers: _containers.RepeatedCompositeFieldContainer[Transfer]
    targets: _containers.MessageMap[str, HostStatus]
    def __init__(self, transfers: _Optional[_Iterable[_Union[Transfer, _Mapping]]] = ..., targets: _Optional[_Mapping[str, HostStatus]] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("body_bytes", "measured_s", "error", "is_invalid")
    BODY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEASURED_S_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    IS_INVALID_FIELD_NUMBER: _ClassVar[int]
    body_bytes: int
    measured_s: float
    error: str
    is_invalid: bool
    def __init__(self, body_bytes: _Optional[int] = ..., measured_s: _Optional[float] = ..., error: _Optional[str] = ..., is_invalid: _Optional[bool] = ...) -> None: ...

class ReceiptBatch(_message.Message):
    __slots__ = ("receipts",)
    RECEIPTS_FIELD_NUMBER: _ClassVar[int]
    receipts: _containers.RepeatedCompositeFieldContainer[Receipt]
    def __init__(self, receipts: _Optional[_Iterable[_Union[Receipt, _Mapping]]] = ...) -> None: ...

class CheckRequest(_message.Message):
    __slots__ = ("was_unavailable", "released_nodes")
    WAS_UNAVAILABLE_FIELD_NUMBER: _ClassVar[int]
    RELEASED_NODES_FIELD_NUMBER: _ClassVar[int]
    was_unavailable: bool
    released_nodes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, was_unavailable: _Optional[bool] = ..., released_nodes: _Optional[_Iterable[int]] = ...) -> None: ...

class SaveRequest(_message.Message):
    __slots__ = ("handles",)
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    handles: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, handles: _Optional[_Iterable[int]] = ...) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class HostStatus(_message.Message):
    __slots__ = ("run_id", "handles")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    handles: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, run_id: _Optional[str] = ..., handles: _Optional[_Iterable[int]] = ...) -> None: ...
