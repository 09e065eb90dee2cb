"""The Fisher-Bingham distribution: a Gaussian restricted to a sphere.

Its density is proportional to exp(-sum(h x^2) / 2 + c'x) on |x|^2 = power. Writing the constraint
as a Fourier integral reduces the normalizer to one integral over a complex Lagrange multiplier.
On a hyperbolic contour through the saddle point, 61 trapezoid nodes evaluate it to about 1e-10.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Complex, Float

type Vector = Float[np.ndarray, " axis"]

# The upper half of the contour, in units of the saddle's width. The lower half is its conjugate.
NODE_SPACING = 0.1
NODES = NODE_SPACING * np.arange(61)
CONTOUR = 1j * np.sinh(NODES) - 0.5 * (np.cosh(NODES) - 1)
TRAPEZOID_WEIGHTS = np.where(NODES > 0, NODE_SPACING, NODE_SPACING / 2)
CONTOUR_WEIGHTS = TRAPEZOID_WEIGHTS * (np.cosh(NODES) + 0.5j * np.sinh(NODES))

PROPOSALS_PER_DRAW = 20
MIN_RELATIVE_SHIFT = 1e-13  # Of its upper bound. A smaller multiplier makes the mode degenerate.


class Quadrature(NamedTuple):
    """The offset of each node from the saddle point, and its weight times the integrand."""

    offsets: Complex[np.ndarray, " node"]
    weights: Complex[np.ndarray, " node"]


class Moments(NamedTuple):
    """E[x] and E[x x']."""

    first: Vector
    second: Float[np.ndarray, "axis axis"]


@dataclass(frozen=True, eq=False)
class FisherBingham:
    """The distribution in the eigenbasis of its quadratic term.

    Attributes:
        curvature: The eigenvalues h of the quadratic term.
        linear_term: The vector c.
        power: The squared radius of the sphere.
    """

    curvature: Vector
    linear_term: Vector
    power: float

    @cached_property
    def precision(self) -> Vector:
        """h + lambda at the saddle point, where the unrestricted Gaussian has E|x|^2 = power."""
        eigenvalue_gaps = self.curvature - self.curvature.min()
        dimension = len(self.curvature)
        discriminant = dimension**2 + 4 * self.power * (self.linear_term @ self.linear_term)
        max_shift = (dimension + np.sqrt(discriminant)) / (2 * self.power)

        def compute_mean_power(shift: float) -> float:
            precision = eigenvalue_gaps + shift
            return np.sum(1 / precision + (self.linear_term / precision) ** 2)

        shift = _invert_decreasing(compute_mean_power, self.power, 1 / self.power, max_shift)
        return eigenvalue_gaps + shift

    @property
    def log_normalizer(self) -> float:
        precision = self.precision
        gaussian_term = np.sum(self.linear_term**2 / precision - np.log(precision))
        saddle_exponent = (self._multiplier * self.power + gaussian_term) / 2
        integral = self._quadrature.weights.sum().real
        return (len(precision) / 2 - 1) * np.log(2 * np.pi) + saddle_exponent + np.log(integral)

    @property
    def power_derivative(self) -> float:
        """The derivative of `log_normalizer` with respect to `power`."""
        return float(self._multiplier + self._average_over_contour(self._quadrature.offsets)) / 2

    @cached_property
    def moments(self) -> Moments:
        variances = 1 / (self.precision + self._quadrature.offsets[:, None])
        means = self.linear_term * variances
        outer_product = self._average_over_contour(means[:, :, None] * means[:, None, :])
        return Moments(
            first=self._average_over_contour(means),
            second=outer_product + np.diag(self._average_over_contour(variances)),
        )

    def find_mode(self) -> tuple[Vector, bool]:
        """Return the mode, and whether it is degenerate.

        It is degenerate if the linear term vanishes on the axis of least curvature and the other
        axes do not account for all the power. That axis gets the remainder, with an arbitrary sign.
        """
        eigenvalue_gaps = self.curvature - self.curvature.min()
        max_shift = np.linalg.norm(self.linear_term) / np.sqrt(self.power)
        min_shift = MIN_RELATIVE_SHIFT * max_shift or 1.0

        def compute_power(shift: float) -> float:
            return np.sum((self.linear_term / (eigenvalue_gaps + shift)) ** 2)

        if compute_power(min_shift) > self.power:
            shift = _invert_decreasing(compute_power, self.power, min_shift, max_shift)
            return self.linear_term / (eigenvalue_gaps + shift), False
        mode = self.linear_term / (eigenvalue_gaps + min_shift)
        degenerate_axis = eigenvalue_gaps.argmin()
        mode[degenerate_axis] = 0
        mode[degenerate_axis] = np.sqrt(max(self.power - mode @ mode, 0))
        return mode, True

    def sample(self, count: int, rng: np.random.Generator) -> Float[np.ndarray, "draw axis"]:
        """Sample the saddle point's Gaussian, and project the draws nearest the sphere onto it.

        Args:
            count: The number of draws.
            rng: The source of randomness.
        """
        noise = rng.normal(size=(PROPOSALS_PER_DRAW * count, len(self.precision)))
        proposals = self.linear_term / self.precision + noise / np.sqrt(self.precision)
        scales = np.sqrt(self.power) / np.linalg.norm(proposals, axis=1)
        accepted = np.sort(np.argsort(np.abs(scales**-2 - 1))[:count])
        return proposals[accepted] * scales[accepted, None]

    @property
    def _multiplier(self) -> float:
        """The Lagrange multiplier lambda at the saddle point."""
        return self.precision.min() - self.curvature.min()

    @cached_property
    def _quadrature(self) -> Quadrature:
        precision = self.precision
        squared_means = (self.linear_term / precision) ** 2
        saddle_width = np.sum(0.5 / precision**2 + squared_means / precision) ** -0.5
        offsets = saddle_width * CONTOUR
        ratios = offsets[:, None] / precision
        residual_power = self.power - (squared_means / (1 + ratios)).sum(axis=1)
        exponent = offsets * residual_power - np.log1p(ratios).sum(axis=1)
        return Quadrature(offsets, saddle_width * CONTOUR_WEIGHTS * np.exp(exponent / 2))

    def _average_over_contour(self, values: Complex[np.ndarray, "node ..."]) -> np.ndarray:
        weights = self._quadrature.weights
        return np.einsum("n,n...", weights, values).real / weights.sum().real


def _invert_decreasing(
    function: Callable[[float], float], value: float, lower: float, upper: float
) -> float:
    """Solve `function(x) = value` by Brent's method, with both axes on a log scale.

    Args:
        function: A positive, decreasing function.
        value: The target value.
        lower, upper: A positive bracket of the root. It is widened slightly for rounding error.
    """
    from scipy.optimize import brentq

    def compute_log_ratio(log_x: float) -> float:
        return np.log(function(np.exp(log_x)) / value)

    bracket = np.log([lower, upper]) + np.array([-1e-6, 1e-6])
    return np.exp(brentq(compute_log_ratio, *bracket, xtol=1e-14))
