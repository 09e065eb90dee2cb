"""Duration, amplitude and upstroke of the action potentials in curves. Time is in ms."""

import math
from dataclasses import dataclass, fields

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax._validation import require_increasing, to_finite_array, to_finite_vector
from cardiax.curves.apd import ONSET_FRACTION, PEAK_WINDOW_MS, REST_WINDOW_MS, ApdLevel
from cardiax.curves.crossings import Indices, PerSpan, Values, find_crossings, reduce_spans
from cardiax.errors import InputError

type PerBeat = Float[np.ndarray, "*batch beat"]

BLOCK_SAMPLE_COUNT = 1 << 18  # Blocks of this size fit in the CPU cache.

MIN_AMPLITUDE_FRACTION = 0.2  # Of the typical amplitude of a beat.
MIN_RELATIVE_RANGE = 1e-6  # Of a curve's maximum. A smaller range is rounding error.
MIN_DURATION_FRACTION = 0.08  # Of the longest beat in the same curve.
END_FRACTION = 0.28  # Of the curve's range. It is below ONSET_FRACTION, for hysteresis.


@dataclass(frozen=True, eq=False)
class Biomarkers:
    """One value for each beat of each curve, and NaN where there is none.

    Attributes:
        upstroke: the time at which the beat rose through half its amplitude.
        apd: the time above the threshold, or from the upstroke to the percentage of repolarisation.
        diastolic_interval: the time from the end of the previous APD to the start of this one.
        rest: the minimum in the 100 ms before the upstroke.
        amplitude: the peak minus `rest`.
        upstroke_rate: the maximum slope of the upstroke, per ms.
    """

    upstroke: PerBeat
    apd: PerBeat
    diastolic_interval: PerBeat
    rest: PerBeat
    amplitude: PerBeat
    upstroke_rate: PerBeat


def measure_apd(
    time: ArrayLike,
    voltage: ArrayLike,
    *,
    threshold: float | None = None,
    percent: float = 90,
    stimuli: ArrayLike | None = None,
) -> PerBeat:
    """Return action potential durations (APDs) of shape (..., beat).

    Args:
        time, voltage, threshold, percent, stimuli: As for `measure_biomarkers`.
    """
    return measure_biomarkers(
        time, voltage, threshold=threshold, percent=percent, stimuli=stimuli
    ).apd


