"""The offloading service's keys."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from ...sim.core.settings import Share
from ...sim.offloading.features import DEFAULT_FEATURES, DEFAULT_LOOKAHEAD, get_feature_columns
from ..services.base import ServiceSettings


class OffloadingSettings(ServiceSettings):
    """Double DQNs that decide where subtasks run."""

    saved_keys = ("features", "hidden")

    app: str = "offloading"
    """This table's app."""
    rivals: list[str] = Field(["heft", "lookahead", "greedy", "random", "local"])
    """The baseline policies, which are scored on the same episodes as the DDQN. Besides the defaults: "peft",
    "heft-oracle", "heft-adaptive", "q-learning", "ddqn-alone", "ddqn-central" and "module:attribute".
    """
    episodes: int = Field(10, ge=1, le=1000)
    """The number of held-out episodes that the summary scores."""
    curve_episodes: int = Field(2, ge=1, le=1000)
    """The number of held-out episodes that are scored after each round."""
    features: list[str] = Field(list(DEFAULT_FEATURES), min_length=1)
    """The features of each candidate that the Q-network observes."""
    lookahead: int = Field(DEFAULT_LOOKAHEAD, ge=0, le=1_000_000)
    """The number of plans searched when a task arrives, for the features "ahead" and "delay"; 0 disables it."""
    teacher_lookahead: int = Field(0, ge=0, le=1_000_000)
    """With lookahead = 0, the number of plans searched in training only, whose costs the network learns to rank."""
    hidden: list[Annotated[int, Field(ge=1, le=4096)]] = Field([32, 32], max_length=16)
    """The widths of the network's hidden layers."""
    network: str | None = None
    """Your own Q-network, as "module:attribute": given the number of features, it returns a torch module."""
    reward: Literal["growth", "inverse"] = "growth"
    """The reward: "growth" is minus each step's increase in expected latency; "inverse" is Ye et al.'s 1 / latency
    at the task's end.
    """
    discount: Share = 1.0
    """The discount factor per subtask of a task."""
    return_steps: int = Field(1, ge=1, le=10_000)
    """The n of n-step returns: the number of rewards summed before bootstrapping from the target network."""
    loss: Literal["huber", "squared"] = "huber"
    """The loss function of the temporal-difference error."""
    learning_rate: float = Field(0.003, gt=0, le=1)
    """The learning rate of Adam, whose state is reset each round."""
    steps: int = Field(20, ge=1, le=100_000)
    """Gradient steps in a round."""
    batch: int = Field(64, ge=1, le=10_000)
    """The number of transitions per gradient step, sampled with replacement."""
    buffer: int = Field(3000, ge=1, le=10_000_000)
    """The capacity of each vehicle's replay buffer, in transitions."""
    warm_up: int = Field(1, ge=1)
    """The number of transitions that a vehicle needs before it trains."""
    target_steps: int | None = Field(None, ge=1)
    """Gradient steps between updates of the target network. If unset, the target is the round's model."""
    first_exploration: Share = 0.3
    """The probability of a random action (epsilon) in the first round."""
    last_exploration: Share = 0.02
    """The probability of a random action (epsilon) from round `exploration_rounds` on."""
    exploration_rounds: int = Field(15, ge=1)
    """The round by which epsilon has fallen linearly from `first_exploration` to `last_exploration`."""

    @field_validator("features")
    @classmethod
    def _validate_features(cls, names: list[str]) -> list[str]:
        get_feature_columns(names)
        return names

    @field_validator("warm_up")
    @classmethod
    def _validate_warm_up(cls, warm_up: int, info: ValidationInfo) -> int:
        if warm_up > info.data.get("buffer", warm_up):
            raise ValueError(
                f"warm_up = {warm_up} exceeds buffer = {info.data['buffer']}, so training would never start"
            )
        return warm_up

    @property
    def has_teacher(self) -> bool:
        return self.teacher_lookahead > 0 and self.lookahead == 0

    def get_epsilon(self, server_round: int) -> float:
        """Return the probability of a random action in `server_round`, which counts from 1."""
        progress = min(max(server_round - 1, 0) / max(self.exploration_rounds - 1, 1), 1)
        return self.first_exploration + progress * (self.last_exploration - self.first_exploration)
