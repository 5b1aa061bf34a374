"""Codecs: the interface, and the registry of the built-in ones."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from ...core.arrays import Model
from .precision import Float16Codec, Int8Codec
from .qsgd import QsgdCodec
from .top_k import TopKCodec

LOSSLESS_CODEC = "float32"


class Codec(Protocol):
    """Constructed with the scenario's options as keyword arguments. One instance serves all senders of a process.

    Optional members: `downlink_error`, the reason why it cannot encode a whole model, and `estimate_bytes(template)`,
    the expected size of an encoded update.
    """

    def encode(self, arrays: Model, state: Model, rng: np.random.Generator, /) -> Model:
        """Return the arrays to send for the finite floating-point `arrays`. Their `nbytes` are charged.

        `state` is the sender's, initially empty. Changes to it are discarded if the update is lost.
        """

    def decode(self, encoded: Model, template: Model, /) -> Model:
        """Return arrays with the names and shapes of `template`, whose values are zeros."""


CODECS: dict[str, Callable[..., Codec] | None] = {
    LOSSLESS_CODEC: None,
    "float16": Float16Codec,
    "int8": Int8Codec,
    "top-k": TopKCodec,
    "qsgd": QsgdCodec,
}