def measure_biomarkers(
    time: ArrayLike,
    voltage: ArrayLike,
    *,
    threshold: float | None = None,
    percent: float = 90,
    stimuli: ArrayLike | None = None,
    height: float = 0.0,
) -> Biomarkers:
    """Detect and measure the beats of noise-free curves, such as simulations.

    Args:
        time: Increasing sample times.
        voltage: Curves of shape (..., time). A curve with a non-finite sample has no beats.
        threshold: If given, the APD is the time above this voltage.
        percent: Without `threshold`, the percentage of repolarization that ends the APD.
        stimuli: If given, the result has one entry for each of these times, which is NaN if no
            upstroke precedes the next. Otherwise beats are listed in order and padded with NaN.
        height: The typical amplitude of a beat. A curve whose range is below
            `MIN_AMPLITUDE_FRACTION` of it has no beats.
    """
    time = to_finite_array("time", time)
    voltage = np.asarray(voltage)
    if time.ndim != 1 or time.size < 2 or voltage.shape[-1:] != time.shape:
        raise InputError(
            f"time has shape {time.shape} and voltage {voltage.shape}. Give two or more times, "
            "one for each entry on the last axis of voltage."
        )
    require_increasing("time", time)
    curves = voltage.reshape(-1, time.size)
    curves_per_block = max(1, BLOCK_SAMPLE_COUNT // time.size)
    curve_indices = []
    measurements = []
    for start in range(0, max(1, len(curves)), curves_per_block):
        block = curves[start : start + curves_per_block].astype(float, order="C")
        block[~np.isfinite(block).all(axis=1)] = 0
        onsets, ends = _detect_beats(time, block, MIN_AMPLITUDE_FRACTION * height)
        values = block.ravel()
        peaks = _find_peaks(time, values, onsets, ends)
        curve_indices.append(start + peaks // time.size)
        measurements.append(measure_beats(time, values, onsets, peaks, threshold, percent))
    batch_shape = voltage.shape[:-1]
    return arrange_by_curve(measurements, np.concatenate(curve_indices), batch_shape, stimuli)


def measure_beats(
    time: Values,
    values: Values,
    onsets: Indices,
    peaks: Indices,
    threshold: float | None = None,
    percent: float = 90,
    rest_window_ms: float = REST_WINDOW_MS,
) -> Biomarkers:
    """Measure beats that have already been detected. The result has one flat axis of beats.

    Args:
        time: The sample times of one curve.
        values: One or more curves, concatenated.
        onsets: The index in `values` of a sample on each upstroke.
        peaks: The index in `values` of each peak.
        threshold, percent: As for `measure_biomarkers`.
        rest_window_ms: The resting level is the minimum from this long before the onset.
    """
    level = ApdLevel(percent, threshold)
    curve_starts = peaks - peaks % time.size
    # Searches stop at the previous peak, the next onset and the ends of the beat's own curve.
    search_starts = np.maximum(curve_starts, np.append(0, peaks)[:-1])
    search_stops = np.minimum(curve_starts + time.size, np.append(onsets + 1, values.size)[1:])
    window_starts = curve_starts + time.searchsorted(time[onsets - curve_starts] - rest_window_ms)
    rest_starts = np.maximum(search_starts, np.minimum(window_starts, onsets - 1))
    rest = reduce_spans(np.minimum, values, rest_starts, peaks)
    amplitude = values[peaks] - rest

    def find_rise_times(levels: PerSpan) -> PerSpan:
        positions = find_crossings(values, levels, search_starts, peaks + 1, rising=True, last=True)
        return _interpolate_times(time, positions - curve_starts)

    def find_fall_times(levels: PerSpan) -> PerSpan:
        positions = find_crossings(values, levels, peaks, search_stops, rising=False)
        return _interpolate_times(time, positions - curve_starts)

    apd_start, apd_end = level.find_interval(rest, amplitude, find_rise_times, find_fall_times)
    upstroke = apd_start if threshold is None else find_rise_times(rest + amplitude / 2)
    has_previous_beat = np.diff(curve_starts, prepend=-1) == 0
    previous_apd_end = np.where(has_previous_beat, np.roll(apd_end, 1), np.nan)
    slopes = np.diff(values, append=np.nan).reshape(-1, time.size) / np.diff(time, append=np.inf)
    return Biomarkers(
        upstroke=upstroke,
        apd=apd_end - apd_start,
        diastolic_interval=apd_start - previous_apd_end,
        rest=rest,
        amplitude=amplitude,
        upstroke_rate=reduce_spans(np.maximum, slopes.ravel(), rest_starts, peaks),
    )


def arrange_by_curve(
    measurements: list[Biomarkers],
    curve_indices: Indices,
    batch_shape: tuple[int, ...],
    stimuli: ArrayLike | None = None,
) -> Biomarkers:
    """Scatter flat measurements into NaN-padded arrays of shape (*batch_shape, beat).

    Args:
        measurements: Results of `measure_beats`, in the order of their curves.
        curve_indices: The flat index into `batch_shape` of each beat's curve.
        batch_shape: The shape of the batch of curves.
        stimuli: As for `measure_biomarkers`.
    """
    names = [field.name for field in fields(Biomarkers)]
    values = np.array(
        [np.concatenate([getattr(block, name) for block in measurements]) for name in names]
    )
    if stimuli is None:
        beat_indices = np.arange(curve_indices.size) - curve_indices.searchsorted(curve_indices)
        beat_count = beat_indices.max(initial=0) + 1
    else:
        stimulus_times = to_finite_vector("stimuli", np.atleast_1d(stimuli))
        require_increasing("stimuli", stimulus_times)
        beat_count = stimulus_times.size
        upstroke = values[names.index("upstroke")]
        beat_indices = stimulus_times.searchsorted(upstroke, side="right") - 1
        # Of the beats that share a curve and a stimulus, only the first is kept.
        group_keys = curve_indices * (beat_count + 1) + beat_indices
        is_first_response = (beat_indices >= 0) & (np.diff(group_keys, prepend=-2) != 0)
        values = values[:, is_first_response]
        curve_indices = curve_indices[is_first_response]
        beat_indices = beat_indices[is_first_response]
    table = np.full((len(names), math.prod(batch_shape), beat_count), np.nan)
    table[:, curve_indices, beat_indices] = values
    return Biomarkers(*table.reshape(len(names), *batch_shape, beat_count))


def _interpolate_times(time: Values, positions: PerSpan) -> PerSpan:
    """Convert fractional indices into `time` to times. NaN propagates."""
    index = np.minimum(np.nan_to_num(positions).astype(int), time.size - 2)
    return time[index] + (positions - index) * (time[index + 1] - time[index])


def _detect_beats(
    time: Values, curves: Float[np.ndarray, "curve time"], min_range: float
) -> tuple[Indices, Indices]:
    """Detect beats by thresholding with hysteresis.

    Args:
        time: The sample times.
        curves: Finite curves.
        min_range: A curve whose maximum minus minimum does not exceed this has no beats.

    Returns:
        The onset and the exclusive end of each beat, as indices into `curves.ravel()`.
    """
    curve_count, sample_count = curves.shape
    minima = curves.min(axis=1, keepdims=True)
    maxima = curves.max(axis=1, keepdims=True)
    has_beats = maxima - minima > np.maximum(MIN_RELATIVE_RANGE * np.abs(maxima), min_range)
    ranges = np.where(has_beats, maxima - minima, np.nan)
    is_above = curves > minima + ONSET_FRACTION * ranges
    is_below = curves < minima + END_FRACTION * ranges
    rises = np.flatnonzero(np.diff(is_above, prepend=False) & is_above)
    falls = np.flatnonzero(np.diff(is_below, prepend=False) & is_below)

    # A beat ends at the next fall or at the end of its curve. Its onset is its first rise.
    end_candidates = np.union1d(falls, np.arange(curve_count + 1) * sample_count)
    rise_ends = end_candidates[end_candidates.searchsorted(rises, side="right")]
    ends, first_rises = np.unique(rise_ends, return_index=True)
    onsets = rises[first_rises]
    has_upstroke = onsets % sample_count > 0
    onsets = onsets[has_upstroke]
    ends = ends[has_upstroke]

    # A stimulus that fails to capture can also exceed the onset threshold, but only briefly.
    curve_indices = onsets // sample_count
    durations = time[(ends - 1) % sample_count] - time[(onsets - 1) % sample_count]
    max_durations = np.zeros(curve_count)
    np.maximum.at(max_durations, curve_indices, durations)
    is_truncated = ends % sample_count == 0
    is_beat = (durations > MIN_DURATION_FRACTION * max_durations[curve_indices]) | is_truncated
    return onsets[is_beat], ends[is_beat]


def _find_peaks(time: Values, values: Values, onsets: Indices, ends: Indices) -> Indices:
    """Return the index in `values` of each beat's peak.

    A stimulus artifact on the plateau can exceed the peak, so only the first `PEAK_WINDOW_MS` of
    a beat are searched, unless it is still rising at the end of that window.

    Args:
        time: The sample times of one curve.
        values: One or more curves, concatenated.
        onsets, ends: The result of `_detect_beats`.
    """
    curve_starts = onsets - onsets % time.size
    window_stops = curve_starts + time.searchsorted(time[onsets % time.size] + PEAK_WINDOW_MS)
    window_stops = np.minimum(ends, window_stops)
    peak_values = reduce_spans(np.maximum, values, onsets, window_stops)
    is_rising = peak_values == values[window_stops - 1]
    peak_values[is_rising] = reduce_spans(np.maximum, values, onsets[is_rising], ends[is_rising])
    return np.ceil(find_crossings(values, peak_values, onsets - 1, ends, rising=True)).astype(int)
