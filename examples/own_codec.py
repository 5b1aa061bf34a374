"""A codec: scaled sign compression with error feedback (Karimireddy et al., 2019), at one bit for each weight."""

import numpy as np


class SignCodec:
    def encode(self, arrays, state, rng):
        encoded = {}
        for name, array in arrays.items():
            corrected = array + state.get(name, 0)
            scale = np.abs(corrected).mean(dtype=np.float32)
            state[name] = corrected - np.where(corrected > 0, scale, -scale)
            encoded |= {f"{name}/signs": np.packbits(corrected > 0), f"{name}/scale": scale}
        return encoded

    def decode(self, encoded, template):
        decoded = {}
        for name, array in template.items():
            signs = 2.0 * np.unpackbits(encoded[f"{name}/signs"], count=array.size) - 1
            decoded[name] = encoded[f"{name}/scale"] * signs.reshape(array.shape)
        return decoded
