import json
import sys
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file

from motorcade.client.runtime.vehicle_host import VehicleHost
from motorcade.server import InputError, RunError, Scenario, run
from motorcade.server.engines.local import LocalEngine
from motorcade.sim.world import World

TABLES = ("rounds.csv", "transfers.csv", "updates.csv", "vehicles.csv", "positions.csv")
NO_SITES = ("sites.rsu.count=0", "sites.uav.count=0", "sites.hap.count=0")


def read_uploads(read, directory, target_tier):
    return [
        row for row in read(directory, "transfers") if (row["direction"], row["target_tier"]) == ("up", target_tier)
    ]


def compute_flat_mean(vehicles):
    toy, partitions = sys.modules["toy"], [int(row["vehicle"][1:]) for row in vehicles]
    return np.average(
        [toy.compute_step(index) for index in partitions],
        axis=0,
        weights=[toy.count_samples(index) for index in partitions],
    )


@pytest.mark.parametrize("overrides", [(), ("clusters.method=none",), ("sites.hap.cap=2",), ("road.speed_kmh=50",)])
def test_the_global_model_is_the_flat_mean_of_the_delivered_updates(toy, read, tmp_path, overrides):
    summary = run(toy(*overrides), tmp_path)
    delivered = [
        [row for row in read(tmp_path, "vehicles") if row["round"] == server_round and row["heard"]]
        for server_round in (1, 2, 3)
    ]
    np.testing.assert_allclose(
        load_file(tmp_path / "toy.safetensors")["w"], sum(map(compute_flat_mean, delivered)), atol=1e-5
    )
    assert summary["delivered_share"] == sum(map(len, delivered)) / 450 < 1


def test_without_sites_or_clusters_no_update_is_delivered(toy, read, tmp_path):
    summary = run(toy(*NO_SITES, "clusters.method=none"), tmp_path)
    assert not load_file(tmp_path / "toy.safetensors")["w"].any()
    assert summary["delivered_share"] == sum(row["bytes"] for row in read(tmp_path, "transfers")) == 0
    assert any("no update was delivered" in note for note in summary["notes"])


def test_tables_agree_with_each_other_and_with_the_radio(toy, read, tmp_path):
    summary = run(toy(), tmp_path)
    rounds, transfers, vehicles = (read(tmp_path, name) for name in ("rounds", "transfers", "vehicles"))
    assert summary["simulated_s"] == pytest.approx(sum(row["round_s"] for row in rounds))
    assert summary["radio_j"] == pytest.approx(sum(transfer["joules"] for transfer in transfers))
    assert summary["work_j"] == pytest.approx(sum(row["work_j"] for row in vehicles), rel=1e-5)
    power_w = {"cluster": 0.19953 + 1.3, "rsu": 1.5 + 1.2}
    for transfer in (transfer for transfer in transfers if transfer["outcome"] == "delivered" and transfer["bytes"]):
        assert (transfer["bytes"], transfer["seconds"]) == (1208, pytest.approx(8 * 1208 / transfer["rate_bps"]))
        if transfer["direction"] == "up" and transfer["target_tier"] in power_w:
            assert transfer["joules"] == pytest.approx(transfer["seconds"] * power_w[transfer["target_tier"]], rel=1e-4)
    assert {key: value for key, value in summary.items() if key != "folder"} == json.loads(
        (tmp_path / "summary.json").read_text()
    )


def test_without_handover_an_update_is_lost_exactly_when_the_path_leaves_coverage_first(toy, read, tmp_path):
    """Transfers take under 10 ms, so the end of training decides."""
    scenario = toy(
        "clusters.method=none", "rounds=1", "sites.uav.direct=false", "sites.rsu.cap=50", "links.handover=false"
    )
    run(scenario, tmp_path)
    world, outcomes = World(scenario), Counter()
    for transfer in read_uploads(read, tmp_path, "rsu"):
        vehicle, site = int(transfer["source"][1:]), list(world.sites.names).index(transfer["target"])
        start, end = (world.mobility.get_snapshot(time_s) for time_s in (0, 1e10 / world.cpu_hz[vehicle]))
        is_inside = np.linalg.norm(end.xy[vehicle] - world.sites.xyz[site, :2]) <= 150
        if end.trip[vehicle] == start.trip[vehicle]:
            assert transfer["outcome"] == ("delivered" if is_inside else "out-of-range")
        else:
            assert transfer["outcome"] in ("left", "out-of-range")
        outcomes[transfer["outcome"]] += 1
    assert len(outcomes) > 1


