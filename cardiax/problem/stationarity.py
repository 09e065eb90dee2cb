"""Finding the last stationary stretch of beats, by a CUSUM test for a change in their means.

Odd and even beats have separate means, so stable alternans is stationary, and alternans that grows
or decays is not.
"""

import math

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

type PerBeat = Float[np.ndarray, " beat"]

APD_TOLERANCE = 0.01
AMPLITUDE_TOLERANCE = 0.03
"""A change of less than these fractions of the median is ignored, however precisely measured."""
SIGNIFICANCE_LEVEL = 0.005
"""The probability that one series of stationary beats with independent noise is rejected."""

PAIR_BEATS = 2
MIN_TESTED_BEATS = 4
"""In a shorter stretch, the odd or the even beats have nothing to be compared with."""
MIN_EARLIER_STRETCH_BEATS = 6
"""A stretch that omits the last one or two beats must have this many."""
MIN_TRANSIENT_RATIO = 10.0
"""The first beat is a transient if its APD deviates this many times as far as any later one."""

MIN_DEGREES_OF_FREEDOM = 4
"""A noise estimate with fewer is completed with an SD of half the tolerance."""
DEGREES_OF_FREEDOM_PER_DIFFERENCE = 2 / 3
"""Successive differences are correlated (von Neumann et al., 1941)."""
MAX_INLIER_MADS = 7.0
"""A difference beyond this many median absolute deviations is a step, and not noise."""
MAX_VARIANCE_RATIO = 1.5
"""The noise variance is at most this multiple of its estimate from second differences."""


def find_stationary_stretch(apds: PerBeat, amplitudes: PerBeat, max_count: int) -> slice:
    """Find the longest stretch of final beats in which neither APD nor amplitude drifts.

    Under continuous drift that is the last pair. If only the last one or two beats deviate from a
    stationary stretch, they are omitted, since they would be fitted as alternans.

    Args:
        apds: The APD of each beat, or NaN if it has none.
        amplitudes: The amplitude of each beat.
        max_count: The most beats in the stretch.
    """
    beat_count = len(apds)
    series = [(apds, APD_TOLERANCE), (amplitudes, AMPLITUDE_TOLERANCE)]
    first = int(_is_first_beat_transient(apds))

    def find_start(stop: int) -> int:
        for start in range(max(stop - max_count, first), stop - PAIR_BEATS):
            stretch = slice(start, stop)
            if not any(detect_drift(values, tolerance, stretch) for values, tolerance in series):
                return start
        return max(stop - PAIR_BEATS, 0)

    start = find_start(beat_count)
    if beat_count - start < MIN_TESTED_BEATS:
        for stop in (beat_count - 1, beat_count - 2):
            earlier_start = find_start(stop)
            if stop - earlier_start >= MIN_EARLIER_STRETCH_BEATS:
                return slice(earlier_start, stop)
    return slice(start, beat_count)


def detect_drift(values: PerBeat, tolerance: float, stretch: slice = slice(None)) -> bool:
    """Test whether the beats before any split of a stretch differ from those after it.

    The difference must exceed both `tolerance` and what the beat-to-beat noise explains, with a
    Bonferroni correction for the number of splits.

    Args:
        values: One measurement of each beat, or NaN. All of them determine the noise.
        tolerance: The largest difference to ignore, as a fraction of the stretch's median.
        stretch: The beats to test.
    """
    changes, relative_errors = _compute_split_changes(values[stretch])
    if not changes.size:
        return False
    max_ignored_change = tolerance * abs(np.nanmedian(values[stretch]))
    if changes.max() <= max_ignored_change:
        return False
    noise_sd, degrees_of_freedom = _estimate_noise(values, max_ignored_change / 2)
    # Each split has two two-sided tests: of the mean and of the alternation.
    critical_value = -stdtrit(degrees_of_freedom, SIGNIFICANCE_LEVEL / (4 * changes.size))
    thresholds = np.maximum(critical_value * noise_sd * relative_errors, max_ignored_change)
    return bool((changes > thresholds).any())


def _is_first_beat_transient(apds: PerBeat) -> bool:
    """Test whether only the first beat deviates, as it does if the cell was at rest before it.

    Among a few beats `detect_drift` misses that, since the deviation inflates its noise estimate.
    """
    if len(apds) < MIN_TESTED_BEATS:
        return False
    first_change, *later_changes = np.abs(apds[2:] - apds[:-2])
    limits = APD_TOLERANCE * apds[2], MIN_TRANSIENT_RATIO * np.max(later_changes)
    return bool(first_change > np.max(limits))


def _compute_split_changes(values: PerBeat) -> tuple[np.ndarray, np.ndarray]:
    """Estimate a step at each split by least squares.

    Returns:
        The larger of the absolute steps in the mean and in the alternation, and its standard error
        for noise of SD 1.
    """
    cumulative_sums = np.zeros(len(values))
    variances = np.zeros(len(values))
    for parity in (0, 1):
        is_included = np.isfinite(values) & (np.arange(len(values)) % 2 == parity)
        if is_included.any():
            residuals = np.where(is_included, values - values[is_included].mean(), 0)
            counts = is_included.cumsum()
            cumulative_sums += np.abs(residuals.cumsum())
            variances += counts * (1 - counts / counts[-1])
    is_testable = variances > 0
    return cumulative_sums[is_testable] / variances[is_testable], variances[is_testable] ** -0.5


def _estimate_noise(values: PerBeat, default_sd: float) -> tuple[float, float]:
    """Return the SD of the beat-to-beat noise, and its degrees of freedom.

    Differences over two beats cancel alternans, and centering them cancels a linear drift. Second
    differences cancel most of a curved drift too, but are noisier, so they only give a bound.
    """
    differences = values[2:] - values[:-2]
    if np.isfinite(differences).sum() < 2:
        return default_sd, MIN_DEGREES_OF_FREEDOM
    deviations = np.abs(differences - np.nanmedian(differences))
    is_inlier = deviations <= MAX_INLIER_MADS * np.nanmedian(deviations)
    variance = differences[is_inlier].var(ddof=1) / 2

    second_differences = (differences[2:] - differences[:-2])[is_inlier[2:] & is_inlier[:-2]]
    if second_differences.size >= MIN_DEGREES_OF_FREEDOM:
        variance = min(variance, MAX_VARIANCE_RATIO * np.mean(second_differences**2) / 6)

    degrees_of_freedom = DEGREES_OF_FREEDOM_PER_DIFFERENCE * (is_inlier.sum() - 1)
    weight = min(degrees_of_freedom / MIN_DEGREES_OF_FREEDOM, 1)
    noise_sd = math.sqrt(weight * variance + (1 - weight) * default_sd**2)
    return noise_sd, max(degrees_of_freedom, MIN_DEGREES_OF_FREEDOM)
