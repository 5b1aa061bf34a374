"""Running experiments: `from motorcade.server import Scenario, run`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..sim.core.exceptions import InputError, RunError
    from .config.scenario import Scenario
    from .report import write_report
    from .runner.simulation import Simulation
    from .runner.single_run import run
    from .storage.loading import load_run, load_sweep
    from .sweeps.runner import sweep

__all__ = ["InputError", "RunError", "Scenario", "Simulation", "load_run", "load_sweep", "run", "sweep", "write_report"]
_MODULE_BY_NAME = {
    "InputError": "..sim.core.exceptions",
    "RunError": "..sim.core.exceptions",
    "Scenario": ".config.scenario",
    "Simulation": ".runner.simulation",
    "load_run": ".storage.loading",
    "load_sweep": ".storage.loading",
    "run": ".runner.single_run",
    "sweep": ".sweeps.runner",
    "write_report": ".report",
}


def __getattr__(name: str) -> Any:
    """Load on first use, so that the command line and the testbed's nodes start without the simulator."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_BY_NAME[name], __name__), name)
