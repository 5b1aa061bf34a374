import tracemalloc

import numpy as np
import pytest
from flwr.app import ArrayRecord
from safetensors.numpy import load_file

from motorcade.hierarchy.protocol.flower_compat import build_array_record, read_array_record
from motorcade.server import InputError
from motorcade.server.storage.checkpoint import read_checkpoint, write_checkpoint
from motorcade.server.storage.schema import FORMAT_VERSION


def test_arrays_of_any_layout_round_trip_in_a_valid_safetensors_file(tmp_path):
    matrix = np.arange(6, dtype=np.float16).reshape(2, 3)
    arrays = [matrix.T, matrix[:, ::2], np.array(True), np.zeros((0, 2)), np.arange(3, dtype=">i4"), np.uint64(7)]
    write_checkpoint(tmp_path / "file", {"arrays": arrays, "record": build_array_record({"w": matrix}), "bytes": b""})
    state = read_checkpoint(tmp_path / "file")
    for actual, expected in zip(state["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(actual, expected.astype(expected.dtype.newbyteorder("=")), strict=True)
    assert state["arrays"][0].flags.writeable and state["bytes"] == b"" and type(state["record"]) is ArrayRecord
    np.testing.assert_array_equal(state["record"]["w"].numpy(), matrix, strict=True)
    assert len(load_file(tmp_path / "file")) == 9


def test_a_flipped_bit_in_any_byte_is_detected(tmp_path):
    write_checkpoint(path := tmp_path / "file", {"w": np.arange(4.0)})
    original = path.read_bytes()
    for index in range(len(original)):
        damaged = bytearray(original)
        damaged[index] ^= 1 << index % 8
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_checkpoint(path)


def test_a_later_format_is_refused(tmp_path):
    write_checkpoint(tmp_path / "file", {"format": FORMAT_VERSION + 1})
    with pytest.raises(InputError, match=f"format {FORMAT_VERSION + 1} is from a later release"):
        read_checkpoint(tmp_path / "file")


def test_writing_and_reading_make_no_second_copy_of_the_state(tmp_path):
    array_bytes = 1 << 20
    models = [{str(index): np.ones(array_bytes, np.uint8) for index in range(8)} for _ in range(2)]
    state = {
        "model": models[0],
        "held": build_array_record(models[1]),
        "bytes": [bytes([i]) * array_bytes for i in range(8)],
    }
    tracemalloc.start()
    try:
        write_checkpoint(tmp_path / "file", state)
        write_peak = tracemalloc.get_traced_memory()[1]
        restored = read_checkpoint(tmp_path / "file")
        read_peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert write_peak < array_bytes and read_peak < 27 * array_bytes
    np.testing.assert_equal(read_array_record(restored["held"]), models[1])
