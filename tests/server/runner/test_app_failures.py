import io
import sys

import numpy as np
import pytest

from motorcade.client.runtime import watchdog
from motorcade.server import RunError, Scenario, run
from motorcade.server.federation.metrics import build_metric_columns, check_scores
from motorcade.server.federation.scheduler import Federation
from motorcade.server.runner.run_monitor import follow_run


@pytest.fixture
def faulty(toy):
    return lambda *overrides: toy("services.toy.app=faulty:app", *overrides, preset="testbed")


@pytest.mark.parametrize(
    ("trigger", "workers", "cause"),
    [
        ("numpy", None, "ran out of memory"),
        ("torch", None, "ran out of memory"),
        ("chained", None, "ran out of memory"),
        ("exit", None, "called sys.exit"),
        ("numpy", 2, "ran out of memory"),
    ],
)
def test_fatal_app_error_stops_the_run_and_names_the_vehicle(faulty, tmp_path, trigger, workers, cause):
    with pytest.raises(RunError, match=rf"faulty:app, train on v1 in round 2\) {cause}.*faulty.py:\d+"):
        run(faulty(f"services.toy.run_config.trigger={trigger}"), tmp_path, workers=workers, report=False)
    assert not (tmp_path / "summary.json").exists()


@pytest.mark.parametrize(
    "override",
    [
        "tiers.hap.strategy=faulty:ExitingFedAvg",
        *(f"services.toy.{key}=faulty:call_exit" for key in ("select", "evaluate", "model")),
    ],
)
def test_exit_in_a_plug_in_is_an_error(faulty, tmp_path, override):
    with pytest.raises(RunError, match=r"called sys.exit.*faulty.py:\d+"):
        run(faulty(override), tmp_path, report=False)


@pytest.mark.parametrize(("fault", "outcome"), [("raise", "failed"), ("nans", "invalid")])
def test_summary_counts_app_failures(faulty, read, tmp_path, fault, outcome):
    scenario = faulty(f"services.toy.run_config.fault={fault}", "services.toy.run_config.every=4")
    notes = run(scenario, tmp_path, report=False)["notes"]
    expected_count = sum(transfer["outcome"] == outcome for transfer in read(tmp_path, "transfers"))
    assert expected_count > 1
    assert [note for note in notes if f"{outcome}: {expected_count};" in note]


def test_hung_app_is_named_while_it_hangs(faulty, tmp_path, monkeypatch):
    release_path = tmp_path / "release"

    class ReleasingStream(io.StringIO):
        def write(self, text):
            if "faulty:app, train on v1 in round 2" in text and "faulty.py:" in text:
                release_path.touch()
            return super().write(text)

    monkeypatch.setattr(watchdog, "MIN_WARNING_DELAY_S", 0.1)
    monkeypatch.setattr(watchdog, "SLOWDOWN_FACTOR", 0)
    monkeypatch.setattr(sys, "stderr", stream := ReleasingStream())
    config = "services.toy.run_config"
    run(faulty(f"{config}.trigger=hang", f"{config}.release-path={release_path}"), tmp_path / "out", report=False)
    assert "Warning: still waiting for services.toy.app" in stream.getvalue()


def test_flower_engine_relays_only_warnings_and_reports_an_early_exit(tmp_path, capsys):
    warning = f"{watchdog.WARNING_PREFIX}services.toy.app after 60 s"
    (tmp_path / "flower.log").write_text(f"noise\n(ClientAppActor pid=7) {warning}\nSegmentation fault")
    (tmp_path / "news").write_text('["start", null]\n["round", [1, "first"]]\n["rou')
    rounds = []
    with pytest.raises(RunError, match=r"(?s)Flower ended before the run did.*Segmentation fault"):
        follow_run(tmp_path, tmp_path / "out", lambda: True, lambda *event: rounds.append(event))
    assert capsys.readouterr().err == f"{warning}\n" and rounds == [(1, "first")]


def test_loss_and_train_loss_have_separate_columns(faulty, read, tmp_path):
    run(faulty("rounds=1"), tmp_path, report=False)
    (row,) = read(tmp_path, "rounds")
    assert row["train.loss"] == pytest.approx(100) and 0 < row["train_loss"] < 16


def test_no_metric_overwrites_another():
    columns = build_metric_columns({"loss": 1, "acc": 2}, {"bytes": 3, "eval_bytes": 4, "train_x": 5}, {"bytes"})
    assert columns == {"train_loss": 1, "train_acc": 2, "eval.bytes": 3, "eval_bytes": 4, "eval_train_x": 5}


def test_run_id_survives_a_resume_and_differs_between_seeds(faulty, read, tmp_path):
    run(faulty("rounds=1"), tmp_path / "a", report=False)
    run(faulty("rounds=2"), tmp_path / "a", report=False, resume=True)
    run(faulty("rounds=1", "seed=1"), tmp_path / "b", report=False)
    first, resumed, other = (round(row["train_run"]) for name in "ab" for row in read(tmp_path / name, "rounds"))
    assert first == resumed != other


def test_nan_score_stops_the_run(faulty, tmp_path):
    with pytest.raises(RunError, match=r"services.toy: the global model's loss is NaN in round 2.*largest magnitude"):
        run(faulty("services.toy.evaluate=faulty:score_nan_from_round_2"), tmp_path, report=False)


def test_nan_score_names_a_negative_variance():
    with pytest.raises(RunError, match=r'"bn.running_var" is negative \(-0.5\)'):
        check_scores("services.a", 13, {"loss": np.nan}, {"w": np.ones(2), "bn.running_var": np.array([1, -0.5])})


def test_rival_names_ignore_case():
    scenario = Scenario.load("testbed", ['services.offloading.rivals=["Q-Learning", "HEFT", "heft"]'])
    (service,) = (service for service in Federation(scenario).services if service.name == "offloading")
    assert list(service.app.baselines) == ["q-learning", "heft"]
