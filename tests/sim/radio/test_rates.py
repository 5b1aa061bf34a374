import math

import numpy as np
import pytest

from motorcade.sim.radio.mcs import MCS_BITS_PER_HZ, MCS_MIN_SINR
from motorcade.sim.radio.rates import RateModel, compute_rate_bps

SHANNON, MCS = RateModel(math.inf, False), RateModel(math.inf, True)


def test_the_rate_is_shannons_up_to_the_ceiling():
    rates_bps = compute_rate_bps(
        np.array([0, 1e6, 1e6, 1e6]), np.array([1e6, 0, 15e6, 1023e6]), RateModel(7.4063, False)
    )
    assert rates_bps == pytest.approx([0, 0, 4e6, 7.4063e6])


@pytest.mark.parametrize(
    ("sinr_db", "bits_per_hz"), [(-0.6, 0.6016), (4.4, 1.4766), (12.3, 3.3223), (18.7, 5.3320), (40, 7.4063)]
)
def test_mcs_has_the_spectral_efficiencies_that_ts_38214_lists(sinr_db, bits_per_hz):
    assert compute_rate_bps(1.0, 10 ** (sinr_db / 10), MCS) == pytest.approx(bits_per_hz, abs=1e-4)


def test_every_mcs_threshold_is_within_a_few_db_above_shannons_bound():
    gap_db = 10 * np.log10(MCS_MIN_SINR / (2**MCS_BITS_PER_HZ - 1))
    assert gap_db.min() > 1 and gap_db.max() < 3.5
    assert (np.diff(MCS_MIN_SINR) > 0).all() and (np.diff(MCS_BITS_PER_HZ) > 0).all()


def test_below_the_lowest_threshold_mcs_uses_a_part_of_the_share():
    assert compute_rate_bps(1e6, 0.25e6 * MCS_MIN_SINR[0], MCS) == pytest.approx(0.25e6 * 2 * 308 / 1024)


@pytest.mark.parametrize("rate_model", [SHANNON, MCS, RateModel(3.0, True)])
def test_a_larger_share_never_lowers_the_rate(rate_model):
    shares_hz = np.geomspace(1e2, 1e9, 5000)
    rates_bps = compute_rate_bps(shares_hz, 1e7, rate_model)
    assert (np.diff(rates_bps) > -1e-6).all()
    assert (rates_bps <= np.minimum(compute_rate_bps(shares_hz, 1e7, SHANNON), shares_hz * rate_model[0])).all()
