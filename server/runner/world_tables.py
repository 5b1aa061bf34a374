"""The tables of a run directory that do not change during the run."""

from collections.abc import Sequence
from typing import Any

from ...sim.mobility.grid import Grid
from ..federation.scheduler import Federation


def build_world_tables(federation: Federation) -> dict[str, list[Sequence[Any]]]:
    """Return each table's rows, the header first, by its name."""
    world, topology = federation.world, federation.simulation.topology
    sites = world.sites.at(world.start_s)
    names = sites.names.tolist()
    site_rows = zip(names, sites.tier_names.tolist(), *sites.xyz.T.tolist(), sites.radius_m.tolist(), strict=True)
    nodes = [*range(federation.vehicle_count), *map(topology.nodes.get_site_node, sites.ids.tolist())]
    tables: dict[str, list[Sequence[Any]]] = {
        "sites": [("site", "tier", "x_m", "y_m", "height_m", "radius_m"), *site_rows],
        "nodes": [("node", "tier", "name")],
    }
    tables["nodes"] += [(node, topology.get_tier(node), topology.get_name(node)) for node in nodes]
    if isinstance(world.mobility, Grid):
        tables["streets"] = [("x1_m", "y1_m", "x2_m", "y2_m"), *world.mobility.streets.reshape(-1, 4).tolist()]
    if sites.paths:
        tables["waypoints"] = [("site", "time_s", "x_m", "y_m", "height_m")]
        for site, path in sites.paths.items():
            tables["waypoints"] += [(names[site], time_s - world.start_s, *xyz) for time_s, *xyz in path.tolist()]
    return tables
