"""Checks against the usable samples of the beats that were fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri

from cardiax.checks import (
    COVERAGE_RANGE,
    MAX_RELATIVE_RESIDUAL,
    MAX_STANDARDIZED_RESIDUAL,
    Check,
)
from cardiax.curves.weights import select_evenly
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.time_axes import BeatTrain
from cardiax.problem.trial import Samples, Trial

NOISE_REPLICATE_COUNT = 16
"""Each draw is paired with this many draws of the noise."""
SUBDIVISION_COUNT = 6
"""The interval between two fitted samples is predicted at this many times."""
MAX_TRAIN_SAMPLES = 2048
TRAIN_BIN_SIZE = 4
"""The residuals of so many successive raw samples of a train are averaged."""
LEVEL = 0.95
NEGLIGIBLE_RELATIVE_WIDTH = 0.02
"""An interval narrower than this fraction of the amplitude may hold every sample."""


class Comparison(NamedTuple):
    """The raw samples of one trial, beside the predictions for them.

    Attributes:
        trial: The trial.
        phase: Each sample's time in ms from the upstroke of its beat.
        bin_index: The interval of the predicted curve that it lies in.
        voltage: Its value.
        median: The median prediction.
        lower, upper: The predictive interval, with noise.
        width: Its width, in a train without the part that the known errors set.
    """

    trial: Trial
    phase: Samples
    bin_index: np.ndarray
    voltage: Samples
    median: Samples
    lower: Samples
    upper: Samples
    width: Samples


def subdivide_samples(trial: Trial) -> Trial:
    """Resample a `trial` of mean beats at `SUBDIVISION_COUNT` times the density."""
    beats = trial.design.time_axis.split_repeats(trial.time)
    fractions = np.arange(SUBDIVISION_COUNT) / SUBDIVISION_COUNT
    inner = beats[:, :-1, None] + np.diff(beats)[..., None] * fractions
    return trial.resample(np.hstack([inner.reshape(len(beats), -1), beats[:, -1:]]).ravel())


def select_raw_samples(trial: Trial) -> Trial:
    """Replace the samples of a `trial` of single beats by raw ones, spread over those beats."""
    axis = trial.design.time_axis
    excerpt = trial.provenance.excerpt
    assert isinstance(axis, BeatTrain) and excerpt is not None
    parts = []
    for onset, stop, shift in zip(axis.beat_onsets, axis.beat_stops, axis.shifts, strict=True):
        window = slice(*excerpt.time.searchsorted([onset - shift, stop - shift]))
        parts.append([excerpt.time[window] + shift, excerpt.voltage[window]])
    samples = np.hstack(parts)
    samples = samples[:, np.isfinite(samples[1])]
    time, voltage = samples[:, select_evenly(samples.shape[1], MAX_TRAIN_SAMPLES)]
    return replace(trial.resample(time), observed=voltage)


def check_raw_samples(
    trials: Sequence[Trial], curves: Sequence[Float[np.ndarray, "draw sample"]], fit: FitStatistics
) -> Iterator[Check]:
    """Check the largest residual, and the coverage of the predictive interval.

    Args:
        trials: Results of `subdivide_samples` or of `select_raw_samples`, with their excerpts.
        curves: The predictions for each.
        fit: Supplies the noise. A fit without a noise model is not checked.
    """
    if fit.sample_noise is None:
        return
    comparisons = []
    for trial, draws in zip(trials, curves, strict=True):
        noisy_draws = np.tile(draws, (NOISE_REPLICATE_COUNT, 1))
        noisy_draws += fit.sample_noise(trial, len(noisy_draws))
        interval = np.quantile(noisy_draws, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0)
        compare = _compare_train if isinstance(trial.design.time_axis, BeatTrain) else _compare_mean
        comparisons.append(compare(trial, np.median(draws, axis=0), *interval))
    yield max(map(_check_residuals, comparisons), key=lambda check: check.value / check.threshold)
    yield _check_coverage(comparisons)


def _compare_train(trial: Trial, median: Samples, lower: Samples, upper: Samples) -> Comparison:
    axis = trial.design.time_axis
    assert isinstance(axis, BeatTrain)
    onsets = np.array(axis.beat_onsets)
    phase = trial.time - onsets[onsets[1:].searchsorted(trial.time)]
    bin_index = np.arange(len(phase)) // TRAIN_BIN_SIZE
    known_width = 2 * ndtri((1 + LEVEL) / 2) * trial.preprocessing_sd
    width = np.sqrt(np.maximum((upper - lower) ** 2 - known_width**2, 0))
    return Comparison(trial, phase, bin_index, trial.observed, median, lower, upper, width)


def _compare_mean(trial: Trial, median: Samples, lower: Samples, upper: Samples) -> Comparison:
    excerpt = trial.provenance.excerpt
    assert excerpt is not None and excerpt.beats is not None and trial.cycle_length is not None
    time_axis = trial.design.time_axis
    period = time_axis.get_duration(trial.time)
    grid = trial.time - time_axis.get_origin(trial.protocol)
    upstrokes = excerpt.beats.fitted_upstrokes

    beat_index = np.searchsorted(upstrokes + grid[0], excerpt.time, side="right") - 1
    phase = excerpt.time - upstrokes[beat_index]
    # A beat ends where the foot of a next one might begin.
    last_phase = time_axis.split_repeats(grid)[0, -1]
    is_usable = (beat_index >= 0) & np.isfinite(excerpt.voltage) & (phase <= last_phase)
    time = (phase + beat_index * trial.cycle_length - grid[0])[is_usable] % period + grid[0]
    return Comparison(
        trial,
        phase[is_usable],
        grid.searchsorted(time),
        excerpt.voltage[is_usable],
        *(
            np.interp(time, grid, curve, period=period)
            for curve in (median, lower, upper, upper - lower)
        ),
    )


def _check_residuals(comparison: Comparison) -> Check:
    trial = comparison.trial
    _, bin_index, counts = np.unique(comparison.bin_index, return_inverse=True, return_counts=True)

    def average_bins(values: Samples) -> Samples:
        return np.bincount(bin_index, values) / counts

    amplitude = np.ptp(trial.observed)
    residuals = np.abs(average_bins(comparison.voltage - comparison.median)) / amplitude
    sds = average_bins(comparison.upper - comparison.lower) / (4 * amplitude)
    limits = np.maximum(MAX_STANDARDIZED_RESIDUAL * sds, MAX_RELATIVE_RESIDUAL)
    index = np.argmax(residuals / limits)
    residual = float(residuals[index])
    passed = bool(residual <= limits[index])
    message = "The fit follows each beat between the fitted samples too."
    if not passed:
        message = (
            f"At {average_bins(comparison.phase)[index]:.1f} ms from its upstroke, the fit misses "
            f"{trial.name} by {residual:.0%} of the amplitude, far more than its noise allows. "
            "Raise samples_per_beat, or try another model."
        )
    return Check("residual", residual, float(limits[index]), passed, message)


def _check_coverage(comparisons: Sequence[Comparison]) -> Check:
    is_covered = [(x.lower <= x.voltage) & (x.voltage <= x.upper) for x in comparisons]
    coverage = float(np.concatenate(is_covered).mean())
    relative_width = max(np.median(x.width) / np.ptp(x.median) for x in comparisons)
    minimum, maximum = COVERAGE_RANGE
    message = f"The {LEVEL:.0%} predictive interval holds {coverage:.1%} of the raw samples"
    if not coverage >= minimum:
        index = int(np.argmin([values.mean() for values in is_covered]))
        worst = comparisons[index]
        start, stop = np.quantile(worst.phase[~is_covered[index]], [0.05, 0.95])
        remedy = "Try another model."
        if len(comparisons) > 1:
            message += f", and fewest of {worst.trial.name}"
            remedy = "Leave that recording out, or try another model."
        message += (
            f", so the fit is surer than it should be. {remedy} Most of the samples outside the "
            f"interval lie {start:.0f} to {stop:.0f} ms into the beat."
        )
        return Check("coverage", coverage, minimum, False, message)
    if coverage > maximum and relative_width > NEGLIGIBLE_RELATIVE_WIDTH:
        message += (
            ", so it is too wide: the model misses a short part of the beat by far more than the "
            "rest. Try another model, or noise='student-t'."
        )
        return Check("coverage", coverage, maximum, False, message)
    return Check("coverage", coverage, minimum, True, f"{message}.")
