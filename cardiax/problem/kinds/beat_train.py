"""Raw sweeps of any rhythm, as a few samples of each beat, in the recording's own unit."""

from dataclasses import replace

import numpy as np

from cardiax.errors import InputError
from cardiax.models.model import Model
from cardiax.problem.averaging import (
    UPSTROKE_OFFSETS,
    average_beats,
    get_rise_time,
    measure_local_scatter,
)
from cardiax.problem.averaging_error import TrainError
from cardiax.problem.kinds.mean_beats import build_mean_beat_trial, build_raw_design
from cardiax.problem.notes import add_note
from cardiax.problem.pacing import require_complete_beat
from cardiax.problem.provenance import Excerpt, Provenance
from cardiax.problem.recorded_train import EXCITED_FRACTION, RecordedTrain, Times, find_train
from cardiax.problem.spontaneity import pace_spontaneous_beats
from cardiax.problem.time_axes import BeatTrain, Responses
from cardiax.problem.train_selection import Selection, infer_history, select_beats
from cardiax.problem.trial import Samples, Trial
from cardiax.recordings.beats import Beats
from cardiax.recordings.detection.rhythm import mark_coincident
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.protocols import Pulse, Stimuli

FULLY_SAMPLED_BEATS = 12
"""More beats than this share the samples of so many."""
MIN_SAMPLES_AFTER_UPSTROKE = 5
DURATION_WEIGHT = 2.0
"""The samples are evenly spaced in the fall of the voltage, as a fraction of the amplitude, plus
this multiple of t / (t + APD)."""
PROFILE_POINT_COUNT = 256
GOLDEN_RATIO = (1 + 5**0.5) / 2
"""Staggers the samples of successive beats."""
MAX_WINDOW_FRACTION = 0.025
"""A sample averages over at most this fraction of the median APD, to each side."""
PULSE_MASK_MS = 4.0
"""The response to a pulse without a beat depends on its shape for about this long."""
BLOCK_SAMPLE_FRACTIONS = np.array([0.03, 0.2])
"""Of the median APD, after that mask: samples that show the absence of a beat."""
MAX_CHECKED_STIMULI = 1000


def build_paced_trial(
    name: str, sweep: Sweep, beats: Beats, state: str, model: Model, samples_per_beat: int
) -> Trial:
    """Fit a sweep with one beat to each equal cycle as its mean beat, and any other beat by beat.

    Args:
        name, sweep, beats, state, model, samples_per_beat: As in `build_beat_train_trial`.
    """
    beats, note = pace_spontaneous_beats(name, sweep, beats, model)
    if beats.irregularity and not beats.spiking:
        trial = build_beat_train_trial(name, sweep, beats, state, model, samples_per_beat)
    else:
        trial = build_mean_beat_trial(name, beats, state, model, samples_per_beat)
    return add_note(trial, note) if note else trial


