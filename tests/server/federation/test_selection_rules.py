from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from motorcade.server import InputError, RunError, Scenario, run
from motorcade.server.federation.scheduler import Federation
from motorcade.server.federation.selection_rules import SELECTION_RULES
from motorcade.server.federation.selection_rules.oort import compute_oort_scores

DEFAULTS = {"parent": 0, "download_s": 1.0, "upload_s": 1.0, "training_s": 5.0, "step_s": 1.0, "sojourn_s": np.inf}
DEFAULTS |= {"round": 10, "rounds_since_heard": 1, "samples": 100.0, "loss": 1.0}
SMALL_CITY = ["routing.planner=md-fl", "road.vehicles=60", "services.classify.hidden=[8]", "rounds=4"]


def build_table(row_count, **columns):
    columns = {"id": np.arange(row_count)} | DEFAULTS | columns
    columns.setdefault("cpu_hz", 1e9 / np.asarray(columns["step_s"]))
    return np.rec.fromarrays([np.broadcast_to(values, row_count) for values in columns.values()], names=list(columns))


def select(name, learners, seed=0, **options):
    return SELECTION_RULES[name](learners, np.random.default_rng(seed), **options)


def test_sojourn_selects_those_that_finish_in_coverage():
    learners = build_table(4, sojourn_s=[6.9, 7.0, 9.0, 9.0], parent=[0, 0, 0, -1])
    assert select("sojourn", learners).tolist() == [False, True, True, False]
    assert select("sojourn", learners, margin_s=1).tolist() == [False, False, True, False]


def test_fedcs_adds_the_cheapest_vehicle_until_the_deadline():
    # After the broadcast of 1 s, vehicle 1 uploads from 2 to 3 s, vehicle 0 from 4 to 6 s, and vehicle 2 from 6 to 10 s.
    learners = build_table(5, training_s=[4, 2, 3, 1, 1], upload_s=[2, 1, 4, 8, 1], parent=[0, 0, 0, 1, -1])
    assert select("fedcs", learners, deadline_s=7) == [1]
    assert select("fedcs", learners, deadline_s=10.5) == [1, 0, 3]
    assert select("fedcs", learners, deadline_s=11.5) == [1, 0, 2, 3]


def test_oort_scores_normalized_utility_plus_the_time_since_delivery():
    learners = build_table(3, samples=[100, 200, 100], loss=[1.0, 1.5, 2.0], rounds_since_heard=[1, 5, 8])
    expected = (np.array([100, 300, 200]) - 99.9) / 200.1 + np.sqrt(0.1 * np.log(10) / np.array([9, 5, 2]))
    np.testing.assert_allclose(compute_oort_scores(learners), expected)


@pytest.mark.parametrize(("server_round", "explored_count"), [(2, 3), (30, 11), (500, 14)])
def test_oort_explores_less_as_rounds_pass(server_round, explored_count):
    learners = build_table(100, round=server_round, loss=[1.0] * 50 + [np.nan] * 50)
    selected = select("oort", learners, share=0.2)
    assert len(set(selected)) == 20
    assert (selected < 50).sum() == explored_count


