"""How an electrode or a dye reports a state: scaled, shifted, delayed and smoothed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Float

from cardiax.checks import Check
from cardiax.curves.apd import ApdLevel
from cardiax.errors import InputError
from cardiax.models.model import Model, Values, require_initial_voltage_in_span
from cardiax.models.pulse_scale import PULSE_DURATION, PULSE_SCALE
from cardiax.problem.averaging_error import AveragingError, UnknownTrigger
from cardiax.problem.baselines import build_baseline_priors
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.kinds.prepared import Signal
from cardiax.problem.mean_beat_checks import check_mean_beats
from cardiax.problem.noise import build_wide_sigma_prior
from cardiax.problem.pacing import measure_mean_apds
from cardiax.problem.state_range import build_calibration_priors
from cardiax.problem.time_axes import BeatTrain, SteadyBeats
from cardiax.problem.trial import BASELINE, PointTimes, Samples, Trial
from cardiax.problem.upstroke import read_sample
from cardiax.simulation.protocols import PulseProtocol
from cardiax.simulation.solver import Solver

INFORMATIVE_SAMPLES_PER_BEAT = 36
"""A raw beat counts as at most this many samples. What a model misses of a real beat is smooth, so
closer samples would only repeat it, and no noise model with an inferred scale detects that."""
JUNCTION_POTENTIAL_SD_MV = 10.0
"""The SD of the offset between a calibrated recording and a model of ionic currents."""
MAX_AMPLITUDE_RATIO = 2.5
"""Recordings whose amplitudes differ by more cannot share a gain."""
UPSTROKE_STEP_MS = 1 / 32
"""A cell that makes a recorded upstroke by itself has time constants of about 0.1 ms."""
PULSE_SCALE_RANGE = (2 / 3, 3 / 2)
"""Without an upper bound, a model that misses a real upstroke would have the pulse make it."""
TRAIN_PULSE_SCALE_RANGE = (1 / 2, 3)
"""Premature and blocked stimuli depend on the strength of the pulse, and so determine it."""
PULSE_DURATION_RANGE_MS = (0.5, 3.0)
"""A longer pulse would move the upstroke out of the window in which the solver takes fine steps."""
SMOOTHING_RANGE = (0.02, 0.5)
"""In rise times. Smoothing a step by 0.37 of them would explain the whole rise."""


@dataclass(frozen=True)
class ScaledSignal(Signal, UnknownTrigger, kind="scaled_signal"):
    """A state in the recording's unit: y(t) = offset + gain * state(t + delay)."""

    description: ClassVar[str] = "raw recordings"
    preprocessing_description: ClassVar[str] = (
        "The beats of each steady recording were averaged and thinned, the odd and the even ones "
        "separately where they alternate. Those of any other rhythm were thinned one by one."
    )
    default_noise: ClassVar[str] = "discrepancy"
    delay_parameter: ClassVar[str] = "delay"

    def predict(self, time: Float[Array, " 1"], states: Values, params: Values) -> Float[Array, ""]:
        gain, offset = self.get_calibration(params)
        return offset + gain * states[self.state][0]

    def get_calibration(self, params: Values) -> tuple[Any, Any]:
        return params["gain"], params["offset"] + params.get(BASELINE, 0.0)

    def get_default_priors(self, model: Model, trials: Sequence[Trial]) -> dict[str, Any]:
        _require_similar_amplitudes(trials)
        return self.get_calibration_priors(model, trials)

    def get_calibration_priors(self, model: Model, trials: Sequence[Trial]) -> dict[str, Any]:
        """Return the priors of `gain`, `offset` and `delay` that map `model` on to `trials`."""
        if self.state != model.states[0]:
            return build_calibration_priors(model, self.state, trials)
        require_initial_voltage_in_span(model, "To fit raw recordings")
        priors = build_millivolt_priors(model, trials)
        if not priors:
            observed = np.concatenate([trial.observed for trial in trials])
            rest, peak = np.quantile(observed, [0.05, 0.95])
            gain = (peak - rest) / (model.span[1] - model.span[0])
            priors = {
                "gain": {"log_normal": [math.log(gain), 0.15]},
                "offset": {"normal": [rest - gain * model.span[0], 0.1 * (peak - rest)]},
            }
        return priors | {"delay": {"uniform": [0, _get_max_delay(model, trials)]}}

    def get_default_sigma_prior(self, observed: Samples) -> Any:
        return build_wide_sigma_prior(observed)

    def get_likelihood_power(self, noise_name: str, samples_per_beat: int) -> float:
        if noise_name not in ("discrepancy", "correlated"):
            return 1.0
        return min(INFORMATIVE_SAMPLES_PER_BEAT / samples_per_beat, 1.0)

    def check_features(
        self, model: Model, trials: Sequence[Trial], fit: FitStatistics
    ) -> Iterator[Check]:
        yield from check_mean_beats(model, trials, fit)

    @property
    def signal_name(self) -> str:
        return "raw"

    @property
    def quantity(self) -> str:
        return "Voltage"

    def get_unit(self, model_units: Values | None, recorded_unit: str | None) -> str:
        return recorded_unit or "a.u."

    def measure_apds(self, trial: Trial, level: ApdLevel, params: Values) -> np.ndarray:
        if _is_train(trial):
            return np.empty(0)
        if trial.baseline_parameter and trial.baseline_parameter in params:
            params = {**params, BASELINE: params[trial.baseline_parameter]}
        excerpt = trial.provenance.excerpt
        if excerpt is None:
            return super().measure_apds(trial, level, params)
        return measure_mean_apds(excerpt, self.calibrate_level(level, params))


