"""Nested values as one safetensors file: for checkpoints and messages, where pickle would run code."""

import json
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np
from safetensors.numpy import load, save

SCALARS = {type(None), bool, int, float, str}
SEQUENCES: dict[str, Any] = {cls.__name__: cls for cls in (list, tuple, set, frozenset, deque)}


def dumps(value: Any, *classes: type) -> bytes:
    """Serialize `value`. `classes` are the dataclasses and mappings that it may contain; others raise `TypeError`.

    An array that is referenced twice is stored once, and `loads` restores the shared reference.
    """
    return save({name: np.asarray(array, order="C") for name, array in encode_tensors(value, classes).items()})


def encode_tensors(
    value: Any, classes: tuple[type, ...], wrappers: Mapping[type, Callable[[Any], Any]] | None = None
) -> dict[str, Any]:
    """Return the named arrays that represent `value`, without copying any. "tree" holds the structure as JSON.

    `wrappers` maps a class that wraps one array to the function that returns that array.
    """
    tensors: dict[str, Any] = {}
    stored: dict[int, tuple[str, Any]] = {}  # holding each object keeps its id from being used again

    def store_array(item: Any, convert: Callable[[Any], Any]) -> str:
        if id(item) not in stored:
            stored[id(item)] = str(len(stored)), item
            tensors[stored[id(item)][0]] = convert(item)
        return stored[id(item)][0]

    def encode_entry(key: Any, item: Any) -> list[Any]:
        try:
            return [encode_item(key), encode_item(item)]
        except TypeError as error:
            raise TypeError(f"{key}: {error}" if isinstance(key, str) else error) from None

    def encode_item(item: Any) -> Any:
        if type(item) in SCALARS:
            return item
        if isinstance(item, np.ndarray | np.generic) and item.dtype.kind in "fiub":
            tag = "array" if isinstance(item, np.ndarray) else "scalar"
            return [tag, store_array(item, np.asarray)]
        if isinstance(item, bytes):
            return ["bytes", store_array(item, lambda data: np.frombuffer(data, np.uint8))]
        if type(item) in SEQUENCES.values():
            return [type(item).__name__, [encode_item(child) for child in item], getattr(item, "maxlen", None)]
        if wrappers and type(item) in wrappers:
            return ["wrapped", store_array(item, wrappers[type(item)])]
        match _get_class_layout(item.__class__, classes):
            case (tag, None):
                return [tag, [encode_entry(*pair) for pair in item.items()]]
            case (tag, names):
                return [tag, {name: encode_item(getattr(item, name)) for name in names}]
        if isinstance(item, np.random.Generator) and isinstance(item.bit_generator, np.random.PCG64):
            return ["generator", encode_item(item.bit_generator.state)]
        raise TypeError(f"a {type(item).__name__} cannot be stored")

    tree = np.frombuffer(json.dumps(encode_item(value)).encode(), np.uint8)
    encoded = tensors | {"tree": tree}
    tensors.clear()  # the recursive closure is a reference cycle, which would keep every array alive
    stored.clear()
    return encoded


@lru_cache(maxsize=256)
def _get_class_layout(value_class: type, classes: tuple[Any, ...]) -> tuple[str, Any] | None:
    """Return the tag of `value_class`, and its field names unless it is a mapping; None if it is not allowed."""
    if not (cls := next((cls for cls in (*classes, dict) if issubclass(value_class, cls)), None)):
        return None
    return cls.__name__, [field.name for field in fields(cls)] if is_dataclass(cls) else None


def loads(data: bytes, *classes: type) -> Any:
    """Deserialize the `data` of `dumps`. Only built-in values, arrays and instances of `classes` are constructed."""
    return decode_tensors(load(data).pop, classes)


def decode_tensors(
    read_tensor: Callable[[str], Any], classes: tuple[type, ...], wrap: Callable[[Any], Any] = np.asarray
) -> Any:
    """Invert `encode_tensors`. `read_tensor` is called once for each name, and `wrap` rebuilds a wrapped array."""
    class_by_name = {cls.__name__: cls for cls in (*classes, dict)}

    @cache
    def read_leaf(tag: str, name: str) -> Any:
        array = read_tensor(name)
        if tag == "bytes":
            return array.tobytes()
        return wrap(array) if tag == "wrapped" else array[()] if tag == "scalar" else array

    def decode_item(item: Any) -> Any:
        if not isinstance(item, list):
            return item
        tag, content = item[:2]
        if tag in SEQUENCES:
            parts = map(decode_item, content)
            return deque(parts, item[2]) if tag == "deque" else SEQUENCES[tag](parts)
        if tag in ("array", "scalar", "bytes", "wrapped"):
            return read_leaf(tag, content)
        if tag == "generator":
            generator = np.random.default_rng()
            generator.bit_generator.state = decode_item(content)
            return generator
        if isinstance(content, dict):
            return class_by_name[tag](**{name: decode_item(child) for name, child in content.items()})
        mapping = class_by_name[tag]()  # an `ArrayRecord`'s constructor would copy each array
        for key, child in content:
            mapping[decode_item(key)] = decode_item(child)
        return mapping

    value = decode_item(json.loads(read_tensor("tree").tobytes()))
    read_leaf.cache_clear()  # the recursive closure is a reference cycle, which would keep every array alive
    return value
