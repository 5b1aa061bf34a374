"""Offloading as a Gymnasium environment. Importing this module registers `motorcade/Offloading-v0`."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from .core.arrays import Bools
from .core.exceptions import InputError
from .offloading.cluster import Cluster
from .offloading.evaluation import sample_clusters
from .offloading.executor import Decisions, Executor, Policy
from .offloading.features import DEFAULT_FEATURES, DEFAULT_LOOKAHEAD, get_feature_columns
from .offloading.workload import sample_workload
from .world import World, WorldSettings

Observation = NDArray[np.float32]
MAX_OBSERVATION = 20.0
"""Observations are clipped to this magnitude."""
MAX_RESET_ATTEMPTS = 1000


class OffloadingEnv(gymnasium.Env[Observation, np.int64]):
    """An episode is `work_s` of one cluster, and a step places one subtask. See docs/offloading.md.

    | | |
    | --- | --- |
    | observation | a row for each of `candidates`, a column for each of `features`; zero where masked |
    | action | a row: 0 is the owner, then the helpers from the fastest down. A masked one means 0 |
    | reward | minus the growth of the expected latency, in seconds; an episode's sum to minus its tasks' |
    """

    def __init__(
        self,
        scenario: WorldSettings | None = None,
        candidates: int = 16,
        features: Sequence[str] = DEFAULT_FEATURES,
        lookahead: int = DEFAULT_LOOKAHEAD,
    ) -> None:
        if candidates < 1 or lookahead < 0:
            raise InputError(f"expected candidates >= 1 and lookahead >= 0, but got {candidates} and {lookahead}")
        self.world = World(scenario or WorldSettings())
        self.columns = get_feature_columns(features)
        self.candidates = candidates
        self.lookahead = lookahead
        self.observation_space = gymnasium.spaces.Box(
            -MAX_OBSERVATION, MAX_OBSERVATION, (candidates, len(features)), np.float32
        )
        self.action_space = gymnasium.spaces.Discrete(candidates)
        self._pending_clusters: list[Cluster] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            self._pending_clusters = []
        for _ in range(MAX_RESET_ATTEMPTS):
            episode_key = int(self.np_random.integers(2**62))
            if not self._pending_clusters:
                self._pending_clusters = sample_clusters(self.world, "gymnasium", episode_key, self.np_random.random())
            if self._pending_clusters:
                cluster = self._pending_clusters.pop(self.np_random.integers(len(self._pending_clusters)))
                workload = sample_workload(self.world.settings, [cluster], [episode_key], self.candidates)
                self.executor = Executor(workload, self.lookahead)
                self._accumulated_cost_s = 0.0
                if self.executor.decisions:
                    return self._build_observation()
        raise InputError(f"no task in {MAX_RESET_ATTEMPTS} episodes: raise tasks.rate_hz or vehicles.task_share")

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not (decisions := self.executor.decisions):
            raise gymnasium.error.ResetNeeded("the episode is over")
        slot = int(action) if 0 <= action < self.candidates and self._mask[action] else 0
        self.executor.assign_subtasks(np.array([slot]))
        previous_estimate_s = decisions.expected_s[0] if decisions["progress"][0, 0] > 0 else 0.0
        next_decisions, (observation, info) = self.executor.decisions, self._build_observation()
        if not next_decisions:
            results = self.executor.compute_results()
            growth_s = results.cost_s.sum() - self._accumulated_cost_s
            info |= {"tasks": len(results.failed), "failed": int(results.failed.sum())}
            info["latency_s"] = float(results.latency_s.mean())
            if self.world.settings.has_hidden_run_times:
                observed = self.executor.collect_run_times()
                info["run_times"] = {name: getattr(observed, name) for name in ("kind", "hardware_class", "factor")}
        else:
            same_task = next_decisions["progress"][0, 0] > 0
            growth_s = (
                next_decisions.expected_s[0] if same_task else decisions["ahead"][0, slot]
            ) - previous_estimate_s
        self._accumulated_cost_s += growth_s
        return observation, -float(growth_s), not next_decisions, False, info

    def action_masks(self) -> Bools:
        """Return the mask of allowed actions, shape [candidates]. sb3-contrib requires this method name."""
        return self._mask

    def as_policy(self, predict: Any) -> Policy:
        """Wrap an agent as a policy for `Evaluation.score`.

        `predict(observations, masks)` takes shapes [clusters, candidates, features] and [clusters, candidates], and
        returns an action for each cluster.
        """

        def policy(decisions: Decisions) -> Any:
            observations, masks = self._encode_decisions(decisions)
            actions = np.asarray(predict(observations, masks))
            return actions * masks[np.arange(len(masks)), actions]

        return policy

    def _encode_decisions(self, decisions: Decisions) -> tuple[Observation, Bools]:
        cluster_count = len(decisions.mask)
        width = min(decisions.mask.shape[1], self.candidates)
        observations = np.zeros((cluster_count, self.candidates, len(self.columns)), np.float32)
        masks = np.zeros((cluster_count, self.candidates), bool)
        observations[:, :width] = decisions.observe(self.columns)[:, :width]
        masks[:, :width] = decisions.mask[:, :width]
        return observations.clip(-MAX_OBSERVATION, MAX_OBSERVATION), masks

    def _build_observation(self) -> tuple[Observation, dict[str, Any]]:
        if decisions := self.executor.decisions:
            (observation,), (self._mask,) = self._encode_decisions(decisions)
        else:
            observation = np.zeros((self.candidates, len(self.columns)), np.float32)
            self._mask = np.arange(self.candidates) == 0
        return observation, {"action_mask": self._mask}


gymnasium.register("motorcade/Offloading-v0", f"{__name__}:OffloadingEnv")
