import csv
import json
import re
from pathlib import Path

import pytest

from motorcade.server import Scenario, run
from motorcade.server.report import write_report

DRIFT = Path(__file__).parents[1] / "apps" / "drift.toml"
UNSAFE_NAMES = ["<script>", "</script><img src=x onerror=alert(1)>", "=1+1", r"\input{x}_$&%", "*", "<!--"]


@pytest.fixture(scope="session")
def run_drift():
    def run_scenario(directory, *overrides):
        run(Scenario.load(DRIFT, overrides), directory, report=False)
        return directory

    return run_scenario


@pytest.fixture(scope="session")
def read_csv():
    def read_rows(path):
        with path.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read_rows


@pytest.fixture(scope="session")
def render_maps():
    def render(directory):
        page = write_report(directory, figures=False).read_text(encoding="utf-8")
        return json.loads(re.search(r'id="maps">(.*?)</script>', page)[1])

    return render


@pytest.fixture(scope="session")
def unsafe_names():
    return UNSAFE_NAMES


@pytest.fixture(scope="session")
def road_run(run_drift, tmp_path_factory):
    return run_drift(tmp_path_factory.mktemp("road"), "rounds=8", "road.vehicles=30")


@pytest.fixture(scope="session")
def trace_run(run_drift, tmp_path_factory):
    """A run on a trace whose vehicle names need escaping, as does the error message of one vehicle's app."""
    directory = tmp_path_factory.mktemp("trace")
    lines = [
        f"{time_s},{name},{time_s * 3 + 40 * index},{time_s * 2 + 60 * index}"
        for index, name in enumerate(UNSAFE_NAMES)
        for time_s in (0, 100)
    ]
    (trace := directory / "trace.csv").write_text("\n".join(["time,id,x,y", *lines]))
    return run_drift(directory / "<b>run", f"mobility.trace={trace}", "services.d.run_config.fails=2")


@pytest.fixture(scope="session")
def run_handovers(run_drift):
    """Vehicles pass a row of RSUs under a cloud, with a model so large that some transfers are interrupted."""

    def run_scenario(directory, *overrides):
        return run_drift(
            directory, "clusters.method=none", "road.vehicles=16", "road.length_m=1200", "sites.rsu.count=5",
            "sites.uav.count=0", "sites.hap.count=0", "sites.cloud.count=1", "services.d.share=1.0",
            "services.d.model_bytes=2e7", *overrides,
        )  # fmt: skip

    return run_scenario


@pytest.fixture(scope="session")
def handover_run(run_handovers, tmp_path_factory):
    return run_handovers(tmp_path_factory.mktemp("handover"), "rounds=6")


@pytest.fixture(scope="session")
def asynchronous_run(run_handovers, tmp_path_factory):
    """Two services that count their own rounds, of which few are evaluated, until `duration_s`."""
    return run_handovers(
        tmp_path_factory.mktemp("asynchronous"), "rounds=10000", "duration_s=90", "evaluate_every_s=20",
        "tiers.rsu.trigger=forward", "tiers.cloud.trigger=buffer", "tiers.cloud.buffer_size=2",
        "services.e={app='drift:app', model='drift:model', share=0.5}",
    )  # fmt: skip


@pytest.fixture(scope="session")
def sweep_directory(run_drift, tmp_path_factory):
    """Two arms whose names need escaping, and three seeds, of which the second arm lacks the first."""
    directory = tmp_path_factory.mktemp("sweep")
    arms = []
    for subdirectory, name, work_s, seeds in (("a", "=1+1", 5.0, (0, 1, 2)), ("b", "<script>_$", 8.0, (1, 2))):
        arms.append({"name": name, "folder": subdirectory, "rounds": 4, "settings": {"work_s": work_s}})
        for seed in seeds:
            run_drift(directory / subdirectory / f"seed-{seed}", f"seed={seed}", f"work_s={work_s}")
    (directory / "sweep.json").write_text(json.dumps({"seeds": [0, 1, 2], "arms": arms}))
    return directory
