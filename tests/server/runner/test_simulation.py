import random
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file

from motorcade.server import InputError, RunError, Scenario, Simulation, run

SMALL = ("road.vehicles=20", "services.toy.run_config.noise=0.1", "tiers.hap.strategy=FedAdam")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.suffix in (".csv", ".safetensors")}


def test_stepping_equals_a_run_and_returns_the_rows_of_the_table(toy, read, tmp_path):
    received = []
    run(toy(*SMALL), tmp_path / "run", on_round=received.append, report=False)
    simulation = Simulation(toy(*SMALL), tmp_path / "stepped")
    stepped = [simulation.step() for _ in range(3)]
    assert simulation.step() is None and simulation.round == 3
    model = simulation.models["toy"]
    simulation.finish(report=False)
    assert stepped == received and read_files(tmp_path / "stepped") == read_files(tmp_path / "run")
    np.testing.assert_equal(model, load_file(tmp_path / "run" / "toy.safetensors"))
    assert [metrics["toy"]["energy_j"] for metrics in stepped] == [
        row["energy_j"] for row in read(tmp_path / "run", "rounds")
    ]


def test_a_run_that_is_finished_early_says_so_and_can_be_resumed(toy, tmp_path):
    run(toy(*SMALL), tmp_path / "unbroken", report=False)
    with Simulation(toy(*SMALL), tmp_path / "early") as simulation:
        simulation.step()
        summary = simulation.finish(report=False)
    assert summary["rounds"] == 1 and "after round 1 of 3: its caller finished it" in summary["notes"][-1]
    with pytest.raises(RunError, match="closed"):
        simulation.step()
    run(toy(*SMALL), tmp_path / "early", resume=True, report=False)
    assert read_files(tmp_path / "early") == read_files(tmp_path / "unbroken")


def test_the_directory_is_locked_until_the_simulation_closes_or_fails(toy, tmp_path):
    with Simulation(toy(*SMALL), tmp_path / "open"), pytest.raises(InputError, match="another run"):
        Simulation(toy(*SMALL), tmp_path / "open", resume=True)
    Simulation(toy(*SMALL), tmp_path / "open", resume=True).close()
    failing = toy("road.vehicles=20", "services.toy.run_config.fault=raise")
    with pytest.raises(RunError, match="every vehicle failed"):
        Simulation(failing, tmp_path / "failed").step()
    Simulation(failing, tmp_path / "failed", resume=True).close()


def test_the_callers_generators_and_path_are_unchanged_after_each_call(toy, tmp_path):
    def get_state():
        return random.getstate(), np.random.get_state()[1].tolist(), sys.path.copy()  # noqa: NPY002

    scenario, expected = toy(*SMALL), get_state()
    with Simulation(scenario, tmp_path / "stepped") as simulation:
        simulation.step()
        assert get_state() == expected
    run(scenario, tmp_path / "run", report=False)
    assert get_state() == expected


def test_overrides_as_a_dictionary_equal_overrides_as_text(tmp_path):
    text = ["road.vehicles=7", "tiers.hap.strategy=FedAdam", "tiers.hap.options.eta=0.5", "links.max_bits_per_hz=inf"]
    values = {"road.vehicles": np.int64(7), "tiers.hap": {"strategy": "FedAdam", "options": {"eta": 0.5}}}
    values["links.max_bits_per_hz"] = np.inf
    assert (
        Scenario.load("testbed", values) == Scenario.load("testbed", text) == Scenario.load("testbed").changed(values)
    )
    assert Scenario.load(None, {"modules": tmp_path / 'a "b" = 1'}).modules == str(tmp_path / 'a "b" = 1')
    with pytest.raises(InputError, match=r"road\.vehicles: should be a valid integer"):
        Scenario.load(None, {"road.vehicles": "7"})
