"""Whether a raw sweep beats without a stimulus, and at what period. Time is in ms."""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from cardiax.models.model import Model
from cardiax.problem.averaging import get_rise_time
from cardiax.problem.baselines import RESTING_QUANTILE
from cardiax.problem.pacing import PerBeat, measure_complete_apds, select_averaged_beats
from cardiax.recordings.beats import Beats
from cardiax.recordings.detection.stimulation import is_crosstalk
from cardiax.recordings.sweep import Sweep

MIN_RELATIVE_DEPOLARIZATION = 0.015
"""A pacemaker's voltage rises by this fraction of its amplitude, in each piece of its diastole."""
MIN_DEPOLARIZATION_SNR = 3.0
MIN_DEPOLARIZATION_FRACTION = 0.2
"""Of the cycle. Under fast pacing, the foot of the upstroke follows the trough directly."""
MAX_MISSING_FRACTION = 0.25
"""A sweep of one beat shows its period if it misses no more than this fraction of the cycle."""
SINGLE_CYCLE_RELATIVE_ERROR = 0.03
"""The error of a period that is measured once, as for the usual variation between beats."""
MIN_DIASTOLE_SAMPLES = 8
MIN_RAMP_RISE_TIMES = 4.0
"""The foot of a stimulated upstroke is shorter than this many rise times."""
MAX_RISE_TIME_RATIO = 2.0
"""A logistic upstroke has 1.1: its 10-90% time, over its amplitude divided by its largest slope."""
MIN_RANDOM_BEATS = 8
MAX_RESTITUTION_R2 = 0.5
"""Beats vary at random if their diastolic intervals explain less of the variance of their APDs."""


def is_unstimulated(sweep: Sweep, beats: Beats) -> bool:
    """Test whether nothing shows that a sweep was paced: no stimulus, artifact or cycle length.

    Args:
        sweep: A raw sweep. If its `stimuli` are empty, its `cycle_length` is not one of pacing.
        beats: Its beats.
    """
    return not _is_stated_paced(sweep) and (beats.stimuli is None or beats.stimuli.size == 0)


def pace_spontaneous_beats(
    name: str, sweep: Sweep, beats: Beats, model: Model
) -> tuple[Beats, str | None]:
    """Prepare a sweep whose beats may be spontaneous for a model that will be paced.

    Args:
        name: The sweep's name in the note.
        sweep, beats: As in `is_unstimulated`.
        model: The model that will be paced.

    Returns:
        The beats and None, unless they are irregular, are stated to have no stimuli, or have a
        pacemaker's ramps. Those beats lose their ramps, get a cycle length if they are one cycle or
        vary at random, and come with a note.
    """
    if not (is_unstimulated(sweep, beats) and measure_complete_apds(beats).size):
        return beats, None
    note = (
        f"{name} has no stimulus, so {model.name} was paced at the recorded upstrokes. The fit "
        "does not explain their timing."
    )
    if beats.upstrokes.size == 1 and beats.cycle_length is None:
        period = _close_single_cycle(beats)
        if period is None:
            return beats, None
        beats = replace(beats, cycle_length=period)
        note += f" The sweep is one cycle, of {period:.4g} ms."
    elif period := _measure_period_if_apds_are_random(beats):
        beats = replace(beats, cycle_length=period, irregularity=None)
        note += (
            " The APDs vary mostly at random, and not with the preceding intervals, so the beats "
            f"were averaged and the stimuli were spaced at the mean interval, {period:.4g} ms."
        )
    elif not (beats.irregularity or is_pacemaker(beats)):
        return beats, None
    beats = exclude_upstroke_foot(beats)
    is_ramp = _mark_ramps(beats)
    if is_ramp.any():
        note += " The pulse replaces the slow depolarization before each, which was not fitted."
    return replace(beats, usable=beats.usable & ~is_ramp), note


def exclude_upstroke_foot(beats: Beats) -> Beats:
    """Shorten the `rise_time` of `beats` to that of their steepest slope, if it includes a ramp."""
    steep_rise_time = (beats.peak - beats.rest) / float(np.median(beats.upstroke_rates))
    has_foot = beats.rise_time > MAX_RISE_TIME_RATIO * steep_rise_time
    return replace(beats, rise_time=steep_rise_time) if has_foot else beats


def select_intervals(beats: Beats, upstrokes: PerBeat) -> PerBeat:
    """Return the intervals between upstrokes, except those with a gap that could hide a beat.

    Args:
        beats: The sweep and its beats.
        upstrokes: Successive upstrokes of complete beats.
    """
    starts = beats.time.searchsorted(upstrokes)
    longest_gaps = np.maximum.reduceat(np.diff(beats.time), starts - 1)[:-1]
    return np.diff(upstrokes)[longest_gaps < np.nanmin(measure_complete_apds(beats)) / 2]


def measure_period(beats: Beats, intervals: PerBeat) -> tuple[float, float] | None:
    """Return the mean period and its standard error, or None if the sweep does not show them.

    Args:
        beats: A sweep with at least one complete beat.
        intervals: The result of `select_intervals`.
    """
    if intervals.size > 1:
        return float(intervals.mean()), float(intervals.std(ddof=1) / np.sqrt(intervals.size))
    if beats.upstrokes.size > 1:
        period = float(np.median(np.diff(beats.upstrokes)))
    else:
        period = beats.cycle_length or _close_single_cycle(beats)
    return None if period is None else (period, SINGLE_CYCLE_RELATIVE_ERROR * period)


