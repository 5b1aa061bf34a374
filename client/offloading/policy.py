"""A Q-network's values for a batch of decisions, and the policy that follows them."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from ...sim.core.arrays import Floats, Model
from ...sim.offloading.executor import Decisions, Policy, PolicyWithEstimates
from ...sim.offloading.features import get_feature_columns
from .network import QNetwork
from .run_time_head import compute_estimates
from .threads import use_single_thread

ValueFunction = Callable[[Decisions, Floats], Floats]
"""Maps decisions and their observations to Q-values of shape [clusters, candidates]."""


def build_value_function(network: QNetwork, models: Sequence[Model]) -> ValueFunction:
    """Return the value function of `models`: one for all clusters, or one for each queue of a workload.

    Values are computed in float64 and rounded, so that near ties do not depend on which clusters share a batch.
    """
    weights = {name: weight.double() for name, weight in network.stack_models(models).items()}

    @use_single_thread()
    @torch.inference_mode()
    def compute_values(decisions: Decisions, observations: Floats) -> Floats:
        if len(models) > 1:
            active = {name: weight[: len(observations)] for name, weight in weights.items()}
            return network.forward(active, torch.from_numpy(observations).double()).numpy().round(9)
        q_values = np.zeros(decisions.mask.shape)
        q_values[decisions.mask] = network.forward(
            weights, torch.from_numpy(observations[decisions.mask][None]).double()
        )[0]
        return q_values.round(9)

    return compute_values


def build_greedy_policy(value_function: ValueFunction, features: Sequence[str]) -> Policy:
    """Return the policy that selects the candidate with the highest value, given the named `features`."""
    columns = get_feature_columns(features)
    return lambda decisions: decisions.least(-value_function(decisions, decisions.observe(columns)))


def build_model_policy(network: QNetwork, models: Sequence[Model], features: Sequence[str]) -> Policy:
    """Return the greedy policy of `models`, one for all clusters or one for each queue, with their run-time heads."""
    policy = build_greedy_policy(build_value_function(network, models), features)
    return PolicyWithEstimates(policy, compute_estimates(models))
