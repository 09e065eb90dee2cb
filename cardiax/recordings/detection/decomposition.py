"""Morphological decomposition of a trace into a slow component and short transients."""

from dataclasses import dataclass

import numpy as np

from cardiax.curves.crossings import Values
from cardiax.recordings.detection.noise import (
    MAX_MEDIAN_SAMPLES,
    estimate_robust_sd,
    estimate_white_noise_sd,
)
from cardiax.recordings.sampling import take_subsample

TRANSIENT_WIDTH_MS = 5.0  # most spikes and stimulus artifacts are shorter than this


@dataclass(frozen=True, eq=False)
class Decomposition:
    """A uniformly sampled trace as the sum `values = slow + transient`.

    Attributes:
        values: The trace.
        dt: The sample interval in ms.
        max_transient_width: The width in ms of the longest deflection in `transient`.
        slow: The trace without its short deflections.
        transient: The short deflections and the noise.
        noise_sd: The standard deviation of the noise.
        white_noise_sd: That of its uncorrelated part.
    """

    values: Values
    dt: float
    max_transient_width: float
    slow: Values
    transient: Values
    noise_sd: float
    white_noise_sd: float


def decompose_trace(
    values: Values, dt: float, max_transient_width: float = TRANSIENT_WIDTH_MS
) -> Decomposition:
    """Decompose by a morphological opening and then a closing, which do not shift an upstroke.

    Args:
        values: A uniformly sampled trace.
        dt: The sample interval in ms.
        max_transient_width: The width in ms of the structuring element.
    """
    from scipy.ndimage import maximum_filter1d, minimum_filter1d

    width = max(3, (round(min(max_transient_width / dt, values.size)) + 1) | 1)
    slow = minimum_filter1d(np.pad(values, (width, 0), mode="edge"), width)
    slow = maximum_filter1d(slow, 2 * width - 1)  # the dilations of both operations at once
    slow = minimum_filter1d(slow, width)[width:]
    transient = values - slow
    # The opening follows the lower envelope of the noise, which biases `slow` downward.
    bias = np.median(take_subsample(transient, MAX_MEDIAN_SAMPLES))
    slow += bias
    transient -= bias
    white_noise_sd = estimate_white_noise_sd(values)
    noise_sd = max(estimate_robust_sd(transient), white_noise_sd)
    return Decomposition(values, dt, max_transient_width, slow, transient, noise_sd, white_noise_sd)
