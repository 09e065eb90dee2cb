"""Trials with one pulse in each interspike interval: validation, exclusion and drift."""

import math

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike

from cardiax._validation import require_positive, to_finite_array
from cardiax.errors import InputError
from cardiax.prc.pulse_likelihood import Pulses
from cardiax.prc.trials import MAX_INTERVAL_RATIO, MIN_INTERVAL_RATIO, PerTrial, select_trials

MIN_PHASE_RANGE = 0.25  # The fraction of a cycle that the pulses must span.


def extract_pulses(
    onsets: ArrayLike,
    intervals: ArrayLike,
    unperturbed: ArrayLike,
    amplitude: ArrayLike,
    duration: float,
    shape: ArrayLike,
    harmonic_count: int,
    unit: str,
) -> Pulses:
    """Validate the arguments of `from_pulses`, and exclude the trials that cannot be used.

    Args:
        onsets, intervals, unperturbed, amplitude, duration, shape: As for `from_pulses`.
        harmonic_count: The number of harmonics.
        unit: The unit of the curve.
    """
    require_positive(duration=duration)
    onsets = to_finite_array("onsets", onsets)
    intervals = np.asarray(intervals, dtype=float)
    amplitude = to_finite_array("amplitude", amplitude)
    shape = to_finite_array("shape", shape).ravel()
    unperturbed = to_finite_array("unperturbed", unperturbed)
    _validate_pulses(onsets, intervals, amplitude, shape)
    baselines = _compute_baseline_intervals(unperturbed, intervals)
    is_too_long = intervals > MAX_INTERVAL_RATIO * baselines
    is_included, excluded = select_trials(
        {
            "no next spike": np.isnan(intervals),
            "spike before the pulse": intervals <= onsets,
            "missed spike or pause": is_too_long & (intervals > onsets),
        }
    )
    periods = _estimate_periods(baselines, intervals[is_included], np.flatnonzero(is_included))
    period = float(periods.mean())
    pulses = Pulses(
        onsets=onsets[is_included],
        intervals=intervals[is_included],
        amplitude=np.broadcast_to(amplitude, is_included.shape)[is_included],
        duration=duration,
        shape=shape,
        relative_periods=periods / period,
        baseline_period=period,
        baseline_count=unperturbed.size if unperturbed.ndim else math.inf,
        harmonic_count=harmonic_count,
        unit=unit,
        excluded=excluded,
    )
    phase = pulses.compute_phase(period)
    if np.ptp(np.minimum(phase, 1)) < MIN_PHASE_RANGE:
        raise InputError(
            f"onsets puts all pulses at phases from {phase.min():.2f} to {phase.max():.2f}. "
            "Spread them over the cycle, and give onsets in ms after the spike."
        )
    return pulses


def _validate_pulses(
    onsets: np.ndarray, intervals: np.ndarray, amplitude: np.ndarray, shape: np.ndarray
) -> None:
    if (
        onsets.ndim != 1
        or intervals.shape != onsets.shape
        or amplitude.shape not in ((), onsets.shape)
    ):
        raise InputError(
            "onsets and intervals must be vectors with one value for each trial, and amplitude a "
            f"scalar or such a vector. Their shapes are {onsets.shape}, {intervals.shape} and "
            f"{amplitude.shape}."
        )
    remedy = "Give it in ms after the spike that precedes the pulse."
    if (onsets < 0).any():
        raise InputError(f"onsets cannot be negative, but includes {onsets.min():g}. {remedy}")
    if (intervals <= 0).any():
        raise InputError(
            f"intervals must be positive, but includes {np.nanmin(intervals):g}. {remedy}"
        )
    if not shape.size:
        raise InputError("shape is empty. Give at least one value, or omit it for a square pulse.")


def _compute_baseline_intervals(unperturbed: np.ndarray, intervals: PerTrial) -> PerTrial:
    """Return each trial's mean unperturbed interval, or the overall mean if not given by trial.

    Args:
        unperturbed, intervals: As for `from_pulses`.
    """
    if not unperturbed.size:
        raise InputError("unperturbed is empty. Give the period, or intervals without a pulse.")
    if unperturbed.min() <= 0:
        raise InputError(
            f"unperturbed must be positive, but includes {unperturbed.min():g}. "
            "Give intervals in ms, from spike to spike."
        )
    finite_intervals = intervals[np.isfinite(intervals)]
    if finite_intervals.size:
        median_interval = np.median(finite_intervals)
        if not MIN_INTERVAL_RATIO < median_interval / unperturbed.mean() < MAX_INTERVAL_RATIO:
            raise InputError(
                f"The median of intervals is {median_interval:.3g} and the mean of unperturbed is "
                f"{unperturbed.mean():.3g}. Give both in ms, from spike to spike."
            )
    if unperturbed.shape[:1] == intervals.shape:
        return unperturbed.reshape(len(intervals), -1).mean(axis=1)
    return np.full(len(intervals), unperturbed.mean())


def _estimate_periods(
    baselines: PerTrial, intervals: PerTrial, trial_indices: Int[np.ndarray, " included"]
) -> PerTrial:
    """Estimate the period during each included trial by a moving average of the baselines.

    A single baseline interval is as noisy as the response, and the overall mean ignores drift.
    The window width is the one that best predicts the perturbed intervals.

    Args:
        baselines: The unperturbed interval of every trial.
        intervals: The perturbed interval of each included trial.
        trial_indices: The index in `baselines` of each included trial.
    """
    trial_count = len(baselines)
    cumulative_sums = np.append(0, np.cumsum(baselines - baselines.mean()))

    def compute_moving_average(half_width: int) -> PerTrial:
        starts = np.maximum(trial_indices - half_width, 0)
        stops = np.minimum(trial_indices + half_width + 1, trial_count)
        window_sums = cumulative_sums[stops] - cumulative_sums[starts]
        return baselines.mean() + window_sums / (stops - starts)

    half_widths = (2**exponent - 1 for exponent in range(trial_count.bit_length() + 1))
    candidates = map(compute_moving_average, half_widths)
    return min(candidates, key=lambda periods: np.var(intervals / periods))
