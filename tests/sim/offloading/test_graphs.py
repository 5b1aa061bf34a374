import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.sim.core.exceptions import InputError
from motorcade.sim.offloading.dot import read_dot
from motorcade.sim.offloading.graph_files import read_graph, read_graphs

DOT = """digraph G {
  a [size="1"]
  b [size="2", expect_size="7"]
  c [size="3"]
  a -> b [size="4"]
  a -> c [size="4"]
}
"""
WORK = {"a": 1, "b": 2, "c": 3}


def read_graph_text(tmp_path, text, name="graph.gv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    graph = read_graph(tmp_path / name)
    names = ["owner", *graph.names, "owner"]
    edges = zip(graph.source, graph.target, graph.data, strict=True)
    return dict(zip(graph.names, graph.work[1:-1], strict=True)), {(names[a], names[b]): n for a, b, n in edges}


@pytest.mark.parametrize(
    "text",
    [
        DOT,
        "\ufeff// a title\r\n\r\n" + DOT.replace("\n", "\r\n"),
        DOT.strip() + ";\n\x1a",
        DOT.replace('"7"', '"7.\\\n0", label=<<!-- <b> -->x>'),
        DOT.replace("size", "Size").replace("digraph", "DiGraph"),
        DOT.replace("a -> b", '"a" -> "b"').replace("}", 'a -> c [size="4"] }'),
        "digraph { a [weight=1, output=4]; b [weight=2, output=7]; c [weight=3]; a -> {b c} }",
        "digraph { node [size=3]; edge [size=4]; a -> c; subgraph s { a [size=1]; b [size=2 output=7] } a -> b }",
        """# made by hand
        strict digraph "my graph" {
          rankdir = LR; graph [label="a -> z"]  /* z [size=1] */
          a:out:s -> b, c [size=4e+0][label=<<b>x</b>>]
          a [size=.1e1; label="say \\"]\\""]; b [size=2.0, output="7" + ".0"]; "c" [size=30e-1]
        }""",
    ],
)
def test_dot_is_read_however_it_is_typed(tmp_path, text):
    edges = {("owner", "a"): 4, ("a", "b"): 4, ("a", "c"): 4, ("b", "owner"): 7, ("c", "owner"): 4}
    assert read_graph_text(tmp_path, text) == (WORK, edges)


def test_a_chain_gives_each_of_its_edges_the_attributes(tmp_path):
    _, edges = read_graph_text(tmp_path, "digraph { node [size=1]; a -> b -> c [size=2] }")
    assert edges == {("owner", "a"): 2, ("a", "b"): 2, ("b", "c"): 2, ("c", "owner"): 2}


@given(st.lists(st.sampled_from([*'{}[]=;,:+"<>#\n ', "->", "/*", "a", "1", "size", "node", "subgraph"])))
def test_any_text_is_a_graph_or_gets_a_message(message_part):
    with suppress(InputError):
        assert read_dot("digraph { z [size=1] " + "".join(message_part) + "}").subtask_count >= 1


def build_wfformat(parent="a"):
    tasks = [
        {"id": "c", "parents": [parent, "b"], "inputFiles": ["x", "y"], "outputFiles": ["out"]},
        {"id": "a", "children": ["c"], "inputFiles": ["in"], "outputFiles": ["x", "log"]},
        {"id": "b", "outputFiles": ["y"]},
    ]
    files = [{"id": name, "sizeInBytes": size} for size, name in enumerate(["in", "x", "y", "out", "log"], 1)]
    runs = [{"id": name, "runtimeInSeconds": work} for name, work in WORK.items()]
    specification = {"tasks": tasks, "files": files}
    return json.dumps({"workflow": {"specification": specification, "execution": {"tasks": runs}}})


def test_a_wfformat_edge_carries_the_files_that_its_ends_share(tmp_path):
    edges = {("owner", "a"): 1, ("owner", "b"): 0, ("a", "c"): 2, ("b", "c"): 3, ("c", "owner"): 4}
    assert read_graph_text(tmp_path, build_wfformat(), "flow.JSON") == (WORK, edges)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.gv", DOT.replace("}", "c -> a [size=1] }"), "cycle: a -> c -> a"),
        ("g.gv", DOT.replace("}", "z -> a }"), 'unknown parent "z"'),
        ("g.gv", DOT.replace("}", "a -> c [size=5] }"), "a -> c is given twice"),
        ("g.gv", DOT.replace('"3"', '"-3"'), "size of c is '-3'"),
        ("g.gv", DOT.replace('"3"', '"1,5"'), "size of c is '1,5'"),
        ("g.gv", DOT.replace('a -> c [size="4"]', "a -> c"), "a -> c is missing"),
        ("g.gv", DOT[:40], "is not DOT.*line"),
        ("g.gv", "", "is not DOT"),
        ("g.gv", "graph { a -- b }", "one digraph"),
        ("g.gv", DOT + DOT, "one digraph"),
        ("g.gv", DOT.replace("a -> c", "a -- c"), "line 6 has -; expected a name"),
        ("g.gv", DOT.replace("}", "d }"), "size of d is missing"),
        ("g.gv", "digraph { {N} -> {N} }".replace("N", " ".join(map(str, range(1001)))), "1,000,000 edges"),
        ("g.gv", "digraph {}", "0 subtasks"),
        ("g.gv", "digraph { a [size=0] }", "no subtask has any work"),
        ("g.gv", "digraph " + "{" * 40 + "}" * 40, "nested too deeply"),
        ("g.gv", b"\xff\xfe\x00", "not UTF-8"),
        ("g.json", build_wfformat("z"), 'unknown parent "z"'),
        ("g.json", build_wfformat()[:50], "line 1"),
        ("g.json", '{"workflow": {"tasks": []}}', "version 1.5"),
        ("g.json", '{"task_graph": {"tasks": []}}', '"dependencies" is missing'),
        ("g.json", '{"task_graph": 3}', "wrong type"),
        ("g.json", "[]", "neither WfFormat"),
        ("g.json", "[" * 100_000, "nested too deeply"),
        ("g.txt", DOT, "must end in one of"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_invalid_graphs_error_names_the_file_and_the_cause(tmp_path, name, text, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read_graph_text(tmp_path, text, name)


def test_a_missing_file_or_an_empty_directory_is_named(tmp_path):
    with pytest.raises(InputError, match="contains no task graph"):
        read_graphs(tmp_path)
    with pytest.raises(InputError, match=r"none\.gv: No such file"):
        read_graphs(tmp_path / "none.gv")


@pytest.mark.parametrize(
    ("name", "subtasks", "edges"),
    [
        ("daggen/random.20.0.gv", 20, 50),
        ("helloworld-forkjoin-10-chameleon.json", 10, 16),
        ("bacass-dirt02-001.json", 11, 14),
        ("srasearch-chameleon-10a-001.json", 22, 30),
        ("sleipnir_facerecognizer.json", 5, 5),
        ("sleipnir_navigator.json", 9, 13),
    ],
)
def test_public_graphs_have_their_known_sizes(shared, name, subtasks, edges):
    graph = read_graph(shared / "graphs" / name)
    assert (graph.subtask_count, graph.edge_count) == (subtasks, edges)
