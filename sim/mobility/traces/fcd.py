"""SUMO's floating-car data as XML.

Expat reads up to the root element, which is where entities could be declared. From there a kernel finds the
attributes and Arrow converts them, because a call to Python for each element is too slow for a city.
"""

import html
import re
from typing import IO, Any
from xml.parsers import expat

import numpy as np
import pyarrow as pa

from ...core.arrays import Ints
from ...core.exceptions import InputError
from ...core.jit import compile_kernel
from ...core.table_reader import BLOCK_BYTES, RowBlock, count_lines
from ...core.xml_elements import MAX_DEPTH
from .samples import TraceBuilder, parse_time_s

OPEN, CLOSE, SLASH, EQUALS, BANG, QUERY, DASH, QUOTE, APOSTROPHE, SPACE = b"<>/=!?-\"' "
TIMESTEP, VEHICLE, TIME, ID, X, Y = (
    int.from_bytes(name, "big") for name in (b"timestep", b"vehicle", b"time", b"id", b"x", b"y")
)
NEEDS_DATA, FINISHED, MALFORMED, TOO_DEEP = range(4)


def read_fcd(file: IO[bytes]) -> TraceBuilder:
    """Return the vehicle samples of an `<fcd-export>` document, read one block at a time."""
    data = file.read(BLOCK_BYTES)
    start, encoding = _parse_prolog(data)
    samples = TraceBuilder("SUMO XML", _read_declared_units(data[:start]))
    line = 1 + count_lines(data, start)
    data = data[start:]
    open_tags = np.zeros(MAX_DEPTH, np.int64)
    depth = 0
    step_time_s = np.nan
    tags = np.empty((2 * BLOCK_BYTES // len("<vehicle>") + 1, 7), np.int32)
    while True:
        tag_count, consumed_bytes, depth, state = _scan_tags(np.frombuffer(data, np.uint8), tags, open_tags, depth)
        step_time_s = _add_tags(samples, data, tags[:tag_count], line, step_time_s, encoding)
        line = line + count_lines(data, consumed_bytes)
        data = data[consumed_bytes:]
        chunk = file.read(BLOCK_BYTES)
        if state == FINISHED and not re.sub(rb"(?s)<!--.*?(-->|\Z)", b"", data + chunk).strip():
            return samples
        if state == TOO_DEEP:
            raise InputError(f"line {line}: elements are nested deeper than the limit of {MAX_DEPTH}")
        if state != NEEDS_DATA:
            raise InputError(f"line {line}: malformed XML at {data.strip()[:60].decode(errors='replace')!r}")
        if not chunk:
            raise InputError(f"line {line}: the file is truncated before </fcd-export>; did SUMO finish?")
        if len(data) > BLOCK_BYTES or (len(chunk) == BLOCK_BYTES and b"<" not in chunk):
            raise InputError(f"line {line}: a tag or text is longer than the limit of {BLOCK_BYTES >> 20} MB")
        data += chunk


def _parse_prolog(head: bytes) -> tuple[int, str]:
    """Return the offset of the root element in `head`, and the declared encoding."""
    parser = expat.ParserCreate()
    encodings = []

    def reject_doctype(*_: Any) -> None:
        raise InputError("XML with a DOCTYPE or entities is refused; SUMO writes none")

    def stop_at_root(name: str, _: Any) -> None:
        raise StopIteration(name, parser.CurrentByteIndex)

    parser.StartDoctypeDeclHandler = reject_doctype
    parser.StartElementHandler = stop_at_root
    parser.XmlDeclHandler = lambda version, encoding, standalone: encodings.append(encoding)
    whitespace_length = len(head) - len(head.lstrip())
    try:
        parser.Parse(head[whitespace_length:], False)
    except StopIteration as stop:
        name, start = stop.args
        if name.lower() != "fcd-export":
            message = f"this is <{name[:40]}>, not floating-car data; make that with `sumo --fcd-output FILE`"
            raise InputError(message) from None
        return whitespace_length + start, next(filter(None, encodings), "utf-8")
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise InputError(f"malformed XML: {error}") from None
    if len(head) < BLOCK_BYTES:
        raise InputError("the file is truncated before <fcd-export>")
    raise InputError(f"no <fcd-export> within the limit of {BLOCK_BYTES >> 20} MB")


def _read_declared_units(prolog: bytes) -> str | None:
    """Return the units implied by the options that SUMO lists in a comment, or None."""
    if re.search(rb'(?i)<fcd-output\.geo value="(true|1|yes|on|x)"', prolog):
        return "degrees"
    return "metres" if b"<fcd-output " in prolog else None


def _add_tags(samples: TraceBuilder, data: bytes, tags: Ints, line: int, step_time_s: float, encoding: str) -> float:
    """Add the vehicles among `tags` to `samples`, and return the time of the last timestep."""

    def build_block(rows: Ints, *roles: str) -> RowBlock:
        columns = {role: _slice_strings(data, rows[:, 1 + 2 * i : 3 + 2 * i]) for i, role in enumerate(roles)}
        row_block = RowBlock(columns, lambda row: f"line {line + count_lines(data, rows[row, 1])}")
        for i, role in enumerate(roles):
            for row in np.flatnonzero(rows[:, 1 + 2 * i] == rows[:, 2 + 2 * i])[:1]:
                raise row_block.create_error(row, f"no {role}; a trace needs time, id, x and y")
        return row_block

    is_step = tags[:, 0] == 1
    steps = build_block(tags.compress(is_step, 0), "time")
    vehicles = build_block(tags.compress(~is_step, 0), "id", "x", "y")
    steps_s = np.append(step_time_s, steps.read_numbers("time", parse_time_s))
    time_s = steps_s[np.cumsum(is_step)[~is_step]]
    for row in np.flatnonzero(~np.isfinite(time_s))[:1]:
        raise vehicles.create_error(row, "a vehicle outside any <timestep> with a time")
    names = vehicles.columns["id"].view(pa.binary())
    if (name_bytes := bytes(names.buffers()[2] or b"")) and (b"&" in name_bytes or not name_bytes.isascii()):
        names = pa.array([html.unescape(name.decode(encoding)) for name in names.to_pylist()])
    xy = np.column_stack([vehicles.read_numbers("x"), vehicles.read_numbers("y")])
    samples.add_samples(time_s, names.cast(pa.string()), xy)
    samples.steps_s.append(steps_s[np.isfinite(steps_s)])
    return float(steps_s[-1])


def _slice_strings(data: bytes, spans: Ints) -> Any:
    """Return the strings at `spans`. Arrow's strings are contiguous, so the gaps are built too and then skipped."""
    offsets = np.full(spans.size + 1, len(data), np.int32)
    offsets[:-1:2], offsets[1::2] = spans.T
    pieces = pa.Array.from_buffers(pa.string(), spans.size, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    return pieces.take(np.arange(0, spans.size, 2))


@compile_kernel()
def _find_byte(text: Ints, i: int, first_byte: int, second_byte: int) -> int:
    """Return the index of the next of two bytes from `i`. An unsigned index avoids the negative-index check."""
    while i < len(text) and text[np.uint64(i)] != first_byte and text[np.uint64(i)] != second_byte:
        i += 1
    return i


@compile_kernel()
def _hash_name(text: Ints, i: int) -> tuple[int, int]:
    """Return the name at `i`, packed case-insensitively into an integer, and the index after it."""
    name = 0
    while i < len(text):
        byte = text[np.uint64(i)]
        if byte <= CLOSE and (byte <= SPACE or byte == SLASH or byte >= OPEN):
            break
        name = (name << 8 | byte | 32) ^ (name >> 56)
        i = i + 1
    return name, i


@compile_kernel()
def _scan_tags(text: Ints, tags: Ints, open_tags: Ints, depth: int) -> tuple[int, int, int, int]:
    """Give each step and vehicle a row of `tags`: 1 for a step, then the spans of its time or id, x and y.

    Returns the rows filled, the bytes used, the depth reached and the state.
    """
    tag_count = 0
    i = 0
    size = len(text)
    while True:
        start = i = _find_byte(text, i, OPEN, OPEN)
        if i + 3 >= size:
            return tag_count, start, depth, NEEDS_DATA
        if text[i + 1] == BANG or text[i + 1] == QUERY:
            delimiter = DASH if text[i + 1] == BANG else QUERY
            if delimiter == DASH and text[i + 2] != DASH:
                return tag_count, start, depth, MALFORMED
            i += 3
            while i < size and not (
                text[i] == CLOSE and text[i - 1] == delimiter and (delimiter == QUERY or text[i - 2] == DASH)
            ):
                i += 1
            if i == size:
                return tag_count, start, depth, NEEDS_DATA
            continue
        closing = text[i + 1] == SLASH
        tag, i = _hash_name(text, i + 1 + closing)
        for column in range(7):
            tags[tag_count, column] = start
        while i < size and text[i] != CLOSE:
            if text[i] <= SPACE or text[i] == SLASH:
                i += 1
                continue
            key, i = _hash_name(text, i)
            while i < size and (text[i] <= SPACE or text[i] == EQUALS):
                i += 1
            if i == size:
                break
            quote = text[i]
            value = i + 1
            i = _find_byte(text, value, quote, OPEN)
            if (quote != QUOTE and quote != APOSTROPHE) or (i < size and text[i] == OPEN):
                return tag_count, start, depth, MALFORMED
            column = 1 if key == (TIME if tag == TIMESTEP else ID) else 3 if key == X else 5 if key == Y else 0
            if column:
                tags[tag_count, column] = value
                tags[tag_count, column + 1] = i
            i += 1
            if tag == VEHICLE and min(tags[tag_count, 1], tags[tag_count, 3], tags[tag_count, 5]) > start:
                # The other attributes are not needed, and none can hold a "<".
                attributes_end = i
                i = _find_byte(text, i, OPEN, OPEN)
                while i < size and text[i] != CLOSE:
                    if (i := i - 1) < attributes_end:
                        return tag_count, start, depth, MALFORMED
        if i >= size:
            return tag_count, start, depth, NEEDS_DATA
        if closing:
            depth -= 1
            if open_tags[depth] != tag:
                return tag_count, start, depth, MALFORMED
        elif text[i - 1] != SLASH:
            if depth == MAX_DEPTH:
                return tag_count, start, depth, TOO_DEEP
            open_tags[depth] = tag
            depth = depth + 1
        if not closing and (tag == TIMESTEP or tag == VEHICLE):  # noqa: SIM109
            tags[tag_count, 0] = tag == TIMESTEP
            tag_count += 1
        if depth == 0:
            return tag_count, i + 1, depth, FINISHED
