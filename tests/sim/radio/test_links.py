import tomllib
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from motorcade.server import Scenario
from motorcade.server.config.toml_io import format_inline
from motorcade.sim.core.exceptions import InputError
from motorcade.sim.core.rng import sample_uniform_by_id
from motorcade.sim.mobility.road import Road, RoadSettings
from motorcade.sim.radio.links import V2V, Links
from motorcade.sim.sites.table import HAP, UAV
from motorcade.sim.world import World

COUNT = 20_000


def create_links(*overrides):
    paper = ("max_bits_per_hz=inf", "v2v.noise_dbm=-114")
    return Links(Scenario.load(None, [f"links.{override}" for override in paper + overrides]).links, seed=3)


def sample_gains(links, tier, ground_m, rise_m, is_airborne=False):
    """Return the mean gain, and `COUNT` samples of it."""
    link = [np.full(COUNT, value) for value in (tier, ground_m, rise_m, is_airborne)]
    return links.compute_gain_over_noise(*link)[0], links.compute_gain_over_noise(*link, np.arange(COUNT), 1)


def sample_v2v_loss_db(links, distance_m, server_round=1):
    snapshot = Road(RoadSettings(vehicles=COUNT + 1), 0).get_snapshot(0.0)
    snapshot = replace(snapshot, xy=np.array([[0.0, 0.0]] + [[distance_m, 0.0]] * COUNT))
    a, b = np.zeros(COUNT, int), 1 + np.arange(COUNT)
    bps = links.compute_v2v_rate_bps(snapshot, a, b, server_round)
    assert (bps == links.compute_v2v_rate_bps(snapshot, b, a, server_round)).all()
    return 23 + 114 - 10 * np.log10(2 ** (bps / 20e6) - 1)


def test_the_papers_v2v_link_has_normal_shadowing_that_is_new_each_round():
    first, second = (sample_v2v_loss_db(create_links(), 100.0, server_round) for server_round in (1, 2))
    assert stats.kstest(first, stats.norm(108.1, 3).cdf).pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_a_v2v_link_is_blocked_as_often_as_its_channel_says():
    loss_db = sample_v2v_loss_db(
        create_links("v2v.channel=TR37885-Urban", "v2v.shadowing_db=0", "v2v.carrier_hz=5e9"), 100.0
    )
    assert np.unique(loss_db.round(3)).tolist() == [84.891, 89.891]
    assert np.mean(loss_db < 85) == pytest.approx(0.336, abs=0.01)


def test_links_to_sites_draw_nothing_by_default():
    mean, drawn = sample_gains(create_links(), UAV, 0.0, 1000.0)
    assert drawn == pytest.approx(mean)
    assert mean == pytest.approx((299792458 / (4 * np.pi * 2e9 * 1000)) ** 2 / 10**-19.5)


@pytest.mark.parametrize(
    ("fading", "power"), [("rayleigh", stats.expon()), ("rician", stats.ncx2(2, 20, scale=1 / 22))]
)
def test_fading_has_its_distribution_and_keeps_the_mean_power(fading, power):
    mean, drawn = sample_gains(create_links(f"uav.fading={fading}"), UAV, 50.0, 1000.0)
    assert stats.kstest(drawn / mean, power.cdf).pvalue > 0.01
    assert np.mean(drawn / mean) == pytest.approx(1, abs=0.02)


def test_shadowing_averages_to_the_loss_that_planners_see():
    mean, drawn = sample_gains(
        create_links("hap.channel=tr38811-urban", "hap.shadowing=true"), HAP, 1e4, 1e4 * np.tan(np.radians(50))
    )
    excess_db = 10 * np.log10(mean / drawn)
    assert excess_db.mean() == pytest.approx(0, abs=0.3)
    assert excess_db.var() == pytest.approx(0.726 * 4**2 + 0.274 * 6**2 + 0.726 * 0.274 * 26.8**2, rel=0.05)


def test_a_uav_always_has_line_of_sight_to_the_hap():
    links = create_links("hap.channel=tr38811-urban")
    airborne, on_ground = (
        sample_gains(links, HAP, 1e4, 1e4 * np.tan(np.radians(50)), value)[0] for value in (True, False)
    )
    assert 10 * np.log10(airborne / on_ground) == pytest.approx(0.274 * 26.8)


def test_a_channel_for_another_kind_of_link_is_refused():
    with pytest.raises(InputError, match=r'links\.hap\.channel: no channel "al-hourani-urban"'):
        create_links("hap.channel=al-hourani-urban")


