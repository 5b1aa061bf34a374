"""`flwr run` of the checkout, on a Ray cluster of two nodes. Prints how many of them hosted a worker."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from stock_superlink import start_superlink

from motorcade.server.processes.environment import create_offline_environment

os.environ.update(create_offline_environment(Path(tempfile.mkdtemp())))

import ray
from ray.cluster_utils import Cluster

cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
cluster.add_node(num_cpus=1)
os.environ["RAY_ADDRESS"] = cluster.address
try:
    with start_superlink() as environment:
        config = ["--run-config", 'scenario="city.toml" out="ray" nodes=2 report=false']
        federation_config = ["--federation-config", "num-supernodes=2 client-resources-num-cpus=1"]
        subprocess.run(
            ["flwr", "run", Path(__file__).parents[2], "--stream", *config, *federation_config],
            env=environment,
            check=True,
        )
    ray.init()
    nodes = {actor["Address"]["NodeID"] for actor in ray._private.state.actors().values()}
    ray.shutdown()
finally:
    cluster.shutdown()
print(json.dumps({"nodes_with_workers": len(nodes)}), flush=True)
