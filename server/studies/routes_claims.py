"""What figures 5 to 9 of Shinde and Tarchi claim, as inequalities that paired seeds can test."""

from typing import Any, NamedTuple

from ...sim.core.arrays import Floats
from ..report.intervals import compute_confidence_interval

Curves = dict[str, dict[str, Floats]]
"""By measure and planner: a row a seed, and a column for each number of vehicles."""

UNCAPPED = "c-fl, no cap"
MDP, OTHERS = "mdp-md mdp-ra", "md-fl ra-fl fedr-fl"
BENCHMARKS = f"c-fl {OTHERS}"
TRAFFIC = {
    "light": lambda values: values[:, 0],
    "heavy": lambda values: values[:, -1],
    "mean": lambda values: values.mean(axis=1),
    "heavy/light": lambda values: values[:, -1] / values[:, 0],
}


class Side(NamedTuple):
    measure: str
    traffic: str
    planners: str


def expect_below(measure: str, traffic: str, low: str, high: str) -> tuple[Side, Side]:
    return Side(measure, traffic, low), Side(measure, traffic, high)


def expect_increase(measure: str, planner: str) -> tuple[Side, Side]:
    return Side(measure, "light", planner), Side(measure, "heavy", planner)


def expect_decrease(measure: str, planner: str) -> tuple[Side, Side]:
    return Side(measure, "heavy", planner), Side(measure, "light", planner)


COST, TIME, ENERGY, PENALTY, DONE = "cost", "iteration_s", "iteration_j", "penalty", "iterations"
CLAIMS = {
    "5a Both MDP variants beat all benchmarks as traffic grows": [expect_below(COST, "heavy", MDP, BENCHMARKS)],
    "5b MDP-RA is cheapest": [expect_below(COST, "mean", "mdp-ra", f"mdp-md {BENCHMARKS}")],
    "5c C-FL beats MD-FL in light traffic, then rises and ends highest": [
        expect_below(COST, "light", "c-fl", "md-fl"), expect_increase(COST, "c-fl"),
        expect_below(COST, "heavy", f"{MDP} {OTHERS}", "c-fl"),
    ],
    "5d RA-FL and FedR-FL are cheaper than MD-FL and C-FL": [expect_below(COST, "mean", "ra-fl fedr-fl", "md-fl c-fl")],
    "6a The MDP variants are fastest, MDP-RA first": [
        expect_below(TIME, "mean", MDP, BENCHMARKS), expect_below(TIME, "mean", "mdp-ra", "mdp-md"),
    ],
    "6b C-FL beats MD-FL and RA-FL in light traffic, and loses to MD-FL in heavy": [
        expect_below(TIME, "light", "c-fl", "md-fl ra-fl"), expect_below(TIME, "heavy", "md-fl", "c-fl"),
    ],
    "6c FedR-FL starts fast and slows with load": [
        expect_below(TIME, "light", "fedr-fl", "md-fl ra-fl"), expect_increase(TIME, "fedr-fl"),
    ],
    "7a The MDP variants use least energy, MDP-RA first": [
        expect_below(ENERGY, "mean", MDP, BENCHMARKS), expect_below(ENERGY, "mean", "mdp-ra", "mdp-md"),
    ],
    "7b C-FL does well in light traffic and badly in heavy": [
        expect_below(ENERGY, "light", "c-fl", "md-fl ra-fl"), expect_below(ENERGY, "heavy", "md-fl ra-fl", "c-fl"),
    ],
    "7c C-FL's energy worsens faster than its latency": [
        (Side(TIME, "heavy/light", "c-fl"), Side(ENERGY, "heavy/light", "c-fl")), expect_increase(ENERGY, "c-fl"),
    ],
    "8a FedR-FL's penalty is heavy": [expect_below(PENALTY, "mean", MDP, "fedr-fl")],
    "8b MD-FL's and RA-FL's penalties are large": [expect_below(PENALTY, "mean", MDP, "md-fl ra-fl")],
    "8c C-FL's penalty starts low and rises": [
        expect_below(PENALTY, "light", "c-fl", "ra-fl fedr-fl"), expect_increase(PENALTY, "c-fl"),
    ],
    "8d MDP-RA's penalty falls, and MDP-MD's is low": [
        expect_decrease(PENALTY, "mdp-ra"), expect_below(PENALTY, "mean", "mdp-md", OTHERS),
    ],
    "9a C-FL manages more iterations than MDP-RA in light traffic, and fewer as load grows": [
        expect_below(DONE, "light", "mdp-ra", "c-fl"), expect_decrease(DONE, "c-fl"),
    ],
    "9b FedR-FL manages few iterations": [expect_below(DONE, "mean", "fedr-fl", MDP)],
    "9c MD-FL and RA-FL are also limited": [expect_below(DONE, "mean", "md-fl ra-fl", MDP)],
}  # fmt: skip


def evaluate_claims(curves: Curves) -> list[dict[str, Any]]:
    """A claim holds if, for each of its inequalities, the 95% interval of the paired difference is above 0.

    The paper's C-FL ignores the HAP's cap, so claims about it are judged both ways.
    """
    rows = []
    for claim, tests in CLAIMS.items():
        about_c_fl = any("c-fl" in side.planners for test in tests for side in test)
        for variant, c_fl in {"capped": "c-fl", "no cap": UNCAPPED}.items() if about_c_fl else [("", "")]:
            results = [_test(curves, c_fl, *test) for test in tests]
            held = "yes" if all(held for held, _ in results) else "no"
            numbers = "; ".join(text for _, text in results)
            rows.append({"figure": claim[:2], "claim": claim[3:], "c-fl": variant, "held": held, "numbers": numbers})
    return rows


def _test(curves: Curves, c_fl: str, low: Side, high: Side) -> tuple[bool, str]:
    lows, highs = (
        {name: TRAFFIC[traffic](curves[measure][c_fl if name == "c-fl" else name]) for name in planners.split()}
        for measure, traffic, planners in (low, high)
    )
    # The margin is for equal values that differ by rounding alone.
    held = all(
        compute_confidence_interval(b - a)[1] > 1e-9 * abs(b.mean()) for a in lows.values() for b in highs.values()
    )
    left, right = (", ".join(f"{name} {values.mean():.3g}" for name, values in side.items()) for side in (lows, highs))
    other = "" if low[:2] == high[:2] else f"{high.measure} ({high.traffic}): "
    return held, f"{low.measure} ({low.traffic}): {left} {'<' if held else 'not <'} {other}{right}"
