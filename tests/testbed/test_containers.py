"""The testbed in containers. One file, so that the image is built once and one project runs at a time."""

import itertools
import json
import re
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

from motorcade.server import Scenario, run

TABLES = ("rounds.csv", "transfers.csv", "updates.csv", "vehicles.csv", "positions.csv")


@pytest.fixture(scope="module", autouse=True)
def image(docker_client, root):
    result = subprocess.run(["docker", "compose", "build"], cwd=root, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir() if file.is_file()}


def assert_equals_local(run_directory, project, scenario_name, *overrides):
    local = project.directory.parent / f"local-{run_directory.name}"
    run(Scenario.load(project.directory / scenario_name, overrides), local, report=False)
    for name in (*TABLES, "mine.safetensors"):
        assert (run_directory / name).read_bytes() == (local / name).read_bytes(), name


def test_the_testbed_preset_is_safe_compiles_nothing_and_equals_the_local_engine(project, read, tmp_path):
    project.write_compose_file("--containers=1", "--set=rounds=1")
    compose_file = project.directory / "compose.yml"
    debug_cache = 'x-environment: &environment\n  NUMBA_DEBUG_CACHE: "1"'
    compose_file.write_text(compose_file.read_text().replace("x-environment: &environment", debug_cache))
    project.run_compose("up", "--detach", "--no-build")
    project.wait_until(lambda: "waiting for 3 containers" in project.read_log())
    for name in project.containers.keys() - {"setup"}:
        container = project.containers[name]
        assert not container.attrs["HostConfig"]["PortBindings"] and container.attrs["Config"]["Healthcheck"]
        is_writable = {mount.get("Name") or mount["Source"]: mount["RW"] for mount in container.attrs["Mounts"]}
        runs = {str(project.directory / "runs"): True} if name == "server" else {}
        assert is_writable == {f"{project.name}_{name}": False, str(project.directory): False} | runs
        processes = container.top(ps_args="-o pid,uid,args")["Processes"]
        assert {uid for _, uid, command in processes if "testbed" in command}.isdisjoint({"0"}) and processes
    assert project.client.networks.get(f"{project.name}_default").attrs["Internal"]

    directory = project.wait_for_exit()
    assert re.search(r"round 1/1 at [\d.]+ s; offloading: delivered \d of 8", project.read_log())
    for name in ("server", "vehicle0"):
        assert "data loaded from" in project.read_log(name) and "data saved to" not in project.read_log(name)
    owners = {path.stat().st_uid for path in (directory.parent, directory, *directory.rglob("*"))}
    assert owners == {project.directory.stat().st_uid}
    run(Scenario.load("testbed", ["rounds=1"]), tmp_path / "local", report=False)
    assert read(directory, "transfers") == read(tmp_path / "local", "transfers")
    actual, expected = (load_file(path / "offloading.safetensors") for path in (directory, tmp_path / "local"))
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=1e-5)
    hops = {(row["source"], row["target"]) for row in read(directory, "transfers") if row["target"] != "*"}
    assert {(row["source"], row["target"]) for row in read(directory, "wire")} == hops
    assert {target[0] for _, target in hops} == set("vruh"), "every tier has traffic"


def test_a_run_with_handovers_resumes_after_a_kill_in_mid_transfer_and_the_next_carries_50_mb(project, read):
    project.write_compose_file("handover.toml", "--containers=2")
    strategy = "tiers.all.strategy=mine:DecayingFedAvg"
    (project.directory / ".env").write_text(f"MOTORCADE_SET={strategy}\n")
    (hold_file := project.directory / "hold-2").touch()
    project.run_compose("up", "--detach", "--no-build", time_scale=0.5)
    project.wait_until(lambda: "trains in round 2." in project.read_log("vehicle0"))
    hold_file.unlink()
    (first,) = (project.directory / "runs").iterdir()
    project.wait_until(lambda: re.search(r"^2,mine,2,up,v", (first / "wire.csv").read_text(), re.MULTILINE))
    project.containers["server"].kill()
    assert (first / "checkpoint.bin").exists() and not (first / "summary.json").exists()
    project.run_compose("up", "--detach", "--no-build", resume=f"runs/{first.name}", time_scale=0)
    assert project.wait_for_exit() == first and "round 1/" not in project.read_log()
    assert_equals_local(first, project, "handover.toml", strategy)
    wire = [row for row in read(first, "wire") if row["outcome"] == "delivered"]
    containers = {f"rsu{site}": site % 2 for site in range(4)}
    sources = {
        (row["round"], row["target"]): containers.get(row["source"]) for row in wire if row["direction"] == "down"
    }
    uploads = [row for row in wire if row["direction"] == "up" and row["target"] in containers]
    assert any(sources[row["round"], row["source"]] != containers[row["target"]] for row in uploads)

    files = read_files(first)
    large = ["services.mine.model=mine:build_large_model", "services.mine.share=0.13", "rounds=1"]
    project.run_compose("up", "--detach", "--no-build", set=" ".join(large), time_scale=0)
    second = project.wait_for_exit()
    assert_equals_local(second, project, "handover.toml", *large)
    assert json.loads((second / "summary.json").read_text())["delivered_share"] > 0
    assert min(row["bytes"] for row in read(second, "wire") if row["outcome"] == "delivered") >= 50e6
    assert read_files(first) == files


