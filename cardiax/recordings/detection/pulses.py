"""Measurement of the stimulus pulse in a recorded current. Time is in ms."""

import numpy as np

from cardiax.curves.crossings import Values, find_runs
from cardiax.recordings.detection.gaps import Times
from cardiax.recordings.detection.rhythm import MAX_LATENCY_MS, match_stimuli
from cardiax.recordings.sampling import PULSE_THRESHOLD_FRACTION, find_pulse_onsets, take_subsample
from cardiax.simulation.protocols import Pulse

MIN_BIPHASIC_CHARGE_FRACTION = 0.5
"""A pulse is biphasic if this fraction of its charge is withdrawn immediately after it."""
SIGNIFICANT_DIGITS = 3


def measure_pulse(time: Values, current: Values, upstrokes: Times) -> Pulse | None:
    """Measure the median square pulse that evoked some beats.

    Its duration is the width at half of the plateau. Its amplitude, in the unit of `current`, gives
    it the recorded charge above the holding current. A low-pass filter changes neither.

    Args:
        time: The sample times.
        current: The injected current, positive where it depolarizes.
        upstrokes: The time of each beat.

    Returns:
        None if no beat follows a pulse that lies wholly within the sweep.
    """
    onsets = find_pulse_onsets(time, current)
    if onsets is None:
        return None
    deviation = current - np.median(take_subsample(current))
    pulse_indices, latencies = match_stimuli(upstrokes, onsets, time[0])
    onsets = onsets[pulse_indices[(pulse_indices >= 0) & (latencies <= MAX_LATENCY_MS)]]

    starts, stops = find_runs(deviation > PULSE_THRESHOLD_FRACTION * deviation.max())
    is_selected = np.isin(time[starts], onsets) & (starts > 0) & (stops < len(time))
    if not is_selected.any():
        return None
    measurements = [
        _measure_run(time, deviation, start, stop)
        for start, stop in zip(starts[is_selected], stops[is_selected], strict=True)
    ]
    duration, charge, withdrawn_charge = np.median(measurements, axis=0)
    return Pulse(
        _round_measurement(charge / duration),
        _round_measurement(duration),
        biphasic=bool(withdrawn_charge > MIN_BIPHASIC_CHARGE_FRACTION * charge),
    )


def _measure_run(
    time: Values, deviation: Values, start: int, stop: int
) -> tuple[float, float, float]:
    """Return the duration of one pulse, its charge, and the negative charge that follows it.

    Args:
        time: The sample times.
        deviation: The current minus the holding current.
        start, stop: The range of the samples that exceed the detection threshold.
    """
    sample_count = stop - start
    margin = sample_count // 2 + 1
    window = slice(max(start - margin, 0), stop + margin)
    depolarizing = np.maximum(deviation[window], 0)
    excess = depolarizing - np.median(deviation[start:stop]) / 2
    # The fraction of each sample interval in which the interpolated current exceeds half.
    positive = np.maximum(excess, 0)
    total = np.abs(excess[:-1]) + np.abs(excess[1:])
    fractions = (positive[:-1] + positive[1:]) / np.maximum(total, np.finfo(float).tiny)
    duration = fractions @ np.diff(time[window])
    charge = np.trapezoid(depolarizing, time[window])

    following = slice(stop - 1, stop + sample_count + margin)
    withdrawn_charge = np.trapezoid(np.maximum(-deviation[following], 0), time[following])
    return float(duration), float(charge), float(withdrawn_charge)


def _round_measurement(value: float) -> float:
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}")
