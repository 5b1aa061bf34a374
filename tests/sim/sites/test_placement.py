from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist, pdist

from motorcade.sim.core.exceptions import InputError
from motorcade.sim.mobility.grid import Grid
from motorcade.sim.mobility.road import Road, RoadSettings
from motorcade.sim.mobility.traces import Trace, TraceSettings, read_trace
from motorcade.sim.sites.placement import compute_coverage_fraction, place_sites
from motorcade.sim.sites.table import HAP, RSU, UAV, SitesSettings

ROAD = Road(RoadSettings(), 0)


def create_trace(*ends):
    """Return a trace with a vehicle for each (x0, y0, x1, y1), which drives that segment in 100 s."""
    ids = np.arange(len(ends))
    xy = np.array(ends, float).reshape(-1, 2)
    return Trace([f"v{i}" for i in ids], np.tile([0.0, 100], len(ids)), xy, np.arange(len(ids) + 1) * 2, ids)


STREET = create_trace((5000, 3000, 8000, 3000))


def create_sites(mobility, seed=0, **tiers):
    defaults = SitesSettings()
    changed = {name: getattr(defaults, name).model_copy(update=keys) for name, keys in tiers.items()}
    return place_sites(SitesSettings(**changed), mobility, seed)


def get_positions(sites, tier):
    return sites.xyz[sites.tier == tier, :2]


@pytest.fixture
def write_sites(tmp_path):
    def write_file(text):
        (tmp_path / "sites.csv").write_bytes(text.encode())
        return {"file": str(tmp_path / "sites.csv")}

    return write_file


def test_the_road_gets_evenly_spaced_sites():
    sites = create_sites(ROAD)
    assert get_positions(sites, RSU)[:, 0].tolist() == list(range(-875, 1000, 250))
    assert get_positions(sites, UAV).tolist() == [[-500, 0], [500, 0]]
    assert (sites.xyz[sites.root].tolist(), sites.radius_m[sites.root]) == ([0, 0, 10_000], 1200)


def test_jitter_is_bounded_and_follows_the_seed():
    even, *jittered = (
        get_positions(create_sites(ROAD, s, rsu={"jitter_m": m}), RSU) for s, m in ((0, 0), (1, 9), (1, 9), (2, 9))
    )
    assert 0 < np.abs(jittered[0] - even).max() <= 9
    assert np.array_equal(jittered[0], jittered[1])
    assert not np.array_equal(jittered[0], jittered[2])


@given(st.integers(0, 10**6))
def test_rsus_cover_99_percent_of_traffic_with_no_redundant_site(seed):
    trace = create_trace(*np.random.default_rng(seed).uniform(0, 2500, (4, 4)))
    sites = create_sites(trace)
    rsus = get_positions(sites, RSU)
    points = np.concatenate([np.linspace(*ends, 5000) for ends in trace.xy.reshape(-1, 2, 2)])
    inside = cdist(points, rsus) <= 150
    assert inside.any(axis=1).mean() > 0.989
    assert inside[:, :-1].any(axis=1).mean() < 0.991
    assert compute_coverage_fraction(trace, rsus, np.full(len(rsus), 150)) == pytest.approx(
        inside.any(axis=1).mean(), abs=2e-3
    )
    assert len(get_positions(sites, UAV)) == np.ceil(len(rsus) / 4)
    assert cdist(points, get_positions(sites, HAP)).max() < sites.radius_m[sites.root]


def test_the_first_site_goes_to_the_densest_traffic():
    sites = create_sites(create_trace((0, 0, 3000, 0), (2000, 900, 2050, 900)), rsu={"count": 1})
    assert cdist([[2025, 900]], sites.xyz[:2, :2]).max() < 30


def test_more_sites_than_needed_have_distinct_positions():
    rsus = get_positions(create_sites(STREET, rsu={"count": 30}), RSU)
    assert len(rsus) == 30
    assert pdist(rsus).min() > 0


def test_a_tier_can_be_omitted():
    sites = create_sites(STREET, rsu={"count": 0}, hap={"count": 0})
    assert (sites.tier.tolist(), sites.root) == ([UAV] * 3, None)
    assert len(create_sites(ROAD, rsu={"count": 0}, uav={"positions": []}, hap={"count": 0})) == 0


