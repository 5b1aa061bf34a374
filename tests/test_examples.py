import runpy

import pytest

from motorcade.server import Scenario, run


@pytest.mark.parametrize("name", ["own_app", "torch_app", "torch_model", "sojourn_strategy", "selection"])
def test_an_example_learns(root, read, tmp_path, name):
    run(root / "examples" / f"{name}.toml", tmp_path)
    assert read(tmp_path, "rounds")[-1]["accuracy"] > 0.75


def test_poisoning_breaks_fedavg_but_not_fedmedian(root, tmp_path):
    def measure_accuracy(*overrides):
        scenario = Scenario.load(root / "examples" / "poisoned.toml", overrides)
        return run(scenario, tmp_path / str(len(overrides)))["services"]["points"]["accuracy"]

    clean_accuracy = measure_accuracy("tiers.all.strategy=FedAvg", "services.points.run_config.poisoned=0")
    assert measure_accuracy("tiers.all.strategy=FedAvg") < 0.3 < clean_accuracy - 0.03 <= measure_accuracy()


def test_maskable_ppo_learns_to_beat_random(root, capsys):
    pytest.importorskip("sb3_contrib")
    runpy.run_path(str(root / "examples" / "maskable_ppo.py"))
    latency_s = {name: float(value) for name, value, _ in map(str.split, capsys.readouterr().out.splitlines())}
    assert latency_s["ppo"] < 0.7 * latency_s["random"]


def test_the_tensorboard_example_logs_each_round(root, read, tmp_path, monkeypatch):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(root / "examples" / "tensorboard_log.py"))
    logged = [event.value for event in EventAccumulator("logs").Reload().Scalars("classify/accuracy")]
    *rows, _ = read(next(tmp_path.glob("runs/*")), "rounds")  # the last round may be scored only when the run ends
    expected = [row["accuracy"] for row in rows if row["accuracy"]]
    assert expected and logged[: len(expected)] == pytest.approx(expected)
