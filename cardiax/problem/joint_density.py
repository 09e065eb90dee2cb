"""The density of several dependent parameters, in coordinates where they are nearly independent.

Optimizers and samplers take the prior's curvature to be diagonal. A joint prior may be a thin,
curved ridge, so it brings a map under which it is close to a standard normal distribution.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution

from cardiax.curves.weights import select_evenly
from cardiax.problem.bijection import SPREAD_PROBABILITIES, Bijection, replace_boundary_coordinates
from cardiax.problem.gaussian_mixture import GaussianMixture
from cardiax.problem.log_density import Points
from cardiax.problem.prior_support import get_joint_support
from cardiax.problem.random_keys import draw_key_data, wrap_key
from cardiax.problem.triangular_map import TriangularMap

JOINT_BATCH_SIZE = 4096
MAX_FITTED_DRAWS = 4 * JOINT_BATCH_SIZE
MAX_MAPPED_DEVIATION = 10
"""In SDs, as quantiles estimate them. Draws from a heavier tail would set the scale of the map."""


@dataclass(frozen=True)
class JointDensity(ABC):
    """A normalized density over z, and the map from z to the parameters.

    Attributes:
        bijection: From the unconstrained coordinates u to the parameters, within their bounds.
        transport: From z to u.
    """

    bijection: Bijection
    transport: TriangularMap

    @abstractmethod
    def compute_log_density(self, z: Float[Array, " parameter"]) -> Float[Array, ""]:
        """Return the log density of `z`, in JAX."""

    @abstractmethod
    def sample_parameters(self, rng: np.random.Generator, count: int) -> Points:
        """Draw `count` parameter sets."""

    def transform(self, z: Any) -> tuple[Any, Any]:
        """Return the parameters, and the logarithm of the derivative of each by its own `z`."""
        u, log_scale = self.transport.unstandardize(z)
        parameters, log_derivative = self.bijection.transform(u)
        return parameters, log_derivative + log_scale

    def to_coordinates(self, parameters: Points) -> Points:
        """Map `parameters` to z, which is not finite just for the values outside their bounds."""
        u = self.bijection.to_coordinates(parameters)
        is_inside = np.isfinite(u)
        z = self.transport.standardize(np.where(is_inside, u, self.transport.mean[0]))
        return np.where(is_inside, z, u)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ExactDensity(JointDensity):
    """A NumPyro `distribution` of the parameters. The map does not affect what is sampled."""

    distribution: Distribution

    @classmethod
    def from_distribution(cls, names: Sequence[str], distribution: Distribution) -> ExactDensity:
        """Fit the map to draws from a distribution.

        Args:
            names: The parameters' names in error messages.
            distribution: A distribution of one vector.
        """
        distribution = jax.tree.map(lambda leaf: np.asarray(leaf, dtype=float), distribution)
        draws = _sample_distribution(distribution, np.random.default_rng(0), JOINT_BATCH_SIZE)
        bijection, u = _fit_bijection(names, get_joint_support(distribution), draws)
        lower, median, upper = np.quantile(u, SPREAD_PROBABILITIES, axis=0)
        is_typical = np.all(
            np.abs(u - median) <= MAX_MAPPED_DEVIATION * (upper - lower) / 2, axis=1
        )
        transport = TriangularMap.from_draws(
            u[is_typical], bijection.has_two_bounds, is_typical.sum()
        )
        return cls(bijection, transport, distribution)

    def compute_log_density(self, z: Float[Array, " parameter"]) -> Float[Array, ""]:
        parameters, log_derivative = self.transform(z)
        return self.distribution.log_prob(parameters).sum() + log_derivative.sum()

    def sample_parameters(self, rng: np.random.Generator, count: int) -> Points:
        return _sample_distribution(self.distribution, rng, count)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EstimatedDensity(JointDensity):
    """A density that is estimated from draws, as a Gaussian `mixture` over z.

    The map accounts for bounds, correlation and curvature, and the mixture for skewness and modes.
    """

    mixture: GaussianMixture

    @classmethod
    def from_draws(
        cls,
        names: Sequence[str],
        bounds: Float[np.ndarray, "parameter 2"],
        draws: Points,
        effective_count: float,
    ) -> EstimatedDensity:
        """Fit the map, and then the mixture.

        Args:
            names: The parameters' names in error messages.
            bounds: The lower and the upper bound of each, which may be infinite.
            draws: Equally weighted parameter sets, of which at most `MAX_FITTED_DRAWS` are used.
            effective_count: How many independent draws they are equivalent to. A smaller count
                gives a simpler estimate.
        """
        draws = draws[select_evenly(len(draws), MAX_FITTED_DRAWS)]
        effective_count = min(effective_count, len(draws))
        bijection, u = _fit_bijection(names, bounds, draws)
        transport = TriangularMap.from_draws(u, bijection.has_two_bounds, effective_count)
        mixture = GaussianMixture.from_draws(transport.standardize(u), effective_count)
        return cls(bijection, transport, mixture)

    def compute_log_density(self, z: Float[Array, " parameter"]) -> Float[Array, ""]:
        return jax.nn.logsumexp(self.mixture.compute_log_terms(z[None]))

    def sample_parameters(self, rng: np.random.Generator, count: int) -> Points:
        return self.transform(self.mixture.sample(rng, count))[0]


def _fit_bijection(
    names: Sequence[str], bounds: Float[np.ndarray, "parameter 2"], draws: Points
) -> tuple[Bijection, Points]:
    """Return the bijection that suits `draws`, and their unconstrained coordinates."""
    quantiles = np.quantile(draws, SPREAD_PROBABILITIES, axis=0)
    bijection = Bijection.from_quantiles(names, bounds, quantiles)
    return bijection, replace_boundary_coordinates(bijection.to_coordinates(draws))


def _sample_distribution(
    distribution: Distribution, rng: np.random.Generator, count: int
) -> Points:
    keys = draw_key_data(rng, -(-count // JOINT_BATCH_SIZE))
    return np.concatenate([_sample_batch(distribution, key_data) for key_data in keys])[:count]


@jax.jit
def _sample_batch(distribution: Distribution, key_data: Array) -> Array:
    return distribution.sample(wrap_key(key_data), (JOINT_BATCH_SIZE,))
