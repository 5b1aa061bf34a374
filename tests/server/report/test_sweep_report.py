import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from motorcade.server import InputError
from motorcade.server.report import write_report
from motorcade.server.report.elements import Estimate
from motorcade.server.report.paired_stats import estimate_mean_curve, read_sweep
from motorcade.server.report.sweep_report import build_primary_metric_tables, shorten_arm_names


def test_differences_are_paired_on_the_seeds_that_both_arms_finished(sweep_directory, read_csv):
    write_report(sweep_directory)
    first_j, second_j = (
        [json.loads(path.read_text())["energy_j"] for path in sorted(sweep_directory.glob(f"{arm}/*/summary.json"))]
        for arm in "ab"
    )
    first, second = read_csv(sweep_directory / "tables" / "energy_j.csv")
    assert (first["Seeds"], second["Seeds"]) == ("3", "2")
    for row, column, expected in (
        (first, "Energy (J)", stats.ttest_1samp(first_j, 0)),
        (second, "Difference", stats.ttest_rel(second_j, first_j[1:])),
    ):
        actual = float(row[f"{column} low"]), float(row[f"{column} high"])
        assert actual == pytest.approx(expected.confidence_interval())
    assert (sweep_directory / "figures" / "d-error-by-work_s.pdf").is_file()
    assert (first["Arm"], second["Arm"]) == ("'=1+1", "<script>_$")
    assert r"\textless{}script\textgreater{}\_\$" in (sweep_directory / "tables" / "energy_j.tex").read_text()
    assert "from &lt;script&gt;_$," in write_report(sweep_directory, False, baseline="<script>_$").read_text("utf-8")


def test_arms_that_stopped_at_different_times_are_also_compared_at_a_common_time(sweep_directory, read_csv):
    final, common = build_primary_metric_tables(read_sweep(sweep_directory))
    common_s = min(json.loads(path.read_text())["simulated_s"] for path in sweep_directory.glob("*/*/summary.json"))
    assert "different times" in final.title and f"at {common_s:.4g} s" in common.title
    for arm, row in zip("ab", common.rows, strict=True):
        expected = [
            [float(cells["error"]) for cells in read_csv(path) if float(cells["simulated_s"]) <= common_s][-1]
            for path in sweep_directory.glob(f"{arm}/*/rounds.csv")
        ]
        assert row["Error"].mean == pytest.approx(np.mean(expected))
    assert common.rows[1]["Error"].mean > final.rows[1]["Error"].mean


def test_arms_can_be_selected_and_labeled_and_axes_limited(sweep_directory, tmp_path, read_csv, monkeypatch):
    shutil.copytree(sweep_directory, tmp_path, dirs_exist_ok=True)
    limits = {}

    def record_limits(figure, path, **options):
        limits[Path(path).stem] = figure.axes[0].get_xlim(), figure.axes[0].get_ylim()

    monkeypatch.setattr(Figure, "savefig", record_limits)
    write_report(
        tmp_path, arms=["<script>_$"], labels={"<script>_$": "Slow"}, limits={"time": (0, 30), "error": (0, 1)}
    )
    assert [row["Arm"] for row in read_csv(tmp_path / "tables" / "d-final.csv")] == ["Slow"]
    assert {row["series"] for row in read_csv(tmp_path / "figures" / "d-error-time.csv")} == {"Slow"}
    assert limits["d-error-time"] == ((0, 30), (0, 1))
    assert limits["d-error-rounds"][0] == pytest.approx((0.85, 4.15))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arms": ["=1+2"]}, 'did you mean "=1\\+1"'),
        ({"labels": {"<script>_$": "=1+1"}}, "would both be labeled"),
        ({"limits": {"eror": (0, 1)}}, "is not rounds, time, energy or a plotted metric"),
        ({"limits": {"time": (5, 5)}}, "low end below its high end"),
    ],
)
def test_a_bad_option_names_its_cause(sweep_directory, options, cause):
    with pytest.raises(InputError, match=cause):
        write_report(sweep_directory, **options)


def test_a_mean_curve_compares_seeds_at_equal_x_within_their_common_range():
    # Both seeds lie on y = x and y = x + 2, but were evaluated in different rounds.
    first = np.array([[1.0, 2, 3, 4, 5, 6, 7], [np.nan, 2, np.nan, np.nan, 5, np.nan, 7]])
    second = np.array([[1.0, 2, 3, 4, 5, 6], [3, np.nan, 5, np.nan, np.nan, 8]])
    series = estimate_mean_curve("arm", [first, second])
    assert (series.x.tolist(), series.y.tolist()) == ([2, 4, 6], [3, 5, 7])


def test_labels_drop_the_parts_of_keys_that_distinguish_nothing():
    arms = ["city, routing.planner=mdp, tiers.rsu.rounds=2, tiers.hap.rounds=1", "a.b, services.d.lr=0.1", "work_s=5.0"]
    assert list(shorten_arm_names(arms).values()) == [
        "city, planner=mdp, rsu.rounds=2, hap.rounds=1", "a.b, lr=0.1", "work_s=5.0"
    ]  # fmt: skip


def test_an_estimate_shows_the_digits_that_its_interval_supports():
    assert str(Estimate(0.87912, 0.86789, 0.89035)) == "0.879 ± 0.011"
    assert str(Estimate(1506.4, 1212.0, 1800.8)) == "1,506 ± 294"
    assert str(Estimate(0.25, np.nan, np.nan)) == "0.25"
