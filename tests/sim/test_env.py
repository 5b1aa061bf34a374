import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import motorcade.sim.env  # noqa: F401
from motorcade.sim.core.exceptions import InputError
from motorcade.sim.offloading.evaluation import Evaluation
from motorcade.sim.offloading.policies import heft
from motorcade.sim.world import WorldSettings

NAME = "motorcade/Offloading-v0"


@pytest.mark.filterwarnings("error")
def test_it_passes_gymnasiums_checks():
    check_env(gymnasium.make(NAME).unwrapped)


@pytest.mark.parametrize("candidates", [1, 4, 16])
def test_an_episodes_rewards_sum_to_minus_its_latencies(candidates):
    env = gymnasium.make(NAME, candidates=candidates)
    env.action_space.seed(0)
    observation, info = env.reset(seed=candidates)
    total = 0.0
    done = False
    while not done:
        assert np.array_equal(observation.any(axis=1), info["action_mask"])
        observation, reward, done, _, info = env.step(env.action_space.sample())
        total += reward
    assert total == pytest.approx(-info["tasks"] * info["latency_s"])


def test_an_agent_that_takes_the_earliest_finish_scores_as_heft():
    env = gymnasium.make(NAME, candidates=50, features=["finish"]).unwrapped
    policy = env.as_policy(lambda observations, masks: np.where(masks, observations[..., 0], np.inf).argmin(axis=1))
    evaluation = Evaluation(env.world, 1)
    assert evaluation.score(policy, 0) == evaluation.score(heft, 0)


def test_invalid_arguments_are_rejected():
    with pytest.raises(InputError, match='did you mean "finish"'):
        gymnasium.make(NAME, features=["finnish"])
    with pytest.raises(InputError, match="no task"):
        gymnasium.make(NAME, scenario=WorldSettings(road={"vehicles": 2}, vehicles={"task_share": 0.0})).reset()
