"""Traces as tables: SUMO's CSV and Parquet, a public data set, or any table of time, id, x and y."""

import re
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import Bools
from ...core.exceptions import InputError
from ...core.table_reader import (
    POSITION_PATTERNS,
    POSITION_ROLES,
    MissingColumnsError,
    RowBlock,
    TableReader,
    normalize_heading,
)
from .formats import FORMATS, METRES_PER_UNIT, SECONDS_PER_UNIT, TableFormat
from .recordings import read_frame_rate, read_pedestrian_ids
from .samples import MAX_SAMPLES, TraceBuilder, parse_time_s
from .settings import TraceSettings

# SUMO names the columns after the first object that it writes, so vehicles can be listed under `person_id`.
NON_VEHICLE_PREFIXES = ("person_", "timestep_person_", "container_", "timestep_container_")
ROLES = {
    "time": [r"(timestep_time|timestep|time|t|timestamp|datetime)(_s|_sec)?|seconds", "date_time|(time|timestamp)_ms"],
    "id": [
        r"(vehicle|veh|car|node|track|timestep_vehicle)_?id",
        "id",
        "vehicle|node|name",
        *(prefix + "id" for prefix in NON_VEHICLE_PREFIXES),
        "(taxi|cab|bus|truck)_?id",
        "(trajectory|trip)_?id",
    ],
    **{
        axis: [
            *POSITION_PATTERNS[axis],
            f"timestep_vehicle_{axis}",
            *(prefix + axis for prefix in NON_VEHICLE_PREFIXES),
        ]
        for axis in "xy"
    },
    **{
        role: [f"((timestep_)?vehicle_)?{role}", *(prefix + role for prefix in NON_VEHICLE_PREFIXES)]
        for role in ("lane", "edge", "type", "tag")
    },
}
NON_VEHICLE_TYPES = ["default_pedtype", "default_containertype", "person", "pedestrian", "container"]
PERSON_TYPE = re.compile(r"(?i)(?<![a-z])(ped(s|type)?(?![a-z])|pedestrian|person(?!al|en)|walk)")
WIDE_HEADING = re.compile(r"(\w+_)?vehicle_?(\d+_(id|x)|(id|x)_\d+)")


def read_tabular(file: IO[bytes], path: Path, settings: TraceSettings, in_directory: bool) -> TraceBuilder:
    """Read one table. With `in_directory`, the file's name is the id unless the table has an id column."""
    table, format_name, layout = _open_table(file, settings, in_directory)
    if table.parquet and table.parquet.metadata.num_rows > MAX_SAMPLES:
        raise InputError(f"more than the limit of {MAX_SAMPLES:,} samples")
    for heading in filter(WIDE_HEADING.fullmatch, table.column_names):
        raise InputError(f'the table is in wide layout, with columns for each vehicle ("{heading[:40]}"); give one '
                         "row for each vehicle and time, or SUMO's XML itself")  # fmt: skip
    is_sumo = "timestep_time" in table.column_names or {"lane", "edge"} <= set(table.columns)
    time_unit = layout.time_unit or ("ms" if table.column_names[table.columns["time"]].endswith("_ms") else "s")
    unit_s = 1 / read_frame_rate(path) if time_unit == "frame" else SECONDS_PER_UNIT[time_unit]
    excluded_ids = read_pedestrian_ids(path) if format_name == "highd" else []
    if table.uses_degrees and layout.length_unit:
        raise InputError(f'mobility.length_unit is "{layout.length_unit}", but the positions are in degrees')
    samples = TraceBuilder(
        file_format=format_name or ("SUMO " if is_sumo else "plain ") + ("Parquet" if table.parquet else "CSV"),
        units="degrees" if table.uses_degrees else "metres" if layout.length_unit else None,
        measured=not is_sumo,
    )
    marker = None
    types = set[str]()
    for block in table:
        has_own_unit = time_unit == "s" or pa.types.is_temporal(block.columns["time"].type)
        time_s = block.read_numbers("time", parse_time_s) if has_own_unit else block.read_numbers("time") * unit_s
        xy = table.read_positions(block) * METRES_PER_UNIT[layout.length_unit or "m"]
        if "id" in table.columns:
            names = block.read_text("id")
            keep = ~block.match_values("id", [""])
        else:
            names = pa.repeat(Path(path.name.removesuffix(".gz")).stem, len(xy))
            keep = np.isfinite(xy[:, 0])
        for row in np.flatnonzero(keep & ~np.isfinite(time_s) | ~keep & np.isfinite(xy[:, 0]))[:1]:
            raise block.create_error(row, "a sample needs a time and an id")
        if is_sumo:
            samples.steps_s.append(np.unique(time_s[np.isfinite(time_s)]))
        if not marker and (marker := _find_vehicle_marker(block, is_sumo)):
            samples = replace(samples, ids={})  # the earlier blocks had no vehicle, so they were all persons
        keep &= _select_vehicles(block, marker, types)
        if excluded_ids:
            keep &= ~block.match_values("id", excluded_ids)
        samples.add_samples(time_s[keep], names.filter(keep), xy[keep])
    if not marker and samples.ids:
        headed_by_persons = (
            is_sumo
            and "id" in table.columns
            and table.column_names[table.columns["id"]].startswith(NON_VEHICLE_PREFIXES)
        )
        person_types = sorted(filter(PERSON_TYPE.search, types))
        if headed_by_persons or person_types:
            evidence = f' (type "{person_types[0][:40]}")' if person_types else ""
            raise InputError(
                f"the table holds persons or containers{evidence}, and no lanes to tell vehicles from them; remove "
                "their rows, or have SUMO write XML, add tag to --fcd-output.attributes, or use --person-fcd-output"
            )
    if is_sumo and _ends_within_number(table.tail):
        raise InputError("the file is truncated in its last line; did SUMO finish?")
    return samples


