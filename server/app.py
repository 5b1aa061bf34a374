"""The ServerApp, for `flwr run`. Its run config is listed in pyproject.toml."""

from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from ..hierarchy.protocol.flower_compat import get_project_dir
from .engines.supernodes import SuperNodes
from .runner.server_app import run_server_app

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config: dict[str, Any] = dict(context.run_config)
    bundle = get_project_dir(grid.run.fab_id, grid.run.fab_version, grid.run.fab_hash)
    config["scenario"] = _locate_scenario(config.get("scenario", "corridor"), bundle)
    run_server_app(config, lambda: SuperNodes(grid, config.get("nodes", 1), config.get("timeout-s", 3600)))


def _locate_scenario(name: str, bundle: Path) -> Path:
    """Return the bundle's copy of `name`, unless the local file is identical: its input files are next to it."""
    local_path = Path(name)
    bundled_path = bundle / name
    return (
        bundled_path
        if bundled_path.is_file()
        and not (local_path.is_file() and local_path.read_bytes() == bundled_path.read_bytes())
        else local_path
    )
