"""Validation that every update passes a differential privacy tier, in a scenario that asks for one."""

from ...hierarchy.aggregation.strategy_factory import is_private
from ...hierarchy.protocol.messages import AGGREGATOR_TIERS
from ...sim.world import World
from .scenario import Scenario
from .validation import get_tier_caps


def find_privacy_error(scenario: Scenario, world: World) -> str:
    """Return why an update could reach the global model without noise; empty if none can, or no tier asks for it."""
    caps = get_tier_caps(scenario, world)
    private = [
        tier
        for tier in AGGREGATOR_TIERS
        if is_private(f"tiers.{tier}", getattr(scenario.tiers, tier), scenario.modules, caps.get(tier))
    ]
    protected = caps.keys() & private
    root = next((tier for tier in ("hap", "cloud") if tier in caps), None)
    if not private or protected & {"cluster", root}:
        return ""
    remedies = [f"set the strategy at tiers.{tier}" for tier in ("cluster", root) if tier in caps]
    if not protected:
        cause = f"the scenario has no {private[0]} tier, so no noise would be added"
    elif root is None:
        cause = "with no HAP, an update that no site takes enters the global model without noise"
    else:
        # Any site may send straight to the root, so only the first site of a path is certain to be on it.
        direct = set(world.sites.tier_names[world.sites.direct].tolist())
        if not (exposed := [tier for tier in caps if tier in direct - protected]):
            return ""
        path = dict.fromkeys(["vehicle", *(caps.keys() & {"cluster"}), exposed[0], root])
        cause = f"an update on the path {' -> '.join(path)} would get no noise"
        if direct & protected:
            remedies.append("set " + " and ".join(f"sites.{tier}.direct = false" for tier in exposed))
    remedy = ", or ".join(remedies) or "add clusters or a HAP, and set the strategy there"
    return f"tiers.{private[0]}.strategy asks for differential privacy, but {cause}; {remedy}"
