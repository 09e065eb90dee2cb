"""The stimuli of a raw sweep of any rhythm, and the cell's response to each. Time is in ms."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from cardiax.curves.crossings import find_crossings
from cardiax.errors import InputError
from cardiax.problem.averaging import get_rise_time
from cardiax.recordings.beats import Beats
from cardiax.recordings.detection.rhythm import (
    MAX_LATENCY_MS,
    count_cycles_between_beats,
    match_stimuli,
)

type PerBeat = Float[np.ndarray, " beat"]
type Times = Float[np.ndarray, " stimulus"]

EXCITED_FRACTION = 0.25
"""A cell is excited above this fraction of the median amplitude."""
MAX_DIRECT_LATENCY_MS = 5.0
"""Besides the rise time. A longer median latency is conduction from a distant electrode."""
MAX_LATENCY_EXCESS_MS = 25.0
"""A directly stimulated beat follows its stimulus by at most this more than the median latency."""
MAX_FOOT_EXCESS = 1.5
"""In rise times: how far the foot of an upstroke may move its pulse."""
MIN_COUNTEREXAMPLE_COUNT = 3
"""Refractoriness does not explain a failure if this many stimuli captured as soon after a beat."""
DIASTOLE_TOLERANCE_MS = 1.0


@dataclass(frozen=True, eq=False)
class RecordedTrain:
    """The beats of a sweep, and the pulses that a model needs to repeat them.

    A pulse's time is that of its stimulus plus the median latency, which the fit's `delay` removes.

    Attributes:
        onsets: The pulse of each beat.
        upstrokes: The time at which each beat rose through half of its amplitude.
        ends: The time at which each fell below `EXCITED_FRACTION`, or else the next onset.
        apds: The APD75 of each, or NaN.
        blocked: The pulses that met a refractory cell.
        unobserved: The pulses whose response lies in a gap, or after the sweep.
        ineffective: The pulses that failed in a recovered cell. The model does not get them.
        notes: What was assumed.
    """

    onsets: PerBeat
    upstrokes: PerBeat
    ends: PerBeat
    apds: PerBeat
    blocked: Times
    unobserved: Times
    ineffective: Times
    notes: tuple[str, ...]

    @property
    def durations(self) -> PerBeat:
        return self.ends - self.onsets

    @property
    def diastoles(self) -> PerBeat:
        """The diastolic interval before each beat but the first."""
        return self.onsets[1:] - self.ends[:-1]


def find_train(name: str, beats: Beats, stated_cycle_length: float | None) -> RecordedTrain:
    """Match the beats of a sweep with its stimuli.

    Args:
        name: The sweep's name in messages.
        beats: The sweep, with at least one beat.
        stated_cycle_length: The user's cycle length. Without stimuli, it locates blocked ones.
    """
    feet, ends = _find_excited_intervals(beats)
    onsets = _infer_onsets(beats, feet)
    notes = []
    if stated_cycle_length:
        cycle_counts = count_cycles_between_beats(beats.upstrokes, stated_cycle_length)
        if cycle_counts is None:
            raise InputError(
                f"{name} does not follow a cycle length of {stated_cycle_length:g} ms: "
                f"{beats.irregularity}. Correct the cycle length or, to fit any rhythm, omit it."
            )
    if beats.stimuli is not None and beats.stimuli.size:
        onsets, failures, unstimulated_count = _match_onsets(name, beats, onsets)
        if unstimulated_count:
            notes.append(f"{unstimulated_count} beats have no stimulus, and got one each.")
    elif stated_cycle_length:
        cycle_indices = np.append(0, cycle_counts.cumsum())
        skipped_indices = np.setdiff1d(np.arange(cycle_indices[-1]), cycle_indices)
        failures = np.interp(skipped_indices, cycle_indices, onsets)
    else:
        failures = np.empty(0)
        notes.append("no stimulus times were found, so each upstroke stands for a stimulus.")

    last_time = beats.denoised.time[-1]
    ends = np.fmin(ends, np.append(onsets[1:], last_time))
    failures = failures[(failures > onsets[0]) & (failures < last_time)]
    due_times = failures + MAX_LATENCY_EXCESS_MS
    is_unobserved = (due_times > last_time) | beats.denoised.gaps.overlap(failures, due_times)
    is_ineffective = _mark_ineffective(failures, onsets, ends) & ~is_unobserved
    if is_ineffective.any():
        notes.append(
            f"{is_ineffective.sum()} stimuli, the first at {failures[is_ineffective][0]:.0f} ms, "
            "failed although others captured as soon after a beat. The model did not get them."
        )
    return RecordedTrain(
        onsets,
        beats.upstrokes,
        ends,
        apds=beats.biomarkers(percent=75).apd,
        blocked=failures[~is_unobserved & ~is_ineffective],
        unobserved=failures[is_unobserved],
        ineffective=failures[is_ineffective],
        notes=tuple(f"{name}: {note}" for note in notes),
    )


def _find_excited_intervals(beats: Beats) -> tuple[PerBeat, PerBeat]:
    """Return when each beat rises above `EXCITED_FRACTION` and falls below it, or NaN."""
    trace = beats.denoised
    levels = np.full(trace.peaks.size, beats.rest + EXCITED_FRACTION * (beats.peak - beats.rest))
    edges = np.concatenate([[0], trace.peaks, [trace.time.size - 1]])
    rises = find_crossings(
        trace.smooth, levels, edges[:-2], trace.peaks + 1, rising=True, last=True
    )
    falls = find_crossings(trace.smooth, levels, trace.peaks, edges[2:] + 1, rising=False)
    feet, ends = np.interp([rises, falls], np.arange(trace.time.size), trace.time)
    return feet, ends


def _infer_onsets(beats: Beats, feet: PerBeat) -> PerBeat:
    """Time each pulse by the foot of its beat, since a premature upstroke lags its trigger more."""
    leads = np.nan_to_num(beats.upstrokes - feet)
    max_excess = MAX_FOOT_EXCESS * get_rise_time(beats)
    return beats.upstrokes - np.clip(leads - np.median(leads), -max_excess, max_excess)


def _match_onsets(name: str, beats: Beats, inferred_onsets: PerBeat) -> tuple[PerBeat, Times, int]:
    """Return the pulse of each beat, the pulses without a beat, and the beats without a stimulus.

    Args:
        name: The sweep's name in error messages.
        beats: A sweep with stimuli.
        inferred_onsets: The result of `_infer_onsets`.
    """
    stimuli = beats.stimuli
    assert stimuli is not None
    indices, latencies = match_stimuli(beats.upstrokes, stimuli, beats.time[0])
    is_matched = (np.diff(indices, prepend=-1) > 0) & (latencies <= MAX_LATENCY_MS)
    if not is_matched.any():
        raise InputError(
            f"No beat of {name} follows one of its stimuli, which run from {stimuli[0]:g} to "
            f"{stimuli[-1]:g} ms. Give the stimulus times in ms, on the time axis of the voltage."
        )
    latency = np.median(latencies[is_matched])
    pulses = stimuli + latency
    onsets = inferred_onsets
    if latency <= MAX_DIRECT_LATENCY_MS + get_rise_time(beats):
        is_matched &= latencies <= latency + MAX_LATENCY_EXCESS_MS
        onsets = np.where(is_matched, pulses[indices], inferred_onsets)
    return onsets, np.delete(pulses, indices[is_matched]), int(np.sum(~is_matched))


def _mark_ineffective(failures: Times, onsets: PerBeat, ends: PerBeat) -> np.ndarray:
    """Mark the failures that no deterministic model can have, such as a stimulator's dropouts."""
    captured_diastoles = np.sort(onsets[1:] - ends[:-1])
    diastoles = failures - ends[onsets.searchsorted(failures) - 1]
    counts = captured_diastoles.searchsorted(diastoles + DIASTOLE_TOLERANCE_MS)
    return counts >= MIN_COUNTEREXAMPLE_COUNT
