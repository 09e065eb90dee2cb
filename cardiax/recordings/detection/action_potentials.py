"""Detection of cardiac action potentials in the slow component of a trace, without a threshold."""

from typing import NamedTuple

import numpy as np

from cardiax.curves.crossings import Indices, PerSpan, Values, find_swings
from cardiax.recordings.detection.decomposition import (
    TRANSIENT_WIDTH_MS,
    Decomposition,
    decompose_trace,
)
from cardiax.recordings.detection.notches import find_leading_spike
from cardiax.recordings.sampling import take_subsample

MAX_UPSTROKE_DURATION_MS = 150.0
MIN_BEAT_AMPLITUDE_MV = 25.0
MIN_BEAT_PEAK_MV = -35.0
MIN_PERIODIC_INTERVAL_MS = 40  # a faster periodic signal is interference, not pacing
EDGE_DETECTOR_WIDTHS = (1, 2, 3, 5, 8, 16, 32)  # in samples
NORMAL_90TH_PERCENTILE = 1.28


class ActionPotentials(NamedTuple):
    """Excursions of the slow component.

    Attributes:
        onsets, ends: The sample indices at which each rises and falls through half its amplitude.
        peak_stops: The exclusive end of the range, from the onset, that holds each peak.
        amplitudes: The height of each.
    """

    onsets: Indices
    ends: Indices
    peak_stops: Indices
    amplitudes: PerSpan

    def select(self, selection: np.ndarray | slice) -> ActionPotentials:
        """Return the excursions at `selection`, a mask or a slice."""
        return ActionPotentials(*(values[selection] for values in self))


class _Candidate(NamedTuple):
    onset: int
    end: int
    peak: int
    amplitude: float
    peak_value: float


def find_action_potentials(trace: Decomposition, is_millivolts: bool) -> ActionPotentials:
    """Find the excursions of the slow component that are distinguishable from noise.

    Args:
        trace: The decomposed trace. It is searched at about one sample per ms.
        is_millivolts: Whether the trace is in mV, so that absolute thresholds apply.
    """
    from scipy.ndimage import uniform_filter1d

    no_indices = np.empty(0, int)
    no_beats = ActionPotentials(no_indices, no_indices, no_indices, np.empty(0))
    stride = max(1, int(1 / trace.dt))
    dt = stride * trace.dt
    slow = trace.slow[::stride]
    if slow.size < 4 or np.ptp(slow) <= 1e-9 * np.abs(slow).max():
        return no_beats
    # The window grows with the noise variance, up to 8 transient widths.
    smoothing_ms = TRANSIENT_WIDTH_MS * min((24 * trace.noise_sd / np.ptp(slow)) ** 2, 8)
    candidates = _find_candidates(uniform_filter1d(slow, int(smoothing_ms / dt) | 1), dt)
    if not candidates:
        return no_beats

    onsets, ends, peaks, amplitudes, peak_values = map(np.array, zip(*candidates, strict=True))
    amplitude = float(np.median(amplitudes))
    is_subthreshold = amplitude < MIN_BEAT_AMPLITUDE_MV or np.median(peak_values) < MIN_BEAT_PEAK_MV
    if is_millivolts and is_subthreshold:
        return no_beats
    ends = np.minimum(ends * stride, trace.slow.size)
    beats = _join_domes(
        trace, ActionPotentials(onsets * stride, ends, ends, amplitudes), peaks * stride
    )
    onsets = beats.onsets // stride
    is_large = is_millivolts and amplitude > max(2 * MIN_BEAT_AMPLITUDE_MV, 25 * trace.noise_sd)
    if not (is_large or _is_periodic(onsets, dt)):
        # Clipping restores the noise, but not the spikes and artifacts.
        noise = np.clip(trace.transient[::stride], -4 * trace.noise_sd, 4 * trace.noise_sd)
        if not _has_significant_upstrokes(slow + noise, onsets):
            return no_beats
    return beats


