"""Estimates of a run's memory and temporary disk space, by which one that cannot fit is refused before it starts."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from flwr.serverapp import strategy as stock

from ...hierarchy.aggregation.host import AggregatorHost
from ...hierarchy.aggregation.strategy_factory import unwrap_strategy
from ...sim.core.arrays import Model, get_size_bytes
from ...sim.core.exceptions import InputError
from ..federation.scheduler import Federation

SERVER_MODEL_COPIES = 6
"""The models that the server needs outside the budget, while it aggregates or trains one vehicle."""
WORKER_MODEL_COPIES = 6
"""Those of each worker's request and response, in both processes."""
COPYING_STRATEGIES = (
    stock.MultiKrum,
    stock.Bulyan,
    stock.DifferentialPrivacyServerSideFixedClipping,
    stock.DifferentialPrivacyServerSideAdaptiveClipping,
)
"""They hold a copy of every reply."""
CGROUP_LIMIT_FILE = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Capacity:
    memory_bytes: float
    disk_bytes: float


def check_capacity(federation: Federation, worker_count: int) -> None:
    """Raise `InputError` with the estimate, if the run cannot fit this machine."""
    required, available = estimate_capacity(federation, worker_count), measure_capacity()
    budget = f"memory_budget_bytes = {federation.scenario.memory_budget_bytes:g}"
    if required.memory_bytes > available.memory_bytes:
        raise InputError(
            f"the run needs about {required.memory_bytes / 1e9:.3g} GB of memory, and this machine has "
            f"{available.memory_bytes / 1e9:.3g} GB. Lower {budget}, the number of workers or the model's size, "
            "or the number of children of a robust or private strategy."
        )
    if required.disk_bytes > available.disk_bytes:
        raise InputError(
            f"the updates beyond {budget} need about {required.disk_bytes / 1e9:.3g} GB in {tempfile.gettempdir()}, "
            f"which has {available.disk_bytes / 1e9:.3g} GB free. Set TMPDIR, raise the budget, or limit "
            "the updates in progress with a service's concurrency or select."
        )


def estimate_capacity(federation: Federation, worker_count: int) -> Capacity:
    """Return what the models need. An app's own data and state are unknown before it runs, and so are left out."""
    scenario = federation.scenario
    templates = AggregatorHost(federation.aggregation_config).templates
    payload_bytes = working_bytes = 0.0
    for service in federation.services:
        settings, model = service.settings, service.model
        share = settings.select_share if settings.select == "random" else 1.0
        update_count = min(len(service.learners) * share, settings.concurrency or len(service.learners))
        payload_bytes += update_count * service.update_bytes
        strategy_bytes = [
            _count_bytes_per_child(template, model) * min(federation.aggregation_config.caps[tier], update_count)
            for tier, template in templates.items()
        ]
        copy_count = SERVER_MODEL_COPIES + WORKER_MODEL_COPIES * min(worker_count, update_count)
        working_bytes = max(working_bytes, copy_count * get_size_bytes(model) + max(strategy_bytes, default=0))
    resident_bytes = min(payload_bytes, scenario.memory_budget_bytes)
    return Capacity(memory_bytes=resident_bytes + working_bytes, disk_bytes=payload_bytes - resident_bytes)


def measure_capacity() -> Capacity:
    """Return the total memory, or a container's limit, and the free space in the temporary directory."""
    memory_bytes = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # the file has "max" if there is no limit
        memory_bytes = min(memory_bytes, int(CGROUP_LIMIT_FILE.read_text()))
    return Capacity(memory_bytes=memory_bytes, disk_bytes=shutil.disk_usage(tempfile.gettempdir()).free)


def _count_bytes_per_child(strategy: stock.Strategy, model: Model) -> int:
    """Return the bytes that Flower's own code holds for each reply at once."""
    layers = unwrap_strategy(strategy)
    if any(isinstance(layer, COPYING_STRATEGIES) for layer in layers):
        return get_size_bytes(model)
    if any(isinstance(layer, stock.FedMedian | stock.FedTrimmedAvg) for layer in layers):
        return 3 * max(array.nbytes for array in model.values())  # one layer: read, stacked and partitioned
    return 0
