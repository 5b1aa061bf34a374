"""Reading one tier's sites from a table, in which the rows that share a name are one site's waypoints."""

import re
from collections import defaultdict
from typing import IO

import numpy as np

from ..core.arrays import Bools, Floats
from ..core.exceptions import InputError
from ..core.table_reader import RowBlock, TableReader, normalize_heading, normalize_name
from ..mobility.traces.formats import METRES_PER_UNIT
from ..mobility.traces.samples import parse_time_s
from .table import MAX_SITES, SITE_TIERS, SiteList

LENGTH_SUFFIX = f"(_({'|'.join(METRES_PER_UNIT)}|meters|metres))?"
VALUE_ROLES = {
    "radius_m": [f"(coverage_)?(radius|range){LENGTH_SUFFIX}"],
    "height_m": [f"(height|altitude|alt){LENGTH_SUFFIX}", f"z{LENGTH_SUFFIX}"],
    "cap": ["cap|capacity"],
    **{key: [key] for key in ("bandwidth_hz", "flops", "tx_w", "rx_w", "compute_w")},
}
ROLES = {
    "tier": ["tier", "(site_)?(type|kind)"],
    "name": ["(site_)?name", "(site|uav|drone)(_?id)?", "id"],
    "time": ["(time|t|timestamp)(_s|_sec)?|seconds"],
    **VALUE_ROLES,
}
KEYWORDS = {"radius_m": "radius|range", "height_m": "height|altitude", "cap": "capacity", "time": "time"}
"""A heading with one of these words, in a table that lacks the column, is a misspelling or an unknown unit."""
TIER_ALIASES = {"roadside_unit": "rsu", "drone": "uav", "haps": "hap"} | {tier: tier for tier in SITE_TIERS}
NON_NEGATIVE_KEYS = ("height_m", "rx_w", "compute_w")


def read_site_table(file: IO[bytes], tier: str, degrees: bool) -> SiteList:
    """Read the sites of `tier`. `degrees` says whether the traffic is in longitude and latitude."""
    table = TableReader(file, ROLES)
    if table.uses_degrees and not degrees:
        raise InputError("the sites are in degrees, but the traffic is in metres")
    table.uses_degrees |= degrees and {"lon", "lat"} <= set(table.columns)
    for key in KEYWORDS.keys() - table.columns.keys():
        for heading in filter(re.compile(rf"(.*_)?({KEYWORDS[key]})(_.*)?").fullmatch, table.column_names):
            raise InputError(f'the column "{heading[:40]}" looks like {key}; give it that heading and unit, or a '
                             "heading without that word")  # fmt: skip
    keys = [key for key in VALUE_ROLES if key in table.columns]
    parts: list[Floats] = []
    names: list[str] = []
    for block in table:
        xy = table.read_positions(block)
        time_s = block.read_numbers("time", parse_time_s) if "time" in table.columns else np.full(len(xy), np.nan)
        rows = np.column_stack([time_s, xy, *(_read_values(table, block, key) for key in keys)])
        is_selected = np.isnan(rows).sum(axis=1) < rows.shape[1]
        for row in np.flatnonzero(is_selected & ~np.isfinite(xy).all(axis=1))[:1]:
            raise block.create_error(row, "a site needs both x and y")
        is_selected &= _select_tier(table, block, is_selected, tier)
        parts.append(rows[is_selected])
        cells = (
            block.read_text("name").filter(is_selected).to_pylist()
            if "name" in table.columns
            else [""] * is_selected.sum()
        )
        names += map(normalize_name, cells)
        if len(names) > MAX_SITES:
            raise InputError(f"more than the limit of {MAX_SITES:,} sites and waypoints")
    if not names:
        raise InputError(f"lists no {tier.upper()}; set count = 0 to leave the tier out")
    return _group_waypoints(np.concatenate(parts), names, keys, tier)


def _read_values(table: TableReader, block: RowBlock, key: str) -> Floats:
    """Return the column of `key` in the key's unit, with NaN for an empty cell."""
    values = block.read_numbers(key)
    invalid = np.isinf(values) | (values < 0 if key in NON_NEGATIVE_KEYS else values <= 0)
    for row in np.flatnonzero(invalid | ((values % 1 > 0) & (key == "cap")))[:1]:
        raise block.create_error(row, f"{key} cannot be {values[row]:g}")
    return values * METRES_PER_UNIT.get(table.column_names[table.columns[key]].rpartition("_")[2], 1)


def _select_tier(table: TableReader, block: RowBlock, is_site: Bools, tier: str) -> Bools:
    """Return the mask of `tier`'s rows. A `type` column in which no cell is a tier describes something else."""
    if "tier" not in table.columns:
        return is_site
    cells = block.read_text("tier").to_pylist()
    tiers = np.array([TIER_ALIASES.get(normalize_heading(cell), "") for cell in cells])
    if table.column_names[table.columns["tier"]] != "tier" and (tiers == "").all():
        return is_site
    for row in np.flatnonzero(is_site & (tiers == ""))[:1]:
        raise block.create_error(row, f'no tier "{cells[row][:40]}"; choose from {", ".join(SITE_TIERS)}')
    return tiers == tier


def _group_waypoints(rows: Floats, names: list[str], keys: list[str], tier: str) -> SiteList:
    """Merge the `rows` (time, x, y, and then `keys`) of each name into one site."""
    has_time = ~np.isnan(rows[:, 0])
    if len(np.unique(rows[has_time, 0])) > 1 and not all(np.array(names)[has_time]):
        raise InputError("the rows have different times, so they are waypoints; give each the name of its site")
    groups: dict[str | int, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        groups[name if name and (has_time.any() or tier != "rsu") else index].append(index)
    sites: list[Floats] = []
    paths: dict[int, Floats] = {}
    for group, indices in groups.items():
        site = rows[indices[0]]
        if len(indices) > 1:
            waypoints = rows[indices]
            if not np.isfinite(waypoints[:, 0]).all():
                raise InputError(f'the site "{group}" has {len(indices)} rows; give each a time, or its own name')
            waypoints = waypoints[np.argsort(waypoints[:, 0])]
            for index in np.flatnonzero(np.diff(waypoints[:, 0]) == 0).tolist():
                if not np.array_equal(waypoints[index], waypoints[index + 1], equal_nan=True):
                    raise InputError(f'the site "{group}" has two waypoints at time {waypoints[index, 0]:.15g}')
            minimum, site = np.fmin.reduce(waypoints), np.fmax.reduce(waypoints)
            for key, varies in zip(keys, minimum[3:] < site[3:], strict=True):
                if varies and key != "height_m":
                    raise InputError(f'the waypoints of the site "{group}" differ in {key}; give it one value')
            height_m = waypoints[:, 3 + keys.index("height_m")] if "height_m" in keys else np.full(len(indices), np.nan)
            paths[len(sites)] = np.column_stack([waypoints[:, :3], height_m])
            site[:3] = waypoints[0, :3]
        sites.append(site)
    columns = np.array(sites).T
    return SiteList(xy=columns[1:3].T.copy(), values=dict(zip(keys, columns[3:], strict=True)), paths=paths)
