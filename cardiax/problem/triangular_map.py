"""A triangular polynomial map that removes the correlation and the curvature of a set of draws.

Each coordinate is measured from a sparse polynomial in those before it, in units of the residual
SD. A thin, curved ridge then becomes a cloud with unit variance in every direction.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from cardiax.problem.bijection import saturate_coordinates
from cardiax.problem.log_density import Points

MAX_DEGREE = 5
EXTRAPOLATION_FACTOR = 1.5
"""Nonlinear terms hold to this multiple of the distance from the mean to the farthest draw."""
MAX_NONLINEAR_TERMS = 24
"""In the polynomial of one coordinate."""
MIN_RESIDUAL_SD = 1e-7
"""Relative to the coordinate's SD. It keeps the map invertible if the draws lie on a surface."""
MIN_NOVEL_FRACTION = 1e-10
"""A monomial is a candidate if more of its sum of squares than this is not yet explained."""

type Monomial = tuple[int, ...]
"""The sorted indices of the factors whose product it is."""
type Factors = Float[np.ndarray, "factor draw"]
"""The rows of x, followed by those of v."""


class Regression(NamedTuple):
    """One coordinate as a polynomial in others."""

    monomials: list[Monomial]
    coefficients: Float[np.ndarray, " monomial"]
    residual_sd: float


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TriangularMap:
    """z = (x - polynomial(x, v)) / residual_sd, for coordinates u of a `Bijection`.

    x is u and v is `saturate_coordinates(u)`, both standardized. The polynomial is linear in x. Its
    other terms are in v, since a ridge is smooth in the parameters and ignores their bounds. v is
    clipped beyond the draws, so that the map extrapolates linearly.

    Attributes:
        has_two_bounds: The argument of `saturate_coordinates`.
        mean, sd: Those of the draws, for x and for v.
        limits: The lower and the upper limit of v.
        order: The coordinates, each after those that its polynomial depends on.
        factor_indices: For each term of each polynomial in that order, the indices of its factors
            in (1, x, v).
        coefficients: Those of the terms, with 0 for padding.
        residual_sd: That of each coordinate.
    """

    has_two_bounds: Bool[np.ndarray, " parameter"]
    mean: Float[np.ndarray, "2 parameter"]
    sd: Float[np.ndarray, "2 parameter"]
    limits: Float[np.ndarray, "2 parameter"]
    order: Int[np.ndarray, " step"]
    factor_indices: Int[np.ndarray, "step degree term"]
    coefficients: Float[np.ndarray, "step term"]
    residual_sd: Float[np.ndarray, " parameter"]

    @classmethod
    def from_draws(
        cls, u: Points, has_two_bounds: Bool[np.ndarray, " parameter"], effective_count: float
    ) -> TriangularMap:
        """Choose the order and the terms, and fit the coefficients by least squares.

        Args:
            u: Equally weighted draws.
            has_two_bounds: The attribute of that name.
            effective_count: How many independent draws they are equivalent to.
        """
        dimension = u.shape[1]
        values = np.stack([u, saturate_coordinates(u, has_two_bounds)], axis=1)
        mean = values.mean(axis=0)
        sd = values.std(axis=0)
        x, v = ((values - mean) / sd).swapaxes(0, 1)
        regressions = _eliminate_coordinates(np.hstack([x, v]).T.copy(), effective_count)
        order = np.array(list(reversed(regressions)))

        term_count = max(len(regression.monomials) for regression in regressions.values())
        degree = max(len(term) for item in regressions.values() for term in item.monomials)
        factor_indices = np.zeros((dimension, max(degree, 1), term_count), int)
        coefficients = np.zeros((dimension, term_count))
        for step, regression in enumerate(reversed(regressions.values())):
            coefficients[step, : len(regression.monomials)] = regression.coefficients
            for term, monomial in enumerate(regression.monomials):
                factor_indices[step, : len(monomial), term] = 1 + np.array(monomial)
        residual_sd = np.array([regressions[column].residual_sd for column in range(dimension)])
        limits = EXTRAPOLATION_FACTOR * np.array([v.min(axis=0), v.max(axis=0)])
        return cls(
            has_two_bounds, mean, sd, limits, order, factor_indices, coefficients, residual_sd
        )

    def standardize(self, u: Points) -> Points:
        """Map `u` to z, in NumPy."""
        x = (u - self.mean[0]) / self.sd[0]
        residuals = x.copy()
        for step, column in enumerate(self.order):
            residuals[..., column] -= self._evaluate_polynomial(step, x)
        return residuals / self.residual_sd

    def unstandardize(self, z: Any) -> tuple[Any, Any]:
        """Map `z` to u, and return the logarithm of the derivative of each u by its own z too."""
        xp = z.__array_namespace__()
        x = z * self.residual_sd
        for step in range(len(self.order)):
            is_updated = np.arange(len(self.order)) == self.order[step]
            x = xp.where(is_updated, x + self._evaluate_polynomial(step, x)[..., None], x)
        return self.mean[0] + self.sd[0] * x, xp.log(self.sd[0] * self.residual_sd)

    def _evaluate_polynomial(self, step: int, x: Any) -> Any:
        xp = x.__array_namespace__()
        saturated = saturate_coordinates(self.mean[0] + self.sd[0] * x, self.has_two_bounds)
        v = (saturated - self.mean[1]) / self.sd[1]
        clipped = xp.minimum(xp.maximum(v, self.limits[0]), self.limits[1])
        factors = xp.concat([xp.ones_like(x[..., :1]), x, clipped], axis=-1)
        terms = math.prod(factors[..., indices] for indices in self.factor_indices[step])
        return xp.sum(terms * self.coefficients[step], axis=-1)