def test_a_listed_hap_still_covers_everything():
    sites = create_sites(STREET, hap={"positions": [[5000, 3000]]})
    assert sites.radius_m[sites.root] > 3000


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n5100.5,3010\n6000,2990.25\n",
        "\ufeffOur sites\r\n\r\nName;Y (m);X (m)\r\nA;3010;5100,5\r\n;;\r\nB;2990,25;6000",
        "tier\tx\ty\nRSU\t5100.5\t3010\nuav\t0\t0\nrsu\t6000\t2990.25\n",
    ],
)
def test_a_table_gives_the_same_sites_as_a_list(write_sites, text):
    listed = create_sites(STREET, rsu={"positions": [[5100.5, 3010], [6000, 2990.25]]})
    assert get_positions(listed, RSU).tolist() == [[5100.5, 3010], [6000, 2990.25]]
    assert np.array_equal(create_sites(STREET, rsu=write_sites(text)).xyz, listed.xyz)


def test_a_table_may_give_a_site_its_own_radius_height_and_cap(write_sites):
    sites = create_sites(ROAD, rsu=write_sites("x,y,radius_m,height_m,cap\n0,0,90,12,3\n50,0,,,\n"))
    assert np.column_stack([sites.radius_m, sites.xyz[:, 2], sites.cap])[:2].tolist() == [[90, 12, 3], [150, 5, 8]]


def test_a_table_may_use_other_headings_and_units(write_sites):
    table = write_sites("Type,x,y,Radius (km),Capacity,tx_w\nRSU,0,0,0.25,3,2\nDrone,50,0,1.5,20,\n")
    sites = create_sites(ROAD, rsu=table, uav=table, hap={"count": 0})
    assert sites.tier.tolist() == [RSU, UAV]
    assert np.column_stack([sites.radius_m, sites.cap, sites.tx_w]).tolist() == [[250, 3, 2], [1500, 20, 1.2]]
    assert len(get_positions(create_sites(ROAD, rsu=write_sites("type,x,y\nmast,0,0\nlamp,9,0\n")), RSU)) == 2


def test_rows_that_share_a_name_are_one_moving_site(write_sites):
    rows = "u 1,30,6000,3400,\nu\xa01,10,5000,3000,100\nfixed,,7000,3000,\nu 1,20,6000,3000,200\n"
    sites = create_sites(STREET, uav=write_sites("name,time,x,y,height\n" + rows))
    uavs = sites.filter_rows(sites.tier == UAV)
    expected = {0: [5000, 3000, 100], 15: [5500, 3000, 150], 25: [6000, 3200, 200], 99: [6000, 3400, 200]}
    for time_s, xyz in expected.items():
        assert uavs.at(time_s).xyz.tolist() == [xyz, [7000, 3000, 1000]]
        assert np.array_equal(sites.at(time_s).xyz[sites.tier == UAV], uavs.at(time_s).xyz)
    assert uavs.xyz[0].tolist() == expected[0]


def test_sumo_pois_are_sites(root):
    directory = root / "tests" / "cases" / "sumo_poi_sites"
    sites = create_sites(
        read_trace(TraceSettings(trace=directory / "trace.csv")), rsu={"file": str(directory / "rsu.add.xml")}
    )
    assert get_positions(sites, RSU).tolist() == [[729, 296], [893, 400], [915, 408]]


def test_a_sumo_polygon_is_a_site_at_its_centroid_and_types_select_the_tier(write_sites):
    square = '<poly id="a" type="RSU" shape="0,0 1,0 2,0 4,0 4,4 0,4 0,0"/>'
    shapes = write_sites(
        f'<additional>{square}<poi type="uav" x="9" y="8"/><poi type="shop" x="1" y="1"/></additional>'
    )
    assert create_sites(ROAD, rsu=shapes, uav=shapes, hap={"count": 0}).xyz[:, :2].tolist() == [[2, 2], [9, 8]]


def test_waypoints_in_degrees_are_projected(write_sites):
    trace = replace(create_trace((499_000, 0, 501_000, 0)), utm_zone=32633)
    sites = create_sites(trace, uav=write_sites("name,time,lon,lat\nu,0,14.99,0\nu,100,15.01,0\n"))
    assert get_positions(sites.at(50), UAV)[0] == pytest.approx([500_000, 0])


def test_sites_of_a_trace_in_degrees_are_in_degrees(write_sites):
    # Zone 33's central meridian, 15 degrees east, meets the equator at an easting of 500 km.
    trace = replace(create_trace((499_000, 0, 501_000, 0)), utm_zone=32633)
    for rsu in ({"positions": [[15, 0]]}, write_sites("lat,lon\n0,15\n")):
        assert get_positions(create_sites(trace, rsu=rsu), RSU)[0] == pytest.approx([500_000, 0])
    with pytest.raises(InputError, match="not a longitude"):
        create_sites(trace, rsu={"positions": [[500_000, 0]]})
    with pytest.raises(InputError, match="which are longitude and latitude"):
        create_sites(trace, rsu={"positions": [[0, 15]]})


