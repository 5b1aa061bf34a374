"""The Double DQN's training (Ye et al., Algorithms 2 and 3), for many vehicles at once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import huber_loss, mse_loss
from torch.optim.adam import adam  # `torch.optim.Adam` would spend seconds importing the compiler

from ...sim.core.arrays import Floats, Model
from .network import QNetwork, Weights
from .replay_buffer import Batch, BatchSampler, ReplayBuffer
from .settings import OffloadingSettings
from .threads import use_single_thread

MAX_STACK_ROWS = 4096
"""Vehicles train together until a step scores this many candidates; more would not fit the CPU's cache."""
TEACHER_TEMPERATURE = 0.1
"""The temperature of both softmaxes in the imitation loss, in units of the reward: 5 ms."""
ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-5, "weight_decay": 0.0}
"""With the usual epsilon, 1e-8, the rounding error of a near-zero gradient would become a full step."""
ADAM |= {"fused": True, "amsgrad": False, "maximize": False}


@use_single_thread()
def train_ddqn(
    network: QNetwork,
    models: Sequence[Model],
    buffers: Sequence[ReplayBuffer],
    rngs: Sequence[np.random.Generator],
    settings: OffloadingSettings,
    proximal_mu: Sequence[float] | None = None,
) -> tuple[list[Model], Floats]:
    """Train each of `models` for `settings.steps` steps on its buffer. Return the models and their mean losses.

    `buffers`, `rngs` and FedProx's `proximal_mu` have one entry per model. The input models are not modified.
    """
    trained = list(models)
    losses = np.zeros(len(models))
    mu = np.zeros(len(models), np.float32) if proximal_mu is None else np.array(proximal_mu, np.float32)
    for stack in _group_into_stacks(buffers, settings.batch):
        weights = network.stack_models([models[vehicle] for vehicle in stack])
        sampler = BatchSampler([buffers[vehicle] for vehicle in stack], [rngs[vehicle] for vehicle in stack], settings)
        losses[stack] = _run_gradient_steps(network, weights, sampler, settings, torch.from_numpy(mu[stack]))
        for index, vehicle in enumerate(stack):
            trained[vehicle] = models[vehicle] | {
                name: weight[index].detach().numpy() for name, weight in weights.items()
            }
    return trained, losses


def _run_gradient_steps(
    network: QNetwork, online: Weights, sampler: BatchSampler, settings: OffloadingSettings, mu: Tensor
) -> Floats:
    """Update the stacked `online` networks in place (Ye et al., Algorithms 2 and 3), and return their mean losses."""
    initial = target = _copy_weights(online)
    weights = [weight.requires_grad_() for weight in online.values()]
    apply_adam_step = _create_adam(weights, settings.learning_rate)
    loss_function = huber_loss if settings.loss == "huber" else mse_loss
    use_proximal_term = bool(mu.any())
    total_loss = torch.zeros(len(mu))
    for step in range(settings.steps):
        batch = sampler.sample()
        if settings.target_steps and step % settings.target_steps == 0:
            target = _copy_weights(online)  # eq. 36
        with torch.set_grad_enabled(batch.next_regret is not None):
            next_values = network.forward(online, batch.next_candidates)
        td_target = _compute_td_target(network, next_values.detach(), target, batch)  # eq. 32
        q_values = network.forward(online, batch.chosen_features)
        loss = loss_function(q_values, td_target, reduction="none")  # eq. 33
        if batch.next_regret is not None:
            loss = loss + _compute_imitation_loss(
                next_values.take(torch.from_numpy(batch.candidate_indices)), batch.next_regret
            )
        gradients = torch.autograd.grad(loss.sum() / settings.batch, weights, materialize_grads=True)
        if use_proximal_term:
            gradients = _add_proximal_gradients(gradients, online, initial, mu)
        apply_adam_step(gradients)
        total_loss += loss.detach().mean(dim=1)
    return total_loss.numpy() / settings.steps


@torch.no_grad()
def _compute_td_target(network: QNetwork, next_values: Tensor, target: Weights, batch: Batch) -> Tensor:
    """The online network's `next_values` select the next action, and the `target` network evaluates it."""
    next_actions = batch.select_best_candidates(next_values)
    return torch.addcmul(batch.reward, batch.discount, network.forward(target, next_actions))


def _compute_imitation_loss(q_values: Tensor, regret: Tensor) -> Tensor:
    """Return each state's cross-entropy between the teacher's and the network's softmax over its candidates."""
    logits = (q_values / TEACHER_TEMPERATURE).masked_fill(regret.isinf(), -1e9)
    return -((-regret / TEACHER_TEMPERATURE).softmax(dim=2) * logits.log_softmax(dim=2)).sum(dim=2)


@torch.no_grad()
def _add_proximal_gradients(
    gradients: Sequence[Tensor], online: Weights, initial: Weights, mu: Tensor
) -> tuple[Tensor, ...]:
    """FedProx (Li et al., 2020) adds mu / 2 |w - w0|^2 to the loss. `mu` has one entry per stacked model."""
    return tuple(
        gradient + mu.view(-1, *[1] * (weight.ndim - 1)) * (weight - initial[name])
        for gradient, (name, weight) in zip(gradients, online.items(), strict=True)
    )


def _create_adam(weights: list[Tensor], learning_rate: float) -> Callable[[Sequence[Tensor]], None]:
    """Return a function that applies one step of Adam to `weights`, given their gradients."""
    first_moments = [torch.zeros_like(weight) for weight in weights]
    second_moments = [torch.zeros_like(weight) for weight in weights]
    step_counts = [torch.zeros(()) for _ in weights]

    @torch.no_grad()
    def apply_step(gradients: Sequence[Tensor]) -> None:
        contiguous = [gradient.contiguous() for gradient in gradients]
        adam(weights, contiguous, first_moments, second_moments, [], step_counts, lr=learning_rate, **ADAM)

    return apply_step


def _copy_weights(weights: Weights) -> Weights:
    return {name: weight.detach().clone() for name, weight in weights.items()}


def _group_into_stacks(buffers: Sequence[ReplayBuffer], batch_size: int) -> list[list[int]]:
    """Group the indices of `buffers` by their mean number of candidates, to minimise padding."""
    rows_per_step = np.array([batch_size * len(buffer.rows) / len(buffer) for buffer in buffers])
    stacks: list[list[int]] = []
    for vehicle in np.argsort(rows_per_step):
        if not stacks or (len(stacks[-1]) + 1) * max(rows_per_step[vehicle], 4 * batch_size) > MAX_STACK_ROWS:
            stacks.append([])
        stacks[-1].append(vehicle)
    return stacks
