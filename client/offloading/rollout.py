"""Running episodes and collecting their transitions (Ye et al., Algorithm 2)."""

import numpy as np

from ...sim.offloading.executor import Executor
from ...sim.offloading.features import get_feature_columns
from .policy import ValueFunction
from .replay_buffer import ReplayBuffer
from .settings import OffloadingSettings

REWARD_SCALE_S = 0.05
"""The increase in latency that gives a reward of -1."""


def collect_transitions(
    executor: Executor, value_function: ValueFunction, settings: OffloadingSettings, epsilon: float
) -> dict[tuple[int, int], ReplayBuffer]:
    """Run `executor` with an `epsilon`-greedy policy. Return the transitions by (cluster index, owner id).

    With a teacher, the executor's look-ahead sets the rewards and regrets, and the policy does not observe it.
    """
    columns = get_feature_columns(settings.features)
    workload = executor.workload
    steps = []
    regrets_s = []
    while (decisions := executor.decisions) is not None:
        mask = decisions.mask
        if settings.has_teacher:
            regrets_s.append((decisions["ahead"] - decisions.expected_s[:, None])[mask])
        observations = (decisions.remove_lookahead() if settings.has_teacher else decisions).observe(columns)
        greedy_slots = decisions.least(-value_function(decisions, observations))
        slots = np.where(decisions.luck[:, 0] < epsilon, decisions.any_of(mask), greedy_slots)
        delay_s = decisions["delay"][np.arange(len(slots)), slots]
        steps.append((decisions.subtask, mask, slots, decisions.expected_s, delay_s, observations[mask]))
        executor.assign_subtasks(slots)
    if not steps:
        return {}
    subtask, mask, slots, expected_s, delay_s, rows = map(np.concatenate, zip(*steps, strict=True))
    count = mask.sum(axis=1)
    action = (mask & (np.arange(mask.shape[1]) < slots[:, None])).sum(axis=1)
    tasks = workload.tables.tasks
    task = workload.subtasks["task"][subtask]
    order = np.lexsort((subtask, tasks["owner"][task]))
    row_order = np.argsort(np.repeat(np.argsort(order), count), kind="stable")
    subtask = subtask[order]
    task = task[order]
    count = count[order]
    action = action[order]
    expected_s = expected_s[order]
    delay_s = delay_s[order]

    remaining_steps = tasks["last"][task] - 1 - subtask
    cost_s = executor.compute_results().cost_s[task]
    if settings.reward == "inverse":  # eq. 29
        reward = (remaining_steps == 0) / cost_s
    else:
        reward = (
            expected_s - np.where(remaining_steps == 0, cost_s + delay_s, np.roll(expected_s, -1))
        ) / REWARD_SCALE_S
    returns = sum(
        (remaining_steps >= step) * settings.discount**step * np.roll(reward, -step)
        for step in range(min(settings.return_steps, remaining_steps.max() + 1))
    )
    skip = (remaining_steps >= settings.return_steps) * settings.return_steps

    owners, starts = np.unique(tasks["owner"][task], return_index=True)
    boundaries = starts[1:]
    row_boundaries = np.cumsum(count)[boundaries - 1]
    regrets = []
    if regrets_s:
        regrets = [np.split((np.concatenate(regrets_s)[row_order] / REWARD_SCALE_S).astype(np.float32), row_boundaries)]
    columns_by_owner = zip(
        np.split(rows[row_order], row_boundaries),
        *(np.split(column.astype(np.int32), boundaries) for column in (count, action)),
        np.split(np.asarray(returns, np.float32), boundaries),
        np.split(skip.astype(np.int32), boundaries),
        *regrets,
        strict=True,
    )
    keys = zip(workload.task_cluster[task[starts]].tolist(), workload.ids[owners, 0].tolist(), strict=True)
    return {key: ReplayBuffer(*owner_columns) for key, owner_columns in zip(keys, columns_by_owner, strict=True)}