def test_any_node_may_be_killed_paused_or_disconnected_in_mid_round(project, read):
    round_count = 100
    overrides = f"rounds={round_count}", "tiers.all.strategy=mine:LoggingFedAvg", f"services.mine.evaluate_every={round_count}"  # fmt: skip
    project.write_compose_file("small.toml", *(f"--set={override}" for override in overrides))
    hold_files = {number: project.directory / f"hold-{number}" for number in range(1, round_count + 1)}
    for file in hold_files.values():
        file.touch()
    project.run_compose("create", "--no-build", silence_s=3, time_scale=0)
    containers, network = project.containers, project.client.networks.get(f"{project.name}_default")
    for name in sorted(containers, key=lambda name: (name == "setup", name != "server")):
        containers[name].start()
    hosts = [name for name in containers if name not in ("setup", "server")]
    faults = {
        "kill": (lambda name: containers[name].kill(), lambda name: containers[name].start()),
        "pause": (lambda name: containers[name].pause(), lambda name: containers[name].unpause()),
        "disconnect": (
            lambda name: network.disconnect(containers[name]),
            lambda name: network.connect(containers[name], aliases=[name]),
        ),
    }

    def get_roles(server_round):
        """Return each active host's role in `server_round`, once two vehicles are training in it."""
        logs = {name: project.read_log(name) for name in hosts}
        vehicles = {name: "vehicle" for name, log in logs.items() if f"trains in round {server_round}." in log}
        aggregators = [name for name, log in logs.items() if f"averages in round {server_round}." in log]
        return len(vehicles) > 1 and vehicles | {name: name[:-1].replace("vehicle", "head") for name in aggregators}

    def advance_round(server_round):
        hold_files[server_round].unlink()
        project.wait_until(lambda: get_roles(server_round + 1))
        return server_round + 1

    server_round, injected = 1, []
    project.wait_until(lambda: get_roles(1))
    for (inject_fault, recover), role in itertools.product(faults.values(), ("vehicle", "head", "rsu", "uav")):
        while not (candidates := [name for name, actual in get_roles(server_round).items() if actual == role]):
            server_round = advance_round(server_round)
        inject_fault(host := candidates[0])
        injected.append((server_round, host))
        server_round = advance_round(server_round)
        recovery_count = project.read_log().count(f"{host} is back")
        recover(host)
        project.wait_until(lambda host=host: containers[host].exec_run(["bash", "-c", ": </dev/tcp/0/7000"])[0] == 0)
        while project.read_log().count(f"{host} is back") == recovery_count or host not in get_roles(server_round):
            server_round = advance_round(server_round)
    for file in hold_files.values():
        file.unlink(missing_ok=True)

    directory = project.wait_for_exit()
    transfers, updates = read(directory, "transfers"), read(directory, "updates")
    delivered = {row["round"]: row["delivered"] for row in read(directory, "rounds")}
    for server_round, host in injected:
        failed = [row for row in updates if (row["round"], row["outcome"]) == (server_round, "failed")]
        assert failed and all(row["reason"].startswith(f"{host} is unreachable") for row in failed)
        node = host.replace("vehicle", "v")
        active_rounds = {row["round"] for row in transfers if node in (row["source"], row["target"])}
        assert server_round + 1 not in active_rounds and delivered[server_round + 1] > 0, "routed around"
        assert max(active_rounds) > server_round + 1, "used again"
    assert len(injected) == 12 and delivered[round_count] == 6


def test_stock_supernodes_give_the_same_run_with_handovers(project, read):
    project.write_compose_file("handover.toml", "--runtime=superlink", "--containers=2", "--set=rounds=1")
    project.run_compose("up", "--detach", "--no-build")
    assert_equals_local(directory := project.wait_for_exit(), project, "handover.toml", "rounds=1")
    assert any(row["handovers"] for row in read(directory, "updates"))
