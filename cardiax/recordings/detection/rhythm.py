"""The cycle length of a sweep, and the description of an irregular rhythm. Time is in ms."""

import numpy as np
from jaxtyping import Bool, Int

from cardiax.recordings.detection.gaps import Gaps, Times

type Integers = Int[np.ndarray, " event"]

MAX_LATENCY_MS = 150.0  # from a stimulus to the upstroke that it evokes
MAX_LEAD_MS = 2.0  # smoothing or a late marker can put an upstroke before its stimulus
STIMULUS_JITTER_MS = 2.0  # due to sampling alone
CYCLE_LENGTH_RELATIVE_TOLERANCE = 0.01


def classify_rhythm(
    upstrokes: Times,
    stimuli: Times | None,
    given_cycle_length: float | None,
    time_span: tuple[float, float],
    gaps: Gaps,
    hiding_gaps: Gaps,
) -> tuple[float | None, str | None]:
    """Determine the cycle length, and whether there is one beat in each cycle.

    Args:
        upstrokes: The time of each beat.
        stimuli: The stimulus times, if known.
        given_cycle_length: The user's cycle length, which has priority over measured periods.
        time_span: The first and last time of the sweep.
        gaps: The gaps of the sweep, in any of which a stimulus may be missing.
        hiding_gaps: Those in which an upstroke may be missing.

    Returns:
        The cycle length if there is one, and a description of the irregularity if there is one.
    """
    stimulus_period = None
    if stimuli is not None:
        stimulus_counts = _count_observable_cycles(
            stimuli, gaps, given_cycle_length, STIMULUS_JITTER_MS
        )
        stimulus_period = _fit_train_period(stimuli, stimulus_counts, time_span, STIMULUS_JITTER_MS)
    observable_counts = _count_observable_cycles(
        upstrokes, hiding_gaps, given_cycle_length or stimulus_period
    )
    beat_period = _fit_train_period(upstrokes, observable_counts, time_span)
    cycle_length = given_cycle_length or stimulus_period or beat_period

    if given_cycle_length and stimulus_period:
        tolerance = CYCLE_LENGTH_RELATIVE_TOLERANCE * given_cycle_length
        if abs(stimulus_period - given_cycle_length) > tolerance:
            return cycle_length, _describe_mismatch("stimuli", stimulus_period, given_cycle_length)
    if stimuli is not None and stimuli.size and upstrokes.size:
        irregularity = _describe_capture_failure(upstrokes, stimuli, time_span, gaps)
        if irregularity or stimulus_period:
            return cycle_length, irregularity
        if stimuli.size > 2:
            return given_cycle_length, "an irregular rhythm, which follows the stimuli"
    if upstrokes.size < 2 or (given_cycle_length is None and (beat_period or upstrokes.size == 2)):
        return cycle_length, None

    cycle_counts = count_cycles_between_beats(upstrokes, given_cycle_length)
    if cycle_counts is not None:
        if observable_counts is not None:
            cycle_counts = np.maximum(1, cycle_counts - observable_counts + 1)
        return cycle_length, _describe_skipped_beats(cycle_counts)
    if given_cycle_length and beat_period:
        return cycle_length, _describe_mismatch("beats", beat_period, given_cycle_length)
    intervals = np.diff(upstrokes)
    return (
        given_cycle_length,
        f"an irregular rhythm, with intervals of {intervals.min():.4g} to {intervals.max():.4g} ms",
    )


def match_stimuli(upstrokes: Times, stimuli: Times, start_time: float) -> tuple[Integers, Times]:
    """Match each upstroke to the last stimulus before it.

    Args:
        upstrokes: The time of each beat.
        stimuli: At least one stimulus time.
        start_time: The first time of the sweep.

    Returns:
        The index of that stimulus and the latency. An upstroke before all stimuli has the index -1,
        and its latency counts from `start_time`.
    """
    stimulus_indices = stimuli.searchsorted(upstrokes + MAX_LEAD_MS) - 1
    stimulus_times = np.where(stimulus_indices >= 0, stimuli[stimulus_indices], start_time)
    return stimulus_indices, upstrokes - stimulus_times


def fit_period(
    times: Times, cycle_indices: Integers | None = None, jitter: float | None = None
) -> float | None:
    """Fit the slope of event times against their cycle index by least squares.

    Args:
        times: The event times.
        cycle_indices: The cycle of each event. By default they are consecutive.
        jitter: The timing error of stimuli, which may not alternate. By default the events are
            beats: their tolerance depends on the period, and their latency may alternate.

    Returns:
        The period, or None if there are fewer than two events or a residual exceeds the tolerance.
    """
    if times.size < 2:
        return None
    if cycle_indices is None:
        cycle_indices = np.arange(times.size)
    regressors = [np.ones(times.size), cycle_indices]
    if times.size > 3 and jitter is None and (cycle_indices % 2).any():
        regressors.append(cycle_indices % 2 - 0.5)
    design_matrix = np.column_stack(regressors)
    elapsed = times - times[0]
    coefficients = np.linalg.lstsq(design_matrix, elapsed)[0]
    period = float(coefficients[1])
    alternation = np.abs(coefficients[2:]).max(initial=0)
    max_residual = np.abs(elapsed - design_matrix @ coefficients).max()
    tolerance = _compute_max_beat_jitter(period) if jitter is None else jitter + 0.005 * period
    return period if max_residual <= tolerance and alternation <= 3 * tolerance else None


def mark_coincident(
    times: np.ndarray, others: np.ndarray, tolerance: float
) -> Bool[np.ndarray, " event"]:
    """Mark the times that are close to any of some others.

    Args:
        times, others: Event times, or sample indices. `others` must be sorted.
        tolerance: The maximum difference.
    """
    earlier_counts = others.searchsorted(times - tolerance)
    return earlier_counts < others.searchsorted(times + tolerance, side="right")