def test_another_seed_changes_every_table(toy, tmp_path):
    scenario = toy("services.toy.run_config.noise=1", "tiers.all.options.fraction_train=0.7")
    for name, seed in [("a", 0), ("b", 0), ("c", 1)]:
        run(scenario.changed(f"seed={seed}"), tmp_path / name, report=False)
    for name in (*TABLES, "toy.safetensors"):
        a, b, c = ((tmp_path / directory / name).read_bytes() for directory in "abc")
        assert a == b != c


@pytest.mark.parametrize(
    ("fault", "outcome", "reason"),
    [
        ("raise", "failed", "ValueError: the disk is on fire (toy.py:"),
        ("nans", "invalid", "NaN"),
        ("huge", "invalid", "infinity"),
        ("shape", "invalid", "shape (5,)"),
        ("negative", "invalid", "0 or more"),
        ("unweighted", "invalid", 'lack "num-examples"'),
    ],
)
@pytest.mark.parametrize("codec", ["float32", "int8"])
def test_a_bad_update_is_lost_with_its_reason(toy, read, tmp_path, fault, outcome, reason, codec):
    faulty = toy("rounds=1", "road.vehicles=40", f"services.toy.run_config.fault={fault}", f"links.codec={codec}")
    run(faulty.changed("services.toy.run_config.every=5"), tmp_path / "some")
    rejected = [transfer for transfer in read(tmp_path / "some", "transfers") if transfer["outcome"] == outcome]
    assert rejected and all(
        reason in transfer["reason"] and int(transfer["source"][1:]) % 5 == 0 for transfer in rejected
    )
    delivered = [row for row in read(tmp_path / "some", "vehicles") if row["heard"]]
    assert all(int(row["vehicle"][1:]) % 5 for row in delivered)
    model = load_file(tmp_path / "some" / "toy.safetensors")["w"]
    np.testing.assert_allclose(model, compute_flat_mean(delivered), atol=1e-5 if codec == "float32" else 0.01)
    with pytest.raises(RunError, match="every vehicle failed") as error:
        run(faulty, tmp_path / "all")
    assert reason in str(error.value)


@pytest.mark.parametrize("override", ["services.toy.select=toy:select_none", "services.toy.run_config.fault=empty"])
def test_a_round_with_nothing_to_average_takes_its_time_and_keeps_the_model(toy, tmp_path, override):
    assert run(toy(override), tmp_path)["simulated_s"] >= 15
    assert not load_file(tmp_path / "toy.safetensors")["w"].any()


def test_an_app_gets_its_configs_and_the_proximal_term_from_any_tier(toy, read, tmp_path):
    prox = "tiers.hap.strategy=FedProx", "tiers.hap.options.proximal_mu=0.5"
    run(
        toy(*prox, "services.toy.config.lr=0.25", "services.toy.share=0.5", "services.toy.evaluate=toy:evaluate_model"),
        tmp_path,
    )
    last = read(tmp_path, "rounds")[-1]
    assert [last["train_mu"], last["train_lr"], last["train_partitions"]] == pytest.approx([0.5, 0.25, 75])
    assert last["size"] == pytest.approx(np.abs(load_file(tmp_path / "toy.safetensors")["w"]).sum())
    assert (last["round"], last["eval_round"]) == (3, 3)