def build_beat_train_trial(
    name: str, sweep: Sweep, beats: Beats, state: str, model: Model, samples_per_beat: int
) -> Trial:
    """Match each beat of a sweep with that of a model that gets the same stimuli.

    Args:
        name: The trial's name.
        sweep: A raw sweep. Without stimuli, each upstroke stands for one.
        beats: Its beats.
        state: The state that was recorded.
        model: Supplies the pulse.
        samples_per_beat: About how many samples to keep of each beat, if there are few beats.
    """
    require_complete_beat(name, beats)
    train = find_train(name, beats, sweep.cycle_length)
    failures = np.sort(np.concatenate([train.blocked, train.unobserved, train.ineffective]))
    is_masked = mark_coincident(beats.time, failures, PULSE_MASK_MS)
    beats = replace(beats, usable=beats.usable & ~is_masked)
    gaps = beats.denoised.gaps
    gap_starts = gaps.starts[gaps.stops - gaps.starts > np.median(train.durations) / 2]
    selection = select_beats(train, gap_starts, _measure_quiet_time(beats))
    selection = selection._replace(shifts=selection.shifts - beats.time[0])

    fitted_indices = selection.indices[selection.is_fitted]
    if np.isnan(train.apds[fitted_indices]).all():
        raise InputError(
            f"{name} has an irregular rhythm, and no complete beat after those whose history is "
            "unknown: the first, and those after a gap. Give a longer recording."
        )
    solved = _list_responses(train, selection)
    shifts = selection.shifts[selection.is_fitted]
    stops = _find_stops(beats, train, selection, gap_starts)[selection.is_fitted]
    sample_count = samples_per_beat * min(FULLY_SAMPLED_BEATS / len(fitted_indices), 1)
    samples = [
        _sample_beat(beats, train, index, stop, sample_count) + np.array([[shift], [0], [0]])
        for index, stop, shift in zip(fitted_indices, stops, shifts, strict=True)
    ]
    time, observed, standard_errors = np.hstack(samples)

    first_index = selection.indices[0]
    pulses = np.union1d(train.onsets, train.blocked)
    time_axis = BeatTrain(
        *infer_history(train, first_index),
        leading_intervals=tuple(np.diff(pulses[pulses <= train.onsets[first_index]]).tolist()),
        beat_onsets=tuple((train.onsets[fitted_indices] + shifts).tolist()),
        beat_stops=tuple(float(rows[0].max(initial=0)) for rows in samples),
        shifts=tuple(shifts.tolist()),
        solved=solved,
        whole=_list_whole_train(train, selection),
    )
    design = build_raw_design(model, state, Stimuli(solved.onsets, Pulse(model.safe_stimulus)))
    upstrokes = train.upstrokes[fitted_indices]
    fall_durations = beats.biomarkers(percent=90).apd - beats.biomarkers(percent=50).apd
    error = TrainError(
        amplitude=beats.peak - beats.rest,
        rise_time=get_rise_time(beats),
        scatter=measure_local_scatter(beats, MAX_WINDOW_FRACTION * np.median(train.durations)),
        standard_errors=tuple(standard_errors.tolist()),
        upstrokes=tuple((upstrokes + shifts).tolist()),
        ends=tuple((train.ends[fitted_indices] + shifts).tolist()),
        fall_duration=float(np.median(np.fmin(fall_durations, train.durations))),
    )
    intervals = np.diff(train.onsets)
    cycle_length = float(np.median(intervals) if intervals.size else np.ptp(beats.time))
    return Trial(
        name,
        replace(design, time_axis=time_axis),
        time,
        observed,
        cycle_length,
        preprocessing_error=error,
        provenance=Provenance(
            notes=(*train.notes, _describe_selection(name, train, selection)),
            excerpt=Excerpt.from_beats(replace(beats, cycle_length=cycle_length), upstrokes),
        ),
    )


def _list_responses(train: RecordedTrain, selection: Selection) -> Responses:
    """List the selected beats and the pulses that follow each, on the trial's time axis."""
    failures = np.append(train.blocked, train.unobserved)
    failure_apds = np.where(np.isin(failures, train.blocked), 0.0, np.nan)
    beat_indices = train.onsets.searchsorted(failures) - 1
    is_solved = np.isin(beat_indices, selection.indices)
    positions = selection.indices.searchsorted(beat_indices[is_solved])
    onsets = train.onsets[selection.indices] + selection.shifts
    failures = failures[is_solved] + selection.shifts[positions]
    # The next stretch may begin before a pulse that followed the last beat of this one.
    is_kept = failures < np.append(onsets, np.inf)[positions + 1] - PULSE_MASK_MS

    times = np.append(onsets, failures[is_kept])
    apds = np.append(train.apds[selection.indices], failure_apds[is_solved][is_kept])
    apds[~np.append(selection.is_fitted, selection.is_fitted[positions][is_kept])] = np.nan
    order = np.argsort(times)[:MAX_CHECKED_STIMULI]
    return Responses.from_arrays(times[order], apds[order])


def _list_whole_train(train: RecordedTrain, selection: Selection) -> Responses | None:
    """List every response, unless `selection` solves them all."""
    indices = np.arange(selection.indices[0], len(train.onsets))
    if len(selection.indices) == len(indices):
        return None
    is_compared = indices >= selection.indices[selection.is_fitted][0]
    shifts = np.full(len(indices), selection.shifts[0])
    return _list_responses(train, Selection(indices, is_compared, shifts))


