import csv
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from filelock import FileLock, Timeout
from typer.testing import CliRunner

from motorcade.server import InputError, Scenario, run
from motorcade.server.cli import app
from motorcade.server.sweeps.runner import sweep

DRIFT = Path(__file__).parents[1] / "apps" / "drift.toml"
STEP = "services.d.run_config.step"
MOTORCADE = [sys.executable, "-c", "from motorcade.server.cli import app; app()"]
KILL_COUNT = int(os.environ.get("MOTORCADE_KILLS", "3"))


def read_outputs(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*")
        if path.suffix in (".csv", ".safetensors") and path.name != "results.csv"
    }


def read_results(directory):
    with (directory / "results.csv").open(newline="") as file:
        return [row | {"wall_s": ""} for row in csv.DictReader(file)]


def read_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in (directory / "runs").rglob("*.*") if path.is_file()}


def wait_until(condition):
    for _ in range(30_000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("timed out waiting for the condition")


def is_unlocked(directory):
    try:
        for path in directory.rglob(".lock"):
            with FileLock(path, timeout=0):
                pass
    except Timeout:
        return False
    return True


@pytest.fixture(scope="module")
def finished_sweep(tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    return out, sweep(DRIFT, out=out, vary={STEP: [0.2, 0.5]}, seeds=2, workers=1)


@pytest.fixture
def sweep_copy(finished_sweep, tmp_path):
    return shutil.copytree(finished_sweep[0], tmp_path / "sweep")


def test_results_have_one_row_per_run_with_paired_seeds(finished_sweep):
    out, rows = finished_sweep
    assert [(row[STEP], row["seed"], row["status"]) for row in rows] == [
        (step, seed, "finished") for step in (0.2, 0.5) for seed in (0, 1)
    ]
    assert [float(row["d.error"]) for row in read_results(out)] == [row["d.error"] for row in rows]
    traffic = [(out / row["folder"] / "positions.csv").read_bytes() for row in rows]
    assert traffic[0] == traffic[2] != traffic[1] == traffic[3]
    assert (out / "report.html").is_file()


def test_app_globals_do_not_leak_between_a_workers_runs(finished_sweep, tmp_path, monkeypatch):
    out, rows = finished_sweep
    monkeypatch.delitem(sys.modules, "drift", raising=False)
    run(Scenario.load(DRIFT, [f"{STEP}=0.5", "seed=1"]), tmp_path, report=False)
    assert read_outputs(tmp_path) == read_outputs(out / rows[3]["folder"])
    assert rows[3]["d.error"] == pytest.approx(0.5**4)


def test_rerun_executes_only_missing_runs(finished_sweep, sweep_copy):
    before = read_mtimes(sweep_copy)
    assert sweep(DRIFT, out=sweep_copy, vary={STEP: [0.2, 0.5]}, seeds=2) == finished_sweep[1]
    assert read_mtimes(sweep_copy) == before
    rows = sweep(DRIFT, out=sweep_copy, vary={STEP: [0.1, 0.2, 0.5]}, seeds=3, workers=1)
    assert [row["status"] for row in rows] == ["finished"] * 9
    assert before.items() < read_mtimes(sweep_copy).items()


def test_a_finished_sweep_resumes_with_more_rounds(sweep_copy):
    rows = sweep(DRIFT, out=sweep_copy, vary={STEP: [0.5]}, seeds=2, overrides=["rounds=6"], workers=1)
    assert [row["rounds_run"] for row in rows] == [6, 6]
    assert rows[1]["d.error"] == pytest.approx(0.5**6)


@pytest.mark.parametrize(("change", "message"), [("work_s=2.0", "work_s was 5.0"), ("rounds=2", "already has 4")])
def test_changed_settings_are_rejected_without_modifying_files(sweep_copy, change, message):
    before = read_mtimes(sweep_copy), read_results(sweep_copy)
    with pytest.raises(InputError, match=message):
        sweep(DRIFT, out=sweep_copy, vary={STEP: [0.2, 0.5]}, seeds=3, overrides=[change])
    assert (read_mtimes(sweep_copy), read_results(sweep_copy)) == before


def test_a_trace_that_has_changed_is_refused(tmp_path):
    (trace := tmp_path / "city.csv").write_text("time,id,x,y\n0,a,0,0\n100,a,90,0\n")
    options = {"out": tmp_path / "out", "seeds": 1, "overrides": [f"mobility.trace={trace}", "rounds=1"]}
    assert sweep(DRIFT, **options)[0]["status"] == "finished"
    trace.write_text("time,id,x,y\n0,a,0,0\n100,a,80,0\n")
    with pytest.raises(InputError, match=r"city\.csv has changed"):
        sweep(DRIFT, **options)


def test_one_bad_arm_stops_the_sweep_before_any_run(tmp_path):
    arguments = ["--vary", "tiers.hap.strategy=FedAvg,FedAdm", "--workers", "1", "--out", tmp_path / "out"]
    result = CliRunner().invoke(app, ["sweep", str(DRIFT), *map(str, arguments)])
    assert result.exit_code == 2
    assert 'arm "strategy=FedAdm"' in result.stderr and 'did you mean "FedAdam"' in result.stderr
    assert not (tmp_path / "out").exists()


def test_nonempty_or_locked_directory_is_rejected(sweep_copy, tmp_path):
    with pytest.raises(InputError, match="holds other files"):
        sweep(DRIFT, out=tmp_path)
    with FileLock(sweep_copy / ".lock"), pytest.raises(InputError, match="another sweep"):
        sweep(DRIFT, out=sweep_copy, vary={STEP: [0.2]}, seeds=1)


def test_a_failed_run_is_isolated_and_retried(tmp_path):
    (flag := tmp_path / "broken").touch()
    out = tmp_path / "out"
    command = ["sweep", str(DRIFT), "--seeds", "1", "--workers", "1", "--out", str(out)]
    command += ["--vary", "services.d.run_config.fault=exit,raise,none"]
    command += ["--set", f"services.d.run_config.broken_while={flag}"]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 1 and "2 of 3 runs failed" in result.stderr
    crashed, raised, succeeded = read_results(out)
    assert [row["status"] for row in (crashed, raised, succeeded)] == ["failed", "failed", "finished"]
    assert "exit code 7" in crashed["error"] and "no data" in raised["error"]
    assert "Traceback" in (out / f"{raised['folder']}.log").read_text()
    assert "exit code 7" in (out / "report.html").read_text()
    flag.unlink()
    assert CliRunner().invoke(app, command).exit_code == 0
    assert [row["d.error"] for row in read_results(out)] == [succeeded["d.error"]] * 3


@pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_a_busy_worker_exits_with_its_parent(tmp_path, name):
    (flag := tmp_path / "broken").touch()
    config = f"services.d.run_config={{fault = 'hang', broken_while = '{flag}'}}"
    command = [*MOTORCADE, "sweep", DRIFT, "--seeds", "1", "--set", config, "--out", tmp_path / "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: flag.read_text() or process.poll() is not None)
        assert not is_unlocked(tmp_path / "out" / "runs")
        process.send_signal(signal.Signals[name])
        assert "Traceback" not in process.communicate(timeout=120)[1]
    wait_until(lambda: is_unlocked(tmp_path / "out"))


def test_randomly_killed_sweep_equals_uninterrupted_sweep(tmp_path):
    """Set MOTORCADE_KILLS=20 for a longer trial."""
    rng = random.Random(0)
    interrupted = tmp_path / "broken"
    uninterrupted = tmp_path / "whole"
    command = [*MOTORCADE, "sweep", DRIFT, "--set", "rounds=12", "--seeds", str(KILL_COUNT + 1), "--workers", "2"]
    command += ["--vary", "tiers.all.strategy=FedAvg,FedAdam", "--out"]

    def count_rounds():
        return sum(path.read_bytes().count(b"\n") for path in interrupted.glob("runs/*/*/rounds.csv"))

    for _ in range(KILL_COUNT):
        target_rounds = count_rounds() + rng.randint(1, 12)
        with subprocess.Popen([*command, interrupted]) as process:
            wait_until(lambda: count_rounds() >= target_rounds or process.poll() is not None)  # noqa: B023
            time.sleep(rng.uniform(0, 0.02))
            process.kill()
        assert process.returncode != 0
        wait_until(lambda: is_unlocked(interrupted))
    assert "waiting" in [row["status"] for row in read_results(interrupted)]
    for out in (interrupted, uninterrupted):
        subprocess.run([*command, out], check=True)
    assert read_outputs(interrupted) == read_outputs(uninterrupted)
    assert len(read_outputs(uninterrupted)) == 8 * len(read_results(uninterrupted))  # seven tables and a model
    assert read_results(interrupted) == read_results(uninterrupted)


def test_ray_sweep_equals_local_sweep(finished_sweep, shared, tmp_path):
    pytest.importorskip("ray")
    if not (offline := shared.parent / "tools" / "offline").exists():
        pytest.skip("Ray is only started with no network, and ../shared/tools/offline is absent")
    script = f"""
import subprocess, ray
cluster = ray.init(num_cpus=1, include_dashboard=False, object_store_memory=10**8)
subprocess.run({MOTORCADE} + [
    "sweep", {str(DRIFT)!r}, "--vary", "{STEP}=0.2,0.5", "--seeds", "2", "--out", {str(tmp_path)!r},
    "--ray", cluster.address_info["gcs_address"],
], check=True)
assert len(ray._private.state.jobs()) == 2
"""
    subprocess.run([offline, sys.executable, "-c", script], check=True, timeout=600)
    assert read_outputs(tmp_path) == read_outputs(finished_sweep[0])


def test_ray_is_never_started_by_a_sweep(tmp_path):
    with pytest.raises(InputError, match="running cluster"):
        sweep(DRIFT, out=tmp_path, ray="local")
