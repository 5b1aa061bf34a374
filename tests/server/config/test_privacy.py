import pytest

from motorcade.server.config.privacy import find_privacy_error
from motorcade.sim.world import World

PRIVATE = '{strategy="DifferentialPrivacyServerSideFixedClipping", options={noise_multiplier=1, clipping_norm=1}}'
NO_CLUSTERS = "clusters.method=none"


def find_error(toy, tiers, overrides):
    scenario = toy("road.vehicles=10", *(f"tiers.{tier}={PRIVATE}" for tier in tiers), *overrides)
    return find_privacy_error(scenario, World(scenario))


@pytest.mark.parametrize(
    ("tiers", "overrides"),
    [
        ([], []),
        ([], [NO_CLUSTERS, "tiers.cluster.strategy=absent:Strategy"]),
        (["cluster"], []),
        (["cluster"], ["sites.hap.count=0"]),
        (["hap"], [NO_CLUSTERS]),
        (["all"], [NO_CLUSTERS]),
        (["rsu", "uav"], []),
        (["rsu"], ["sites.uav.direct=false"]),
        (["rsu"], ["sites.uav.count=0"]),
    ],
)
def test_a_scenario_is_accepted_if_every_path_has_a_private_tier(toy, tiers, overrides):
    assert find_error(toy, tiers, overrides) == ""


@pytest.mark.parametrize(
    ("tiers", "overrides", "expected"),
    [
        (["cluster"], [NO_CLUSTERS], "has no cluster tier"),
        (["hap"], ["sites.hap.count=0"], "has no hap tier"),
        (["rsu"], [], "vehicle -> cluster -> uav -> hap"),
        (["rsu"], [], "sites.uav.direct = false"),
        (["uav"], [NO_CLUSTERS], "vehicle -> rsu -> hap"),
        (["rsu", "uav"], ["sites.hap.direct=true"], "vehicle -> cluster -> hap"),
        (["rsu", "uav"], ["sites.hap.count=0"], "an update that no site takes"),
    ],
)
def test_a_path_without_a_private_tier_is_named(toy, tiers, overrides, expected):
    assert expected in find_error(toy, tiers, overrides)