@dataclass(frozen=True)
class SmoothedSignal(ScaledSignal, kind="smoothed_signal"):
    """A scaled state, aligned on its upstroke, which a kernel of SD `smoothing` ms smooths.

    A dye, a filter or an electrode in tissue averages over time, or over cells that fire at
    different times. Elsewhere in a beat the state is too smooth for that to matter.
    """

    def adapt_solver(self, solver: Solver) -> Solver:
        return replace(solver, upstroke_step=UPSTROKE_STEP_MS)

    def get_sample_times(self, trial: Trial) -> PointTimes:
        assert isinstance(trial.preprocessing_error, AveragingError)
        return trial.preprocessing_error.get_point_times(trial)

    def predict(
        self, time: Float[Array, " point"], states: Values, params: Values
    ) -> Float[Array, ""]:
        gain, offset = self.get_calibration(params)
        return offset + gain * read_sample(time, states[self.state], params["smoothing"])

    def get_default_priors(self, model: Model, trials: Sequence[Trial]) -> dict[str, Any]:
        rise_time = min(map(get_recorded_rise_time, trials))
        smoothing_prior = {"log_uniform": [fraction * rise_time for fraction in SMOOTHING_RANGE]}
        priors = super().get_default_priors(model, trials)
        if model.trigger_stimulus is not None and any(map(_is_train, trials)):
            priors[PULSE_SCALE] = {"log_uniform": list(TRAIN_PULSE_SCALE_RANGE)}
            priors |= _build_pulse_duration_prior(trials)
        return priors | {"smoothing": smoothing_prior} | build_baseline_priors(trials)


@dataclass(frozen=True)
class TriggeredSignal(SmoothedSignal, kind="triggered_signal"):
    """A smoothed state of a cell whose stimulus has an unknown strength, `pulse_scale`.

    A weaker pulse delays the upstroke, during which gates close. That shortens a beat most at a
    fast rate, so a fixed pulse would bias the time constants of recovery.
    """

    upstroke_relative_sd: ClassVar[float] = 0.05
    min_relative_sd: ClassVar[float] = 0.0002

    def get_default_priors(self, model: Model, trials: Sequence[Trial]) -> dict[str, Any]:
        priors = super().get_default_priors(model, trials)
        priors.setdefault(PULSE_SCALE, {"log_uniform": list(PULSE_SCALE_RANGE)})
        if any(map(_is_alternating, trials)):
            priors |= _build_pulse_duration_prior(trials)
        return priors


def build_millivolt_priors(model: Model, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return `gain` and `offset` if `trials` and an imported `model` are in mV, or else nothing."""
    if model.source and trials[0].provenance.unit == model.units.get(model.states[0]) == "mV":
        return {"gain": 1.0, "offset": {"normal": [0.0, JUNCTION_POTENTIAL_SD_MV]}}
    return {}


def _build_pulse_duration_prior(trials: Sequence[Trial]) -> dict[str, Any]:
    """Return the prior of `pulse_duration`, or none if a recorded current gave the duration.

    The duration shapes a barely captured beat, so a wrong one would bias the threshold.
    """
    for trial in trials:
        assert isinstance(trial.protocol, PulseProtocol)
        if trial.protocol.pulse.duration is not None:
            return {}
    return {PULSE_DURATION: {"log_uniform": list(PULSE_DURATION_RANGE_MS)}}


def _is_alternating(trial: Trial) -> bool:
    time_axis = trial.design.time_axis
    return isinstance(time_axis, SteadyBeats) and time_axis.beat_count > 1


def _is_train(trial: Trial) -> bool:
    return isinstance(trial.design.time_axis, BeatTrain)


def get_recorded_rise_time(trial: Trial) -> float:
    assert isinstance(trial.preprocessing_error, AveragingError)
    return trial.preprocessing_error.rise_time


def _get_max_delay(model: Model, trials: Sequence[Trial]) -> float:
    protocol = trials[0].protocol
    assert isinstance(protocol, PulseProtocol)
    pulse_duration = protocol.pulse.duration or model.stimulus_duration
    return 5 * pulse_duration + max(map(get_recorded_rise_time, trials))


def _require_similar_amplitudes(trials: Sequence[Trial]) -> None:
    amplitudes = np.array([np.ptp(trial.observed) for trial in trials])
    if amplitudes.max() > MAX_AMPLITUDE_RATIO * amplitudes.min():
        highest = trials[int(amplitudes.argmax())]
        lowest = trials[int(amplitudes.argmin())]
        raise InputError(
            f"The beats of {highest.name} are {amplitudes.max() / amplitudes.min():.3g} times as "
            f"high as those of {lowest.name}, so they cannot share a gain. Give them in one unit, "
            "or fit them separately."
        )
