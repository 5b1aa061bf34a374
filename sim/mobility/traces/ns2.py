"""ns-2 movement files: `setdest` commands with a destination and a speed, or SUMO's samples in that syntax."""

import codecs
import math
import re
from collections import defaultdict
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...core.arrays import Bools, Floats, Ints
from ...core.exceptions import InputError
from ...core.table_reader import RowBlock, read_line_blocks
from .plausibility import METRES_PER_DEGREE
from .samples import MAX_SAMPLES, TraceBuilder

VALUE = r'[^\s"{}();#\\]+'
END = r"\s*(;\s*)?(#.*)?$"
ACTION = rf"\\?\$node_\([^)]+\)\s+(setdest(\s+{VALUE}){{3}}|set\s+[XYZ]_\s+{VALUE})"
TIMED = rf'(?i)^\s*\$ns_?\s+at\s+{VALUE}\s+["{{]\s*{ACTION}\s*["}}]{END}'
UNTIMED = rf"(?i)^\s*{ACTION}{END}"
NO_MOVEMENT = r"^\s*(#|set\s)|\$god_|\$g\(|random-motion|^[^$]*$"
PUNCTUATION_TO_SPACE = bytes.maketrans(b'"{};#\\', b" " * 6)
JUMP_S = 1e-3
SUMO_FIRST_SAMPLE = re.compile(rb'(?i)set\s+Z_\s+0\s+\$ns_\s+at\s+\S+\s+"\S+\s+setdest\s+\S+\s+\S+\s+\d+\.\d\d+"')
"""traceExporter writes a node's first setdest, with SUMO's decimals, directly after `set Z_ 0`."""


def read_ns2(file: IO[bytes], format_name: str) -> TraceBuilder:
    """Read the file as SUMO's samples if `format_name` is "ns-2-sumo", or is "auto" and the content says so."""
    sumo_layout = bool(SUMO_FIRST_SAMPLE.search(file.read(100_000)))
    file.seek(0)
    starts, commands = _read_commands(file)
    for node in (*starts, *commands):
        if node not in starts or np.isnan(starts[node]).any():
            raise InputError(f'node {node} has no start; it needs "$node_({node}) set X_ ..." and Y_')
    if format_name == "ns-2-sumo" or (format_name == "auto" and _are_samples(starts, commands, sumo_layout)):
        samples = TraceBuilder("ns-2 from SUMO", numbered=True)
        paths = {node: rows[:, :3] for node, rows in commands.items()}
    else:
        samples = TraceBuilder("ns-2", "metres", numbered=True, waypoints=True)
        paths = {
            node: _compute_waypoints(start, commands.get(node, np.empty((0, 4)))) for node, start in starts.items()
        }
        end_s = max((path[-1, 0] for path in paths.values()), default=0)
        paths = {node: np.vstack([path, [end_s, *path[-1, 1:]]]) for node, path in paths.items()}
    for node, path in paths.items():
        samples.add_samples(path[:, 0], pa.repeat(node, len(path)), path[:, 1:])
    return samples


def _read_commands(file: IO[bytes]) -> tuple[dict[str, list[float]], dict[str, Floats]]:
    """Return each node's start position, and its commands as rows of time, x, y and speed."""
    starts: dict[str, list[float]] = defaultdict(lambda: [math.nan, math.nan])
    names = []
    commands = []
    for first_line, data in read_line_blocks(file):
        if first_line > MAX_SAMPLES:
            raise InputError(f"more than the limit of {MAX_SAMPLES:,} lines")
        nodes, rows = _parse_commands(data.removeprefix(codecs.BOM_UTF8), first_line)
        at_start = (rows[:, 0] == 0) & (rows[:, 3] == math.inf)
        for node, position in zip(nodes.filter(at_start).to_pylist(), rows[at_start, 1:3].tolist(), strict=True):
            starts[node] = [old if math.isnan(new) else new for old, new in zip(starts[node], position, strict=True)]
        names.append(nodes.filter(~at_start))
        commands.append(rows[~at_start])
    encoded = pa.concat_arrays(names).dictionary_encode()
    rows = np.concatenate(commands)
    node = encoded.indices.to_numpy()
    by_node = np.split(rows[np.lexsort((rows[:, 0], node))], np.cumsum(np.bincount(node)))
    return starts, dict(zip(encoded.dictionary.to_pylist(), by_node, strict=False))


