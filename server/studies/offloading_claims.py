"""The claims of Ye et al. (2023) against the measurements. A verdict requires the whole 95% interval."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...sim.core.arrays import Floats
from ..report.intervals import compute_confidence_interval
from ..storage.reader import StoredRun

Row = dict[str, Any]


@dataclass(frozen=True)
class SeedResults:
    """One scenario's runs, by seed: the service's summary, and the columns of `rounds.csv`."""

    summaries: list[Row]
    tables: list[dict[str, Floats]]

    @classmethod
    def from_runs(cls, runs: list[StoredRun]) -> "SeedResults":
        summaries = [run.summary["services"]["offloading"] for run in runs]
        return cls(summaries, [run.services["offloading"].columns for run in runs])

    def get_metric(self, policy: str, key: str = "latency_s") -> Floats:
        """Return the final metric `key` of `policy`, shape (seeds,)."""
        return np.array([summary[key][policy] for summary in self.summaries])

    def compute_ratio(self, baseline: str, key: str = "latency_s") -> Floats:
        """Return the DDQN's metric `key` divided by that of `baseline`, shape (seeds,)."""
        return self.get_metric("ddqn", key) / self.get_metric(baseline, key)

    def get_column(self, name: str) -> Floats:
        """Return the column `name` of `rounds.csv`, shape (seeds, rounds)."""
        return np.array([table[name] for table in self.tables])

    def build_rows(self) -> Iterator[Row]:
        for seed, summary in enumerate(self.summaries):
            metrics = {key: value for key, value in summary.items() if isinstance(value, dict)}
            for policy in summary["latency_s"]:
                yield {"seed": seed, "policy": policy} | {
                    key: by_policy.get(policy) for key, by_policy in metrics.items()
                }


def format_interval(values: Floats, format_spec: str = ".3f") -> str:
    """Format the mean and 95% interval of `values`, shape (seeds,), with `format_spec`."""
    mean, low, high = compute_confidence_interval(values)
    return f"{mean:{format_spec}} [{low:{format_spec}}, {high:{format_spec}}]"


def compute_margins(runs: SeedResults) -> Row:
    """Return the ratio of the DDQN's latency to each baseline's, and the failure rates of the DDQN and HEFT."""
    row = {
        "seeds": len(runs.summaries),
        "latency (s)": runs.get_metric("ddqn").mean(),
        "/ heft": format_interval(runs.compute_ratio("heft")),
    }
    baselines = [baseline for baseline in runs.summaries[0]["latency_s"] if baseline not in ("ddqn", "heft", "local")]
    row |= {f"/ {baseline}": format_interval(runs.compute_ratio(baseline)) for baseline in baselines}
    return row | {
        f"{policy} fails": f"{runs.get_metric(policy, 'failure_rate').mean():.2%}" for policy in ("ddqn", "heft")
    }


def evaluate_claims(
    vehicles: Sequence[int],
    by_method: dict[str, list[SeedResults]],
    steps: Floats,
    fdto: SeedResults,
    large: SeedResults,
) -> list[Row]:
    """Return a row per claim, with the measurement and the verdict.

    `by_method` holds, per clustering method, the results at each count in `vehicles`. `steps` is the cumulative
    number of gradient steps, shape (rounds,). `fdto` has 150 vehicles, and `large` is `fdto` with ten times the
    data.
    """
    rows: list[Row] = []

    def add_claim(figure: str, text: str, measured: str, margin: Floats) -> None:
        """`margin` has one row per seed, and is positive where the claim is true."""
        _, low, high = compute_confidence_interval(margin)
        verdict = "yes" if np.all(low >= 0) else "no" if np.any(high < 0) else "unclear"
        rows.append({"figure": figure, "claim": text, "measured": measured, "held": verdict})

    loss = fdto.get_column("train_loss")
    final_loss = loss[:, -max(len(steps) // 3, 1) :].mean(axis=1)
    early_loss = loss[:, abs(steps - 200) <= 20].mean(axis=1)
    drop_fraction = (loss[:, 0] - early_loss) / (loss[:, 0] - final_loss)
    text = "the loss levels off after about 200 steps (nine tenths of its fall)"
    add_claim("4", text, f"{format_interval(drop_fraction, '.0%')} of its fall", drop_fraction - 0.9)

    mobility_runs = dict(zip(vehicles, by_method["mobility"], strict=True))
    for baseline in ("lowest-id", "mobic"):
        pairs = zip(mobility_runs.values(), by_method[baseline], strict=True)
        ratios = np.transpose(
            [proposed.get_metric("ddqn") / reference.get_metric("ddqn") for proposed, reference in pairs]
        )
        means = zip(ratios.mean(axis=0), vehicles, strict=True)
        text = ", ".join(f"{mean:.2f} x at {count}" for mean, count in means)
        add_claim("5", f"its clustering gives lower latency than {baseline} at every count", text, 1 - ratios)

    for figure, latency_name, key, gains in (
        ("6", "computation", "computation_s", {"random": 0.361, "greedy": 0.323}),
        ("7", "completion", "latency_s", {"random": 0.243, "greedy": 0.176}),
    ):
        for baseline, gain in gains.items():
            reduction = 1 - fdto.compute_ratio(baseline, key)
            add_claim(
                figure,
                f"{latency_name} latency is {gain:.1%} under {baseline}",
                format_interval(reduction, ".1%"),
                reduction - gain,
            )

    for count, min_ratio in ((50, 1.04), (200, 1.14)):
        slowdown = 1 / mobility_runs[count].compute_ratio("q-learning")
        add_claim(
            "7", f"Q-learning takes {min_ratio} x at {count} vehicles", format_interval(slowdown), slowdown - min_ratio
        )

    growth = mobility_runs[200].get_metric("ddqn") / mobility_runs[50].get_metric("ddqn")
    add_claim(
        "6, 7", "latency rises with the number of vehicles", f"{format_interval(growth)} x from 50 to 200", growth - 1
    )
    for case, runs in (("", fdto), (", with data x 10", large)):
        fraction = runs.get_metric("ddqn", "computation_s") / runs.get_metric("ddqn")
        text = f"computation latency is far below (under half of) completion latency{case}"
        add_claim("6, 7", text, f"{format_interval(fraction)} x", 0.5 - fraction)
    return rows
