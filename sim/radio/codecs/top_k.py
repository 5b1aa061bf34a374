"""Top-k sparsification with error feedback (Stich et al., 2018), as in `memory.py` of epfml/sparsifiedSGD."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from ...core.arrays import Model
from .vectors import count_values, flatten_arrays, split_vector


@dataclass(frozen=True)
class TopKCodec:
    """Sends the `fraction` of the values with the largest magnitudes, each as a float32 and a uint32 index."""

    fraction: Annotated[float, Field(gt=0, le=1)] = 0.01
    error_feedback: Annotated[bool, Field()] = True

    downlink_error: ClassVar[str] = "a download is a whole model, and top-k would set most of its weights to zero"

    def encode(self, arrays: Model, state: Model, rng: np.random.Generator) -> Model:
        vector = flatten_arrays(arrays)
        if "residual" in state:
            vector += state["residual"]
        k = max(round(self.fraction * vector.size), 1)
        magnitudes = np.abs(vector)
        threshold = np.partition(magnitudes, -k)[-k]
        # Ties go to the lowest indices; those of `argpartition` depend on the CPU's instruction set.
        is_sent = magnitudes > threshold
        is_sent[np.flatnonzero(magnitudes == threshold)[: k - np.count_nonzero(is_sent)]] = True
        indices = np.flatnonzero(is_sent)
        values = vector[indices].astype(np.float32)
        if self.error_feedback:
            vector[indices] -= values
            state["residual"] = vector
        return {"indices": indices.astype(np.uint32), "values": values}

    def decode(self, encoded: Model, template: Model) -> Model:
        vector = np.zeros(count_values(template), np.float32)
        vector[encoded["indices"]] = encoded["values"]
        return split_vector(vector, template)
