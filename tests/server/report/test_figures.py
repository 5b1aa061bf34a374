import csv

import numpy as np
import pytest
from scipy import stats

from motorcade.server.report.figures import create_figure, draw_curves, save_plot
from motorcade.server.report.intervals import compute_confidence_interval
from motorcade.server.storage.export import print_table, write_table

ROWS = [{"name": "=1+1 & 50%_[red]$", "value": -0.123456}, {"name": r"\input{x}", "value": 12345.6, "more": 3}]


def test_intervals_match_students_t():
    values = np.random.default_rng(0).normal(size=(5, 3))
    mean, low, high = compute_confidence_interval(values)
    assert mean == pytest.approx(values.mean(axis=0))
    assert np.allclose([low, high], stats.t.interval(0.95, 4, mean, stats.sem(values)))


def test_one_seed_has_a_mean_and_no_interval():
    assert compute_confidence_interval([2.0]) == pytest.approx((2.0, np.nan, np.nan), nan_ok=True)


def test_text_stays_text_in_every_form_of_a_table(tmp_path, capsys):
    write_table(tmp_path / "table", ROWS)
    lines = list(csv.reader((tmp_path / "table.csv").read_text().splitlines()))
    assert lines[:2] == [["name", "value", "more"], ["'=1+1 & 50%_[red]$", "-0.123456", ""]]
    tex = (tmp_path / "table.tex").read_text()
    assert r"=1+1 \& 50\%\_{[}red]\$ & -0.1235 &  \\" in tex
    assert r"\textbackslash{}input\{x\} & 12346 & 3 \\" in tex
    print_table(ROWS)
    assert ROWS[0]["name"] in capsys.readouterr().out


def test_curves_show_means_and_differ_without_color():
    with create_figure() as figure:
        draw_curves(figure.add_subplot(), [1, 2], {str(i): [[i, 1], [i + 2, 3]] for i in range(9)}, "x", "y")
    lines = figure.axes[0].lines
    assert [line.get_ydata().tolist() for line in lines] == [[i + 1, 2] for i in range(9)]
    assert len({line.get_marker() for line in lines}) == 9


def test_a_figure_is_saved_as_pdf_and_png_with_any_label(tmp_path):
    save_plot(tmp_path / "a.b", [1, 2], {r"$\nonsense$": [[1, 2]]}, "x", "y", log=True)
    assert {file.name: file.read_bytes()[1:4] for file in tmp_path.iterdir()} == {"a.b.pdf": b"PDF", "a.b.png": b"PNG"}
