"""How the mean beat and the period of a spontaneous cell are predicted from a limit cycle."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cardiax.checks import Check
from cardiax.errors import InputError
from cardiax.models.model import Model, Values
from cardiax.problem.averaging_error import AveragingError
from cardiax.problem.experiment import Experiment
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.kinds.scaled_signal import (
    SmoothedSignal,
    build_millivolt_priors,
    get_recorded_rise_time,
)
from cardiax.problem.limit_cycle import get_nominal_state
from cardiax.problem.mean_beat_checks import CURVE_DRAW_COUNT
from cardiax.problem.oscillation import (
    PERIOD,
    PERIOD_CHANGE,
    PERIOD_ERROR,
    SETTLING_BEATS,
    Oscillation,
    OscillationPlan,
)
from cardiax.problem.parameters import select_condition
from cardiax.problem.period_check import PeriodPrediction, check_periods
from cardiax.problem.prediction import predict_samples
from cardiax.problem.recording_checks import check_raw_samples, subdivide_samples
from cardiax.problem.rhythm_checks import check_fitted_apds
from cardiax.problem.solution import SamplePoints, Solution
from cardiax.problem.state_range import GAIN_RELATIVE_SD
from cardiax.problem.time_axes import SteadyBeats, Times
from cardiax.problem.trial import Constraint, PointTimes, Samples, Trial
from cardiax.simulation.protocols import Protocol, Stimuli
from cardiax.simulation.simulate import simulate

KERNEL_OFFSETS = np.array([0, -1, -0.75, -0.5, -0.25, 0.25, 0.5, 0.75, 1])
"""The points of the smoothing kernel in rise times, with the sample's own time first."""
UPSTROKE_TIMING_SD_MS = 0.1
"""Aligned upstrokes differ in time by about this much."""
NOMINAL_SAMPLE_COUNT = 250
DIASTOLE_PHASE = 0.8
VOLTAGE_GAIN_RELATIVE_SD = 0.15
LATENCY_RELATIVE_SD = 0.05
"""The SD of another state's lag behind the voltage, as a fraction of the nominal period."""
CHECKED_SETTLING_BEATS = 40


@dataclass(frozen=True)
class CycleTime(SteadyBeats, kind="cycle_time"):
    """Times that count from an upstroke of the model's unstimulated limit cycle.

    Attributes:
        cycle_length: The recorded period in ms.
        oscillation, period_sd, settling_beats: As in `OscillationPlan.build`.
    """

    oscillation: Oscillation
    period_sd: float
    settling_beats: int = SETTLING_BEATS

    def shift_to_solver_time(self, protocol: Protocol) -> tuple[Protocol, float]:
        return protocol, self.cycle_length

    def get_oscillation_plan(self) -> OscillationPlan:
        return OscillationPlan.build(
            self.oscillation, self.cycle_length, self.period_sd, self.settling_beats
        )

    def get_origin(self, protocol: Protocol) -> float:
        return 0.0


@dataclass(frozen=True)
class CyclePeriod(Constraint, kind="cycle_period"):
    """The limit cycle has the recorded period, and the beat before it has that period too."""

    def compute_residuals(
        self, solution: Solution, points: SamplePoints
    ) -> Float[Array, " residual"]:
        return jnp.hstack([solution.states[name][:, 0] for name in (PERIOD_ERROR, PERIOD_CHANGE)])


@dataclass(frozen=True)
class CycleAveragingError(AveragingError, kind="cycle_averaging_error"):
    """The errors of a mean beat whose upstroke, at time 0, has no trigger and is the cell's own."""

    def get_point_times(self, trial: Trial) -> PointTimes:
        return np.add.outer(trial.time, self.rise_time * KERNEL_OFFSETS)

    def _compute_timing_sd(self, trial: Trial, upstroke_sd: float) -> Samples:
        upstroke_sd = min(UPSTROKE_TIMING_SD_MS / self.rise_time, upstroke_sd)
        return upstroke_sd * np.exp(-((trial.time / self._pulse_effect_duration) ** 2))


