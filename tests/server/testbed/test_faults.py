"""Hosts that stop, restart, hang or send invalid messages."""

import threading
from dataclasses import replace

import grpc
import numpy as np
import pytest
from safetensors.numpy import load_file

from motorcade.hierarchy.protocol.messages import UpdatePayload
from motorcade.hierarchy.protocol.operations import TrainResult
from motorcade.server import InputError, RunError
from motorcade.server.runner import run_writer
from motorcade.server.testbed import node, session
from motorcade.server.testbed.node import HostServer

RSU1_SITES = {"rsu1", "rsu3"}


def list_active_rounds(transfers, names):
    return sorted({row["round"] for row in transfers if names & {row["source"], row["target"]} and row["bytes"]})


def test_a_restarted_host_is_left_out_of_one_plan_and_gets_its_state_back(testbed, build_scenario, read, monkeypatch):
    monkeypatch.setattr(run_writer, "CHECKPOINT_TIME_FRACTION", float("inf"))
    scenario = build_scenario("services.toy.share=1")
    summary = testbed.run(scenario, lambda server_round, _: server_round == 1 and testbed.start_host("vehicle0"))
    updates = read(testbed.output_directory, "updates")
    assert [row["round"] for row in updates if row["vehicle"] == "v0" and row["outcome"] == "delivered"] == [1, 3]
    assert testbed.servers["vehicle0"].session.engine.get_state()["vehicles"]["toy", 0]["memory"]["calls"] == 2
    assert any(note.startswith("vehicle0 was left out of a plan") for note in summary["notes"])


@pytest.mark.parametrize(("host", "trigger"), [("vehicle0", "all"), ("rsu1", "buffer"), ("uav0", "deadline")])
def test_a_host_that_stops_in_mid_round_is_used_again_when_it_is_back(testbed, build_scenario, read, host, trigger):
    class StoppingServer(HostServer):
        def Send(self, batch, context):
            self.server.stop(None)
            context.abort(grpc.StatusCode.UNAVAILABLE, "stopped")

    def restart_host(server_round, _):
        if server_round == 3:
            testbed.start_host(host)

    testbed.start_host(host, StoppingServer)
    triggers = f"tiers.hap.trigger={trigger}", "tiers.hap.buffer_size=1", "routing.interval_s=3"
    testbed.run(build_scenario("rounds=10", *triggers), restart_host)
    assert any(f"{host} is unreachable" in row["reason"] for row in read(testbed.output_directory, "updates"))
    assert f"{host} is back" in testbed.log
    names = {"vehicle0": {f"v{index}" for index in range(0, 16, 3)}, "rsu1": RSU1_SITES}.get(host, {host})
    assert list_active_rounds(read(testbed.output_directory, "wire"), names)[-1] > 3
    assert not any("lost a payload" in row["reason"] for row in read(testbed.output_directory, "updates"))


def test_the_run_ends_when_no_vehicle_host_answers(testbed, build_scenario):
    with pytest.raises(RunError, match="no vehicle's container answers"):
        testbed.run(build_scenario(), lambda *_: [testbed.stop_host(f"vehicle{index}") for index in range(3)])


def test_a_host_that_never_answers_loses_only_its_own_updates(testbed, build_scenario, read):
    is_over = threading.Event()

    class HangingServer(HostServer):
        def Execute(self, frames, context):
            is_over.wait(120)
            return iter(())

    testbed.start_host("vehicle0", HangingServer)
    try:
        testbed.run(build_scenario("rounds=1", "clusters.method=none"), deadline_s=5.0)
    finally:
        is_over.set()
    updates = read(testbed.output_directory, "updates")
    lost = [row for row in updates if row["outcome"] == "failed"]
    assert {row["reason"] for row in lost} == {"vehicle0 missed the deadline"}
    assert lost == [row for row in updates if int(row["vehicle"][1:]) % 3 == 0] != updates


def change_array(field, change):
    return lambda update: replace(update, **{field: getattr(update, field) | {"w": change(update.base["w"])}})


INVALID_UPDATES = {
    "NaN": change_array("arrays", lambda w: w * np.nan),
    "has shape": change_array("arrays", lambda w: w[:5]),
    "over the limit": change_array("arrays", lambda w: np.zeros(10**6)),
    "arrays has the wrong type": change_array("arrays", lambda w: "text"),
    "names has the wrong type": lambda update: replace(update, names=(1, 2)),
    'lack "num-examples"': lambda update: replace(update, metrics={}),
    "shapes of the service's model": lambda update: replace(update, arrays={}, base={}),
}


@pytest.mark.parametrize("reason", INVALID_UPDATES)
def test_the_receiver_refuses_an_invalid_update(testbed, build_scenario, read, reason):
    class CorruptingServer(HostServer):
        def Send(self, batch, context):
            payloads = self.session.payloads
            for transfer in batch.transfers:
                if isinstance(payloads[transfer.handle], UpdatePayload):
                    payloads[transfer.handle] = INVALID_UPDATES[reason](payloads[transfer.handle])
            return super().Send(batch, context)

    testbed.start_host("rsu1", CorruptingServer)
    summary = testbed.run(build_scenario("rounds=1"), message_mb=1.0)
    transfers = read(testbed.output_directory, "transfers")
    uploads = [row for row in transfers if row["source"] in RSU1_SITES and row["direction"] == "up"]
    lost_updates = [row for row in read(testbed.output_directory, "updates") if row["outcome"] != "delivered"]
    for rows in (uploads, lost_updates):
        assert rows and all(row["outcome"] == "invalid" and reason in row["reason"] for row in rows)
    assert 0 < summary["delivered_share"] < 1
    assert np.isfinite(load_file(testbed.output_directory / "toy.safetensors")["w"]).all()


@pytest.mark.parametrize("change", [{"size_bytes": "1"}, {"size_bytes": -1}, {"outcome": "stale"}])
def test_the_server_refuses_an_invalid_result(testbed, build_scenario, monkeypatch, change):
    def corrupt_results(value):
        if isinstance(value, list):
            value = [replace(result, **change) if isinstance(result, TrainResult) else result for result in value]
        return session.encode_value(value)

    monkeypatch.setattr(node, "encode_value", corrupt_results)
    with pytest.raises(RunError, match=r"every vehicle failed in round 1.* sent an invalid reply"):
        testbed.run(build_scenario("rounds=1", "clusters.method=none"))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            "flwr.serverapp.strategy.FedMedian.aggregate_train",
            ZeroDivisionError,
            r"FedMedian failed at v\d+ in round 1",
        ),
        ("motorcade.client.runtime.vehicle_host.build_response", MemoryError, "ran out of memory"),
        ("motorcade.hierarchy.transport.payloads.validate_payload", MemoryError, "ran out of memory"),
    ],
)
def test_a_fatal_error_on_another_host_ends_the_run(testbed, build_scenario, monkeypatch, function, error, message):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(function, raise_error)
    with pytest.raises(RunError, match=message):
        testbed.run(build_scenario("tiers.cluster.strategy=FedMedian"))


def test_a_host_with_another_protocol_version_is_refused_before_any_work(testbed, build_scenario, monkeypatch):
    monkeypatch.setattr(session, "PROTOCOL_VERSION", 1)
    with pytest.raises(InputError, match="its image has protocol version 1, but the server's has"):
        testbed.run(build_scenario())


def test_a_model_over_the_limit_is_refused_before_any_work(testbed, build_scenario):
    with pytest.raises(InputError, match="MOTORCADE_MESSAGE_MB"):
        testbed.run(build_scenario(), message_mb=0.001)
