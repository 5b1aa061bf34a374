"""The power gain of a link: path loss, shadowing and block fading."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Bools, Floats, Ints
from ..core.jit import compile_kernel
from ..core.kernel_rng import hash_to_uniform
from ..core.rng import SeedKey, derive_seed
from .channels import TABULATED, compute_path_loss
from .channels.tabulated import interpolate_path_loss

RADIO = np.dtype(
    [
        ("model", "i8"),  # the fields of a `BuiltInChannel`, or `TABULATED` and an index in `Radios.tables`
        ("area", "i8"),
        ("carrier_hz", "f8"),
        ("noise_w_hz", "f8"),
        ("has_shadowing", "?"),
        ("shadowing_db", "f8"),  # NaN for the channel's own standard deviations
        ("has_fading", "?"),
        ("rician_k", "f8"),
    ],
    align=True,
)
"""One kind of link."""
Seeds = NDArray[np.uint64]
Draws = tuple[float, float, float]
"""A link's random state: a uniform number for line of sight, a standard normal for shadowing, and a fading gain."""
MEAN_DRAWS = (math.nan, 0.0, 1.0)
MIN_DISTANCE_M = 1.0


class Radios(NamedTuple):
    kinds: np.ndarray
    """A `RADIO` for each kind of link."""
    tables: Floats
    """The users' channels, each in `TABLE_SHAPE`."""


def derive_link_seeds(seed: int, *key: SeedKey) -> Seeds:
    """Return the seeds of `sample_draws` for the period that `key` names."""
    labels: list[tuple[SeedKey, ...]] = [("sight",), ("shadowing",), ("fading", 0), ("fading", 1)]
    return np.array([derive_seed(seed, *label, *key) for label in labels], np.uint64)


@compile_kernel()
def _invert_normal_cdf(probability: float) -> float:
    """Solve by Newton's method on the logarithm of the lower tail, which converges monotonically."""
    tail = min(probability, 1 - probability)
    x = -math.sqrt(-2 * math.log(tail))
    step = 1.0
    while step > 1e-9:
        cdf = math.erfc(-x / math.sqrt(2)) / 2
        step = math.log(tail / cdf) * cdf * math.sqrt(2 * math.pi) * math.exp(x * x / 2)
        x += step
    return x if probability < 0.5 else -x


@compile_kernel()
def sample_draws(radio: np.void, link_id: int, seeds: Seeds) -> Draws:
    """Return the random state of the link `link_id`, whose kind is `radio`, in the period of `seeds`."""
    los_draw, shadowing_draw, fading_gain = MEAN_DRAWS
    if radio["has_shadowing"]:
        los_draw = hash_to_uniform(link_id, seeds[0])
        shadowing_draw = _invert_normal_cdf(hash_to_uniform(link_id, seeds[1]))
    if radio["has_fading"]:
        # A direct path of power k plus a complex normal one of power 1, scaled to a mean power of 1.
        k, scattered = radio["rician_k"], -math.log(hash_to_uniform(link_id, seeds[2]))
        phase = 2 * math.pi * hash_to_uniform(link_id, seeds[3])
        fading_gain = (k + scattered + 2 * math.sqrt(k * scattered) * math.cos(phase)) / (k + 1)
    return los_draw, shadowing_draw, fading_gain


@compile_kernel()
def compute_gain(radios: Radios, kind: int, ground_m: float, rise_m: float, is_airborne: bool, draws: Draws) -> float:
    """Return received over sent power. A link whose lower end `is_airborne` always has line of sight."""
    radio = radios.kinds[kind]
    distance_m = max(math.sqrt(ground_m**2 + rise_m**2), MIN_DISTANCE_M)
    elevation_deg = math.degrees(math.atan2(abs(rise_m), ground_m))
    if radio["model"] == TABULATED:
        loss = interpolate_path_loss(radios.tables[radio["area"]], distance_m, elevation_deg)
    else:
        loss = compute_path_loss(radio["model"], radio["area"], distance_m, elevation_deg, radio["carrier_hz"])
    los_probability = 1.0 if is_airborne else loss.los_probability
    los_draw, shadowing_draw, fading_gain = draws
    if math.isnan(los_draw):
        loss_db = los_probability * loss.los_db + (1 - los_probability) * loss.nlos_db
    else:
        is_los = los_draw < los_probability
        std_db = radio["shadowing_db"]
        if math.isnan(std_db):
            std_db = loss.los_std_db if is_los else loss.nlos_std_db
        loss_db = (loss.los_db if is_los else loss.nlos_db) + std_db * shadowing_draw
    return fading_gain * 10 ** (-loss_db / 10)


@compile_kernel()
def compute_gains_over_noise(
    radios: Radios, kind: Ints, ground_m: Floats, rise_m: Floats, is_airborne: Bools, link_ids: Ints, seeds: Seeds
) -> Floats:
    """Return each link's gain over its noise density, in Hz/W. With no `link_ids`, return the means."""
    ratios = np.empty(len(kind))
    for i in range(len(kind)):
        radio = radios.kinds[kind[i]]
        draws = sample_draws(radio, link_ids[i], seeds) if len(link_ids) else MEAN_DRAWS
        ratios[i] = compute_gain(radios, kind[i], ground_m[i], rise_m[i], is_airborne[i], draws) / radio["noise_w_hz"]
    return ratios