def _open_table(
    file: IO[bytes], settings: TraceSettings, in_directory: bool
) -> tuple[TableReader, str | None, TableFormat]:
    """Open the table in the named format, or else with the usual headings, or else in a format that fits."""
    errors = []
    by_heading = [name for name, layout in FORMATS.items() if isinstance(layout.columns["time"], list)]
    for name in [settings.format] if settings.format in FORMATS else [None, *by_heading]:
        layout = _apply_settings(FORMATS[name] if name else TableFormat(), settings)
        roles: dict[str, list[str] | int] = {**ROLES, **layout.columns}
        if layout.columns.keys() & POSITION_ROLES - {"x", "y"}:
            roles |= {"x": [], "y": []}
        required = ["time"] if in_directory or layout.id_from_filename else ["time", "id"]
        file.seek(0)
        try:
            return (
                TableReader(file, roles, required_roles=list(dict.fromkeys([*required, *layout.columns]))),
                name,
                layout,
            )
        except MissingColumnsError as error:
            errors.append(error)
    keys = ", ".join(f"mobility.columns.{role}" for role in errors[0].missing)
    raise InputError(f"{errors[0]}; set {keys} to a heading or an index from 0, or mobility.format to one of "
                     f"{', '.join(FORMATS)}")  # fmt: skip


def _apply_settings(layout: TableFormat, settings: TraceSettings) -> TableFormat:
    """Return `layout` with the columns and units that `settings` overrides."""
    overrides = {
        role: column if isinstance(column, int) else [re.escape(normalize_heading(column))]
        for role, column in settings.columns
        if column is not None
    }
    replaced = POSITION_ROLES if overrides.keys() & POSITION_ROLES else set()
    return replace(
        layout,
        columns={role: column for role, column in layout.columns.items() if role not in replaced} | overrides,
        time_unit=settings.time_unit or layout.time_unit,
        length_unit=settings.length_unit or layout.length_unit,
    )


def _find_vehicle_marker(block: RowBlock, is_sumo: bool) -> str | None:
    """Return the column that identifies a vehicle in `block`. Only vehicles have a lane, and none under --mesosim."""
    if is_sumo and "tag" in block.columns and _match_vehicle_tags(block).any():
        return "tag"
    if is_sumo and "lane" in block.columns and not block.match_values("lane", [""]).all():
        return "lane"
    return None


def _select_vehicles(block: RowBlock, marker: str | None, types: set[str]) -> Bools:
    """Return the mask of rows that are vehicles. Without `marker`, add the types of those rows to `types`."""
    if marker == "tag":  # SUMO shifts a person's cells when it lacks an attribute, so its tag can be empty
        return _match_vehicle_tags(block)
    if marker == "lane":
        return ~block.match_values("lane", [""]) | ("edge" in block.columns and block.match_values("edge", [""]))
    keep = np.ones(len(block.columns["time"]), bool)
    for role in block.columns.keys() & {"tag", "type"}:
        keep &= ~pc.is_in(pc.ascii_lower(block.read_text(role)), pa.array(NON_VEHICLE_TYPES)).to_numpy(
            zero_copy_only=False
        )
    if "type" in block.columns:
        types.update(block.read_text("type").filter(keep).unique().to_pylist())
    return keep


def _match_vehicle_tags(block: RowBlock) -> Bools:
    return pc.starts_with(block.read_text("tag"), "vehicle", ignore_case=True).to_numpy(zero_copy_only=False)


def _ends_within_number(tail: bytes) -> bool:
    """SUMO ends every line, and writes the same number of decimals in each."""
    match = re.search(rb"\d\.(\d+)\r?\n.*[;,\t](?:-?\d*(?:\.(\d*))?)\Z", tail)
    return bool(match and len(match[2] or b"") < len(match[1]))
