import math

import numpy as np
import pytest

from motorcade.sim.radio.allocation import ALLOCATIONS, Band, run_built_in_allocation
from motorcade.sim.radio.interference import assign_channels
from motorcade.sim.radio.rates import RateModel


def create_band(signal_hz, bits, sender=None, uses_mcs=False):
    sender = np.arange(len(bits)) if sender is None else sender
    columns = np.array(bits, float), np.array(signal_hz, float), np.full(len(bits), math.inf), sender
    return Band(0.0, 1e7, *columns, RateModel(math.inf, uses_mcs))


def compute_durations_s(band, name):
    return band.remaining_bits / band.compute_rates_bps(ALLOCATIONS[name](band))


def test_min_max_and_equal_shares_match_the_worked_example():
    band = create_band([1e7, 1e8, 1e9], [8e6] * 3)
    assert ALLOCATIONS["min-max"](band) == pytest.approx([7.573e6, 1.516e6, 0.910e6], abs=1e3)
    assert compute_durations_s(band, "min-max") == pytest.approx([0.8699] * 3, abs=5e-5)
    assert compute_durations_s(band, "equal").max() == pytest.approx(1.2)


@pytest.mark.parametrize("uses_mcs", [False, True])
def test_no_random_allocation_finishes_before_min_max(uses_mcs):
    rng = np.random.default_rng(0)
    for sender in ([0, 1, 2], [0, 0, 2], [0, 0, 0]) * 10:
        band = create_band(10 ** rng.uniform(5, 10, 3), 10 ** rng.uniform(5, 8, 3), np.array(sender), uses_mcs)
        assert ALLOCATIONS["min-max"](band).sum() == pytest.approx(1e7)
        random_s = [
            (band.remaining_bits / band.compute_rates_bps(1e7 * shares)).max() for shares in rng.dirichlet([1] * 3, 100)
        ]
        assert compute_durations_s(band, "min-max").max() <= min(random_s) * (1 + 1e-4)


def test_shortest_first_ranks_by_time_and_not_by_size():
    assert ALLOCATIONS["shortest-first"](create_band([1e7, 15e7], [1e6, 3e6])).tolist() == [0, 1e7]


def test_kernels_dispatch_to_the_registered_functions():
    band = create_band([1e7, 1e8], [1e6, 2e6])
    for index, allocation in enumerate(ALLOCATIONS.values()):
        assert np.array_equal(run_built_in_allocation(index, band), allocation(band))


@pytest.mark.parametrize("channel_count", [2, 3])
def test_cells_along_a_road_reuse_a_channel_at_the_greatest_distance(channel_count):
    order = np.random.default_rng(0).permutation(12)
    channels = assign_channels(np.column_stack([250.0 * order, np.zeros(12)]), channel_count)[np.argsort(order)]
    assert all(len(set(channels[start : start + channel_count])) == channel_count for start in range(10))


def test_two_channels_color_a_square_lattice_as_a_checkerboard():
    xy = np.indices((4, 5)).reshape(2, -1).T
    assert assign_channels(100.0 * xy, 2).tolist() == (xy.sum(axis=1) % 2).tolist()
