"""Finds the source files of a user's code by reading its imports, so the result is the same in every process."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from importlib.util import cache_from_source
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.toml_io import flatten_table

if TYPE_CHECKING:
    from ..config.scenario import Scenario

PLUGIN_NAME = re.compile(r"([\w.-]+?)(?:\.py)?:[\w.]+")


_imported_digests: dict[Path, str] = {}
"""The digest of each file when a run in this process last began with it."""


def hash_modules(scenario: "Scenario") -> dict[str, str]:
    """Return the SHA-256 of each module that `scenario` names or that those import, by relative path.

    Imports are followed inside the directory that holds the named module, unless that is `site-packages`.
    """
    return {name: digest for name, (_, digest) in sorted(_scan_modules(scenario).items())}


def unload_stale_modules(scenario: "Scenario") -> None:
    """Make the next import read the files that `hash_modules` describes.

    A long-lived process, such as a notebook, may hold an earlier version of a module, or another project's.
    """
    names, is_stale = [], False
    for relative_path, (path, digest) in _scan_modules(scenario).items():
        if not path.is_relative_to(scenario.modules) or "site-packages" in path.parts:
            continue
        name = relative_path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        loaded_path = Path(getattr(sys.modules.get(name), "__file__", None) or path).resolve()
        if loaded_path != path.resolve() and loaded_path not in _imported_digests:
            _imported_digests[path] = digest
            continue  # a library of the same name
        names.append(name)
        is_stale |= loaded_path != path.resolve()
        if _imported_digests.get(path, digest) != digest:
            Path(cache_from_source(str(path))).unlink(missing_ok=True)  # validated only by size and whole seconds
            is_stale = True
        _imported_digests[path] = digest
    if is_stale:
        for name in names:
            sys.modules.pop(name, None)


def _scan_modules(scenario: "Scenario") -> dict[str, tuple[Path, str]]:
    """Return each module's file and digest, by relative path."""
    pending = []
    for name in _find_plugin_modules(scenario):
        roots = (Path(entry) for entry in (scenario.modules, *sys.path))
        if root := next((root for root in roots if _find_sources(root, name)), None):
            pending += [(root, path) for path in _find_sources(root, name)]
    modules: dict[str, tuple[Path, str]] = {}
    while pending:
        root, path = pending.pop()
        if (relative_path := path.relative_to(root)).as_posix() in modules:
            continue
        source = path.read_bytes().replace(b"\r\n", b"\n")  # Git converts line endings at checkout
        modules[relative_path.as_posix()] = path, hashlib.sha256(source).hexdigest()
        if root.name not in ("site-packages", "dist-packages"):
            for name in _find_imports(source, relative_path.parts[:-1]):
                pending += [(root, imported) for imported in _find_sources(root, name)]
    return modules


def _find_plugin_modules(scenario: "Scenario") -> Iterator[str]:
    for value in flatten_table(scenario.model_dump()).values():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, str) and (match := PLUGIN_NAME.fullmatch(item)):
                yield match[1]


def _find_sources(root: Path, module_name: str) -> list[Path]:
    """Return the files under `root` that importing `module_name` runs, including its packages' `__init__.py`."""
    parts = module_name.split(".")
    if parts[0] == "motorcade" or not all(parts):
        return []
    stems = [root.joinpath(*parts[:length]) for length in range(1, len(parts) + 1)]
    candidates = [path for stem in stems for path in (stem / "__init__.py", stem.with_name(f"{stem.name}.py"))]
    return list(filter(os.path.isfile, candidates))


def _find_imports(source: bytes, package: tuple[str, ...]) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return  # importing the module reports this
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) - node.level + 1] if node.level else ()
            yield from (".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names)
