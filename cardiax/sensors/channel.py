"""A sensor as a channel from its environment to its state, and estimation of the environment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax._validation import (
    require_count,
    require_increasing,
    require_positive,
    to_finite_vector,
    to_float_array,
)
from cardiax.errors import InputError
from cardiax.sensors.capacity import MAX_UPDATES, Capacity, compute_capacity

type GridFunction = ArrayLike | Callable[[float], ArrayLike]
"""A function of one environment value, or a table of its values on a grid."""

_NORMALIZATION_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class Estimator:
    """A point estimate of the environment from each state, and its error.

    Attributes:
        estimates: The estimate for each state.
        environment: The name and unit of the estimated quantity.
        grid: The true values of the environment.
        bias: The bias at each point of `grid`.
        variance: The variance at each point of `grid`.
    """

    estimates: dict[str, float]
    environment: str
    grid: Float[np.ndarray, " environment"]
    bias: Float[np.ndarray, " environment"]
    variance: Float[np.ndarray, " environment"]

    @property
    def mse(self) -> Float[np.ndarray, " environment"]:
        """The mean squared error at each point of `grid`."""
        return self.bias**2 + self.variance

    def __repr__(self) -> str:
        return f"Estimator({self.estimates} of {self.environment}, {_describe_grid(self.grid)})"


@dataclass(frozen=True, eq=False, repr=False)
class Sensor:
    """p(state | environment) on a grid of environments.

    Create one with `from_probability` or `from_logit`.

    Attributes:
        grid: Two or more increasing values of the environment.
        log_probability: log p(state | environment), as an (environment, state) array.
        states: A unique name for each state.
        environment: The name and unit of the grid's quantity, for figures.
    """

    grid: Float[np.ndarray, " environment"]
    log_probability: Float[np.ndarray, "environment state"]
    states: Sequence[str]
    environment: str = "environment"

    def __post_init__(self) -> None:
        object.__setattr__(self, "grid", to_grid(self.grid))
        expected_shape = (len(self.grid), len(set(self.states)))
        if np.shape(self.log_probability) != expected_shape:
            raise InputError(
                f"A grid of {expected_shape[0]} points and {expected_shape[1]} distinct states "
                f"need probabilities of shape {expected_shape}, not "
                f"{np.shape(self.log_probability)}. Pass one unique name in states per column."
            )
        row_sums = self.probability.sum(axis=1)
        is_unnormalized = ~np.isclose(row_sums, 1, rtol=_NORMALIZATION_TOLERANCE)
        if is_unnormalized.any():
            index = is_unnormalized.argmax()
            raise InputError(
                f"The states' probabilities must sum to 1, but at the grid value "
                f"{self.grid[index]:g} they sum to {row_sums[index]:g}. Divide them by their sum."
            )

    def __repr__(self) -> str:
        return f"Sensor({self.states} given {self.environment}, {_describe_grid(self.grid)})"

    @classmethod
    def from_probability(
        cls,
        grid: ArrayLike,
        probability: GridFunction,
        *,
        states: Sequence[str] | None = None,
        environment: str = "environment",
    ) -> Self:
        """Create a sensor from the probabilities of its states.

        Args:
            grid: Two or more increasing values of the environment.
            probability: A function of one environment value, or a table of its values on `grid`.
                It gives the probability of each state or, for two states, of the second alone.
            states: The names of the states. By default they are "off" and "on" for a single
                probability, and otherwise numbered from "0".
            environment: The name and unit of the grid's quantity, for figures.
        """
        grid = to_grid(grid)
        table = _evaluate_on_grid("probability", probability, grid)
        is_invalid = (table < 0) | (table > 1)
        if is_invalid.any():
            raise InputError(
                f"probability must lie from 0 to 1, but holds {table[is_invalid][0]:g}. "
                "For log odds, use from_logit."
            )
        with np.errstate(divide="ignore"):
            if table.ndim > 1:
                log_probability = np.log(table)
                default_states = [str(index) for index in range(table.shape[1])]
            else:
                log_probability = np.column_stack([np.log1p(-table), np.log(table)])
                default_states = ["off", "on"]
        if states is None:
            states = default_states
        return cls(grid, log_probability, tuple(states), environment)

    @classmethod
    def from_logit(
        cls,
        grid: ArrayLike,
        logit: GridFunction,
        *,
        states: Sequence[str] = ("off", "on"),
        environment: str = "environment",
    ) -> Self:
        """Create a two-state sensor from log odds, which stay precise where p rounds to 1.

        Args:
            grid: Two or more increasing values of the environment.
            logit: The log odds of the second state, as a function of one environment value or as
                a table of its values on `grid`.
            states: The names of the two states.
            environment: The name and unit of the grid's quantity, for figures.
        """
        grid = to_grid(grid)
        log_odds = _evaluate_on_grid("logit", logit, grid)
        log_probability = -np.logaddexp(0, np.stack([log_odds, -log_odds], axis=-1))
        return cls(grid, log_probability, tuple(states), environment)

    @property
    def probability(self) -> Float[np.ndarray, "environment state"]:
        """p(state | environment), as an (environment, state) array."""
        return np.exp(self.log_probability)

    def estimator(self, prior: GridFunction | None = None) -> Estimator:
        """Compute the maximum-likelihood or the maximum a posteriori (MAP) estimator.

        Ties resolve to the lowest value of the environment.

        Args:
            prior: For the MAP estimator, a non-negative weight for each grid point, as a function
                of one environment value or as a table.
        """
        log_posterior = self.log_probability
        if prior is not None:
            log_posterior = log_posterior + _evaluate_log_prior(prior, self.grid)[:, None]
        estimates = self.grid[log_posterior.argmax(axis=0)]
        mean = self.probability @ estimates
        variance = np.sum(self.probability * (estimates - mean[:, None]) ** 2, axis=1)
        estimates_by_state = dict(zip(self.states, estimates.tolist(), strict=True))
        bias = mean - self.grid
        return Estimator(estimates_by_state, self.environment, self.grid, bias, variance)

    def capacity(self, *, tolerance: float = 1e-5, updates: int | None = None) -> Capacity:
        """Compute the channel capacity in bits, and the input distribution that achieves it.

        Args:
            tolerance: The Blahut-Arimoto algorithm runs until its bounds agree to this relative
                tolerance. With two states the result is exact.
            updates: Instead, make this many standard updates from a uniform input, as many
                papers do.
        """
        require_positive(tolerance=tolerance)
        if updates is not None:
            require_count("updates", updates, 0, MAX_UPDATES)
        return compute_capacity(self.grid, self.log_probability, tolerance, updates)


def to_grid(values: ArrayLike) -> Float[np.ndarray, " environment"]:
    """Validate and copy a grid.

    Args:
        values: Two or more finite, increasing values of the environment.
    """
    grid = to_finite_vector("grid", values)
    if len(grid) < 2:
        raise InputError(f"grid has length {len(grid)}. Pass two or more increasing values.")
    require_increasing("grid", grid)
    return grid.copy()


def _describe_grid(grid: np.ndarray) -> str:
    return f"on {len(grid):,} points from {grid[0]:g} to {grid[-1]:g}"


def _evaluate_on_grid(name: str, function: GridFunction, grid: np.ndarray) -> np.ndarray:
    values = [function(point) for point in grid] if callable(function) else function
    table = to_float_array(name, values)
    if table.shape[:1] != grid.shape:
        raise InputError(
            f"{name} has the shape {table.shape}. Pass a row for each of the {len(grid)} grid "
            "points."
        )
    if np.isnan(table).any():
        index = np.isnan(table).nonzero()[0][0]
        raise InputError(f"{name} is NaN at {grid[index]:g}. Define it there, or change the grid.")
    return table


def _evaluate_log_prior(prior: GridFunction, grid: np.ndarray) -> np.ndarray:
    weights = to_finite_vector("prior", _evaluate_on_grid("prior", prior, grid))
    if weights.min() < 0 or weights.max() == 0:
        raise InputError(
            f"prior ranges from {weights.min():g} to {weights.max():g}. Pass weights that are at "
            "least 0, and not all 0."
        )
    # After division by the maximum, a flat prior is exactly 0 and adds no rounding error.
    with np.errstate(divide="ignore"):
        return np.log(weights / weights.max())
