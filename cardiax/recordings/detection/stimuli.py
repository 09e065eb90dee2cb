"""Inference of stimulus times from stimulus artifacts. Time is in ms."""

import numpy as np

from cardiax.curves.crossings import PerSpan, Values, find_runs, reduce_spans
from cardiax.recordings.detection.artifacts import MAX_ARTIFACT_WIDTH_MS
from cardiax.recordings.detection.events import Events
from cardiax.recordings.detection.gaps import Times
from cardiax.recordings.detection.rhythm import (
    MAX_LATENCY_MS,
    STIMULUS_JITTER_MS,
    fit_period,
    match_stimuli,
)

MIN_EDGE_FRACTION = 0.25  # of the largest change between two samples of an artifact


def infer_stimuli(time: Values, values: Values, events: Events, upstrokes: Times) -> Times | None:
    """Find the onsets of the artifacts that mark stimuli.

    Args:
        time: The times of the grid.
        values: The trace with its artifacts.
        events: The events of `values`.
        upstrokes: The time of each beat.

    Returns:
        The stimulus times, or None unless each beat follows an artifact of its own.
    """
    if events.is_spiking or upstrokes.size == 0 or not events.is_artifact.any():
        return None
    onsets, amplitudes = _measure_artifacts(time, values, events)
    artifact_indices, latencies = match_stimuli(upstrokes, onsets, time[0])
    matched_indices = artifact_indices[artifact_indices >= 0]
    shares_artifact = np.diff(artifact_indices) == 0
    if matched_indices.size == 0 or shares_artifact.any() or (latencies > MAX_LATENCY_MS).any():
        return None

    # An artifact without a beat is a blocked stimulus if it is comparable to the matched ones.
    is_stimulus = amplitudes > 0.5 * np.median(amplitudes[matched_indices])
    is_stimulus[matched_indices] = True
    stimuli = onsets[is_stimulus]
    has_regular_beats = upstrokes.size > 2 and fit_period(upstrokes)
    if has_regular_beats and not fit_period(stimuli, jitter=STIMULUS_JITTER_MS):
        return None  # irregular artifacts cannot be the cause of regular beats
    return stimuli


def _measure_artifacts(time: Values, values: Values, events: Events) -> tuple[Times, PerSpan]:
    starts, stops = find_runs(events.is_artifact)
    amplitudes = reduce_spans(np.maximum, np.abs(values - events.repaired), starts, stops)
    # Runs that start closer together are the two edges of one pulse.
    is_new_pulse = np.diff(time[starts], prepend=-np.inf) > MAX_ARTIFACT_WIDTH_MS
    first_runs = np.flatnonzero(is_new_pulse)
    pulse_stops = np.maximum.reduceat(stops, first_runs)
    spans = zip(starts[first_runs], pulse_stops, strict=True)
    onsets = [_find_leading_edge(values, start, stop) for start, stop in spans]
    return time[onsets], np.maximum.reduceat(amplitudes, first_runs)


def _find_leading_edge(values: Values, start: int, stop: int) -> int:
    # On a falling voltage, the run of an artifact includes the trough before it.
    changes = np.abs(np.diff(values[start:stop], prepend=values[max(start - 1, 0)]))
    return start + int(np.argmax(changes >= MIN_EDGE_FRACTION * changes.max()))
