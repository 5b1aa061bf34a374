"""Time to 80% on Fashion-MNIST for `city`, `city-fedbuff` and `city-contact`, in one process.

    python benchmarks/mobility.py tune PRESET        the search whose result the preset stores
    python benchmarks/mobility.py compare [ARM ...]  the comparison, on other seeds

The times are simulated, so they do not depend on the machine.
"""

import sys
from math import inf
from pathlib import Path

import numpy as np
from scipy.stats import qmc
from timing import FASHION

from motorcade.client.runtime.vehicle_host import VehicleHost
from motorcade.server import RunError, Scenario
from motorcade.server.engines.local import LocalEngine
from motorcade.server.federation.scheduler import Federation
from motorcade.server.report.intervals import compute_confidence_interval
from motorcade.server.storage.export import print_table
from motorcade.server.studies.mobility import FIRST_SEED, TARGET_ACCURACY

TRACES = Path(__file__).resolve().parents[2] / "shared" / "data" / "traces"
MAPS = {
    "grid": [],
    "berlin": [
        f"mobility.trace={TRACES / 'berlin_900s.xml.gz'}",
        "mobility.start_s=100",  # all vehicles have entered
        f"sites.rsu.file={TRACES / 'berlin_rsus.csv'}",
    ],
}
LEARNING_RATE = "services.classify.learning_rate"
STEPS = "services.classify.steps"
ROUND_S = "services.classify.select_options.round_s"
SERVER_STEP = "tiers.cloud.options.server_learning_rate"
MOMENTUM = "tiers.cloud.options.server_momentum"
SEARCH_SPACES = {
    "city": {LEARNING_RATE: (0.05, 0.35), STEPS: (4, 24), SERVER_STEP: (0.6, 1.8), MOMENTUM: (0.4, 0.88)},
    "city-contact": {LEARNING_RATE: (0.05, 0.35), ROUND_S: (2.5, 12.0), SERVER_STEP: (0.6, 1.8), MOMENTUM: (0.4, 0.88)},
    "city-fedbuff": {LEARNING_RATE: (0.05, 0.35), STEPS: (4, 24), SERVER_STEP: (0.3, 1.8), MOMENTUM: (0.0, 0.7)}
    | {"tiers.cloud.buffer_size": (5, 30)},
}
"""The limits of each key. All but the momentum are drawn on a logarithmic scale, and integer limits give integers."""
TUNING_CASES = [("grid", 1), *(("grid" if seed % 2 else "berlin", seed) for seed in range(2, 8))]
TUNING_LIMIT_S = 250.0
FINAL_WINDOW_S = 50.0
"""The final accuracy is the mean of the scores in this last part of a run."""
PRESETS = "city-contact", "city", "city-fedbuff"
ARMS = {preset: [preset] for preset in PRESETS} | {"contact-int8": ["city-contact", "links.codec=int8"]}


def simulate(preset, map_name, seed, overrides, limit_s=inf, stops_at_target=False):
    """Return the time, accuracy, total bytes and total joules at each scored round."""
    settings = [f"services.classify.data={FASHION}", *MAPS[map_name], f"seed={seed}", *overrides]
    scenario = Scenario.load(preset, settings)
    federation = Federation(scenario)
    engine = LocalEngine(federation.aggregation_config, VehicleHost(scenario.model_dump_json()))
    points, size_bytes, energy_j = [(0.0, 0.0, 0, 0.0)], 0, 0.0
    try:
        while federation.elapsed_s < limit_s and (records := federation.run_round(engine)):
            (row,) = records.rounds
            size_bytes += row["bytes"]
            energy_j += row["energy_j"]
            if row.get("accuracy") is not None:
                points.append((row["simulated_s"], row["accuracy"], size_bytes, energy_j))
                if stops_at_target and row["accuracy"] >= TARGET_ACCURACY:
                    break
    except RunError as error:
        print(f"  counted as divergence: {error}")
        points.append((federation.elapsed_s, 0.0, size_bytes, energy_j))
    return np.array(points)


def estimate_target_time_s(points):
    """Return the time to the target. A run that missed it is charged twice its length for each 3 points it lacks."""
    return (
        points[-1, 0]
        if points[-1, 1] >= TARGET_ACCURACY
        else (TUNING_LIMIT_S * 2 ** ((TARGET_ACCURACY - points[:, 1].max()) / 0.03))
    )


