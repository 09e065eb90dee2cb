"""Three convex losses for the Ising model, in nats per bin.

The local field of unit i is u_i = J_ii + 2 sum_(j != i) J_ij z_j. Its margin g_i = (2 z_i - 1) u_i
is the log odds of its observed value given the other units.

    exact              log Z - E z'Jz
    pseudolikelihood   E sum_i log(1 + exp(-g_i))      Besag 1975
    flow               E sum_i exp(-g_i / 2)           Sohl-Dickstein et al. 2011
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, UInt8

from cardiax._parallel.padding import pad_axis
from cardiax.sensors.enumeration import compute_log_weights

_CHUNK_SIZE = 1024  # States are unpacked by the chunk, so memory does not grow with the data.


class PackedStates(NamedTuple):
    """The observed joint states of electrodes and stimulus.

    Attributes:
        bits: The states, at eight units per byte.
        weights: The weight of each state, and 0 for padding.
    """

    bits: UInt8[Array, "chunk row byte"]
    weights: Float[Array, "chunk row"]


def pack_states(
    patterns: scipy.sparse.csr_array, weights: Float[np.ndarray, "pattern 2"]
) -> PackedStates:
    """Pack the joint states of nonzero weight into chunks of equal size.

    Args:
        patterns: The unique activity patterns.
        weights: The weight of each pattern, without and with a stimulus.
    """
    pattern_index, stimulus = weights.nonzero()
    state_count = len(pattern_index)
    # Padding by at most an eighth lets data of similar size share one compilation.
    batch_size = _CHUNK_SIZE << max(0, (state_count // _CHUNK_SIZE).bit_length() - 4)
    padded_count = math.ceil(state_count / batch_size) * batch_size

    bits = np.zeros((padded_count, patterns.shape[1] // 8 + 1), np.uint8)
    for start in range(0, state_count, batch_size):
        batch = slice(start, min(start + batch_size, state_count))
        z = np.column_stack([patterns[pattern_index[batch]].toarray(), stimulus[batch] == 1])
        bits[batch] = np.packbits(z, axis=1)
    padded_weights = pad_axis(weights[pattern_index, stimulus], padded_count, fill=0)
    return PackedStates(
        bits=jnp.asarray(bits.reshape(-1, _CHUNK_SIZE, bits.shape[1])),
        weights=jnp.asarray(padded_weights.reshape(-1, _CHUNK_SIZE)),
    )


def sum_over_chunks(
    function: Callable[[Array, Array], Any], states: PackedStates, unit_count: int
) -> Any:
    """Sum a function over all chunks of states.

    Args:
        function: Maps a chunk's (row, unit) states and their weights to a pytree of arrays.
        states: The packed states.
        unit_count: The number of units in a state.
    """

    def evaluate_chunk(chunk: PackedStates) -> Any:
        z = jnp.unpackbits(chunk.bits, axis=1, count=unit_count).astype(float)
        return function(z, chunk.weights)

    def add_chunk(sums: Any, chunk: PackedStates) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, sums, evaluate_chunk(chunk)), None

    shapes = jax.eval_shape(evaluate_chunk, PackedStates(states.bits[0], states.weights[0]))
    sums, _ = jax.lax.scan(add_chunk, jax.tree.map(jnp.zeros_like, shapes), states)
    return sums


def compute_margins(couplings: Array, z: Float[Array, "row unit"]) -> Float[Array, "row unit"]:
    """Compute the margin g_i of each unit in each state.

    Args:
        couplings: The symmetric matrix J.
        z: States, with values 0 and 1.
    """
    fields = jnp.diag(couplings)
    return (2 * z - 1) * (fields + z @ (2 * (couplings - jnp.diag(fields))))


def compute_unit_losses(method: str, margins: Array) -> tuple[Array, Array, Array]:
    """Compute each unit's term of the loss, and its two derivatives, from one exponential.

    Args:
        method: The name of the loss. The exact loss has no such terms, and gets those of the
            pseudolikelihood, whose curvature is similar.
        margins: The margins, with respect to which the derivatives are taken.
    """
    if method == "flow":
        flow = jnp.exp(-margins / 2)
        return flow, -flow / 2, flow / 4
    exponential = jnp.exp(-jnp.abs(margins))
    flip_probability = jnp.where(margins > 0, exponential, 1) / (1 + exponential)
    unit_losses = jnp.maximum(-margins, 0) + jnp.log1p(exponential)
    return unit_losses, -flip_probability, flip_probability * (1 - flip_probability)


def compute_loss(
    method: str, couplings: Float[Array, "unit unit"], states: PackedStates
) -> Float[Array, ""]:
    """Compute a loss, differentiable once with respect to `couplings`.

    The gradient is accumulated with the value, so the scan stores nothing for a backward pass.

    Args:
        method: "exact", "pseudolikelihood" or "flow".
        couplings: The symmetric matrix J.
        states: The observed states, with weights that sum to 1.
    """
    detached_couplings = jax.lax.stop_gradient(couplings)

    def compute_value_and_gradient(z: Array, weights: Array) -> tuple[Array, Array]:
        if method == "exact":
            moments = z.T @ (weights[:, None] * z)
            return -jnp.vdot(moments, detached_couplings), -moments
        margins, apply_vjp = jax.vjp(partial(compute_margins, z=z), detached_couplings)
        unit_losses, derivatives, _ = compute_unit_losses(method, margins)
        return weights @ unit_losses.sum(axis=1), apply_vjp(weights[:, None] * derivatives)[0]

    value, gradient = sum_over_chunks(compute_value_and_gradient, states, len(couplings))
    # This term has the value 0 and the derivative `gradient`.
    value += jnp.vdot(gradient, couplings - detached_couplings)
    if method == "exact":
        value += jax.nn.logsumexp(compute_log_weights(couplings))
    return value