def _parse_commands(data: bytes, first_line: int) -> tuple[Any, Floats]:
    """Return the nodes and commands in `data`. A `set X_` is a jump, with infinite speed and NaN for the other axis."""
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines, plain_lines = (
        pc.split_pattern([text.decode()], "\n").values for text in (data, data.translate(PUNCTUATION_TO_SPACE))
    )
    timed = _match_pattern(lines, TIMED)
    untimed = _match_pattern(lines, UNTIMED)
    other_lines = np.flatnonzero(~timed & ~untimed)
    command_lines = np.flatnonzero(timed | untimed)

    def reject_lines(line_indices: Ints) -> None:
        for index in line_indices[:1]:
            text = lines[index].as_py().strip()[:80]
            raise InputError(f"line {first_line + index} is truncated or is not an ns-2 command: {text!r}")

    reject_lines(other_lines[~_match_pattern(lines.take(other_lines), NO_MOVEMENT)])
    # A line is [$ns_ at TIME] $node_(NAME), and then setdest X Y SPEED or set AXIS VALUE.
    nodes = _split_field(_split_field(lines.take(command_lines), "(", 1), ")", 0)
    halves = pc.split_pattern(plain_lines.take(command_lines), ")", max_splits=1).values
    words = pc.ascii_split_whitespace(pc.ascii_ltrim_whitespace(halves))
    prefix_start, action_start = words.offsets.to_numpy()[:-1].reshape(-1, 2).T

    def read_numbers(role: str, rows: Bools, word: Ints) -> Floats:
        indices = command_lines[rows]
        values = RowBlock(
            {role: words.values.take(word[rows])}, lambda row: f"line {first_line + indices[row]}"
        ).read_numbers(role)
        reject_lines(indices[~np.isfinite(values) | ((values < 0) & (role in ("time", "speed")))])
        return values

    rows = np.tile([0.0, math.nan, math.nan, math.inf], (len(command_lines), 1))
    rows[timed[command_lines], 0] = read_numbers("time", timed[command_lines], prefix_start + 2)
    jumps = _match_pattern(words.values.take(action_start), "(?i)^set$")
    for column, role in enumerate(("x", "y", "speed"), 1):
        rows[~jumps, column] = read_numbers(role, ~jumps, action_start + column)
    for column, axis in enumerate("xy", 1):
        sets_axis = jumps & _match_pattern(words.values.take(action_start + 1), f"(?i)^{axis}_")
        rows[sets_axis, column] = read_numbers(axis, sets_axis, action_start + 2)
    is_horizontal = ~np.isnan(rows[:, 1:3]).all(axis=1)
    return nodes.filter(is_horizontal), rows[is_horizontal]


def _split_field(texts: Any, separator: str, index: int) -> Any:
    return pc.list_element(pc.split_pattern(texts, separator, max_splits=1), index)


def _match_pattern(texts: Any, pattern: str) -> Bools:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _are_samples(starts: dict[str, list[float]], commands: dict[str, Floats], sumo_layout: bool) -> bool:
    """SUMO's traceExporter sends a node, at every step and from the first, to where it already is.

    The speed of each setdest therefore accounts for the distance from the previous destination.
    """
    if not commands or any(node not in commands or list(commands[node][0, 1:3]) != starts[node] for node in starts):
        return False
    # An ordinary file may also park a node with a setdest to its start, but only with speed 0.
    if not sumo_layout and not any(rows[0, 3] > 0 for rows in commands.values()):
        return False
    intervals, dx, dy, _ = np.concatenate([np.diff(rows, axis=0) for rows in commands.values()]).T
    if len(intervals) < 2 or np.isclose(intervals, np.median(intervals), rtol=1e-3).mean() < 0.8:
        return False
    expected_m = intervals * np.concatenate([rows[1:, 3] for rows in commands.values()])
    if not (moving := expected_m > 0).any():
        return sumo_layout
    ratio = np.median(np.hypot(dx, dy)[moving] / expected_m[moving])
    return bool(2 / 3 < ratio < 1.5 or 2 / 3 < ratio * METRES_PER_DEGREE < 5)  # --fcd-output.geo writes degrees


def _compute_waypoints(start: list[float], commands: Floats) -> Floats:
    """Return the waypoints (time, x, y) of a node. A command replaces the previous one, even before arrival."""
    waypoints = [(0.0, *start)]
    next_times_s = [*commands[1:, 0].tolist(), math.inf]

    def append_waypoint(time_s: float, x: float, y: float) -> None:
        # A waypoint within a microsecond of the last would give a velocity dominated by rounding error.
        if time_s > waypoints[-1][0] + 1e-6:
            waypoints.append((time_s, x, y))
        else:
            waypoints[-1] = (waypoints[-1][0], x, y)

    for (time_s, target_x, target_y, speed), next_s in zip(commands.tolist(), next_times_s, strict=False):
        _, x, y = waypoints[-1]
        if speed == math.inf:
            append_waypoint(time_s - JUMP_S, x, y)
            append_waypoint(time_s, x if math.isnan(target_x) else target_x, y if math.isnan(target_y) else target_y)
            continue
        append_waypoint(time_s, x, y)
        if speed > 0 and (travel_s := math.hypot(target_x - x, target_y - y) / speed):
            fraction = min(1, (next_s - time_s) / travel_s)
            append_waypoint(time_s + fraction * travel_s, x + fraction * (target_x - x), y + fraction * (target_y - y))
    return np.array(waypoints)
