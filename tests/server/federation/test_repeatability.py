"""Batch boundaries, the order of work and resuming change no result."""

import pytest

from motorcade.client.runtime.vehicle_host import VehicleHost
from motorcade.server import Scenario, run
from motorcade.server.engines.local import LocalEngine
from motorcade.server.federation.data_plane import DataPlane
from motorcade.server.runner.run_writer import RunWriter

from .random_scenarios import MODES, draw_scenario

FILES = ("rounds.csv", "transfers.csv", "updates.csv", "vehicles.csv", "positions.csv", "a.safetensors")


def draw_noisy_scenario(mode, seed, directory):
    """The app's result depends on its random numbers, and on how often its vehicle has trained."""
    tables = draw_scenario(mode, seed, directory)
    for service in tables["services"].values():
        service["run_config"]["noise"] = 0.1
    return Scenario.model_validate(tables)


def assert_same_files(actual_directory, expected_directory):
    for name in FILES:
        assert (actual_directory / name).read_bytes() == (expected_directory / name).read_bytes(), name


@pytest.mark.parametrize("seed", [20, 21])
@pytest.mark.parametrize("mode", MODES)
def test_batch_boundaries_and_the_order_within_a_batch_change_nothing(tmp_path, monkeypatch, mode, seed):
    class ReversedHost(VehicleHost):
        def stream_responses(self, requests):
            return list(super().stream_responses(requests[::-1]))[::-1]

    def build_engine(federation):
        return LocalEngine(federation.aggregation_config, ReversedHost(scenario.model_dump_json()))

    def train_at_once(data_plane, operation, defer_training=DataPlane.defer_training):
        defer_training(data_plane, operation)
        data_plane.get_train_result(operation.output)

    scenario = draw_noisy_scenario(mode, seed, tmp_path)
    run(scenario, tmp_path / "batched", report=False)
    run(scenario, tmp_path / "reversed", report=False, engine=build_engine)
    monkeypatch.setattr(DataPlane, "defer_training", train_at_once)
    run(scenario, tmp_path / "single", report=False)
    assert_same_files(tmp_path / "reversed", tmp_path / "batched")
    assert_same_files(tmp_path / "single", tmp_path / "batched")


def run_with_interruptions(scenario, directory, monkeypatch, interval):
    """Stop and resume after every `interval` rounds. Return the number of transfers in progress at each stop."""
    transfer_counts = []

    class StopError(Exception):
        pass

    def append_round(writer, rows, engine):
        writer.append_rows(rows)
        if writer.federation.round % interval == 0:
            writer.save_checkpoint(engine)
            transfer_counts.append(writer.federation.simulation.network.active_count)
            raise StopError

    monkeypatch.setattr(RunWriter, "append_round", append_round)
    while True:
        try:
            run(scenario, directory, report=False, resume=bool(transfer_counts))
        except StopError:
            continue
        return transfer_counts


@pytest.mark.parametrize(
    "triggers",
    [
        {"rsu": "all", "hap": "all"},
        {"rsu": "forward", "hap": "deadline"},
        {"rsu": "forward", "hap": "buffer"},
        {"rsu": "buffer", "hap": "all"},
        {"cluster": "buffer", "rsu": "deadline", "hap": "buffer"},
    ],
    ids=str,
)
def test_a_run_that_is_resumed_after_every_round_equals_an_unbroken_one(toy, tmp_path, monkeypatch, triggers):
    scenario = toy(
        'services.a={app="probe:app", model="probe:create_model", model_bytes=2e7, run_config={noise=0.1}}',
        "services.toy.model_bytes=1e7",
        "road={vehicles=12, length_m=600}",
        "sites.uav.count=0",
        "rounds=4",
        *(f'tiers.{tier}={{trigger="{name}", buffer_size=2, deadline_s=7}}' for tier, name in triggers.items()),
    )
    run(scenario, tmp_path / "unbroken", report=False)
    transfer_counts = run_with_interruptions(scenario, tmp_path / "resumed", monkeypatch, 1)
    assert_same_files(tmp_path / "resumed", tmp_path / "unbroken")
    assert len(transfer_counts) >= 2
    assert any(transfer_counts) == (set(triggers.values()) != {"all"})  # a synchronous round ends with no transfer
