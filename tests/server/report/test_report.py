import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from motorcade.server.cli import app
from motorcade.server.report import write_report
from motorcade.server.report.breakdown import compute_breakdown
from motorcade.server.storage.reader import read_run

FORMAT_1 = Path(__file__).parents[2] / "stored" / "format-1"


def invoke_report(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)])


def assert_breakdown_adds_up(run):
    breakdown = compute_breakdown(run)
    energy_j = sum(stage.joules for stage in breakdown.stages.values())
    assert energy_j == pytest.approx(run.summary["energy_j"] + run.summary.get("flight_j", 0), rel=1e-10)
    assert breakdown.lost_by_tier.total() == run.sum_column("asked") - run.sum_column("delivered")
    return breakdown


@pytest.mark.parametrize(
    "overrides",
    [
        [],
        ["clusters.method=none", "sites.rsu.cap=2"],
        ["tiers.cluster.rounds=2", "tiers.rsu.rounds=2"],
        ["tiers.all.options.fraction_train=0.5"],
        ["preset=fdto", "road.vehicles=30"],
        ["services.e={app='drift:app', model='drift:model', share=0.5}", "services.d.share=1.0"],
    ],
)
def test_the_breakdown_adds_up_to_the_runs_totals(run_drift, tmp_path, overrides):
    run = read_run(run_drift(tmp_path, "work_s=12.0", *overrides))
    breakdown = assert_breakdown_adds_up(run)
    assert sum(stage.bytes for stage in breakdown.stages.values()) == run.sum_column("bytes")
    assert breakdown.lost_by_tier and not breakdown.count_lost("failed")
    assert write_report(tmp_path, figures=False).is_file()


def test_flight_energy_is_a_stage_of_its_own(run_drift, tmp_path):
    (path := tmp_path / "uavs.csv").write_text("name,time,x,y\nu,0,0,0\nu,100,1000,0\n")
    run = read_run(run_drift(tmp_path / "run", f"sites.uav.file={path}", "sites.uav.count=1", "rounds=1"))
    # Zeng, Xu and Zhang's power at 10 m/s
    assert assert_breakdown_adds_up(run).stages["flight"].joules == pytest.approx(126.03 * run.simulated_s, rel=1e-4)


def test_an_asynchronous_run_reports_every_round_of_each_service(asynchronous_run, read_csv):
    run = read_run(asynchronous_run)
    rounds = [row for row in read_csv(asynchronous_run / "rounds.csv") if row["service"] == "d"]
    assert run.services["e"].round_count < run.services["d"].round_count == len(rounds)
    breakdown = assert_breakdown_adds_up(run)
    assert breakdown.pending_count > 0 and {"down-cloud", "down-rsu", "up-vehicle"} <= set(breakdown.stages)
    assert "Staleness" in write_report(asynchronous_run).read_text("utf-8")
    scores = [row["error"] for row in rounds if row["error"]]
    final_score = str(run.summary["services"]["d"]["error"])
    assert [row["y"] for row in read_csv(asynchronous_run / "figures" / "d-error-time.csv")] == [*scores, final_score]
    assert 1 < len(scores) < len(rounds)


def test_a_format_1_run_gives_a_whole_report_and_is_not_modified(tmp_path, render_maps):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    breakdown = assert_breakdown_adds_up(read_run(tmp_path))
    assert breakdown.lost_by_tier == {("left", "vehicle"): 1}
    assert (breakdown.stages["training"].count, breakdown.stages["down-hap"].count) == (24, 4)
    offloading_map, digits_map = render_maps(tmp_path)
    assert [(frame["delivered"], frame["ended"]) for frame in digits_map["frames"]] == [(8, 8), (7, 8)]
    assert [(len(frame["vehicles"]), len(frame["links"])) for frame in offloading_map["frames"]] == [(8, 11)] * 2
    (tmp_path / "report.html").unlink()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        path.name: path.read_bytes() for path in FORMAT_1.iterdir()
    }


def test_time_to_a_target_is_that_of_the_first_round_that_reaches_it(road_run, read_csv):
    assert invoke_report(road_run, "--target", "error=0.3,0").exit_code == 0
    rounds = read_csv(road_run / "rounds.csv")
    reached, missed = read_csv(road_run / "tables" / "d-targets.csv")
    assert (reached["Target"], float(reached["Round"])) == ("error <= 0.3", 4)  # 0.7^3 > 0.3 > 0.7^4
    assert reached["Simulated time (s)"] == rounds[3]["simulated_s"]
    assert float(reached["Energy (J)"]) == pytest.approx(sum(float(row["energy_j"]) for row in rounds[:4]))
    assert missed["Round"] == "never"
    for axis in ("rounds", "time", "energy"):
        path = road_run / "figures" / f"d-error-{axis}.pdf"
        assert b"/MediaBox [ 0 0 252 " in path.read_bytes()  # 3.5 inches
        assert [row["y"] for row in read_csv(path.with_suffix(".csv"))] == [row["error"] for row in rounds]


