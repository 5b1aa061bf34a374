import json

import pytest


@pytest.fixture(scope="session")
def read_results():
    """A function that returns a run directory's tables, models and summary, without the wall time."""

    def read_directory(directory):
        paths = [path for path in directory.iterdir() if path.suffix in (".csv", ".safetensors")]
        summary = json.loads((directory / "summary.json").read_text())
        return {path.name: path.read_bytes() for path in paths}, summary | {"wall_s": 0}

    return read_directory
