"""The best plan for parked vehicles on the air-ground network, by trying all. It shares no formula with the source."""

from itertools import product

import numba
import numpy as np


@numba.njit
def share_band(start_s, signal_hz, power_w, band_hz, bits):
    """Return the last completion time and the energy of uploads that share a band equally while they overlap."""
    remaining_bits, time_s, energy_j = np.full(len(start_s), bits), 0.0, 0.0
    rate_bps = np.zeros(len(start_s))
    while remaining_bits.max() > 1e-6:
        active_count, next_s = 0, np.inf
        for i in range(len(start_s)):
            active_count += remaining_bits[i] > 1e-6 and start_s[i] <= time_s
        for i in range(len(start_s)):
            rate_bps[i] = 0.0
            if start_s[i] > time_s:
                next_s = min(next_s, start_s[i])
            elif remaining_bits[i] > 1e-6:
                rate_bps[i] = band_hz / active_count * np.log2(1 + signal_hz[i] * active_count / band_hz)
                next_s = min(next_s, time_s + remaining_bits[i] / rate_bps[i])
        for i in range(len(start_s)):
            remaining_bits[i] -= rate_bps[i] * (next_s - time_s)
            energy_j += (rate_bps[i] > 0) * power_w[i] * (next_s - time_s)
        time_s = next_s
    return time_s, energy_j


@numba.njit
def search_uploads(vehicle_plans, site_plans, signal_hz, tx_w, rx_w, band_hz, flops, cap, bits):
    """Return the lowest cost from the end of training. Nodes are the vehicles and then the sites, the HAP last."""
    vehicle_count, hap = vehicle_plans.shape[1], len(cap) - 1
    parent, ready_s = np.empty(vehicle_count + hap, np.int64), np.zeros(vehicle_count + hap + 1)
    child_count, best = np.zeros(hap + 1, np.int64), np.inf
    for vehicle_plan in vehicle_plans:
        parent[:vehicle_count] = vehicle_plan
        for site_plan in site_plans:
            child_count[:] = 0
            for site in vehicle_plan:
                child_count[site] += 1
            is_candidate = True
            for site in range(hap):
                parent[vehicle_count + site] = site_plan[site] if child_count[site] else -1
                child_count[site_plan[site]] += child_count[site] > 0
                # The parent of an idle site changes nothing, so one is enough.
                is_candidate &= child_count[site] <= cap[site] and (child_count[site] > 0 or site_plan[site] == hap)
            if not is_candidate or child_count[hap] > cap[hap]:
                continue
            energy_j = 0.0
            for site in range(hap + 1):
                if child_count[site]:
                    child = np.flatnonzero(parent == site)
                    uploads = ready_s[child], signal_hz[child, site], tx_w[child] + rx_w[site]
                    end_s, radio_j = share_band(*uploads, band_hz[site], bits)
                    aggregation_s = (len(child) * 1.1e5 + 1e4) / flops[site]
                    ready_s[vehicle_count + site] = end_s + aggregation_s
                    energy_j += radio_j + 1.1 * aggregation_s
            best = min(best, 0.5 * ready_s[-1] + 0.5 * energy_j / vehicle_count)
    return best


def find_lowest_cost(problem):
    """Return the round cost of the best plan that delivers every update."""
    sites, senders, bits = problem.sites, problem.senders, float(problem.bits)
    vehicle_count = len(senders.ids)
    xyz = np.vstack([np.pad(senders.xy, ((0, 0), (0, 1))), sites.xyz[:-1]])
    tier = np.append(np.full(vehicle_count, -1), sites.tier[:-1])
    tx_w = np.append(np.full(vehicle_count, 1.5), sites.tx_w[:-1])
    offset_m = xyz[:, None] - sites.xyz
    is_link = (np.hypot(offset_m[..., 0], offset_m[..., 1]) <= sites.radius_m) & (sites.tier > tier[:, None])
    distance_m = np.where(is_link, np.linalg.norm(offset_m, axis=2), np.inf)
    gain_over_noise = (299792458 / (4 * np.pi * 2e9 * distance_m)) ** 2 / 1e-20
    choices = [np.flatnonzero(row) for row in is_link]
    plans = (np.array(list(product(*rows))) for rows in (choices[:vehicle_count], choices[vehicle_count:]))
    site_columns = sites.rx_w, sites.bandwidth_hz, sites.flops, sites.cap
    upload_cost = search_uploads(*plans, tx_w[:, None] * gain_over_noise, tx_w, *site_columns, bits)
    download_s = bits / (250e6 * np.log2(1 + 1.1 * gain_over_noise[:vehicle_count, -1].min() / 250e6))
    energy_j = senders.spent_j.sum() + (1.1 + vehicle_count * 1.3) * download_s
    return upload_cost + 0.5 * (download_s + senders.ready_s[0]) + 0.5 * energy_j / vehicle_count