@pytest.mark.parametrize(
    ("tiers", "message"),
    [
        ({"hap": {"count": 2}}, "one HAP at most"),
        ({"hap": {"positions": [[5000, 3000], [6000, 3000]]}}, "one HAP at most"),
        ({"rsu": {"count": 2, "positions": [[5000, 3000]]}}, "sites.rsu: count is 2, but 1"),
        ({"rsu": {"file": "a.csv", "positions": [[5000, 3000]]}}, "not both"),
        ({"uav": {"positions": [[405_000, 5_797_000]]}}, "sites.uav: .* km from any traffic"),
        ({"rsu": {"positions": [[13.604, 52.312], [13.597, 52.315]]}}, "look like degrees"),
        ({"rsu": {"file": "gone.csv"}}, "gone.csv: no such file"),
    ],
)
def test_invalid_settings_are_refused(tiers, message):
    with pytest.raises(InputError, match=message):
        create_sites(STREET, **tiers)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lon,lat\n13.6,52.3\n", "in degrees, but the traffic is in metres"),
        ("x,y\n5000,3000\n6000,\n", "line 3: a site needs both"),
        ("x,y,cap\n5000,3000,1.5\n", "line 2: cap cannot be 1.5"),
        ("x,y,radius\n5000,3000,-1\n", "line 2: radius_m cannot be -1"),
        ("x,y,tier\n5000,3000,mast\n", 'line 2: no tier "mast"'),
        ("x,y,tier\n5000,3000,uav\n", "lists no RSU"),
        ("5000,3000\n", "no header"),
        ('<additional><poi id="a" lane="e_0" pos="5"/></additional>', "a lane position is not enough"),
        ('<additional><poi id="a" lon="13" lat="52"/></additional>', "in degrees, but the traffic is in metres"),
        ('<additional><poly id="a"/></additional>', "needs a shape"),
        ("x,y,type\n5000,3000,rsu\n5000,3000,mast\n", 'line 3: no tier "mast"'),
        ("x,y,radius_yd\n5000,3000,90\n", '"radius_yd" looks like radius_m'),
        ("x,y,time\n5000,3000,0\n6000,3000,9\n", "give each the name of its site"),
        ("name,x,y,time\na,5000,3000,0\na,6000,3000,\n", "give each a time"),
        ("name,x,y,time\na,5000,3000,0\na,6000,3000,0\n", "two waypoints at time 0"),
        ("name,x,y,time,cap\na,5000,3000,0,1\na,6000,3000,9,2\n", "differ in cap"),
        ("name,x,y,time\na,5000,3000,500\na,6000,3000,600\n", "outside the traffic, 0 to 100 s"),
    ],
)
def test_invalid_tables_are_refused(write_sites, text, message):
    with pytest.raises(InputError, match=message):
        create_sites(STREET, rsu=write_sites(text))


def test_a_motorway_junction_needs_about_a_dozen_rsus(shared):
    sites = create_sites(read_trace(TraceSettings(trace=shared / "traces" / "a10_300s.xml.gz")))
    assert np.bincount(sites.tier).tolist() == [pytest.approx(12, abs=2), 3, 1]


@pytest.mark.parametrize("mobility", [STREET, Grid(RoadSettings(layout="grid"), 0)], ids=["trace", "grid"])
def test_coverage_places_just_enough_rsus_unless_their_count_is_set(mobility):
    centers = get_positions(create_sites(mobility, rsu={"coverage": 0.6}), RSU)
    fractions = [compute_coverage_fraction(mobility, xy, np.full(len(xy), 150)) for xy in (centers[:-1], centers)]
    assert fractions[0] < 0.6 <= fractions[1] + 1e-4
    assert len(get_positions(create_sites(mobility, rsu={"coverage": 0.6, "count": 2}), RSU)) == 2


def test_coverage_on_the_road_spaces_rsus_evenly():
    assert get_positions(create_sites(ROAD, rsu={"coverage": 0.6}), RSU)[:, 0].tolist() == [-750, -250, 250, 750]


def test_rsus_fill_the_junctions_of_the_grid_before_its_streets():
    grid = Grid(RoadSettings(layout="grid"), 0)
    centers = get_positions(create_sites(grid), RSU)
    assert sorted(centers[:9].tolist()) == [[x, y] for x in (-433, 0, 433) for y in (-250, 0, 250)]
    assert compute_coverage_fraction(grid, centers, np.full(len(centers), 150)) > 0.99
