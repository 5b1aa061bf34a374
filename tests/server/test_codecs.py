"""Codecs in whole runs."""

import numpy as np
import pytest

from motorcade.server import InputError, Scenario, run
from motorcade.sim.radio.codecs import CODECS

STATEFUL = "links.uplink_codec=top-k", "links.uplink_codec_options.fraction=0.1", "links.downlink_codec=qsgd"
ASYNCHRONOUS = "tiers.cluster.trigger=deadline", "tiers.hap.trigger=buffer", "tiers.hap.buffer_size=2"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.suffix in (".csv", ".safetensors")}


@pytest.mark.parametrize("factor", [1, 10])
def test_each_direction_is_charged_its_encoded_bytes(toy, read, tmp_path, factor):
    run(toy(*STATEFUL, "rounds=1", "road.vehicles=40", f"services.toy.model_bytes={1208 * factor}"), tmp_path)
    sizes = {(row["direction"], row["bytes"]) for row in read(tmp_path, "transfers") if row["bytes"]}
    # 300 weights and one int64. Up: 30 values and indices. Down: 5 bits for each weight, and one norm.
    assert sizes == {("up", factor * (30 * 8 + 8)), ("down", factor * (188 + 4 + 8))}


@pytest.mark.parametrize("overrides", [(), ASYNCHRONOUS], ids=["synchronous", "asynchronous"])
def test_resuming_with_workers_equals_an_unbroken_run(toy, tmp_path, overrides):
    scenario = toy(*STATEFUL, *overrides, "road.vehicles=30", "services.toy.model_bytes=2e7", "rounds=5")
    run(scenario, tmp_path / "unbroken")
    run(scenario.changed("rounds=2"), tmp_path / "resumed", workers=2)
    run(scenario, tmp_path / "resumed", resume=True)
    assert read_files(tmp_path / "resumed") == read_files(tmp_path / "unbroken")


def test_state_counts_only_the_updates_that_were_not_lost(toy, read, tmp_path, monkeypatch):
    from motorcade.hierarchy.aggregation.update_encoder import UpdateEncoder

    class CountingCodec:
        def encode(self, arrays, state, rng):
            state["count"] = state.get("count", np.array(0)) + 1
            return arrays | {"count": state["count"]}

        def decode(self, encoded, template):
            return {name: encoded[name] for name in template}

    def record_count(self, sender, model, base, step):
        encoded = encode_update(self, sender, model, base, step)
        counts[sender[1], int(float(step))] = int(encoded["count"])
        return encoded

    counts, encode_update = {}, UpdateEncoder.encode_update
    monkeypatch.setitem(CODECS, "counting", CountingCodec)
    monkeypatch.setattr(UpdateEncoder, "encode_update", record_count)
    (tmp_path / "refusing.py").write_text(
        "from flwr.serverapp.strategy import FedAvg\n"
        "class RefuseRoundTwo(FedAvg):\n"
        "    def aggregate_train(self, server_round, replies):\n"
        "        return (None, None) if server_round == 2 else super().aggregate_train(server_round, replies)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    overrides = "links.uplink_codec=counting", "tiers.hap.strategy=refusing:RefuseRoundTwo", "clusters.method=none"
    run(toy(*overrides, "road.vehicles=30", "rounds=4"), tmp_path / "run")
    tiers = {row["node"]: row["tier"] for row in read(tmp_path / "run", "nodes")}
    sequences = {(tier, tuple(counts.get((node, step)) for step in (1, 2, 3, 4))) for node, tier in tiers.items()}
    assert {("vehicle", (1, 2, 2, 3)), ("rsu", (1, 2, 2, 3))} <= sequences
    assert all(sequence[1] == sequence[2] for _, sequence in sequences if None not in sequence)


@pytest.mark.parametrize("override", ["links.uplink_codec=top-k", "links.downlink_codec=qsgd"])
def test_client_side_clipping_is_refused_with_a_lossy_codec(toy, tmp_path, override):
    strategy = "tiers.cluster.strategy=DifferentialPrivacyClientSideFixedClipping"
    options = "tiers.cluster.options={noise_multiplier=0.1, clipping_norm=1.0}"
    with pytest.raises(InputError, match="averaged or rounded"):
        run(toy(strategy, options, override), tmp_path)


def test_the_example_codec_learns_with_fewer_bytes(root, read, tmp_path):
    assert len((root / "examples" / "own_codec.py").read_text().splitlines()) < 25
    run(Scenario.load(root / "examples" / "own_codec.toml", ["routing.planner=mdp"]), tmp_path)
    assert read(tmp_path, "rounds")[-1]["accuracy"] > 0.75
    sizes = {row["direction"]: row["bytes"] for row in read(tmp_path, "transfers") if row["bytes"]}
    assert sizes["up"] < sizes["down"]
