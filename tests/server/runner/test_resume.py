import errno
import json
import os
import random
import subprocess
import sys
import time

import pytest
from filelock import FileLock
from typer.testing import CliRunner

from motorcade.server import InputError, RunError, Scenario, run, write_report
from motorcade.server.cli import app

STATEFUL = (
    "road.vehicles=40", "services.toy.run_config.remember=true", "services.toy.run_config.noise=0.1",
    "tiers.cluster.strategy=FedAdam", "tiers.rsu.strategy=toy:Counting", "tiers.hap.strategy=FedAvgM",
    "tiers.hap.options.server_momentum=0.5", "sites.hap.cap=2", "links.codec=int8",
)  # fmt: skip


ASYNCHRONOUS = (
    "tiers.cluster.trigger=deadline",
    "tiers.hap.trigger=buffer",
    "tiers.hap.buffer_size=2",
    "services.toy.model_bytes=2e7",
)

# It writes a checkpoint every round, so that many kills fall inside one. After its second round it prints how
# long that took, and it runs at most two more.
KILLED_SCRIPT = """
import time
from motorcade.server import run
from motorcade.server.runner import run_writer
assert run_writer.CHECKPOINT_TIME_FRACTION
run_writer.CHECKPOINT_TIME_FRACTION = 1e9
moments = []

def watch(*_):
    moments.append(time.perf_counter())
    if len(moments) == 2:
        print(moments[1] - moments[0], flush=True)
    time.sleep(3600 * (len(moments) == 4))

run("city.toml", "broken", resume=True, watch=watch)
"""


def read_results(directory):
    files = {
        file.name: file.read_bytes() for file in directory.iterdir() if file.suffix in (".csv", ".safetensors", ".toml")
    }
    return files, json.loads((directory / "summary.json").read_text()) | {"wall_s": 0}


@pytest.mark.parametrize("overrides", [(), ASYNCHRONOUS], ids=["synchronous", "in mid-transfer"])
def test_a_run_killed_at_ten_moments_equals_an_unbroken_one(toy, tmp_path, overrides):
    scenario, moments = toy(*STATEFUL, *overrides, "rounds=45"), random.Random(0)
    (tmp_path / "city.toml").write_text(scenario.to_toml())
    run(scenario, tmp_path / "unbroken")
    for _ in range(10):
        with subprocess.Popen([sys.executable, "-c", KILLED_SCRIPT], cwd=tmp_path, stdout=subprocess.PIPE) as process:
            time.sleep(moments.uniform(0, 1.5) * float(process.stdout.readline()))
            process.kill()
    assert not (tmp_path / "broken" / "summary.json").exists()
    run(scenario, tmp_path / "broken", resume=True)
    assert read_results(tmp_path / "broken") == read_results(tmp_path / "unbroken")


@pytest.mark.parametrize("overrides", [(), ASYNCHRONOUS], ids=["synchronous", "asynchronous"])
def test_a_longer_duration_continues_the_run_and_a_shorter_one_is_refused(toy, read, tmp_path, overrides):
    scenario = toy(*STATEFUL, *overrides, "rounds=1000", "duration_s=90")
    assert run(scenario, tmp_path / "unbroken", report=False)["simulated_s"] == 90
    run(scenario.changed("duration_s=47"), tmp_path / "resumed", report=False)
    assert "pending" in {row["outcome"] for row in read(tmp_path / "resumed", "updates")}
    run(scenario, tmp_path / "resumed", resume=True, report=False)
    assert read_results(tmp_path / "resumed") == read_results(tmp_path / "unbroken")
    with pytest.raises(InputError, match="duration_s is 20"):
        run(scenario.changed("duration_s=20"), tmp_path / "resumed", resume=True)


@pytest.mark.parametrize("service", ["offloading", "classify"])
def test_a_built_in_app_resumes_for_more_rounds_as_if_it_never_stopped(tmp_path, service):
    scenario = Scenario.load("testbed", [f"services.{service}.share=1", "tiers.all.strategy=FedYogi", "rounds=4"])
    run(scenario, tmp_path / "unbroken")
    run(scenario.changed("rounds=2"), tmp_path / "resumed")
    result = CliRunner().invoke(app, ["run", "--out", str(tmp_path / "resumed"), "--resume", "--set", "rounds=4"])
    assert result.exit_code == 0 and "round 3/4" in result.stderr and "round 2/4" not in result.stderr
    assert read_results(tmp_path / "resumed") == read_results(tmp_path / "unbroken")


