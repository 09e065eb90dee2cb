"""Noise models.

Each turns errors into whitened residuals w and log normalizers c, so that the log likelihood is
sum(c - w^2 / 2). Every likelihood thus has the least-squares form that the search needs.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cardiax.models.model import Values

type Samples = Float[Array, " sample"]
type Intervals = Float[np.ndarray, " sample"]
"""Each sample's time since the previous one, and infinity where a trial starts."""
type KnownSd = Float[np.ndarray, " sample"] | None
"""The SD of an independent error that each sample has besides the noise, if any has one."""

DEGREES_OF_FREEDOM = 4
DISCREPANCY_WHITE_SHARE = 0.2
LOG_SQRT_2PI = math.log(2 * math.pi) / 2


@dataclass(frozen=True)
class Noise(ABC):
    """The distribution of the data about a prediction.

    Attributes:
        name: The value of `noise=` that selects it.
        parameters: The names of its parameters, which are all positive.
        max_rms_ratio: How many times a fixed `sigma` the residuals' RMS may be, in a long record.
    """

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ("sigma",)
    max_rms_ratio: ClassVar[float] = 3.0

    @abstractmethod
    def whiten(
        self, errors: Samples, params: Values, intervals: Intervals, known_sd: KnownSd
    ) -> tuple[Samples, Samples]:
        """Return the whitened residual and the log normalizer of each sample.

        Args:
            errors: The predictions less the data.
            params: The values of `parameters`.
            intervals: Each sample's time since the previous one.
            known_sd: The SD of each sample's preprocessing error, if there is any.
        """

    @abstractmethod
    def sample(
        self, rng: np.random.Generator, params: Values, intervals: Intervals
    ) -> Float[np.ndarray, "draw sample"]:
        """Draw one row of noise for each row of parameter values.

        Args:
            rng: The source of random numbers.
            params: The values of `parameters`, each of shape (draw, 1).
            intervals: As in `whiten`.
        """

    def sample_beside_scatter(
        self, rng: np.random.Generator, params: Values, intervals: Intervals
    ) -> Float[np.ndarray, "draw sample"]:
        """Draw what raw samples have besides their scatter about a mean beat.

        Args:
            rng, params, intervals: As in `sample`.
        """
        return self.sample(rng, params, intervals)

    def apply_preprocessing(
        self, rng: np.random.Generator, errors: np.ndarray, intervals: Intervals, known_sd: KnownSd
    ) -> np.ndarray:
        """Return draws of this noise as they are after preprocessing, which adds its own error.

        Args:
            rng: The source of random numbers.
            errors: The result of `sample`.
            intervals, known_sd: As in `whiten`.
        """
        return errors if known_sd is None else errors + known_sd * rng.standard_normal(errors.shape)

    def get_default_priors(self, sigma_prior: Any, duration: float) -> dict[str, Any]:
        """Return a prior for each of `parameters`.

        Args:
            sigma_prior: The observation's prior for `sigma`.
            duration: The length of the longest trial in ms.
        """
        return {"sigma": sigma_prior}


class IndependentNoise(Noise):
    """Independent normal errors of SD `sigma`."""

    name = "independent"
    max_rms_ratio = 1.5

    def whiten(
        self, errors: Samples, params: Values, intervals: Intervals, known_sd: KnownSd
    ) -> tuple[Samples, Samples]:
        standardized, log_scale = _standardize(errors, params["sigma"], known_sd)
        return standardized, -log_scale - LOG_SQRT_2PI

    def sample(self, rng: np.random.Generator, params: Values, intervals: Intervals) -> np.ndarray:
        return params["sigma"] * rng.standard_normal((len(params["sigma"]), len(intervals)))


class StudentTNoise(Noise):
    """Independent Student-t errors of scale `sigma`, with `DEGREES_OF_FREEDOM`."""

    name = "student-t"

    def whiten(
        self, errors: Samples, params: Values, intervals: Intervals, known_sd: KnownSd
    ) -> tuple[Samples, Samples]:
        nu = DEGREES_OF_FREEDOM
        standardized, log_scale = _standardize(errors, params["sigma"], known_sd)
        squared = standardized**2 / nu + 1e-12  # The offset keeps the derivative finite at 0.
        whitened = standardized * jnp.sqrt((nu + 1) / nu * jnp.log1p(squared) / squared)
        constant = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) - math.log(nu * math.pi) / 2
        return whitened, constant - log_scale

    def sample(self, rng: np.random.Generator, params: Values, intervals: Intervals) -> np.ndarray:
        shape = len(params["sigma"]), len(intervals)
        return params["sigma"] * rng.standard_t(DEGREES_OF_FREEDOM, shape)


class FilterState(NamedTuple):
    """The Kalman filter's estimate of the correlated part of the noise, in units of `sigma`."""

    mean: Array
    variance: Array


