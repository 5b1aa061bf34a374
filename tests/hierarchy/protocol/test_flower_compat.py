"""Our quick ways with Flower's records must give what its own give."""

import ast
import copy

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from hypothesis import given
from hypothesis.extra import numpy as arrays

from motorcade.hierarchy.protocol.flower_compat import (
    build_array_record,
    build_message,
    build_unchecked_record,
    initialize_task_identity,
    is_legacy_app,
    read_array_record,
)

PUBLIC_MODULES = {
    "flwr.app",
    "flwr.clientapp",
    "flwr.clientapp.mod",
    "flwr.serverapp",
    "flwr.serverapp.strategy",
    "flwr.simulation",
}


def build_records():
    return {
        "a": build_array_record({"w": np.ones(2)}),
        "m": build_unchecked_record(MetricRecord, {"n": 1}),
        "c": ConfigRecord({"lr": 0.1}),
    }


@given(arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_are_read_and_held_as_flower_would(array):
    for each in (array, array.T):
        expected, actual = Array(each), build_array_record({"w": each})["w"]
        for read in (actual.numpy(), read_array_record({"w": actual})["w"], read_array_record({"w": expected})["w"]):
            np.testing.assert_array_equal(read, expected.numpy(), strict=True)
        assert (actual.shape, actual.stype, actual.data) == (expected.shape, expected.stype, expected.data)


def test_a_reader_cannot_change_the_array_that_is_held():
    record = build_array_record({"w": (held := np.ones(2))})
    record["w"].numpy()[:] = 5
    assert held.tolist() == [1, 1] and not read_array_record(record)["w"].flags.writeable


def test_a_message_equals_one_that_flower_builds():
    actual = build_message("train", 3, 4, 7, build_records())
    expected = Message(content=RecordDict(dict(actual.content)), metadata=copy.copy(actual.metadata))
    assert vars(actual) == vars(expected)
    for view in ("array_records", "metric_records", "config_records"):
        assert (
            getattr(actual.content, view) == getattr(expected.content, view) and len(getattr(actual.content, view)) == 1
        )
    reply = Message(RecordDict(), reply_to=actual).metadata
    assert (reply.src_node_id, reply.dst_node_id, reply.group_id, reply.message_type) == (7, 4, "3", "train")


def test_its_views_write_through_and_its_records_still_check_what_is_added():
    content = build_message("train", 3, 0, 1, build_records()).content
    content.array_records["b"] = ArrayRecord()
    del content.config_records["c"]
    assert list(content) == ["a", "m", "b"]
    for record, value in (
        (content, 1),
        (content["m"], "text"),
        (content["a"], 1),
        (content.array_records, content["m"]),
    ):
        with pytest.raises(TypeError):
            record["new"] = value


@pytest.mark.parametrize("cls", [ArrayRecord, ConfigRecord, MetricRecord, RecordDict])
def test_flowers_records_have_the_private_attributes_that_are_written(cls):
    assert "_data" in vars(cls())
    assert vars(build_unchecked_record(cls, {})).keys() == vars(cls()).keys()


def test_flowers_arrays_and_views_have_the_private_attributes_that_are_written():
    assert {"dtype", "shape", "stype", "data"} <= vars(Array(np.ones(1))).keys()
    view = build_message("train", 3, 0, 1, build_records()).content.array_records
    assert vars(view).keys() == vars(RecordDict().array_records).keys() - {"__orig_class__"}
    assert type(view) is type(RecordDict().array_records)


def test_flowers_task_identity_and_client_app_have_the_private_attributes_that_are_used():
    initialize_task_identity()
    assert Message(RecordDict(), 7, "train").metadata.dst_node_id == 7
    assert is_legacy_app(ClientApp(client_fn=lambda context: None)) and not is_legacy_app(ClientApp())


def find_private_uses(source):
    """Return the imports from Flower's internal modules, and a Flower importer's uses of private attributes."""
    nodes = list(ast.walk(ast.parse(source)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    modules = {module for module in modules if module.partition(".")[0] == "flwr"}
    attributes = {
        ast.unparse(node)
        for node in nodes
        if modules and isinstance(node, ast.Attribute) and node.attr.startswith("_") and not node.attr.endswith("__")
        if ast.unparse(node.value) not in ("self", "super()", "cls", "os", "sys")
    }
    return modules - PUBLIC_MODULES | attributes


def test_no_other_module_uses_flowers_private_parts(root):
    parts = ("sim", "messages", "hierarchy", "client", "server")
    files = [file for part in parts for file in (root / part).rglob("*.py")]
    uses = {file.relative_to(root).as_posix(): find_private_uses(file.read_text()) for file in files}
    assert {"flwr.supercore.task_identity", "app._call"} <= uses.pop("hierarchy/protocol/flower_compat.py")
    assert {name: found for name, found in uses.items() if found} == {}
