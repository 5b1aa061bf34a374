"""The process of `--engine flower` that runs the ServerApp and starts Ray. Usage: ray_driver RUN_CONFIG_JSON"""

import json
import os
import sys
import traceback
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from flwr.simulation import run_simulation

from ...client.app import app as client_app
from ..engines.supernodes import SimulatedSuperNodes
from .server_app import run_server_app

if __name__ == "__main__":
    config = json.loads(sys.argv[1])
    server_app = ServerApp()

    @server_app.main()
    def run_scenario(grid: Grid, context: Context) -> None:
        run_server_app(config, lambda: SimulatedSuperNodes(grid, config["nodes"]))

    resources: dict[str, Any] = {"num_cpus": 1, "num_gpus": 0.0}
    try:
        run_simulation(server_app, client_app, config["nodes"], backend_config={"client_resources": resources})
    except Exception:
        traceback.print_exc()
        os._exit(1)  # if Ray failed, the ServerApp's thread is still waiting for replies
