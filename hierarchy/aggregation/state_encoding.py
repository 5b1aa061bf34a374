"""Encodes the attributes of a user's objects as data that `serialization` can store. `state_decoding` is the inverse.

Scalars, numeric arrays and bytes encode as themselves. Any other value encodes as a dict with a "kind", and with an
"index" by which later references to the same object name it. The data holds names of classes and functions, never code.

A `template` is the value at the same attribute path in a newly constructed strategy. It supplies what data cannot
describe, such as a lambda or a local class.
"""

import _thread
import functools
import importlib
import logging
import random
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from ..protocol.flower_compat import SERIALIZABLE_CLASSES
from ..protocol.serialization import SCALARS

Encoded = dict[str, Any]
CONTAINERS = (dict, OrderedDict, defaultdict, Counter, list, tuple, set, frozenset, deque)
STANDARD_TYPES = {cls.__name__: cls for cls in (*CONTAINERS, int, float, str, bool, SimpleNamespace)}
STATELESS_TYPES = (ModuleType, logging.Logger, _thread.LockType, _thread.RLock)
IMMUTABLE_TYPES = (re.Pattern, Decimal, timedelta)
HEAP_TYPE_FLAG = 1 << 9
"""Py_TPFLAGS_HEAPTYPE, which every class defined in Python has."""


def resolve_name(name: str) -> Any:
    """Return the class or function `module:qualname`. Of the standard library, only `STANDARD_TYPES` resolve."""
    module_name, _, qualname = name.partition(":")
    if module_name.partition(".")[0] in sys.stdlib_module_names:
        return STANDARD_TYPES[qualname]
    value = functools.reduce(getattr, qualname.split("."), importlib.import_module(module_name))
    if _format_name(value) != name:
        raise LookupError(name)
    return value


def get_attributes(value: Any) -> dict[str, Any]:
    """Return the instance attributes and slots of `value`, ignoring any `__getstate__` of its class."""
    state: Any = object.__getstate__(value)
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state or {})


def get_item(template: Any, key: Any) -> Any:
    """Return `template[key]`, or None if `template` is no container or lacks `key`."""
    if isinstance(template, dict):
        return template.get(key)
    if isinstance(template, list | tuple | deque) and isinstance(key, int) and key < len(template):
        return template[key]
    return None


def get_closure(function: FunctionType) -> dict[str, Any]:
    """Return the bound variables of the closure of `function`, by name."""
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an unbound cell
            variables[name] = cell.cell_contents
    return variables