def test_a_selection_rule_sees_the_learners_and_an_unselected_vehicle_spends_nothing(toy, read, tmp_path):
    run(toy("services.toy.select=toy:select_eastbound"), tmp_path)
    table, rows = sys.modules["toy"].learner_tables[-1], read(tmp_path, "vehicles")
    east = {name for name, vx in zip(table.name, table.vx_mps, strict=True) if vx > 0}
    assert all(row["selected"] == (row["vehicle"] in east) == (row["work_j"] > 0) for row in rows)
    delivered = np.array([row["heard"] == 1 for row in rows if row["round"] == 2])
    assert (table.rounds_since_heard[delivered] == 1).all() and (table.rounds_since_heard[table.vx_mps < 0] == 3).all()
    assert (table.loss[delivered] == table.id[delivered]).all() and (
        table.samples[delivered] == 1 + table.id[delivered] % 7
    ).all()
    assert (table.rate_bps > 1e6).all() and (table.sojourn_s > 0).all()


def test_random_selection_takes_its_share_and_a_wrong_rule_is_named(toy, read, tmp_path):
    run(toy("services.toy.select=random", "services.toy.select_share=0.2"), tmp_path / "a")
    assert [row["selected"] for row in read(tmp_path / "a", "rounds")] == [30] * 3
    with pytest.raises(RunError, match=r"services\.toy\.select failed in round 1"):
        run(toy("services.toy.select=toy:select_unknown_id"), tmp_path / "b")


def test_each_reply_carries_its_link(toy, read, tmp_path):
    run(toy("tiers.rsu.strategy=toy:RecordingFedAvg", "links.handover=false"), tmp_path)
    transfers = {(transfer["round"], transfer["source"]): transfer for transfer in read_uploads(read, tmp_path, "rsu")}
    links = sys.modules["toy"].RecordingFedAvg.links
    assert len(links) > 10
    for server_round, link in links:
        assert all(link[key] == transfers[server_round, link["name"]][key] for key in ("rate_bps", "seconds", "joules"))
        assert link["tier"] == "cluster" and link["updates"] >= 1 and 1 <= link["rounds_since_heard"] <= server_round
        assert link["sojourn_s"] > link["seconds"]
        if transfers.get((server_round - 1, link["name"]), {}).get("outcome") == "delivered":
            assert link["rounds_since_heard"] == 1


def test_services_keep_their_own_models_and_share_caps(toy, read, tmp_path):
    scenario = toy("rounds=1", "sites.rsu.cap=1", "links.handover=false")
    run(scenario, tmp_path / "one")
    run(
        scenario.changed('services.zero={app="toy:app", model="toy:first_model", run_config={fault="empty"}}'),
        tmp_path / "two",
    )
    assert (tmp_path / "one" / "toy.safetensors").read_bytes() == (tmp_path / "two" / "toy.safetensors").read_bytes()
    assert not load_file(tmp_path / "two" / "zero.safetensors")["w"].any()
    links = {
        (transfer["target"], transfer["source"])
        for transfer in read_uploads(read, tmp_path / "two", "rsu")
        if transfer["bytes"]
    }
    assert max(Counter(site for site, _ in links).values()) == 1


@pytest.mark.parametrize(("codec", "size"), [("float16", 608), ("int8", 316)])
def test_a_codec_is_charged_for_what_it_sends_on_every_hop(toy, read, tmp_path, codec, size):
    run(toy(f"links.codec={codec}"), tmp_path)
    assert {transfer["bytes"] for transfer in read(tmp_path, "transfers") if transfer["rate_bps"]} == {
        size,
        0,
    }  # 0: a broadcast's receivers


