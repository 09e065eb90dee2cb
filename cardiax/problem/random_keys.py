"""JAX random keys that follow from a NumPy generator."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32


def draw_key_data(rng: np.random.Generator, count: int) -> UInt32[np.ndarray, "count 2"]:
    """Draw the data of keys for `wrap_key`, without starting a computation in JAX.

    Args:
        rng: The source of random bits.
        count: The number of keys.
    """
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)


def wrap_key(key_data: Any) -> Array:
    """Make a Threefry key of `key_data`, whatever the caller's default generator is."""
    return jax.random.wrap_key_data(jnp.asarray(key_data), impl="threefry2x32")
