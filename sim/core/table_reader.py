"""Block-wise reading of users' tables: delimited text or Parquet, optionally gzipped."""

import codecs
import csv
import gzip
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from .arrays import Bools, Floats
from .exceptions import InputError

BLOCK_BYTES = 1 << 21
"""Also the longest line, tag or comment."""
HEADER_LINES = 50
MAX_COLUMNS = 500
MAX_COMPRESSION_RATIO = 200
"""The limit on decompressed size over compressed size. SUMO's output has a ratio of about 10."""
MISSING_VALUES = ["", "na", "n/a", "null", "none"]
POSITION_PATTERNS = {
    "x": [r"((vehicle|pos|position|utm)_)?x(_m)?|easting"],
    "y": [r"((vehicle|pos|position|utm)_)?y(_m)?|northing"],
    "lon": [r"(lon|lng|long|longitude)(_deg)?"],
    "lat": [r"(lat|latitude)(_deg)?"],
}
POSITION_COLUMNS = (("x", "y"), ("lon", "lat"), ("lon_lat",), ("lat_lon",))
POSITION_ROLES = {role for roles in POSITION_COLUMNS for role in roles}
POINT = r"(?i)^(?:point)?\pZ*\(?\pZ*(?P<first>[^\pZ,()]+)[\pZ,]+(?P<second>[^\pZ,()]+)\pZ*\)?$"
NUMERIC_CELL = re.compile(r"(?i)\s*(point\s*\(.*|\(?[-+]?[.,]?\d[-+\d.,:etz\s)]*)")


class MissingColumnsError(InputError):
    """No header has all the required columns. `missing` lists the roles that the closest one lacks."""

    def __init__(self, message: str, missing: list[str]) -> None:
        super().__init__(message)
        self.missing = missing


def normalize_heading(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_")


def normalize_name(name: str) -> str:
    """Return one spelling for names that look the same: composed accents, plain spaces, no invisible characters."""
    if not name.isascii():
        name = "".join(char for char in unicodedata.normalize("NFC", name) if unicodedata.category(char) != "Cf")
    return " ".join(name.split())


class _BoundedGzipFile(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        if self.tell() > MAX_COMPRESSION_RATIO * max(cast(IO[bytes], self.fileobj).tell(), 100_000):
            raise InputError(f"decompresses to more than the limit of {MAX_COMPRESSION_RATIO} times its size")
        return data


@contextmanager
def open_input_file(path: str) -> Iterator[IO[bytes]]:
    """Open `path` for reading, and decompress it if gzipped. Errors become an `InputError` that names `path`."""
    try:
        with Path(path).open("rb") as file:
            yield cast(IO[bytes], _BoundedGzipFile(fileobj=file)) if file.peek(2)[:2] == b"\x1f\x8b" else file
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except EOFError:
        raise InputError(f"{path}: the file is truncated: its gzip data ends too soon") from None
    except UnicodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (OSError, zlib.error, csv.Error, pa.ArrowException) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None


def read_head(file: IO[bytes]) -> bytes:
    """Return the first block of `file` without a byte-order mark or leading whitespace, and rewind."""
    head = file.read(BLOCK_BYTES).removeprefix(codecs.BOM_UTF8).lstrip()
    file.seek(0)
    return head


@dataclass(frozen=True)
class RowBlock:
    """Consecutive rows of a table, as Arrow columns keyed by role."""

    columns: Mapping[str, Any]
    describe_row: Callable[[int], str]
    """Names a row for a message, such as "line 7"."""

    def create_error(self, row: int, reason: str) -> InputError:
        return InputError(f"{self.describe_row(int(row))}: {reason}")

    def read_text(self, role: str) -> Any:
        return pc.utf8_trim_whitespace(self.columns[role].cast(pa.string())).fill_null("")

    def match_values(self, role: str, values: Sequence[str]) -> Bools:
        return pc.is_in(self.read_text(role), pa.array(values)).to_numpy(zero_copy_only=False)

    def read_numbers(self, role: str, parse: Callable[[str], float] = float) -> Floats:
        """Return the column `role` as floats, with NaN for empty cells. `parse` converts cells that Arrow rejects."""
        column = self.columns[role]
        if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
            ticks = column.to_numpy(zero_copy_only=False)
            return (ticks - np.zeros((), ticks.dtype)) / np.timedelta64(1, "s")
        if (values := _cast_to_floats(column)) is not None:
            return values
        if parse is not float and (values := _parse_timestamps(column)) is not None:
            return values
        cells = pc.replace_substring(self.read_text(role), "\N{MINUS SIGN}", "-")
        # Only a comma that cannot be a separator of thousands shows that commas are decimal.
        commas = cells.filter(pc.match_substring(cells, ","))
        has_decimal_commas = (
            len(commas) and not pc.all(pc.match_substring_regex(commas, r"^-?[1-9]\d{0,2},\d{3}$")).as_py()
        )
        has_decimal_commas = has_decimal_commas and not pc.any(pc.match_substring(cells, ".")).as_py()
        normalized = pc.replace_substring(cells, ",", ".") if has_decimal_commas else cells
        normalized = pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_VALUES)), "nan", normalized)
        if (values := _cast_to_floats(normalized)) is not None:
            return values
        encoded = normalized.dictionary_encode()
        parsed = []
        for text in encoded.dictionary.to_pylist():
            try:
                parsed.append(parse(text))
            except ValueError:
                row = pc.index(normalized, text).as_py()
                hint = "; use a decimal point and no separator of thousands" * ("," in (text := cells[row].as_py()))
                hint = hint or "; give seconds, 10:00:00 or 2027-01-31T10:00:00" * (role == "time")
                raise self.create_error(row, f'cannot read "{text[:40]}" as {role}{hint}') from None
        return np.array(parsed)[encoded.indices.to_numpy()]


