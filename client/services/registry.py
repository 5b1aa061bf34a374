"""The built-in apps. Their modules are imported when first needed, so that only some processes load torch or Numba."""

from collections.abc import Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from flwr.app import Context, Message

    from .base import ServiceApp, ServiceSettings


class BatchTrain(Protocol):
    """The vehicles' side of a built-in app: one call trains many vehicles of one service.

    A context has `partition-id`, `num-partitions` and `vehicle` in `node_config`; see also `read_context_settings`.
    A message has the records `arrays` and `config`. The config holds the strategy's keys, `server-round`, `brief` (from
    `encode_observations`) and `step`, a string that differs between a vehicle's jobs. Vehicles that were sent one
    model share one `ArrayRecord`, which must not be modified.

    It returns or yields a reply for each message, in order. A reply has `metrics` with `num-examples`, and `arrays`:
    an `ArrayRecord` or a `DeviceModel`.
    """

    def __call__(self, messages: list["Message"], contexts: list["Context"]) -> Iterable["Message"]: ...


@dataclass(frozen=True)
class AppEntry:
    """An app's classes, as "module:class" relative to `client`. A built-in app's module also has its `train`."""

    settings_path: str
    app_path: str

    def load_settings_class(self) -> type["ServiceSettings"]:
        return resolve_name(f"motorcade.client.{self.settings_path}")

    def load_app_class(self) -> type["ServiceApp"]:
        return resolve_name(f"motorcade.client.{self.app_path}")

    def load_train_function(self) -> BatchTrain:
        return resolve_name(f"motorcade.client.{self.app_path.partition(':')[0]}:train")


BUILT_IN_APPS = {
    "offloading": AppEntry("offloading.settings:OffloadingSettings", "offloading.app:OffloadingApp"),
    "classify": AppEntry("services.settings:ClassifySettings", "classify.app:ClassifyApp"),
    "torch": AppEntry("services.settings:TorchSettings", "pytorch.app:TorchApp"),
}
EXTERNAL_APP = AppEntry("services.settings:ExternalSettings", "services.external:ExternalApp")
"""A user's ClientApp, which `VehicleHost` calls for one vehicle at a time."""


def get_app_entry(app: str) -> AppEntry:
    """Return the entry for the setting `app`: a built-in name, or else a ClientApp as "module:attribute"."""
    return BUILT_IN_APPS.get(app, EXTERNAL_APP)
