import numpy as np
import pytest

from motorcade.server import Scenario
from motorcade.sim.sites.flight import compute_flight_energy_j, compute_flight_power_w
from motorcade.sim.world import World


def test_rotary_wing_power_matches_the_reference_values():
    assert compute_flight_power_w(np.array([0, 10, 20])) == pytest.approx([168.49, 126.03, 178.30], abs=0.005)


def test_only_uavs_with_waypoints_fly_and_they_hover_outside_their_times(tmp_path):
    path = tmp_path / "sites.csv"
    path.write_text(
        "tier,name,time,x,y\nuav,a,10,0,0\nuav,a,20,60,80\nuav,a,30,260,80\nuav,,,5,5\nrsu,b,0,0,0\nrsu,b,9,9,9\n"
    )
    sites = World(Scenario.load(None, [f"sites.uav.file={path}", f"sites.rsu.file={path}"])).sites
    assert compute_flight_energy_j(sites, 5, 32) == pytest.approx(7 * 168.49 + 1260.3 + 1783.0, rel=1e-4)
    assert compute_flight_energy_j(sites, 18, 21) == pytest.approx(2 * 126.03 + 178.30, rel=1e-4)
    assert compute_flight_energy_j(sites, 0, 4) == compute_flight_energy_j(sites, 40, 44) == pytest.approx(4 * 168.49)
    assert compute_flight_energy_j(sites.filter_rows(sites.names != "uav0"), 0, 40) == 0
