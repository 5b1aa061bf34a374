"""The metadata files of a highD or inD recording, which lie beside its `NN_tracks.csv`."""

import math
from pathlib import Path

from ...core.exceptions import InputError
from ...core.table_reader import TableReader, open_input_file

METADATA_NAMES = ("recordingMeta", "tracksMeta")


def get_metadata_path(tracks_path: Path, name: str) -> Path:
    prefix, separator, _ = tracks_path.name.partition("_")
    return tracks_path.with_name(f"{prefix}_{name}.csv" if separator else f"{name}.csv")


def read_frame_rate(tracks_path: Path) -> float:
    """Return the recording's frames per second."""
    path = get_metadata_path(tracks_path, "recordingMeta")
    if not path.is_file():
        raise InputError(f"times are frame numbers, so {path.name} must be in the same directory and give frameRate")
    with open_input_file(str(path)) as file:
        table = TableReader(file, {"frameRate": ["frame_?rate"]}, required_roles=["frameRate"], has_position=False)
        rates = {rate for block in table for rate in block.read_numbers("frameRate").tolist() if not math.isnan(rate)}
        if len(rates) != 1 or not 0 < min(rates) < math.inf:
            raise InputError("frameRate must be one positive number")
    return rates.pop()


def read_pedestrian_ids(tracks_path: Path) -> list[str]:
    """Return the ids of the tracks whose class is pedestrian. inD has such tracks, and highD has none."""
    path = get_metadata_path(tracks_path, "tracksMeta")
    if not path.is_file():
        return []
    with open_input_file(str(path)) as file:
        table = TableReader(
            file, {"id": ["trackid", "id"], "class": ["class"]}, required_roles=["id", "class"], has_position=False
        )
        masks = ((block, block.match_values("class", ["pedestrian", "Pedestrian"])) for block in table)
        return [track_id for block, mask in masks for track_id in block.read_text("id").filter(mask).to_pylist()]
