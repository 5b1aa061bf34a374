"""A service: its settings, and the server-side interface of its app. Nothing here loads torch."""

import json
from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeVar

import numpy as np
from pydantic import Field, JsonValue

from ...sim.clustering import Clusters
from ...sim.core.arrays import Bools, Floats, Ints, Model
from ...sim.core.exceptions import InputError
from ...sim.core.settings import Positive, ResolvedPath, Settings, Share
from ...sim.mobility.snapshot import Snapshot
from ...sim.world import World, WorldSettings

if TYPE_CHECKING:
    from flwr.app import Context

REFERENCE_CPU_HZ = 2e9
REFERENCE_SAMPLE_COUNT = 320
"""Unless `cycles_per_sample` is set, this many samples take `work_s` at `REFERENCE_CPU_HZ`."""


class ServiceSettings(Settings):
    """The keys of every service."""

    saved_keys: ClassVar[tuple[str, ...]] = ()  # these are saved with the model

    app: str
    """"offloading", "classify", "torch", or a Flower ClientApp as "module:attribute"."""
    share: Share = 1.0
    """The fraction of the vehicles that are its learners."""
    select: str = "all"
    """The selection rule: "all", "random", "oort", "fedcs", "sojourn", "contact" or "module:attribute"."""
    select_share: Share = 0.5
    """The fraction of the learners that "random" and "oort" select."""
    select_options: dict[str, JsonValue] = {}
    """The selection rule's keyword arguments."""
    weights: ResolvedPath | None = None
    """A .safetensors file to start from, such as an earlier run's."""
    config: dict[str, bool | int | float | str] = {}
    """The ConfigRecord that is sent with the model, as `train_config` does in Flower."""
    buffers: list[str] | None = None
    """Glob patterns of the arrays that server optimizers do not step. Unset, the torch module's or BatchNorm's."""
    cycles_per_sample: Positive | Literal["flops"] | None = None
    """CPU cycles to train on one sample, or "flops" for the model's own. Unset, training time follows work_s."""
    model_bytes: float | None = Field(None, ge=1, le=1e13)
    """Charge transfers as if the uncompressed model had this size. Unset, its real size."""
    concurrency: int | None = Field(None, ge=1)
    """The largest number of local updates in progress at once. Unset, there is no limit."""


class ServiceApp:
    """An app on the server's side. Building one checks its input, and raises `InputError`."""

    primary_metric: str | None = None
    """The key of `evaluate_model` that progress reports show. A baseline's is named `<baseline>_<key>`."""
    is_timed_by_reply = False
    """Whether a job's duration is known only from its reply, through `compute_reply_training_s`."""
    declared_buffers: Collection[str] | None = None
    """The names of the model's buffers, if `create_initial_model` knows them."""

    def __init__(self, name: str, settings: Any, world: World, module_directory: str) -> None:
        """`name` is the service's, and users' modules are imported from `module_directory`."""
        self.name, self.settings, self.world, self.module_directory = name, settings, world, module_directory
        self.reported_samples = np.zeros(len(world.names))
        """By vehicle, the samples that its last reply says it processed."""

    def get_eligible_mask(self) -> Bools:
        """Return, by vehicle id, whether it can be a learner."""
        return np.ones(len(self.world.names), bool)

    def register_learners(self, learners: Ints) -> Ints | None:
        """Record the `learners` before the first round, and return their sample counts if they are known."""
        return None

    def create_initial_model(self) -> Model:
        raise NotImplementedError

    def count_samples(self, ids: Ints, configs: list[dict[str, Any]]) -> Floats:
        """Return the samples that each of `ids` processes in a job. `configs` has what selection adds for each."""
        raise NotImplementedError

    def count_flop_per_sample(self) -> float | None:
        """Return the floating-point operations of a forward and a backward pass; None if they are unknown."""
        return None

    def check_training_time(self) -> None:
        """Raise `InputError` if `cycles_per_sample` has no meaning for this app."""
        if self.settings.cycles_per_sample == "flops" and self.count_flop_per_sample() is None:
            raise InputError(
                f'services.{self.name}.cycles_per_sample: "flops" needs a built-in supervised app; give a number'
            )

    @cached_property
    def cycles_per_sample(self) -> float:
        cycles, settings = self.settings.cycles_per_sample, self.world.settings
        if cycles == "flops":
            return (self.count_flop_per_sample() or 0.0) / settings.vehicles.flops_per_cycle
        return cycles or settings.work_s * REFERENCE_CPU_HZ / REFERENCE_SAMPLE_COUNT

    def compute_training_s(self, ids: Ints, configs: list[dict[str, Any]]) -> Floats:
        """Return the duration of each vehicle's next job. If `is_timed_by_reply`, it is a prediction."""
        return self.count_samples(ids, configs) * self.cycles_per_sample / self.world.cpu_hz[ids]

    def compute_reply_training_s(self, vehicle: int, sample_count: float | None) -> float:
        """Return the duration of a job whose reply reports `sample_count`. A failed one takes as long as the last."""
        if sample_count is None or not 0 <= sample_count < np.inf:
            sample_count = self.reported_samples[vehicle]
        return float(sample_count * self.cycles_per_sample / self.world.cpu_hz[vehicle])

    def encode_observations(self, snapshot: Snapshot, clusters: Clusters, rows: Ints, server_round: int) -> list[bytes]:
        """Return the observation of each vehicle in `rows`, which reaches its app at no simulated cost."""
        return [b""] * len(rows)

    def evaluate_model(self, model: Model) -> dict[str, float]:
        """Return the scores of `model`, which become columns of `rounds.csv`."""
        return {}

    def evaluate_models(self, models: list[Model], weights: list[float]) -> dict[str, float]:
        """Return the weighted mean of the scores of the roots' `models`."""
        return average_scores([self.evaluate_model(model) for model in models], weights)

    def summarize_models(self, models: list[Model], weights: list[float], round_count: int) -> dict[str, Any]:
        """Return the service's part of `summary.json`, for the roots' `models` after `round_count` rounds."""
        return self.evaluate_models(models, weights)

    def describe_trainer(self) -> dict[str, Any]:
        """Return the service's entry under `trainers` in `summary.json`; empty if it has none."""
        return {}

    def get_state(self) -> dict[str, Any]:
        """Return what a resumed run must reuse. The keys are part of the stored format."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:
        """Restore a result of `get_state`. It is empty in a checkpoint that has none."""


def average_scores(scores: list[dict[str, float]], weights: list[float]) -> dict[str, float]:
    if len(scores) == 1:
        return scores[0]
    return {key: float(np.average([score[key] for score in scores], weights=weights)) for key in scores[0]}


Service = TypeVar("Service", bound=ServiceSettings)


def read_context_settings(context: "Context", settings_class: type[Service]) -> tuple[WorldSettings, Service, str]:
    """Return the world's settings, the service's, and the directory of users' modules, for a built-in app."""
    return _parse_scenario(str(context.run_config["scenario"]), str(context.run_config["service"]), settings_class)


@lru_cache(maxsize=16)
def _parse_scenario(scenario_json: str, service: str, settings_class: Any) -> tuple[WorldSettings, Any, str]:
    scenario = json.loads(scenario_json)
    world = {key: value for key, value in scenario.items() if key in WorldSettings.model_fields}
    return (
        WorldSettings.model_validate(world),
        settings_class.model_validate(scenario["services"][service]),
        scenario["modules"],
    )
