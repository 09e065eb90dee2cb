"""Detection and removal of the stimulus artifacts in a cardiomyocyte's trace."""

import numpy as np
from jaxtyping import Bool

from cardiax.curves.crossings import Indices, Values, find_runs, reduce_spans
from cardiax.recordings.detection.action_potentials import ActionPotentials
from cardiax.recordings.detection.decomposition import TRANSIENT_WIDTH_MS, Decomposition
from cardiax.recordings.detection.notches import MAX_NOTCH_DELAY_MS

MAX_SETTLING_TIME_MS = 4 * TRANSIENT_WIDTH_MS  # of the ringing or decay that follows an artifact
MAX_ARTIFACT_WIDTH_MS = 4 * TRANSIENT_WIDTH_MS
MIN_ABRUPT_FALL = 0.7  # of the amplitude, within 2 ms


def compute_max_artifact_width(durations: Values) -> float:
    """Return the width in ms below which an excursion is no beat, among those of `durations`."""
    return float(min(np.percentile(durations, 75) / 5, MAX_ARTIFACT_WIDTH_MS))


def choose_transient_width(trace: Decomposition, excursions: ActionPotentials) -> float:
    """Choose a width in ms that also covers the artifacts which are in the slow component.

    Those are short, and either end abruptly or last under a fifth as long as the beats.

    Args:
        trace: The decomposed trace.
        excursions: At least one excursion of its slow component.
    """
    durations = (excursions.ends - excursions.onsets) * trace.dt
    lag = _count_samples_per_ms(trace)
    before, after = (trace.slow.take(excursions.ends + i, mode="clip") for i in (-lag, lag))
    is_abrupt = before - after > MIN_ABRUPT_FALL * excursions.amplitudes
    abrupt_width = 1.5 * durations[is_abrupt & (durations <= MAX_ARTIFACT_WIDTH_MS)].max(initial=0)
    relative_width = compute_max_artifact_width(durations)
    if relative_width <= max(1.5 * TRANSIENT_WIDTH_MS, durations.min()):
        relative_width = 0
    return float(max(trace.max_transient_width, abrupt_width, relative_width))


def remove_artifacts(
    trace: Decomposition, onsets: Indices, amplitude: float
) -> tuple[Bool[np.ndarray, " sample"], Values]:
    """Find the large transients that are not part of a beat, and replace them.

    Args:
        trace: The decomposed trace.
        onsets: A sample index on the upstroke of each beat.
        amplitude: The typical amplitude of the beats.

    Returns:
        A mask that is True inside artifacts, and the trace without them.
    """
    # Hysteresis thresholding: a run above `low_threshold` must also reach `high_threshold`.
    low_threshold = max(3 * trace.noise_sd, 0.03 * amplitude)
    high_threshold = max(9 * trace.noise_sd, 0.12 * amplitude)
    magnitude = np.abs(trace.transient)
    starts, stops = find_runs(magnitude > low_threshold)
    run_peaks = reduce_spans(np.maximum, magnitude, starts, stops)

    is_artifact = np.zeros(trace.values.size, bool)
    repaired = trace.values.copy()
    for run_index in np.flatnonzero(run_peaks > high_threshold):
        start = starts[run_index]
        stop = stops[run_index]
        if is_artifact[start] and is_artifact[stop - 1]:  # within the previous artifact's tail
            continue
        min_decrease = max(0.5 * run_peaks[run_index], high_threshold)
        if _is_part_of_beat(trace, onsets, start, stop, min_decrease):
            continue
        if tail := _find_tail(trace, onsets, start, stop, tolerance=low_threshold):
            stop, baseline = tail
            repaired[start:stop] = baseline
        else:
            repaired[start:stop] = trace.slow[start:stop]
        is_artifact[start:stop] = True
    return is_artifact, repaired


def _count_samples_per_ms(trace: Decomposition) -> int:
    return max(1, round(1 / trace.dt))


def _is_part_of_beat(
    trace: Decomposition, onsets: Indices, start: int, stop: int, min_decrease: float
) -> bool:
    """Return whether a transient is a beat's foot, overshoot or notch.

    Those lie near an upstroke or an end of the sweep, and fall more slowly than an artifact.

    Args:
        trace: The decomposed trace.
        onsets: A sample index on the upstroke of each beat.
        start, stop: The index range of the transient.
        min_decrease: An artifact falls by at least this much within 1 ms.
    """
    from scipy.ndimage import minimum_filter1d

    width = round(trace.max_transient_width / trace.dt)
    max_delay = MAX_NOTCH_DELAY_MS / trace.dt if trace.transient[start] < 0 else 2 * width
    is_near_upstroke = onsets.searchsorted(start - max_delay) < onsets.searchsorted(stop + width)
    if not (is_near_upstroke or start == 0 or stop == trace.values.size):
        return False
    samples_per_ms = _count_samples_per_ms(trace)
    segment = trace.values[max(0, start - samples_per_ms) : stop + samples_per_ms]
    window = samples_per_ms + 1
    forward_minimum = minimum_filter1d(segment, window, origin=-(window // 2))
    return bool((segment - forward_minimum).max() < min_decrease)


def _find_tail(
    trace: Decomposition, onsets: Indices, start: int, stop: int, tolerance: float
) -> tuple[int, float] | None:
    """Find where the trace has returned to its level before an artifact, for at least 2 ms.

    Args:
        trace: The decomposed trace.
        onsets: A sample index on the upstroke of each beat.
        start, stop: The index range of the artifact's transient.
        tolerance: The maximum deviation from that level.

    Returns:
        That index and the level, or None if the next beat or `MAX_SETTLING_TIME_MS` comes first.
    """
    samples_per_ms = _count_samples_per_ms(trace)
    preceding = slice(max(0, start - 2 * samples_per_ms), max(1, start - samples_per_ms // 2))
    baseline = trace.values[preceding].mean()
    search_stop = stop + round(MAX_SETTLING_TIME_MS / trace.dt)
    next_beat_index = onsets.searchsorted(start - samples_per_ms)
    if next_beat_index < onsets.size:
        search_stop = min(search_stop, onsets[next_beat_index])
    run_starts, run_stops = find_runs(np.abs(trace.values[stop:search_stop] - baseline) < tolerance)
    settled_starts = run_starts[run_stops - run_starts >= 2 * samples_per_ms]
    return (stop + settled_starts[0], baseline) if settled_starts.size else None
