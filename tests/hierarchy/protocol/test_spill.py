import errno
import sys
import tempfile

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.hierarchy.protocol import spill
from motorcade.hierarchy.protocol.spill import ArrayStore, evict_all_pages, evict_pages
from motorcade.sim.core.exceptions import RunError

MATRIX = np.arange(4096.0).reshape(64, 64)


@pytest.mark.parametrize("array", [MATRIX, MATRIX.T, MATRIX[::2, 1:], MATRIX > 7, np.broadcast_to(3, 5000)])
def test_a_spilled_array_has_the_same_values_dtype_order_and_flags(array):
    spilled = ArrayStore(0).admit_array(array)
    evict_all_pages()
    assert not np.shares_memory(spilled, array)
    np.testing.assert_array_equal(spilled, array, strict=True)
    assert (np.isfortran(spilled), spilled.flags.writeable) == (np.isfortran(array), array.flags.writeable)


def test_a_write_to_a_spilled_array_survives_eviction():
    spilled = ArrayStore(0).admit_array(MATRIX)
    spilled += 1
    evict_pages(spilled)
    np.testing.assert_array_equal(spilled, MATRIX + 1)


def test_views_count_once_and_a_freed_array_returns_its_budget():
    store = ArrayStore(MATRIX.nbytes)
    first, second = MATRIX.copy(), MATRIX.copy()
    assert store.admit_array(first) is first and store.admit_array(first[1:]).base is first
    assert (spilled := store.admit_array(second)) is not second and store.admit_array(spilled) is spilled
    del first
    assert store.admit_array(second) is second


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 9000)), max_size=60), st.sampled_from([0, 50_000]))
def test_reused_extents_never_overwrite_an_array_that_a_view_still_refers_to(assignments, budget_bytes):
    store, views = ArrayStore(budget_bytes), {}
    for value, (slot, size) in enumerate(assignments):
        views[slot] = value, store.admit_array(np.full(size, value))[::2]
        assert all((view == expected).all() for expected, view in views.values())


def test_the_file_does_not_grow_when_arrays_are_replaced_and_has_no_name(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    store = ArrayStore(0)
    for _ in range(50):
        spilled = store.admit_array(MATRIX)
    assert store.file_bytes == 2 * spilled.nbytes
    assert sys.platform == "win32" or not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems evict pages lazily")
def test_evicted_arrays_take_no_resident_memory():
    store, process = ArrayStore(0), psutil.Process()
    array = np.ones(2**20)
    start_bytes = process.memory_info().rss
    arrays = [store.admit_array(array) for _ in range(20)]  # more than one segment
    for spilled in arrays:
        assert spilled.sum() == array.size
        evict_pages(spilled)
    assert process.memory_info().rss - start_bytes < 2 * array.nbytes


def test_a_full_disk_names_the_budget_and_the_directory(monkeypatch):
    def create_segment(size_bytes):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(spill, "_create_segment", create_segment)
    with pytest.raises(RunError, match=r"memory_budget_bytes = 0 cannot be written to .*No space left.*TMPDIR"):
        ArrayStore(0).admit_array(MATRIX)
