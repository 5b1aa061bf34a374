import numpy as np
import pytest
from typer.testing import CliRunner

from motorcade.server import Scenario, run
from motorcade.server.cli import app
from motorcade.server.studies import mobility


@pytest.mark.parametrize("preset", ["city-fedbuff", "city-contact"])
def test_the_presets_differ_only_in_their_method(preset):
    differences = {key for key, _, _ in Scenario.load(preset).find_differences(Scenario.load("city"))}
    method_keys = (
        "tiers.",
        "links.allocation",
        *(f"services.classify.{key}" for key in ("select", "steps", "learning_")),
    )
    assert differences
    assert all(key.startswith(method_keys) for key in differences), differences


def test_the_costs_of_the_target_are_those_of_its_first_crossing():
    def build_curve(*accuracy):
        x = np.arange(1.0, 4)
        return {"accuracy": np.array(accuracy), "time_s": 10 * x, "sent_gb": x, "energy_kj": 2 * x}

    early, late, never = build_curve(0.8, 0.7, 0.9), build_curve(0.5, 0.79, 0.81), build_curve(0.1, 0.2, 0.3)
    expected = {"reached": "2 of 2", "time_s": 20, "sent_gb": 2, "energy_kj": 4, "final_accuracy": pytest.approx(0.855)}
    assert mobility.summarize_curves([early, late]) == expected
    assert np.isnan(mobility.summarize_curves([early, never])["time_s"])


def test_the_command_writes_a_figure_and_a_row_for_each_method(read, tmp_path, monkeypatch):
    monkeypatch.setattr(mobility, "SPEEDS_KMH", (70,))
    monkeypatch.setattr(mobility, "QUICK_SIZE", (1, 30, 1))
    result = CliRunner().invoke(app, ["reproduce", "mobility", "--quick", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    rows = {row["method"]: row for row in read(tmp_path, "mobility")}
    assert list(rows) == list(mobility.METHODS)
    assert min(rows["contact"]["final_accuracy"], rows["synchronous"]["final_accuracy"]) > 0.3
    assert (tmp_path / "mobility.pdf").stat().st_size > 5000


@pytest.mark.parametrize(("name", "preset"), [("own_staleness", "city-fedbuff"), ("own_allocation", "city")])
def test_an_example_is_short_learns_and_changes_the_run(root, read, tmp_path, name, preset):
    assert len((root / "examples" / f"{name}.py").read_text().splitlines()) < 25
    scenario = Scenario.load(root / "examples" / f"{name}.toml", ["routing.planner=md-fl"])
    built_in = Scenario.load(preset, ["routing.planner=md-fl", "duration_s=60"])
    assert run(scenario, tmp_path / "own", report=False)["services"]["classify"]["accuracy"] > 0.6
    run(built_in, tmp_path / "built-in", report=False)
    own, other = ([read(tmp_path / part, table) for table in ("updates", "transfers")] for part in ("own", "built-in"))
    assert own != other
