"""DQN updates a second: Motorcade against Stable-Baselines3 on `motorcade/Offloading-v0`.

    uv run --no-project --with stable-baselines3 benchmarks/dqn.py

An update is one gradient step of one learner, with the same hidden layers and batch size. Both buffers are
filled by random play in the default scenario before the clock starts. One thread, CPU seconds, the best of
five. Motorcade's update does more: it is a Double DQN's, and scores each candidate by itself.
"""

import time

import gymnasium
import numpy as np
import torch
from stable_baselines3 import DQN

import motorcade.sim.env  # noqa: F401
from motorcade.client.offloading.ddqn import train_ddqn
from motorcade.client.offloading.network import QNetwork
from motorcade.client.offloading.policy import build_value_function
from motorcade.client.offloading.rollout import collect_transitions
from motorcade.client.offloading.settings import OffloadingSettings
from motorcade.sim.offloading.evaluation import Evaluation


def main():
    torch.set_num_threads(1)
    env = gymnasium.make("motorcade/Offloading-v0")
    settings = OffloadingSettings()
    layers = {"net_arch": settings.hidden}
    peer = DQN("MlpPolicy", env, buffer_size=3000, learning_starts=3000, policy_kwargs=layers, seed=0, device="cpu")
    peer.learn(3000)
    network = QNetwork(settings)
    workload = Evaluation(env.unwrapped.world, 1).workload
    buffers = [
        *collect_transitions(workload, build_value_function(network, [network.initial_model]), settings, 1.0).values()
    ]
    updates = settings.steps * len(buffers)

    def train_in_groups(group_size):
        for start in range(0, len(buffers), group_size):
            group = buffers[start : start + group_size]
            train_ddqn(
                network, [network.initial_model] * len(group), group, [np.random.default_rng(0)] * len(group), settings
            )

    implementations = {
        f"motorcade, {len(buffers)} learners at once": lambda: train_in_groups(len(buffers)),
        "motorcade, one at a time": lambda: train_in_groups(1),
        "stable-baselines3": lambda: peer.train(updates, settings.batch),
    }
    rates = dict.fromkeys(implementations, 0.0)
    for _ in range(5):
        for name, train in implementations.items():
            start_s = time.process_time()
            train()
            rates[name] = max(rates[name], updates / (time.process_time() - start_s))
    for name, rate in rates.items():
        print(f"{name:34}{rate:8,.0f} updates/s {rate / rates['stable-baselines3']:6.1f}x")


if __name__ == "__main__":
    main()
