"""Using a model that a run saved."""

import math
from collections.abc import Hashable
from pathlib import Path

from ...sim.core.arrays import Floats
from ...sim.core.exceptions import InputError
from ...sim.offloading.cluster import Cluster
from ...sim.offloading.executor import Executor, Policy
from ...sim.offloading.graphs import Graph
from ...sim.offloading.tasks import Tasks
from ...sim.offloading.workload import build_workload
from ...sim.task_settings import TaskSettings
from ..services.model_io import read_model
from .network import QNetwork
from .policy import build_model_policy
from .run_time_head import RUN_TIME_TOTALS
from .settings import OffloadingSettings


def load_policy(path: str | Path, settings: OffloadingSettings | None = None, folder: str = ".") -> Policy:
    """Load the policy in the .safetensors file `path`.

    For a custom network, pass the run's `settings`, and the directory of the network's module as `folder`.
    """
    model, stored = read_model(path, settings)
    settings = settings or OffloadingSettings(
        **{key: stored[key] for key in OffloadingSettings.saved_keys if key in stored}
    )
    network = QNetwork(settings, module_directory=folder)
    expected, actual = (
        {name: arrays[name].shape for name in sorted(arrays.keys() - {RUN_TIME_TOTALS})}
        for arrays in (network.initial_model, model)
    )
    if expected != actual:
        raise InputError(f"{path}: the model has shapes {actual}, but the configured network has {expected}")
    return build_model_policy(network, [model], settings.features)


def place(
    policy: Policy, graph: Graph, cluster: Cluster, busy_s: Floats | float = 0.0
) -> tuple[dict[Hashable, int], float]:
    """Run `policy` on one task of the cluster's first task vehicle. Return each subtask's vehicle id, and the latency.

    `graph` is in cycles and bits. `busy_s` is the time at which each member's CPU becomes free. The latency is in
    seconds, and is infinite if the task misses its deadline of 5 s.
    """
    workload = build_workload(TaskSettings(), [cluster], Tasks.from_graphs([graph], [0], [0.0]), busy_s=busy_s)
    executor = Executor(workload)
    results = executor.run_policy(policy)
    latency_s = math.inf if results.failed[0] else float(results.latency_s[0])
    slots = executor.subtasks["slot"][workload.origin.argsort()][1:-1]
    return dict(zip(graph.names, workload.ids[0, slots].tolist(), strict=True)), latency_s
