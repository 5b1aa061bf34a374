"""The simulator's future: plain events in a heap, which a checkpoint can store."""

import heapq
from collections.abc import Container
from math import inf
from typing import Any, NamedTuple


class Event(NamedTuple):
    """Events are ordered by time, then by priority (the lowest first), then in the order of their creation."""

    time_s: float
    priority: int
    sequence: int
    kind: str
    arguments: tuple[Any, ...]


class EventQueue:
    def __init__(self) -> None:
        self._heap: list[Event] = []
        self._sequence = 0

    @property
    def next_time_s(self) -> float:
        """The time of the earliest event, or infinity if there is none."""
        return self._heap[0].time_s if self._heap else inf

    def push(self, time_s: float, priority: int, kind: str, arguments: tuple[Any, ...]) -> None:
        self._sequence += 1
        heapq.heappush(self._heap, Event(time_s, priority, self._sequence, kind, arguments))

    def pop(self) -> Event:
        return heapq.heappop(self._heap)

    def remove_kinds(self, kinds: Container[str]) -> None:
        """Cancel every event of these kinds."""
        self._heap = [event for event in self._heap if event.kind not in kinds]
        heapq.heapify(self._heap)

    def get_state(self) -> dict[str, Any]:
        return {"heap": [tuple(event) for event in self._heap], "sequence": self._sequence}

    def load_state(self, state: dict[str, Any]) -> None:
        self._heap = [Event(*event) for event in state["heap"]]
        self._sequence = state["sequence"]