class StateEncoder:
    """Encodes one object graph. `errors` lists the attribute path and type of each value that has no encoding."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.visited = {id(root): (index, root) for index, root in enumerate(roots)}
        """By `id`, each object's index and the object, which keeps that `id` from being reused."""
        self.errors: list[str] = []

    def encode(self, value: Any, template: Any, path: str) -> Any:
        if type(value) in SCALARS or type(value) is bytes or _is_numeric_array(value):
            return value
        if id(value) in self.visited:
            return {"kind": "reference", "index": self.visited[id(value)][0]}
        index = len(self.visited)
        self.visited[id(value)] = index, value
        encoded = self._encode_by_type(value, template if type(template) is type(value) else None, path)
        if encoded is None:
            self.errors.append(f"{path} ({type(value).__name__})")
            return None
        return encoded | {"index": index} | ({"shared": True} if value is template else {})

    def encode_instance(self, value: Any, template: Any, path: str) -> Encoded:
        """Encode the attributes of `value`, or the result of its `__getstate__` if its class defines one."""
        template_attributes = {} if template is None else get_attributes(template)
        attributes = get_attributes(value)
        deleted = [name for name in template_attributes if name not in attributes]
        if type(value).__getstate__ is not object.__getstate__:
            attributes = value.__getstate__()
            if not isinstance(attributes, dict):
                return {"state": self.encode(attributes, None, f"{path}.__getstate__()")}
        return {"attributes": self._encode_fields(attributes, template_attributes, path), "deleted": deleted}

    def _encode_fields(self, fields: dict[str, Any], templates: dict[str, Any], path: str) -> Encoded:
        return {name: self.encode(field, templates.get(name), f"{path}.{name}") for name, field in fields.items()}

    def _encode_by_type(self, value: Any, template: Any, path: str) -> Encoded | None:
        if isinstance(value, SERIALIZABLE_CLASSES):
            return {"kind": "record", "value": value}
        if isinstance(value, IMMUTABLE_TYPES) and value == template:
            return {"kind": "template"}
        if isinstance(value, STATELESS_TYPES):
            return None if template is None else {"kind": "template"}
        if callable(value) and hasattr(value, "__name__") and (name := _find_name(value)):
            return {"kind": "name", "name": name}
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            return self._encode_local_definition(value, template, path)
        if encoded := self._encode_library_value(value, template, path):
            return encoded
        class_name = _find_name(type(value))
        if class_name is None and template is None:
            return None
        if isinstance(value, Enum):
            return {"kind": "enum", "class": class_name, "value": self.encode(value.value, None, path)}
        if isinstance(value, CONTAINERS):
            return self._encode_container(value, template, path) | {"class": class_name}
        encoded = self._encode_object(value, template, path)
        return encoded and encoded | {"class": class_name}

    def _encode_local_definition(self, value: Any, template: Any, path: str) -> Encoded | None:
        if isinstance(value, FunctionType) and template is not None and value.__code__ is template.__code__:
            return {"kind": "closure", "cells": self._encode_fields(get_closure(value), get_closure(template), path)}
        is_same = template is not None and _format_name(value) == _format_name(template)
        return {"kind": "template"} if is_same and not isinstance(value, FunctionType) else None

    def _encode_library_value(self, value: Any, template: Any, path: str) -> Encoded | None:
        """Encode a value of a standard, NumPy or torch type whose state is not in its attributes."""
        torch = sys.modules.get("torch")
        kind: str
        parts: Any
        if type(value) is np.ndarray and value.dtype == object:
            kind = "object_array"
            parts = [value.shape, list(value.flat)]
        elif (type(value) is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            description = np.lib.format.dtype_to_descr(value.dtype)
            kind = "raw_array"
            parts = [description, value.shape, value.tobytes(), isinstance(value, np.generic)]
        elif isinstance(value, np.random.Generator):
            kind = "numpy_generator"
            parts = [value.bit_generator.state]
        elif isinstance(value, np.random.RandomState):
            kind = "numpy_random_state"
            parts = [value.get_state(legacy=False)]
        elif isinstance(value, np.dtype):
            kind = "numpy_dtype"
            parts = [np.lib.format.dtype_to_descr(value)]
        elif type(value) is random.Random:
            kind = "random"
            parts = [value.getstate()]
        elif isinstance(value, PurePath):
            kind = "path"
            parts = [str(value)]
        elif type(value) is datetime:
            kind = "datetime"
            parts = [value.isoformat()]
        elif isinstance(value, range):
            kind = "range"
            parts = [value.start, value.stop, value.step]
        elif isinstance(value, complex):
            kind = "complex"
            parts = [value.real, value.imag]
        elif isinstance(value, MethodType):
            return {"kind": "method", "parts": self._encode_parts(value, template, ("__func__", "__self__"), path)}
        elif isinstance(value, functools.partial):
            return {"kind": "partial", "parts": self._encode_parts(value, template, ("func", "args", "keywords"), path)}
        elif torch and type(value) in (torch.Tensor, torch.nn.Parameter):
            return self._encode_tensor(value, torch, path)
        elif torch and isinstance(value, torch.Generator):
            kind = "torch_generator"
            parts = [str(value.device), value.get_state().numpy()]
        elif torch and isinstance(value, torch.device):
            kind = "torch_device"
            parts = [str(value)]
        elif torch and isinstance(value, torch.dtype):
            kind = "torch_dtype"
            parts = [str(value).removeprefix("torch.")]
        elif torch and isinstance(value, torch.Size):
            kind = "torch_size"
            parts = [list(value)]
        else:
            return None
        return {"kind": kind, "parts": [self.encode(part, None, path) for part in parts]}

    def _encode_parts(self, value: Any, template: Any, names: tuple[str, ...], path: str) -> list[Any]:
        return [self.encode(getattr(value, name), getattr(template, name, None), f"{path}.{name}") for name in names]

    def _encode_tensor(self, tensor: Any, torch: Any, path: str) -> Encoded | None:
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta:
            return None
        flat = tensor.detach().cpu().resolve_conj().contiguous().as_strided([tensor.numel()], [1])
        return {
            "kind": "tensor",
            "bytes": flat.view(torch.uint8).numpy(),  # NumPy has no bfloat16
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "shape": list(tensor.shape),
            "device": str(tensor.device),
            "parameter": isinstance(tensor, torch.nn.Parameter),
            "requires_grad": tensor.requires_grad,
            "grad": self.encode(tensor.grad, None, f"{path}.grad") if tensor.is_leaf else None,
        }

    def _encode_container(self, value: Any, template: Any, path: str) -> Encoded:
        encoded: Encoded = {"kind": "container"}
        if (attributes := getattr(value, "__dict__", None)) and not isinstance(value, tuple | frozenset):
            encoded["attributes"] = self._encode_fields(attributes, getattr(template, "__dict__", {}), path)
        if isinstance(value, defaultdict):
            factory_template = getattr(template, "default_factory", None)
            encoded["factory"] = self.encode(value.default_factory, factory_template, f"{path}.default_factory")
        if isinstance(value, dict):
            encoded["items"] = []
            for key, item in value.items():
                encoded_key = self.encode(key, None, f"a key of {path}")
                item_path = f"{path}[{key!r}]" if type(key) in SCALARS else f"{path}[...]"
                encoded["items"].append([encoded_key, self.encode(item, get_item(template, key), item_path)])
        else:
            encoded["items"] = [
                self.encode(item, get_item(template, index), f"{path}[{index}]") for index, item in enumerate(value)
            ]
        if isinstance(value, deque):
            encoded["maxlen"] = value.maxlen
        return encoded

    def _encode_object(self, value: Any, template: Any, path: str) -> Encoded | None:
        """Prefer `state_dict`, except for torch's classes: theirs omit `training`, gradients and plain attributes."""
        has_state_dict = template is not None and hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
        is_torch = any(cls.__module__.startswith("torch.") for cls in type(value).__mro__)
        if _is_plain_class(type(value)) and (is_torch or not has_state_dict):
            visited_count = len(self.visited)
            error_count = len(self.errors)
            with suppress(TypeError, RuntimeError):  # raised by a __getstate__ that forbids copying
                encoded = self.encode_instance(value, template, path)
                if len(self.errors) == error_count or not has_state_dict:
                    return encoded | {"kind": "object"}
            del self.errors[error_count:]
            while len(self.visited) > visited_count:
                self.visited.popitem()
        if has_state_dict:
            return {"kind": "state_dict", "state": self.encode(value.state_dict(), None, f"{path}.state_dict()")}
        return None


def _is_numeric_array(value: Any) -> bool:
    is_array = type(value) is np.ndarray or isinstance(value, np.generic)
    return is_array and value.dtype.kind in "fiub" and value.dtype.itemsize <= 8


def _is_plain_class(cls: type) -> bool:
    """Return whether the instances of `cls` keep all their state in attributes, and none in a C structure."""
    return cls is SimpleNamespace or (
        cls is not object
        and all(
            base.__flags__ & HEAP_TYPE_FLAG and not isinstance(vars(base).get("__new__"), BuiltinFunctionType)
            for base in cls.__mro__[:-1]
        )
        and any("__dict__" in vars(base) or "__slots__" in vars(base) for base in cls.__mro__)
    )


def _format_name(definition: Any) -> str:
    name = getattr(definition, "__qualname__" if isinstance(definition, type | FunctionType) else "__name__", "")
    return f"{getattr(definition, '__module__', None)}:{name}"


def _find_name(definition: Any) -> str | None:
    """Return the name that `resolve_name` resolves to `definition`, if there is one."""
    with suppress(LookupError, AttributeError, ImportError, ValueError):
        if resolve_name(name := _format_name(definition)) is definition:
            return name
    return None
