"""`LogDensity`: the only view of a problem that samplers and optimizers have."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from cardiax._parallel.batches import (
    CPU_BATCH_SIZE,
    choose_batch_size,
    jit_for_platform,
    map_batched,
)

type Points = Float[np.ndarray, "point parameter"]


class LogDensityTerms(NamedTuple):
    """The log density of one point or, with a leading axis, of many.

    Attributes:
        log_prior, log_likelihood: Minus infinity, never NaN, where the evaluation fails.
        sse: The sum of squared errors, which is infinite where the evaluation fails.
    """

    log_prior: Any
    log_likelihood: Any
    sse: Any

    @property
    def log_density(self) -> Any:
        return self.log_prior + self.log_likelihood


class LogDensity(ABC):
    """An unnormalized posterior density over an unconstrained vector z.

    A subclass is a frozen dataclass under `jax.tree_util.register_dataclass`. Its data are then
    pytree leaves, and densities of equal shape share their compiled code. An Equinox module would
    do too, but importing Equinox adds 0.2 s to every cold fit.
    """

    @property
    @abstractmethod
    def prior_scale(self) -> Float[np.ndarray, " parameter"]:
        """The approximate SD of each coordinate under the prior."""

    @property
    @abstractmethod
    def data_residual_count(self) -> int:
        """How many leading residuals are whitened errors of data."""

    @property
    def likelihood_residual_count(self) -> int:
        """How many leading residuals belong to the likelihood.

        The rest are those of constraints. With those residuals r, `log_prior` is the normalized
        log density of `sample_prior` minus the penalty |r|^2 / 2.
        """
        return self.data_residual_count

    @property
    def has_plateaus(self) -> bool:
        """Whether a search should expect optima that no gradient leads to."""
        return False

    @property
    def has_jumps(self) -> bool:
        """Whether the density has discontinuities, at which a search can stall."""
        return False

    @property
    def has_posterior_jumps(self) -> bool:
        """Whether the density has jumps within the posterior, which solver error displaces."""
        return False

    @abstractmethod
    def sample_prior(self, rng: np.random.Generator, count: int) -> Points:
        """Draw `count` points from the prior, without its constraints."""

    @abstractmethod
    def evaluate(
        self, z: Float[Array, " parameter"]
    ) -> tuple[LogDensityTerms, Float[Array, " residual"]]:
        """Evaluate one point, in JAX.

        Returns:
            The terms, and residuals r such that the log density is -|r|^2 / 2 plus a slowly
            varying function of `z`. Least-squares optimizers take their curvature from r.
        """

    @property
    def dimension(self) -> int:
        return len(self.prior_scale)

    @property
    def observation_count(self) -> int:
        """How many of the data's residuals are not padding."""
        return self.data_residual_count

    @property
    def padding_residual_count(self) -> int:
        """How many residuals, of the data or of the prior, are padding and so always 0."""
        return 0

    @property
    def cost(self) -> float:
        """The cost of one evaluation, in steps of a small model. Default budgets use this unit."""
        return 1.0

    @property
    def working_set_size(self) -> int:
        """How many numbers one evaluation holds in memory."""
        return self.data_residual_count

    @property
    def noise_mask(self) -> Bool[np.ndarray, " parameter"]:
        """Which coordinates scale the residuals and leave the prediction unchanged."""
        return np.zeros(self.dimension, bool)

    def to_parameters(self, z: Points) -> Points:
        """Map coordinates to the parameters that they stand for."""
        return z

    def to_coordinates(self, parameters: Points) -> Points:
        """Invert `to_parameters`. The result is not finite outside the prior's support."""
        return parameters

    def choose_batch_size(self, point_count: int) -> int:
        """Return how many of `point_count` points to evaluate in one compiled call."""
        return choose_batch_size(point_count, self.working_set_size)

    def compute_terms(self, z: Points) -> LogDensityTerms:
        """Evaluate any number of points, on all cores and in bounded memory."""
        batch_size = self.choose_batch_size(len(z))
        return map_batched(lambda batch: evaluate_batch(self, batch)[0], z, batch_size)

    def compute_terms_serially(
        self, z: Points, batch_size: int = CPU_BATCH_SIZE
    ) -> LogDensityTerms:
        """Evaluate points on the calling thread, `batch_size` at a time."""
        return _map_serially(lambda batch: evaluate_batch(self, batch)[0], z, batch_size)

    def compute_residuals_serially(
        self, z: Points
    ) -> tuple[LogDensityTerms, Float[np.ndarray, "point residual"]]:
        """Evaluate points on the calling thread, and keep their residuals too."""
        batch_size = self.choose_batch_size(len(z))
        return _map_serially(lambda batch: evaluate_batch(self, batch), z, batch_size)

    def compute_residuals(
        self, z: Points
    ) -> tuple[LogDensityTerms, Float[np.ndarray, "point residual"]]:
        """Evaluate any number of points on all cores, and keep their residuals too."""
        batch_size = self.choose_batch_size(len(z))
        return map_batched(lambda batch: evaluate_batch(self, batch), z, batch_size)

    def compute_penalties(self, z: Points) -> tuple[LogDensityTerms, Float[np.ndarray, " point"]]:
        """Evaluate points, and return their constraint penalties too, with infinity for NaN."""
        terms, residuals = self.compute_residuals(z)
        with np.errstate(over="ignore"):
            penalties = np.sum(residuals[:, self.likelihood_residual_count :] ** 2, axis=1) / 2
        return terms, np.where(np.isnan(penalties), np.inf, penalties)

    def count_constraint_residuals(self) -> int:
        """Return how many residuals follow the likelihood's, without evaluating any point."""
        # With the shape of a batch, JAX reuses the trace of `evaluate_batch`.
        z = np.zeros((self.choose_batch_size(CPU_BATCH_SIZE), self.dimension))
        _, residuals = jax.eval_shape(inspect.unwrap(evaluate_batch), self, z)
        return residuals.shape[1] - self.likelihood_residual_count


def _map_serially(function: Callable[[Points], Any], z: Points, batch_size: int) -> Any:
    batches = np.resize(z, (-(-len(z) // batch_size), batch_size, z.shape[1]))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(z)], *map(function, batches))


@jit_for_platform
def evaluate_batch(
    density: LogDensity, z: Float[Array, "point parameter"]
) -> tuple[LogDensityTerms, Float[Array, "point residual"]]:
    """Evaluate one batch of points in one compiled call."""
    return jax.vmap(density.evaluate)(z)
