import json
import math

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.optimize import brentq

from motorcade.sim.core.exceptions import RunError
from motorcade.sim.network.network import Link

NOISE_W_HZ = 10 ** (-16.5 - 3)
NO_CEILING = "links.max_bits_per_hz=inf"
WEAK = ("vehicles.tx_w=1e-4", "sites.rsu.tx_w=2e-4")
"""Powers at which rates stay below the ceiling."""
FREE_V2V = ("links.v2v.channel=free-space", "links.v2v.shadowing_db=0")


def park(x, y=0.0, until_s=1000.0):
    return [(0, x, y), (until_s, x, y)]


def drive(x, speed_mps, until_s=100.0):
    return [(0, x, 0), (until_s, x + speed_mps * until_s, 0)]


def compute_friis_gain(distance_m, carrier_hz=2e9):
    return (299_792_458 / (4 * math.pi * distance_m * carrier_hz)) ** 2


def compute_rsu_rate(ground_m, power_w=1e-4, share_hz=1e7):
    return share_hz * math.log2(1 + power_w * compute_friis_gain(math.hypot(ground_m, 5)) / (NOISE_W_HZ * share_hz))


def drain(network):
    receptions = []
    while network.active_count:
        receptions += network.advance(math.inf)
    return receptions


def test_a_parked_vehicle_uploads_at_shannons_rate(create_network):
    network = create_network([park(100)], *WEAK)
    network.start_transfer(7, 1, [0], True, 5e7)
    [reception] = drain(network)
    duration_s = 5e7 / compute_rsu_rate(100)
    assert (reception.transfer, reception.child, reception.outcome, reception.bits) == (7, 0, "delivered", 5e7)
    assert reception.end_s == network.time_s == pytest.approx(duration_s, rel=1e-12)
    assert (reception.sender_j, reception.receiver_j) == pytest.approx((1e-4 * duration_s, 1.2 * duration_s))


def test_the_ceiling_limits_a_strong_link(create_network):
    network = create_network([park(10)])
    network.start_transfer(0, 1, [0], False, 7.4063e7)
    assert drain(network)[0].end_s == pytest.approx(1)


def test_a_drive_past_an_rsu_ends_where_the_integral_of_the_rate_reaches_the_size(create_network):
    expected_s = brentq(lambda end_s: quad(lambda t: compute_rsu_rate(20 * t - 140), 0, end_s)[0] - 5e8, 1, 14)
    errors_s = []
    for step_s in (0.1, 0.01):
        network = create_network([drive(-140, 20)], *WEAK, NO_CEILING, f"links.step_s={step_s}")
        network.start_transfer(0, 1, [0], True, 5e8)
        errors_s.append(abs(drain(network)[0].end_s - expected_s))
    assert expected_s > 7 and errors_s[0] < 2e-3 and errors_s[1] < 2e-5


def test_two_uploads_share_the_band_until_the_first_ends(create_network):
    network = create_network([park(50), park(140)], *WEAK)
    network.start_transfer(0, 2, [0], True, 1e7)
    network.start_transfer(1, 2, [1], True, 3e7)
    first_s = 1e7 / compute_rsu_rate(50, share_hz=5e6)
    second_s = first_s + (3e7 - first_s * compute_rsu_rate(140, share_hz=5e6)) / compute_rsu_rate(140)
    assert [reception.end_s for reception in drain(network)] == pytest.approx([first_s, second_s], rel=1e-12)


def test_two_downloads_divide_the_sites_power(create_network):
    network = create_network([park(100), park(-100)], *WEAK)
    for child in (0, 1):
        network.start_transfer(child, 2, [child], False, 1e7)
    duration_s = 1e7 / compute_rsu_rate(100, 1e-4, 5e6)
    for reception in drain(network):
        assert (reception.end_s, reception.sender_j) == pytest.approx((duration_s, 1e-4 * duration_s))


