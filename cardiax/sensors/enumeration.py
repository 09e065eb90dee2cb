"""Enumeration of all 2^n states of n binary units, in increasing order as binary numbers."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from cardiax.errors import InputError

MAX_EXACT_ELECTRODES = 20


def require_enumerable(electrode_count: int) -> None:
    """Reject a model with too many states to enumerate.

    Args:
        electrode_count: The number of units, excluding the stimulus.
    """
    if electrode_count > MAX_EXACT_ELECTRODES:
        raise InputError(
            f"An exact computation for {electrode_count} electrodes sums over "
            f"2^{electrode_count + 1} states, and the limit is {MAX_EXACT_ELECTRODES} electrodes. "
            'Use fewer, or method="pseudolikelihood".'
        )


def enumerate_states(unit_count: int) -> Bool[np.ndarray, "state unit"]:
    """List all states. Unit 0 is the most significant bit of the state's index.

    Args:
        unit_count: The number of binary units.
    """
    states = np.indices((2,) * unit_count, dtype=np.uint8)
    return states.reshape(unit_count, -1).T.astype(bool)


def compute_log_weights(couplings: Float[Any, "unit unit"]) -> Float[Any, " state"]:
    """Compute the unnormalized log probability z'Jz of every state z.

    Each half of the units is enumerated separately, which avoids a table of all states.

    Args:
        couplings: The symmetric matrix J, as a NumPy or JAX array.
    """
    require_enumerable(len(couplings) - 1)
    half = len(couplings) // 2
    high_bits = enumerate_states(half).astype(float)
    low_bits = enumerate_states(len(couplings) - half).astype(float)
    high_terms = (high_bits @ couplings[:half, :half] * high_bits).sum(axis=1)
    low_terms = (low_bits @ couplings[half:, half:] * low_bits).sum(axis=1)
    cross_terms = 2 * high_bits @ couplings[:half, half:] @ low_bits.T
    return (high_terms[:, None] + low_terms + cross_terms).ravel()