def test_default_noise_is_thermal_plus_9_db_and_a_3gpp_channel_has_its_own_shadowing():
    settings = Scenario.load(None, ["links.v2v.channel=tr37885-nlos", "links.v2v.bandwidth_hz=1e7"]).links
    gains = Links(settings, 0).compute_gain_over_noise(*np.tile([[V2V], [100], [0], [0]], COUNT), np.arange(COUNT), 1)
    loss_db = 30 + 174 - 9 - 10 * np.log10(gains)
    assert stats.kstest(loss_db, stats.norm(36.85 + 60 + 18.9 * np.log10(5.9), 4).cdf).pvalue > 0.01


def test_shadowing_is_the_normal_quantile_of_the_links_random_number():
    ids = np.arange(COUNT)
    expected_db = 108.1 + 3 * stats.norm.ppf(sample_uniform_by_id(1 + ids, 3, "shadowing", 1))
    assert sample_v2v_loss_db(create_links(), 100.0) == pytest.approx(expected_db, abs=1e-9)


@pytest.mark.parametrize("preset", ["fdto", "fdto-paper", "air-ground"])
def test_a_papers_preset_has_no_ceiling_after_a_round_trip_through_toml_or_json(preset):
    scenario = Scenario.load(preset)
    assert Scenario.model_validate_json(scenario.model_dump_json()) == scenario
    assert tomllib.loads(scenario.to_toml())["links"]["max_bits_per_hz"] == np.inf
    assert scenario.changed(f"links.max_bits_per_hz={format_inline(np.inf)}").links.max_bits_per_hz == np.inf


@pytest.mark.parametrize("value", ["nan", "-inf", "0"])
def test_a_ceiling_that_is_not_positive_is_refused(value):
    with pytest.raises(InputError, match=r"links\.max_bits_per_hz: should be greater than 0"):
        create_links(f"max_bits_per_hz={value}")


def load_user_channel(directory, body):
    source = (
        f"import math\nfrom motorcade.sim.radio.channels import CHANNELS\ndef channel(d, e, f):\n    return {body}\n"
    )
    (directory / "my_channel.py").write_text(source)
    (directory / "scenario.toml").write_text('[links.uav]\nchannel = "my_channel:channel"\nshadowing = true')
    return World(Scenario.load(directory / "scenario.toml")).resample(3).links


@pytest.mark.parametrize(
    ("body", "built_in", "tolerance_db"),
    [
        ("20 * math.log10(4 * math.pi * d * f / 299792458)", "free-space", 1e-9),
        ("CHANNELS['uav']['al-hourani-urban'](d, e, f)", "al-hourani-urban", 0.01),
    ],
)
def test_a_users_channel_gives_the_gains_of_the_built_in_one_that_it_equals(tmp_path, body, built_in, tolerance_db):
    ground_m, rise_m = np.random.default_rng(0).uniform(0, 1, (2, 200)) ** 3 * 1e4
    ground_m[:2] = rise_m[1:3] = 0
    arguments = np.full(200, UAV), ground_m, rise_m, np.zeros(200, bool)
    actual = load_user_channel(tmp_path, body).compute_gain_over_noise(*arguments)
    expected = create_links(f"uav.channel={built_in}").compute_gain_over_noise(*arguments)
    assert abs(10 * np.log10(actual / expected)).max() < tolerance_db


def test_a_users_channel_can_have_shadowing(tmp_path):
    mean, drawn = sample_gains(load_user_channel(tmp_path, "80, 100, 0.25, 2, 5"), UAV, 50.0, 100.0)
    assert 195 - 10 * np.log10(mean) == pytest.approx(95)
    assert np.var(10 * np.log10(drawn)) == pytest.approx(0.25 * 4 + 0.75 * 25 + 0.25 * 0.75 * 400, rel=0.03)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("d / e", r"ZeroDivisionError.*my_channel\.py:4"),
        ("None", "returned .*nan"),
        ("-80", "from 0 to 1,000 dB"),
        ("80, 90", "returned 2 values"),
    ],
)
def test_an_invalid_users_channel_is_refused_with_its_arguments(tmp_path, body, message):
    with pytest.raises(InputError, match=f"links.uav.channel: at distance_m = 1 and elevation_deg = 0: .*{message}"):
        load_user_channel(tmp_path, body)
