import numpy as np
import pandas as pd
import pytest

from motorcade.server import InputError, load_run, load_sweep, run, sweep


def test_tables_go_into_pandas_with_names_as_text(toy, tmp_path):
    lines = [
        f"{time_s},{name},{10 * time_s},{index}"
        for index, name in enumerate(["007", "=1+1", "12"])
        for time_s in range(99)
    ]
    (tmp_path / "trace.csv").write_text("\n".join(["time,id,x,y", *lines]))
    summary = run(toy(f"mobility.trace={tmp_path / 'trace.csv'}"), tmp_path / "run", report=False)
    data = load_run(tmp_path / "run")
    updates, rounds = pd.DataFrame(data.updates), pd.DataFrame(data.rounds)
    assert set(updates.vehicle) == set(data.positions["vehicle"]) == {"007", "=1+1", "12"}
    assert (updates.outcome == "delivered").mean() == summary["delivered_share"] == data.summary["delivered_share"]
    assert pd.DataFrame(data.transfers).joules.sum() == pytest.approx(summary["radio_j"])
    assert rounds["round"].tolist() == [1, 2, 3] and rounds["round"].dtype == np.int64
    assert rounds.children_cloud.isna().all()


def test_a_format_1_run_has_the_current_tables(root):
    data = load_run(root / "tests/stored/format-1")
    assert (data.updates["outcome"] == "delivered").mean() == data.summary["delivered_share"]
    assert set(data.transfers["direction"]) == {"up", "down"} and np.isnan(data.transfers["start_s"]).all()


def test_a_sweeps_rounds_are_labeled_by_arm_and_seed(toy, tmp_path):
    rows = sweep(toy(), vary={"road.vehicles": [10, 20]}, seeds=2, workers=1, out=tmp_path, report=False)
    data = load_sweep(tmp_path)
    energy_j = pd.DataFrame(data.rounds).groupby(["arm", "seed"]).energy_j.sum()
    assert energy_j.to_dict() == pytest.approx({(row["arm"], row["seed"]): row["energy_j"] for row in rows})
    assert data.results["road.vehicles"].tolist() == [10, 10, 20, 20] and len(data.runs) == 4
    with pytest.raises(InputError, match=r"no sweep\.json"):
        load_sweep(tmp_path / "runs")