def test_a_transfer_starts_again_at_the_next_rsu_after_its_link_ends(create_network):
    network = create_network([drive(140, 20)], "sites.rsu.positions=[[0, 0], [250, 0]]")
    assert network.find_parents(0, 0.0) == [2, 1]
    assert network.compute_links([0, 0], [1, 2], 0.0) == [Link(0.5, "out-of-range", 0.5), Link(13, "out-of-range", 13)]
    network.start_transfer(0, 1, [0], True, 7.4063e7)
    [interrupted] = network.advance(math.inf)
    assert (interrupted.outcome, interrupted.end_s, interrupted.bits) == ("out-of-range", 0.5, pytest.approx(3.70315e7))
    assert network.find_parents(0, 0.5) == [2]
    assert network.advance(0.55) == []
    network.start_transfer(1, 2, [0], True, 7.4063e7)
    [delivered] = network.advance(math.inf)
    assert (delivered.outcome, delivered.end_s) == ("delivered", pytest.approx(1.55))


def test_a_broadcast_speeds_up_when_its_slowest_child_is_cut_off(create_network):
    network = create_network([park(20), park(149, until_s=0.25), park(400)], *WEAK, NO_CEILING)
    network.start_transfer(0, 3, [0, 1, 2], False, 4e7)
    unreachable, departed, delivered = drain(network)
    assert (unreachable.child, unreachable.outcome, unreachable.end_s, unreachable.bits) == (2, "out-of-range", 0, 0)
    early_bits = 0.25 * compute_rsu_rate(149, 2e-4)
    assert (departed.outcome, departed.end_s, departed.bits) == ("left", 0.25, pytest.approx(early_bits))
    assert (departed.is_last, departed.sender_j, departed.receiver_j) == (False, 0, pytest.approx(1.3 * 0.25))
    end_s = 0.25 + (4e7 - early_bits) / compute_rsu_rate(20, 2e-4)
    assert delivered.is_last and (delivered.end_s, delivered.sender_j) == pytest.approx((end_s, 2e-4 * end_s))


def test_shortest_first_serves_one_transfer_and_the_other_draws_no_power(create_network):
    network = create_network([park(10), park(20)], "links.allocation=shortest-first")
    network.start_transfer(0, 2, [0], True, 2 * 7.4063e7)
    network.start_transfer(1, 2, [1], True, 7.4063e7)
    rows = [
        (reception.transfer, reception.end_s, reception.sender_j, reception.receiver_j) for reception in drain(network)
    ]
    assert np.array(rows) == pytest.approx(np.array([(1, 1, 1.5, 1.2), (0, 3, 3, 2.4)]))


@pytest.mark.parametrize("rate_model", ["shannon", "mcs"])
def test_min_max_finishes_uploads_and_downloads_together(create_network, rate_model):
    network = create_network(
        [park(10), park(80), park(149)], *WEAK, "links.allocation=min-max", f"links.rate_model={rate_model}"
    )
    for transfer, (child, is_upload) in enumerate([(0, True), (1, False), (2, False), (2, True)]):
        network.start_transfer(transfer, 3, [child], is_upload, 1e7 * (1 + transfer))
    assert np.ptp([reception.end_s for reception in drain(network)]) < 1e-7


@pytest.mark.parametrize(("shared_band", "expected_s"), [("true", 2), ("false", 1)])
def test_a_clusters_members_share_its_band_unless_each_link_has_its_own(create_network, shared_band, expected_s):
    network = create_network([park(0), park(5), park(-5)], *FREE_V2V, f"links.v2v.shared_band={shared_band}")
    for member in (1, 2):
        network.start_transfer(member, 0, [member], True, 2 * 7.4063e7)
    for reception in drain(network):
        assert (reception.end_s, reception.sender_j) == pytest.approx((expected_s, 0.19953 * expected_s), rel=1e-4)


