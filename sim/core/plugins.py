"""Loading the plug-ins that a scenario names: built-in ones by name, and users' as `module:attribute`."""

import importlib
import sys
from collections.abc import Mapping
from functools import reduce
from importlib.machinery import PathFinder
from typing import Any

from .exceptions import InputError, format_unknown_name, format_user_error


def load_plugin(key: str, name: str, built_in: Mapping[str, Any], module_directory: str) -> Any:
    """Return the entry of the registry `built_in` that matches `name` in any letter case, or import `name`.

    `key` is the scenario key that holds `name`, for error messages. `module_directory` is searched first.
    """
    for built_in_name, value in built_in.items():
        if built_in_name.lower() == name.lower():
            return value
    if ":" not in name:
        hint = format_unknown_name(key.rpartition(".")[2], name, [*built_in, "module:attribute"])
        raise InputError(f"{key}: {hint}")
    module, _, attribute = name.partition(":")
    module = module.removesuffix(".py")
    _prioritize_directory(module_directory, module.partition(".")[0])
    try:
        return reduce(getattr, attribute.split("."), importlib.import_module(module))
    except Exception as error:
        raise InputError(f'{key}: cannot load "{name}" from {module_directory}: {format_user_error(error)}') from error


def _prioritize_directory(module_directory: str, package: str) -> None:
    """Put `module_directory` first on `sys.path`, and unload a `package` that another scenario imported elsewhere."""
    if sys.path[:1] != [module_directory]:
        sys.path[:] = [module_directory, *(entry for entry in sys.path if entry != module_directory)]
    spec = PathFinder.find_spec(package, [module_directory])
    loaded_module = sys.modules.get(package)
    if spec and spec.origin and loaded_module and getattr(loaded_module, "__file__", None) != spec.origin:
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
