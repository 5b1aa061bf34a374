"""The scenario keys of the supervised apps and of users' ClientApps."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ...sim.core.settings import NonNegative, Positive, ResolvedPath
from .base import ServiceSettings

MAX_STEPS = 1_000_000
FUNCTION_PATTERN = r"^\w[\w.-]*:[\w.]+$"

Width = Annotated[int, Field(ge=1, le=65_536)]
FunctionName = Annotated[str, Field(pattern=FUNCTION_PATTERN)]


class SupervisedSettings(ServiceSettings):
    """The keys that `classify` and `torch` share."""

    split: Literal["iid", "dirichlet"] = "iid"
    """How the training samples are partitioned among the learners."""
    alpha: Positive = 0.5
    """Of the Dirichlet split: the lower, the fewer classes each learner sees."""
    epochs: int | None = Field(None, ge=1, le=1000)
    """Passes over a learner's samples in each job. Unset, as many as give the mean learner ten steps."""
    steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    """Optimizer steps in each job, instead of `epochs`."""
    batch: int = Field(32, ge=1, le=65_536)
    """Samples in each step."""
    optimizer: Literal["sgd", "adam"] = "sgd"
    """The local optimizer. Its moments start at zero in each job."""
    learning_rate: Positive = 0.1
    """Of the local optimizer, in round 1."""
    learning_rate_decay: float = Field(1.0, gt=0, le=1)
    """The factor by which the learning rate shrinks after each round."""
    momentum: float = Field(0.0, ge=0, lt=1)
    """Of SGD."""
    weight_decay: NonNegative = 0.0
    """The L2 penalty, as in torch.optim."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError(f"set either epochs or steps, not epochs = {self.epochs} and steps = {self.steps}")
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(f'momentum = {self.momentum} needs optimizer = "sgd", not "{self.optimizer}"')
        return self


class ClassifySettings(SupervisedSettings):
    app: str = "classify"
    """This table's app."""
    data: ResolvedPath | None = None
    """An .npz file or a directory of IDX files. Unset, scikit-learn's 1,797 handwritten digits."""
    channels: list[Width] = Field([], max_length=8)
    """Convolutional layers (3 x 3, each followed by 2 x 2 pooling), before the hidden ones."""
    hidden: list[Width] = Field([64], max_length=16)
    """The widths of the hidden layers."""
    device: str = "cpu"
    """"cpu", "cuda" (every visible GPU), "cuda:N", or "auto" (the GPUs if there are any)."""


class TorchSettings(SupervisedSettings):
    app: str = "torch"
    """This table's app."""
    model: str
    """A function, as "module:function", that returns a new torch.nn.Module."""
    data: FunctionName | ResolvedPath | None = Field(None, union_mode="left_to_right")
    """What `classify` takes, or a function that returns (train, test), each a Dataset or a pair of tensors."""
    loss: str = "cross-entropy"
    """"cross-entropy", "mse", or a function of (outputs, targets) that returns the batch's mean."""
    metrics: str | None = None
    """A function of the test set's (outputs, targets) that returns numbers by name. Unset, the accuracy."""
    device: str = "auto"
    """"cpu", "cuda" (every visible GPU), "cuda:N", or "auto" (the GPUs if there are any)."""


class ExternalSettings(ServiceSettings):
    model: str
    """A function, as "module:function", that returns the initial ArrayRecord."""
    run_config: dict[str, bool | int | float | str] = {}
    """The app's `context.run_config`, on top of [tool.flwr.app.config] of a pyproject.toml beside it."""
    evaluate: str | None = None
    """A function `(round, arrays) -> MetricRecord` that scores the global model, as `evaluate_fn` does."""
    evaluate_every: int = Field(1, ge=0)
    """The app's own evaluate function runs in every nth round and in the last; 0 is never."""
    repeatable_noise: bool = False
    """Seed the noise of the app's mods (such as `LocalDpMod`) from the scenario. Its seed then reveals the noise."""
