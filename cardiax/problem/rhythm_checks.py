"""Checks that the draws hold each recorded rhythm, in a longer and finer solve than the fit's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from cardiax.checks import (
    MAX_ALTERNANS_ERROR_MS,
    MAX_RELATIVE_APD_ERROR,
    MIN_RHYTHM_PROBABILITY,
    Check,
)
from cardiax.curves.apd import ApdLevel
from cardiax.curves.biomarkers import measure_apd
from cardiax.models.model import Model, Values
from cardiax.models.pulse_scale import select_paced_model
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.parameters import select_condition
from cardiax.problem.trial import Trial
from cardiax.simulation.protocols import Stimuli
from cardiax.simulation.simulate import simulate
from cardiax.simulation.solver import Solver

DRAW_COUNT = 64
MAX_BEATS = 200
MAX_PACING_TIME_MS = 240_000.0
"""The trials share this much pacing, so slow or many rhythms get fewer beats."""
SAMPLES_PER_BEAT = 1024
REFINEMENT_FACTOR = 2
ALTERNANS_PERCENT = 75
CHECKED_PERCENTS = (50, 90)
MIN_APD_TOLERANCE_MS = 1.0
"""No APD is measured more closely than this."""


class Rhythm(NamedTuple):
    """Two successive APDs of one trial in ms, the shorter first, by percent of repolarization.

    Attributes:
        name: The trial's name.
        beat_count: How many beats were simulated.
        recorded: The mean APDs of the recording's odd and even beats.
        simulated: Those of each draw after that many beats, which are NaN at block.
    """

    name: str
    beat_count: int
    recorded: dict[int, Float[np.ndarray, " 2"]]
    simulated: dict[int, Float[np.ndarray, "draw 2"]]


def check_rhythms(model: Model, trials: Sequence[Trial], fit: FitStatistics) -> Iterator[Check]:
    """Check the capture, the alternans and the APDs of steadily paced trials.

    Args:
        model: The fitted model.
        trials: Trials of the voltage, each with a train of `Stimuli`.
        fit: Supplies the draws and the fit's numerics.
    """
    draws = fit.sample(DRAW_COUNT)
    solver = replace(fit.solver, refine=REFINEMENT_FACTOR * fit.solver.refine)
    duration = MAX_PACING_TIME_MS / len(trials)
    rhythms = [_measure_rhythm(model, solver, trial, draws, duration) for trial in trials]
    capture = _check_capture(rhythms)
    yield capture
    if capture.passed:
        yield _check_alternans(rhythms)
        yield _check_apds(rhythms)


def check_fitted_apds(
    trials: Sequence[Trial], curves: Sequence[Float[np.ndarray, "draw sample"]], draws: Values
) -> Check:
    """Check the APDs of the beats that were fitted, where pacing for longer is not possible.

    Args:
        trials: Densely sampled steady beats.
        curves: The predictions for each.
        draws: The parameters of those predictions.
    """
    rhythms = []
    for trial, voltage in zip(trials, curves, strict=True):
        assert isinstance(trial.protocol, Stimuli) and trial.cycle_length is not None
        time_axis = trial.design.time_axis
        period = time_axis.get_duration(trial.time)
        times = np.add.outer(period * np.arange(4), trial.time).ravel()
        starts = trial.time[0] + period + trial.cycle_length * np.arange(3)
        beat_count = len(trial.protocol.onsets)
        rhythms.append(_build_rhythm(trial, beat_count, draws, times, np.tile(voltage, 4), starts))
    return _check_apds(rhythms)


def _measure_rhythm(
    model: Model, solver: Solver, trial: Trial, draws: Values, duration: float
) -> Rhythm:
    """Continue the trial's train for about `duration` ms in all, and measure two beats."""
    train = trial.protocol
    cycle_length = trial.cycle_length
    assert isinstance(train, Stimuli) and cycle_length is not None
    added_count = max(min(MAX_BEATS, int(duration / cycle_length)) - len(train.onsets), 0)
    added_onsets = train.onsets[-1] + cycle_length * np.arange(1, added_count + 1)
    onsets = np.append(train.onsets, added_onsets)
    # Quadratic spacing resolves the upstroke at any cycle length.
    offsets = cycle_length * np.linspace(0, 1, SAMPLES_PER_BEAT, endpoint=False) ** 2
    times = np.add.outer(onsets[-3:], offsets).ravel()

    values = select_condition(draws, trial.condition)
    model, params = select_paced_model(model, values)
    with jax.enable_x64(True):
        trace = simulate(model, replace(train, times=onsets), params, times, solver=solver)
        voltage = np.asarray(trace.voltage)
    return _build_rhythm(trial, len(onsets), draws, times, voltage, onsets[-3:])


