"""Jumps within a solve that move a paced cell's slow states towards their limit cycle.

Let the period map have the Jacobian J, and let one period change the state by `drift`. To first
order the next n periods change it by (J + J^2 + ... + J^n) drift. With that matrix computed once,
for a nominal cell, repeated jumps are the chord method for a fixed point of the period map.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

type StateVector = Float[np.ndarray | Array, "*batch state"]
type Gain = Float[np.ndarray | Array, "state state"]

MAX_RELATIVE_JUMP = 0.5
"""A jump changes each state by less than this fraction, so a concentration stays positive."""
MIN_SQUARED_JUMP = 1e-24
"""Keeps the jump of a state that is 0, and its derivative, finite in single precision."""


class Extrapolation(NamedTuple):
    """When and how a solve jumps.

    Attributes:
        segment_indices: The segments that end a period. The first period starts at time 0.
        gain: Maps the drift over one period to the jump, in the order of `Model.states`.
    """

    segment_indices: Int[np.ndarray | Array, " jump"]
    gain: Gain


def extrapolate_state(gain: Gain, start: StateVector, end: StateVector) -> Array:
    """Return the state after a jump.

    Args:
        gain: As in `Extrapolation`.
        start, end: The state at the start and at the end of one period.
    """
    jump = jnp.sum(gain * (end - start)[..., None, :], axis=-1)
    limit = MAX_RELATIVE_JUMP * jnp.abs(end)
    return jnp.add(end, jump * limit / jnp.sqrt(limit**2 + jump**2 + MIN_SQUARED_JUMP))
