"""Derivatives of a solve in which an exact switch chatters.

Where a state stays at a switch's threshold, the switch changes every few steps. The states are then
stable, but the timing of those changes is chaotic, so the exact derivative of the steps grows
exponentially. Finite differences that are wide enough to average over that timing stay moderate.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from cardiax._parallel.batches import get_batch_maximum
from cardiax.models.model import Values

type Inputs = Float[Array, " input"]
type Jacobians = dict[str, Float[Array, "sample input"]]

RELATIVE_DIFFERENCE_STEP = 0.01
"""An input of 0 is changed by this much."""


def replace_diverged_jacobians(
    integrate: Callable[[Inputs], Values],
    inputs: Inputs,
    states: Values,
    jacobians: Jacobians,
    step_count: Array,
    amplitude: float,
) -> Jacobians:
    """Return the Jacobians of a stable solve or, if they have diverged, central differences.

    The differences are computed only if some solve of the batch needs them.

    Args:
        integrate: Maps the inputs to each state's samples.
        inputs: The values that are differentiated.
        states, jacobians: The result of `integrate` at `inputs`, and its exact derivatives.
        step_count: The number of steps in the solve.
        amplitude: That of the model's voltage, and the least range assumed for any state.
    """
    is_stable = jnp.isfinite(jnp.stack(list(states.values()))).all()
    is_bounded = jnp.array(True)
    for name, jacobian in jacobians.items():
        # A relative change of 1 shifts an event by at most about the whole solve, and a state
        # takes at least one step to cross its range.
        max_sensitivity = step_count * jnp.maximum(jnp.abs(states[name]).max(), amplitude)
        is_bounded &= (jnp.abs(jacobian * inputs[None]) <= max_sensitivity).all()
    has_diverged = is_stable & ~is_bounded

    def compute_differences() -> Jacobians:
        steps = RELATIVE_DIFFERENCE_STEP * jnp.where(inputs == 0, 1, jnp.abs(inputs))
        perturbations = jnp.concatenate([jnp.diag(steps), -jnp.diag(steps)])
        differences = {}
        for name, samples in jax.vmap(integrate)(inputs[None] + perturbations).items():
            upper, lower = jnp.split(samples, 2)
            slopes = (upper - lower).T / (2 * steps[None])
            differences[name] = jnp.where(has_diverged, slopes, jacobians[name])
        return differences

    return lax.cond(get_batch_maximum(has_diverged), compute_differences, lambda: jacobians)
