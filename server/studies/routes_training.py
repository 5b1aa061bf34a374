"""What the paper never measures: the time and energy to train a classifier to a fixed accuracy."""

from pathlib import Path
from typing import Any

import numpy as np

from ...client.supervised.datasets import load_dataset
from ...sim.core.arrays import Floats
from ...sim.core.exceptions import InputError
from ..config.scenario import Scenario
from ..report.figures import create_figure, draw_legend, draw_line
from ..report.intervals import compute_confidence_interval
from ..storage.export import print_table, write_table
from .replication import run_replications
from .routes import ALL_PLANNERS, FIRST_SEED

Arm = tuple[str, str]
"""A planner and a codec."""
Runs = dict[Arm, dict[str, Floats]]
"""By arm and column of `rounds.csv`: a row a seed, and a column a round."""

BASELINE = ("mdp-ra", "float32")
APART = (BASELINE, ("joint", "float32"), ("mdp-ra", "int8"), ("joint", "int8"))
"""Neither change, the planner alone, the codec alone, and both."""
ARMS = tuple(dict.fromkeys([*APART, ("joint", "float16"), *((name, "float32") for name in ALL_PLANNERS)]))


def check_dataset(data: Path) -> None:
    try:
        load_dataset(str(data.resolve()))
    except InputError as error:
        raise InputError(f"--data: {error}") from None


def reproduce(out: Path, quick: bool, data: Path) -> None:
    arms, seeds, rounds, target = (APART, 1, 8, 0.75) if quick else (ARMS, 3, 20, 0.8)
    service = {"app": "classify", "data": str(data.resolve()), "split": "dirichlet", "share": 0.2}
    keys = {"preset": "air-ground", "seed": FIRST_SEED, "rounds": rounds, "services": {"classify": service}}
    base = Scenario.model_validate(keys)
    named = {"-".join(arm): base.changed(f"routing.planner={arm[0]}", f"links.codec={arm[1]}") for arm in arms}
    runs: Runs = {}
    for arm, done in zip(arms, run_replications(named, seeds, out / "training-runs").values(), strict=True):
        tables = [run.services["classify"].columns for run in done]
        runs[arm] = {key: np.array([table[key] for table in tables]) for key in tables[0]}
    rows = summarize_runs(runs, target)
    write_table(out / "training", rows)
    print_table(rows, f"To {target:.0%} accuracy, and as parts of {' with '.join(BASELINE)}; accuracy at the end")
    with create_figure(out / "training") as drawing:
        axes = drawing.add_subplot(xlabel="Radio energy so far (J)", ylabel="Accuracy (%)")
        for index, arm in enumerate(APART):
            joules, accuracy = runs[arm]["radio_j"].cumsum(axis=1).mean(axis=0), 100 * runs[arm]["accuracy"]
            draw_line(axes, index, ", ".join(arm), joules, *compute_confidence_interval(accuracy))
        draw_legend(drawing, columns=2)


def summarize_runs(runs: Runs, target: float) -> list[dict[str, Any]]:
    """Means over seeds. An arm that misses the target on any seed has no figures but its accuracy."""
    rows, base = [], _until(runs[BASELINE], target)
    for (planner, codec), columns in runs.items():
        spent = _until(columns, target)
        row: dict[str, Any] = {"planner": planner, "codec": codec} | {
            key: values.mean() for key, values in spent.items()
        }
        for key in ("radio_s", "radio_j", "total_s"):
            mean, _, high = compute_confidence_interval(spent[key] / base[key])
            row |= {f"{key} part": mean, f"{key} +/-": high - mean}
        rows.append(row | {"accuracy": columns["accuracy"][:, -1].mean()})
    return rows


def _until(columns: dict[str, Floats], target: float) -> dict[str, Floats]:
    """By seed, the sums up to the first round that reaches the target."""
    reached = columns["accuracy"] >= target
    counted = np.arange(reached.shape[1]) <= reached.argmax(axis=1)[:, None]
    terms = {"rounds": 1, "radio_s": columns["radio_s"], "radio_j": columns["radio_j"], "total_s": columns["round_s"]}
    return {key: np.where(reached.any(axis=1), (counted * term).sum(axis=1), np.nan) for key, term in terms.items()}
