import csv
import json
from collections import defaultdict

import numpy as np
import pytest
from typer.testing import CliRunner

from motorcade.hierarchy.forest import NOBODY
from motorcade.hierarchy.planners import PLANNERS
from motorcade.server import Scenario, run
from motorcade.server.cli import app
from motorcade.server.studies import routes, routes_claims, routes_training


def run_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read_uploads(out):
    return [hop for hop in read_rows(out / "transfers.csv") if hop["direction"] == "up"]


def run_training(out, *overrides):
    summary = run(Scenario.load("air-ground", ["rounds=1", "road.vehicles=60", *overrides]), out, report=False)
    return summary, {hop["source"]: hop["target"] for hop in read_uploads(out)}


@pytest.mark.parametrize("cost", ["round", "fair", "paper"])
@pytest.mark.parametrize("planner", PLANNERS)
def test_each_planner_drives_real_training_under_each_cost(tmp_path, monkeypatch, planner, cost):
    create_plan, calls = PLANNERS[planner], []

    def record_plan(problem):
        calls.append((problem, create_plan(problem)))
        return calls[-1][1]

    monkeypatch.setitem(PLANNERS, planner, record_plan)
    summary, parents = run_training(tmp_path, f"routing.planner={planner}", f"routing.cost={cost}")
    [(problem, plan)] = calls
    assert problem.settings.cost == cost
    planned_parents = {
        f"v{vehicle}": problem.sites.names[site]
        for vehicle, site in zip(problem.senders.ids, plan.vehicle, strict=True)
        if site != NOBODY
    }
    assert len(planned_parents) >= 5
    used_parents = {source: target for source, target in parents.items() if source[0] == "v" and target}
    # A root below the HAP may be out of range of a vehicle in its tree, which then gets no model.
    downloads = [hop for hop in read_rows(tmp_path / "transfers.csv") if hop["direction"] == "down"]
    unreached = {hop["target"] for hop in downloads if hop["outcome"] != "delivered"}
    assert used_parents == {source: target for source, target in planned_parents.items() if source not in unreached}

    delivered_sources = {hop["source"] for hop in read_uploads(tmp_path) if hop["outcome"] == "delivered"}

    def reaches_hap(node):
        return node == "hap" or (node in delivered_sources and reaches_hap(parents[node]))

    delivered_count = sum(map(reaches_hap, planned_parents))
    assert summary["delivered_share"] == pytest.approx(delivered_count / len(problem.senders.ids))
    # FedR-FL forwards only under the round cost, and the optimum of the paper's cost serves nobody (docs/routes.md).
    expects_no_delivery = (planner == "fedr-fl" and cost != "round") or (
        planner.startswith(("joint", "mdp")) and cost == "paper"
    )
    assert (delivered_count == 0) == expects_no_delivery


def test_value_iteration_changes_a_route_in_a_real_run(tmp_path):
    common = "routing.planner=mdp", "routing.cost=paper", "routing.convergence=3"
    myopic, farsighted = (
        run_training(tmp_path / each, *common, f"routing.discount={each}")[1] for each in ("0", "0.9")
    )
    assert any(farsighted[source] != target for source, target in myopic.items() if source.startswith("v"))


def test_a_real_round_takes_the_time_and_energy_that_the_evaluator_gives(tmp_path):
    # The prediction holds a link's gain constant during a transfer, which is exact only for parked vehicles.
    parked = [f"road.{key}_kmh=1e-6" for key in ("speed", "speed_sd", "min_speed")] + ["road.max_speed_kmh=2e-6"]
    steps = "services.classify.steps=20", "services.classify.batch=16"  # 320 samples take `work_s`
    summary, _ = run_training(tmp_path, "road.length_m=2000", "work_s=0.01", "routing.planner=md-fl", *steps, *parked)
    size = read_uploads(tmp_path)[0]["bytes"]
    sets = ["road.vehicles=60", f"routing.plan_bytes={size}", "routing.plan_work_s=0.01", *parked]
    printed = run_command(
        "plan", "air-ground", "--planner=md-fl", "--seeds=1", "--json", *(f"--set={each}" for each in sets)
    )
    planned = json.loads(printed.stdout)["md-fl"]
    assert (summary["simulated_s"], summary["energy_j"]) == pytest.approx(
        (planned["round_s"], planned["energy_j"]), rel=1e-9
    )


def test_plan_compares_the_example_planner_with_all_that_suit(root):
    means = json.loads(run_command("plan", root / "examples" / "own_planner.toml", "--seeds=2", "--json").stdout)
    assert set(means) == {"own_planner:longest_stay", *PLANNERS} - {"c-fl"}
    assert set(means["mdp"]) == {"cost", "base_cost", "round_s", "energy_j", "delivered_share", "plan_s"}
    assert means["own_planner:longest_stay"]["delivered_share"] == 1
    assert min(means, key=lambda name: means[name]["cost"]) == "joint"