@pytest.mark.parametrize(
    ("signal_m", "interferer_m", "downlink_sinr", "uplink_sinr"),
    [(50, 200, 15.999282, 15.976339), (3000, 6000, 3.844681, 1.714583), (5400, 12600, 4.621154, 0.791549)],
)
def test_sinr_matches_the_interference_test_of_ns3(create_network, signal_m, interferer_m, downlink_sinr, uplink_sinr):
    geometry = (
        f"sites.rsu.positions=[[0, 0], [{interferer_m}, {signal_m}]]", "sites.rsu.radius_m=1e4", "sites.rsu.height_m=0",
        "sites.rsu.bandwidth_hz=4.5e6", "sites.rsu.tx_w=1", "vehicles.tx_w=0.01", "links.interference=true",
    )  # fmt: skip
    for is_upload, carrier_hz, noise_dbm_hz, expected in (
        (False, 2120e6, -165, downlink_sinr),
        (True, 1930e6, -169, uplink_sinr),
    ):
        radio = f"links.rsu.carrier_hz={carrier_hz}", f"links.rsu.noise_dbm_hz={noise_dbm_hz}"
        network = create_network([park(0, signal_m), park(interferer_m, 0)], *geometry, *radio)
        for child in (0, 1):
            network.start_transfer(child, 2 + child, [child], is_upload, 4.5e6)
        for reception in drain(network):
            assert 10 * math.log10((2 ** (1 / reception.end_s) - 1) / expected) == pytest.approx(0, abs=0.01)


def test_interference_ends_with_its_transfer_and_stays_on_its_channel(create_network):
    cells = ("sites.rsu.positions=[[0, 0], [250, 0]]", "links.interference=true", *WEAK)
    interference_w = 1e-4 * compute_friis_gain(math.hypot(150, 5))
    interfered_bps = compute_rsu_rate(50, 1e-4 / (1 + interference_w / (NOISE_W_HZ * 1e7)))
    for reuse, early_bps in ((1, interfered_bps), (2, compute_rsu_rate(50))):
        network = create_network([park(50), park(150, until_s=0.33)], *cells, f"links.reuse={reuse}")
        for child in (0, 1):
            network.start_transfer(child, 2 + child, [child], True, 1e8)
        assert drain(network)[1].end_s == pytest.approx(0.33 + (1e8 - 0.33 * early_bps) / compute_rsu_rate(50))


def test_each_rsu_has_its_own_wire_to_the_cloud(create_network):
    network = create_network(
        [park(0)], "sites.rsu.positions=[[0, 0], [9e4, 0]]", "sites.cloud.count=1", "links.backhaul.rate_bps=1e8"
    )
    assert network.find_parents(2, 0.0) == [3] and network.find_parents(0, 0.0) == [1]
    assert network.compute_links([2], [3], 0.0) == [Link(math.inf, "out-of-range", math.inf)]
    for transfer, child in enumerate([1, 1, 2]):
        network.start_transfer(transfer, 3, [child], True, 1e8)
    network.start_transfer(3, 3, [1, 2], False, 1e8)
    receptions = drain(network)
    assert [reception.transfer for reception in receptions] == [2, 3, 3, 0, 1]
    assert [reception.end_s for reception in receptions] == pytest.approx([1.01, 1.01, 1.01, 2.01, 2.01])
    assert not any(reception.sender_j or reception.receiver_j for reception in receptions)


def test_a_uav_reaches_the_cloud_by_radio_through_the_gateway(create_network):
    network = create_network(
        [park(0)],
        "sites.uav.count=1",
        "sites.uav.positions=[[600, 0]]",
        "sites.uav.height_m=800",
        "sites.cloud.count=1",
    )
    network.start_transfer(0, 3, [2], True, 1e9)
    air_s = 1e9 / (1e8 * math.log2(1 + 1.2 * compute_friis_gain(1000) / (NOISE_W_HZ * 1e8)))
    [reception] = drain(network)
    assert (reception.end_s, reception.sender_j) == pytest.approx((0.01 + air_s, 1.2 * air_s))


