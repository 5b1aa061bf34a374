"""Two runs of `engine="flower"`. The ports of the first are called without Ray's token; the second exhausts memory."""

import json
from pathlib import Path

import grpc
import psutil

from motorcade.server import RunError, Scenario, run

METHODS = {
    "gcs_server": "/ray.rpc.InternalKVGcsService/InternalKVKeys",
    "raylet": "/ray.rpc.NodeManagerService/GetSystemConfig",
    "ray::": "/ray.rpc.CoreWorkerService/NumPendingTasks",
}
"""A read-only method of each kind of process that accepts tasks."""
results = {"statuses": []}


def get_status(port, method):
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        try:
            channel.unary_unary(method)(b"", timeout=20)
        except grpc.RpcError as error:
            return error.code().name
    return "OK"


def call_own_ports(server_round, line):
    if server_round > 1:
        return
    processes = psutil.Process().children(recursive=True)
    results["superlink_count"] = sum("flower-superlink" in " ".join(process.cmdline()) for process in processes)
    results["home_mode"] = Path(processes[0].environ()["RAY_TMPDIR"]).stat().st_mode & 0o777
    for process in processes:
        ports = [socket.laddr.port for socket in process.net_connections() if socket.status == psutil.CONN_LISTEN]
        for prefix, method in METHODS.items():
            if process.name().startswith(prefix) and "Agent" not in process.name():
                results["statuses"] += [get_status(port, method) for port in ports]
    results["statuses"] = [status for status in results["statuses"] if status != "UNIMPLEMENTED"]
    Path("release").touch()


scenario = Scenario.load("city.toml")
config = "services.toy.run_config"
blocking_scenario = scenario.changed(f"{config}.trigger=hang", f"{config}.release-path={Path('release').resolve()}")
run(blocking_scenario, "ray", engine="flower", workers=1, report=False, watch=call_own_ports)
try:
    run(scenario.changed(f"{config}.trigger=numpy"), "exhausted", engine="flower", workers=1)
except RunError as error:
    results["error"] = str(error)
print(json.dumps(results))