def _eliminate_coordinates(factors: Factors, effective_count: float) -> dict[int, Regression]:
    """Repeatedly remove the coordinate that the remaining ones predict best, with its regression.

    Of y = x^2 this removes y, which is a function of x, whereas x is not a function of y.
    """
    # A residual SD rises as predictors are removed, so an earlier value is a lower bound.
    sd_bounds = dict.fromkeys(range(len(factors) // 2), 0.0)
    eliminated = {}
    while sd_bounds:
        current: dict[int, Regression] = {}
        while (column := min(sd_bounds, key=sd_bounds.__getitem__)) not in current:
            predictors = [other for other in sd_bounds if other != column]
            current[column] = _fit_polynomial(factors, column, predictors, effective_count)
            sd_bounds[column] = current[column].residual_sd
        eliminated[column] = current[column]
        del sd_bounds[column]
    return eliminated


def _fit_polynomial(
    factors: Factors, response: int, predictors: list[int], effective_count: float
) -> Regression:
    """Regress one x on that of each predictor, and on terms in v chosen by forward selection.

    The candidates are the powers of one v, the products of two, and each chosen term times one v.
    """
    monomials: list[Monomial] = [(), *((column,) for column in predictors)]
    basis = np.linalg.qr(_evaluate_monomials(factors, monomials)).Q
    residuals = factors[response] - basis @ (factors[response] @ basis)
    rows = [len(factors) // 2 + column for column in predictors]
    added = {(row,) * degree for row in rows for degree in range(1, MAX_DEGREE + 1)}
    added.update(combinations(rows, 2))

    candidates: list[Monomial] = []
    values = np.empty((len(residuals), 0))
    novel_norms = np.empty(0)
    min_norms = np.empty(0)
    for _ in range(MAX_NONLINEAR_TERMS if predictors else 0):
        new_candidates = sorted(added.difference(candidates))
        new_values = _evaluate_monomials(factors, new_candidates)
        norms = np.einsum("ij,ij->j", new_values, new_values)
        candidates += new_candidates
        values = np.hstack([values, new_values])
        novel_norms = np.append(novel_norms, norms - np.sum((basis.T @ new_values) ** 2, axis=0))
        min_norms = np.append(min_norms, MIN_NOVEL_FRACTION * norms)

        # Each candidate's reduction of the sum of squares, against the extended BIC.
        gains = (residuals @ values) ** 2 / np.where(novel_norms > min_norms, novel_norms, np.inf)
        penalty = math.log(effective_count) + 2 * math.log(len(candidates))
        best = int(gains.argmax())
        if gains[best] <= -math.expm1(-penalty / effective_count) * (residuals @ residuals):
            break
        direction = values[:, best] - basis @ (values[:, best] @ basis)
        direction /= np.linalg.norm(direction)
        basis = np.column_stack([basis, direction])
        residuals -= direction * (direction @ residuals)
        novel_norms -= (direction @ values) ** 2
        monomials.append(candidates[best])
        if len(candidates[best]) < MAX_DEGREE:
            added = {tuple(sorted((*candidates[best], row))) for row in rows}

    coefficients = np.linalg.lstsq(_evaluate_monomials(factors, monomials), factors[response])[0]
    return Regression(monomials, coefficients, max(float(residuals.std()), MIN_RESIDUAL_SD))


def _evaluate_monomials(
    factors: Factors, monomials: list[Monomial]
) -> Float[np.ndarray, "draw term"]:
    values = np.empty((len(monomials), factors.shape[1]))
    for row, monomial in zip(values, monomials, strict=True):
        row[:] = math.prod(factors[index] for index in monomial)
    return values.T
