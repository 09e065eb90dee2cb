"""Averaging the beats of a raw sweep at a few offsets from their upstrokes."""

import math

import numpy as np
from jaxtyping import Float

from cardiax.curves.weights import select_evenly
from cardiax.recordings.beats import Beats
from cardiax.recordings.detection.noise import estimate_robust_sd

type Offsets = Float[np.ndarray, " offset"]
type Upstrokes = Float[np.ndarray, " beat"]

PLATEAU_SAMPLE_FRACTION = 0.65
UPSTROKE_OFFSETS = np.array([-0.6, -0.3, 0, 0.3, 0.6, 1.2])
"""In rise times, from the time at which the upstroke is halfway."""
SCATTER_POINT_COUNT = 256
LOCAL_SCATTER_POINT_COUNT = 4096
MIN_NEIGHBOR_COUNT = 2


def choose_offsets(
    rise_time: float, cycle_length: float, longest_apd: float, sample_count: int
) -> Offsets:
    """Choose times that are dense on the upstroke, even on the plateau and sparse in diastole.

    Args:
        rise_time: The result of `get_rise_time`.
        cycle_length: The pacing interval in ms.
        longest_apd: The longest APD75 in ms.
        sample_count: About how many times to choose.

    Returns:
        The offsets in ms from the upstroke.
    """
    lead_time = min(max(2 * rise_time, 3.0), cycle_length / 8)
    end = cycle_length - 2 * lead_time
    plateau_end = min(1.25 * longest_apd, end)
    plateau_start = min(2 * rise_time, plateau_end / 4)
    spacing = plateau_end / (PLATEAU_SAMPLE_FRACTION * sample_count)

    upstroke = UPSTROKE_OFFSETS * min(plateau_start, lead_time) / 2
    plateau = np.arange(plateau_start, plateau_end, spacing)

    # In diastole the intervals start at `spacing` and grow linearly.
    diastole_duration = max(end - plateau[-1], 0)
    diastole_count = min(sample_count // 4, int(diastole_duration / spacing / 1.5))
    fractions = np.linspace(0, 1, diastole_count + 1)[1:]
    even_duration = diastole_count * spacing
    diastole = plateau[-1] + fractions * even_duration
    diastole += fractions**2 * (diastole_duration - even_duration)
    return np.concatenate([[-lead_time], upstroke, plateau, diastole])


def average_beats(
    beats: Beats, upstrokes: Upstrokes, offsets: Offsets, max_half_width: float = math.inf
) -> tuple[Offsets, Offsets]:
    """Average beats outside their artifacts.

    Where many samples lie around an offset, its value is that of a parabola fitted to them.

    Args:
        beats: The sweep.
        upstrokes: The upstroke time of each beat to average.
        offsets: The times from the upstroke to average at.
        max_half_width: The samples around an offset are at most this many ms from it.

    Returns:
        The mean voltage at each offset, and its standard error from the sweep's white noise. Both
        are NaN where no beat has a usable sample.
    """
    sample_interval = _get_sample_interval(beats)
    voltage = np.where(beats.usable, beats.voltage, np.nan)
    intervals = np.diff(offsets)
    # The first window is narrower, so that it ends before the upstroke.
    before = np.append(intervals[0] / 2, intervals)
    after = np.append(intervals, intervals[0])
    half_widths = np.minimum(np.minimum(before, after) / 2, max_half_width)

    def average_at(offset: float, half_width: float) -> tuple[float, float]:
        window = np.zeros(1)
        if half_width > 3 * sample_interval:
            odd_count = int(2 * half_width / sample_interval) | 1
            window = np.linspace(-half_width, half_width, odd_count)
        times = np.add.outer(upstrokes + offset, window)
        values = np.interp(times, beats.time, voltage, left=np.nan, right=np.nan)
        values = values[np.isfinite(values).all(axis=1)]
        if not values.size:
            return math.nan, math.nan
        weights = np.linalg.pinv(np.vander(window, min(len(window), 3)))[-1]
        standard_error = beats.noise * math.sqrt(weights @ weights / len(values))
        return weights @ values.mean(axis=0), standard_error

    means, standard_errors = np.transpose(list(map(average_at, offsets, half_widths, strict=True)))
    return means, standard_errors


def measure_scatter(beats: Beats, parities: list[Upstrokes], cycle_length: float) -> float:
    """Return the robust SD of samples about the mean of their beats, or a single beat's noise.

    Args:
        beats: The sweep.
        parities: The upstroke times of each group of beats that is averaged.
        cycle_length: The pacing interval in ms.
    """
    margin = 2 * get_rise_time(beats)
    offsets = np.linspace(margin, cycle_length - margin, SCATTER_POINT_COUNT)
    voltage = np.where(beats.usable, beats.voltage, np.nan)
    deviations = []
    for upstrokes in parities:
        # Interpolating between samples would average their noise.
        indices = beats.time.searchsorted(np.add.outer(upstrokes, offsets))
        values = np.ma.masked_invalid(np.append(voltage, np.nan)[indices])
        counts = np.ma.masked_less(values.count(axis=0), 2)
        deviations += [
            ((values - values.mean(axis=0)) * (counts / (counts - 1)) ** 0.5).compressed()
        ]
    pooled = np.concatenate(deviations)
    return estimate_robust_sd(pooled) if pooled.size else float(beats.noise)


def measure_local_scatter(beats: Beats, half_width: float) -> float:
    """Return the robust SD of samples about a parabola through their neighbors.

    Args:
        beats: The sweep.
        half_width: The neighbors lie within this many ms.
    """
    sample_interval = _get_sample_interval(beats)
    half_count = max(int(half_width / sample_interval), MIN_NEIGHBOR_COUNT)
    window = np.delete(np.arange(-half_count, half_count + 1), half_count)
    weights = np.linalg.pinv(np.vander(window, 3))[-1]
    centers = select_evenly(len(beats.time), LOCAL_SCATTER_POINT_COUNT)
    neighbors = beats.voltage.take(np.add.outer(centers, window), mode="clip")
    errors = beats.voltage[centers] - neighbors @ weights
    return estimate_robust_sd(errors) / math.sqrt(1 + weights @ weights)


def get_rise_time(beats: Beats) -> float:
    """Return the rise time of `beats` in ms, and at least their sample interval."""
    return max(float(beats.rise_time), _get_sample_interval(beats))


def _get_sample_interval(beats: Beats) -> float:
    return float(np.median(np.diff(beats.time)))
