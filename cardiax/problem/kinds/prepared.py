"""Prepared sweeps: samples of one state under a known protocol, fitted as they are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from jaxtyping import Array, Float

from cardiax.checks import Check
from cardiax.curves.apd import ApdLevel
from cardiax.curves.biomarkers import measure_apd
from cardiax.models.model import Model, Values
from cardiax.problem.fit_checks import FitStatistics, check_spike_mismatches, find_spike_mismatch
from cardiax.problem.state_range import measure_response
from cardiax.problem.trial import Design, Observation, Samples, Trial
from cardiax.recordings.sweep import Sweep
from cardiax.simulation.protocols import Clamp, PulseProtocol

SPIKE_CHECK_DRAWS = 31


@dataclass(frozen=True)
class Signal(Observation, kind="signal"):
    """One state at each sample time, in the model's unit."""

    description: ClassVar[str] = "prepared tables"
    is_continuous: ClassVar[bool] = True

    def predict(self, time: Float[Array, " 1"], states: Values, params: Values) -> Float[Array, ""]:
        return states[self.state][0]

    def get_scale(self, model: Model) -> float:
        if self.state != model.states[0]:
            return measure_response(model, self.state).amplitude
        return model.span[1] - model.span[0]

    def check_features(
        self, model: Model, trials: Sequence[Trial], fit: FitStatistics
    ) -> Iterator[Check]:
        is_clamped = all(isinstance(trial.protocol, Clamp) for trial in trials)
        if not is_clamped or model.units.get(self.state) != "mV":
            return
        trials = list(map(self.restore_samples, trials))
        predictions = fit.predict(SPIKE_CHECK_DRAWS, trials)
        mismatches = (
            find_spike_mismatch(trial.name, trial.time, trial.observed, predicted)
            for trial, predicted in zip(trials, predictions, strict=True)
        )
        yield check_spike_mismatches(list(filter(None, mismatches)))

    @property
    def signal_name(self) -> str:
        return "prepared" if type(self) is Signal else self.kind

    def get_unit(self, model_units: Values | None, recorded_unit: str | None) -> str | None:
        return recorded_unit if model_units is None else model_units.get(self.state)

    def measure_apds(self, trial: Trial, level: ApdLevel, params: Values) -> np.ndarray:
        time, indices = np.unique(trial.time, return_index=True)
        if len(time) < 2 or not isinstance(trial.protocol, PulseProtocol):
            return np.empty(0)
        level = self.calibrate_level(level, params)
        voltage: Samples = trial.observed[indices]
        apds = measure_apd(time, voltage, percent=level.percent, threshold=level.threshold)
        return apds[np.isfinite(apds)][-2:]


def build_prepared_trial(name: str, sweep: Sweep, state: str) -> Trial:
    """Build the trial of a sweep that has a protocol.

    Args:
        name: The trial's name.
        sweep: The samples and their protocol.
        state: The state that was recorded.
    """
    assert sweep.protocol is not None
    cycle_length = getattr(sweep.protocol, "cycle_length", None)
    design = Design(sweep.protocol, Signal(state))
    return Trial(name, design, sweep.time, sweep.voltage, cycle_length)
