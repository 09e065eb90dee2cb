"""Rise time and maximum slope of the upstrokes of a noisy trace."""

import numpy as np

from cardiax.curves.biomarkers import Biomarkers
from cardiax.curves.crossings import Values, find_crossings, reduce_spans
from cardiax.recordings.detection.denoising import DenoisedTrace
from cardiax.recordings.detection.events import Events

MAX_LAG_FRACTION = 0.4  # of the rise time, for the finite difference that estimates the slope


def measure_upstrokes(
    values: Values, denoised: DenoisedTrace, biomarkers: Biomarkers, events: Events, dt: float
) -> tuple[float, Values]:
    """Measure the upstrokes on the unsmoothed trace, because smoothing widens them.

    Args:
        values: The trace without artifacts and drift, on the time axis of `denoised`.
        denoised: The location of the beats.
        biomarkers: The measurements of `denoised`.
        events: The source of the noise level and the typical amplitude.
        dt: The sample interval in ms.

    Returns:
        The median 10-90% rise time in ms (NaN without beats), and each maximum slope per ms.
    """
    if denoised.peaks.size == 0:
        return np.nan, np.empty(0)
    midpoints = denoised.time.searchsorted(biomarkers.upstroke)
    previous_peaks = np.append(0, denoised.peaks[:-1])

    def find_level_crossings(fraction: float) -> Values:  # those nearest to `midpoints`
        levels = biomarkers.rest + fraction * biomarkers.amplitude
        if fraction < 0.5:
            return find_crossings(
                values, levels, previous_peaks, midpoints + 1, rising=True, last=True
            )
        return find_crossings(values, levels, midpoints - 1, denoised.peaks + 1, rising=True)

    # A slow foot or dome is not part of the fast upstroke, so the 25-75% time bounds the result.
    rise_lengths = np.fmin(
        find_level_crossings(0.9) - find_level_crossings(0.1),
        2.5 * (find_level_crossings(0.75) - find_level_crossings(0.25)),
    )
    rise_length = float(np.nanmedian(rise_lengths)) if np.isfinite(rise_lengths).any() else 1.0

    # The lag grows with the noise, which would otherwise dominate the maximum difference.
    lag_fraction = min(30 * events.noise_sd / events.amplitude, MAX_LAG_FRACTION)
    lag = max(1, round(rise_length * lag_fraction))
    differences = values[lag:] - values[:-lag]
    radius = round(rise_length) + lag
    starts = np.clip(midpoints - radius, 0, differences.size - 1)
    max_differences = reduce_spans(np.maximum, differences, starts, midpoints + radius)
    return rise_length * dt, max_differences / (lag * dt)