def build_overrides(preset, point):
    """Return the settings at `point`, whose coordinates are 0 and 1 at the limits of the preset's search space."""
    overrides = []
    for x, (key, (low, high)) in zip(point, SEARCH_SPACES[preset].items(), strict=True):
        value = np.clip(low + x * (high - low), 0, 0.95) if key == MOMENTUM else low * (high / low) ** x
        overrides.append(f"{key}={max(round(value), 1) if isinstance(low, int) else float(f'{value:.2g}')}")
    return overrides


def search_settings(preset, first_points, nearby_count, overshoot, rng):
    """Try `first_points`, then `nearby_count` points near the best so far, and then more seeds for the best 6 and 3.

    A coordinate may exceed its limits by `overshoot`. Returns the best point.
    """
    trials = []

    def run_trial(point, times_s, cases):
        overrides = build_overrides(preset, point)
        for map_name, seed in cases:
            points = simulate(preset, map_name, seed, overrides, TUNING_LIMIT_S, stops_at_target=True)
            times_s.append(estimate_target_time_s(points))
        print(preset, *overrides, np.round(times_s), flush=True)
        return point, times_s

    def rank_trials():
        return sorted(trials, key=lambda trial: np.mean(np.log(trial[1])))

    trials += [run_trial(point, [], TUNING_CASES[:1]) for point in first_points]
    for _ in range(nearby_count):
        center = np.mean([point for point, _ in rank_trials()[:3]], axis=0)
        point = np.clip(center + rng.normal(0, 0.17, len(center)), -overshoot, 1 + overshoot)
        trials.append(run_trial(point, [], TUNING_CASES[:1]))
    for count, cases in ((6, TUNING_CASES[1:3]), (3, TUNING_CASES[3:])):
        trials = [run_trial(*trial, cases) for trial in rank_trials()[:count]]
    return rank_trials()[0][0]


def refine_settings(preset, best):
    """Search around `best` with 40 runs, beyond the limits of the search space if need be."""
    rng = np.random.default_rng(1)
    offsets = 0.35 * (2 * qmc.Sobol(len(best), rng=rng).random(8) - 1)
    best = search_settings(preset, [best, *(best + offsets)], 7, 1.0, rng)
    print("best:", preset, *build_overrides(preset, best), flush=True)


def tune_preset(preset):
    """Search the preset's space with 56 runs, and refine the result."""
    rng = np.random.default_rng(0)
    first_points = qmc.Sobol(len(SEARCH_SPACES[preset]), rng=rng).random(16)
    refine_settings(preset, search_settings(preset, first_points, 16, 0.2, rng))


def compare_arms(names):
    """Print each arm's means over 10 seeds on each map, and the first arm's time to the target as a ratio to them."""
    for map_name in MAPS:
        rows, first_times_s = [], None
        for name in names:
            preset, *overrides = ARMS[name]
            runs = [simulate(preset, map_name, seed, overrides) for seed in range(FIRST_SEED, FIRST_SEED + 10)]
            # A run that misses the target counts with its last point, which understates its cost.
            crossings = np.array([next((row for row in run if row[1] >= TARGET_ACCURACY), run[-1]) for run in runs])
            times_s = crossings[:, 0]
            first_times_s = times_s if first_times_s is None else first_times_s
            ratio, low, high = np.exp(compute_confidence_interval(np.log(first_times_s / times_s)))
            final_accuracy = [run[run[:, 0] > run[-1, 0] - FINAL_WINDOW_S, 1].mean() for run in runs]
            print(map_name, name, np.round(times_s), np.round(final_accuracy, 3), flush=True)
            rows.append({
                "arm": name, "reached": int((crossings[:, 1] >= TARGET_ACCURACY).sum()), "time_s": times_s.mean(),
                "ratio": ratio, "low": low, "high": high, "first arm slower": int((first_times_s > times_s).sum()),
                "GB": crossings[:, 2].mean() / 1e9, "kJ": crossings[:, 3].mean() / 1e3,
                "final %": 100 * np.mean(final_accuracy),
            })  # fmt: skip
        print_table(rows, map_name)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["tune", preset] if preset in SEARCH_SPACES:
            tune_preset(preset)
        case ["compare", *names] if set(names) <= ARMS.keys():
            compare_arms(names or PRESETS)
        case _:
            sys.exit(f"{__doc__}\nThe arms are {', '.join(ARMS)}.")
