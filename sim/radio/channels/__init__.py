"""The path loss models by name, for each kind of link. Kernels select a built-in model by its number."""

from typing import NamedTuple, Protocol

from numba.extending import register_jitable

from . import al_hourani, tr37885, tr38811
from .loss import PathLoss, compute_fdto_loss, compute_free_space_loss

FREE_SPACE, FDTO, TR37885_HIGHWAY, TR37885_URBAN, TR37885_NLOS, AL_HOURANI, TR38811, TABULATED = range(8)


class Channel(Protocol):
    def __call__(self, distance_m: float, elevation_deg: float, carrier_hz: float, /) -> PathLoss | float:
        """Return the path loss at the straight-line `distance_m`: a number in dB, or the fields of `PathLoss`."""


class BuiltInChannel(NamedTuple):
    model: int
    area: int = 0
    """An index into the model's `AREAS`."""

    def __call__(self, distance_m: float, elevation_deg: float, carrier_hz: float, /) -> PathLoss:
        return compute_path_loss(self.model, self.area, distance_m, elevation_deg, carrier_hz)


GROUND = {
    "free-space": BuiltInChannel(FREE_SPACE),
    "fdto": BuiltInChannel(FDTO),
    "tr37885-highway": BuiltInChannel(TR37885_HIGHWAY),
    "tr37885-urban": BuiltInChannel(TR37885_URBAN),
    "tr37885-nlos": BuiltInChannel(TR37885_NLOS),
}
CHANNELS = {
    "v2v": GROUND,
    "rsu": GROUND,
    "uav": {"free-space": BuiltInChannel(FREE_SPACE)}
    | {f"al-hourani-{area}": BuiltInChannel(AL_HOURANI, index) for index, area in enumerate(al_hourani.AREAS)},
    "hap": {"free-space": BuiltInChannel(FREE_SPACE)}
    | {f"tr38811-{area}": BuiltInChannel(TR38811, index) for index, area in enumerate(tr38811.AREAS)},
}


@register_jitable
def compute_path_loss(model: int, area: int, distance_m: float, elevation_deg: float, carrier_hz: float) -> PathLoss:
    """Return the path loss of `BuiltInChannel(model, area)`."""
    if model == FDTO:
        return compute_fdto_loss(distance_m)
    if model == TR37885_HIGHWAY:
        return tr37885.compute_highway_loss(distance_m, carrier_hz)
    if model == TR37885_URBAN:
        return tr37885.compute_urban_loss(distance_m, carrier_hz)
    if model == TR37885_NLOS:
        return tr37885.compute_nlos_loss(distance_m, carrier_hz)
    if model == AL_HOURANI:
        return al_hourani.compute_path_loss(area, distance_m, elevation_deg, carrier_hz)
    if model == TR38811:
        return tr38811.compute_path_loss(area, distance_m, elevation_deg, carrier_hz)
    return compute_free_space_loss(distance_m, carrier_hz)
