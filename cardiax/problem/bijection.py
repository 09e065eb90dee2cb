"""The map from an unconstrained coordinate to each parameter, within that parameter's bounds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from cardiax.errors import InputError
from cardiax.problem.log_density import Points

SINH_SCALE = 3.2
"""With this factor, logistic(SINH_SCALE * sinh(z / 2)) is nearly the normal CDF."""
SPREAD_PROBABILITIES = (0.16, 0.5, 0.84)
"""The median, and one SD to each side of it in a normal distribution."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Bijection:
    """An elementwise map. A parameter, or its logarithm, is `origin + width * f(z)`.

    With no bound f is the identity, and with one it is softplus. With two it is
    logistic(3.2 sinh(z / 2)), so that a flat posterior is nearly Gaussian in z. One expression
    serves all parameters, in NumPy and in JAX: a NumPyro `Transform` for each would add compilation
    for each, and a dispatch to each step on the host.

    Attributes:
        origin, width: The affine part.
        bound_count: How many bounds f respects: 0, 1 or 2.
        is_logarithmic: Whether the expression gives the logarithm, as for positive parameters.
    """

    origin: Float[np.ndarray, " parameter"]
    width: Float[np.ndarray, " parameter"]
    bound_count: Int[np.ndarray, " parameter"]
    is_logarithmic: Bool[np.ndarray, " parameter"]

    @classmethod
    def from_quantiles(
        cls,
        names: Sequence[str],
        bounds: Float[np.ndarray, "parameter 2"],
        quantiles: Float[np.ndarray, "3 parameter"],
    ) -> Bijection:
        """Fit the map to the priors.

        Args:
            names: The parameters' names in error messages.
            bounds: The lower and the upper bound of each, which may be infinite.
            quantiles: Those of each prior at `SPREAD_PROBABILITIES`.
        """
        low, high = bounds.T
        bound_count = np.isfinite(low).astype(int) + np.isfinite(high)
        is_logarithmic = np.where(bound_count == 2, low > 0, low == 0)
        bound_count[is_logarithmic & (bound_count == 1)] = 0

        landmarks = np.vstack([low, high, quantiles])
        with np.errstate(divide="ignore", invalid="ignore"):
            landmarks = np.where(is_logarithmic, np.log(landmarks), landmarks)
            low, high, lower_quantile, median, upper_quantile = landmarks
            sd = (upper_quantile - lower_quantile) / 2
            cases = [bound_count == 2, bound_count == 0, np.isfinite(low)]
            origin = np.select(cases, [low, median, low], default=high)
            width = np.select(cases, [high - low, sd, sd], default=-sd)
        is_degenerate = ~np.isfinite(width) | (width == 0)
        if is_degenerate.any():
            name = names[is_degenerate.argmax()]
            raise InputError(
                f"The prior of {name} has no spread. Check its numbers, or fix {name}."
            )
        return cls(origin, width, bound_count, is_logarithmic)

    @property
    def has_two_bounds(self) -> Bool[np.ndarray, " parameter"]:
        return self.bound_count == 2

    def transform(self, z: Any) -> tuple[Any, Any]:
        """Return the parameters, and the logarithm of the derivative of each by its coordinate.

        Args:
            z: Coordinates on the last axis, in NumPy or JAX.
        """
        xp = z.__array_namespace__()
        has_two_bounds = self.has_two_bounds
        has_one_bound = self.bound_count == 1
        exp_half = xp.exp(xp.where(has_two_bounds, z / 2, 0.0))
        logit = xp.where(has_two_bounds, SINH_SCALE / 2 * (exp_half - 1 / exp_half), z)
        softplus = xp.logaddexp(logit, 0.0)
        standardized = xp.where(
            has_two_bounds, xp.exp(logit - softplus), xp.where(has_one_bound, softplus, z)
        )
        log_derivative = xp.where(
            has_two_bounds,
            logit - 2 * softplus + xp.log(SINH_SCALE / 4 * (exp_half + 1 / exp_half)),
            xp.where(has_one_bound, z - softplus, 0.0),
        )
        values = self.origin + self.width * standardized
        exponent = xp.where(self.is_logarithmic, values, 0.0)
        parameters = xp.where(self.is_logarithmic, xp.exp(exponent), values)
        return parameters, log_derivative + xp.log(xp.abs(self.width)) + exponent

    def to_coordinates(self, parameters: Points) -> Points:
        """Map `parameters` to z, which is not finite for a value outside its bounds."""
        with np.errstate(all="ignore"):
            values = np.where(self.is_logarithmic, np.log(parameters), parameters)
            standardized = (values - self.origin) / self.width
            logit = np.log(standardized / (1 - standardized))
            inverse_softplus = standardized + np.log(-np.expm1(-standardized))
            return np.select(
                [self.has_two_bounds, self.bound_count == 1],
                [2 * np.arcsinh(logit / SINH_SCALE), inverse_softplus],
                default=standardized,
            )


def saturate_coordinates(z: Any, has_two_bounds: Bool[np.ndarray, " parameter"]) -> Any:
    """Return 2 f(z) - 1, which runs from bound to bound, where there are two, and elsewhere `z`."""
    xp = z.__array_namespace__()
    logit = SINH_SCALE * xp.sinh(xp.where(has_two_bounds, z / 2, 0.0))
    return xp.where(has_two_bounds, xp.tanh(logit / 2), z)


def replace_boundary_coordinates(z: Points) -> Points:
    """Move the coordinates `z` of draws that were rounded onto a bound to just inside it."""
    return np.nan_to_num(z, nan=0.0, posinf=5.0, neginf=-5.0)
