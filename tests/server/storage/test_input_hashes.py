import json
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from motorcade.server import InputError, Scenario, run, sweep
from motorcade.server.cli import app
from motorcade.server.storage.input_hashes import find_input_paths, hash_path
from motorcade.server.storage.module_hashes import hash_modules

SCENARIO = """
rounds = 1
routing.planner = "mdp"
mobility.trace = "trace.csv"
sites.rsu.file = "sites.csv"
[services.project]
app = "project_app:app"
model = "project_app:first_model"
[services.classify]
data = "data.npz"
"""


def write_data(path, offset):
    np.savez(path, x=np.arange(160.0).reshape(40, 4) + offset, y=np.arange(40) % 2)


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def project(root, tmp_path):
    (directory := tmp_path / "project").mkdir()
    (directory / "city.toml").write_text(SCENARIO)
    (directory / "trace.csv").write_text("time,id,x,y\n" + "".join(f"{t},a,{t},20\n" for t in range(99)))
    (directory / "sites.csv").write_text("name,tier,x,y\nr,rsu,10,10\n")
    write_data(directory / "data.npz", 0)
    shutil.copy(root / "tests" / "apps" / "toy.py", directory / "project_core.py")
    (directory / "project_app.py").write_text("from project_core import app, first_model\n")
    return directory


def run_project(project, rounds):
    return run(Scenario.load(project / "city.toml", [f"rounds={rounds}"]), project / "out", resume=True, report=False)


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("mobility.trace", lambda project: replace_text(project / "trace.csv", "x,y", "y,x")),
        ("sites.rsu.file", lambda project: replace_text(project / "sites.csv", "10,10", "11,10")),
        ("services.classify.data", lambda project: write_data(project / "data.npz", 1)),
    ],
)
def test_a_changed_input_file_is_refused(project, key, change):
    run_project(project, 1)
    change(project)
    with pytest.raises(InputError, match=f"{key} has changed"):
        run_project(project, 2)
    assert (project / "out" / "summary.json").exists()


def test_changed_code_is_recorded_with_the_first_round_that_ran_it(project, read):
    first = run_project(project, 1)
    replace_text(project / "project_core.py", "1 + partition % 7", "9 + partition % 7")
    unchanged = run_project(project, 1)
    assert (unchanged["code_sha256"], unchanged["changed_code"]) == (first["code_sha256"], [])
    run_project(project, 2)
    run_project(project, 3)
    summary = json.loads((project / "out" / "summary.json").read_text())
    assert summary["changed_code"] == ["project_core.py from round 2"]
    assert [row["samples"] for row in read(project / "out", "vehicles") if row["service"] == "project"] == [1, 9, 9]
    assert summary["code_sha256"] != first["code_sha256"]


@pytest.mark.parametrize("transfer", [shutil.move, shutil.copytree])
def test_a_moved_or_copied_project_resumes_with_its_own_files(project, tmp_path, transfer):
    run_project(project, 1)
    transfer(project, destination := tmp_path / "elsewhere" / "renamed")
    if project.exists():
        write_data(project / "data.npz", 1)
        (project / "project_core.py").write_text("raise RuntimeError")
    result = CliRunner().invoke(app, ["run", "--out", str(destination / "out"), "--resume", "--set", "rounds=2"])
    assert result.exit_code == 0, result.output
    assert str(project) not in (destination / "out" / "scenario.toml").read_text()
    assert json.loads((destination / "out" / "summary.json").read_text())["changed_code"] == []


def test_a_copy_imports_its_own_modules_in_the_same_process(project, tmp_path, read):
    run_project(project, 1)
    copy = shutil.copytree(project, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    replace_text(copy / "project_core.py", "1 + partition % 7", "9 + partition % 7")
    run_project(copy, 2)
    assert [row["samples"] for row in read(copy / "out", "vehicles") if row["service"] == "project"] == [1, 9]


def test_a_run_that_moved_without_its_project_keeps_the_original_files(project, tmp_path):
    run_project(project, 1)
    shutil.move(project / "out", tmp_path / "out")
    assert Scenario.load(tmp_path / "out" / "scenario.toml") == Scenario.load(project / "city.toml")


def test_a_moved_sweep_records_changed_code_and_refuses_changed_data(project, tmp_path):
    def run_sweep(directory, seeds):
        return sweep(directory / "city.toml", out=directory / "sweep", seeds=seeds, workers=1, report=False)

    run_sweep(project, 1)
    moved = shutil.move(project, tmp_path / "moved")
    replace_text(moved / "project_core.py", "partition % 7", "partition % 5")
    (moved / "sweep" / "report.html").write_text("of one seed")
    old, new = run_sweep(moved, 2)
    assert not (moved / "sweep" / "report.html").exists()
    assert (old["changed_code"], new["changed_code"]) == ("project_core.py after the last round", "")
    assert old["code_sha256"] != new["code_sha256"] and old["code_sha256"] in (moved / "sweep/results.csv").read_text()
    moved = shutil.move(moved, tmp_path / "moved again")
    write_data(moved / "data.npz", 1)
    with pytest.raises(InputError, match=r"data\.npz has changed"):
        run_sweep(moved, 2)


def test_every_path_setting_is_an_input():
    keys = {"mobility.trace", "sites.rsu.file", "tasks.graphs", "services.classify.data", "services.classify.weights"}
    assert find_input_paths(Scenario.load(None, [f"{key}=file" for key in keys])).keys() == keys


def test_a_directorys_hash_covers_nested_data_but_not_the_runs_inside_it(tmp_path):
    def write_and_hash(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return hash_path(str(tmp_path))

    digest = write_and_hash("cats/1.png", "a")
    assert write_and_hash("runs/first/transfers.csv", "") == write_and_hash(".DS_Store", "") == digest
    assert write_and_hash("cats/1.png", "b") != digest


def test_modules_are_found_through_lazy_and_relative_imports(tmp_path):
    sources = {
        "package/plan.py": "import numpy\ndef plan():\n    from . import costs",
        "package/costs.py": "import common_code\nfrom .plan import plan",
        "common_code.py": "",
        "unused.py": "",
    }
    (tmp_path / "package").mkdir()
    for name, source in sources.items():
        (tmp_path / name).write_text(source)
    scenario = Scenario.load(None, [f"modules={tmp_path}", "routing.planner=package.plan:plan"])
    assert hash_modules(scenario).keys() == sources.keys() - {"unused.py"}
