"""Sample intervals, subsampling and pulse onsets of sampled signals. Time is in ms."""

import numpy as np
from jaxtyping import Float

from cardiax.curves.crossings import Values, find_runs

MAX_SWEEP_SAMPLES = 80_000_000  # over an hour at 20 kHz; finding beats needs 100 bytes for each
MAX_STATISTIC_SAMPLES = 100_000  # bounds the cost of a median or percentile of a long signal
MAX_PULSE_WIDTH_MS = 25.0  # a longer current is a step, not a stimulus
MIN_PULSE_INTERVAL_MS = 1.0  # closer onsets are the ringing of one edge
MIN_PULSE_SNR = 12  # pulse amplitude over the median absolute deviation of the signal
PULSE_THRESHOLD_FRACTION = 0.4  # of the pulse amplitude


def take_subsample(values: Values, max_count: int = MAX_STATISTIC_SAMPLES) -> Values:
    """Return a view of evenly spaced samples that covers the whole signal.

    Args:
        values: The signal.
        max_count: The maximum number of samples in the result.
    """
    return values[:: 1 + values.size // max_count]


def estimate_sample_interval(time: Values) -> float:
    """Estimate the typical sample interval, without the rounding error of written timestamps.

    Args:
        time: At least two sample times.

    Returns:
        The mean interval if the sampling is uniform, and otherwise the median, to 7 digits.
    """
    intervals = np.diff(time[:MAX_STATISTIC_SAMPLES])
    mean_interval = (time[-1] - time[0]) / (time.size - 1)
    is_uniform = np.abs(intervals - mean_interval).max() < 0.5 * mean_interval
    interval = mean_interval if is_uniform else np.median(intervals)
    return float(f"{interval:.7g}")


def find_pulse_onsets(
    time: Values, signal: Values, max_width: float = MAX_PULSE_WIDTH_MS
) -> Float[np.ndarray, " stimulus"] | None:
    """Find the start times of the positive pulses of a signal.

    Args:
        time: The sample times.
        signal: A current or a stimulus marker.
        max_width: The maximum duration of a pulse.

    Returns:
        The onsets, or None if `signal` has no pulses or any is longer than `max_width`.
    """
    deviation = signal - np.median(take_subsample(signal))
    amplitude = deviation.max()
    if amplitude <= MIN_PULSE_SNR * np.median(np.abs(take_subsample(deviation))):
        return None
    starts, stops = find_runs(deviation > PULSE_THRESHOLD_FRACTION * amplitude)
    if (time[stops - 1] - time[starts] > max_width).any():
        return None
    onsets = time[starts]
    return onsets[np.diff(onsets, prepend=-np.inf) > MIN_PULSE_INTERVAL_MS]
