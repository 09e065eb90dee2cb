"""A mixture of Gaussian densities, with as many components as a set of draws supports."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, softmax

from cardiax.problem.log_density import Points

MAX_COMPONENT_COUNT = 12
ITERATION_COUNT = 30
"""Of expectation-maximization, after each split."""
MAX_FAILED_SPLITS = 2
"""The search ends after this many consecutive splits that give no better mixture."""
PENALTY_PER_PARAMETER = 1.5
"""In log likelihood. Akaike's 1 would often keep a second component for a Gaussian."""
MIN_VARIANCE = 1e-12

type Responsibilities = Float[np.ndarray, "point component"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GaussianMixture:
    """In each component, `whitening @ (z - mean)` has a standard normal distribution."""

    weight: Float[np.ndarray, " component"]
    mean: Float[np.ndarray, "component parameter"]
    whitening: Float[np.ndarray, "component parameter parameter"]

    @classmethod
    def from_draws(cls, z: Points, effective_count: float) -> GaussianMixture:
        """Split components for as long as that improves a penalized likelihood.

        Args:
            z: Equally weighted draws.
            effective_count: How many independent draws they are equivalent to.
        """
        dimension = z.shape[1]
        component_penalty = PENALTY_PER_PARAMETER * (dimension + 1) * (dimension + 2) / 2

        def compute_score(mixture: GaussianMixture) -> float:
            log_densities = logsumexp(mixture.compute_log_terms(z), axis=1)
            return effective_count * log_densities.mean() - component_penalty * len(mixture.weight)

        mixtures = [_fit_components(z, np.ones((len(z), 1)), effective_count)]
        scores = [compute_score(mixtures[0])]
        while len(scores) < min(np.argmax(scores) + 1 + MAX_FAILED_SPLITS, MAX_COMPONENT_COUNT):
            responsibilities = _split_component(z, mixtures[-1])
            for _ in range(ITERATION_COUNT):
                mixture = _fit_components(z, responsibilities, effective_count)
                responsibilities = softmax(mixture.compute_log_terms(z), axis=1)
            mixtures.append(mixture)
            scores.append(compute_score(mixture))
        return mixtures[np.argmax(scores)]

    def whiten(self, z: Any) -> Float[Any, "component parameter point"]:
        """Return the standard coordinates in each component of the rows of `z`."""
        return self.whitening @ (z.T - self.mean[..., None])

    def compute_log_terms(self, z: Any) -> Float[Any, "point component"]:
        """Return the log of each component's weighted density at the rows of `z`, NumPy or JAX."""
        xp = z.__array_namespace__()
        log_determinants = xp.log(xp.linalg.diagonal(self.whitening)).sum(axis=1)  # triangular
        log_normalizers = log_determinants - z.shape[1] / 2 * math.log(2 * math.pi)
        return xp.log(self.weight) + log_normalizers - xp.sum(self.whiten(z) ** 2, axis=1).T / 2

    def sample(self, rng: np.random.Generator, count: int) -> Points:
        """Draw points, in NumPy.

        Args:
            rng: The source of random numbers.
            count: The number of points.
        """
        components = rng.choice(len(self.weight), count, p=self.weight)
        z = rng.standard_normal((count, self.mean.shape[1]))
        for index, cholesky in enumerate(np.linalg.inv(self.whitening)):
            is_member = components == index
            z[is_member] = self.mean[index] + z[is_member] @ cholesky.T
        return z


def _fit_components(
    z: Points, responsibilities: Responsibilities, effective_count: float
) -> GaussianMixture:
    """Maximize the likelihood, without the components that have too few points for a covariance."""
    dimension = z.shape[1]
    counts = effective_count * responsibilities.mean(axis=0)
    is_kept = counts >= min(dimension + 2, counts.max())
    means = []
    whitenings = []
    for weights in responsibilities.T[is_kept]:
        weights = weights / weights.sum()
        means.append(weights @ z)
        offsets = z - means[-1]
        covariance = offsets.T * weights @ offsets + MIN_VARIANCE * np.eye(dimension)
        whitenings.append(np.tril(np.linalg.inv(np.linalg.cholesky(covariance))))
    weight = counts[is_kept] / counts[is_kept].sum()
    return GaussianMixture(weight, np.array(means), np.array(whitenings))


def _split_component(z: Points, mixture: GaussianMixture) -> Responsibilities:
    """Halve the component with the largest Jarque-Bera statistic, across that statistic's axis."""
    responsibilities = softmax(mixture.compute_log_terms(z), axis=1)
    standard = mixture.whiten(z)
    squares = standard**2
    counts = responsibilities.sum(axis=0)
    weights = (responsibilities / counts).T[:, None]
    skewness = np.sum(weights * squares * standard, axis=-1)
    excess_kurtosis = np.sum(weights * squares**2, axis=-1) - 3
    statistics = counts[:, None] * (skewness**2 + excess_kurtosis**2 / 4)
    component, axis = np.unravel_index(statistics.argmax(), statistics.shape)

    upper_half = np.where(standard[component, axis] > 0, responsibilities[:, component], 0)
    responsibilities[:, component] -= upper_half
    return np.column_stack([responsibilities, upper_half])
