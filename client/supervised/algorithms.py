"""The vehicles' halves of Scaffold (Karimireddy et al., 2020) and FedNova (Wang et al., 2020)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flwr.app import Context

from ...hierarchy.protocol.flower_compat import build_array_record, read_array_record
from ...sim.core.arrays import Model

CONTROL_RECORD = "control"
"""In a message, the server's control variate c; an empty record means zeros. In a vehicle's state, its own c_i."""
CONTROL_DELTA_RECORD = "sum:control"
"""In a reply, the change of c_i. A vehicle's state keeps it until the outcome of that update is known."""
NORMALIZER_REQUEST_KEY = "report-normalizer"
NORMALIZER_METRIC = "normalizer"


def compute_normalizer(step_count: int, momentum: float, proximal_decay: float = 0.0) -> float:
    """Return FedNova's |a|: how far `step_count` steps move under a constant gradient, in units of one plain step.

    `proximal_decay` is the learning rate times FedProx's mu.
    """
    if not momentum and not proximal_decay:
        return float(step_count)
    distance = velocity = 0.0
    for _ in range(step_count):
        velocity = momentum * velocity + 1 - proximal_decay * distance
        distance += velocity
    return distance


def start_scaffold_job(context: Context, server_control: Model, start: Model, trainable_names: Sequence[str]) -> Model:
    """Apply the last job's change to c_i if that update was delivered, and return the correction c - c_i."""
    state: Any = context.state
    own_control = read_array_record(state.get(CONTROL_RECORD, {}))
    delta = read_array_record(state.pop(CONTROL_DELTA_RECORD, {}))
    if delta and context.node_config.get("last-outcome") == "delivered":
        own_control = {name: np.asarray(own_control.get(name, 0) + delta[name]) for name in trainable_names}
        state[CONTROL_RECORD] = build_array_record(own_control)
    return {
        name: np.asarray(
            (server_control[name] if server_control else np.zeros_like(start[name])) - own_control.get(name, 0),
            start[name].dtype,
        )
        for name in trainable_names
    }


def finish_scaffold_job(
    context: Context,
    server_control: Model,
    start: Model,
    result: Mapping[str, Any],
    trainable_names: Sequence[str],
    total_step_size: float,
) -> Model:
    """Return and keep c_i' - c_i = (x - y) / `total_step_size` - c (option II). It is 0 for a job without steps."""
    delta = {name: np.zeros_like(server_control.get(name, start[name])) for name in server_control or trainable_names}
    for name in trainable_names if total_step_size else ():
        delta[name] += (start[name] - result[name]) / total_step_size - server_control.get(name, 0)
    context.state[CONTROL_DELTA_RECORD] = build_array_record(delta)
    return delta
