"""A round's training on the default run's own buffers: stacks of vehicles against a plain torch loop.

    python benchmarks/training.py

Both run on one thread and draw the same batches; the best of five rounds counts, in CPU seconds. The loop
gets its buffers as padded tensors, and its modules, before the clock starts.
"""

import copy
import tempfile
import time
from unittest import mock

import numpy as np
import torch

from motorcade.client.offloading import learner
from motorcade.client.offloading.ddqn import ADAM, train_ddqn
from motorcade.server import Scenario, run


def capture_last_round():
    """The network, models, buffers and settings of the default run's last round."""
    scenario = Scenario.load(None, ["services.offloading.rivals=[]", "services.offloading.curve_episodes=1"])
    captured = []

    def record_and_train(network, models, buffers, rngs, settings, mu):
        captured[:] = network, models, buffers, settings
        return train_ddqn(network, models, buffers, rngs, settings, mu)

    with tempfile.TemporaryDirectory() as directory, mock.patch.object(learner, "train_ddqn", record_and_train):
        run(scenario, directory, report=False)
    return captured


def pad_buffer(buffer):
    mask = np.arange(buffer.count.max()) < buffer.count[:, None]
    states = np.zeros((*mask.shape, buffer.rows.shape[1]), np.float32)
    states[mask] = buffer.rows
    next_index = np.arange(len(buffer)) + buffer.skip
    columns = (
        states,
        np.where(mask, 0, -np.inf).astype("f4"),
        buffer.action,
        buffer.reward,
        next_index,
        buffer.skip > 0,
    )
    return [torch.tensor(column) for column in columns]


def train_sequentially(modules, models, buffers, settings):
    trained = []
    rows = torch.arange(settings.batch)
    for seed, ((online, target), model, buffer) in enumerate(zip(modules, models, buffers, strict=True)):
        states, mask_penalty, action, reward, next_index, not_done = buffer
        for module in online, target:
            module.load_state_dict(model)
        optimiser = torch.optim.Adam(online.parameters(), settings.learning_rate, eps=ADAM["eps"])
        batches = np.random.default_rng(seed).integers(len(states), size=(settings.steps, settings.batch))
        for indices in torch.from_numpy(batches):
            with torch.no_grad():
                next_states = states[next_index[indices]]
                next_actions = (online(next_states)[..., 0] + mask_penalty[next_index[indices]]).argmax(dim=1)
                td_target = (
                    reward[indices]
                    + not_done[indices] * settings.discount * target(next_states[rows, next_actions])[:, 0]
                )
            loss = torch.nn.functional.huber_loss(online(states[indices, action[indices]])[:, 0], td_target)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        trained.append(online.state_dict())
    return trained


def main():
    torch.set_num_threads(1)
    network, models, buffers, settings = capture_last_round()
    modules = [(copy.deepcopy(network.module), copy.deepcopy(network.module)) for _ in models]
    tensors = [{name: torch.tensor(weight) for name, weight in model.items()} for model in models]
    tables = [*map(pad_buffer, buffers)]
    implementations = {
        "motorcade": lambda: train_ddqn(
            network, models, buffers, [*map(np.random.default_rng, range(len(models)))], settings
        )[0],
        "plain loop": lambda: train_sequentially(modules, tensors, tables, settings),
    }
    best_s = dict.fromkeys(implementations, np.inf)
    results = {}
    for _ in range(5):
        for name, train in implementations.items():
            start_s = time.process_time()
            results[name] = train()
            best_s[name] = min(best_s[name], time.process_time() - start_s)
    max_differences = [
        max(abs(a[name] - b[name].numpy()).max() for name in a) for a, b in zip(*results.values(), strict=True)
    ]
    candidates = sum(len(buffer.rows) for buffer in buffers) / sum(map(len, buffers))
    print(
        f"{len(models)} vehicles, {candidates:.1f} candidates a subtask; weights differ by {max(max_differences):.1e} at most"
    )
    for name, seconds in best_s.items():
        print(f"{name:12}{seconds:8.3f} s {seconds / best_s['motorcade']:6.1f}x")


if __name__ == "__main__":
    main()
