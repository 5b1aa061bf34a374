"""`motorcade plan`: routes only, with no training."""

import json
from typing import Annotated

import typer

from .options import OverridesOption, ScenarioArgument

METRICS = ("cost", "base_cost", "round_s", "energy_j", "delivered_share", "plan_s")


def plan(
    source: ScenarioArgument = None,
    planner: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Names or module:attribute. By default, all that support the scenario."),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100_000, help="Number of seeds, from the scenario's seed.")] = 5,
    overrides: OverridesOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Compare route planners, with no training."""
    from ..config.scenario import Scenario
    from ..report.intervals import compute_confidence_interval
    from ..storage.export import print_table
    from ..studies.routes_plans import compare_planners

    scenario = Scenario.load(source, overrides or [])
    names = [name.strip() for name in ",".join(planner or []).split(",") if name.strip()]
    scores = compare_planners(scenario, names, range(scenario.seed, scenario.seed + seeds))
    means = {name: {key: float(metrics[key].mean()) for key in METRICS} for name, metrics in scores.items()}
    if as_json:
        print(json.dumps(means, indent=2))
        return
    rows = []
    for name in sorted(means, key=lambda name: means[name]["cost"]):
        mean, _, high = compute_confidence_interval(scores[name]["cost"])
        rows.append({"planner": name, "cost": mean, "+/-": high - mean} | means[name])
    print_table(rows, f"The {scenario.routing.cost} cost with its 95% interval; means over {seeds} seed(s)")
