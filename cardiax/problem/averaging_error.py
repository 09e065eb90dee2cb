"""The errors of the samples of raw beats that are known before a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from cardiax.problem.trial import PointTimes, PreprocessingError, Samples, Trial
from cardiax.problem.upstroke import build_neighbor_times, build_point_times
from cardiax.simulation.protocols import PulseProtocol

PULSE_EFFECT_DURATION_MS = 1.0
"""The error of the upstroke fades over the recorded rise time plus this long."""
SMOOTHING_WINDOW_FACTOR = 2
"""A train is smoothed within this multiple of that time from an upstroke or a stimulus."""
STORED_RELATIVE_SD = 0.01
MAX_RELATIVE_SD = 0.25
APD_RELATIVE_SD = 0.005
"""A single beat may repolarize earlier or later than the model's by this fraction of its APD."""
FALL_FRACTION = 0.4
"""Of the amplitude, from APD50 to APD90. A plateau falls by about as much."""


class UnknownTrigger:
    """An observation of beats whose triggering current is unknown, which limits its accuracy."""

    upstroke_relative_sd: ClassVar[float] = 0.1
    """The model's upstroke may differ from the recorded one by this fraction of the amplitude."""
    min_relative_sd: ClassVar[float] = 0.001
    """The same for the rest of the beat, which is aligned on that upstroke."""


@dataclass(frozen=True)
class AveragingError(
    PreprocessingError,
    kind="averaging_error",
    schema={name: name for name in ("amplitude", "rise_time", "scatter", "standard_errors")},
):
    """The noise that is left in a mean beat, and the effect of an unknown trigger on its upstroke.

    Attributes:
        amplitude, rise_time: Those of the recorded beats.
        scatter: The SD of the raw samples about their mean beat.
        standard_errors: The noise of each mean sample. None stands for raw samples.
    """

    amplitude: float
    rise_time: float
    scatter: float
    standard_errors: tuple[float, ...] | None

    def get_point_times(self, trial: Trial) -> PointTimes:
        """Return the times from which `read_sample` computes each sample of `trial`."""
        return build_point_times(trial.time, _find_nearest_onsets(trial), self.rise_time)

    def compute_sd(self, trial: Trial) -> Samples:
        observation = trial.observation
        assert isinstance(observation, UnknownTrigger)
        timing_sd = self._compute_timing_sd(trial, observation.upstroke_relative_sd)
        relative_sd = np.hypot(timing_sd, observation.min_relative_sd)
        return np.hypot(self.amplitude * relative_sd, self.standard_errors or self.scatter)

    @property
    def is_scatter(self) -> bool:
        return self.standard_errors is None

    def resample(self) -> AveragingError:
        return replace(self, standard_errors=None)

    def _compute_timing_sd(self, trial: Trial, upstroke_sd: float) -> Samples:
        phase = (trial.time - _find_nearest_onsets(trial)) / self._pulse_effect_duration
        return upstroke_sd * np.exp(-(phase**2))

    @property
    def _pulse_effect_duration(self) -> float:
        return self.rise_time + PULSE_EFFECT_DURATION_MS


@dataclass(frozen=True)
class TriggeredAveragingError(AveragingError, kind="triggered_averaging_error"):
    """The `AveragingError` of a `TriggeredSignal`, in stored posteriors."""


@dataclass(frozen=True)
class TrainError(
    AveragingError,
    kind="train_error",
    schema={name: name for name in ("upstrokes", "ends", "fall_duration")},
):
    """The same errors for single beats, which their stimuli align, and the scatter of their APDs.

    Attributes:
        upstrokes, ends: The time of each fitted beat's upstroke, and of its repolarization.
        fall_duration: The median time from APD50 to APD90.
    """

    upstrokes: tuple[float, ...]
    ends: tuple[float, ...]
    fall_duration: float

    def get_point_times(self, trial: Trial) -> PointTimes:
        # Elsewhere the neighbors coincide with the sample, which saves two solver segments.
        max_distance = SMOOTHING_WINDOW_FACTOR * self._pulse_effect_duration
        is_smoothed = self._measure_upstroke_distance(trial) < max_distance
        neighbors = build_neighbor_times(trial.time, self.rise_time)
        return np.where(is_smoothed[:, None], neighbors, trial.time[:, None])

    def _measure_upstroke_distance(self, trial: Trial) -> Samples:
        """Return the time between each sample and the nearest stimulus or upstroke."""
        return np.minimum(
            np.abs(trial.time - _find_nearest_onsets(trial)),
            np.abs(trial.time - _find_nearest(self.upstrokes, trial.time)),
        )

    def _compute_timing_sd(self, trial: Trial, upstroke_sd: float) -> Samples:
        # Every upstroke repeats the error of the pulse's shape, so together they count as one.
        upstroke_sd = min(upstroke_sd * len(self.upstrokes) ** 0.5, MAX_RELATIVE_SD)
        distance = self._measure_upstroke_distance(trial)
        pulse_sd = upstroke_sd * np.exp(-distance / self._pulse_effect_duration)
        return np.minimum(np.hypot(pulse_sd, self._compute_apd_sd(trial)), MAX_RELATIVE_SD)

    def _compute_apd_sd(self, trial: Trial) -> Samples:
        """Multiply the error of each beat's APD by the relative slope of its voltage."""
        upstrokes = np.array(self.upstrokes)
        indices = upstrokes[1:].searchsorted(trial.time)
        apds = np.maximum(self.ends - upstrokes, self.rise_time)
        typical_apd = np.median(apds)
        # A short beat lies on the steep part of restitution, which amplifies any error of timing.
        apd_sd = APD_RELATIVE_SD * typical_apd * np.maximum(typical_apd / apds[indices], 1)
        elapsed = trial.time - upstrokes[indices]
        is_plateau = (elapsed > 0) & (elapsed < apds[indices])
        fall_phase = (elapsed - apds[indices]) / self.fall_duration
        fall_slope = FALL_FRACTION / self.fall_duration * np.exp(-(fall_phase**2) / 2)
        return apd_sd * (np.where(is_plateau, FALL_FRACTION / apds[indices], 0) + fall_slope)


def _find_nearest_onsets(trial: Trial) -> Samples:
    assert isinstance(trial.protocol, PulseProtocol)
    return _find_nearest(trial.protocol.onsets, trial.time)


def _find_nearest(events: Sequence[float] | np.ndarray, time: Samples) -> Samples:
    """Return the one of the ascending `events` that is nearest to each of `time`."""
    events = np.asarray(events)
    return events[((events[:-1] + events[1:]) / 2).searchsorted(time)]


@dataclass(frozen=True)
class MeanBeatError(
    PreprocessingError,
    kind="mean_beat_error",
    schema={"upstroke_duration": "upstroke_duration", "upstroke_sd": "upstroke_sd"},
):
    """The error of averaging beats, and of interpolating their upstrokes, in stored posteriors.

    Attributes:
        upstroke_duration: For how many ms after each stimulus `upstroke_sd` applies.
        upstroke_sd: The SD of the interpolation error.
    """

    upstroke_duration: float
    upstroke_sd: float

    def compute_sd(self, trial: Trial) -> Samples:
        assert isinstance(trial.protocol, PulseProtocol)
        elapsed = np.subtract.outer(trial.time, trial.protocol.onsets)
        is_upstroke = ((elapsed > -1e-6) & (elapsed < self.upstroke_duration + 1e-6)).any(axis=1)
        averaging_sd = STORED_RELATIVE_SD * np.ptp(trial.observed)
        return np.hypot(np.where(is_upstroke, self.upstroke_sd, 0.0), averaging_sd)