class TableReader:
    """A Parquet file or delimited text.

    `roles` gives each column's index, or patterns for its heading, the best first. The roles in `required_roles` are
    required, and so is a position if `has_position`. Text needs no header if all of those are indices.
    """

    def __init__(
        self,
        file: IO[bytes],
        roles: Mapping[str, list[str] | int],
        required_roles: Sequence[str] = (),
        has_position: bool = True,
    ) -> None:
        self.file = file
        self.roles = {**POSITION_PATTERNS, **roles}
        self.required_roles = required_roles
        self.position_columns = POSITION_COLUMNS if has_position else ((),)
        self.missing: list[str] | None = None
        """The required roles that the closest candidate for a header lacks."""
        self.parquet: Any = None
        self.tail = b""
        """The last bytes of text that were read."""
        head = file.read(BLOCK_BYTES)
        file.seek(0)
        if head.startswith(b"PAR1"):
            self._open_parquet()
        elif head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError("this is a workbook or a zip file; save the table as CSV")
        else:
            self._find_header(head)
        self.uses_degrees = not {"x", "y"} <= set(self.columns)

    def __iter__(self) -> Iterator[RowBlock]:
        return self._read_parquet_blocks() if self.parquet else self._read_text_blocks()

    def read_positions(self, block: RowBlock) -> Floats:
        """Return the positions of `block`, shape [rows, 2]: longitude and latitude if `uses_degrees`, else x and y."""
        for role in self.columns.keys() & {"lon_lat", "lat_lon"}:
            pairs = pc.extract_regex(cells := block.read_text(role), POINT)
            is_invalid = pairs.is_null().to_numpy(zero_copy_only=False) & ~block.match_values(role, [""])
            for row in np.flatnonzero(is_invalid)[:1]:
                raise block.create_error(row, f'cannot read "{cells[row].as_py()[:40]}" as a point')
            block = RowBlock(dict(zip(role.split("_"), pairs.flatten(), strict=True)), block.describe_row)
        return np.column_stack([block.read_numbers(role) for role in (("lon", "lat") if self.uses_degrees else "xy")])

    def _match_header(self, headings: Sequence[str]) -> bool:
        headings = headings[:MAX_COLUMNS]
        self.column_names = [normalize_heading(heading) for heading in headings]
        self.columns: dict[str, int] = {}
        for role, patterns in self.roles.items():
            if isinstance(patterns, int):
                self.columns |= {role: patterns} if patterns < len(headings) else {}
                continue
            matches_by_pattern = (
                [i for i, text in enumerate(self.column_names) if re.fullmatch(pattern, text)] for pattern in patterns
            )
            matches: list[int] = next(filter(None, matches_by_pattern), [])
            if len(matches) > 1:
                first, second = (headings[i][:40] for i in matches[:2])
                raise InputError(f'the columns "{first}" and "{second}" could both be {role}; rename one')
            if matches:
                self.columns[role] = matches[0]
        position = max(
            self.position_columns, key=lambda roles: sum(role in self.columns for role in roles) / (len(roles) or 1)
        )
        missing = [role for role in dict.fromkeys([*self.required_roles, *position]) if role not in self.columns]
        if missing and (self.missing is None or len(missing) < len(self.missing)):
            self.missing = missing
        return not missing

    def _create_header_error(self, first_line: str) -> InputError:
        required = [role for role in self.required_roles if role not in POSITION_ROLES]
        expected = ", ".join(required + ["x and y (or lon and lat)"] * any(self.position_columns))
        missing = self.missing or [role for role in self.required_roles if role in POSITION_ROLES] or ["x", "y"]
        message = f"found no header with the columns {expected}; the file has {first_line[:200]!r}"
        return MissingColumnsError(f"{message}, and lacks {', '.join(missing)}", missing)

    def _open_parquet(self) -> None:
        from pyarrow.parquet import ParquetFile

        try:
            self.parquet = ParquetFile(self.file, pre_buffer=False, buffer_size=BLOCK_BYTES)
        except (pa.ArrowInvalid, OSError):
            raise InputError("the Parquet file is truncated or damaged: its footer is missing") from None
        if not self._match_header(self.parquet.schema_arrow.names):
            raise self._create_header_error(", ".join(self.parquet.schema_arrow.names))

    def _read_parquet_blocks(self) -> Iterator[RowBlock]:
        names = {role: self.parquet.schema_arrow.names[i] for role, i in self.columns.items()}
        row_count = 0
        for batch in self.parquet.iter_batches(columns=list(set(names.values())), use_threads=False):
            yield RowBlock(
                {role: batch[name] for role, name in names.items()}, _build_row_describer("row", row_count + 1)
            )
            row_count += len(batch)

    def _find_header(self, head: bytes) -> None:
        lines = head.splitlines(keepends=True)[:HEADER_LINES]
        texts = [line[:20_000].decode("utf-8-sig").strip("\r\n") for line in lines]
        indices = {role: column for role, column in self.roles.items() if isinstance(column, int)}
        headerless = any(
            position and {*self.required_roles, *position} <= set(indices) for position in self.position_columns
        )
        for self.header_line, text in enumerate(texts, 1):
            # Without headings to match, a comma may be a decimal mark, so it comes after the other separators.
            for self.separator in ";\t|, " if headerless else ",;\t| ":
                cells = text.lstrip("#").split() if self.separator == " " else None
                cells = cells or next(csv.reader([text], delimiter=self.separator), [])
                if not self._match_header([""] * len(cells) if headerless else cells):
                    continue
                if headerless:
                    values = [cells[self.columns[role]] for role in self.columns.keys() & {"time", *POSITION_ROLES}]
                    if not any(map(NUMERIC_CELL.fullmatch, values)) or text.startswith("# "):
                        continue
                    self.header_line -= 1
                self.file.seek(sum(map(len, lines[: self.header_line])))
                return
        raise self._create_header_error(next((text for text in texts if text.strip()), ""))

    def _read_text_blocks(self) -> Iterator[RowBlock]:
        names = [str(i) for i in range(len(self.column_names))]
        name_by_role = {role: names[i] for role, i in self.columns.items()}
        for line, data in read_line_blocks(self.file, self.header_line + 1):
            self.tail = data[-2000:]
            data = data.removeprefix(codecs.BOM_UTF8)
            if self.separator == " ":
                data = b"\n".join(b" ".join(row.split()) for row in data.splitlines()) + b"\n"
            # Comments and rows of blanks become empty lines, which keeps the count of lines.
            if b"#" in data[:1] or b"\n#" in data or b" \n" in data or b" \r" in data:
                data = re.sub(rb"(?m)^(#(?![^\s,;|]*[,;|\t]).*?| +)(?=\r?$)", b"", data)
            invalid_rows: list[Any] = []
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=4 * BLOCK_BYTES),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    ignore_empty_lines=False,
                    invalid_row_handler=lambda row, invalid_rows=invalid_rows: invalid_rows.append(row) or "skip",
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=list(set(name_by_role.values())),
                    column_types=dict.fromkeys(names, pa.binary()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            if invalid_rows:
                row = invalid_rows[0]
                raise InputError(
                    f"line {line + row.number - 1}: the header has {len(names)} cells, but "
                    f"{row.text[:60]!r} has {row.actual_columns}; is the file truncated?"
                )
            columns = {role: table[name].combine_chunks().cast(pa.string()) for role, name in name_by_role.items()}
            yield RowBlock(columns, _build_row_describer("line", line))


def read_line_blocks(file: IO[bytes], line: int = 1) -> Iterator[tuple[int, bytes]]:
    """Yield blocks of complete lines, each with the number of its first line, counting from `line`."""
    remainder = b""
    while chunk := file.read(BLOCK_BYTES):
        data = remainder + chunk
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
        if len(chunk) < BLOCK_BYTES:
            end = len(data)
        elif not end:
            raise InputError(f"line {line} is longer than the limit of {BLOCK_BYTES >> 20} MB")
        yield line, data[:end]
        line = line + count_lines(data, end)
        remainder = data[end:]
    if remainder:
        yield line, remainder


def count_lines(data: bytes, end: int) -> int:
    """Count the newlines in `data[:end]`, several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8, end) == ord("\n")))


def _cast_to_floats(column: Any) -> Floats | None:
    """Return `column` as floats, or None. Arrow is slow to reject a whole column, so 100 cells are tried first."""
    try:
        column[:100].cast(pa.float64(), safe=False)
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def _parse_timestamps(column: Any) -> Floats | None:
    """Return Unix times if the cells are ISO 8601, either all with a UTC offset or all without."""
    for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            column[:100].cast(timestamp_type)
            return column.cast(timestamp_type).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    return None


def _build_row_describer(unit: str, first: int) -> Callable[[int], str]:
    return lambda row: f"{unit} {first + row}"
