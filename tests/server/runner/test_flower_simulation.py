"""Flower's own runtimes. Each test runs a script of tests/runtimes, which starts and stops its own processes."""

import json
import os
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
from safetensors.numpy import load_file

from motorcade.server import Scenario, run

COMPARED_FILES = ("rounds.csv", "transfers.csv", "vehicles.csv", "positions.csv", "toy.safetensors")
STATEFUL = ("road.vehicles=30", "services.toy.run_config={remember=true, noise=0.1}", "tiers.hap.strategy=FedAdam")


@pytest.fixture
def run_script(root, offline, tmp_path):
    pytest.importorskip("ray")

    def execute(name, scenario):
        (tmp_path / "city.toml").write_text(scenario.to_toml())
        environment = os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])}
        command = [*offline, sys.executable, root / "tests" / "runtimes" / f"{name}.py"]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=500)
        assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
        return json.loads(process.stdout.splitlines()[-1])

    return execute


def assert_same_files(actual_directory, expected_directory):
    for name in COMPARED_FILES:
        assert (actual_directory / name).read_bytes() == (expected_directory / name).read_bytes(), name


def test_ray_equals_local_across_ctrl_c_and_another_number_of_workers(run_script, toy, tmp_path):
    scenario = toy(*STATEFUL, "rounds=25")
    results = run_script("interrupted", scenario)
    assert results["codes"] == [130, 0] and results["leaked"] == [[], []]
    assert results["resumed_at"] > 1
    run(scenario, tmp_path / "local")
    assert_same_files(tmp_path / "ray", tmp_path / "local")
    assert (tmp_path / "ray" / "report.html").exists()


def test_ray_refuses_clients_without_its_token_and_fatal_errors_stop_the_run(run_script, toy, tmp_path):
    results = run_script("authentication", toy("services.toy.app=faulty:app", "rounds=2", preset="testbed"))
    assert results["superlink_count"] == 0 and results["home_mode"] == 0o700
    assert results["statuses"] and set(results["statuses"]) == {"UNAUTHENTICATED"}
    assert (tmp_path / "ray" / "summary.json").exists() and not (tmp_path / "ray" / "report.html").exists()
    assert "train on v1 in round 2) ran out of memory" in results["error"]


def test_flwr_run_on_a_ray_cluster_of_two_nodes_equals_local(run_script, tmp_path):
    scenario = Scenario.load("testbed", ["rounds=1", "services.offloading.share=1", "services.classify.share=1"])
    run(scenario, tmp_path / "local")
    assert run_script("cluster", scenario) == {"nodes_with_workers": 2}
    assert not (tmp_path / "ray" / "report.html").exists()
    assert (tmp_path / "ray" / "transfers.csv").read_bytes() == (tmp_path / "local" / "transfers.csv").read_bytes()
    for name in ("offloading", "classify"):
        expected, actual = (load_file(tmp_path / engine / f"{name}.safetensors") for engine in ("local", "ray"))
        for key in expected:
            np.testing.assert_allclose(expected[key], actual[key], atol=1e-5)


def test_a_tls_deployment_survives_a_supernode_killed_mid_round(run_script, toy, read, tmp_path):
    scenario = toy(
        "services.toy.evaluate_every=0", f"services.toy.run_config.flag={tmp_path / 'flag'}", preset="testbed"
    )
    assert run_script("deployment", scenario) == {"unregistered_node_rejected": True}
    run(scenario.changed("rounds=1", "services.toy.run_config.flag=''"), tmp_path / "local")
    hops = read(tmp_path / "deployed", "transfers")
    assert [hop for hop in hops if hop["round"] == 1] == read(tmp_path / "local", "transfers")
    failed = [hop for hop in hops if hop["outcome"] == "failed"]
    expected = {(2, f"v{index}") for index in range(1, 16, 2)} - {(2, "v3")}  # v3 leaves the road while it trains
    assert {(hop["round"], hop["source"]) for hop in failed} == expected
    assert all("SuperNode 1" in hop["reason"] for hop in failed)
    last_round = read(tmp_path / "deployed", "rounds")[-1]
    assert (last_round["round"], last_round["learners"]) == (3, 8) and last_round["delivered"] > 0
