import copy

import numpy as np
import pytest
import torch

from motorcade.client.offloading.ddqn import ADAM, TEACHER_TEMPERATURE, train_ddqn
from motorcade.client.offloading.network import QNetwork
from motorcade.client.offloading.policy import build_value_function
from motorcade.client.offloading.replay_buffer import ReplayBuffer
from motorcade.client.offloading.rollout import REWARD_SCALE_S, collect_transitions
from motorcade.client.offloading.settings import OffloadingSettings
from motorcade.sim.offloading.evaluation import Evaluation
from motorcade.sim.offloading.executor import Executor
from motorcade.sim.offloading.policies import local
from motorcade.sim.world import World, WorldSettings


@pytest.fixture(scope="module")
def workload():
    return Evaluation(World(WorldSettings(road={"length_m": 600.0, "vehicles": 24})), 1).workload


def collect_buffers(workload, settings, epsilon=0.5):
    network = QNetwork(settings)
    return [
        *collect_transitions(
            Executor(workload, settings.lookahead or settings.teacher_lookahead),
            build_value_function(network, [network.initial_model]),
            settings,
            epsilon,
        ).values()
    ]


def train_reference_ddqn(network, buffer, rng, settings, mu):
    """One vehicle, one transition at a time, with torch's own optimiser."""
    online, target, initial = (copy.deepcopy(network.module) for _ in range(3))
    optimiser = torch.optim.Adam(online.parameters(), settings.learning_rate, eps=ADAM["eps"])
    states = torch.from_numpy(buffer.rows).split(buffer.count.tolist())
    loss_function = torch.nn.HuberLoss() if settings.loss == "huber" else torch.nn.MSELoss()
    for step, batch in enumerate(rng.integers(len(buffer), size=(settings.steps, settings.batch))):
        if settings.target_steps and step % settings.target_steps == 0:
            target = copy.deepcopy(online)
        loss = 0
        for index in batch:
            td_target = torch.tensor([buffer.reward[index]])
            if skip := buffer.skip[index]:
                next_state = states[index + skip]
                td_target += settings.discount**skip * target(next_state[online(next_state).argmax()]).detach()
            loss += loss_function(online(states[index][buffer.action[index]]), td_target) / settings.batch
            if settings.has_teacher:
                state = index + skip if skip else max([-1, *np.flatnonzero(buffer.skip[:index] == 0)]) + 1
                regret = torch.from_numpy(buffer.regret).split(buffer.count.tolist())[state]
                logits = online(states[state])[:, 0] / TEACHER_TEMPERATURE
                loss += (
                    torch.nn.functional.cross_entropy(logits, (-regret / TEACHER_TEMPERATURE).softmax(0))
                    / settings.batch
                )
        for weight, initial_weight in zip(online.parameters(), initial.parameters(), strict=True):
            loss += mu / 2 * (weight - initial_weight.detach()).square().sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return online.state_dict()


@pytest.mark.parametrize(
    ("keys", "mu"),
    [
        ({}, 0.0),
        ({"loss": "squared", "discount": 0.9, "return_steps": 2, "target_steps": 3, "hidden": [8]}, 5.0),
        ({"lookahead": 0, "teacher_lookahead": 10}, 0.0),
        ({"network": "own_network:network"}, 0.0),
    ],
)
def test_stacked_training_equals_a_reference_double_dqn(workload, root, keys, mu):
    settings = OffloadingSettings(steps=6, batch=8, **keys)
    network = QNetwork(settings, module_directory=str(root / "examples"))
    buffers = collect_buffers(workload, settings.model_copy(update={"network": None}))[:3]
    rngs = [np.random.default_rng(seed) for seed in range(3)]
    models, _ = train_ddqn(network, [network.initial_model] * 3, buffers, rngs, settings, [mu] * 3)
    for seed, (model, buffer) in enumerate(zip(models, buffers, strict=True)):
        expected = train_reference_ddqn(network, buffer, np.random.default_rng(seed), settings, mu)
        for name, weight in model.items():
            assert weight == pytest.approx(expected[name].numpy(), abs=2e-5)
            assert not np.array_equal(weight, network.initial_model[name])


@pytest.mark.parametrize("reward", ["growth", "inverse"])
def test_a_tasks_rewards_add_up_to_its_latency(workload, reward):
    settings = OffloadingSettings(reward=reward, return_steps=100, lookahead=0)
    transitions = collect_transitions(
        Executor(workload, 0), lambda decisions, observations: decisions["owner"], settings, 0.0
    )
    first_s = {}

    def record_decisions(decisions):
        first_s.update(zip(decisions.subtask, decisions.expected_s, strict=True))
        return local(decisions)

    latency_s = Executor(workload, 0).run_policy(record_decisions).latency_s
    tasks = workload.tables.tasks
    for (_, vehicle), buffer in transitions.items():
        owner_tasks = workload.ids[tasks["owner"], 0] == vehicle
        sizes = (tasks["last"] - tasks["first"] - 1)[owner_tasks]
        expected_s = [first_s[first + 1] for first in tasks["first"][owner_tasks]]
        expected = (
            1 / latency_s[owner_tasks]
            if reward == "inverse"
            else (expected_s - latency_s[owner_tasks]) / REWARD_SCALE_S
        )
        assert buffer.reward[np.cumsum(sizes) - sizes] == pytest.approx(expected, abs=1e-4)
        assert len(buffer) == sizes.sum() and not buffer.action.any() and not buffer.skip.any()


def test_a_full_buffer_evicts_its_oldest_transitions(workload):
    old, new = collect_buffers(workload, OffloadingSettings(lookahead=0, teacher_lookahead=10))[:2]
    retained = ReplayBuffer.concatenate([old, new], len(new) + 1)
    assert np.array_equal(retained.rows, np.vstack([old.rows[-old.count[-1] :], new.rows]))
    assert np.array_equal(retained.regret, np.append(old.regret[-old.count[-1] :], new.regret))
    assert np.array_equal(retained.reward, np.append(old.reward[-1], new.reward))
