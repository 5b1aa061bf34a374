from collections import deque

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.hierarchy.protocol.messages import MESSAGE_CLASSES, ModelPayload, NodeRequest
from motorcade.hierarchy.protocol.serialization import dumps, loads

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary()
nested = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(scalars, inner)
)


@given(nested)
def test_builtin_values_round_trip(value):
    assert loads(dumps(value)) == value


def test_arrays_keep_their_type_shape_and_identity():
    transposed = np.arange(6, dtype=np.float16).reshape(2, 3).T
    restored = loads(dumps([transposed, transposed, np.array(True), np.float32(1.5), np.zeros((0, 2)), deque([1], 3)]))
    np.testing.assert_array_equal(restored[0], transposed, strict=True)
    assert restored[0] is restored[1]
    assert (restored[2].shape, type(restored[3]), restored[4].shape, restored[5].maxlen) == ((), np.float32, (0, 2), 3)


def test_only_allowed_classes_are_serialized_or_constructed():
    request = NodeRequest("s", 2, 1, "1", ModelPayload({}, config={"lr": 0.5}), {"name": "v2"}, observation_bytes=b"x")
    assert loads(dumps(request, *MESSAGE_CLASSES), *MESSAGE_CLASSES) == request
    with pytest.raises(TypeError, match="NodeRequest"):
        dumps(request)
    with pytest.raises(KeyError):
        loads(dumps(request, *MESSAGE_CLASSES))
