"""Deterministic rounding: half precision, or eight bits with a scale for each block."""

import numpy as np

from ...core.arrays import Model

BLOCK_SIZE = 256
SCALE_SUFFIX = "\0scale"


class Float16Codec:
    def encode(self, arrays: Model, state: Model, rng: np.random.Generator) -> Model:
        encoded = {}
        for name, array in arrays.items():
            try:
                with np.errstate(over="raise"):
                    encoded[name] = np.asarray(array, np.float16)
            except FloatingPointError:
                raise OverflowError(
                    f'array "{name}" reaches {np.abs(array).max():g}, and float16 ends at 65504; use "float32"'
                ) from None
        return encoded

    def decode(self, encoded: Model, template: Model) -> Model:
        return encoded


class Int8Codec:
    def encode(self, arrays: Model, state: Model, rng: np.random.Generator) -> Model:
        encoded = {}
        for name, array in arrays.items():
            flat = array.ravel()
            largest = np.maximum.reduceat(np.abs(flat), np.arange(0, flat.size, BLOCK_SIZE))
            scale = np.where(largest > 1e-30, largest / 127, 0).astype(np.float32)
            # With its last 8 bits clear, any level times the scale is exact in float32.
            scale = (scale.view(np.uint32) & np.uint32(0xFFFFFF00)).view(np.float32)
            levels = flat / np.repeat(np.where(scale > 0, scale, 1), BLOCK_SIZE)[: flat.size]
            encoded[name] = np.rint(levels).astype(np.int8).reshape(array.shape)
            encoded[name + SCALE_SUFFIX] = scale
        return encoded

    def decode(self, encoded: Model, template: Model) -> Model:
        decoded = {}
        for name, array in template.items():
            scale = np.repeat(encoded[name + SCALE_SUFFIX], BLOCK_SIZE)[: array.size]
            decoded[name] = (encoded[name].ravel() * scale).reshape(array.shape)
        return decoded
