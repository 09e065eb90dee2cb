"""Robust estimates of the noise of a trace."""

import numpy as np

from cardiax.curves.crossings import Values
from cardiax.recordings.sampling import take_subsample

MAD_TO_SD = 1.4826  # SD over median absolute deviation, for a normal distribution
MAX_MEDIAN_SAMPLES = 200_000


def estimate_robust_sd(values: Values) -> float:
    """Estimate the standard deviation from the median absolute deviation, which ignores outliers.

    Args:
        values: The samples.
    """
    samples = take_subsample(values, MAX_MEDIAN_SAMPLES)
    return MAD_TO_SD * float(np.median(np.abs(samples - np.median(samples))))


def estimate_white_noise_sd(values: Values) -> float:
    """Estimate the standard deviation of uncorrelated noise from second differences.

    Args:
        values: A uniformly sampled trace, of which the first million samples are used.
    """
    second_differences = np.diff(values[:1_000_000], 2)
    if second_differences.size == 0:
        return 0.0
    sd = estimate_robust_sd(second_differences)
    if sd == 0:  # noise below the quantization step shows only in the tail of the distribution
        sd = float(np.percentile(np.abs(second_differences), 95)) / 2
    return sd / np.sqrt(6)  # a second difference has 1 + 4 + 1 times the variance of a sample
