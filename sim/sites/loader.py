"""Sites that the user lists, in the scenario or in a table."""

import numpy as np

from ..core.arrays import Floats
from ..core.exceptions import InputError
from ..mobility.grid import Grid
from ..mobility.road import Road
from ..mobility.traces import Trace
from ..mobility.traces.projection import project_to_utm
from .table import SiteList, SiteSettings


def load_listed_sites(site: SiteSettings, name: str, mobility: Road | Grid | Trace) -> SiteList:
    """Return the `positions` or `file` of the tier `name`, in the meters of `mobility`."""
    utm_zone = mobility.utm_zone if isinstance(mobility, Trace) else None
    try:
        if site.file and site.positions is not None:
            raise InputError("give positions or file, not both")
        sites = (
            _read_site_file(site.file, name, utm_zone)
            if site.file
            else SiteList(np.reshape(site.positions or [], (-1, 2)))
        )
        xy = sites.xy
        if site.count not in (None, len(xy)):
            raise InputError(f"count is {site.count}, but {len(xy)} are listed")
        if utm_zone:
            for points in (xy, *(path[:, 1:3] for path in sites.paths.values())):
                project_to_utm(points, utm_zone)
        for path in sites.paths.values():
            if path[-1, 0] < mobility.start_s or path[0, 0] > mobility.end_s:
                raise InputError(f"a site's waypoints, from {path[0, 0]:.15g} to {path[-1, 0]:.15g} s, are outside "
                                 f"the traffic, {mobility.start_s:.15g} to {mobility.end_s:.15g} s")  # fmt: skip
        if len(xy) and isinstance(mobility, Trace):
            _validate_coordinates(
                np.vstack([xy, *(path[:, 1:3] for path in sites.paths.values())]), site.radius_m, mobility
            )
    except InputError as error:
        raise InputError(f"sites.{name}: {error}") from None
    return sites


def _validate_coordinates(xy: Floats, radius_m: float | None, trace: Trace) -> None:
    """Raise an `InputError` if `xy` seems to use another coordinate system than `trace`."""
    distance_m = np.linalg.norm(xy - np.clip(xy, *trace.bounds), axis=1).min()
    may_be_degrees = np.abs(xy).max() <= 180 and not np.allclose(xy, xy.round(2), rtol=0, atol=1e-9)
    if may_be_degrees and np.ptp(xy, axis=0).max() < 1 and (len(xy) > 1 or distance_m > 0):
        raise InputError("the sites look like degrees, but the trace is in metres")
    if distance_m > (radius_m or 50_000) + 1000:
        units = "longitude and latitude" if trace.utm_zone else "metres"
        raise InputError(f"the nearest site is {distance_m / 1000:,.1f} km from any traffic; give x and y in the "
                         f"trace's own coordinates, which are {units}")  # fmt: skip


def _read_site_file(path: str, name: str, utm_zone: int | None) -> SiteList:
    from ..core.table_reader import open_input_file, read_head
    from .shapes import read_site_shapes
    from .table_files import read_site_table

    with open_input_file(path) as file:
        read_sites = read_site_shapes if read_head(file).startswith(b"<") else read_site_table
        return read_sites(file, name, degrees=bool(utm_zone))
