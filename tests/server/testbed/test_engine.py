"""The testbed gives the results of the local engine."""

import shutil

import pytest

from motorcade.hierarchy.transport import transfers
from motorcade.server import run
from motorcade.server.runner import run_writer

STATEFUL = ("tiers.all.strategy=toy:Counting", "services.toy.run_config={remember=true, noise=0.1}")
TRIGGERS = {
    "all": [],
    "buffer": ["tiers.cloud.trigger=buffer", "tiers.cloud.buffer_size=2", "tiers.rsu.trigger=buffer", "tiers.rsu.buffer_size=1", "rounds=8"],
    "deadline": ["tiers.cloud.trigger=deadline", "tiers.cloud.deadline_s=5", "tiers.rsu.trigger=deadline", "tiers.rsu.deadline_s=2", "rounds=5"],
    "forward": ["tiers.cloud.trigger=buffer", "tiers.cloud.buffer_size=3", "tiers.rsu.trigger=forward", "rounds=6"],
}  # fmt: skip


def list_hops(rows, outcomes):
    return sorted(
        (row["round"], row["direction"], row["source"], row["target"], row.get("simulated_s", row.get("seconds")))
        for row in rows
        if row["outcome"] in outcomes and row["target"] != "*"
    )


@pytest.mark.parametrize(
    "overrides",
    [
        STATEFUL,
        ["links.codec=int8", "tiers.rsu.rounds=2", "tiers.hap.strategy=FedAdam"],
        ["clusters.method=none", "services.two.app=toy:app", "services.two.model=toy:first_model"],
        ["links.downlink=root", "links.codec=float16"],
        ["links.uplink_codec=top-k", "links.downlink_codec=qsgd"],
        ["sites.hap.count=0", "sites.uav.count=0", "services.toy.run_config={fault='nans', every=3}"],
    ],
)
def test_tables_and_models_equal_the_local_engines(testbed, build_scenario, overrides):
    assert testbed.run(build_scenario(*overrides))["delivered_share"] > 0
    testbed.assert_equals_local(build_scenario(*overrides))


def test_evaluation_on_vehicles_equals_the_local_engines_and_is_not_in_the_wire_table(
    testbed, build_scenario, root, read
):
    overrides = f"modules={root / 'tests/testbed/study'}", "services.toy.app=mine:app", "services.toy.model=mine:build_small_model"  # fmt: skip
    testbed.run(build_scenario(*overrides))
    testbed.assert_equals_local(build_scenario(*overrides))
    assert read(testbed.output_directory, "rounds")[-1]["weight_sum"] > 0
    simulated, measured = (read(testbed.output_directory, name) for name in ("transfers", "wire"))
    assert list_hops(measured, {"delivered"}) == list_hops(simulated, {"delivered"})


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_handovers_cross_between_rsu_hosts_under_every_trigger(testbed, build_handover_scenario, read, trigger):
    scenario = build_handover_scenario(*TRIGGERS[trigger], "links.codec=int8")
    testbed.run(scenario)
    testbed.assert_equals_local(scenario)
    wire = [row for row in read(testbed.output_directory, "wire") if row["outcome"] == "delivered"]
    hosts = {"rsu0": 0, "rsu1": 1, "rsu2": 0, "rsu3": 1}
    sources = {(row["step"], row["target"]): hosts.get(row["source"]) for row in wire if row["direction"] == "down"}
    uploads = [row for row in wire if row["direction"] == "up" and row["target"] in hosts]
    assert any(sources.get((row["step"], row["source"])) == 1 - hosts[row["target"]] for row in uploads)
    assert any(row["handovers"] and row["outcome"] == "delivered" for row in read(testbed.output_directory, "updates"))


