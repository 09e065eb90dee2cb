"""Action potential durations of a steadily paced cell."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Float

from cardiax.checks import Check
from cardiax.curves.apd import REST_WINDOW_MS, ApdLevel, measure_evoked_apd
from cardiax.models.model import Model, Values
from cardiax.problem.constraints import Periodicity
from cardiax.problem.fit_checks import FitStatistics, check_relative_apd_error
from cardiax.problem.pacing import build_steady_pacing
from cardiax.problem.provenance import Provenance
from cardiax.problem.time_axes import SteadyBeats
from cardiax.problem.trial import Design, Observation, PointTimes, Samples, Trial
from cardiax.recordings.durations import Durations

PERIODICITY_TOLERANCE_MS = 0.5
REST_OFFSETS = np.linspace(-REST_WINDOW_MS, 0, 10, endpoint=False)
UPSTROKE_OFFSETS = np.arange(0, 4, 0.25)
REPOLARIZATION_POINTS = 224
DIASTOLE_POINTS = 16


@dataclass(frozen=True)
class Apd(Observation, kind="apd", schema={"percent": "percent", "threshold": "threshold"}):
    """The APD in ms of the beat that is stimulated at each sample time.

    Attributes:
        percent, threshold: As in `ApdLevel`.
    """

    percent: float
    threshold: float | None

    description: ClassVar[str] = "action potential durations"
    abscissa_label: ClassVar[str] = "Cycle length (ms)"

    def get_sample_times(self, trial: Trial) -> PointTimes:
        assert trial.cycle_length is not None
        repolarization_end = min(1.5 * trial.observed.max() + 4, trial.cycle_length)
        repolarization = np.linspace(4, repolarization_end, REPOLARIZATION_POINTS)
        diastole = np.linspace(repolarization_end, trial.cycle_length, DIASTOLE_POINTS)
        offsets = np.concatenate([REST_OFFSETS, UPSTROKE_OFFSETS, repolarization, diastole])
        return np.add.outer(trial.time, offsets)

    def predict(
        self, time: Float[Array, " point"], states: Values, params: Values
    ) -> Float[Array, ""]:
        stimulus_time = time[len(REST_OFFSETS)]
        return measure_evoked_apd(time - stimulus_time, states[self.state], self.apd_level)

    def get_default_sigma_prior(self, observed: Samples) -> Any:
        return {"half_normal": 0.03 * observed.mean()}

    def get_error_scale(self, observed: Samples) -> float:
        return float(observed.mean())

    def check_fit(self, fit: FitStatistics) -> Check:
        return check_relative_apd_error(fit)

    @property
    def signal_name(self) -> str:
        return f"apd{self.percent:g}" if self.threshold is None else "apd"

    @property
    def quantity(self) -> str:
        return self.apd_level.name

    @property
    def apd_level(self) -> ApdLevel:
        return ApdLevel(self.percent, self.threshold)

    def get_abscissa(self, trial: Trial) -> Samples:
        return np.full(len(trial.time), trial.cycle_length)

    def measure_apds(self, trial: Trial, level: ApdLevel, params: Values) -> np.ndarray:
        return trial.observed if level == self.apd_level else np.empty(0)


def build_duration_trials(durations: Durations, state: str, model: Model) -> Iterator[Trial]:
    """Build one trial for each cycle length.

    Args:
        durations: The APDs and their level.
        state: The state that they were measured on.
        model: Supplies the pulse.
    """
    observation = Apd(state, durations.percent, durations.threshold)
    constraints = (Periodicity(observation, PERIODICITY_TOLERANCE_MS),)
    for cycle_length, values in durations.apd.items():
        apds = np.asarray(values, dtype=float).ravel()
        protocol = build_steady_pacing(model, cycle_length, apds)
        time_axis = SteadyBeats(len(apds), float(cycle_length))
        yield Trial(
            f"{cycle_length:g} ms",
            Design(protocol, observation, constraints, time_axis),
            protocol.onsets[-len(apds) :],
            apds,
            float(cycle_length),
            provenance=Provenance(unit="ms"),
        )