def test_baseline_columns_are_not_listed_as_metrics(road_run, tmp_path):
    shutil.copytree(road_run, tmp_path, dirs_exist_ok=True)
    (tmp_path / "summary.json").unlink()
    (tmp_path / "scenario.toml").write_text('[services.d]\napp = "offloading"')
    header, *lines = (road_run / "rounds.csv").read_text().splitlines()
    header = header.replace("error", "train_loss,latency_s,heft_latency_s")
    (tmp_path / "rounds.csv").write_text(f"{header}\n" + "".join(f"{line},0.3,0.4\n" for line in lines))
    history = read_run(tmp_path).services["d"]
    assert (history.metrics, list(history.baselines)) == (["latency_s", "train_loss"], ["heft"])


@pytest.mark.parametrize("round_count", [0, 3])
def test_an_interrupted_run_reports_its_completed_rounds(road_run, tmp_path, round_count):
    shutil.copytree(road_run, tmp_path, dirs_exist_ok=True)
    (tmp_path / "summary.json").unlink()
    lines = (road_run / "rounds.csv").read_bytes().splitlines(keepends=True)
    (tmp_path / "rounds.csv").write_bytes(b"".join(lines[: round_count + 2])[:-9])
    (tmp_path / "transfers.csv").write_bytes((road_run / "transfers.csv").read_bytes()[:-30])
    assert f"unfinished: it has {round_count} of 8" in write_report(tmp_path, figures=False).read_text("utf-8")
    run = read_run(tmp_path)
    assert sum(stage.bytes for stage in compute_breakdown(run).stages.values()) == run.sum_column("bytes")


def test_an_interrupted_run_with_a_duration_reports_its_time(asynchronous_run, tmp_path):
    shutil.copytree(asynchronous_run, tmp_path, dirs_exist_ok=True)
    (tmp_path / "summary.json").unlink()
    assert re.search(r"unfinished: it has [\d.]+ of 90 s", write_report(tmp_path, figures=False).read_text("utf-8"))


def test_users_text_stays_text_in_the_page_and_the_tables(trace_run, unsafe_names, render_maps, read_csv):
    assert sorted(render_maps(trace_run)[0]["names"]) == sorted(unsafe_names)
    assert not re.search(r"<img|<b>run|<!--|1 <script>", write_report(trace_run).read_text(encoding="utf-8"))
    assert any("=1+1 <script>" in row["Reason"] for row in read_csv(trace_run / "tables" / "failures.csv"))
    assert r"=1+1 \textless{}script\textgreater{}" in (trace_run / "tables" / "failures.tex").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_tables_compile_and_fit_one_column(trace_run, sweep_directory, tmp_path):
    body = ""
    for directory in (trace_run, sweep_directory):
        if not (directory / "tables").exists():
            write_report(directory)
        body += "".join(path.read_text() for path in directory.glob("tables/*.tex"))
    preamble = r"\documentclass{article}\usepackage{booktabs}\textwidth=3.5in\parindent=0pt\begin{document}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}")
    result = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "Overfull \\hbox" not in result.stdout, result.stdout


def test_the_page_alone_loads_no_heavy_library(road_run):
    script = f"""
import sys, motorcade.server.report as report
assert not {{"numpy", "jinja2"}} & set(sys.modules)
report.write_report({str(road_run)!r}, figures=False)
assert not {{"matplotlib", "torch", "flwr", "numba"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_tables_that_a_spreadsheet_saved_again_give_the_same_page(road_run, tmp_path):
    copy = shutil.copytree(road_run, tmp_path / road_run.name)
    for path in copy.glob("*.csv"):
        path.write_text(path.read_text().rstrip().replace("\n", "\n,,\n", 1), encoding="utf-8-sig")
    assert write_report(copy, figures=False).read_bytes() == write_report(road_run, figures=False).read_bytes()


def test_bad_input_names_its_cause(road_run, sweep_directory, tmp_path):
    damaged = shutil.copytree(road_run, tmp_path / "damaged")
    (damaged / "transfers.csv").write_text("round;service\n1;d\n")
    reordered = shutil.copytree(road_run, tmp_path / "reordered")
    header, *lines = (road_run / "updates.csv").read_text().splitlines()
    (reordered / "updates.csv").write_text("\n".join([header, *reversed(lines)]))
    for arguments, cause in (
        ([reordered], "not in order of round"),
        ([tmp_path / "missing"], "not the directory of a run or a sweep"),
        ([damaged], 'transfers.csv: it is not as Motorcade wrote it: the column "round" is missing'),
        ([road_run, "--target", "0.9"], "METRIC=A,B"),
        ([road_run, "--target", "eror=0.9"], 'did you mean "error"'),
        ([road_run, "--baseline", "a"], "contains no sweep"),
        ([sweep_directory, "--baseline", "=1+2"], 'did you mean "=1+1"'),
    ):
        result = invoke_report(*arguments)
        assert result.exit_code == 2 and cause in result.stderr
