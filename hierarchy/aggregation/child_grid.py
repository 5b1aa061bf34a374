"""The Flower grid that a node gives its strategy."""

import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any, NoReturn

from flwr.serverapp import Grid

from ..protocol.flower_compat import sample_nodes

MAX_CALLS = 1_000_000
MAX_SLEEPING_POLLS = 30
"""The calls, beyond one for each child, allowed to one invocation of a function that also calls `sleep`."""


class ChildGrid(Grid):
    """The nodes that a strategy can sample: this node's children in this round."""

    def __init__(self, nodes: list[int]) -> None:
        self.nodes = nodes
        self.call_count = 0
        self.polling_frame: FrameType | None = None
        self.poll_count = 0

    def get_node_ids(self) -> Iterable[int]:
        """Raises `RuntimeError` if the caller polls for more nodes. Only counts decide that, never elapsed time."""
        caller = sys._getframe(1)
        self.call_count += 1
        is_waiting = self.call_count > MAX_CALLS
        if "sleep" in caller.f_code.co_names:
            self.poll_count = self.poll_count + 1 if caller is self.polling_frame else 1
            self.polling_frame = caller
            max_polls = 1 if caller.f_code is sample_nodes.__code__ else MAX_SLEEPING_POLLS + len(self.nodes)
            is_waiting |= self.poll_count > max_polls
        if is_waiting:
            raise RuntimeError(f"it waits for more than this node's {len(self.nodes)} children; none will come")
        return list(self.nodes)

    def close(self) -> None:
        """Release `polling_frame`, whose locals refer to this grid and to the model."""
        self.polling_frame = None

    def _reject_call(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError("the tier sends the messages; a strategy's grid offers get_node_ids alone")

    set_run = create_message = push_messages = pull_messages = send_and_receive = _reject_call
    run = property(_reject_call)
