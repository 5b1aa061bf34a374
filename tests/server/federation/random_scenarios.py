"""Tiny seeded scenarios of the `probe` app, in which links end often and transfers take seconds."""

import random
from pathlib import Path

import numpy as np

APPS_DIRECTORY = Path(__file__).parents[2] / "apps"
TRACE_S = 240
MODES = ("flat", "synchronous", "relayed", "asynchronous")
"""Tiers of plain FedAvg; any synchronous setting; an asynchronous root above relays; any trigger at any tier."""
PRIVATE_TIER = {
    "strategy": "DifferentialPrivacyServerSideFixedClipping",
    "options": {"noise_multiplier": 0.1, "clipping_norm": 1.0},
    "repeatable_noise": True,
}


def write_random_trace(rng, path, vehicle_count):
    """Vehicles drive back and forth on 600 m of road. Some park, start late, leave, or leave and return."""
    lines = ["time,id,x,y"]
    for index in range(vehicle_count):
        x_m, y_m = rng.uniform(-300, 300), rng.uniform(-20, 20)
        speed_mps = rng.choice([0, 1, 1, 1, -1, -1]) * rng.uniform(5, 25)
        first_s = 0 if index < 3 or rng.random() < 0.7 else rng.randrange(1, 20)
        gap_s = rng.randrange(first_s + 2, 50) if index and rng.random() < 0.5 else TRACE_S
        return_s = gap_s + rng.choice([3, 10, TRACE_S])
        for time_s in range(first_s, TRACE_S + 1):
            if not gap_s < time_s < return_s:
                lines.append(f"{time_s},v{index},{x_m:.2f},{y_m:.2f}")
            speed_mps *= -1 if abs(x_m + speed_mps) > 300 else 1
            x_m += speed_mps
    path.write_text("\n".join(lines))


def draw_sites(rng, root):
    sites = {"hap": {"count": 0}, "cloud": {"count": int(root == "cloud"), "cap": rng.choice([2, 100, 100])}}
    if root == "hap":
        sites["hap"] = {"positions": [[0, 0]], "cap": rng.choice([2, 32, 32]), "direct": rng.random() < 0.15}
        sites["hap"] |= {"bandwidth_hz": 2e7, "height_m": 2000}
    for tier, count, radii_m in [("rsu", rng.randint(1, 4), (60, 110, 160)), ("uav", rng.randint(0, 2), (120, 250))]:
        x_m = np.linspace(-300, 300, 2 * count + 1)[1::2]
        sites[tier] = {"count": 0} if not count else {
            "positions": [[float(x), 0.0] for x in x_m],
            "radius_m": rng.choice(radii_m),
            "height_m": 5 if tier == "rsu" else 100,
            "cap": rng.choice([1, 2, 3, 8, 8]),
            "direct": tier == "rsu" or rng.random() < 0.6,
            "bandwidth_hz": rng.choice([2e6, 1e7]),
            "flops": rng.choice([2e10, 2e10, 1e6]),
        }  # fmt: skip
    return sites


def draw_tiers(rng, mode, root):
    tiers = {tier: {"strategy": "FedAvg"} for tier in ("cluster", "rsu", "uav", *([root] if root else []))}
    for tier, settings in tiers.items():
        triggers = ["all", "all", "all", "forward"] if root and tier != root else ["all"]
        if mode == "relayed":
            triggers = ["deadline", "buffer"] if tier == root else ["forward"]
        elif mode == "asynchronous":
            triggers = [*triggers[-2:], "deadline", "buffer"]
        settings["trigger"] = rng.choice(triggers)
        if settings["trigger"] in ("deadline", "buffer"):
            settings |= {"deadline_s": rng.choice([2, 5, 9]), "buffer_size": rng.randint(1, 3)}
            settings["max_staleness"] = rng.choice([0, 2, 20, 20])
        if mode in ("synchronous", "asynchronous") and settings["trigger"] != "forward":
            settings["rounds"] = rng.choice([1, 1, 2, 3]) if settings["trigger"] == "all" else 1
            settings |= rng.choice([{}] * 9 + [{"strategy": "FedMedian"}, {"options": {"fraction_train": 0.6}}])
            settings |= PRIVATE_TIER if tier == "cluster" and rng.random() < 0.15 else {}
    return tiers


def draw_service(rng):
    service = {"app": "probe:app", "model": "probe:create_model", "evaluate": "probe:evaluate_model"}
    service |= {"evaluate_every": 0, "model_bytes": rng.choice([1e4, 1e6, 4e6])}
    service |= rng.choice([{}, {}, {"concurrency": rng.randint(1, 4)}])
    service |= rng.choice([{}, {}, {"cycles_per_sample": 1e9}])
    service |= rng.choice([{}, {}, {}, {"select": "random", "select_share": 0.7}])
    return service | {"run_config": rng.choice([{}, {}, {}, {"fault": "raise"}, {"fault": "nan"}])}


def draw_scenario(mode, seed, directory):
    """Write a trace to `directory`, and return the tables of a scenario that uses it."""
    rng = random.Random(f"{mode}-{seed}")
    write_random_trace(rng, directory / "trace.csv", rng.randint(4, 12))
    is_synchronous = mode in ("flat", "synchronous")
    root = rng.choice(["hap", "cloud", *([None] if mode == "synchronous" else [])])
    tiers = draw_tiers(rng, mode, root)
    has_clusters = rng.random() < 0.5 or tiers["cluster"]["strategy"] == PRIVATE_TIER["strategy"]
    limit = {"rounds": 4} if is_synchronous and rng.random() < 0.7 else {"duration_s": rng.choice([33.3, 60])}
    return limit | {
        "seed": seed,
        "modules": str(APPS_DIRECTORY),
        "work_s": rng.choice([1, 3, 6]),
        "mobility": {"trace": str(directory / "trace.csv"), "units": "metres", "max_gap_s": 1.5},
        "routing": {"planner": "mdp", "interval_s": rng.choice([2, 5, 20])},
        "clusters": {"method": rng.choice(["mobility", "lowest-id"]) if has_clusters else "none", "size": 4},
        "links": {
            "handover": rng.random() < 0.75,
            "handover_s": rng.choice([0, 0.05, 0.5]),
            "downlink": "root" if is_synchronous and rng.random() < 0.4 and root != "cloud" else "hops",
            "allocation": rng.choice(["equal", "equal", "min-max", "shortest-first"]),
            "interference": rng.random() < 0.15,
            "v2v": {"range_m": rng.choice([80, 200]), "bandwidth_hz": 5e6, "channel": "free-space"},
            "backhaul": {"rate_bps": rng.choice([2e7, 1e9])},
        },
        "sites": draw_sites(rng, root),
        "tiers": tiers,
        "services": {name: draw_service(rng) for name in rng.choice(["a", "a", "ab"])},
    }