@dataclass(frozen=True)
class CycleSignal(SmoothedSignal, kind="cycle_signal"):
    """A scaled state on a limit cycle, under a Gaussian kernel of SD `smoothing` ms.

    `delay` is the time from the model's crossing of its section to the recorded upstroke.
    """

    description: ClassVar[str] = "raw recordings of spontaneous beats"
    preprocessing_description: ClassVar[str] = (
        "The beats of each recording were aligned on their upstrokes, averaged and thinned."
    )

    def predict(
        self, time: Float[Array, " point"], states: Values, params: Values
    ) -> Float[Array, ""]:
        gain, offset = self.get_calibration(params)
        weights = jnp.exp(-(((time - time[0]) / params["smoothing"]) ** 2) / 2)
        return offset + gain * jnp.sum(weights * states[self.state]) / jnp.sum(weights)

    def get_calibration_priors(self, model: Model, trials: Sequence[Trial]) -> dict[str, Any]:
        time, values = _simulate_nominal_cycle(model, self.state, trials[0])
        observed = np.concatenate([trial.observed for trial in trials])
        is_voltage = self.state == model.states[0]
        # Recorded beats point upwards. Their extreme is the one that is farther from the diastole.
        deviations = values - values[int(DIASTOLE_PHASE * len(values))]
        sign = 1 if is_voltage else np.sign(deviations[np.abs(deviations).argmax()])
        gain = np.ptp(observed) / np.ptp(values)
        baseline = (sign * values).min()
        relative_sd = VOLTAGE_GAIN_RELATIVE_SD if is_voltage else GAIN_RELATIVE_SD
        offset_sd = relative_sd * np.hypot(gain * baseline, np.ptp(observed))
        priors: dict[str, Any] = {
            "gain": {"log_normal": [math.log(gain), relative_sd]},
            "offset": {"normal": [observed.min() - gain * baseline, offset_sd]},
            "delay": {"normal": [0.0, max(map(get_recorded_rise_time, trials)) / 2]},
        }
        if sign < 0:
            priors["gain"] = {"normal": [-gain, relative_sd * gain]}
        if is_voltage:
            return priors | build_millivolt_priors(model, trials)
        is_high = sign * values > baseline + np.ptp(values) / 2
        latency = time[np.argmax(is_high & ~np.roll(is_high, 1))]
        latency = (latency + time[-1] / 2) % time[-1] - time[-1] / 2
        return priors | {"delay": {"normal": [latency, LATENCY_RELATIVE_SD * time[-1]]}}

    def check_features(
        self, model: Model, trials: Sequence[Trial], fit: FitStatistics
    ) -> Iterator[Check]:
        long_trials = list(map(_extend_settling, trials))
        draws = fit.sample(CURVE_DRAW_COUNT)
        periods = [_predict_period(model, trial, draws, fit) for trial in long_trials]
        axes = map(_get_axis, trials)
        yield check_periods(
            [
                PeriodPrediction(trial.name, axis.cycle_length, axis.period_sd, predicted)
                for trial, axis, predicted in zip(trials, axes, periods, strict=True)
            ]
        )

        dense_trials = list(map(subdivide_samples, long_trials))
        curves = fit.predict(CURVE_DRAW_COUNT, dense_trials)
        marked_trials = list(map(_mark_upstroke, dense_trials))
        if self.state == model.states[0]:
            yield check_fitted_apds(marked_trials, curves, draws)
        yield from check_raw_samples(marked_trials, curves, fit)


def _get_axis(trial: Trial) -> CycleTime:
    assert isinstance(trial.design.time_axis, CycleTime)
    return trial.design.time_axis


def _mark_upstroke(trial: Trial) -> Trial:
    """Return `trial` as the functions of mean beats read it: with an onset and a cycle length."""
    design = replace(trial.design, protocol=Stimuli([0.0]))
    return replace(trial, design=design, cycle_length=_get_axis(trial).cycle_length)


def _extend_settling(trial: Trial) -> Trial:
    axis = replace(_get_axis(trial), settling_beats=CHECKED_SETTLING_BEATS)
    return replace(trial, design=replace(trial.design, time_axis=axis))


def _predict_period(model: Model, trial: Trial, draws: Values, fit: FitStatistics) -> np.ndarray:
    values = select_condition(draws, trial.condition)
    experiment = Experiment(model, (replace(trial, condition=None),), fit.solver)
    return predict_samples(experiment, values, PERIOD)[:, 0]


def _simulate_nominal_cycle(model: Model, state: str, trial: Trial) -> tuple[Times, Samples]:
    oscillation = _get_axis(trial).oscillation
    time = np.linspace(0, oscillation.period, NOMINAL_SAMPLE_COUNT)
    with jax.enable_x64(True):
        start = get_nominal_state(model) + oscillation.limit_cycle.offset
        initial = dict(zip(model.states, start, strict=True))
        values = np.asarray(simulate(model, trial.protocol, times=time, initial=initial)[state])
    if np.ptp(values) == 0:
        raise InputError(
            f"observe={state!r} is constant on the limit cycle of {model.name}, so it cannot be "
            "scaled to a raw recording. Observe another state."
        )
    return time, values
