"""Reading one tier's sites from the <poi> and <poly> elements of a SUMO additional file."""

from collections import defaultdict
from typing import IO
from xml.etree.ElementTree import Element

import numpy as np

from ..core.arrays import Floats
from ..core.exceptions import InputError
from ..core.table_reader import normalize_heading
from ..core.xml_elements import iterate_elements
from .table import MAX_SITES, SiteList
from .table_files import TIER_ALIASES


def read_site_shapes(file: IO[bytes], tier: str, degrees: bool) -> SiteList:
    """Read the shapes whose type is `tier`. If no type is a tier, read all POIs, or else all polygons."""
    groups: dict[str, list[Element]] = defaultdict(list)
    for element in iterate_elements(file, {"poi", "poly"}):
        group = groups[TIER_ALIASES.get(normalize_heading(element.get("type", "")), element.tag)]
        if len(group) <= MAX_SITES:
            group.append(element)
    elements = groups[tier] if groups.keys() - {"poi", "poly"} else groups["poi"] or groups["poly"]
    if not elements:
        raise InputError(f'has no <poi> or <poly> with type="{tier}"; set count = 0 to leave the tier out')
    if len(elements) > MAX_SITES:
        raise InputError(f"more than the limit of {MAX_SITES:,} sites")
    return SiteList(np.array([_read_position(element, degrees) for element in elements]))


def _read_position(element: Element, degrees: bool) -> Floats:
    label = f'<{element.tag} id="{element.get("id", "")[:40]}">'
    if element.tag == "poi":
        geographic = "lon" in element.attrib and (degrees or "x" not in element.attrib)
        vertices = [[element.get(key, "") for key in (("lon", "lat") if geographic else ("x", "y"))]]
    else:
        geographic = element.get("geo", "").lower() in ("1", "true", "yes", "on", "x")
        vertices = [vertex.split(",")[:2] for vertex in element.get("shape", "").split()]
    if geographic != degrees:
        units = ("metres", "degrees")
        raise InputError(f"{label} is in {units[geographic]}, but the traffic is in {units[degrees]}")
    try:
        return _compute_centroid(np.asarray_chkfinite([(float(x), float(y)) for x, y in vertices]))
    except (ValueError, IndexError):
        expected = "x and y, or lon and lat; a lane position is not enough" if element.tag == "poi" else "a shape"
        raise InputError(f"{label} needs {expected}") from None


def _compute_centroid(vertices: Floats) -> Floats:
    """Return the centroid of the polygon's area, or the mean of `vertices` if the area is zero."""
    current = vertices - vertices[0]
    following = np.roll(current, -1, axis=0)
    cross = current[:, 0] * following[:, 1] - following[:, 0] * current[:, 1]
    if abs(cross.sum()) <= 1e-9 * np.square(current).max():
        return np.unique(vertices, axis=0).mean(axis=0)
    return vertices[0] + cross @ (current + following) / (3 * cross.sum())