def _build_rhythm(
    trial: Trial,
    beat_count: int,
    draws: Values,
    times: np.ndarray,
    voltage: np.ndarray,
    stimuli: np.ndarray,
) -> Rhythm:
    """Measure the first two beats of `stimuli`. A third gives the second an end."""
    values = select_condition(draws, trial.condition)
    rhythm = Rhythm(trial.name, beat_count, {}, {})
    for percent in (ALTERNANS_PERCENT, *CHECKED_PERCENTS):
        recorded = trial.observation.measure_apds(trial, ApdLevel(percent), values)
        if recorded.size:
            if len(trial.design.time_axis.split_repeats(trial.time)) == 1:
                # Without alternans, the odd and the even beats differ only by their scatter.
                recorded = recorded.mean(keepdims=True)
            simulated = measure_apd(times, voltage, percent=percent, stimuli=stimuli)
            rhythm.recorded[percent] = np.sort(np.resize(recorded, 2))
            rhythm.simulated[percent] = np.sort(simulated[:, :2])
    return rhythm


def _check_capture(rhythms: Sequence[Rhythm]) -> Check:
    apds = [rhythm.simulated[ALTERNANS_PERCENT] for rhythm in rhythms]
    probabilities = [np.isfinite(values).all(axis=1).mean() for values in apds]
    index = int(np.argmin(probabilities))
    probability = float(probabilities[index])
    passed = probability >= MIN_RHYTHM_PROBABILITY
    message = f"In each rhythm, {probability:.0%} or more of the draws respond to every stimulus."
    if not passed:
        message = (
            f"After {rhythms[index].beat_count} beats at the rate of {rhythms[index].name}, "
            f"{1 - probability:.0%} of the draws skip beats, and the recording does not. Leave "
            "that rate out, or try another model."
        )
    return Check("capture", probability, MIN_RHYTHM_PROBABILITY, passed, message)


def _check_alternans(rhythms: Sequence[Rhythm]) -> Check:
    probabilities = []
    for rhythm in rhythms:
        recorded = rhythm.recorded[ALTERNANS_PERCENT]
        errors = np.abs(np.ptp(rhythm.simulated[ALTERNANS_PERCENT], axis=1) - np.ptp(recorded))
        tolerance = max(MAX_ALTERNANS_ERROR_MS, MAX_RELATIVE_APD_ERROR * recorded.mean())
        probabilities.append(1 - np.mean(errors > tolerance))
    index = int(np.argmin(probabilities))
    probability = float(probabilities[index])
    passed = probability >= MIN_RHYTHM_PROBABILITY
    message = f"In each rhythm, {probability:.0%} or more of the draws keep the recorded alternans."
    if not passed:
        rhythm = rhythms[index]
        alternans = np.ptp(rhythm.simulated[ALTERNANS_PERCENT], axis=1)
        low, high = np.nanquantile(alternans, [0.05, 0.95])
        message = (
            f"The fit does not hold the rhythm of {rhythm.name}, whose successive APD75s differ by "
            f"{np.ptp(rhythm.recorded[ALTERNANS_PERCENT]):.1f} ms. After {rhythm.beat_count} beats "
            f"those of the draws differ by {low:.1f} to {high:.1f} ms. Leave that rate out, or try "
            "another model."
        )
    return Check("alternans", probability, MIN_RHYTHM_PROBABILITY, passed, message)


def _check_apds(rhythms: Sequence[Rhythm]) -> Check:
    checks = [
        _check_apd(rhythm.name, percent, recorded, simulated)
        for rhythm in rhythms
        for percent in CHECKED_PERCENTS
        if percent in rhythm.recorded
        for recorded, simulated in zip(
            rhythm.recorded[percent], rhythm.simulated[percent].T, strict=True
        )
    ]
    return max(checks, key=lambda check: (not check.passed, check.value))


def _check_apd(name: str, percent: int, recorded: float, simulated: np.ndarray) -> Check:
    # A beat that does not repolarize so far is longer than any other.
    median = np.median(np.nan_to_num(simulated, nan=np.inf))
    error = float(abs(median / recorded - 1))
    threshold = max(MAX_RELATIVE_APD_ERROR, float(MIN_APD_TOLERANCE_MS / recorded))
    message = f"Each median APD50 and APD90 is within {error:.1%} of the recording's."
    if error > threshold:
        message = (
            f"The fit misses the APD{percent} of {name}: {median:.1f} ms, where {recorded:.1f} ms "
            "was recorded. Widen the priors, leave that recording out, or try another model."
        )
    return Check("apd", error, threshold, error <= threshold, message)