def test_a_full_disk_leaves_the_last_checkpoint_intact(toy, tmp_path, monkeypatch):
    def fail_fsync(descriptor):
        if os.fstat(descriptor).st_size > size / 2 and (tmp_path / "out" / "checkpoint.bin.partial").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    run(toy(*STATEFUL, "rounds=5"), tmp_path / "unbroken")
    run(toy(*STATEFUL), tmp_path / "out")
    size = len(before := (tmp_path / "out" / "checkpoint.bin").read_bytes())
    with monkeypatch.context() as patch, pytest.raises(RunError, match="No space left"):
        patch.setattr(os, "fsync", fail_fsync)
        run(toy(*STATEFUL, "rounds=5"), tmp_path / "out", resume=True)
    assert (tmp_path / "out" / "checkpoint.bin").read_bytes() == before
    run(toy(*STATEFUL, "rounds=5"), tmp_path / "out", resume=True)
    assert read_results(tmp_path / "out") == read_results(tmp_path / "unbroken")


@pytest.mark.parametrize(
    ("overrides", "resume", "message"),
    [
        ((), False, "already contains a run"),
        (("sites.rsu.cap=3",), True, "sites.rsu.cap was 8"),
        (("services.toy.run_config.noise=1",), True, "services.toy.run_config.noise"),
        (("rounds=2",), True, "already has 3"),
    ],
)
def test_a_run_is_never_overwritten(toy, tmp_path, overrides, resume, message):
    run(toy(), tmp_path)
    before = read_results(tmp_path)
    with pytest.raises(InputError, match=message):
        run(toy(*overrides), tmp_path, resume=resume)
    assert read_results(tmp_path) == before


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", ["thesis.tex", "scenario.toml"])
def test_a_directory_of_the_users_own_files_is_refused(toy, tmp_path, resume, name):
    (tmp_path / name).write_text("# mine\n" + toy().to_toml())
    with pytest.raises(InputError, match="contains other files"):
        run(toy(), tmp_path, resume=resume)
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_an_edit_of_the_directorys_own_scenario_is_a_change_too(toy, tmp_path):
    run(toy(), tmp_path)
    (tmp_path / "scenario.toml").write_text(toy("seed=5", "rounds=4").to_toml())
    with pytest.raises(InputError, match="seed was 0"):
        run(tmp_path / "scenario.toml", tmp_path, resume=True)


def test_two_runs_cannot_share_a_directory(toy, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="another run is writing"):
        run(toy(), tmp_path, resume=True)