def test_plan_charges_for_the_codecs_bytes():
    whole, small = (
        json.loads(run_command("plan", "--planner=md-fl", "--json", f"--set=links.codec={codec}").stdout)["md-fl"]
        for codec in ("float32", "float16")
    )
    assert small["round_s"] - 0.000752 == pytest.approx((whole["round_s"] - 0.000752) / 2, rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plan", "--planner", "mdp,mpd"], 'no planner "mpd"'),
        (["plan", "--planner", "c-fl"], "sites.hap.direct"),
        (["plan", *(f"--set=sites.{tier}.count=0" for tier in ("rsu", "uav", "hap"))], "no routes to plan"),
        (["reproduce", "routes", "--out", "."], "already holds files"),
        (["reproduce", "routes", "--out", "mine.txt"], "--out mine.txt"),
        (["reproduce", "routes", "--out", "new", "--data", "nowhere"], "--data"),
    ],
)
def test_bad_input_exits_with_2_and_changes_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.txt").write_text("mine")
    result = run_command(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_reproduce_draws_figures_5_to_9_and_judges_every_claim(tmp_path, monkeypatch):
    whole = routes.sweep_vehicle_counts
    monkeypatch.setattr(
        routes, "sweep_vehicle_counts", lambda cost, vehicles, seeds: whole(cost, [n // 20 for n in vehicles], seeds)
    )
    assert run_command("reproduce", "routes", "--quick", "--out", tmp_path).exit_code == 0
    assert sorted(file.name[:4] for file in tmp_path.glob("fig*.pdf")) == [f"fig{n}" for n in range(5, 10)]
    claims = read_rows(tmp_path / "claims.csv")
    assert len({row["figure"] for row in claims}) == 17
    assert {row["held"] for row in claims} == {"yes", "no"}


@pytest.mark.parametrize(
    ("gaps", "held"), [([1, 1.1, 0.9], "yes"), ([-1, -1.1, -0.9], "no"), ([3, -1, 0], "no"), ([0, 0, 0], "no")]
)
def test_a_claim_holds_only_if_the_paired_interval_says_so(gaps, held):
    by_seed = np.array([[10.0] * 2, [50] * 2, [90] * 2])
    curves = defaultdict(lambda: defaultdict(lambda: by_seed))
    curves["penalty"]["fedr-fl"] = by_seed + np.array(gaps)[:, None]
    assert next(row["held"] for row in routes_claims.evaluate_claims(curves) if row["figure"] == "8a") == held


@pytest.mark.parametrize(
    ("figure", "measure", "planner", "values", "expected"),
    [
        ("5a", "cost", "mdp-md mdp-ra", [9, 9, 1], "yes"),  # heavy traffic is the last column
        ("5a", "cost", "mdp-md mdp-ra", [1, 1, 9], "no"),
        ("5a", "cost", "mdp-md", [1, 1, 1], "no"),  # both variants must be lower
        ("6c", "iteration_s", "fedr-fl", [1, 9, 9], "yes"),  # light traffic is the first column
        ("6c", "iteration_s", "fedr-fl", [2, 9, 1], "no"),  # it starts fast but does not slow
        ("9b", "iterations", "fedr-fl", [6, 1, 6], "yes"),  # the mean is over all columns
    ],
)
def test_a_claim_is_judged_at_its_traffic_level_and_for_all_its_planners(figure, measure, planner, values, expected):
    curves = defaultdict(lambda: defaultdict(lambda: np.full((3, 3), 5.0)))
    for name in planner.split():
        curves[measure][name] = np.tile(np.array(values, float), (3, 1))
    assert {row["held"] for row in routes_claims.evaluate_claims(curves) if row["figure"] == figure} == {expected}


def test_training_is_billed_up_to_the_first_round_at_the_target():
    def build_arm(accuracy, each):
        return {"accuracy": np.array([accuracy])} | dict.fromkeys(
            ("radio_s", "radio_j", "round_s"), np.full((1, 3), each)
        )

    runs = {
        routes_training.BASELINE: build_arm([0.5, 0.7, 0.8], 4.0),
        ("a", ""): build_arm([0.5, 0.8, 0.7], 1.5),
        ("b", ""): build_arm([0.1] * 3, 1.0),
    }
    rows = routes_training.summarize_runs(runs, 0.8)
    assert [row["rounds"] for row in rows] == pytest.approx([3, 2, np.nan], nan_ok=True)
    assert [row["radio_j part"] for row in rows] == pytest.approx([1, 0.25, np.nan], nan_ok=True)
