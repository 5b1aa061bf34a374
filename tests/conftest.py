import csv
import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run side by side, and idle threads spin
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children would ignore Ctrl-C
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slowest file goes first, so that the workers end together."""
    items.sort(key=lambda item: item.path.name != "test_containers.py")


@pytest.fixture(scope="session")
def root():
    return Path(__file__).resolve().parents[1]


@pytest.fixture(scope="session")
def shared(root):
    """Outside data, which the project does not carry."""
    directory = root.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("../shared/data is absent")
    return directory


@pytest.fixture(scope="session")
def offline(root):
    """The start of a command that cuts what follows off from all other hosts, where that tool is present."""
    tool = root.parent / "shared" / "tools" / "offline"
    return [str(tool)] if tool.exists() else []


@pytest.fixture(scope="session")
def toy(root):
    """Scenarios of a small NumPy app from tests/apps, which loads no torch."""
    from motorcade.server import Scenario

    def load_scenario(*overrides, preset=None):
        app = ["services.toy.app=toy:app", "services.toy.model=toy:first_model", "rounds=3"]
        app.append("routing.planner=mdp")  # it needs no compiling
        return Scenario.load(preset, [f"modules={root / 'tests' / 'apps'}", *app, *overrides])

    return load_scenario


@pytest.fixture(scope="session")
def read():
    """A run directory's table as a list of rows, with numbers as numbers."""

    def parse_cell(text):
        try:
            return float(text)
        except ValueError:
            return text

    def read_table(directory, name):
        with (Path(directory) / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            return [{key: parse_cell(text) for key, text in row.items()} for row in csv.DictReader(file)]

    return read_table
