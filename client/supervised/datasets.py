"""Loading labelled images."""

import gzip
import zipfile
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...sim.core.arrays import Ints
from ...sim.core.exceptions import InputError
from ...sim.core.rng import create_rng

MAX_BYTES = 16 * 2**30
MAX_CLASSES = 10_000
IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
IDX_NAMES = {"x_train": "train-images", "y_train": "train-labels", "x_test": "t10k-images", "y_test": "t10k-labels"}
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ImageDataset:
    """Shaped (image, channel, row, column) in the file's own type; a table of features is one row high."""

    x_train: NDArray[Any]
    y_train: Ints
    x_test: NDArray[Any]
    y_test: Ints
    class_count: int
    scale: float
    """The factor that maps the largest magnitude in `x_train` to 1."""


@lru_cache(maxsize=4)
def load_dataset(path: str | None) -> ImageDataset:
    """Load the .npz file or directory of IDX files at `path`, or scikit-learn's digits if it is None."""
    if path is None:
        from sklearn.datasets import load_digits

        digits = load_digits()
        return _build_dataset({"x": digits.images.astype(np.uint8), "y": digits.target})
    try:
        return _build_dataset(_read_idx_directory(Path(path)) if Path(path).is_dir() else _read_npz(path))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def load_service_dataset(service: str, path: str | None) -> ImageDataset:
    """Return `load_dataset(path)`. An error names the key `data` of `service`."""
    try:
        return load_dataset(path)
    except InputError as error:
        raise InputError(f"services.{service}.data: {error}") from None


def _read_npz(path: str) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
            raise ValueError(f"it decompresses to more than {MAX_BYTES >> 30} GB")
    with np.load(path) as file:
        return {name.lower(): file[name] for name in file}


def _read_idx_directory(directory: Path) -> Arrays:
    arrays = {}
    for key, stem in IDX_NAMES.items():
        stems = (stem, stem.replace("t10k", "test"))
        files = [
            file
            for file in sorted(directory.iterdir())
            if file.is_file() and any(alternative in file.name.lower() for alternative in stems)
        ]
        if len({file.name.removesuffix(".gz") for file in files}) != 1:
            raise ValueError(f'needs one file with "{stem}" in its name, and has {len(files)}')
        with gzip.open(files[0]) if files[0].suffix == ".gz" else files[0].open("rb") as file:
            header = file.read(4)
            if len(header) < 4 or header[:2] != b"\0\0" or header[2] not in IDX_TYPES:
                raise ValueError(f"{files[0].name} is not an IDX file")
            shape = np.frombuffer(file.read(4 * header[3]), ">u4")
            dtype = np.dtype(IDX_TYPES[header[2]])
            if (size := np.prod(shape, dtype=float) * dtype.itemsize) > MAX_BYTES:
                raise ValueError(f"{files[0].name} is larger than {MAX_BYTES >> 30} GB")
            if len(data := file.read(int(size))) < size:
                raise ValueError(f"{files[0].name} is truncated")
        arrays[key] = np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
        if key.startswith("y") and "qmnist" in files[0].name.lower() and arrays[key].ndim == 2:
            arrays[key] = arrays[key][:, 0]  # the class; the other columns describe the writer and the source
    return arrays


def _build_dataset(arrays: Arrays) -> ImageDataset:
    if arrays.keys() >= IDX_NAMES.keys():
        splits = [(arrays[f"x_{split}"], arrays[f"y_{split}"]) for split in ("train", "test")]
    elif arrays.keys() >= {"x", "y"}:
        splits = [(arrays["x"], arrays["y"])]
    else:
        raise ValueError(f"needs arrays x and y, or {', '.join(IDX_NAMES)}; it has {', '.join(arrays) or 'none'}")
    splits = [(_to_channels_first(x), _decode_labels(y)) for x, y in splits]
    if any(len(x) != len(y) or len(x) < 2 for x, y in splits) or splits[0][0].shape[1:] != splits[-1][0].shape[1:]:
        raise ValueError("needs a label for each image, two images at least, and all images of one size")
    if len(splits) == 1:  # a fifth is held out, the same for every seed
        (x, y), order = splits[0], create_rng("held out").permutation(len(splits[0][1]))
        splits = [(x[rows], y[rows]) for rows in np.split(order, [len(order) * 4 // 5])]
    (x_train, y_train), (x_test, y_test) = splits
    classes, labels = np.unique(np.concatenate([y_train, y_test]), return_inverse=True)
    if len(classes) < 2:
        raise ValueError(f"every label is {classes[0]}; classification needs two classes at least")
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"it has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}")
    scale = 1 / (max(float(x_train.max()), -float(x_train.min())) or 1)
    return ImageDataset(
        x_train=x_train,
        y_train=labels[: len(y_train)],
        x_test=x_test,
        y_test=labels[len(y_train) :],
        class_count=len(classes),
        scale=scale,
    )


def _to_channels_first(x: NDArray[Any]) -> NDArray[Any]:
    if not 2 <= x.ndim <= 4 or x.dtype.kind not in "fiub" or (x.dtype.kind == "f" and not np.isfinite(x).all()):
        raise ValueError(f"images must be finite numbers in 2 to 4 dimensions; these are {x.dtype} of shape {x.shape}")
    if x.ndim == 4:
        x = x.transpose(0, 3, 1, 2) if x.shape[3] < x.shape[1] else x
    return np.ascontiguousarray(x).reshape(len(x), *[1] * (4 - x.ndim), *x.shape[1:])


def _decode_labels(y: NDArray[Any]) -> NDArray[Any]:
    """Return one label per image from numbers or names in a row or column, or from one-hot or probability vectors."""
    if (y := y.squeeze()).ndim > 1:
        if y.ndim > 2 or y.dtype.kind not in "fiub" or y.min() < 0 or not np.allclose(y.sum(axis=1), 1, atol=1e-2):
            raise ValueError(f"labels of shape {y.shape} are not one-hot; give one class for each image, "
                             "such as the column y[:, 0]")  # fmt: skip
        y = y.argmax(axis=1)
    y = y.ravel()
    if y.dtype.kind == "f" and not np.array_equal(y, np.rint(y)):
        raise ValueError("labels must be whole numbers or names")
    return y