def is_stimulus_train(times: Times) -> bool:
    """Return whether at least three events are as regular as a stimulator's.

    Args:
        times: The event times.
    """
    return times.size > 2 and fit_period(times, jitter=STIMULUS_JITTER_MS) is not None


def _count_observable_cycles(
    times: Times, gaps: Gaps, period: float | None, jitter: float | None = None
) -> Integers | None:
    """Count the cycles in each interval: one, and one more for each event that was due in a gap.

    Args:
        times: The event times.
        gaps: The gaps in which events may be missing.
        period: The expected interval. By default, that of the events with no gap midway between.
        jitter: As in `fit_period`.

    Returns:
        The counts, or None if `period` is needed and every interval could be a multiple of it.
    """
    intervals = np.diff(times)
    if not gaps.overlap(times[:-1], times[1:]).any():
        return np.ones(intervals.size, int)
    if period is None:
        # Stimuli are brief, so a short gap could hide one in every cycle, but not by chance.
        midpoints = times[:-1] + intervals / 2
        is_single = ~gaps.overlap(midpoints, midpoints)
        if not is_single.any():
            return None
        period = _estimate_shortest_interval(intervals[is_single])
    counts = np.maximum(1, np.round(intervals / period)).astype(int)
    tolerance = jitter or _compute_max_beat_jitter(period)
    first_due = times[:-1] + intervals / counts
    last_due = times[1:] - intervals / counts
    is_hidden = gaps.overlap(first_due - tolerance, first_due + tolerance)
    is_hidden &= gaps.overlap(last_due - tolerance, last_due + tolerance)
    return np.where(is_hidden, counts, 1)


def _estimate_shortest_interval(intervals: Times) -> float:
    return float(np.median(intervals[intervals < 1.3 * intervals.min()]))


def _fit_train_period(
    times: Times,
    cycle_counts: Integers | None,
    time_span: tuple[float, float],
    jitter: float | None = None,
) -> float | None:
    if cycle_counts is None:
        return None
    period = fit_period(times, np.append(0, cycle_counts.cumsum()), jitter)
    # Fewer than five events that cover under half of the sweep are a burst, not a train.
    duration = time_span[1] - time_span[0]
    event_count = 1 + cycle_counts.sum()
    is_burst = period and event_count < 5 and duration > 2 * (event_count + 1) * period
    return None if is_burst else period


def _compute_max_beat_jitter(cycle_length: float) -> float:
    # The latency of a paced beat may vary by 5 ms plus 3% of a cycle, up to 10% or 40 ms.
    return min(5 + 0.03 * cycle_length, 0.1 * cycle_length, 40)


def count_cycles_between_beats(upstrokes: Times, cycle_length: float | None) -> Integers | None:
    """Express each interval as a whole number of cycles, or return None if that is impossible.

    Args:
        upstrokes: At least two beat times.
        cycle_length: The duration of a cycle. By default, the median of the shortest intervals.
    """
    intervals = np.diff(upstrokes)
    if cycle_length is None:
        cycle_length = _estimate_shortest_interval(intervals)
    cycle_counts = np.maximum(1, np.round(intervals / cycle_length)).astype(int)
    period = fit_period(upstrokes, cycle_indices=np.append(0, cycle_counts.cumsum()))
    slope_error = 2 * _compute_max_beat_jitter(cycle_length) / cycle_counts.sum()
    tolerance = CYCLE_LENGTH_RELATIVE_TOLERANCE * cycle_length + slope_error
    return cycle_counts if period and abs(period - cycle_length) < tolerance else None


def _describe_capture_failure(
    upstrokes: Times, stimuli: Times, time_span: tuple[float, float], gaps: Gaps
) -> str | None:
    start_time, end_time = time_span
    stimulus_indices, latencies = match_stimuli(upstrokes, stimuli, start_time)
    shares_stimulus = np.diff(stimulus_indices, prepend=-2) == 0
    is_unmatched = (latencies > MAX_LATENCY_MS) | shares_stimulus
    may_follow_missing_stimulus = gaps.overlap(upstrokes - MAX_LATENCY_MS, upstrokes)
    unstimulated_count = (is_unmatched & ~may_follow_missing_stimulus).sum()
    if unstimulated_count:
        return (
            f"an irregular rhythm, with {unstimulated_count} of {upstrokes.size} beats unstimulated"
        )
    # A stimulus is not counted as missed if the sweep has no samples when its beat is due.
    due_times = stimuli + 1.5 * latencies[~is_unmatched].max(initial=0) + 10
    expects_beat = (stimuli >= start_time) & (due_times < end_time)
    expects_beat &= ~gaps.overlap(stimuli, due_times)
    missed_count = np.setdiff1d(np.flatnonzero(expects_beat), stimulus_indices).size
    if missed_count == 0:
        return None
    block_ratios = np.unique(np.diff(stimulus_indices))
    if block_ratios.size == 1 and block_ratios[0] > 1:
        return _describe_skipped_beats(block_ratios)
    return f"skipped beats, at {missed_count} of {stimuli.size} stimuli"


def _describe_skipped_beats(cycle_counts: Integers) -> str | None:
    if (cycle_counts == 1).all():
        return None
    if (cycle_counts == cycle_counts[0]).all():
        return f"{cycle_counts[0]}:1 block"
    return f"skipped beats, in {(cycle_counts - 1).sum()} of {cycle_counts.sum() + 1} cycles"


def _describe_mismatch(subject: str, period: float, given_cycle_length: float) -> str:
    return f"the {subject} are {period:.4g} ms apart, not the given {given_cycle_length:g} ms"
