"""Comparison of a recorded current with the command that is supposed to have produced it."""

import math

import numpy as np

from cardiax.curves.crossings import Values

MAX_LAG_MS = 0.5  # of the amplifier's filter
SEGMENT_MS = 20.0  # a period of mains hum, so that hum counts as noise
MIN_SEGMENT_SAMPLES = 20
# Tolerances as fractions of the command's range, for errors of gain and for overshoot at edges.
SUSTAINED_TOLERANCE = 0.02
TRANSIENT_TOLERANCE = 0.05
NOISE_FACTOR = 2.0


def measure_offset(recorded: Values, command: Values, dt: float) -> float | None:
    """Measure the constant by which a current exceeds a command, allowing for noise and lag.

    Args:
        recorded: The measured current.
        command: The intended current, in the same unit and at the same times.
        dt: The sample interval in ms.

    Returns:
        The offset, which is 0 if it is within tolerance, or None if the two differ by more than
        a constant.
    """
    offset = float(np.median(recorded - command))
    recorded = recorded - offset
    segment_length = min(max(round(SEGMENT_MS / dt), MIN_SEGMENT_SAMPLES), recorded.size)

    def split_segments(values: Values) -> np.ndarray:
        return np.resize(values, (math.ceil(values.size / segment_length), segment_length))

    residuals = split_segments(recorded - command)
    noise_sd = np.median(residuals.std(axis=1))
    noise_range = np.median(np.ptp(residuals, axis=1))
    sustained_limit = NOISE_FACTOR * noise_sd + SUSTAINED_TOLERANCE * np.ptp(command)
    transient_limit = NOISE_FACTOR * noise_range + TRANSIENT_TOLERANCE * np.ptp(command)
    lag = math.ceil(MAX_LAG_MS / dt)
    excess = _compute_excess(recorded, command, lag)
    # Without the converse, a commanded pulse that is shorter than the lag could be absent.
    converse_excess = _compute_excess(command, recorded, lag)
    if np.abs(split_segments(excess).mean(axis=1)).max() > sustained_limit:
        return None
    if max(np.abs(excess).max(), np.abs(converse_excess).max()) > transient_limit:
        return None
    return offset if abs(offset) > sustained_limit else 0.0


def _compute_excess(values: Values, reference: Values, lag: int) -> Values:
    """Compute how far each value is outside the range of `reference` within `lag` samples of it."""
    from scipy.ndimage import maximum_filter1d, minimum_filter1d

    lower = minimum_filter1d(reference, 2 * lag + 1)
    upper = maximum_filter1d(reference, 2 * lag + 1)
    return values - np.clip(values, lower, upper)
