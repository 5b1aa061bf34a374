"""The interface of an engine, which is the simulator's data plane."""

from collections.abc import Sequence
from typing import Any, Protocol

from ...hierarchy.protocol.operations import Operation


class Engine(Protocol):
    moves_payloads: bool
    """Whether nodes keep their payloads in different processes, so that it needs `TransferOperation`s."""

    def execute(self, operations: Sequence[Operation]) -> list[Any]:
        """Return each operation's result, as if they ran in order: a `Failure` if its host gave none."""

    def get_unavailable_nodes(self) -> set[int]:
        """Return the vehicles and sites to leave out of the next plan. Their payloads count as lost."""

    def get_state(self) -> dict[str, Any]:
        """Return the strategies under "tiers", the apps' states under "vehicles", and the "payloads" by handle."""

    def load_state(self, state: dict[str, Any], locations: dict[int, list[int]]) -> None:
        """Restore any engine's `state`. `locations` has, for each handle, the nodes that need its payload."""