def test_a_uav_follows_its_waypoints_in_position_and_height(create_network, tmp_path):
    (tmp_path / "uav.csv").write_text("name,time,x,y,height\na,10,0,0,100\na,50,800,0,500\n")
    network = create_network(
        [park(0)], "sites.uav.count=1", f"sites.uav.file={tmp_path / 'uav.csv'}", "vehicles.tx_w=1e-3"
    )
    assert network.compute_links([0, 1], [2, 2], 0.0) == [Link(25, "out-of-range", math.inf)] * 2
    assert network.compute_links([0], [2], 20.0) == [Link(25, "out-of-range", 5)]
    assert (network.find_parents(1, 24.0), network.find_parents(1, 26.0)) == ([2], [])

    def compute_rate(time_s):
        flown_s = max(time_s - 10, 0)
        return 75e6 * math.log2(
            1 + 1e-3 * compute_friis_gain(math.hypot(20 * flown_s, 100 + 10 * flown_s)) / (NOISE_W_HZ * 75e6)
        )

    network.start_transfer(0, 2, [0], True, 1e12)
    assert drain(network)[0].bits == pytest.approx(quad(compute_rate, 0, 25, points=[10])[0], rel=1e-5)


def test_links_follow_the_true_path_and_predictions_the_present_velocity(create_network):
    turning = [(0, 0, 0), (10, 100, 0), (20, 100, 0), (30, 100, 300)]
    network = create_network([turning, park(100, until_s=21), [(5, 0, 0), (9, 0, 0)]])
    assert network.get_motion(0, 10.0) == (100, 0, 10, 0) and network.get_motion(0, 25.0) == (100, 150, 0, 30)
    assert [network.get_departure_s(vehicle) for vehicle in range(3)] == [30, 21, -math.inf]
    to_site, to_head, absent = network.compute_links([0, 0, 2], [3, 1, 3], 5.0)
    assert (to_site.end_s, to_site.sojourn_s) == pytest.approx((20 + math.sqrt(150**2 - 100**2) / 30, 10))
    assert (to_head, absent) == (Link(21, "left", 25), Link(5, "left", 0))
    assert network.find_parents(0, 5.0, heads=[0, 1, 2]) == [1, 3]


def test_shadowing_and_fading_are_those_that_planners_can_draw_for_the_epoch(create_network):
    network = create_network(
        [park(90), park(0, 60)], *WEAK, "links.rsu={channel='tr37885-urban', shadowing=true, fading='rician'}"
    )
    links, snapshot = network.world.links, network.world.mobility.get_snapshot(0.0)
    for epoch in (2, 3):
        network.begin_epoch(snapshot, epoch)
        start_s = network.time_s
        network.start_transfer(0, 0, [1], True, 1e6)
        network.start_transfer(1, 2, [1], True, 1e6)
        gain = links.compute_gain_over_noise([0], [60], [5], [False], [1 << 32], "vehicle", epoch)[0]
        expected_bps = [
            links.compute_v2v_rate_bps(snapshot, np.array([0]), np.array([1]), epoch)[0],
            1e7 * math.log2(1 + 1e-4 * gain / 1e7),
        ]
        rates_bps = {reception.transfer: 1e6 / (reception.end_s - start_s) for reception in drain(network)}
        assert [rates_bps[0], rates_bps[1]] == pytest.approx(expected_bps)


def test_a_new_epoch_continues_transfers_unless_an_endpoint_is_gone(create_network):
    network = create_network([park(10), park(20)])
    network.start_transfer(0, 2, [0, 1], False, 7.4063e7)
    snapshot = network.world.mobility.get_snapshot(0.45).filter_rows(np.array([True, False]))
    with pytest.raises(ValueError, match=r"advance to 0\.45 s first"):
        network.begin_epoch(snapshot, 2)
    network.advance(0.45)
    network.begin_epoch(snapshot, 2)
    assert [(reception.outcome, reception.end_s) for reception in drain(network)] == [
        ("left", 0.45),
        ("delivered", pytest.approx(1)),
    ]