class CorrelatedNoise(Noise):
    """Normal errors with the covariance sigma^2 ((1 - s) exp(-|t - t'| / T) + s [t = t']).

    T is `correlation_time` and s is `white_share`. A Kalman filter (Kalman 1960) gives the exact
    likelihood on any grid, in linear time.
    """

    name = "correlated"
    parameters: ClassVar[tuple[str, ...]] = ("sigma", "correlation_time", "white_share")

    def whiten(
        self, errors: Samples, params: Values, intervals: Intervals, known_sd: KnownSd
    ) -> tuple[Samples, Samples]:
        sigma = params["sigma"]
        white_share = self._get_white_share(params)

        def update(state: FilterState, sample: tuple[Array, ...]) -> tuple[FilterState, Any]:
            error, correlation, white_variance = sample
            mean = correlation * state.mean
            variance = correlation**2 * state.variance + (1 - correlation**2) * (1 - white_share)
            innovation = error - mean
            innovation_variance = variance + white_variance
            gain = variance / innovation_variance
            state = FilterState(mean + gain * innovation, gain * white_variance)
            return state, (innovation, innovation_variance)

        white_variances = jnp.full(len(intervals), white_share)
        if known_sd is not None:
            white_variances += (known_sd / sigma) ** 2
        correlations = _compute_correlations(params, jnp.asarray(intervals))
        initial_state = FilterState(jnp.zeros(()), jnp.zeros(()))
        samples = errors / sigma, correlations, white_variances
        _, (innovations, variances) = lax.scan(update, initial_state, samples)
        log_normalizers = -jnp.log(variances) / 2 - (jnp.log(sigma) + LOG_SQRT_2PI)
        return innovations * lax.rsqrt(variances), log_normalizers

    def sample(self, rng: np.random.Generator, params: Values, intervals: Intervals) -> np.ndarray:
        correlated, white = self._sample_parts(rng, params, intervals)
        return params["sigma"] * (correlated + white)

    def get_default_priors(self, sigma_prior: Any, duration: float) -> dict[str, Any]:
        return {
            "sigma": sigma_prior,
            "correlation_time": {"log_uniform": [duration / 1000, duration / 4]},
            "white_share": {"log_uniform": [0.1, 1]},
        }

    def _get_white_share(self, params: Values) -> Any:
        return params["white_share"]

    def _sample_parts(
        self, rng: np.random.Generator, params: Values, intervals: Intervals
    ) -> tuple[np.ndarray, np.ndarray]:
        correlated, white = rng.standard_normal((2, len(params["sigma"]), len(intervals)))
        correlations = _compute_correlations(params, intervals)
        for i in range(1, len(intervals)):
            correlated[:, i] *= np.sqrt(1 - correlations[:, i] ** 2)
            correlated[:, i] += correlations[:, i] * correlated[:, i - 1]
        share = self._get_white_share(params)
        return np.sqrt(1 - share) * correlated, np.sqrt(share) * white


class DiscrepancyNoise(CorrelatedNoise):
    """What a model misses of a mean beat, whose white noise is known from the recording.

    It is the correlated noise with a constant `white_share`. A real beat's residuals are so smooth
    that an inferred share falls to 0, and the likelihood then compares slopes and not voltages.
    """

    name = "discrepancy"
    parameters = ("sigma", "correlation_time")

    def sample_beside_scatter(
        self, rng: np.random.Generator, params: Values, intervals: Intervals
    ) -> np.ndarray:
        # The scatter holds all that is independent between samples.
        return params["sigma"] * self._sample_parts(rng, params, intervals)[0]

    def get_default_priors(self, sigma_prior: Any, duration: float) -> dict[str, Any]:
        return {
            "sigma": sigma_prior,
            "correlation_time": {"log_normal": [math.log(duration / 20), 1.0]},
        }

    def _get_white_share(self, params: Values) -> Any:
        return DISCREPANCY_WHITE_SHARE


def build_wide_sigma_prior(observed: Float[np.ndarray, " sample"]) -> dict[str, Any]:
    """Return a log-normal prior of `sigma`, whose median is 1% of the range of `observed`."""
    return {"log_normal": [math.log(0.01 * np.ptp(observed)), 2.0]}


def _standardize(errors: Samples, sigma: Array, known_sd: KnownSd) -> tuple[Samples, Samples]:
    if known_sd is None:
        return errors / sigma, jnp.full_like(errors, jnp.log(sigma))
    variances = sigma**2 + known_sd**2
    return errors * lax.rsqrt(variances), jnp.log(variances) / 2


def _compute_correlations(params: Values, intervals: Any) -> Any:
    xp = intervals.__array_namespace__()
    # An infinite interval would make the derivative NaN.
    return xp.exp(-xp.minimum(intervals, 1e30) / params["correlation_time"])


NOISE_MODELS: dict[str, Noise] = {
    noise.name: noise
    for noise in (IndependentNoise(), StudentTNoise(), CorrelatedNoise(), DiscrepancyNoise())
}