@pytest.mark.parametrize("handover", [True, False])
def test_a_base_travels_only_to_a_host_that_lacks_it(testbed, build_handover_scenario, monkeypatch, handover):
    encode_header, header_sizes = transfers.encode_header, []

    def record_header(payload, target_handles):
        header = encode_header(payload, target_handles)
        header_sizes.append(len(header))
        return header

    monkeypatch.setattr(transfers, "encode_header", record_header)
    testbed.run(build_handover_scenario(f"links.handover={str(handover).lower()}"))
    model_bytes = 4 * 300
    assert (max(header_sizes) > model_bytes) == handover and min(header_sizes) < model_bytes


def test_transfers_are_paced_and_cut_as_simulated(testbed, build_handover_scenario, read):
    scenario = build_handover_scenario("services.toy.model_bytes=2e6")
    testbed.run(scenario, time_scale=0.01)
    testbed.assert_equals_local(scenario)
    simulated, measured = (read(testbed.output_directory, name) for name in ("transfers", "wire"))
    assert list_hops(measured, {"delivered"}) == list_hops(simulated, {"delivered"})
    (complete_bytes,) = {row["bytes"] for row in measured if row["outcome"] == "delivered"}
    hops = {(row["round"], row["source"], row["target"], row["seconds"]): row for row in simulated}
    cut_uploads = [row for row in measured if (row["outcome"], row["direction"]) == ("cut", "up")]
    for row in cut_uploads:
        hop = hops[row["round"], row["source"], row["target"], row["simulated_s"]]
        assert hop["outcome"] != "delivered" and row["paced_s"] == 0.01 * hop["seconds"]
        fraction = hop["seconds"] * hop["rate_bps"] / (8 * hop["bytes"])
        assert row["bytes"] == pytest.approx(complete_bytes * fraction, abs=1)
    assert any(0 < row["bytes"] < complete_bytes for row in cut_uploads)


@pytest.mark.parametrize("trigger", ["all", "buffer", "forward"])
def test_a_run_killed_in_mid_transfer_resumes_to_the_same_files(
    testbed, build_handover_scenario, read, monkeypatch, trigger
):
    """The directory is copied as a kill would leave it, between two frames of a transfer in round 3."""
    scenario = build_handover_scenario(*TRIGGERS[trigger], "tiers.cloud.strategy=toy:Counting")
    send_frames, snapshot, rounds = transfers.send_frames, testbed.directory / "snapshot", []
    copies = iter([lambda: None, lambda: shutil.copytree(testbed.output_directory, snapshot)])

    def send_and_copy(*arguments):
        frames = send_frames(*arguments)
        yield next(frames)
        if len(rounds) == 2:
            next(copies, lambda: None)()
        yield from frames

    monkeypatch.setattr(run_writer, "CHECKPOINT_TIME_FRACTION", float("inf"))
    monkeypatch.setattr(transfers, "send_frames", send_and_copy)
    testbed.run(scenario, lambda server_round, _: rounds.append(server_round))
    expected_wire = [row | {"measured_s": 0} for row in read(testbed.output_directory, "wire")]

    shutil.rmtree(testbed.output_directory)
    snapshot.rename(testbed.output_directory)
    with (testbed.output_directory / "wire.csv").open("a") as table:
        table.write("1,written after the checkpoint\n3,incomplete")
    for host in testbed.hosts[::2]:
        testbed.start_host(host)
    testbed.run(scenario, lambda server_round, _: rounds.append(server_round), resume=True)
    assert rounds[scenario.rounds] == 3
    testbed.assert_equals_local(scenario)
    assert [row | {"measured_s": 0} for row in read(testbed.output_directory, "wire")] == expected_wire


@pytest.mark.parametrize("trigger", ["all", "deadline"])
def test_the_local_engine_and_the_testbed_resume_each_others_runs(testbed, build_handover_scenario, trigger):
    def build_scenario(round_count):
        return build_handover_scenario(*TRIGGERS[trigger], *STATEFUL, f"rounds={round_count}")

    run(build_scenario(2), testbed.output_directory, report=False)
    testbed.run(build_scenario(4), resume=True)
    run(build_scenario(6), testbed.output_directory, resume=True, report=False)
    testbed.assert_equals_local(build_scenario(6))