def _find_stops(
    beats: Beats, train: RecordedTrain, selection: Selection, gap_starts: Times
) -> Times:
    """Return the time in the recording at which the samples of each selected beat must end."""
    indices = selection.indices
    starts = np.minimum(train.onsets, train.upstrokes)
    recorded_stops = np.append(starts, beats.denoised.time[-1])[indices + 1]
    solved_stops = np.append(starts[indices[1:]] + np.diff(selection.shifts), np.inf)
    next_gaps = np.append(gap_starts, np.inf)[gap_starts.searchsorted(train.onsets[indices])]
    return np.min([recorded_stops, solved_stops, next_gaps], axis=0)


def _sample_beat(
    beats: Beats, train: RecordedTrain, index: int, stop: float, sample_count: float
) -> np.ndarray:
    """Return the times, the voltages and the standard errors of one beat's samples, as rows.

    Args:
        beats, train: The sweep.
        index: The beat's index.
        stop: The time at which the next beat's pulse is due.
        sample_count: About how many samples to take.
    """
    rise_time = get_rise_time(beats)
    apd = float(np.median(train.durations))
    upstroke = train.upstrokes[index]
    lead_time = min(max(2 * rise_time, 3.0), apd / 8)
    first = min(train.onsets[index] - upstroke, 0) - lead_time
    last = stop - upstroke - 2 * lead_time
    leading_offsets = np.append(first, lead_time / 2 * UPSTROKE_OFFSETS[index % 2 :: 2])

    count = max(round(sample_count) - len(leading_offsets), MIN_SAMPLES_AFTER_UPSTROKE)
    quantiles = (np.arange(count) + index * GOLDEN_RATIO % 1) / count
    later_offsets = _spread_offsets(beats, upstroke, lead_time, last, apd, quantiles)
    blocked = train.blocked[(train.blocked > upstroke) & (train.blocked < stop)]
    block_offsets = np.add.outer(blocked - upstroke + PULSE_MASK_MS, apd * BLOCK_SAMPLE_FRACTIONS)
    later_offsets = np.union1d(later_offsets, block_offsets)
    offsets = np.append(leading_offsets, later_offsets[later_offsets < last])

    max_half_width = MAX_WINDOW_FRACTION * apd
    voltage, standard_errors = average_beats(beats, np.array([upstroke]), offsets, max_half_width)
    return np.array([upstroke + offsets, voltage, standard_errors])[:, np.isfinite(voltage)]


def _spread_offsets(
    beats: Beats, upstroke: float, first: float, last: float, apd: float, quantiles: Samples
) -> Samples:
    """Choose times from an upstroke that are dense where the voltage falls, and sparse at rest.

    Args:
        beats: The sweep.
        upstroke: The time of one upstroke.
        first, last: The range of the result.
        apd: The median APD.
        quantiles: The position of each time, from 0 to 1.
    """
    last = max(first, last)
    phases = np.linspace(first / (first + apd), last / (last + apd), PROFILE_POINT_COUNT)
    offsets = apd * phases / (1 - phases)
    voltage = np.interp(upstroke + offsets, beats.denoised.time, beats.denoised.smooth)
    peak_index = voltage[: PROFILE_POINT_COUNT // 4].argmax()
    voltage[:peak_index] = voltage[peak_index]
    progress = DURATION_WEIGHT * phases - np.minimum.accumulate(voltage) / (beats.peak - beats.rest)
    return np.interp(progress[0] + quantiles * np.ptp(progress), progress, offsets)


def _measure_quiet_time(beats: Beats) -> float:
    """Return for how many ms the sweep shows no excitation before its first upstroke."""
    trace = beats.denoised
    is_earlier = trace.time < beats.upstrokes[0] - 3 * get_rise_time(beats)
    is_excited = trace.smooth > beats.rest + EXCITED_FRACTION * (beats.peak - beats.rest)
    return float(
        beats.upstrokes[0] - trace.time[is_earlier & is_excited].max(initial=trace.time[0])
    )


def _describe_selection(name: str, train: RecordedTrain, selection: Selection) -> str:
    note = (
        f"{name} was fitted beat by beat: {selection.is_fitted.sum()} of {len(train.onsets)} beats"
    )
    if np.any(np.diff(selection.indices) > 1):
        note += ", in stretches that figures show end to end"
    if train.blocked.size:
        note += f". {train.blocked.size} of its stimuli met a refractory cell"
    return f"{note}."
