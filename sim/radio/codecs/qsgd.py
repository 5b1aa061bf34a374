"""QSGD's unbiased stochastic quantization (Alistarh et al., 2017), with a code of fixed length."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from ...core.arrays import Floats, Model
from .vectors import count_values, flatten_arrays, split_vector


@dataclass(frozen=True)
class QsgdCodec:
    """Rounds each magnitude at random to one of `levels` equally spaced values, from 0 to its bucket's `norm`.

    The paper's s is `levels - 1`.
    """

    levels: Annotated[int, Field(ge=2, le=2**15)] = 16
    norm: Annotated[Literal["l2", "max"], Field()] = "l2"
    bucket_size: Annotated[int, Field(ge=1, le=2**40)] = 512

    def encode(self, arrays: Model, state: Model, rng: np.random.Generator) -> Model:
        vector = flatten_arrays(arrays).astype(np.float64)
        starts = np.arange(0, vector.size, self.bucket_size)
        if self.norm == "l2":
            norms = np.sqrt(np.add.reduceat(vector**2, starts)).astype(np.float32)
        else:
            norms = np.maximum.reduceat(np.abs(vector), starts).astype(np.float32)
        s = self.levels - 1
        scaled = np.clip(s * vector / self._expand_norms(np.where(norms > 0, norms, 1), vector.size), -s, s)
        lower = np.floor(scaled)
        codes = (lower + (rng.random(vector.size) < scaled - lower) + s).astype(">u2")
        bits = np.unpackbits(codes.view(np.uint8)).reshape(-1, 16)[:, -self._code_bits :]
        return {"codes": np.packbits(bits), "norms": norms}

    def decode(self, encoded: Model, template: Model) -> Model:
        size = count_values(template)
        bits = np.zeros((size, 16), np.uint8)
        bits[:, -self._code_bits :] = np.unpackbits(encoded["codes"])[: size * self._code_bits].reshape(size, -1)
        s = self.levels - 1
        signed_levels = np.packbits(bits).view(">u2").astype(np.float64) - s
        return split_vector(signed_levels * self._expand_norms(encoded["norms"], size) / s, template)

    @property
    def _code_bits(self) -> int:
        """For the signed levels from -s to s."""
        return (2 * (self.levels - 1)).bit_length()

    def _expand_norms(self, norms: Floats, size: int) -> Floats:
        return norms[np.arange(size) // self.bucket_size]
