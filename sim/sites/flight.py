"""The propulsion energy of a rotary-wing UAV (Zeng, Xu and Zhang, 2019, eq. 12, with their example's values)."""

import numpy as np

from ..core.arrays import Floats
from .table import UAV, Sites

BLADE_PROFILE_W = 79.86
INDUCED_W = 88.63
TIP_SPEED_MPS = 120.0
HOVER_INDUCED_MPS = 4.03
FUSELAGE_DRAG_RATIO = 0.6
AIR_DENSITY_KG_M3 = 1.225
ROTOR_SOLIDITY = 0.05
ROTOR_DISC_M2 = 0.503


def compute_flight_power_w(speed_mps: Floats) -> Floats:
    """Return the power of level flight at the horizontal speed `speed_mps`."""
    blade_profile_w = BLADE_PROFILE_W * (1 + 3 * (speed_mps / TIP_SPEED_MPS) ** 2)
    ratio = (speed_mps / HOVER_INDUCED_MPS) ** 2 / 2
    induced_w = INDUCED_W / np.sqrt(np.hypot(1, ratio) + ratio)
    parasite_w = FUSELAGE_DRAG_RATIO * AIR_DENSITY_KG_M3 * ROTOR_SOLIDITY * ROTOR_DISC_M2 * speed_mps**3 / 2
    return blade_profile_w + induced_w + parasite_w


def compute_flight_energy_j(sites: Sites, start_s: float, end_s: float) -> float:
    """Return the total from `start_s` to `end_s` of the UAVs that have waypoints. They hover outside their times."""
    energy_j = 0.0
    for site_id in sorted(sites.paths.keys() & set(sites.ids[sites.tier == UAV].tolist())):
        waypoints = sites.paths[site_id]
        speed_mps = np.linalg.norm(np.diff(waypoints[:, 1:3], axis=0), axis=1) / np.diff(waypoints[:, 0])
        durations_s = np.diff(np.clip(waypoints[:, 0], start_s, end_s), prepend=start_s, append=end_s)
        energy_j += float(durations_s @ compute_flight_power_w(np.pad(speed_mps, 1)))
    return energy_j
