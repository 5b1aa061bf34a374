"""What trains and scores a supervised app's model, and the one instance that a process keeps for each service."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

from ...sim.core.arrays import Ints, Model
from ...sim.core.device_model import DeviceModel
from ..services.settings import SupervisedSettings
from .jobs import Job
from .partition import partition_dirichlet, partition_iid


class Backend(ABC):
    method: str
    """The name of the training method, for the run's summary."""
    device_name: str
    chunk_size: int
    """The number of jobs that are trained together. It may be assigned."""
    sample_count: int
    """Of the training set."""
    flops_per_sample: float
    trainable_names: Sequence[str]
    buffer_names: Sequence[str] = ()
    min_batch_size = 1

    def __init__(self, name: str, settings: SupervisedSettings, seed: int) -> None:
        self.key = f"services.{name}"
        self.settings = settings
        self.seed = seed
        self._partitions: dict[int, list[Ints]] = {}

    @abstractmethod
    def create_initial_model(self) -> Model: ...

    @abstractmethod
    def read_labels(self) -> Ints:
        """Return the class of each training sample."""

    @abstractmethod
    def train_jobs(self, jobs: list[Job]) -> Iterator[tuple[Model | DeviceModel, float]]:
        """Yield each job's model and its mean loss for each processed sample, training one chunk at a time."""

    @abstractmethod
    def evaluate_model(self, model: Model) -> dict[str, float]:
        """Return the scores of `model` on the test set."""

    def get_partitions(self, learner_count: int) -> list[Ints]:
        """Return each learner's indices into the training set."""
        if learner_count not in self._partitions:
            self._partitions[learner_count] = (
                partition_dirichlet(self.read_labels(), learner_count, self.settings.alpha, self.seed)
                if self.settings.split == "dirichlet"
                else partition_iid(self.sample_count, learner_count, self.seed)
            )
        return self._partitions[learner_count]


BackendFactory = Callable[[str, Any, int, str], Backend]
"""Takes the service's name, its settings, the scenario's seed and the directory of users' modules."""

_server_backends: WeakValueDictionary[tuple[str, str, int, str], Backend] = WeakValueDictionary()


def create_server_backend(
    factory: BackendFactory, name: str, settings: SupervisedSettings, seed: int, module_directory: str
) -> Backend:
    """Return a new backend. While the caller holds it, the vehicles in this process use it too."""
    backend = factory(name, settings, seed, module_directory)
    _server_backends[name, settings.model_dump_json(), seed, module_directory] = backend
    return backend


def get_vehicle_backend(
    factory: BackendFactory, name: str, settings: SupervisedSettings, seed: int, module_directory: str
) -> Backend:
    """Return the server's backend if it is in this process, and otherwise a cached one."""
    key = name, settings.model_dump_json(), seed, module_directory
    return _server_backends.get(key) or _create_cached_backend(factory, type(settings), *key)


@lru_cache(maxsize=64)  # the largest number of services
def _create_cached_backend(
    factory: BackendFactory, cls: Any, name: str, settings_json: str, seed: int, module_directory: str
) -> Backend:
    return factory(name, cls.model_validate_json(settings_json), seed, module_directory)
