"""Minimization of an Ising loss by preconditioned L-BFGS (Liu and Nocedal 1989).

Rarely active units and network bursts make the losses ill-conditioned. So the optimizer restarts
after each short round, in coordinates that whiten an approximation of the current Hessian.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jaxtyping import Array, Bool, Float
from tqdm import tqdm

from cardiax._cache.compilation import install_compilation_cache
from cardiax.errors import FitWarning
from cardiax.sensors import losses
from cardiax.sensors.objective import Objective
from cardiax.sensors.patterns import PatternCounts

install_compilation_cache()

_MAX_ROUNDS = 100
_MAX_STEPS_PER_ROUND = 20
_GRADIENT_TOLERANCE = 1e-3  # In units of the gradient's standard error.
_MIN_EIGENVALUE = 0.05  # Bounds the preconditioner where units are almost collinear.
_PROGRESS_DELAY_SECONDS = 15


def fit_couplings(
    data: PatternCounts, method: str, objective: Objective
) -> Float[np.ndarray, "unit unit"]:
    """Find the couplings that minimize a penalized loss, starting from independent units.

    A constant unit keeps its initial field, which corresponds to a pseudocount of half a bin.

    Args:
        data: The training data.
        method: "exact", "pseudolikelihood" or "flow".
        objective: The class weights and the penalty.
    """
    weights = objective.compute_weights(data)
    ridge = objective.resolve_ridge(data)
    is_variable = np.append(data.is_variable, True)  # The last unit is the stimulus.
    rates = np.append(weights.sum(axis=1) @ data.patterns, weights[:, 1].sum())
    min_rate = 0.5 / data.bin_count
    initial_fields = scipy.special.logit(np.clip(rates, min_rate, 1 - min_rate))

    progress = tqdm(desc="Ising fit", unit=" rounds", delay=_PROGRESS_DELAY_SECONDS, leave=False)
    with jax.enable_x64(True), progress:
        states = losses.pack_states(data.patterns, weights)
        couplings = jnp.asarray(np.diag(initial_fields))
        for _ in range(_MAX_ROUNDS):
            couplings, has_converged = _run_round(
                method, couplings, states, is_variable, ridge, data.bin_count
            )
            if has_converged:
                break
            progress.update()
        if not has_converged:
            message = f"The {method} fit did not converge with ridge={ridge:g}. Increase ridge."
            warnings.warn(message, FitWarning, stacklevel=4)
        return np.asarray(couplings)


@partial(jax.jit, static_argnames="method")
def _run_round(
    method: str,
    initial_couplings: Float[Array, "unit unit"],
    states: losses.PackedStates,
    is_variable: Bool[Array, " unit"],
    ridge: float,
    bin_count: float,
) -> tuple[Float[Array, "unit unit"], Bool[Array, ""]]:
    """Run up to `_MAX_STEPS_PER_ROUND` steps of L-BFGS with one preconditioner.

    Args:
        method: The name of the loss.
        initial_couplings: The starting point, at which the preconditioner is computed.
        states: The observed states.
        is_variable: Whether each unit is fitted.
        ridge: The coefficient of the penalty.
        bin_count: The sample size, which sets the standard error of the gradient.

    Returns:
        The new couplings, and whether they meet `_GRADIENT_TOLERANCE`.
    """
    to_coupling_update = _build_preconditioner(
        method, initial_couplings, states, is_variable, damping=ridge + 1 / bin_count
    )

    def compute_objective(x: Array) -> Array:
        couplings = initial_couplings + to_coupling_update(x)
        penalty = ridge / 2 * jnp.sum(jnp.triu(2 * couplings, 1) ** 2)
        return losses.compute_loss(method, couplings, states) + penalty

    optimizer = optax.lbfgs()
    compute_value_and_gradient = optax.value_and_grad_from_state(compute_objective)

    def take_step(carry: Any) -> Any:
        x, state = carry
        value, gradient = compute_value_and_gradient(x, state=state)
        update, state = optimizer.update(
            gradient, state, x, value=value, grad=gradient, value_fn=compute_objective
        )
        return x + update, state

    def has_converged(state: Any) -> Array:
        gradient_norm = jnp.abs(optax.tree.get(state, "grad")).max()
        is_stationary = gradient_norm < _GRADIENT_TOLERANCE / jnp.sqrt(bin_count)
        # The stored gradient is 0 until the first step.
        return is_stationary & (optax.tree.get(state, "count") > 0)

    def should_continue(carry: Any) -> Array:
        _, state = carry
        return ~has_converged(state) & (optax.tree.get(state, "count") < _MAX_STEPS_PER_ROUND)

    unit_count = len(initial_couplings)
    origin = jnp.zeros((unit_count + 1, unit_count))
    x, state = jax.lax.while_loop(should_continue, take_step, (origin, optimizer.init(origin)))
    return initial_couplings + to_coupling_update(x), has_converged(state)


def _build_preconditioner(
    method: str,
    couplings: Float[Array, "unit unit"],
    states: losses.PackedStates,
    is_variable: Bool[Array, " unit"],
    damping: Any,
) -> Callable[[Array], Array]:
    """Build a linear map from coordinates of about unit curvature to an update of the couplings.

    Each unit's term of the loss is a regression on the other units. Its regressors are centered
    and scaled by curvature-weighted moments, and decorrelated by one matrix that all units share.

    Args:
        method: The name of the loss.
        couplings: The point at which the curvature is evaluated.
        states: The observed states.
        is_variable: Whether each unit is fitted. The others get no update.
        damping: A positive term that is added to each curvature.

    Returns:
        A function of a (unit + 1, unit) array: the pairs' coordinates, then a row for the fields.
    """
    unit_count = len(couplings)

    def compute_moments(z: Array, weights: Array) -> tuple[Array, Array, Array]:
        *_, curvature = losses.compute_unit_losses(method, losses.compute_margins(couplings, z))
        curvature = weights[:, None] * curvature
        return (
            curvature.sum(axis=0),
            z.T @ curvature,
            z.T @ (curvature.sum(axis=1, keepdims=True) * z),
        )

    field_curvature, first_moments, second_moments = losses.sum_over_chunks(
        compute_moments, states, unit_count
    )
    field_curvature += damping
    # means[j, i] is the mean of z_j in the regression of unit i.
    means = first_moments / field_curvature[None, :]
    variances = first_moments * (1 - means)
    is_free = jnp.outer(is_variable, is_variable) & ~jnp.eye(unit_count, dtype=bool)
    pair_scale = is_free.astype(float) / jnp.sqrt(variances + variances.T + damping)

    covariance = second_moments - means @ first_moments.T
    sd = jnp.sqrt(jnp.abs(jnp.diag(covariance)) + damping)
    eigenvalues, eigenvectors = jnp.linalg.eigh(covariance / jnp.outer(sd, sd))
    eigenvalues = jnp.maximum(eigenvalues, _MIN_EIGENVALUE)
    eigenbasis_scale = 1 / jnp.sqrt(eigenvalues[:, None] + eigenvalues[None, :])

    def to_coupling_update(x: Array) -> Array:
        pairs = eigenvectors @ (eigenbasis_scale * x[:unit_count]) @ eigenvectors.T
        pairs = pair_scale * (pairs + pairs.T)
        centered_fields = jnp.where(is_variable, x[unit_count] / jnp.sqrt(field_curvature), 0)
        fields = centered_fields - jnp.sum(means * pairs, axis=0)
        return pairs / 2 + jnp.diag(fields)

    return to_coupling_update
