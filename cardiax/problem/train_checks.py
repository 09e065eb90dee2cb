"""Checks that the draws respond to each stimulus of an irregular train as the cell did."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cardiax.checks import MAX_RELATIVE_APD_ERROR, MIN_RHYTHM_PROBABILITY, Check
from cardiax.curves.biomarkers import measure_biomarkers
from cardiax.models.model import Model
from cardiax.problem.averaging_error import TrainError
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.time_axes import BeatTrain, Responses
from cardiax.problem.trial import Trial
from cardiax.recordings.detection.artifacts import compute_max_artifact_width
from cardiax.simulation.protocols import Stimuli

DRAW_COUNT = 64
SAMPLES_PER_STIMULUS = 64
MIN_BEAT_FRACTION = 0.25
"""A response under this fraction of the median APD is graded: it matches a beat or none."""
APD_BIN_COUNT = 4


class Comparison(NamedTuple):
    """The APD75 after each stimulus of a train in ms, which is 0 where it does not capture.

    Attributes:
        name: The trial's name.
        onsets: The time of each stimulus on the trial's time axis.
        recorded, simulated: The APDs of the cell, and of each draw.
    """

    name: str
    onsets: Float[np.ndarray, " stimulus"]
    recorded: Float[np.ndarray, " stimulus"]
    simulated: Float[np.ndarray, "draw stimulus"]

    @property
    def median_apd(self) -> float:
        return float(np.median(self.recorded[self.recorded > 0]))

    def compute_agreement(self) -> Float[np.ndarray, " stimulus"]:
        """Return the fraction of the draws that capture, or do not, as the cell did."""
        is_one_blocked = np.minimum(self.recorded, self.simulated) == 0
        is_one_beat = (
            np.maximum(self.recorded, self.simulated) > MIN_BEAT_FRACTION * self.median_apd
        )
        return 1 - np.mean(is_one_blocked & is_one_beat, axis=0)


def check_trains(model: Model, trials: Sequence[Trial], fit: FitStatistics) -> Iterator[Check]:
    """Check the pattern of capture and the APDs, of the beats that were not fitted too.

    Args:
        model: The fitted model. An imported one is too costly to pace through the omitted beats.
        trials: Trials of the voltage, each with a `BeatTrain`.
        fit: Supplies the predictions.
    """
    fitted = []
    whole = []
    for trial in trials:
        axis = trial.design.time_axis
        assert isinstance(axis, BeatTrain)
        fitted.append(_compare_responses(trial, axis.solved, fit))
        if axis.whole is not None and not model.linearised:
            whole.append(_compare_responses(trial, axis.whole, fit))
    captures = [*map(_check_each_capture, fitted), *map(_check_mean_capture, whole)]
    yield min(captures, key=lambda check: check.value)
    yield max(map(_check_apds, fitted + whole), key=lambda check: check.value)


def _compare_responses(trial: Trial, responses: Responses, fit: FitStatistics) -> Comparison:
    error = trial.preprocessing_error
    assert isinstance(error, TrainError) and isinstance(trial.protocol, Stimuli)
    onsets = np.array(responses.onsets)
    recorded = np.array(responses.apds, dtype=float)
    starts = onsets - np.minimum(4 * error.rise_time + 2, np.diff(onsets, prepend=-np.inf) / 2)
    max_span = 2 * np.nanmax(recorded)
    spans = np.minimum(np.diff(starts, append=np.inf), max_span)
    # This spacing resolves both the upstroke and the repolarization.
    fractions = np.linspace(0, 1, SAMPLES_PER_STIMULUS, endpoint=False) ** 1.5
    times = (starts[:, None] + np.outer(spans, fractions)).ravel()

    design = replace(trial.design, protocol=replace(trial.protocol, times=onsets))
    (voltage,) = fit.predict(DRAW_COUNT, [replace(trial, design=design).resample(times)])
    beats = measure_biomarkers(times, voltage, percent=75, stimuli=starts, height=error.amplitude)
    simulated = np.where(np.isfinite(beats.upstroke), np.fmin(beats.apd, max_span), 0)
    # Beat detection erases a low or narrow response, so a draw's response of that kind is none too.
    level = float(trial.observed.min() + error.amplitude / 2)
    widths = measure_biomarkers(
        times, voltage, threshold=level, stimuli=starts, height=error.amplitude
    ).apd
    max_width = compute_max_artifact_width(recorded[recorded > 0])
    simulated[(recorded == 0) & np.isfinite(beats.apd) & ~(widths > max_width)] = 0
    is_known = np.isfinite(recorded)
    return Comparison(trial.name, onsets[is_known], recorded[is_known], simulated[:, is_known])


def _check_each_capture(comparison: Comparison) -> Check:
    agreement = comparison.compute_agreement()
    index = agreement.argmin()
    draw_response, cell_response = "capture", "did not"
    if comparison.recorded[index]:
        draw_response, cell_response = "do not capture", "did"
    return _build_capture_check(
        float(agreement[index]),
        f"At the stimulus at {comparison.onsets[index]:.0f} ms of {comparison.name}, "
        f"{1 - agreement[index]:.0%} of the draws {draw_response}, and the cell {cell_response}.",
    )


def _check_mean_capture(comparison: Comparison) -> Check:
    # One miss near the threshold of capture is expected where it was not fitted.
    agreement = float(comparison.compute_agreement().mean())
    return _build_capture_check(
        agreement,
        f"Over all of {comparison.name}, the draws capture as the cell did at only "
        f"{agreement:.0%} of the stimuli.",
    )


def _build_capture_check(probability: float, failure: str) -> Check:
    passed = probability >= MIN_RHYTHM_PROBABILITY
    message = f"The draws reproduce the pattern of capture, with probability {probability:.0%}."
    if not passed:
        message = f"{failure} Check the stimulus times, widen the priors, or try another model."
    return Check("capture", probability, MIN_RHYTHM_PROBABILITY, passed, message)


def _check_apds(comparison: Comparison) -> Check:
    """Check beats by their length, so that many regular ones cannot hide the premature ones."""
    is_beat = comparison.recorded > MIN_BEAT_FRACTION * comparison.median_apd
    recorded = comparison.recorded[is_beat]
    errors = np.abs(np.median(comparison.simulated[:, is_beat], axis=0) - recorded)
    edges = np.histogram_bin_edges(recorded, APD_BIN_COUNT)
    bin_indices = edges[1:-1].searchsorted(recorded)
    error, index = max((np.median(errors[bin_indices == i]), i) for i in np.unique(bin_indices))
    relative_error = float(error / comparison.median_apd)
    passed = relative_error <= MAX_RELATIVE_APD_ERROR
    message = f"The APD75s of short and of long beats are within {error:.1f} ms of the recording's."
    if not passed:
        message = (
            f"The fit misses the APD75s of {edges[index]:.0f} to {edges[index + 1]:.0f} ms in "
            f"{comparison.name} by {error:.1f} ms. Widen the priors, or try another model."
        )
    return Check("apd", relative_error, MAX_RELATIVE_APD_ERROR, passed, message)
