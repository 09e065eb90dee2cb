"""Fitting a `Mixture` by expectation-maximization for t mixtures (Peel and McLachlan 2000)."""

import math

import numpy as np
from jaxtyping import Float
from scipy.linalg import solve_triangular

from cardiax.curves.weights import compute_kish_ess
from cardiax.inference.samplers.mixture import (
    DEGREES_OF_FREEDOM,
    Mixture,
    build_monomial_table,
    evaluate_monomials,
)
from cardiax.problem.log_density import Points

MAX_FITTED_POINTS = 4096
MIN_ITERATIONS = 2
MIN_POINTS_PER_PARAMETER = 3
"""A component is dropped if it has fewer effective points than this for each parameter."""
QUADRATIC_PENALTY = 1.0
"""The ridge penalty on quadratic coefficients, as a number of independent points."""
LINEAR_PENALTY = 1e-4

type ComponentValues = Float[np.ndarray, "point component"]


def fit_mixture(
    rng: np.random.Generator,
    z: Points,
    prior_scale: np.ndarray,
    component_count: int = 1,
    weights: np.ndarray | None = None,
    initial: Mixture | None = None,
    effective_sample_size: float = math.inf,
) -> Mixture:
    """Fit a mixture to points.

    Args:
        rng: Selects at most `MAX_FITTED_POINTS` of the points.
        z: The points.
        prior_scale: The unit of each parameter, in which axes are ordered by width.
        component_count: While there are fewer components, the heaviest one is split across the
            axis along which it curves most.
        weights: Importance weights of the points.
        initial: The mixture to start from. Its components that have points are kept, so that
            separate modes stay separate.
        effective_sample_size: How many independent points `z` is equivalent to. A smaller value
            gives smaller quadratic coefficients and wider components.
    """
    selected = rng.permutation(len(z))[:MAX_FITTED_POINTS]
    z = z[selected]
    weights = np.ones(len(z)) if weights is None else weights[selected]
    counts = weights * (compute_kish_ess(weights) / weights.sum())
    discount = min(effective_sample_size / counts.sum(), 1)
    dimension = z.shape[1]

    def fit_components(responsibilities: ComponentValues, precisions: ComponentValues) -> Mixture:
        totals = counts @ responsibilities
        min_total = min(MIN_POINTS_PER_PARAMETER * dimension, totals.max())
        components = []
        for index in np.flatnonzero(totals >= min_total):
            own_counts = discount * counts * responsibilities[:, index]
            components.append(_fit_component(z, prior_scale, own_counts, precisions[:, index]))
        mixture = Mixture(*map(np.stack, zip(*components, strict=True)))
        return mixture._replace(weight=mixture.weight / mixture.weight.sum())

    mixture = initial or fit_components(np.ones((len(z), 1)), np.ones((len(z), 1)))
    for iteration in range(component_count + MIN_ITERATIONS):
        should_split = len(mixture.weight) < component_count and iteration < component_count
        if iteration >= MIN_ITERATIONS and not should_split:
            break
        standard = mixture.standardize(z)
        responsibilities, _ = mixture.compute_responsibilities(standard)
        squared_radii = np.sum(standard**2, axis=-1)
        precisions = (DEGREES_OF_FREEDOM + dimension) / (DEGREES_OF_FREEDOM + squared_radii)
        if should_split:
            responsibilities, precisions = _split_heaviest(mixture, z, responsibilities, precisions)
        mixture = fit_components(responsibilities, precisions)
    return mixture


def _split_heaviest(
    mixture: Mixture, z: Points, responsibilities: ComponentValues, precisions: ComponentValues
) -> tuple[ComponentValues, ComponentValues]:
    heaviest = int(mixture.weight.argmax())
    axis = mixture.axes[heaviest, _find_most_curved_axis(mixture, heaviest)]
    is_positive = (z - mixture.mean[heaviest]) @ axis > 0
    negative_half = np.where(is_positive, 0, responsibilities[:, heaviest])
    responsibilities = np.column_stack([responsibilities, negative_half])
    responsibilities[~is_positive, heaviest] = 0
    return responsibilities, np.column_stack([precisions, precisions[:, heaviest]])


def _find_most_curved_axis(mixture: Mixture, component: int) -> int:
    first_factor, second_factor, _ = build_monomial_table(mixture.mean.shape[1])
    standardized = mixture.coefficients[component].T / mixture.scale[component]
    is_quadratic = second_factor > 0
    effects = np.where(is_quadratic, np.sum(standardized**2, axis=1), 0)
    by_factor = np.bincount(first_factor, effects)
    by_factor += np.bincount(second_factor, effects, minlength=len(by_factor))
    return int(by_factor[1:].argmax())  # factor 0 is the constant


def _fit_component(
    z: Points, prior_scale: np.ndarray, counts: np.ndarray, precisions: np.ndarray
) -> Mixture:
    # The result has no component axis, and its weight is its effective number of points.
    total = counts.sum()
    typical_count = np.median(counts[counts > counts.mean() / 2])
    is_member = counts > 1e-3 * typical_count  # the other points would only cost time
    z = z[is_member]
    weights = (counts * precisions / total)[is_member]
    mean = weights @ z / weights.sum()

    scaled = (z - mean).T / prior_scale[:, None]
    variances, directions = np.linalg.eigh(scaled * weights @ scaled.T)
    # The relative and absolute floors keep a degenerate set of points invertible.
    lengths = np.sqrt(variances[::-1] + 1e-13 * variances[-1] + 1e-24)
    axes = (directions[:, ::-1] / lengths).T / prior_scale

    coefficients, scale = _fit_transport_map(axes @ (z - mean).T, weights, total)
    log_volume = np.log(scale * lengths * prior_scale).sum()
    return Mixture(total, mean, axes, np.linalg.inv(axes), coefficients, scale, log_volume)


def _fit_transport_map(
    x: Float[np.ndarray, "axis point"], weights: np.ndarray, point_count: float
) -> tuple[Float[np.ndarray, "axis monomial"], Float[np.ndarray, " axis"]]:
    # One Cholesky factor of the monomials' second moments holds the ridge regression of each
    # coordinate on the monomials that precede it.
    linear_index = np.array(build_monomial_table(len(x)).linear_index)
    monomials = evaluate_monomials(x) * np.sqrt(weights)
    penalty = np.full(len(monomials), QUADRATIC_PENALTY / point_count)
    penalty[[0, *linear_index]] = LINEAR_PENALTY / point_count
    cholesky = np.linalg.cholesky(monomials @ monomials.T + np.diag(penalty))

    residual_sd = np.diag(cholesky)[linear_index]
    selector = np.eye(len(cholesky))[linear_index]
    inverse_rows = solve_triangular(cholesky, selector.T, trans="T", lower=True).T
    coefficients = selector - inverse_rows * residual_sd[:, None]
    # In-sample residuals underestimate the variance. Axis i has linear_index[i] regressors.
    return coefficients, residual_sd * np.sqrt(1 + linear_index / point_count)
