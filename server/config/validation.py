"""What must hold between a scenario's parts before a run begins."""

import math
from typing import Any

from ...hierarchy.aggregation.host import AggregationConfig
from ...hierarchy.aggregation.strategy_factory import (
    build_strategy,
    check_tier_strategies,
    find_strategy_error,
    is_protective,
)
from ...sim.core.exceptions import InputError
from ...sim.mobility.road import RoadSettings
from ...sim.radio.codec_settings import CodecSettings
from ...sim.radio.compression import load_codecs
from ...sim.world import World, WorldSettings
from .scenario import Scenario
from .toml_io import flatten_table

MIN_LIKELY_VALUES = dict.fromkeys(("min_cpu_hz", "max_cpu_hz", "site_cpu_hz"), (1e6, "2 GHz is 2e9")) | {
    "bandwidth_hz": (1e4, "20 MHz is 20e6"),
    "flops": (1e6, "20 GFLOPS is 20e9"),
}
"""By key, the smallest value that is likely to be meant, and a hint."""


def check_trace_length(scenario: Scenario, world: World) -> None:
    """Refuse `rounds` that cannot fit in the trace, where every round takes about `work_s`."""
    remaining_s = world.mobility.end_s - world.start_s
    follows_work_s = all(
        service.cycles_per_sample is None and (service.app == "offloading" or ":" in service.app)
        for service in scenario.services.values()
    )
    if not math.isfinite(remaining_s):
        return
    max_rounds = math.ceil(remaining_s / scenario.work_s) - 1
    if not max_rounds or (follows_work_s and scenario.duration_s is None and scenario.rounds > max_rounds):
        remedy = f"at most {max_rounds} would fit" if max_rounds else "none would fit, so lower work_s"
        raise InputError(
            f"rounds: {scenario.rounds} rounds of work_s = {scenario.work_s:g} s do not fit in the "
            f"{remaining_s:g} s of the trace; {remedy}"
        )


def check_triggers(scenario: Scenario, world: World, learner_counts: dict[str, int]) -> None:
    """Refuse a trigger that cannot work at its tier. `learner_counts` is by service."""
    for tier in get_tier_caps(scenario, world):
        settings = getattr(scenario.tiers, tier)
        trigger = f'tiers.{tier}.trigger: "{settings.trigger}"'
        if settings.trigger != "all" and world.sites.root is None:
            raise InputError(f"{trigger} needs a common root; add the HAP or the cloud")
        if settings.trigger == "forward" and tier in ("hap", "cloud"):
            raise InputError(f"{trigger} relays updates to a parent, and the root has none")
        if settings.trigger in ("deadline", "buffer") and scenario.links.downlink == "root":
            raise InputError(f'{trigger} sends models at any time, so it needs links.downlink = "hops"')
        for name, count in learner_counts.items():
            if settings.trigger == "buffer" and settings.buffer_size > count:
                raise InputError(
                    f"tiers.{tier}.buffer_size: {settings.buffer_size} exceeds the {count} learners of services.{name}"
                )


def get_tier_caps(scenario: Scenario, world: World) -> dict[str, int]:
    """Return the maximum number of children at each tier that the scenario has, from the lowest tier up."""
    caps = {} if scenario.clusters.method == "none" else {"cluster": scenario.clusters.size}
    return caps | {name: getattr(scenario.sites, name).cap for name in dict.fromkeys(world.sites.tier_names.tolist())}


def list_protected_tiers(strategies: dict[str, Any]) -> set[str]:
    """Return the tiers whose strategy, in `strategies`, is private or robust."""
    return {tier for tier, strategy in strategies.items() if is_protective(strategy)}


def build_aggregation_config(scenario: Scenario, world: World) -> AggregationConfig:
    """Return the aggregators' settings. Raises `InputError` for a strategy that cannot work at its tier."""
    caps: dict[str, int] = {}
    codecs = load_codecs(scenario.links, scenario.modules, scenario.seed)
    has_relay_below = False
    for tier, cap in get_tier_caps(scenario, world).items():
        settings = getattr(scenario.tiers, tier)
        if settings.trigger == "forward":
            has_relay_below = True
            continue
        if settings.trigger == "buffer":
            cap = settings.buffer_size
        elif has_relay_below:
            cap = max(cap, len(world.names))  # the cap does not limit relayed updates
        strategy = build_strategy(f"tiers.{tier}", settings, scenario.modules, cap)
        if reason := find_strategy_error(strategy, cap, not caps and codecs.is_lossless):
            raise InputError(f"tiers.{tier}.strategy: {settings.strategy} cannot serve here: {reason}")
        caps[tier] = cap
    check_tier_strategies(scenario.tiers, list(caps), scenario.modules)
    return AggregationConfig(
        tiers=scenario.tiers,
        caps=caps,
        seed=scenario.seed,
        codecs=scenario.links.model_dump(include=set(CodecSettings.model_fields)),
        module_directory=scenario.modules,
        memory_budget_bytes=scenario.memory_budget_bytes,
    )


def collect_warnings(scenario: Scenario) -> list[str]:
    """Return a warning for each setting that is allowed, but is probably a mistake."""
    warnings = [
        f"{key} is {value:g}; units have no prefix, so {MIN_LIKELY_VALUES[name][1]}"
        for key, value in flatten_table(scenario.model_dump(include=set(WorldSettings.model_fields))).items()
        if (name := key.rpartition(".")[2]) in MIN_LIKELY_VALUES and value < MIN_LIKELY_VALUES[name][0]
    ]
    if scenario.mobility.trace and scenario.road != RoadSettings():
        warnings.append("the trace replaces the road, so the keys of [road] have no effect")
    return warnings
