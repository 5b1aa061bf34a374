"""The keyed random numbers of `rng` for Numba kernels. `rng` itself must import without Numba."""

from . import rng
from .jit import compile_kernel

hash_to_uniform = compile_kernel()(rng.hash_to_uniform)
