import ast
import pkgutil
import shutil
import subprocess
import sys
import zipfile
from graphlib import TopologicalSorter

import pytest

PACKAGES = ("sim", "hierarchy", "client", "server")
# Bottom layer first. A module belongs to the layer with the longest matching prefix.
LAYERS = [
    "sim.core",
    "sim.mobility",
    "sim.sites",
    "sim.radio",
    "sim",
    "sim.network",
    "sim.offloading",
    "sim.env",
    "hierarchy.protocol",
    "hierarchy",
    "hierarchy.strategies",
    "hierarchy.aggregation",
    "hierarchy.transport",
    "client.services",
    "client.supervised",
    "client.training",
    "client.pytorch",
    "client.classify",
    "client.offloading",
    "client.runtime",
    "client",
    "server.processes",
    "server.config",
    "server.storage",
    "server.engines",
    "server.federation",
    "server.report",
    "server.runner",
    "server.sweeps",
    "server.studies",
    "server.testbed",
    "server.cli",
    "server",
]
FORBIDDEN_IMPORTS = {"sim": {"flwr", "torch"}, "hierarchy": {"torch"}, "client": {"motorcade.hierarchy"}}
DOCUMENTED_NAMES = {
    "server": "Scenario.load Scenario.changed run sweep write_report InputError RunError",
    "server.cli": "app",
    "server.app": "app",
    "server.testbed.__main__": "__name__",
    "client.app": "app",
    "client.offloading.trained": "load_policy place",
    "hierarchy.forest": "NOBODY admit Plan Problem",
    "hierarchy.costs": "cost",
    "sim.world": "World",
    "sim.env": "__name__",
    "sim.offloading.cluster": "Cluster.still",
    "sim.offloading.graphs": "Graph.build",
    "sim.offloading.evaluation": "Evaluation.score",
    "sim.offloading.policies": "heft random",
}


def is_within(module, package):
    return f"{module}.".startswith(f"{package}.")


def get_layer_index(module):
    return LAYERS.index(max((layer for layer in LAYERS if is_within(module, f"motorcade.{layer}")), key=len))


def find_imported_names(path, package):
    """Yield the absolute name of every import in the file, including those in functions and `TYPE_CHECKING` blocks."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) - node.level + 1] if node.level else ()
            yield from (".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names)


@pytest.fixture(scope="module")
def imports(root):
    """The modules that each source module imports. Another project's module is given by its top-level name."""
    names_by_module = {}
    for path in (path for package in PACKAGES for path in (root / package).rglob("*.py")):
        parts = ("motorcade", *path.relative_to(root).with_suffix("").parts)
        names_by_module[".".join(parts).removesuffix(".__init__")] = list(find_imported_names(path, parts[:-1]))

    def resolve_module(name):
        while name not in names_by_module and "." in name:
            name = name.rpartition(".")[0]
        return name

    return {module: set(map(resolve_module, names)) - {module} for module, names in names_by_module.items()}


def test_no_module_imports_from_a_higher_layer(imports):
    edges = [(module, target) for module, targets in imports.items() for target in targets if target in imports]
    assert ("motorcade.server.sweeps.runner", "motorcade.server.config.scenario") in edges
    upward_edges = [
        f"{module} -> {target}" for module, target in edges if get_layer_index(target) > get_layer_index(module)
    ]
    assert not upward_edges, "\n".join(upward_edges)


def test_imports_have_no_cycle(imports):
    assert set(TopologicalSorter(imports).static_order()) >= imports.keys()


@pytest.mark.parametrize("package", FORBIDDEN_IMPORTS)
def test_package_has_no_forbidden_import(imports, package):
    violations = [
        (module, target)
        for module, targets in imports.items()
        for target in targets
        if is_within(module, f"motorcade.{package}")
        and any(is_within(target, forbidden) for forbidden in FORBIDDEN_IMPORTS[package])
        and not is_within(target, "motorcade.hierarchy.protocol")
    ]
    assert violations == []


@pytest.mark.parametrize("module", DOCUMENTED_NAMES)
def test_documented_names_import_at_their_paths(module):
    for name in DOCUMENTED_NAMES[module].split():
        assert pkgutil.resolve_name(f"motorcade.{module}:{name}") is not None


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from motorcade.server.cli import app; app(['--help'], standalone_mode=False)", {"torch", "flwr", "numba"}),
        ("from motorcade.server.cli import app; app(['init'], standalone_mode=False)", {"torch", "flwr"}),
        (
            "import motorcade.hierarchy.aggregation.host, motorcade.client.runtime.vehicle_host",
            {"torch", "numba", "scipy"},
        ),
    ],
)
def test_light_commands_import_no_heavy_library(tmp_path, code, absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert not absent & set(output.splitlines()[-1].split())


def test_wheel_contains_every_source_file_and_is_typed(root, tmp_path):
    for package in PACKAGES:
        shutil.copytree(root / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    source = {f"motorcade/{file.relative_to(tmp_path).as_posix()}" for file in tmp_path.rglob("*.*")}
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(root / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("motorcade/")} == source
        # PEP 561: in a namespace package, each regular package has its own marker.
        assert {f"motorcade/{package}/py.typed" for package in PACKAGES} <= set(wheel.namelist())
