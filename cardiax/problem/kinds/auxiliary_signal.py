"""A signal that was recorded together with the voltage or the current, such as a calcium dye's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from jaxtyping import Array, Float

from cardiax.checks import Check
from cardiax.models.model import Model, Values
from cardiax.problem.baselines import build_baseline_priors
from cardiax.problem.binning import get_bin_times
from cardiax.problem.fit_checks import FitStatistics
from cardiax.problem.kinds.voltage_clamp import average_signal
from cardiax.problem.mean_beat_checks import CURVE_DRAW_COUNT
from cardiax.problem.noise import Noise
from cardiax.problem.provenance import Provenance
from cardiax.problem.recording_checks import check_raw_samples, subdivide_samples
from cardiax.problem.signal_resampling import (
    get_cycle_length,
    require_sample_count,
    resample_raw_signal,
)
from cardiax.problem.state_range import build_regression_priors
from cardiax.problem.trial import BASELINE, Observation, PointTimes, Samples, Trial
from cardiax.recordings.sweep import Sweep


@dataclass(frozen=True)
class AuxiliarySignal(Observation, kind="auxiliary_signal"):
    """A state or an output in the unit of its instrument: y(t) = offset + gain * state(t + delay).

    Attributes:
        name: The signal's name in its recording.
        host: The observation of the same sweep's voltage or current. Any `delay` is that one's.
    """

    name: str
    host: Observation

    description: ClassVar[str] = "additional signals"
    is_continuous: ClassVar[bool] = True

    @property
    def default_noise(self) -> str:  # type: ignore[override]
        return self.host.default_noise

    @property
    def delay_parameter(self) -> str | None:  # type: ignore[override]
        return self.host.delay_parameter

    @property
    def signal_name(self) -> str:
        return self.name

    @property
    def quantity(self) -> str:
        return self.name

    def get_host(self) -> Observation:
        return self.host

    def predict(
        self, time: Float[Array, " point"], states: Values, params: Values
    ) -> Float[Array, ""]:
        gain, offset = self.get_calibration(params)
        return offset + gain * states[self.state].mean()

    def get_calibration(self, params: Values) -> tuple[Any, Any]:
        return params["gain"], params["offset"] + params.get(BASELINE, 0.0)

    def get_default_priors(self, model: Model, trials: Sequence[Trial]) -> dict[str, Any]:
        return build_regression_priors(model, self.state, trials) | build_baseline_priors(trials)

    def get_default_sigma_prior(self, observed: Samples) -> Any:
        return self.host.get_default_sigma_prior(observed)

    def get_likelihood_power(self, noise_name: str, samples_per_beat: int) -> float:
        return self.host.get_likelihood_power(noise_name, samples_per_beat)

    def check_features(
        self, model: Model, trials: Sequence[Trial], fit: FitStatistics
    ) -> Iterator[Check]:
        mean_cycles = [
            subdivide_samples(replace(trial, cycle_length=get_cycle_length(trial)))
            for trial in trials
            if trial.provenance.excerpt and trial.provenance.excerpt.beats
        ]
        if mean_cycles:
            curves = fit.predict(CURVE_DRAW_COUNT, mean_cycles)
            yield from check_raw_samples(mean_cycles, curves, fit)

    def get_unit(self, model_units: Values | None, recorded_unit: str | None) -> str:
        return recorded_unit or "a.u."


@dataclass(frozen=True)
class BinnedAuxiliarySignal(AuxiliarySignal, kind="binned_auxiliary_signal"):
    """The mean of such a signal over a bin, in voltage clamp."""

    preprocessing_description: ClassVar[str] = (
        "The signal was averaged in bins that are shortest after each step."
    )

    def get_sample_times(self, trial: Trial) -> PointTimes:
        return get_bin_times(trial)

    def adapt_noise(self, noise: Noise) -> Noise:
        return self.host.adapt_noise(noise)


def build_auxiliary_trials(
    host: Trial, sweep: Sweep, states: Mapping[str, str], samples_per_beat: int
) -> Iterator[Trial]:
    """Build a trial for each observed signal of a sweep, on the time axis of its host.

    Args:
        host: The trial of the sweep's voltage or, in voltage clamp, of its current.
        sweep: The sweep.
        states: The state or output that each signal measures, by the signal's name.
        samples_per_beat: About how many samples to keep of each mean beat.
    """
    for name, state in states.items():
        if (signal := sweep.signals.get(name)) is None:
            continue
        observation = AuxiliarySignal(state, name, host.observation)
        if sweep.clamp == "voltage":
            observation = BinnedAuxiliarySignal(state, name, host.observation)
            signal = signal.select_interval(sweep.time[0], sweep.time[-1])
        trial = replace(
            host,
            name=f"{host.name}, {name}",
            design=replace(host.design, observation=observation, constraints=()),
            time=signal.time,
            observed=signal.values,
            preprocessing_error=None,
            provenance=Provenance(signal.unit),
        )
        require_sample_count(trial, len(signal.time))
        if sweep.clamp == "voltage":
            trial = average_signal(trial, sweep)
        elif sweep.protocol is None:
            trial = resample_raw_signal(trial, host, sweep, samples_per_beat)
        yield trial