def test_cancelling_returns_what_was_spent_and_frees_the_band(create_network):
    network = create_network([park(10), park(20), park(30)])
    network.start_transfer(0, 3, [0, 1], False, 1e9)
    network.start_transfer(1, 3, [2], True, 7.4063e7)
    network.advance(1.0)
    receptions = network.cancel_transfer(0, "timeout")
    assert [(reception.outcome, reception.is_last) for reception in receptions] == [
        ("timeout", False),
        ("timeout", True),
    ]
    assert (receptions[1].bits, receptions[1].sender_j) == pytest.approx((3.70315e7, 1.3))
    assert drain(network)[0].end_s == pytest.approx(1.5)


def test_a_users_allocation_sees_one_band_at_a_time(create_network):
    bands = []

    def serve_first_to_leave(band):
        bands.append(band)
        return band.bandwidth_hz * (band.sojourn_s == band.sojourn_s.min())

    paths = [drive(0, 1), drive(0, 10), drive(1000, 2)]
    network = create_network(paths, "sites.rsu.positions=[[0, 0], [1000, 0]]", allocation=serve_first_to_leave)
    for child, parent in enumerate([3, 3, 4]):
        network.start_transfer(child, parent, [child], True, 7.4063e7)
    assert {reception.child: reception.end_s for reception in drain(network)} == pytest.approx({0: 2, 1: 1, 2: 1})
    assert [band.sojourn_s.tolist() for band in bands[:2]] == [[150, 15], [75]]
    assert bands[0].compute_rates_bps([4e6, 0]) == pytest.approx([4e6 * 7.4063, 0])


@pytest.mark.parametrize(
    ("allocation", "message"),
    [
        (lambda band: [1e7, 1e7], r"sum to 2e\+07 Hz"),
        (lambda band: [0.5, 0.5], "not fractions"),
        (lambda band: [0, 0], "sum to 0 Hz"),
        (lambda band: [math.nan, 1e6], "share of nan Hz"),
        (lambda band: 1e6, "return 2 shares"),
        (lambda band: band.bits, "AttributeError"),
    ],
)
def test_an_invalid_allocation_stops_the_run_with_its_cause(create_network, allocation, message):
    network = create_network([park(0), park(0)], allocation=allocation)
    for child in (0, 1):
        network.start_transfer(child, 2, [child], True, 1e6)
    with pytest.raises(RunError, match=f"links.allocation at 0 s: .*{message}"):
        network.advance(1.0)


RSU_XY = np.array([[0.0, 0.0], [200.0, 0.0]])


def create_random_case(seed):
    """Return 6 vehicles' paths, and transfers as (start, RSU, children, is_upload, bits)."""
    rng = np.random.default_rng(seed)
    paths = [
        np.column_stack([np.cumsum([0, *rng.uniform(0.3, 1.2, 4)]), rng.uniform((20, -40), (180, 40)) + rng.normal(0, 20, (5, 2)).cumsum(axis=0)])
        for _ in range(6)
    ]  # fmt: skip
    transfers = []
    for start_s in np.sort(rng.integers(0, 1500, 8)) / 1000:
        is_upload = bool(rng.integers(2))
        children = rng.permutation(6)[: 1 if is_upload else rng.integers(1, 4)].tolist()
        transfers.append((start_s, int(rng.integers(2)), children, is_upload, rng.uniform(1e6, 2e7)))
    return paths, transfers


def run_transfers(network, transfers, stops_s=(), restart=None):
    """Start `transfers` on time, and also stop the clock at `stops_s`, where `restart` can replace the network."""
    receptions = []
    events = sorted(
        [(transfer[0], index) for index, transfer in enumerate(transfers)] + [(stop_s, -1) for stop_s in stops_s]
    )
    for time_s, index in events:
        while ended := network.advance(time_s):
            receptions += ended
        if index >= 0:
            network.start_transfer(index, 6 + transfers[index][1], *transfers[index][2:])
        elif restart:
            network = restart(network)
    return receptions + drain(network)


