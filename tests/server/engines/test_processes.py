import shutil
import sys

import psutil
import pytest

from motorcade.server import InputError, RunError, run

STATEFUL = "road.vehicles=30", "services.toy.run_config.remember=true", "services.toy.run_config.noise=0.1"


def test_workers_change_no_result_even_if_their_number_changes_on_resuming(toy, read_results, tmp_path):
    scenario = toy(*STATEFUL, "services.toy.run_config.fault=raise", "services.toy.run_config.every=9", "rounds=5")
    children = set(psutil.Process().children())
    run(scenario, tmp_path / "serial")
    for rounds, workers in ((2, 2), (3, 1), (5, 3)):
        run(scenario.changed(f"rounds={rounds}"), tmp_path / "parallel", workers=workers, resume=True)
    assert read_results(tmp_path / "parallel") == read_results(tmp_path / "serial")
    assert b"the disk is on fire" in (tmp_path / "serial" / "transfers.csv").read_bytes()
    assert set(psutil.Process().children()) <= children


def test_a_worker_that_dies_ends_the_run_and_loses_no_state(toy, read_results, tmp_path):
    def kill_worker(server_round, line):
        if server_round == 2:
            worker = (set(psutil.Process().children()) - children).pop()
            worker.kill()
            while worker.status() != psutil.STATUS_ZOMBIE or worker.num_threads() > 1:
                pass

    scenario = toy(*STATEFUL, "rounds=4")
    children = set(psutil.Process().children())
    with pytest.raises(RunError, match="worker died"):
        run(scenario, tmp_path / "interrupted", workers=2, watch=kill_worker)
    run(scenario, tmp_path / "interrupted", resume=True)
    run(scenario, tmp_path / "uninterrupted")
    assert read_results(tmp_path / "interrupted") == read_results(tmp_path / "uninterrupted")


def test_zero_workers_are_rejected(toy, tmp_path):
    with pytest.raises(InputError, match="--workers must be from 1"):
        run(toy(), tmp_path / "out", workers=0)
    assert not (tmp_path / "out").exists()


LOGGING_APP_SOURCE = """
import multiprocessing, os, time
import toy
from flwr.clientapp import ClientApp

app, log = ClientApp(), open(f"{__file__}.{os.getpid()}.log", "w")

@app.train()
def train(message, context):
    log.write("trained\\n")
    if context.run_config.get("die"):
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[20])
        child.start()
        open(f"{__file__}.child.{child.pid}", "w").close()
        os._exit(3)
    return toy.train(message, context)
"""


@pytest.fixture
def logging_app(toy, root, tmp_path):
    (tmp_path / "logging_app.py").write_text(LOGGING_APP_SOURCE)
    shutil.copy(root / "tests" / "apps" / "toy.py", tmp_path)
    return toy("road.vehicles=6", f"modules={tmp_path}", "services.toy.app=logging_app:app")


def test_an_apps_open_files_are_flushed_when_workers_exit(logging_app, read, tmp_path):
    run(logging_app, tmp_path / "out", workers=2)
    line_count = sum(len(log.read_text().splitlines()) for log in tmp_path.glob("*.log"))
    assert line_count == sum(row["trained"] for row in read(tmp_path / "out", "vehicles")) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="requires fork")
def test_worker_exit_is_detected_while_its_forked_child_runs(logging_app, tmp_path):
    with pytest.raises(RunError, match="exit code 3"):
        run(logging_app.changed("services.toy.run_config.die=true"), tmp_path / "out", workers=2)
    orphans = [psutil.Process(int(file.suffix[1:])) for file in tmp_path.glob("*.child.*")]
    assert orphans and all(orphan.status() != psutil.STATUS_ZOMBIE for orphan in orphans)
    for orphan in orphans:
        orphan.kill()
