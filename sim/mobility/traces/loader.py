"""Loading a trace, with the reader that each file's content selects."""

import re
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ...core.exceptions import InputError
from .formats import FORMATS, TableFormat
from .settings import TraceSettings
from .trace import Trace

if TYPE_CHECKING:
    from .samples import TraceBuilder

SAMPLE_FILENAME = re.compile(r"(?i)(?![._]|readme|licen[cs]e).*\.(csv|tsv|txt|dat|parquet|gpx)(\.gz)?")


def read_trace(settings: TraceSettings) -> Trace:
    # The readers load Arrow, which a run on the built-in road does not need.
    """Read the file or directory `settings.trace`. Raises `InputError`, with the path, for invalid content."""
    from ...core.table_reader import open_input_file

    if settings.trace is None:
        raise InputError("mobility.trace: no file is named")
    in_directory = Path(settings.trace).is_dir()
    samples = None
    for path in _list_sample_files(settings):
        with open_input_file(str(path)) as file:
            file_samples = _read_samples(file, path, settings, in_directory)
            if samples and file_samples:
                samples.extend(file_samples)
            samples = samples or file_samples
    try:
        if samples is None:
            raise InputError("the directory has no trace file with samples" if in_directory else "the file is empty")
        trace = samples.build_trace(settings.units, settings.max_gap_s)
    except InputError as error:
        raise InputError(f"{settings.trace}: {error}") from None
    if settings.speed_scale == 1:
        return trace
    start_s = trace.start_s if settings.start_s is None else settings.start_s
    return replace(trace, time_s=start_s + (trace.time_s - start_s) / settings.speed_scale)


def list_trace_files(settings: TraceSettings) -> list[Path]:
    """Return every file whose content determines the trace."""
    from .recordings import METADATA_NAMES, get_metadata_path

    paths = _list_sample_files(settings)
    metadata_paths = {get_metadata_path(path, name) for path in paths for name in METADATA_NAMES}
    return paths + sorted(filter(Path.is_file, metadata_paths))


def _list_sample_files(settings: TraceSettings) -> list[Path]:
    if settings.trace is None:
        return []
    if not (path := Path(settings.trace)).is_dir():
        return [path]
    files = path.glob(FORMATS.get(settings.format, TableFormat()).file_pattern)
    return sorted(file for file in files if file.is_file() and SAMPLE_FILENAME.fullmatch(file.name))


def _read_samples(file: IO[bytes], path: Path, settings: TraceSettings, in_directory: bool) -> "TraceBuilder | None":
    """Return the samples of one file, or None if it is empty."""
    from ...core.table_reader import read_head
    from .bonnmotion import read_bonnmotion
    from .fcd import read_fcd
    from .gpx import read_gpx
    from .ns2 import read_ns2
    from .tabular import read_tabular

    if not (head := read_head(file)):
        return None
    if head.startswith(b"<"):
        _reject_table_settings(settings, "XML")
        if re.search(rb"(?i)<gpx[\s>]", head[:100_000]):
            return read_gpx(file, name_prefix=f"{path.stem}/" if in_directory else "")
        return read_fcd(file)
    if settings.format == "bonnmotion" or (settings.format == "auto" and ".movements" in map(str.lower, path.suffixes)):
        _reject_table_settings(settings, "bonnmotion")
        return read_bonnmotion(file)
    if settings.format.startswith("ns-2") or re.search(rb"(?im)^[ \t]{0,99}\$(node_\(|ns_?\s)", head[:100_000]):
        _reject_table_settings(settings, "ns-2")
        return read_ns2(file, settings.format)
    return read_tabular(file, path, settings, in_directory)


def _reject_table_settings(settings: TraceSettings, file_format: str) -> None:
    """Refuse the keys that a file in `file_format`, which is not a table, would ignore."""
    defaults = TraceSettings()
    for key in (
        "columns",
        "time_unit",
        "length_unit",
        *([] if settings.format.startswith(file_format) else ["format"]),
    ):
        if dict(settings)[key] != dict(defaults)[key]:
            raise InputError(f"the file is {file_format}, to which mobility.{key} does not apply; unset that key")