def test_a_damaged_checkpoint_or_a_changed_trace_is_named(toy, tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("time,id,x,y\n" + "".join(f"{t},a,{10 * t},500\n" for t in range(99)))
    scenario = toy(f"mobility.trace={trace}")
    run(scenario, tmp_path / "out")
    trace.write_text(trace.read_text().replace("970", "975"))
    with pytest.raises(InputError, match=r"mobility\.trace has changed"):
        run(scenario, tmp_path / "out", resume=True)
    (tmp_path / "out" / "checkpoint.bin").write_bytes(b"junk")
    with pytest.raises(InputError, match="damaged"):
        run(scenario, tmp_path / "out", resume=True)


def test_an_unstorable_attribute_is_named_after_round_1_and_resume_refuses(toy, tmp_path, capsys):
    warnings = []
    scenario = toy("tiers.hap.strategy=toy:Unstorable")
    summary = run(scenario, tmp_path, watch=lambda *_: warnings.append(capsys.readouterr().err))
    assert ["Unstorable.thing (object)" in warning for warning in warnings] == [True, False, False]
    assert any("Unstorable.thing (object)" in note for note in summary["notes"])
    before = read_results(tmp_path)
    with pytest.raises(InputError, match=r"could not store Unstorable\.thing"):
        run(scenario.changed("rounds=4"), tmp_path, resume=True)
    assert read_results(tmp_path) == before


@pytest.mark.parametrize("is_finished", [True, False])
def test_results_without_a_checkpoint_are_never_erased(toy, tmp_path, is_finished):
    run(toy("rounds=1" if is_finished else "rounds=2"), tmp_path)
    (tmp_path / "checkpoint.bin").unlink()
    if not is_finished:
        (tmp_path / "summary.json").unlink()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=r"has results but no checkpoint\.bin"):
        run(toy(), tmp_path, resume=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_run_killed_before_its_first_checkpoint_restarts(toy, tmp_path):
    run(toy("rounds=1"), tmp_path)
    (tmp_path / "checkpoint.bin").unlink()
    (tmp_path / "summary.json").unlink()
    assert run(toy(), tmp_path, resume=True)["rounds"] == 3


def test_a_finished_run_is_not_truncated_to_an_older_checkpoint(toy, tmp_path):
    run(toy("rounds=1"), tmp_path)
    older_checkpoint = (tmp_path / "checkpoint.bin").read_bytes()
    run(toy(), tmp_path, resume=True)
    (tmp_path / "checkpoint.bin").write_bytes(older_checkpoint)
    with pytest.raises(InputError, match="finished 3 rounds, but its checkpoint is of round 1"):
        run(toy("rounds=2"), tmp_path, resume=True)


def test_a_strategy_with_a_torch_module_resumes_as_if_unbroken(toy, tmp_path):
    scenario = toy("tiers.all.strategy=stateful:LearnedStep", "road.vehicles=20", "rounds=4")
    run(scenario, tmp_path / "unbroken", report=False)
    run(scenario.changed("rounds=2"), tmp_path / "resumed", report=False)
    run(scenario, tmp_path / "resumed", resume=True, report=False)
    assert read_results(tmp_path / "resumed") == read_results(tmp_path / "unbroken")


def test_a_path_without_privacy_is_refused_unless_the_run_is_stored(toy, tmp_path, monkeypatch, capsys):
    options = ["strategy=DifferentialPrivacyServerSideFixedClipping", "options.noise_multiplier=1.0"]
    scenario = toy(*(f"tiers.rsu.{key}" for key in [*options, "options.clipping_norm=1.0"]), "sites.uav.direct=true")
    with pytest.raises(InputError, match="would get no noise"):
        run(scenario, tmp_path / "out", resume=True)
    assert not (tmp_path / "out").exists()
    with monkeypatch.context() as patch:
        patch.setattr(
            "motorcade.server.runner.simulation.find_privacy_error", lambda *_: ""
        )  # as in format 1's release
        run(scenario.changed("rounds=1"), tmp_path / "out", report=False)
    notes = run(scenario, tmp_path / "out", resume=True, report=False)["notes"]
    assert any("would get no noise" in note for note in notes) and "would get no noise" in capsys.readouterr().err


def test_a_resume_removes_outdated_exports_and_keeps_other_files(toy, tmp_path):
    run(toy("rounds=2"), tmp_path, report=False)
    write_report(tmp_path)
    exported = {*tmp_path.glob("figures/*"), *tmp_path.glob("tables/*")}
    assert {path.suffix for path in exported} == {".pdf", ".csv", ".tex"}
    own_files = {tmp_path / name for name in ("figures/own.pdf", "figures/own.csv", "tables/own.tex", "tables/own.csv")}
    for path in own_files:
        path.write_text("a,b\n1,2\n")
    run(toy("rounds=2"), tmp_path, resume=True, report=False)
    assert all(path.exists() for path in exported)
    run(toy(), tmp_path, resume=True, report=False)
    assert {*tmp_path.glob("figures/*"), *tmp_path.glob("tables/*"), *tmp_path.glob("*.html")} == own_files


@pytest.mark.parametrize("table", ["transfers", "updates", "vehicles", "positions", "rounds"])
def test_a_table_that_the_user_has_edited_is_left_as_it_is(toy, tmp_path, table):
    run(toy(), tmp_path)
    path = tmp_path / f"{table}.csv"
    original = path.read_bytes()
    header, *rows = original.splitlines(keepends=True)
    shortened = [] if table == "rounds" else [b"".join([header, *rows[:-1]]), b""]  # the checkpoint holds rounds.csv
    for edited in (
        original.replace(b"\r\n", b",mine\r\n"),
        original.replace(b"\r\n", b"\r\r\n") + b"\r\n",
        original + b"total,5\r\n",
        b"".join([header, *rows[1:]]),
        *shortened,
    ):
        path.write_bytes(edited)
        before = read_results(tmp_path)
        with pytest.raises(InputError, match=f"{table}.csv has been changed"):
            run(toy("rounds=4"), tmp_path, resume=True)
        assert read_results(tmp_path) == before
    path.write_bytes(original + b"4,a row after the checkpoint\r\n1")
    assert run(toy("rounds=4"), tmp_path, resume=True)["rounds"] == 4


def test_what_a_strategy_changes_in_its_config_stays_changed_as_in_flower(toy, read, tmp_path):
    scenario = toy("tiers.hap.strategy=toy:Decay", "tiers.uav.strategy=FedProx", "services.toy.config.lr=8.0")
    run(scenario.changed("rounds=2"), tmp_path)
    run(scenario.changed("rounds=5"), tmp_path, resume=True)
    assert [row["train_lr"] for row in read(tmp_path, "rounds")] == pytest.approx([8, 4, 4, 2, 2])


@pytest.mark.parametrize("kept_bytes", [0, -40])
def test_rounds_that_a_power_failure_lost_are_restored_from_the_checkpoint(toy, tmp_path, kept_bytes):
    run(toy("rounds=4"), tmp_path / "unbroken")
    run(toy(), tmp_path / "cut")
    (path := tmp_path / "cut" / "rounds.csv").write_bytes(path.read_bytes()[:kept_bytes])
    run(toy("rounds=4"), tmp_path / "cut", resume=True)
    assert read_results(tmp_path / "cut") == read_results(tmp_path / "unbroken")
