"""Site positions: as listed, evenly along the road, or where the traffic of a grid or trace is."""

import math

import numpy as np
from scipy.spatial import KDTree

from ..core.arrays import Floats
from ..core.exceptions import InputError
from ..core.rng import create_rng
from ..mobility.grid import Grid
from ..mobility.road import Road
from ..mobility.traces import Trace
from .loader import load_listed_sites
from .table import HAP, MAX_SITES, RSU, SITE_TIERS, UAV, SiteList, Sites, SiteSettings, SitesSettings

ROAD_SPACING_M = {RSU: 250, UAV: 1000}
ROADSIDE_M = 10.0
DEFAULT_COVERAGE = 0.99
"""The fraction of a grid's or trace's traffic that RSUs cover unless their count or coverage is set."""
MIN_ROOT_RADIUS_M = 1200.0
CELLS_PER_RADIUS = 8
JUNCTION_WEIGHT = 2
"""How strongly a grid's junctions are preferred, since they have line of sight along both streets."""


def place_sites(settings: SitesSettings, mobility: Road | Grid | Trace, seed: int) -> Sites:
    xy: list[Floats] = []
    site_lists: dict[int, SiteList] = {}
    for tier, name in enumerate(SITE_TIERS):
        site = getattr(settings, name)
        if tier == HAP and settings.cloud.count:
            points: Floats = mobility.bounds.mean(axis=0, keepdims=True)
        elif site.count == 0:
            points = np.empty((0, 2))
        elif site.positions is not None or site.file:
            site_lists[tier] = load_listed_sites(site, name, mobility)
            points = site_lists[tier].xy
        elif isinstance(mobility, Road):
            points = _place_on_road(site, tier, mobility, seed)
        elif tier == HAP:
            points = np.repeat(mobility.bounds.mean(axis=0, keepdims=True), site.count or 1, axis=0)
        else:
            count = site.count
            if tier == UAV and not count and not site.coverage:
                count = _count_uavs(len(xy[RSU]), settings.rsu, mobility)
            points = _place_along_traffic(mobility, site, count)
        xy.append(points)
    if len(xy[HAP]) > 1:
        raise InputError(f"sites.hap: there is one HAP at most, not {len(xy[HAP])}")
    waypoints = {tier: [path[:, 1:3] for path in site_list.paths.values()] for tier, site_list in site_lists.items()}
    root_xy = np.vstack([xy[HAP], *waypoints.get(HAP, [])])
    covered_xy = mobility.bounds
    if settings.cloud.count:
        covered_xy = np.vstack([covered_xy, *xy, *waypoints.get(RSU, []), *waypoints.get(UAV, [])])
    sites = Sites.build(settings, xy, _compute_root_radius_m(root_xy, covered_xy))
    for tier, site_list in site_lists.items():
        for key, values in site_list.values.items():
            column = sites.xyz[:, 2] if key == "height_m" else getattr(sites, key)
            column[sites.tier == tier] = np.where(np.isnan(values), column[sites.tier == tier], values)
        for row, path in site_list.paths.items():
            site_id, known = int(sites.ids[sites.tier == tier][row]), path[~np.isnan(path[:, 3])]
            path[:, 3] = np.interp(path[:, 0], known[:, 0], known[:, 3]) if len(known) else sites.xyz[site_id, 2]
            sites.paths[site_id] = path
    return sites.at(mobility.start_s)


def compute_coverage_fraction(mobility: Grid | Trace, centers: Floats, radius_m: Floats) -> float:
    """Return the fraction of the vehicles' time that they spend inside any of these discs."""
    tree, covered = KDTree(mobility.traffic_points), np.zeros(len(mobility.traffic_points), bool)
    for center, radius in zip(centers, radius_m, strict=True):
        covered[tree.query_ball_point(center, radius)] = True
    return float(covered.mean())


def _compute_root_radius_m(root_xy: Floats, covered_xy: Floats) -> float:
    """Return a radius that covers the bounding box of `covered_xy` from each of `root_xy`, with a margin."""
    radii_m = [np.hypot(*np.abs(covered_xy - center).max(axis=0)) + 200 for center in root_xy]
    return float(max([MIN_ROOT_RADIUS_M, *radii_m]))


def _place_on_road(site: SiteSettings, tier: int, road: Road, seed: int) -> Floats:
    if site.count or tier == HAP:
        count = site.count or 1
    elif site.coverage:
        diameter_m = 2 * (site.radius_m or MIN_ROOT_RADIUS_M)
        count = min(math.ceil(site.coverage * road.length_m / diameter_m), MAX_SITES)
    else:
        count = max(1, round(road.length_m / ROAD_SPACING_M[tier]))
    x = ((np.arange(count) + 0.5) / count - 0.5) * road.length_m
    x += create_rng(seed, "sites", tier).uniform(-site.jitter_m, site.jitter_m, count)
    return np.column_stack([x, np.full(count, ROADSIDE_M if tier == RSU else 0.0)])


def _count_uavs(rsu_count: int, rsu: SiteSettings, mobility: Grid | Trace) -> int:
    """Return a quarter of `rsu_count`, or with no RSUs a quarter of the number that would be placed."""
    return math.ceil((rsu_count or len(_place_along_traffic(mobility, rsu, None))) / 4)


def _place_along_traffic(mobility: Grid | Trace, site: SiteSettings, count: int | None) -> Floats:
    """Place `count` sites, or enough for `site.coverage`, each where it covers the most uncovered traffic.

    Traffic is pooled in small cells, whose centers are the candidate positions. Once all of it is covered, further
    sites start a second layer.
    """
    radius_m = site.radius_m or MIN_ROOT_RADIUS_M
    xy, side_m = mobility.traffic_points, radius_m / CELLS_PER_RADIUS
    # The odd offset keeps round coordinates off the cells' edges, where rounding would choose the cell.
    grid = np.floor((xy - mobility.bounds[0]) / side_m + 0.50123)
    _, cell = np.unique(grid[:, 0] + 1j * grid[:, 1], return_inverse=True)
    traffic = np.bincount(cell)
    center = np.column_stack([np.bincount(cell, axis) / traffic for axis in xy.T])
    weight = np.ones(len(center))
    if isinstance(mobility, Grid):
        junction_cells = KDTree(center).query(mobility.junctions)[1]
        center[junction_cells] = mobility.junctions
        weight[junction_cells] = JUNCTION_WEIGHT
    cells, points = KDTree(center), KDTree(xy)
    neighbors = cells.sparse_distance_matrix(cells, radius_m - side_m / 2, output_type="coo_matrix").tocsr()
    neighbors.data[:] = 1
    chosen: list[int] = []
    max_uncovered = (1 - (site.coverage or DEFAULT_COVERAGE)) * len(xy)
    is_uncovered, gain, uncovered = np.ones(len(xy)), neighbors @ traffic, len(xy)
    while len(chosen) < (count or MAX_SITES) and (count or uncovered > max_uncovered):
        if not uncovered:
            is_uncovered, gain, uncovered = np.ones(len(xy)), neighbors @ traffic, len(xy)
            gain[chosen] = 0
        chosen.append(int(np.argmax(weight * gain)))
        inside = np.array(points.query_ball_point(center[chosen[-1]], radius_m))
        touched, index = np.unique(cell[inside], return_inverse=True)
        newly_covered, rows = np.bincount(index, is_uncovered[inside]), neighbors[touched]
        np.subtract.at(gain, rows.indices, np.repeat(newly_covered, np.diff(rows.indptr)))
        is_uncovered[inside] = 0
        gain[chosen[-1]] = 0
        uncovered -= newly_covered.sum()
    return center[chosen]
