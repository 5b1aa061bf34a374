"""Detecting whether coordinates are degrees, and projecting degrees to metres."""

import numpy as np

from ...core.arrays import Floats, Ints
from ...core.exceptions import InputError

MAX_DEGREES_PER_S = 0.003
"""330 m/s on the ground."""
MIN_SPEED_MPS = 0.03
MAX_SPAN_DEGREES = 20


def detect_degrees(time_s: Floats, xy: Floats, first: Ints, requested_units: str, declared_units: str | None) -> bool:
    """Return whether `xy`, shape [samples, 2], is in degrees. `first` indexes each vehicle's first sample.

    `requested_units` decides unless it is "auto". Then the speeds take precedence over `declared_units`, because SUMO
    writes metres under `--fcd-output.geo` when its network has no projection.
    """
    if requested_units != "auto":
        return requested_units == "degrees"
    if max(xy.max(), -xy.min()) > 360:
        return False
    extent = np.hypot(*(np.maximum.reduceat(xy, first) - np.minimum.reduceat(xy, first)).T)
    last = np.append(first[1:], len(xy)) - 1
    if len(moving := np.flatnonzero(extent > 0)):
        speed = np.median(extent[moving] / (time_s[last] - time_s[first])[moving])
        if speed > MIN_SPEED_MPS or np.median(extent[moving]) > MAX_SPAN_DEGREES:
            return False
        if speed < MAX_DEGREES_PER_S and (xy != xy.round(2)).any():  # not just a few centimetres
            return True
    if declared_units is None:
        raise InputError('cannot tell whether x and y are metres or degrees; set mobility.units to "metres" '
                         'or "degrees"')  # fmt: skip
    return declared_units == "degrees"


def find_utm_zone(lon_lat: Floats) -> int:
    """Return the EPSG code of the UTM zone at the center of `lon_lat`. SUMO's networks use the same projection."""
    _validate_degrees(lon_lat)
    lon, lat = lon_lat.T
    lon_offset = (lon - lon[0] + 180) % 360 - 180  # a city may lie across the date line
    if max(np.ptp(lon_offset), np.ptp(lat)) > MAX_SPAN_DEGREES:
        raise InputError(f"positions lie more than the limit of {MAX_SPAN_DEGREES} degrees apart; remove "
                         "stray ones, such as 0, 0")  # fmt: skip
    center_lon = lon[0] + (lon_offset.min() + lon_offset.max()) / 2
    return (32601 if lat.mean() >= 0 else 32701) + int((center_lon + 180) % 360 // 6)


def project_to_utm(lon_lat: Floats, zone: int) -> None:
    """Project `lon_lat`, shape [points, 2], to metres in place. `zone` is an EPSG code."""
    from pyproj import Proj

    _validate_degrees(lon_lat)
    utm = Proj(f"EPSG:{zone}")
    for chunk in np.array_split(lon_lat, len(lon_lat) // 65536 + 1):
        chunk[:, 0], chunk[:, 1] = utm(chunk[:, 0], chunk[:, 1])


def _validate_degrees(lon_lat: Floats) -> None:
    for lon, lat in lon_lat[(np.abs(lon_lat[:, 0]) > 360) | (np.abs(lon_lat[:, 1]) > 90)][:1]:
        raise InputError(f"x = {lon:.10g}, y = {lat:.10g} is not a longitude and a latitude, in that order")