def is_pacemaker(beats: Beats) -> bool:
    """Test whether unstimulated `beats` are stated to be so, or depolarize through each diastole.

    The recovery from an afterhyperpolarization ends early in the diastole, and does not count.
    After a flat diastole, a slow rise to most upstrokes counts if the rhythm is irregular.
    """
    if beats.stimuli is not None:
        return True
    if beats.irregularity and 2 * len(_find_ramps(beats)) > len(beats.upstrokes):
        return True
    trace = beats.denoised
    rises = []
    durations = []
    for peak, next_onset in zip(trace.peaks[:-1], trace.onsets[1:], strict=True):
        diastole = trace.smooth[peak : next_onset + 1]
        trough = diastole.argmin()
        middle = (trough + len(diastole)) // 2
        third_quarter_rise = diastole[(middle + len(diastole)) // 2] - diastole[middle]
        rises.append(min(diastole[middle] - diastole[trough], 2 * third_quarter_rise))
        durations.append(trace.time[next_onset] - trace.time[peak + trough])
    if not rises:
        return False
    min_duration = MIN_DEPOLARIZATION_FRACTION * np.median(np.diff(beats.upstrokes))
    return bool(np.median(rises) > _compute_min_rise(beats) and np.median(durations) > min_duration)


def _is_stated_paced(sweep: Sweep) -> bool:
    """Test whether `sweep` has stimuli or a cycle length."""
    if sweep.stimuli is None:
        return sweep.cycle_length is not None
    if not sweep.stimuli.size:
        return False
    if sweep.current is None or sweep.cycle_length is not None:
        return True
    return not is_crosstalk(sweep, sweep.stimuli)


def _measure_period_if_apds_are_random(beats: Beats) -> float | None:
    """Return the mean period of a pacemaker's irregular `beats`, if their mean stands for them."""
    apds = measure_complete_apds(beats)
    if not beats.irregularity or beats.spiking or len(apds) < MIN_RANDOM_BEATS:
        return None
    upstrokes = select_averaged_beats(beats)
    if len(upstrokes) < MIN_RANDOM_BEATS:
        return None
    measured = measure_period(beats, select_intervals(beats, upstrokes))
    assert measured is not None
    period, _ = measured
    intervals = np.diff(beats.upstrokes)
    # A premature beat would cut the mean beat short.
    if intervals.min() < max(np.nanmax(beats.biomarkers().apd), period / 2):
        return None
    diastoles = intervals[: len(apds) - 1] - apds[:-1]
    is_measured = np.isfinite(diastoles + apds[1:])
    correlation = np.corrcoef(np.log(diastoles[is_measured]), apds[1:][is_measured])[0, 1]
    return period if correlation**2 < MAX_RESTITUTION_R2 and is_pacemaker(beats) else None


def _mark_ramps(beats: Beats) -> Bool[np.ndarray, " sample"]:
    """Mark the samples of each slow rise from the resting voltage to an upstroke."""
    is_ramp = np.zeros(len(beats.time), bool)
    for start, stop in beats.time.searchsorted(_find_ramps(beats)):
        is_ramp[start:stop] = True
    return is_ramp


def _find_ramps(beats: Beats) -> Float[np.ndarray, "ramp 2"]:
    """Return when each slow rise from the resting voltage to an upstroke starts and stops."""
    trace = beats.denoised
    rise_time = get_rise_time(beats)
    resting_level = np.quantile(trace.smooth, RESTING_QUANTILE) + _compute_min_rise(beats)
    starts = []
    for first, onset in zip(np.append(0, trace.peaks[:-1]), trace.onsets, strict=True):
        diastole = trace.smooth[first : onset + 1]
        is_resting = diastole <= max(resting_level, diastole.min())
        starts.append(trace.time[first + np.flatnonzero(is_resting)[-1]])
    is_slow = beats.upstrokes - starts > MIN_RAMP_RISE_TIMES * rise_time
    return np.column_stack([starts, beats.upstrokes - rise_time / 2])[is_slow]


def _compute_min_rise(beats: Beats) -> float:
    amplitude = beats.peak - beats.rest
    return max(MIN_RELATIVE_DEPOLARIZATION * amplitude, MIN_DEPOLARIZATION_SNR * beats.noise)


def _close_single_cycle(beats: Beats) -> float | None:
    """Measure the period of one beat from the diastolic depolarization at both ends of its sweep.

    The period is the time between equal voltages on those two ramps.
    """
    time = beats.time[beats.usable]
    voltage = beats.voltage[beats.usable]
    upstroke = beats.upstrokes[0]
    is_late = time > upstroke + measure_complete_apds(beats)[0]
    if not is_late.any():
        return None
    # The first half of the time after the trough is still curved, and so is the upstroke's foot.
    trough_time = time[is_late][voltage[is_late].argmin()]
    is_tail = time > (trough_time + time[-1]) / 2
    is_head = time < (time[0] + upstroke - get_rise_time(beats)) / 2
    if min(is_head.sum(), is_tail.sum()) < MIN_DIASTOLE_SAMPLES:
        return None
    head, tail = (
        np.polynomial.Polynomial.fit(time[is_part], voltage[is_part], 1)
        for is_part in (is_head, is_tail)
    )
    # A line's second coefficient is half of its rise over the interval that was fitted.
    rises = 2 * np.array([head.coef[1], tail.coef[1]])
    if rises.min() < _compute_min_rise(beats):
        return None
    slope = np.mean(rises / [np.ptp(time[is_head]), np.ptp(time[is_tail])])
    missing_time = (head(time[0]) - tail(time[-1])) / slope
    duration = np.ptp(time)
    is_plausible = abs(missing_time) <= MAX_MISSING_FRACTION * duration
    return float(duration + missing_time) if is_plausible else None
