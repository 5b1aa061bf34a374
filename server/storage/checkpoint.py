"""The checkpoint file: safetensors with a SHA-256 checksum, written and read one array at a time."""

import hashlib
import json
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from ...hierarchy.protocol import serialization
from ...hierarchy.protocol.flower_compat import SERIALIZABLE_CLASSES, LazyArray, read_array
from ...hierarchy.protocol.spill import ArrayStore, evict_pages
from ...sim.core.exceptions import InputError, RunError, format_error
from .filesystem import open_atomically
from .migrations import migrate_state
from .schema import FORMAT_VERSION

HEADER_START = b'{"__metadata__":{"sha256":"'
CHECKSUM_OFFSET = 8 + len(HEADER_START)
CHECKSUM_LENGTH = 64
"""The checksum is hexadecimal, and covers every other byte of the file."""


def write_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Replace `path` atomically. Raises `TypeError`, before any write, if `state` holds an unsupported type.

    The safetensors library writes only to bytes or to a path, and the checksum needs the stream.
    """
    wrappers: dict[type, Any] = {LazyArray: read_array}  # its `data` would cache a copy
    tensors = serialization.encode_tensors({"format": FORMAT_VERSION} | state, SERIALIZABLE_CLASSES, wrappers)
    tensors = dict(sorted(tensors.items(), key=lambda entry: -entry[1].itemsize))  # keeps each array aligned
    header = _build_header(tensors)
    checksum = hashlib.sha256(header[:CHECKSUM_OFFSET] + header[CHECKSUM_OFFSET + CHECKSUM_LENGTH :])
    with open_atomically(path) as file:
        file.write(header)
        for array in tensors.values():
            data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).data
            checksum.update(data)
            file.write(data)
            evict_pages(array)
        file.seek(CHECKSUM_OFFSET)
        file.write(checksum.hexdigest().encode())


def read_checkpoint(path: Path, memory_budget_bytes: float = inf) -> dict[str, Any]:
    """Return the state in `path`, migrated to the current format. Raises `InputError` if the file is damaged.

    Arrays beyond `memory_budget_bytes` are spilled as they are read.
    """
    store = ArrayStore(memory_budget_bytes)
    try:
        has_checksum = _verify_checksum(path)
        with safe_open(path, "numpy", backend="pread") as file:
            state = serialization.decode_tensors(
                lambda name: store.admit_array(file.get_tensor(name)), SERIALIZABLE_CLASSES, LazyArray
            )
        if state["format"] != 1 and not has_checksum:
            raise ValueError("the checksum is missing")
    except (RunError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path}: the file is damaged, or from a later release: {format_error(error)}") from None
    if state["format"] > FORMAT_VERSION:
        raise InputError(
            f"{path}: format {state['format']} is from a later release; this one reads up to {FORMAT_VERSION}"
        )
    return migrate_state(state)


def _build_header(tensors: dict[str, Any]) -> bytes:
    entries: dict[str, Any] = {"__metadata__": {"sha256": "0" * CHECKSUM_LENGTH}}
    offset = 0
    for name, array in tensors.items():
        dtype = "BOOL" if array.dtype.kind == "b" else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        entries[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": [offset, offset + array.nbytes]}
        offset += array.nbytes
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _verify_checksum(path: Path) -> bool:
    """Return whether the file has a checksum. Raises `ValueError` if it does not match."""
    with path.open("rb") as file:
        prefix = file.read(CHECKSUM_OFFSET)
        if prefix[8:] != HEADER_START:
            return False
        expected = file.read(CHECKSUM_LENGTH)
        if hashlib.file_digest(file, lambda: hashlib.sha256(prefix)).hexdigest().encode() != expected:
            raise ValueError("the SHA-256 checksum does not match the contents")
    return True
