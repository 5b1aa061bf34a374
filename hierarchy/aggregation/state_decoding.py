"""Rebuilds what `state_encoding` encoded.

Objects of a newly constructed strategy are updated in place where their types match, so that references that the
encoding cannot see, such as an optimizer's hooks, stay valid. No stored name is called: instances come from `__new__`.
"""

import functools
import importlib
import random
from collections import defaultdict, deque
from collections.abc import Callable, Container, Iterable
from datetime import datetime
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from .state_encoding import Encoded, get_attributes, get_closure, get_item, resolve_name

BIT_GENERATORS = {
    cls.__name__: cls
    for cls in (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
}


class StateDecoder:
    """Decodes one object graph. `shared_ids` are the `id`s of the objects that all instances of the strategy share."""

    def __init__(self, roots: Iterable[Any], shared_ids: Container[int]) -> None:
        self.objects: dict[int, Any] = dict(enumerate(roots))
        self.shared_ids = shared_ids
        self.used_ids = {id(root) for root in self.objects.values()}

    def decode(self, encoded: Any, template: Any) -> Any:
        if type(encoded) is not dict:
            return encoded
        if encoded["kind"] == "reference":
            return self.objects[encoded["index"]]
        return self._register(encoded, self._decode_by_kind(encoded, template))

    def decode_instance(self, encoded: Encoded, target: Any) -> None:
        """Apply the result of `StateEncoder.encode_instance` to `target`."""
        if "state" in encoded:
            target.__setstate__(self.decode(encoded["state"], None))
            return
        templates = get_attributes(target)
        attributes = self._decode_fields(encoded["attributes"], templates)
        if hasattr(type(target), "__setstate__") and not isinstance(object.__getstate__(target), tuple):
            target.__setstate__(attributes)
        else:
            for name, value in attributes.items():
                object.__setattr__(target, name, value)  # also for frozen dataclasses
        for name in get_attributes(target).keys() & encoded["deleted"]:
            object.__delattr__(target, name)

    def _decode_fields(self, fields: Encoded, templates: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(field, templates.get(name)) for name, field in fields.items()}

    def _register(self, encoded: Encoded, value: Any) -> Any:
        self.objects[encoded["index"]] = value
        self.used_ids.add(id(value))
        return value

    def _can_update(self, encoded: Encoded, template: Any, cls: type) -> bool:
        """A module-level default that this strategy had replaced must keep its value for the other strategies."""
        is_private = id(template) not in self.shared_ids or encoded.get("shared", False)
        return type(template) is cls and id(template) not in self.used_ids and is_private

    def _decode_by_kind(self, encoded: Encoded, template: Any) -> Any:
        match kind := encoded["kind"]:
            case "record":
                return encoded["value"]
            case "name":
                return resolve_name(encoded["name"])
            case "template":
                return _require(template)
            case "closure":
                return self._decode_closure(encoded, _require(template))
            case "enum":
                return _get_class(encoded, template)._value2member_map_[self.decode(encoded["value"], None)]
            case "tensor":
                return self._decode_tensor(encoded, template)
            case "container":
                return self._decode_container(encoded, template)
            case "state_dict":
                self._register(encoded, _require(template)).load_state_dict(self.decode(encoded["state"], None))
                return template
            case "object":
                cls = _get_class(encoded, template)
                target = template if self._can_update(encoded, template, cls) else _allocate(cls, template)
                self.decode_instance(encoded, self._register(encoded, target))
                return target
        names = {"method": ("__func__", "__self__"), "partial": ("func", "args", "keywords")}.get(kind, ())
        templates = [getattr(template, name, None) for name in names]
        parts = [self.decode(part, get_item(templates, index)) for index, part in enumerate(encoded["parts"])]
        return CONSTRUCTORS[kind](*parts)

    def _decode_closure(self, encoded: Encoded, function: FunctionType) -> FunctionType:
        self._register(encoded, function)
        variables = self._decode_fields(encoded["cells"], get_closure(function))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if name in variables:
                cell.cell_contents = variables[name]
        return function

    def _decode_tensor(self, encoded: Encoded, template: Any) -> Any:
        torch = _import_torch()
        data = torch.empty(encoded["shape"], dtype=getattr(torch, encoded["dtype"]))
        data.reshape(-1).view(torch.uint8).numpy()[:] = encoded["bytes"]
        data = data.to(template.device if isinstance(template, torch.Tensor) else encoded["device"])
        tensor = torch.nn.Parameter(data, requires_grad=False) if encoded["parameter"] else data
        if self._can_update(encoded, template, type(tensor)) and template.is_leaf and template.dtype == data.dtype:
            tensor = template
            tensor.data = data
        self._register(encoded, tensor.requires_grad_(encoded["requires_grad"]))
        tensor.grad = self.decode(encoded["grad"], tensor.grad)
        return tensor

    def _decode_container(self, encoded: Encoded, template: Any) -> Any:
        cls = _get_class(encoded, template)
        if issubclass(cls, tuple | frozenset):
            items = [self.decode(item, get_item(template, index)) for index, item in enumerate(encoded["items"])]
            return tuple.__new__(cls, items) if issubclass(cls, tuple) else frozenset.__new__(cls, items)
        target = self._register(encoded, template if self._can_update(encoded, template, cls) else cls.__new__(cls))
        if "attributes" in encoded:
            vars(target).update(self._decode_fields(encoded["attributes"], getattr(template, "__dict__", {})))
        if isinstance(target, defaultdict) and "factory" in encoded:
            target.default_factory = self.decode(encoded["factory"], getattr(template, "default_factory", None))
        if isinstance(target, dict):
            entries = []
            for encoded_key, item in encoded["items"]:
                key = self.decode(encoded_key, None)
                entries.append((key, self.decode(item, get_item(template, key))))
            target.clear()
            for key, item in entries:
                target[key] = item
            return target
        items = [self.decode(item, get_item(template, index)) for index, item in enumerate(encoded["items"])]
        if isinstance(target, deque):
            deque.__init__(target, items, encoded["maxlen"])
        else:
            (list if isinstance(target, list) else set).__init__(target, items)
        return target


def _require(template: Any) -> Any:
    if template is None:
        raise LookupError("the constructor no longer creates an attribute that the checkpoint depends on")
    return template


def _get_class(encoded: Encoded, template: Any) -> Any:
    """Format 1 stored no class for a mapping, so its migration sets `inherit_class`."""
    if encoded.get("inherit_class") and isinstance(template, dict):
        return type(template)
    return resolve_name(encoded["class"]) if encoded["class"] else type(_require(template))


def _allocate(cls: Any, template: Any) -> Any:
    """Return an uninitialized instance, with the attributes of `template` if that is of the same class."""
    instance = cls.__new__(cls) if cls.__module__ == "types" else object.__new__(cls)
    for name, value in (get_attributes(template) if type(template) is cls else {}).items():
        object.__setattr__(instance, name, value)
    return instance


def _import_torch() -> Any:
    """Only a strategy that uses torch has state that leads here."""
    return importlib.import_module("torch")


def _build_object_array(shape: tuple[int, ...], items: list[Any]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _build_raw_array(description: Any, shape: tuple[int, ...], data: bytes, is_scalar: bool) -> Any:
    array = np.frombuffer(data, np.lib.format.descr_to_dtype(description)).reshape(shape).copy()
    return array[()] if is_scalar else array


def _build_bit_generator(state: Any) -> Any:
    bit_generator = BIT_GENERATORS[state["bit_generator"]]()
    bit_generator.state = state
    return bit_generator


def _build_random_state(state: Any) -> np.random.RandomState:
    generator = np.random.RandomState(_build_bit_generator(state))
    generator.set_state(state)  # includes the cached Gaussian
    return generator


def _build_random(state: Any) -> random.Random:
    generator = random.Random()
    generator.setstate(state)
    return generator


def _build_torch_generator(device: str, state: Any) -> Any:
    torch = _import_torch()
    return torch.Generator(device).set_state(torch.tensor(state))


CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "object_array": _build_object_array,
    "raw_array": _build_raw_array,
    "numpy_generator": lambda state: np.random.Generator(_build_bit_generator(state)),
    "numpy_random_state": _build_random_state,
    "numpy_dtype": np.lib.format.descr_to_dtype,
    "random": _build_random,
    "path": Path,
    "datetime": datetime.fromisoformat,
    "range": range,
    "complex": complex,
    "method": MethodType,
    "partial": lambda function, args, keywords: functools.partial(function, *args, **keywords),
    "torch_generator": _build_torch_generator,
    "torch_device": lambda name: _import_torch().device(name),
    "torch_dtype": lambda name: getattr(_import_torch(), name),
    "torch_size": lambda shape: _import_torch().Size(shape),
}
"""By kind, the function that builds a value from its decoded "parts"."""