def test_oort_prefers_high_losses_and_short_jobs():
    learners = build_table(
        30, round=500, loss=[3.0] * 20 + [0.1] * 10, training_s=[5.0] * 10 + [26.0] * 10 + [5.0] * 10
    )
    selected = np.concatenate([select("oort", learners, seed, share=0.1) for seed in range(100)])
    best, slow, low_loss = np.bincount(selected // 10)
    assert best > 5 * max(slow, low_loss)


def test_contact_trains_each_vehicle_until_its_upload_slot():
    # Vehicle 1 uploads from 9 to 10 s, vehicle 0 from 8 to 9 s, and vehicle 2, which leaves, from 5 to 6 s.
    learners = build_table(5, step_s=[1, 0.5, 0.25, 4, 1], sojourn_s=[50, 50, 6, 50, 50], parent=[0, 0, 0, 0, -1])
    assert select("contact", learners, round_s=10, min_step_share=0.1, margin_s=0) == {1: 16, 0: 7, 2: 16}


def test_contact_does_not_idle_vehicles_because_another_has_few_samples():
    learners = build_table(2, step_s=[1, 0.01], cpu_hz=1e9, parent=[0, 1])
    assert select("contact", learners, round_s=10) == {0: 8, 1: 800}


@given(st.integers(0, 10**6))
def test_contact_never_overlaps_uploads_or_overruns_a_link(seed):
    rng = np.random.default_rng(seed)
    step_s, upload_s, sojourn_s = rng.uniform([0.1, 0.1, 0], [1, 2, 20], (20, 3)).T
    learners = build_table(20, step_s=step_s, upload_s=upload_s, sojourn_s=sojourn_s, parent=rng.integers(-1, 3, 20))
    steps = select("contact", learners, round_s=9, min_step_share=0.1, margin_s=0.5)
    start_s = {vehicle: 1 + count * step_s[vehicle] for vehicle, count in steps.items()}
    assert steps
    for vehicle in steps:
        assert learners.parent[vehicle] >= 0
        assert start_s[vehicle] + upload_s[vehicle] <= min(9, sojourn_s[vehicle] - 0.5) + 1e-6
    for first, second in combinations(sorted(steps, key=start_s.get), 2):
        if learners.parent[first] == learners.parent[second]:
            assert start_s[first] + upload_s[first] <= start_s[second] + 1e-6


@pytest.mark.parametrize("name", ["oort", "fedcs", "sojourn", "contact"])
def test_a_rule_selects_nobody_outside_coverage(read, tmp_path, name):
    run(Scenario.load("city", [*SMALL_CITY, f"services.classify.select={name}"]), tmp_path, report=False)
    updates = read(tmp_path, "updates")
    assert all(row["download_s"] != "" for row in updates)
    assert sum(row["outcome"] == "delivered" for row in updates) >= 4
    assert not len(np.flatnonzero(list(select(name, build_table(3, parent=-1)))))


def test_contact_rounds_last_round_s(read, tmp_path):
    overrides = [*SMALL_CITY, "services.classify.share=1", "services.classify.select_options.round_s=6"]
    run(Scenario.load("city-contact", overrides), tmp_path, report=False)
    assert np.median([row["round_s"] for row in read(tmp_path, "rounds")]) == pytest.approx(6, abs=0.5)
    outcomes = [row["outcome"] for row in read(tmp_path, "updates")]
    assert outcomes.count("delivered") > 0.9 * len(outcomes)


def test_contact_does_not_see_the_future_of_a_trace(read, tmp_path):
    def list_first_jobs(name, x_m):
        """The vehicles drive alike for 1 s, and then to `x_m`."""
        samples = [f"{t},v{i},{x},{i}" for t, x in ((0, 0), (1, 10), (4, x_m), (60, x_m)) for i in range(3)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["time,id,x,y", *samples]))
        settings = [f"mobility.trace={tmp_path / name}.csv", "mobility.units=metres", "sites.rsu.positions=[[-100,0]]"]
        settings += ["routing.planner=md-fl", "services.classify.share=1", "mobility.max_gap_s=100", "rounds=1"]
        run(Scenario.load("city-contact", settings), tmp_path / name, report=False)
        rows = read(tmp_path / name, "updates")
        return sorted((row["vehicle"], round(row["trained_s"] - row["start_s"], 6)) for row in rows), rows

    staying, staying_rows = list_first_jobs("staying", 10)
    leaving, leaving_rows = list_first_jobs("leaving", 150)
    assert staying == leaving
    assert {row["outcome"] for row in staying_rows} == {"delivered"}
    assert "out-of-range" in {row["outcome"] for row in leaving_rows}


@pytest.mark.parametrize(("steps", "error"), [("3", None), ("0", "has 0 local steps"), ("2.5", "has 2.5 local steps")])
def test_a_users_rule_takes_options_and_sets_local_steps(read, tmp_path, steps, error):
    (tmp_path / "rule.py").write_text("def select(learners, rng, steps):\n    return dict.fromkeys(learners.id, steps)")
    rule = [f"modules={tmp_path}", "services.classify.select=rule:select", "vehicles={min_cpu_hz=2e9, max_cpu_hz=2e9}"]
    scenario = Scenario.load("city", [*SMALL_CITY, *rule, "services.classify.batch=16"])
    with pytest.raises(InputError, match=r"select_options\.steps is missing"):
        Federation(scenario)
    scenario = scenario.changed(f"services.classify.select_options.steps={steps}")
    if error:
        with pytest.raises(RunError, match=error):
            run(scenario, tmp_path / "run", report=False)
        return
    run(scenario, tmp_path / "run", report=False)
    rows = [row for row in read(tmp_path / "run", "updates") if row["outcome"] == "delivered"]
    assert np.median([row["trained_s"] - row["start_s"] for row in rows]) == pytest.approx(5 * 3 * 16 / 320)


@pytest.mark.parametrize(
    ("select_name", "options", "message"),
    [
        ("fedcs", "deadline=3", 'did you mean "deadline_s"'),
        ("fedcs", "deadline_s=0", "select_options.deadline_s: should be greater than 0, but is 0"),
        ("contact", "round_s='long'", "select_options.round_s: should be a valid number"),
        ("all", "share=1", '"all" takes no options'),
    ],
)
def test_bad_options_are_refused_before_the_run(select_name, options, message):
    overrides = [f"services.classify.select={select_name}", f"services.classify.select_options={{{options}}}"]
    with pytest.raises(InputError, match=message):
        Federation(Scenario.load("city", [*SMALL_CITY, *overrides]))


def test_contact_needs_an_app_that_follows_local_steps(toy, tmp_path):
    with pytest.raises(RunError, match="needs an app whose training time follows"):
        run(toy("services.toy.select=contact"), tmp_path)
