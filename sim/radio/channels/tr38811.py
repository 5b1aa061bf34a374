"""Ground to a high-altitude platform (3GPP TR 38.811), with the figures as ns-3's source states them.

The platform is below the ionosphere, so the standard's ionospheric scintillation does not apply.
"""

import json
import math
from pathlib import Path

import numpy as np
from numba.extending import register_jitable

from .loss import PathLoss

AREAS = ("rural", "urban", "dense-urban")
GAS_AT_ZENITH_DB = 0.25  # at 20 and 30 GHz

_TABLES = json.loads(Path(__file__).with_suffix(".json").read_bytes())
TROPOSPHERIC_SCINTILLATION_DB = np.array(_TABLES["scintillation_db"])
LOS_PROBABILITY = np.array([_TABLES[area]["los_probability"] for area in AREAS])
CLUTTER_DB, LOS_STD_DB, NLOS_STD_DB = (
    np.array([[_TABLES[area][f"{band}_{column}_db"] for band in ("s", "ka")] for area in AREAS])
    for column in ("clutter", "los_std", "nlos_std")
)


@register_jitable
def compute_path_loss(area: int, distance_m: float, elevation_deg: float, carrier_hz: float) -> PathLoss:
    """Use the S band's tables below 6 GHz and the Ka band's from there, at the nearest tabulated elevation."""
    carrier_ghz = carrier_hz / 1e9
    row = min(max(round(elevation_deg / 10), 1), 9) - 1
    index = (area, int(carrier_ghz >= 6), row)
    los_db = 32.45 + 20 * math.log10(carrier_ghz) + 20 * math.log10(distance_m)
    if carrier_ghz >= 6:
        los_db += TROPOSPHERIC_SCINTILLATION_DB[row]
    if carrier_ghz >= 10:
        los_db += GAS_AT_ZENITH_DB / math.sin(math.radians(max(elevation_deg, 10.0)))
    nlos_db = los_db + CLUTTER_DB[index]
    return PathLoss(los_db, nlos_db, LOS_PROBABILITY[area, row], LOS_STD_DB[index], NLOS_STD_DB[index])
