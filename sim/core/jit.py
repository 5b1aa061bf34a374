"""The decorator of every Numba kernel, and its disk cache.

Numba's own cache checks only the kernel's source file, although the machine code also contains the functions and
constants that the kernel imports. It also raises at import if no directory is writable. This module holds every use of
Numba's private cache classes.
"""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import EnumMeta
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import numpy as np
from numba import njit
from numba.core import caching, config
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])


def compile_kernel(**options: Any) -> Callable[[Function], Function]:
    """Return `numba.njit(**options)` with a disk cache that follows the kernel's dependencies across files."""

    def decorate(function: Function) -> Function:
        dispatcher: Any = njit(**options)(function)
        dispatcher._cache = _KernelCache(function)
        return dispatcher

    return decorate


def hash_dependencies(function: Any) -> str:
    """Hash `function`, the constants that it reads, and recursively the functions of its package that it calls."""
    package = function.__module__.partition(".")[0]
    visited: set[tuple[Any, tuple[str, ...]]] = set()

    def describe_namespace(namespace: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
        return [(name, describe_value(namespace[name], names)) for name in names if name in namespace]

    def describe_function(value: FunctionType) -> Any:
        names = tuple(_list_names(value.__code__))
        closure = tuple(cell.cell_contents for cell in value.__closure__ or ())
        # The file holds the options of `register_jitable`. It can be newer than the imported code, so both count.
        source_hash = _hash_source(value.__code__.co_filename)
        code = describe_value((value.__code__, value.__defaults__, closure), names)
        return source_hash, code, describe_namespace(value.__globals__, names)

    def describe_value(value: Any, names: tuple[str, ...] = ()) -> Any:
        """Return nested values whose `repr` is equal in every process. `names` selects a module's attributes."""
        if is_jitted(value):
            return describe_value((value.py_func, tuple(sorted(value.targetoptions.items()))))
        if isinstance(value, FunctionType | ModuleType):
            is_module = isinstance(value, ModuleType)
            name = value.__name__ if is_module else f"{value.__module__}.{value.__qualname__}"
            visit_key = (value, names if is_module else ())
            if name.partition(".")[0] != package or visit_key in visited:
                return name
            visited.add(visit_key)
            return describe_namespace(vars(value), names) if isinstance(value, ModuleType) else describe_function(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, describe_value(value.co_consts)
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, tuple):
            return describe_value(type(value)), [describe_value(item, names) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if isinstance(value, EnumMeta):
            return list(value)
        if isinstance(value, type):
            return value, getattr(value, "_fields", None)
        return value.tobytes() + value.dtype.str.encode() if isinstance(value, np.generic) else value

    return hashlib.sha256(repr(describe_value(function)).encode()).hexdigest()


def _list_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code`, including its inner functions and comprehensions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


@cache
def _hash_source(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


@cache
def _warn_no_cache() -> None:
    logging.getLogger(__name__).warning(
        "Compiled kernels cannot be saved, so every run compiles them. Set NUMBA_CACHE_DIR to a writable directory."
    )


class _CacheDirectories:
    """Numba's cache directories, in its order. The read-only ones before the first writable one are also searched."""

    def __init__(self, function: Any, filename_base: str) -> None:
        user_directory = config.CACHE_DIR  # type: ignore[attr-defined]
        classes: list[Any] = [caching.UserProvidedCacheLocator] if user_directory else []
        classes += [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        self.locators = [cls(function, function.__code__.co_filename) for cls in classes]
        source_stamp = self.locators[0].get_source_stamp()
        self.files = [
            caching.IndexDataCacheFile(locator.get_cache_path(), filename_base, source_stamp)
            for locator in self.locators
        ]

    def load(self, key: Any) -> Any:
        for locator, file in zip(self.locators, self.files, strict=True):
            with suppress(OSError):
                if (data := file.load(key)) is not None:
                    return data
                locator.ensure_cache_path()  # raises unless the directory is writable
                break
        return None

    def save(self, key: Any, data: Any) -> None:
        for locator, file in zip(self.locators, self.files, strict=True):
            with suppress(OSError):
                locator.ensure_cache_path()
                file.save(key, data)
                return
        _warn_no_cache()


class _UncheckedLocator(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        """Skip the write check, which `_CacheDirectories` makes for each directory after a cache miss."""


class _KernelCacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = [_UncheckedLocator]


class _KernelCache(caching.FunctionCache):
    _impl_class = _KernelCacheImpl

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CacheDirectories(function, self._impl.filename_base)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # Numba calls this at the kernel's first call, when the names below it in its module are defined.
        return *super()._index_key(signature, codegen), hash_dependencies(self._py_func)
