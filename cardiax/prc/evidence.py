"""The posterior of a curve under the power constraint, and the choice of its hyperparameters.

Ota, Omori and Aonishi (2009). The advances are y ~ Normal(A z, variance), and the prior is
exp(-smoothness z'Dz/2) on the sphere |z|^2 = power, where D is a roughness matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from cardiax.prc.curve import Coefficients
from cardiax.prc.fisher_bingham import FisherBingham
from cardiax.prc.roughness import Matrix
from cardiax.prc.trials import Regression

type Draws = Float[np.ndarray, "draw coefficient"]
type LogHyperparameters = Float[np.ndarray, " hyperparameter"]
type Objective = Callable[[CoefficientPosterior], tuple[float, LogHyperparameters]]
"""Returns a value, and its gradient with respect to the log hyperparameters."""

HYPERPARAMETER_NAMES = ("variance", "smoothness", "power")
MAX_LOG_OFFSET = 12.0  # The bound on each log hyperparameter, relative to its starting value.
BOUND_TOLERANCE = 1e-3
MAX_EVALUATIONS = 500

INITIAL_HARMONIC_COUNT = 3
INITIAL_RCOND = 1e-3
MIN_INITIAL_RESIDUAL_FRACTION = 1e-3

TYPICAL_HARMONIC = 3  # The curves of type II cells have much of their power up to this harmonic.
POWER_PRIOR_SCALE = 10.0
MAX_PROPOSAL_SCALE = 3.0
FINITE_DIFFERENCE_STEP = 0.05
PROPOSAL_COUNT = 400
PROPOSAL_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True, eq=False)
class CoefficientPosterior:
    """The posterior of the Fourier coefficients at fixed hyperparameters."""

    regression: Regression
    roughness: Matrix
    variance: float
    smoothness: float
    power: float

    @property
    def log_hyperparameters(self) -> LogHyperparameters:
        return np.log([self.variance, self.smoothness, self.power])

    def with_log_hyperparameters(self, values: LogHyperparameters) -> CoefficientPosterior:
        variance, smoothness, power = np.exp(values).tolist()
        return replace(self, variance=variance, smoothness=smoothness, power=power)

    @property
    def log_evidence(self) -> float:
        _, posterior = self._diagonalized_posterior
        log_ratio = posterior.log_normalizer - self._diagonalized_prior.log_normalizer
        return float(self.regression.compute_null_log_likelihood(self.variance) + log_ratio)

    @property
    def log_evidence_gradient(self) -> LogHyperparameters:
        """The gradient with respect to `log_hyperparameters`.

        It is computed from moments, because repeated eigenvalues are not differentiable.
        """
        regression = self.regression
        prior = self._diagonalized_prior
        eigenvectors, posterior = self._diagonalized_posterior
        second_moment = eigenvectors @ posterior.moments.second @ eigenvectors.T
        expected_squared_error = (
            regression.sum_of_squares
            - 2 * regression.moment @ self.mean
            + np.sum(regression.gram * second_moment)
        )
        prior_penalty = prior.curvature @ np.diag(prior.moments.second)
        posterior_penalty = self.smoothness * np.sum(self.roughness * second_moment)
        return np.array(
            [
                (expected_squared_error / self.variance - regression.degrees_of_freedom) / 2,
                (prior_penalty - posterior_penalty) / 2,
                self.power * (posterior.power_derivative - prior.power_derivative),
            ]
        )

    @property
    def mean(self) -> Coefficients:
        eigenvectors, posterior = self._diagonalized_posterior
        return eigenvectors @ posterior.moments.first

    def find_mode(self) -> tuple[Coefficients, bool]:
        """Return the MAP estimate, and whether a component of it has an undetermined sign."""
        eigenvectors, posterior = self._diagonalized_posterior
        mode, is_degenerate = posterior.find_mode()
        return eigenvectors @ mode, is_degenerate

    def sample(self, count: int, rng: np.random.Generator) -> Draws:
        """Draw coefficients at these hyperparameters.

        Args:
            count: The number of draws.
            rng: The source of randomness.
        """
        eigenvectors, posterior = self._diagonalized_posterior
        return posterior.sample(count, rng) @ eigenvectors.T

    @cached_property
    def _diagonalized_prior(self) -> FisherBingham:
        curvature = self.smoothness * np.linalg.eigvalsh(self.roughness)
        return FisherBingham(curvature, np.zeros_like(curvature), self.power)

    @cached_property
    def _diagonalized_posterior(self) -> tuple[Matrix, FisherBingham]:
        """The eigenvectors of the posterior precision, and the posterior in their basis."""
        precision = self.regression.gram / self.variance + self.smoothness * self.roughness
        curvature, eigenvectors = np.linalg.eigh(precision)
        linear_term = self.regression.moment @ eigenvectors / self.variance
        return eigenvectors, FisherBingham(curvature, linear_term, self.power)


def maximize_evidence(
    regression: Regression, roughness: Matrix
) -> tuple[CoefficientPosterior, list[str]]:
    """Choose the hyperparameters by maximum marginal likelihood.

    Args:
        regression: The sufficient statistics of the trials.
        roughness: The prior's matrix D.

    Returns:
        The posterior at the optimum, and the names of the hyperparameters that are on a bound.
    """
    initial = _initialize_posterior(regression, roughness)
    optimum = _maximize(_evaluate_evidence, initial)
    offsets = optimum.log_hyperparameters - initial.log_hyperparameters
    is_on_bound = np.abs(offsets) > MAX_LOG_OFFSET - BOUND_TOLERANCE
    return optimum, np.array(HYPERPARAMETER_NAMES)[is_on_bound].tolist()


def sample_marginal(
    regression: Regression, roughness: Matrix, count: int, rng: np.random.Generator
) -> Draws:
    """Draw coefficients with the hyperparameters integrated out by importance sampling.

    At a fixed power all draws have the same norm, so their band would understate the uncertainty
    of the curve's amplitude. The proposal is a Student-t with the center and the scale of the
    Laplace approximation to the hyperparameters' posterior.

    Args:
        regression, roughness: As for `maximize_evidence`.
        count: The number of draws.
        rng: The source of randomness.
    """
    from scipy.special import softmax

    mode = _maximize(_evaluate_hyperposterior, _initialize_posterior(regression, roughness))
    center = mode.log_hyperparameters
    curvature, eigenvectors = np.linalg.eigh(_estimate_negative_hessian(mode))
    dof = PROPOSAL_DEGREES_OF_FREEDOM
    noise = rng.standard_t(dof, size=(PROPOSAL_COUNT, center.size))
    offsets = noise / np.sqrt(np.maximum(curvature, MAX_PROPOSAL_SCALE**-2)) @ eigenvectors.T
    posteriors = [
        mode.with_log_hyperparameters(center + offset)
        for offset in offsets.clip(-MAX_LOG_OFFSET, MAX_LOG_OFFSET)
    ]
    log_evidence = np.array([posterior.log_evidence for posterior in posteriors])
    log_prior = np.array([_evaluate_hyperprior(posterior)[0] for posterior in posteriors])
    log_proposal = -(dof + 1) / 2 * np.log1p(noise**2 / dof).sum(axis=1)
    draw_counts = rng.multinomial(count, softmax(log_evidence + log_prior - log_proposal))
    draws = [
        posterior.sample(draw_count, rng)
        for posterior, draw_count in zip(posteriors, draw_counts, strict=True)
        if draw_count > 0
    ]
    return rng.permutation(np.concatenate(draws))


def _evaluate_evidence(posterior: CoefficientPosterior) -> tuple[float, LogHyperparameters]:
    return posterior.log_evidence, posterior.log_evidence_gradient


def _evaluate_hyperprior(posterior: CoefficientPosterior) -> tuple[float, LogHyperparameters]:
    """Return the log prior density of the log hyperparameters, and its gradient.

    The curve's norm is that of a wide Cauchy vector with three components, which is nearly flat in
    the constant and the first harmonic. Relative to the norm, the standard deviation of harmonic
    number `TYPICAL_HARMONIC` is half-Cauchy. Under priors that are flat in the logarithms, a weak
    signal would give a narrow band around a curve that is too small and too smooth.
    """
    regression = posterior.regression
    # A curve of this power would typically account for the whole variation of the intervals.
    max_power = regression.sum_of_squares / np.diag(regression.gram).mean()
    relative_power = posterior.power / (POWER_PRIOR_SCALE * max_power)
    index = 2 * min(TYPICAL_HARMONIC, regression.harmonic_count)
    precision = posterior.smoothness * posterior.roughness[index, index] * posterior.power
    log_density = 1.5 * np.log(relative_power) - 2 * np.log1p(relative_power)
    log_density += 0.5 * np.log(precision) - np.log1p(precision)
    power_slope = 1.5 - 2 * relative_power / (1 + relative_power)
    precision_slope = 0.5 - precision / (1 + precision)
    return log_density, np.array([0, precision_slope, precision_slope + power_slope])


def _evaluate_hyperposterior(posterior: CoefficientPosterior) -> tuple[float, LogHyperparameters]:
    log_prior, prior_gradient = _evaluate_hyperprior(posterior)
    return posterior.log_evidence + log_prior, posterior.log_evidence_gradient + prior_gradient


def _maximize(objective: Objective, initial: CoefficientPosterior) -> CoefficientPosterior:
    """Maximize over the log hyperparameters, within `MAX_LOG_OFFSET` of those of `initial`."""
    from scipy.optimize import Bounds, minimize

    start = initial.log_hyperparameters

    def compute_loss(values: LogHyperparameters) -> tuple[float, LogHyperparameters]:
        value, gradient = objective(initial.with_log_hyperparameters(values))
        return -value, -gradient

    bounds = Bounds(start - MAX_LOG_OFFSET, start + MAX_LOG_OFFSET)
    # Given `scale` alone, TNC reads `offset` from uninitialized memory.
    options = {"scale": np.ones(start.size), "offset": start.copy(), "maxfun": MAX_EVALUATIONS}
    # SciPy's L-BFGS finds the same optimum, but blocks on BLAS threads if the machine is busy.
    result = minimize(compute_loss, start, jac=True, method="TNC", bounds=bounds, options=options)
    return initial.with_log_hyperparameters(result.x)


def _initialize_posterior(regression: Regression, roughness: Matrix) -> CoefficientPosterior:
    """Take the variance and the power from least squares, and the smoothness from a grid search.

    Args:
        regression, roughness: As for `maximize_evidence`.
    """
    coefficients, squared_error = regression.solve_least_squares(
        INITIAL_HARMONIC_COUNT, rcond=INITIAL_RCOND
    )
    squared_error = max(squared_error, MIN_INITIAL_RESIDUAL_FRACTION * regression.sum_of_squares)
    variance = squared_error / max(regression.degrees_of_freedom - len(coefficients), 1)
    power = max(coefficients @ coefficients, variance / np.trace(regression.gram))
    unit_smoothness = 1 / (power * np.linalg.eigvalsh(roughness)[1])
    candidates = [
        CoefficientPosterior(regression, roughness, variance, factor * unit_smoothness, power)
        for factor in (0.001, 0.01, 0.1, 1.0, 10.0)
    ]
    return max(candidates, key=lambda candidate: candidate.log_evidence)


def _estimate_negative_hessian(posterior: CoefficientPosterior) -> np.ndarray:
    """Differentiate the negative gradient of the log hyperposterior by central differences."""
    center = posterior.log_hyperparameters
    rows = []
    for step in FINITE_DIFFERENCE_STEP * np.eye(center.size):
        _, backward = _evaluate_hyperposterior(posterior.with_log_hyperparameters(center - step))
        _, forward = _evaluate_hyperposterior(posterior.with_log_hyperparameters(center + step))
        rows.append((backward - forward) / (2 * FINITE_DIFFERENCE_STEP))
    return np.array(rows)
