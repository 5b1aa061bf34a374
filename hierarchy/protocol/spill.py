"""Arrays beyond a memory budget, as views of a memory-mapped temporary file.

A spilled array is an ordinary `ndarray` with the same values, order and flags, so no reader has to know. Its pages
count towards the process's memory only from a read until the next eviction. The file has no name, so no other user
can open it, and the operating system frees it however the process ends.
"""

import mmap
import tempfile
import threading
import weakref
from collections import defaultdict
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ...sim.core.arrays import Model
from ...sim.core.exceptions import RunError

MIN_SPILL_BYTES = 4096
"""A smaller array stays in memory, and is not counted."""
MIN_SEGMENT_BYTES = 2**26
_DONT_NEED = getattr(mmap, "MADV_DONTNEED", None)  # Windows trims a process's mapped pages itself


class _Segment(mmap.mmap):
    """The mapping of one sparse file."""

    file: IO[bytes]

    def evict_pages(self, *span: int) -> None:
        if _DONT_NEED is not None:
            self.madvise(_DONT_NEED, *span)


@dataclass(frozen=True, slots=True)
class _Extent:
    segment: _Segment
    offset: int
    size_bytes: int


_segments: weakref.WeakSet[_Segment] = weakref.WeakSet()
_extents: dict[int, _Extent] = {}
"""By the `id` of the array that owns it, which is the `base` of every view."""


class ArrayStore:
    """Leaves arrays in memory while they fit `budget_bytes`, and spills the others. Garbage collection frees both."""

    def __init__(self, budget_bytes: float) -> None:
        self.budget_bytes = budget_bytes
        self.file_bytes = 0
        """The size of all extents, free ones included."""
        self._resident_sizes: dict[int, int] = {}
        self._released_sizes: list[int] = []
        self._resident_bytes = 0
        self._free_extents: defaultdict[int, list[_Extent]] = defaultdict(list)
        self._segment: _Segment | None = None
        self._segment_offset = 0
        self._lock = threading.RLock()

    def admit_array(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return `array`, now counted against the budget, or a spilled copy. Raises `RunError` if the disk is full."""
        if array.nbytes < MIN_SPILL_BYTES:
            return array
        owner = array.base if isinstance(array.base, np.ndarray) else array
        with self._lock:
            if id(owner) in _extents:
                return array
            return array if self.reserve_bytes(owner, owner.nbytes) else self._spill_array(array)

    def reserve_bytes(self, owner: object, size_bytes: int) -> bool:
        """Count `size_bytes` against the budget for the lifetime of `owner`, once. Returns whether they fit."""
        with self._lock:
            if id(owner) in self._resident_sizes:
                return True
            while self._released_sizes:
                self._resident_bytes -= self._released_sizes.pop()
            if self._resident_bytes + size_bytes > self.budget_bytes:
                return False
            self._resident_bytes += size_bytes
            self._resident_sizes[id(owner)] = size_bytes
            weakref.finalize(owner, self._release_resident, id(owner))
        return True

    def admit_model(self, model: Model) -> None:
        """Apply `admit_array` in place, so that payloads that share `model` still do."""
        for name, array in model.items():
            if array.nbytes >= MIN_SPILL_BYTES:
                model[name] = self.admit_array(array)

    def _release_resident(self, owner_id: int) -> None:
        """A finalizer, which may run while this thread holds the lock."""
        self._released_sizes.append(self._resident_sizes.pop(owner_id))

    def _release_extent(self, owner_id: int) -> None:
        extent = _extents.pop(owner_id)
        self._free_extents[extent.size_bytes].append(extent)

    def _spill_array(self, array: NDArray[Any]) -> NDArray[Any]:
        order: Any = "F" if np.isfortran(array) else "C"
        try:
            extent = self._allocate_extent(array.nbytes)
            # A write through the mapping would end the process with SIGBUS on a full disk.
            extent.segment.file.seek(extent.offset)
            extent.segment.file.write(array.ravel(order).view(np.uint8).data)
            extent.segment.file.flush()
        except OSError as error:
            raise RunError(
                f"arrays beyond memory_budget_bytes = {self.budget_bytes:g} cannot be written to "
                f"{tempfile.gettempdir()}: {error.strerror}. Free some space, set TMPDIR or raise the budget, "
                "then pass --resume."
            ) from None
        owner = np.frombuffer(extent.segment, array.dtype, array.size, extent.offset)
        owner.flags.writeable = array.flags.writeable
        _extents[id(owner)] = extent
        weakref.finalize(owner, self._release_extent, id(owner))
        return owner.reshape(array.shape, order=order)

    def _allocate_extent(self, size_bytes: int) -> _Extent:
        # Eight size classes to each power of two let an array that grows reuse the extents of others.
        step = max(mmap.PAGESIZE, 1 << (size_bytes.bit_length() - 4))
        size_bytes += -size_bytes % step
        if self._free_extents[size_bytes]:
            return self._free_extents[size_bytes].pop()
        if self._segment is None or self._segment_offset + size_bytes > len(self._segment):
            self._segment = _create_segment(max(MIN_SEGMENT_BYTES, size_bytes, self.file_bytes // 4))
            self._segment_offset = 0
        self._segment_offset += size_bytes
        self.file_bytes += size_bytes
        return _Extent(self._segment, self._segment_offset - size_bytes, size_bytes)


def evict_pages(array: NDArray[Any]) -> None:
    """Drop `array` from this process's memory until its next read, if it is spilled."""
    if extent := _extents.get(id(array.base)):
        extent.segment.evict_pages(extent.offset, extent.size_bytes)


def evict_all_pages() -> None:
    """Apply `evict_pages` to every spilled array."""
    if _extents:
        for segment in list(_segments):
            segment.evict_pages()


def _create_segment(size_bytes: int) -> _Segment:
    file = tempfile.TemporaryFile(prefix="motorcade-")  # noqa: SIM115
    file.truncate(size_bytes)
    segment = _Segment(file.fileno(), size_bytes)
    segment.file = file
    weakref.finalize(segment, file.close)
    _segments.add(segment)
    return segment
