import errno
import importlib
import os
import shutil
import subprocess
import sys

import pytest
from numba.core import caching, config

from motorcade.sim.core import jit

SOURCES = {
    "constants": "import numpy as np\nOFFSET = 1\nSCALE = 2\nTABLE = np.zeros(2000, np.int64)\nTABLE[1000] = 3\n",
    "leaf": """
from numba.extending import register_jitable
from .constants import OFFSET

@register_jitable(error_model="python")
def add_offset(x, extra=0):
    return x + OFFSET + extra
""",
    "middle": "from .leaf import add_offset\n\ndef multiply(x):\n    return 10 * add_offset(x)\n",
    "kernels": """
from numba import njit
from motorcade.sim.core.jit import compile_kernel
from . import constants, middle
from .constants import TABLE

@compile_kernel()
def dependent(x):
    def read_table():
        return TABLE[1000]
    return multiply(x) * constants.SCALE + read_table()

@compile_kernel()
def independent(x):
    return x + 1

multiply = njit(middle.multiply)
""",
}


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The directory of an importable package. Its `__pycache__` is the first cache directory."""
    directory = tmp_path / "jit_example"
    directory.mkdir()
    for name, source in SOURCES.items():
        (directory / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(config, "CACHE_DIR", "")
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return directory


def import_kernels():
    """Import the package again, as a new process would."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "jit_example"]:
        del sys.modules[name]
    jit._hash_source.cache_clear()
    jit._warn_no_cache.cache_clear()
    return importlib.import_module("jit_example.kernels")


def call_kernel(kernel):
    """Return the result for 1, and whether the kernel was compiled or loaded."""
    return kernel(1), "loaded" if kernel.stats.cache_hits else "compiled"


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_an_edit_in_another_file_recompiles_only_the_kernels_that_use_it(package):
    for source in ("compiled", "loaded"):
        kernels = import_kernels()
        assert call_kernel(kernels.dependent) == (43, source)
        assert call_kernel(kernels.independent) == (2, source)
    replace_text(package / "middle.py", "10 *", "20 *")
    kernels = import_kernels()
    assert call_kernel(kernels.dependent) == (83, "compiled")
    assert call_kernel(kernels.independent) == (2, "loaded")


@pytest.mark.parametrize(
    ("module", "old", "new", "changes"),
    [
        ("constants", "OFFSET = 1", "OFFSET = 5", True),
        ("constants", "SCALE = 2", "SCALE = 2.0", True),
        ("constants", "] = 3", "] = 4", True),
        ("leaf", "x + OFFSET", "x - OFFSET", True),
        ("leaf", "extra=0", "extra=1", True),
        ("leaf", '"python"', '"numpy"', True),
        ("constants", "OFFSET = 1", "UNUSED = 7\nOFFSET = 1", False),
    ],
)
def test_the_hash_follows_indirect_functions_constants_and_options(package, module, old, new, changes):
    before = jit.hash_dependencies(import_kernels().dependent.py_func)
    replace_text(package / f"{module}.py", old, new)
    assert (jit.hash_dependencies(import_kernels().dependent.py_func) != before) == changes


def test_code_imported_before_an_edit_is_not_cached_as_the_edited_code(package):
    kernels = import_kernels()
    replace_text(package / "middle.py", "10 *", "20 *")
    assert kernels.dependent(1) == 43
    assert import_kernels().dependent(1) == 83


def test_kernels_run_with_one_warning_if_no_directory_is_writable(package, tmp_path, caplog):
    for path in (package / "__pycache__", tmp_path / "home"):
        path.touch()  # unlike permissions, a regular file also stops root
    kernels = import_kernels()
    assert (kernels.independent(1), kernels.independent(1.5)) == (2, 2.5)
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_a_read_only_cache_is_loaded(package, tmp_path, monkeypatch, home_is_writable):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "image"))
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "image"))
    assert call_kernel(import_kernels().independent) == (2, "compiled")
    shutil.copy(shutil.move(package / "kernels.py", tmp_path), package)  # the image's copy has a new mtime

    def raise_read_only(locator):
        raise OSError(errno.EROFS, "Read-only file system")

    locators = [caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    for cls in locators[:2] if home_is_writable else locators:
        monkeypatch.setattr(cls, "ensure_cache_path", raise_read_only)
    kernels = import_kernels()
    assert call_kernel(kernels.independent) == (2, "loaded")
    assert call_kernel(kernels.dependent) == (43, "compiled")
    assert call_kernel(import_kernels().dependent) == (43, "loaded" if home_is_writable else "compiled")


def test_an_empty_numba_cache_dir_gives_a_cold_start(package, tmp_path, monkeypatch):
    import_kernels().independent(1)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr(config, "CACHE_DIR", str(tmp_path / "empty"))
    assert call_kernel(import_kernels().independent) == (2, "compiled")


def test_the_hashes_of_the_real_kernels_are_equal_in_every_process(root):
    """Otherwise every run would compile them."""
    files = [file for part in ("sim", "hierarchy", "client", "server") for file in sorted((root / part).rglob("*.py"))]
    assert [file.name for file in files if "cache=True" in file.read_text()] == []  # Numba's own cache goes stale
    modules = [
        ".".join(["motorcade", *file.relative_to(root).with_suffix("").parts])
        for file in files
        if "@compile_kernel" in file.read_text()
    ]
    code = f"""
import importlib
from numba.extending import is_jitted
from motorcade.sim.core.jit import hash_dependencies
for module in {modules}:
    for name, value in vars(importlib.import_module(module)).items():
        if is_jitted(value):
            print(name, hash_dependencies(value.py_func))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    )
    assert first == second
    assert {"advance_clusters", "run_sgd", "_scan_tags"} <= set(first.split())
