"""Train MaskablePPO on the offloading environment, and evaluate it against two baselines. Needs sb3-contrib."""

import gymnasium
from sb3_contrib import MaskablePPO

import motorcade.sim.env  # noqa: F401
from motorcade.sim.offloading.evaluation import Evaluation
from motorcade.sim.offloading.policies import heft, random

env = gymnasium.make("motorcade/Offloading-v0", features=["finish", "ahead", "owner"])
agent = MaskablePPO("MlpPolicy", env, gamma=0.5, learning_rate=1e-3, n_steps=512, seed=0).learn(6000)


def predict(observations, masks):
    return agent.predict(observations, action_masks=masks, deterministic=True)[0]


evaluation = Evaluation(env.unwrapped.world)
for name, policy in {"ppo": env.unwrapped.as_policy(predict), "heft": heft, "random": random}.items():
    print(f"{name:8}{evaluation.score(policy)['latency_s']:.3f} s")
