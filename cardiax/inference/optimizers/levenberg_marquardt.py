"""The method of Levenberg (1944) and Marquardt (1963), from many starts at once.

Jacobians are finite differences of the batched density, which cost no more than batched
derivatives and need nothing else compiled. A solver's error adds small oscillations to the
density, at which a start can stall far from its optimum. Wide central differences average over
them.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from cardiax.problem.log_density import LogDensity, Points

FINITE_DIFFERENCE_STEP = 1e-5
"""The step of a forward difference, in prior SDs."""
WIDE_DIFFERENCE_STEP = 4.0
"""The step of a wide central difference, in posterior SDs."""
MAX_WIDE_DIFFERENCE_STEP = 0.05
"""In prior SDs."""
DAMPING_FACTORS = np.array([1 / 20, 1 / 2, 30])
"""Each iteration tries these multiples of the last successful damping, in one batch."""
FAILURE_DAMPING_FACTOR = 1000
MIN_DAMPING = 1e-2
MAX_DAMPING = 1e14
TERMINAL_DAMPING = 1e12
"""A start stops if it fails to improve and its damping exceeds this."""
MAX_JACOBIAN_ENTRIES = 2**22
"""Starts are updated in chunks whose Jacobians have at most this many entries."""

type Steps = Float[np.ndarray, "start step parameter"]


class OptimizerState(NamedTuple):
    """The state of every start.

    A start maximizes log density + `data_perturbation` @ residuals + `prior_perturbation` @ z.

    Attributes:
        z: The best point so far.
        objective: The objective at `z`.
        curvature: The Gauss-Newton approximation of minus the objective's Hessian.
        damping: The multiple of the prior's precision that is added to `curvature` for a step.
        is_active: Whether the start has neither converged nor been stopped.
        data_perturbation, prior_perturbation: The linear terms above. Zero by default.
    """

    z: Points
    objective: Float[np.ndarray, " start"]
    curvature: Float[np.ndarray, "start parameter parameter"]
    damping: Float[np.ndarray, " start"]
    is_active: Bool[np.ndarray, " start"]
    data_perturbation: Float[np.ndarray, "start residual_or_1"]
    prior_perturbation: Float[np.ndarray, "start parameter_or_1"]

    @classmethod
    def from_starts(cls, z: Points, damping: float) -> OptimizerState:
        """Build the state before the first iteration.

        Args:
            z: One starting point in each row.
            damping: The initial damping of every start.
        """
        count, dimension = z.shape
        return cls(
            z=z.copy(),
            objective=np.full(count, -np.inf),
            curvature=np.tile(np.eye(dimension), (count, 1, 1)),
            damping=np.full(count, damping),
            is_active=np.ones(count, bool),
            data_perturbation=np.zeros((count, 1)),
            prior_perturbation=np.zeros((count, 1)),
        )

    def take(self, index: np.ndarray) -> OptimizerState:
        return OptimizerState(*(array[index] for array in self))

    def copy(self) -> OptimizerState:
        return OptimizerState(*(array.copy() for array in self))


class _Linearization(NamedTuple):
    objective: Float[np.ndarray, " start"]
    residuals: Float[np.ndarray, "start 1 residual"]
    jacobian: Float[np.ndarray, "start parameter residual"]
    gradient: Float[np.ndarray, "start parameter"]
    curvature: Float[np.ndarray, "start parameter parameter"]
    is_finite: Bool[np.ndarray, " start"]


def count_evaluations(dimension: int, *, wide: bool = False) -> int:
    """Return the density evaluations in one iteration of one start.

    Args:
        dimension: The number of parameters.
        wide: As in `run_iteration`.
    """
    difference_count = 2 * dimension if wide else dimension
    return 1 + difference_count + 2 * len(DAMPING_FACTORS)


def run_iteration(
    density: LogDensity, state: OptimizerState, tolerance: float, *, wide: bool = False
) -> int:
    """Update every active start once, and return the number of density evaluations.

    Args:
        density: The density to maximize.
        state: Modified in place.
        tolerance: A start converges when its objective is predicted to rise by at most this.
        wide: Use wide central differences in place of forward differences.
    """
    active = np.flatnonzero(state.is_active)
    chunk_size = max(MAX_JACOBIAN_ENTRIES // (density.dimension * density.data_residual_count), 1)
    for offset in range(0, len(active), chunk_size):
        index = active[offset : offset + chunk_size]
        with np.errstate(all="ignore"):
            updated = _update_starts(density, state.take(index), tolerance, wide)
        for array, chunk in zip(state, updated, strict=True):
            array[index] = chunk
    _replace_unknown_curvatures(state, density.prior_scale)
    return len(active) * count_evaluations(density.dimension, wide=wide)


def _replace_unknown_curvatures(state: OptimizerState, prior_scale: np.ndarray) -> None:
    """Give each start whose Jacobian was not finite the curvature of the best other start.

    With the prior's precision alone, its Laplace mass would exceed that of far better optima.
    """
    is_known = np.isfinite(state.curvature).all(axis=(1, 2))
    replacement = np.diag(prior_scale**-2.0)
    if is_known.any():
        replacement = state.curvature[is_known][state.objective[is_known].argmax()]
    state.curvature[~is_known] = replacement


def _update_starts(
    density: LogDensity, state: OptimizerState, tolerance: float, wide: bool
) -> OptimizerState:
    linear = _linearize(density, state, wide)
    dampings = state.damping[:, None] * DAMPING_FACTORS
    steps, objectives = _try_steps(density, state, linear, dampings)

    best = (np.arange(len(objectives)), objectives.argmax(axis=1))
    has_improved = objectives[best] > linear.objective
    damping = np.where(
        has_improved, np.tile(dampings, 2)[best], FAILURE_DAMPING_FACTOR * state.damping
    ).clip(MIN_DAMPING, MAX_DAMPING)
    newton_step = np.linalg.solve(linear.curvature, linear.gradient[..., None])[..., 0]
    predicted_gain = np.sum(newton_step * linear.gradient, axis=1) / 2
    has_stalled = np.where(
        has_improved,
        objectives[best] < linear.objective + tolerance / 10,
        damping > TERMINAL_DAMPING,
    )
    return state._replace(
        z=state.z + np.where(has_improved[:, None], steps[best], 0),
        objective=np.maximum(objectives[best], linear.objective),
        curvature=np.where(linear.is_finite[:, None, None], linear.curvature, np.nan),
        damping=damping,
        is_active=(predicted_gain > tolerance) & ~has_stalled,
    )


def _try_steps(
    density: LogDensity, state: OptimizerState, linear: _Linearization, dampings: np.ndarray
) -> tuple[Steps, Float[np.ndarray, "start step"]]:
    # Each damping gives a first-order step and a corrected one. Both are returned.
    scale = density.prior_scale
    damping_matrices = dampings[..., None, None] * np.diag(scale**-2.0)
    inverse = np.linalg.inv(linear.curvature[:, None] + damping_matrices)

    def solve_step(gradients: np.ndarray) -> Steps:
        steps = (inverse @ gradients[..., None])[..., 0]
        length_in_prior_sds = np.abs(steps / scale).max(axis=-1, keepdims=True)
        return steps / np.maximum(length_in_prior_sds, 1)

    first_order = solve_step(linear.gradient[:, None])
    first_objectives, residuals = _evaluate_steps(density, state, first_order)

    # A first-order step leaves a curved valley. The nonlinear part of the change in the residuals
    # gives a second-order correction, as in geodesic acceleration (Transtrum and Sethna 2012).
    nonlinear_change = residuals - linear.residuals - first_order @ linear.jacobian
    projected_change = np.nan_to_num(nonlinear_change @ linear.jacobian.mT, posinf=0, neginf=0)
    corrected = first_order - np.nan_to_num(solve_step(projected_change))
    corrected_objectives, _ = _evaluate_steps(density, state, corrected)
    return np.hstack([first_order, corrected]), np.hstack([first_objectives, corrected_objectives])


def _evaluate_steps(
    density: LogDensity, state: OptimizerState, steps: Steps
) -> tuple[Float[np.ndarray, "start step"], Float[np.ndarray, "start step residual"]]:
    z = state.z[:, None] + steps
    terms, residuals = density.compute_residuals(z.reshape(-1, density.dimension))
    residuals = residuals.reshape(*z.shape[:2], -1)
    objectives = terms.log_density.reshape(z.shape[:2])
    objectives += np.sum(z * state.prior_perturbation[:, None], axis=-1)
    if state.data_perturbation.any():
        objectives += (residuals @ state.data_perturbation[..., None])[..., 0]
    return np.where(np.isfinite(objectives), objectives, -np.inf), residuals


def _linearize(density: LogDensity, state: OptimizerState, wide: bool) -> _Linearization:
    scale = density.prior_scale
    if wide:
        forward = _choose_wide_steps(state.curvature, scale)
        steps = [np.zeros_like(forward[:, :1]), forward, -forward]
        inverse_span = np.linalg.inv(2 * forward)
    else:
        forward = np.diag(FINITE_DIFFERENCE_STEP * scale)[None]
        steps = [np.zeros_like(forward[:, :1]), forward]
        inverse_span = np.linalg.inv(forward)
    objectives, residuals = _evaluate_steps(density, state, np.concatenate(steps, axis=1))

    def differentiate(values: np.ndarray) -> np.ndarray:
        at_center, at_forward, at_backward = np.split(values, [1, 1 + len(scale)], axis=1)
        return inverse_span @ (at_forward - (at_backward if wide else at_center))

    # objective = remainder - |residuals|^2 / 2, where the remainder varies slowly.
    remainder = objectives + np.einsum("nir,nir->ni", residuals, residuals) / 2
    jacobian = differentiate(residuals)
    gradient = (differentiate(remainder[..., None]) - jacobian @ residuals[:, 0, :, None])[..., 0]
    curvature = jacobian @ jacobian.mT * _build_fisher_factors(density.noise_mask)

    is_finite = np.isfinite(gradient).all(axis=1) & np.isfinite(curvature).all(axis=(1, 2))
    gradient[~is_finite] = 0
    curvature[~is_finite] = 0
    # The prior's precision, and a relative jitter that keeps the matrix positive definite.
    diagonal = scale**-2.0 + 1e-10 * np.einsum("nii->ni", curvature)
    curvature += diagonal[:, None] * np.eye(len(scale))
    return _Linearization(
        objectives[:, 0], residuals[:, :1], jacobian, gradient, curvature, is_finite
    )


def _choose_wide_steps(curvature: np.ndarray, prior_scale: np.ndarray) -> Steps:
    # One step along each principal axis of the posterior.
    precisions, axes = np.linalg.eigh(curvature * np.outer(prior_scale, prior_scale))
    lengths = np.fmin(WIDE_DIFFERENCE_STEP * precisions**-0.5, MAX_WIDE_DIFFERENCE_STEP)
    return lengths[..., None] * axes.mT * prior_scale


def _build_fisher_factors(is_noise: np.ndarray) -> Float[np.ndarray, "parameter parameter"]:
    # In the Fisher information, noise parameters are orthogonal to the others, and their block is
    # twice that of the Gauss-Newton matrix.
    factors = np.where(is_noise[:, None] == is_noise, 1, 0)
    factors[np.ix_(is_noise, is_noise)] = 2
    return factors
