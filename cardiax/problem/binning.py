"""Averaging a sweep in bins, and the noise models that weight each bin by its number of samples.

A model's current is nearly linear within a bin, so the means and the scatter within the bins hold
the information of all samples, at a small fraction of the cost.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Bool

from cardiax.models.model import Values
from cardiax.problem import noise
from cardiax.problem.noise import LOG_SQRT_2PI, Intervals, KnownSd
from cardiax.problem.trial import PointTimes, PreprocessingError, Samples, Trial

MIN_RELATIVE_SCATTER = 1e-9
"""Of the largest magnitude in a sweep. It keeps the weights of data without noise finite."""
DISCREPANCIES_PER_SWEEP = 50
"""What a model misses of one sweep counts as this many independent values."""


@dataclass(frozen=True)
class BinningError(PreprocessingError, kind="binning_error"):
    """The error of each bin's mean. A trial's first bin is one sample, so its SD is `scatter`.

    Attributes:
        scatter: The SD of the raw samples about a line in each bin.
        counts: The number of samples in each bin. Empty if the trial is of raw samples.
        time_sds: The SD of the sample times in each bin, in ms.
    """

    scatter: float
    counts: tuple[int, ...] = ()
    time_sds: tuple[float, ...] = ()

    def compute_sd(self, trial: Trial) -> Samples:
        return self.scatter / np.sqrt(self.counts or np.ones(len(trial.time)))

    def resample(self) -> BinningError:
        return BinningError(self.scatter)


def average_bins(
    time: Samples, values: Samples, is_first: Bool[np.ndarray, " sample"]
) -> tuple[Samples, Samples, BinningError]:
    """Return the mean time and the mean value of each bin, and their error.

    Args:
        time, values: At least two raw samples.
        is_first: Whether each sample starts a bin. The first two always do.
    """
    bin_index = np.cumsum(is_first | (np.arange(len(time)) < 2)) - 1
    counts = np.bincount(bin_index)
    mean_times = np.bincount(bin_index, time) / counts
    means = np.bincount(bin_index, values) / counts
    offsets = time - mean_times[bin_index]
    deviations = values - means[bin_index]
    time_squares = np.bincount(bin_index, offsets**2)
    slopes = np.bincount(bin_index, offsets * deviations) / np.where(counts > 1, time_squares, 1)
    degrees_of_freedom = np.sum(np.maximum(counts - 2, 0))
    squares = np.sum((deviations - slopes[bin_index] * offsets) ** 2)
    scatter = np.sqrt(squares / max(degrees_of_freedom, 1))
    error = BinningError(
        float(max(scatter, MIN_RELATIVE_SCATTER * (np.abs(values).max() or 1))),
        tuple(counts.tolist()),
        tuple(np.sqrt(time_squares / counts).tolist()),
    )
    return mean_times, means, error


def get_bin_times(trial: Trial) -> PointTimes:
    """Return two times in each bin of `trial`. The mean at them is the bin's, for any cubic."""
    error = trial.preprocessing_error
    assert isinstance(error, BinningError)
    return trial.time[:, None] + np.outer(error.time_sds or 0.0, [-1, 1])


class BinnedIndependentNoise(noise.IndependentNoise):
    """Independent normal errors of SD `sigma` in the raw samples, whose likelihood this is."""

    def whiten(
        self, errors: noise.Samples, params: Values, intervals: Intervals, known_sd: KnownSd
    ) -> tuple[noise.Samples, noise.Samples]:
        sigma = params["sigma"]
        counts, scatter = _recover_bins(intervals, known_sd)
        weighted_errors = errors * jnp.sqrt(counts)
        # One residual takes the scatter within all bins, so that least squares sees its curvature.
        squares = (counts - 1) * scatter**2
        first_error = jnp.sqrt(errors[0] ** 2 + jnp.sum(squares))
        whitened = weighted_errors.at[0].set(first_error) / sigma
        # These sum to 0. They return its scatter to the term of each bin, for cross-validation.
        corrections = squares.at[0].add(-jnp.sum(squares)) / (2 * sigma**2)
        return whitened, -counts * (jnp.log(sigma) + LOG_SQRT_2PI) - corrections

    def apply_preprocessing(
        self, rng: np.random.Generator, errors: np.ndarray, intervals: Intervals, known_sd: KnownSd
    ) -> np.ndarray:
        counts, _ = _recover_bins(intervals, known_sd)
        return errors / np.sqrt(np.asarray(counts))


class BinnedDiscrepancyNoise(noise.DiscrepancyNoise):
    """The recording's own noise, and a discrepancy of SD `sigma` that neighboring bins repeat.

    With a the known variance of a bin, and m the number of such bins that share one discrepancy,
    its error e has the effective variance v = a + m sigma^2, and the quasi-likelihood (Wedderburn
    1974)

        log L = -(e^2 - a (1 - 1/m)) / (2 v) - log(2 pi v) / (2 m).

    This is highest where a + sigma^2 is the mean of e^2. Unlike a correlated likelihood, which
    favors the residuals' fast components, it keeps the optimum of least squares.
    """

    parameters: ClassVar[tuple[str, ...]] = ("sigma",)

    def whiten(
        self, errors: noise.Samples, params: Values, intervals: Intervals, known_sd: KnownSd
    ) -> tuple[noise.Samples, noise.Samples]:
        counts, scatter = _recover_bins(intervals, known_sd)
        trial_index = jnp.cumsum(jnp.isinf(intervals)) - 1
        trial_counts = jax.ops.segment_sum(counts, trial_index, len(counts))[trial_index]
        repeats = jnp.maximum(trial_counts / (DISCREPANCIES_PER_SWEEP * counts), 1)
        known_variance = scatter**2 / counts
        variance = known_variance + repeats * params["sigma"] ** 2
        log_normalizers = (
            known_variance * (1 - 1 / repeats) / (2 * variance)
            - (jnp.log(variance) / 2 + LOG_SQRT_2PI) / repeats
        )
        return errors * lax.rsqrt(variance), log_normalizers

    def sample(self, rng: np.random.Generator, params: Values, intervals: Intervals) -> np.ndarray:
        is_start = np.isinf(intervals)
        duration = intervals[~is_start].sum() / is_start.sum() or 1.0
        correlation_time = np.full_like(params["sigma"], duration / (2 * DISCREPANCIES_PER_SWEEP))
        return super().sample(rng, {**params, "correlation_time": correlation_time}, intervals)

    def get_default_priors(self, sigma_prior: Any, duration: float) -> dict[str, Any]:
        return {"sigma": sigma_prior}

    def _get_white_share(self, params: Values) -> Any:
        return 0.0


BINNED_NOISE_MODELS = {x.name: x for x in (BinnedIndependentNoise(), BinnedDiscrepancyNoise())}


def _recover_bins(intervals: Intervals, known_sd: KnownSd) -> tuple[noise.Samples, noise.Samples]:
    """Return the number of samples in each bin, and the `BinningError.scatter` of its trial."""
    assert known_sd is not None
    first_index = lax.cummax(jnp.where(jnp.isinf(intervals), jnp.arange(len(intervals)), 0))
    scatter = jnp.asarray(known_sd)[first_index]
    return (scatter / known_sd) ** 2, scatter
