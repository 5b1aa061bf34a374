"""Encodes the uploads of the vehicles and aggregators of one process, and holds each sender's codec state."""

from collections.abc import Iterable

from ...sim.core.arrays import Model
from ...sim.core.rng import SeedKey
from ...sim.radio.compression import LinkCodec
from ..protocol.spill import ArrayStore

Sender = tuple[str, int]
"""A service and a node."""


class UpdateEncoder:
    """A sender's new state is tentative until its next update, when the outcome of the previous one is known."""

    def __init__(self, codec: LinkCodec, store: ArrayStore) -> None:
        self.codec = codec
        self.states: dict[Sender, dict[str, Model]] = {}
        """Under "committed", and under "tentative" after an update. A stateless codec leaves no entry."""
        self._store = store

    def resolve_state(self, sender: Sender, is_previous_lost: bool) -> None:
        """Commit the state after the previous update of `sender`, or discard it if that update was lost."""
        if (states := self.states.get(sender)) and "tentative" in states:
            self.states[sender] = {"committed": states["committed" if is_previous_lost else "tentative"]}

    def encode_update(self, sender: Sender, model: Model, base: Model, step: SeedKey) -> Model:
        """Return the arrays to send. `step` differs between any two updates of `sender`. Raises `CodecError`."""
        committed = self.states.get(sender, {}).get("committed", {})
        encoded, tentative = self.codec.encode_update(model, base, committed, *sender, step)
        if committed or tentative:
            self._store.admit_model(tentative)
            self.states[sender] = {"committed": committed, "tentative": tentative}
        return encoded

    def release_nodes(self, nodes: Iterable[int]) -> None:
        if released_ids := set(nodes):
            self.states = {sender: states for sender, states in self.states.items() if sender[1] not in released_ids}

    def load_state(self, states: dict[Sender, dict[str, Model]]) -> None:
        for sender_states in states.values():
            for state in sender_states.values():
                self._store.admit_model(state)
        self.states.update(states)