def integrate_in_fine_steps(paths, transfers, has_interference, step_s=1e-3):
    """Return {(transfer, child): (outcome, end, bits)} under equal shares, with no code of the simulator."""
    results, sent_bits = {}, np.zeros(len(transfers))
    times_s = (np.arange(5000) + 0.5) * step_s
    xy = np.array([[np.interp(times_s, path[:, 0], path[:, axis]) for axis in (1, 2)] for path in paths]).transpose(
        2, 0, 1
    )
    for time_s, vehicle_xy in zip(times_s, xy.tolist(), strict=True):
        position = [(*point, 0) for point in vehicle_xy] + [(*point, 5) for point in RSU_XY]
        active = {}
        for index, (start_s, rsu, children, is_upload, _) in enumerate(transfers):
            for child in children:
                if time_s < start_s or (index, child) in results:
                    continue
                has_left = time_s > paths[child][-1, 0]
                if has_left or math.dist(vehicle_xy[child], RSU_XY[rsu]) > 150:
                    results[index, child] = ("left" if has_left else "out-of-range", time_s, sent_bits[index])
                else:
                    active.setdefault(index, (rsu, child if is_upload else 6 + rsu, []))[2].append(child)
        cells = [(rsu, sender) for rsu, sender, _ in active.values()]
        power_w = {cell: (1e-4 if cell[1] < 6 else 2e-4) / cells.count(cell) for cell in cells}
        for index, (rsu, sender, children) in active.items():
            share_hz, sinr = 1e7 / [cell[0] for cell in cells].count(rsu), []
            for receiver in children if sender >= 6 else [6 + rsu]:
                received_w = {
                    cell: power_w[cell] * compute_friis_gain(max(math.dist(position[cell[1]], position[receiver]), 1)) for cell in cells
                }  # fmt: skip
                interference_w = sum(received_w[cell] for cell in cells if cell[0] != rsu and cell[1] != receiver)
                sinr.append(
                    received_w[rsu, sender] / (share_hz * (NOISE_W_HZ + has_interference * interference_w / 1e7))
                )
            sent_bits[index] += step_s * share_hz * min(math.log2(1 + min(sinr)), 7.4063)
            if sent_bits[index] >= transfers[index][4]:
                results |= {(index, child): ("delivered", time_s, transfers[index][4]) for child in children}
    return results


@pytest.mark.parametrize("seed", range(6))
def test_random_transfers_match_a_fine_step_integration(create_network, seed):
    paths, transfers = create_random_case(seed)
    overrides = f"sites.rsu.positions={RSU_XY.tolist()}", f"links.interference={seed % 2 == 1}", "links.step_s=0.02"
    receptions = run_transfers(create_network(paths, *WEAK, *overrides), transfers)
    expected = integrate_in_fine_steps(paths, transfers, seed % 2)
    assert len(receptions) == len(expected)
    for reception in receptions:
        outcome, end_s, bits = expected[reception.transfer, reception.child]
        assert (reception.outcome, reception.end_s) == (outcome, pytest.approx(end_s, abs=0.006))
        assert reception.bits == pytest.approx(bits, abs=1e5)


@pytest.mark.parametrize("allocation", ["equal", "min-max", "shortest-first"])
@pytest.mark.parametrize("seed", range(2))
def test_stopping_saving_and_loading_change_no_bit(create_network, allocation, seed):
    paths, transfers = create_random_case(seed)
    overrides = (
        *WEAK, f"sites.rsu.positions={RSU_XY.tolist()}", f"links.interference={seed == 1}",
        f"links.allocation={allocation}", "links.rsu.fading=rician",
    )  # fmt: skip

    def restart(network):
        state = json.loads(json.dumps(network.save(), default=np.ndarray.tolist))
        restarted = create_network(paths, *overrides)
        restarted.load(state)
        return restarted

    expected = run_transfers(create_network(paths, *overrides), transfers)
    stops_s = [*np.random.default_rng(seed).uniform(0, 3, 5), 1.0, transfers[3][0]]
    assert run_transfers(create_network(paths, *overrides), transfers, stops_s, restart) == expected