def test_client_side_clipping_holds_for_an_app_without_the_mod(toy, tmp_path):
    private = 'tiers.cluster={strategy="DifferentialPrivacyClientSideFixedClipping", options={noise_multiplier=0, clipping_norm=0.01}}'
    run(toy("rounds=1", private), tmp_path)
    assert 0 < np.linalg.norm(load_file(tmp_path / "toy.safetensors")["w"]) <= 0.01


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["tiers.rsu.strategy=FedAdm"], 'tiers.rsu.strategy: no strategy "FedAdm"; did you mean "FedAdam"'),
        (["tiers.rsu.strategy=FedXgbBagging"], "XGBoost"),
        (["tiers.rsu.strategy=Bulyan", "tiers.rsu.options.num_malicious_nodes=2"], "needs 11 children"),
        (["tiers.uav.options.fraction_trian=1"], 'did you mean "fraction_train"'),
        (["tiers.uav.options.fraction_train=2"], "from 0 to 1"),
        (["tiers.hap.strategy=QFedAvg"], "client_learning_rate"),
        (["tiers.hap.strategy=toy:first_model"], "is not a flwr"),
        (["tiers.hap.strategy=DifferentialPrivacyClientSideFixedClipping", "tiers.hap.options={noise_multiplier=1, clipping_norm=1}"], "server-side"),
        (["tiers.hap.strategy=DifferentialPrivacyServerSideFixedClipping", 'tiers.hap.options={noise_multiplier=1, clipping_norm=1, strategy="FedMedian"}'], "weighted mean"),
        (["services.toy.app=absent:app"], "cannot load"),
        (["services.toy.app=toy:compute_step"], "not a flwr.clientapp.ClientApp"),
        (["services.toy.model=toy:compute_step"], "must return an ArrayRecord"),
        (["services.toy.share=0"], "no vehicle"),
        (["services.toy.weights=absent.safetensors"], "cannot read"),
        (["mobility.trace=absent.xml"], "absent.xml"),
    ],
)  # fmt: skip
def test_an_invalid_scenario_is_refused_before_any_file_is_created(toy, tmp_path, overrides, message):
    with pytest.raises(InputError) as error:
        run(toy(*overrides), tmp_path / "out")
    assert message in str(error.value)
    assert not (tmp_path / "out").exists()


def test_the_summary_notes_when_a_strategy_mostly_had_one_child(toy, tmp_path):
    notes = run(toy("tiers.rsu.strategy=FedMedian", "sites.rsu.cap=1"), tmp_path)["notes"]
    assert any("tiers.rsu: FedMedian had one child in 100%" in note for note in notes)


def test_a_run_starts_from_another_runs_model(toy, tmp_path):
    run(toy(), tmp_path / "a")
    run(
        toy(f"services.toy.weights={tmp_path / 'a' / 'toy.safetensors'}", "services.toy.select=toy:select_none"),
        tmp_path / "b",
    )
    assert (tmp_path / "a" / "toy.safetensors").read_bytes() == (tmp_path / "b" / "toy.safetensors").read_bytes()


def test_a_trace_refuses_rounds_that_cannot_fit_and_the_run_stops_cleanly_at_its_end(toy, read, tmp_path):
    lines = [
        f"{t},{name},{10 * t + 30 * i},0"
        for i, name in enumerate(["=1+1", "b", "c"])
        for t in range(31 - 20 * (i == 2))
    ]
    (tmp_path / "trace.csv").write_text("\n".join(["time,id,x,y", *lines]))
    scenario, hosts = toy(f"mobility.trace={tmp_path / 'trace.csv'}", "vehicles.max_cpu_hz=1.1e9"), []
    with pytest.raises(InputError, match="5 would fit"):
        run(scenario.changed("rounds=6"), tmp_path / "out")

    def build_engine(federation):
        hosts.append(VehicleHost(scenario.model_dump_json()))
        return LocalEngine(federation.aggregation_config, hosts[0])

    summary = run(scenario.changed("rounds=5"), tmp_path / "out", engine=build_engine)
    assert summary["rounds"] == len(read(tmp_path / "out", "rounds")) == 3
    assert "the trace ran out after round 3 of 5" in summary["notes"]
    assert {row["vehicle"] for row in read(tmp_path / "out", "vehicles")} == {"'=1+1", "b", "c"}
    assert len(hosts[0].states) == 2


def test_the_default_run_learns_through_every_tier_and_loses_some(read, tmp_path):
    summary = run(Scenario(), tmp_path)
    latency = summary["services"]["offloading"]["latency_s"]
    assert latency["ddqn"] < 1.02 * latency["heft"] < latency["greedy"] < latency["random"]
    assert summary["children"].keys() == {"cluster", "rsu", "uav", "hap"} and min(summary["children"].values()) > 1.5
    assert 0.8 < summary["delivered_share"] < 1
    updates = read(tmp_path, "updates")
    assert any(row["outcome"] == "left" for row in updates) and any(row["handovers"] for row in updates)
