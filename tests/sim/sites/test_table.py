import pytest

from motorcade.server import Scenario
from motorcade.sim.core.exceptions import InputError
from motorcade.sim.world import World


def test_the_cloud_replaces_the_hap_at_the_center_and_covers_every_site():
    sites = World(Scenario.load(None, ["sites.cloud.count=1", "sites.rsu.positions=[[5000, 0]]"])).sites
    assert sites.names.tolist() == ["rsu0", "uav0", "uav1", "cloud"]
    assert sites.tier_names.tolist() == ["rsu", "uav", "uav", "cloud"]
    assert (sites.root, sites.is_wired.tolist()) == (3, [False, False, False, True])
    assert sites.xyz[3].tolist() == [0, 0, 0] and sites.radius_m[3] > 5000 and not sites.direct[3]


@pytest.mark.parametrize(
    ("override", "message"),
    [("sites.hap.count=1", "both the HAP and the cloud"), ("links.downlink=root", "the cloud cannot send")],
)
def test_settings_that_contradict_the_cloud_are_refused(override, message):
    with pytest.raises(InputError, match=message):
        Scenario.load(None, ["sites.cloud.count=1", override])
