"""A mixture of Student-t densities with quadratic triangular transport maps.

A posterior here is typically a thin, curved ridge. Elliptical components cover only its middle,
so a sampler never visits its ends and appears to converge with too small a variance. Each
component therefore has a transport map: its axes are ordered from widest to narrowest, and each
coordinate is measured from a quadratic in the wider ones.

The methods of `Mixture` that take `Any` accept NumPy and JAX arrays alike.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cardiax.problem.log_density import Points

DEGREES_OF_FREEDOM = 8
"""Of each component. It is even, so that a chi-square variate is a sum of exponential ones."""
UNIFORMS_PER_DRAW = 1 + DEGREES_OF_FREEDOM // 2
"""One selects the component, and the others give the chi-square variate."""
MAX_QUADRATIC_AXES = 20
"""Only this many of the widest axes have quadratic terms, to bound the cost in high dimension."""
MAX_MONOMIAL_ARGUMENT = 6
"""In SDs. Coordinates are clipped to this, so that a map is not extrapolated far from its data."""


class Mixture(NamedTuple):
    """A density that can be sampled and evaluated.

    In each component, x = axes @ (z - mean), and (x - coefficients @ monomials(x)) / scale has a
    standard multivariate t distribution. `log_volume` is log |det| of the inverse of that map.
    """

    weight: Float[np.ndarray, " component"]
    mean: Float[np.ndarray, "component parameter"]
    axes: Float[np.ndarray, "component axis parameter"]
    inverse_axes: Float[np.ndarray, "component parameter axis"]
    coefficients: Float[np.ndarray, "component axis monomial"]
    scale: Float[np.ndarray, "component axis"]
    log_volume: Float[np.ndarray, " component"]

    @classmethod
    def from_affine(cls, weight: np.ndarray, mean: np.ndarray, axes: np.ndarray) -> Mixture:
        """Build a mixture of elliptical components.

        Args:
            weight: The weight of each component, which need not be normalized.
            mean: The mean of each component.
            axes: For each component, the matrix that whitens z - mean.
        """
        monomial_count = len(build_monomial_table(mean.shape[1]).first_factor)
        return cls(
            weight=weight / weight.sum(),
            mean=mean,
            axes=axes,
            inverse_axes=np.linalg.inv(axes),
            coefficients=np.zeros((*mean.shape, monomial_count)),
            scale=np.ones_like(mean),
            log_volume=-np.linalg.slogdet(axes)[1],
        )

    def standardize(self, z: Any) -> Any:
        """Return standard coordinates, of shape (point, component, axis).

        Args:
            z: Points, of shape (point, parameter).
        """
        x = self.axes @ (z.T - self.mean[..., None])
        standard = (x - self.coefficients @ evaluate_monomials(x)) / self.scale[..., None]
        return standard.transpose(2, 0, 1)

    def unstandardize(self, component: Any, standard: Any) -> Any:
        """Invert `standardize`.

        Args:
            component: The index of one component for each point.
            standard: Coordinates in that component, of shape (point, axis).
        """
        xp = standard.__array_namespace__()
        count, dimension = standard.shape
        selected = (component, xp.arange(count))
        x = (standard * self.scale[component]).T
        # An axis depends only on the monomials that precede its own linear one.
        for axis, preceding in enumerate(build_monomial_table(dimension).linear_index):
            shift = self.coefficients[:, axis, :preceding] @ evaluate_monomials(x, preceding)
            x = x + np.eye(dimension)[:, [axis]] * shift[selected]
        return self.mean[component] + (self.inverse_axes @ x).swapaxes(1, 2)[selected]

    def compute_responsibilities(self, standard: Any) -> tuple[Any, Any]:
        """Return each component's probability at each point, and the mixture's log density.

        Args:
            standard: The result of `standardize`.
        """
        xp = standard.__array_namespace__()
        dimension = standard.shape[-1]
        exponent = (DEGREES_OF_FREEDOM + dimension) / 2
        log_normalizer = math.lgamma(exponent) - math.lgamma(DEGREES_OF_FREEDOM / 2)
        log_normalizer -= dimension / 2 * math.log(DEGREES_OF_FREEDOM * math.pi)
        squared_radii = xp.einsum("nkd,nkd->nk", standard, standard)
        log_kernels = exponent * xp.log1p(squared_radii / DEGREES_OF_FREEDOM)
        log_terms = xp.log(self.weight) - self.log_volume - log_kernels

        # Softmax and log-sum-exp share one exponential, since every Metropolis move calls this.
        maximum = log_terms.max(axis=1)
        terms = xp.exp(log_terms - maximum[:, None])
        total = terms.sum(axis=1)
        return terms / total[:, None], log_normalizer + maximum + xp.log(total)

    def compute_log_density(self, z: Any) -> Any:
        return self.compute_responsibilities(self.standardize(z))[1]

    def transform_variates(self, uniform: Any, normal: Any) -> Any:
        """Turn standard random variates into draws from the mixture.

        Args:
            uniform: Uniform variates, of shape (point, `UNIFORMS_PER_DRAW`).
            normal: Standard normal variates, of shape (point, parameter).
        """
        xp = uniform.__array_namespace__()
        chi_square = -2 * xp.log1p(-uniform[:, 1:]).sum(axis=1, keepdims=True)
        component = sample_categorical(self.weight[None], uniform[:, 0])
        return self.unstandardize(component, xp.sqrt(DEGREES_OF_FREEDOM / chi_square) * normal)

    def sample(self, rng: np.random.Generator, count: int) -> Points:
        normal = rng.standard_normal((count, self.mean.shape[1]))
        with np.errstate(all="ignore"):
            return self.transform_variates(rng.random((count, UNIFORMS_PER_DRAW)), normal)

    def take(self, index: np.ndarray) -> Mixture:
        """Select components, without normalizing their weights.

        Args:
            index: The indices of the components.
        """
        return Mixture(*(array[index] for array in self))

    def blend(self, other: Mixture, fraction: float) -> Mixture:
        """Return the mixture (1 - fraction) * self + fraction * other.

        Args:
            other: The components to add.
            fraction: Their total weight in the result.
        """
        weight = np.append((1 - fraction) * self.weight, fraction * other.weight)
        return concatenate_mixtures([self, other], weight)


def concatenate_mixtures(mixtures: list[Mixture], weight: np.ndarray) -> Mixture:
    """Join the components of several mixtures.

    Args:
        mixtures: The mixtures, all of one dimension.
        weight: The normalized weights of the components of the result.
    """
    return Mixture(*map(np.concatenate, zip(*mixtures, strict=True)))._replace(weight=weight)


def sample_categorical(probabilities: Any, uniform: Any) -> Any:
    """Draw one category for each uniform variate, by inverting the distribution function.

    Args:
        probabilities: One row for each variate, or one row for all.
        uniform: A vector of uniform variates.
    """
    return (probabilities.cumsum(axis=1)[:, :-1] <= uniform[:, None]).sum(axis=1)


class MonomialTable(NamedTuple):
    """The monomials 1, x1, x1 x1, x2, x2 x1, x2 x2, ..., each a product of two of (1, x1, x2, ...).

    Attributes:
        first_factor, second_factor: The indices of each monomial's factors in (1, x1, x2, ...).
        linear_index: For each axis i, the index of the monomial xi.
    """

    first_factor: Int[np.ndarray, " monomial"]
    second_factor: Int[np.ndarray, " monomial"]
    linear_index: tuple[int, ...]


@cache
def build_monomial_table(dimension: int) -> MonomialTable:
    pairs = []
    for first in range(dimension + 1):
        second_count = first + 1 if first <= MAX_QUADRATIC_AXES else 1
        pairs += [(first, second) for second in range(second_count)]
    first_factor, second_factor = np.array(pairs).T
    linear_index = tuple(pairs.index((axis + 1, 0)) for axis in range(dimension))
    return MonomialTable(first_factor, second_factor, linear_index)


def evaluate_monomials(x: Float[Any, "*component axis point"], count: int | None = None) -> Any:
    """Return the monomials of `MonomialTable`, in place of the axis dimension of `x`.

    Args:
        x: Whitened coordinates.
        count: How many leading monomials to evaluate. By default, all.
    """
    xp = x.__array_namespace__()
    table = build_monomial_table(x.shape[-2])
    clipped = xp.minimum(xp.maximum(x, -MAX_MONOMIAL_ARGUMENT), MAX_MONOMIAL_ARGUMENT)
    factors = xp.concat([xp.ones_like(x[..., :1, :]), clipped], axis=-2)
    first = factors[..., table.first_factor[:count], :]
    return first * factors[..., table.second_factor[:count], :]