def is_inverted(values: Values, dt: float) -> bool:
    """Return whether the beats are negative deflections, as they are with many voltage dyes.

    The upstroke is identified as the steeper edge of a beat.

    Args:
        values: A uniformly sampled trace.
        dt: The sample interval in ms.
    """
    from scipy.ndimage import median_filter

    stride = max(1, int(1 / dt))
    decimated = values[::stride][:1_000_000]
    lag = max(1, round(min(2 * TRANSIENT_WIDTH_MS / (stride * dt), decimated.size)))
    filtered = median_filter(decimated, 2 * lag + 1, mode="nearest")
    changes = filtered[lag:] - filtered[:-lag]
    if changes.size == 0 or np.mean(changes**3) >= 0:  # upright beats skew the changes upward
        return False
    beats = find_action_potentials(decompose_trace(-decimated, stride * dt), is_millivolts=False)
    if beats.onsets.size == 0:
        return False
    leading_edge, trailing_edge = (
        np.median(changes[np.clip(indices - (lag + 1) // 2, 0, changes.size - 1)])
        for indices in (beats.onsets, beats.ends)
    )
    return bool(-leading_edge > 1.5 * abs(trailing_edge))


def _find_candidates(curve: Values, dt: float) -> list[_Candidate]:
    """Find the rises that are comparable to the typical one, each measured from its local minimum.

    Args:
        curve: The smoothed slow component.
        dt: The sample interval of `curve` in ms.
    """
    from scipy.ndimage import minimum_filter1d

    window = max(3, int(MAX_UPSTROKE_DURATION_MS / dt)) | 1
    rise = curve - minimum_filter1d(curve, window, origin=window // 2, mode="nearest")
    if rise.max() == 0:
        return []
    typical_amplitude = _estimate_typical_amplitude(rise)
    troughs, peaks = find_swings(curve, 0.35 * typical_amplitude, 0.45 * typical_amplitude)
    next_troughs = np.append(troughs, curve.size)[1:]

    candidates = []
    for trough, peak, next_trough in zip(troughs, peaks, next_troughs, strict=True):
        upstroke_end = trough + np.argmax(rise[trough : peak + 1])  # drift may displace `peak`
        peak_value = curve[upstroke_end]
        baseline = curve[max(trough, upstroke_end - window) : upstroke_end + 1].min()
        amplitude = peak_value - baseline
        half_level = (peak_value + baseline) / 2
        onset = upstroke_end + 1 - np.argmax(curve[trough : upstroke_end + 1][::-1] < half_level)
        is_repolarized = curve[upstroke_end:next_trough] < half_level
        end = upstroke_end + np.argmax(np.append(is_repolarized, True))
        # A single rise back to the initial level is the end of a hyperpolarizing step.
        is_step_recovery = peaks.size == 1 and end == curve.size and curve[0] > half_level
        if amplitude > 0.3 * typical_amplitude and not is_step_recovery:
            candidates.append(_Candidate(onset, end, upstroke_end, amplitude, peak_value))
    return candidates


def _join_domes(trace: Decomposition, rises: ActionPotentials, peaks: Indices) -> ActionPotentials:
    """Start each dome at the upstroke of its spike, which replaces that spike's own excursion.

    Args:
        trace: The decomposed trace.
        rises: The excursions, of which some may be the spike or the dome of one beat.
        peaks: The sample index of the top of each rise.
    """
    onsets, ends, peak_stops, amplitudes = (values.copy() for values in rises)
    is_beat = np.ones(onsets.size, bool)
    for index, peak in enumerate(peaks):
        if spike := find_leading_spike(trace, onsets[index], peak):
            onsets[index], peak_stops[index], amplitudes[index] = spike
            if index > 0 and ends[index - 1] > onsets[index]:
                is_beat[index - 1] = False
    return ActionPotentials(onsets, ends, peak_stops, amplitudes).select(is_beat)


def _estimate_typical_amplitude(rise: Values) -> float:
    # A median weighted by squared amplitude resists both many small peaks and one large outlier.
    min_prominence = 0.15 * rise.max()
    _, peaks = find_swings(rise, min_prominence, min_prominence)
    amplitudes = np.sort(rise[peaks])
    weights = amplitudes**2
    return amplitudes[np.cumsum(weights).searchsorted(np.sum(weights) / 2)]


def _is_periodic(onsets: Indices, dt: float) -> bool:
    intervals = np.diff(onsets)
    if intervals.size < 2 or intervals.min() * dt <= MIN_PERIODIC_INTERVAL_MS:
        return False
    # Few intervals agree by chance more often, so they must agree more closely.
    max_relative_sd = min(0.015 * (intervals.size - 1), 0.1)
    return bool(intervals.std() < max_relative_sd * intervals.mean())


def _has_significant_upstrokes(values: Values, onsets: Indices) -> bool:
    """Return whether the upstrokes are steeper than noise of any spectrum, at some time scale.

    Args:
        values: The trace with its noise.
        onsets: A sample index on each upstroke.
    """
    min_z_score = 5 + 1.5 / onsets.size
    neighborhoods = np.clip(onsets[:, None] + np.arange(-2, 3), 0, values.size - 1)
    for width in EDGE_DETECTOR_WIDTHS:
        if width > 1 and 10 * width >= values.size:
            break
        # The sum of the next `width` samples, minus the sum of the previous `width`.
        cumulative = np.cumsum(np.pad(values - values[0], (width + 1, width - 1), mode="edge"))
        response = cumulative[2 * width :] - 2 * cumulative[width:-width] + cumulative[: -2 * width]
        # Noise is symmetric, so both percentiles estimate its SD. Beats bias the smaller less.
        samples = take_subsample(response, 50_000)
        percentile = min(np.percentile(samples, 90), np.percentile(np.abs(samples), 80))
        noise_sd = max(percentile / NORMAL_90TH_PERCENTILE, 0)
        if np.median(response[neighborhoods].max(axis=1)) > min_z_score * noise_sd:
            return True
    return False
