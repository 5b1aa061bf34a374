"""A model that stays in an app's own memory, such as a GPU's, until something reads its arrays."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from numpy.typing import NDArray


class DeviceModel(Mapping[str, NDArray[Any]]):
    """An immutable, validated model. Reading an item copies all arrays to the host, once. It is not serializable."""

    size_bytes: int
    """Of the arrays that `to_host` returns."""
    is_on_accelerator: bool
    """If true, it takes no host memory until it is read."""

    @abstractmethod
    def to_host(self) -> dict[str, NDArray[Any]]:
        """Return a new copy of the arrays."""

    @abstractmethod
    def compute_weighted_mean(self, models: Sequence[Self], weights: Sequence[float]) -> Self:
        """Return the mean of `models`, which have this model's layout, on the device. Integer arrays are rounded."""

    @cached_property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        return self.to_host()

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


def to_host(model: Any) -> dict[str, NDArray[Any]]:
    """Return the arrays of a `DeviceModel`, or a dictionary of arrays as it is."""
    return model.to_host() if isinstance(model, DeviceModel) else model
