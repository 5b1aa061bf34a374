import json

import pytest
from typer.testing import CliRunner

from motorcade.server.cli import app


def invoke_inspect(*arguments):
    return CliRunner().invoke(app, ["inspect", *map(str, arguments)])


@pytest.fixture
def trace(tmp_path):
    rows = [f"{t},a,{30 * t},0\n" for t in range(10, 21)] + [f"{t},b,400,{t}\n" for t in (12, 13, 18, 19)]
    (tmp_path / "trace.csv").write_text("time,id,x,y\n" + "".join(rows))
    return tmp_path / "trace.csv"


def test_a_trace_is_summarized_as_json_and_as_text(trace):
    expected = {"vehicles": 2, "samples": 15, "duration_s": 10, "width_m": 300, "height_m": 19}
    expected |= {"trips": 3, "most_at_once": 2, "start_s": 10, "units": "metres", "hap_coverage": 1}
    assert json.loads(invoke_inspect(trace, "--json").stdout).items() >= expected.items()
    assert ["samples", "15"] in [line.split() for line in invoke_inspect(trace).stdout.splitlines()]


def test_sites_and_gaps_follow_the_scenario(trace):
    overrides = ["sites.rsu.positions=[[300, 0]]", "mobility.max_gap_s=9"]
    summary = json.loads(invoke_inspect(trace, "--json", *(f"--set={key}" for key in overrides)).stdout)
    assert (summary["trips"], summary["rsu_sites"]) == (2, 1)
    assert summary["rsu_coverage"] == pytest.approx((5 + 7) / (10 + 7), abs=1e-3)


@pytest.mark.parametrize(("name", "signature"), [("map.png", b"\x89PNG"), ("new/map.pdf", b"%PDF")])
def test_coverage_is_drawn(trace, tmp_path, name, signature):
    assert invoke_inspect(trace, "--draw", tmp_path / name).exit_code == 0
    assert (tmp_path / name).read_bytes().startswith(signature)


def test_a_task_graph_is_counted(tmp_path):
    nodes = "".join(f'{i} [size="1000", alpha="0.1"]\n' for i in (1, 2, 3))
    (tmp_path / "task.gv").write_text(f'digraph G {{\n{nodes}1 -> 2 [size="8"]\n1 -> 3 [size="8"]\n}}\n')
    assert json.loads(invoke_inspect(tmp_path / "task.gv", "--json").stdout) == {"subtasks": 3, "edges": 2}


def test_bad_input_exits_with_2_and_overwrites_nothing(trace, tmp_path):
    before = trace.read_bytes()
    for arguments, message in [([tmp_path / "missing.xml"], "no such file"), ([trace, "--draw", trace], ".png")]:
        result = invoke_inspect(*arguments)
        assert (result.exit_code, result.stdout) == (2, "")
        assert message in result.stderr
    assert trace.read_bytes() == before
