"""The error messages and warnings for common user mistakes."""

import pytest
from typer.testing import CliRunner

from motorcade.server import InputError, RunError, Scenario, run, sweep
from motorcade.server.cli import app

LEGACY_APP_SOURCE = """
from flwr.clientapp import ClientApp
from flwr.server.strategy import FedAvg
app = ClientApp(client_fn=lambda context: None)
def model(): return []
"""


@pytest.mark.parametrize(
    ("strategy", "message"),
    [("Mistaken", r"KeyError: 'sojourn' \(toy\.py:\d+\)$"), ("Forgetful", r"\(arrays, metrics\), and returned None$")],
)
def test_strategy_error_names_its_location_or_return_value(toy, tmp_path, strategy, message):
    with pytest.raises(RunError, match=message):
        run(toy(f"tiers.hap.strategy=toy:{strategy}"), tmp_path)


@pytest.mark.parametrize("key", ["services.old.app=older:app", "tiers.hap.strategy=older:FedAvg"])
def test_legacy_flower_api_is_reported(tmp_path, key):
    (tmp_path / "older.py").write_text(LEGACY_APP_SOURCE)
    overrides = [f"modules={tmp_path}", "services.old.app=older:app", "services.old.model=older:model", key]
    with pytest.raises(InputError, match=f"{key.partition('=')[0]}.*older API"):
        run(Scenario.load(None, overrides), tmp_path / "out")


def test_implausible_cpu_frequency_and_no_delivered_updates_produce_warnings(toy, tmp_path):
    assert run(toy(), tmp_path / "valid")["notes"] == []
    notes = run(toy("vehicles.min_cpu_hz=1", "vehicles.max_cpu_hz=3"), tmp_path / "invalid")["notes"]
    assert [("2 GHz is 2e9" in note, "no update was delivered" in note) for note in notes] == [(1, 0), (1, 0), (0, 1)]


def test_the_road_is_not_silently_ignored_on_a_trace(toy, tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("time,id,x,y\n" + "".join(f"{t},a,{10 * t},500\n" for t in range(99)))
    scenario = toy(f"mobility.trace={trace}", "road.vehicles=9")
    assert "[road] have no effect" in run(scenario, tmp_path / "run")["notes"][0]
    with pytest.raises(InputError, match=r"road\.vehicles has no effect"):
        sweep(scenario, vary={"road.vehicles": [20, 200]}, out=tmp_path / "sweep")


def test_arms_with_identical_results_are_reported(toy, tmp_path):
    sweep(toy("road.vehicles=20"), vary={"tasks.rate_hz": [1, 2], "work_s": [4, 5]}, seeds=1, workers=1, out=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("no effect at all") == 2 and "all: rate_hz=1, work_s=4; rate_hz=2, work_s=4." in page


def test_primary_metric_matches_in_summary_and_progress(root, tmp_path):
    lines = []
    scenario = Scenario.load(root / "examples" / "own_app.toml", ["rounds=1", "road.vehicles=20"])
    summary = run(scenario, tmp_path, watch=lambda _, line: lines.append(line))["services"]["points"]
    assert summary["headline"] == "accuracy" and lines[0].endswith(f"accuracy {summary['accuracy']:.4g}")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["town"], 'town: no such file or preset; did you mean "town.toml"?'),
        (["town.toml", "--set", "road.vehicle=5"], 'road.vehicle: no key "vehicle"'),
        (
            ["town.toml", "--set", "services.digit.alpha=1"],
            "town.toml: services.digit.app is missing; did you mean the service",
        ),
        (
            ["--set", "mobility.trace=a.xlsx", "--set", "rounds=1"],
            "a.xlsx: this is a workbook or a zip file; save the table as CSV",
        ),
    ],
)
def test_command_line_mistake_is_reported(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "town.toml").write_text('[services.digits]\napp = "classify"')
    (tmp_path / "a.xlsx").write_bytes(b"PK\x03\x04\xff")
    result = CliRunner().invoke(app, ["run", *arguments])
    assert result.exit_code == 2 and message in result.stderr


def test_ctrl_c_prints_the_resume_hint(toy, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("motorcade.server.federation.scheduler.Federation.run_round", interrupt)
    (tmp_path / "city.toml").write_text(toy().to_toml())
    result = CliRunner().invoke(app, ["run", str(tmp_path / "city.toml"), "--out", str(tmp_path / "out")])
    assert result.exit_code == 130 and f"{tmp_path / 'out'}: stopped" in result.stderr and "--resume" in result.stderr


def test_the_version_is_printed():
    assert CliRunner().invoke(app, ["--version"]).stdout.startswith("motorcade 0.")


def test_metric_names_may_be_numeric(toy, tmp_path):
    assert run(toy("services.toy.evaluate=toy:by_class"), tmp_path)["services"]["toy"]["1"] == 0.25
