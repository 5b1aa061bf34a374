"""A model's file: its arrays, and the settings that determine their meaning."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ...sim.core.arrays import Model
from ...sim.core.exceptions import InputError, format_error
from .base import ServiceSettings


def serialize_model(model: Model, settings: ServiceSettings) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in model.items()}
    return save(arrays, {"motorcade": settings.model_dump_json(include=set(settings.saved_keys))})


def read_model(path: str | Path, settings: ServiceSettings | None = None) -> tuple[Model, dict[str, Any]]:
    """Return the arrays and the stored settings. Raises `InputError` if those differ from `settings`."""
    try:
        with safe_open(path, "numpy") as file:
            model = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            stored = dict(json.loads((file.metadata() or {}).get("motorcade", "{}")))
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        raise InputError(f"cannot read {path}: {format_error(error)}") from None
    for key, value in stored.items():
        if (provided := getattr(settings, key, value)) != value:
            raise InputError(f"{path} was trained with {key} = {value}, not {provided}")
    return model, stored
