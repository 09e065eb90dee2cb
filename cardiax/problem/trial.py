"""`Trial`, and the `Design`, `Observation` and `Constraint` that say how to predict it.

A kind of data is one subclass of `Observation` and one function that builds its trials.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Float

from cardiax.checks import Check
from cardiax.curves.apd import ApdLevel
from cardiax.models.model import Model, Values
from cardiax.problem.fit_checks import FitStatistics, check_pseudo_r2
from cardiax.problem.noise import Noise
from cardiax.problem.provenance import Provenance
from cardiax.problem.signal_label import ONLY_SIGNAL, SignalLabel
from cardiax.problem.solution import SamplePoints, Solution
from cardiax.problem.storable import Storable
from cardiax.problem.time_axes import TimeAxis, Times
from cardiax.simulation.protocols import Protocol
from cardiax.simulation.scan import States, solve
from cardiax.simulation.solver import Solver

type Samples = Float[np.ndarray, " sample"]
type PointTimes = Float[np.ndarray, "sample point"]

BASELINE = "trial.baseline"
"""The name under which an observation gets a trial's `baseline_parameter`."""


@dataclass(frozen=True)
class Observation(Storable, ABC, schema={"state": "state"}):
    """The map from a model's states to what the instrument reports.

    A subclass must define `predict`. It is a hashable value without arrays, so trials with equal
    observations are stacked and compiled once. They form one signal, which has the observation's
    parameters and its noise to itself. No method is given the trials of another signal.

    Attributes:
        state: The state that is observed.
    """

    state: str

    description: ClassVar[str] = "measurements"
    """What messages call such data."""
    preprocessing_description: ClassVar[str] = ""
    """A sentence for the report about how the samples were derived from the recording."""
    default_noise: ClassVar[str] = "independent"
    delay_parameter: ClassVar[str | None] = None
    """The parameter that is added to the sample times, if any."""
    is_continuous: ClassVar[bool] = False
    """Whether it can be predicted at any time, and so be drawn as a curve."""
    abscissa_label: ClassVar[str] = "Time (ms)"
    abscissa_ticks: ClassVar[tuple[str, ...]] = ()
    """The labels of the abscissas 0, 1, ..., if those are categories."""
    has_posterior_jumps: ClassVar[bool] = False
    """Whether `predict` has jumps, as a function of the parameters, within a typical posterior."""
    mean_step_factor: ClassVar[float] = 1.0
    """About how many times longer the steps of `solve` are than the scheduled ones."""

    def solve(self, *arguments: Any) -> States:
        """Compute what `predict` reads, from the `arguments` of `cardiax.simulation.scan.solve`."""
        return solve(*arguments)

    def get_sample_times(self, trial: Trial) -> PointTimes:
        """Return the times at which `predict` needs the states, with a row for each sample.

        Args:
            trial: A trial with this observation.
        """
        return trial.time[:, None]

    @abstractmethod
    def predict(
        self, time: Float[Array, " point"], states: Values, params: Values
    ) -> Float[Array, ""]:
        """Predict one sample, in JAX.

        Args:
            time: The sample's row of `get_sample_times`.
            states: Each of the model's states at those times.
            params: Every parameter, including those of `get_default_priors`.
        """

    def restore_samples(self, trial: Trial) -> Trial:
        """Return a trial with the samples that thinning dropped, besides its own.

        Features such as spikes are measured on this. A thinned grid is dense only at the
        recording's spikes, and misses those of a simulation.

        Args:
            trial: A trial with this observation.
        """
        return trial

    def adapt_model(self, model: Model) -> Model:
        """Return the model in the form that such data are simulated with.

        Args:
            model: The model as the user gave it.
        """
        return model

    def adapt_solver(self, solver: Solver) -> Solver:
        """Return the default numerics for such data.

        Args:
            solver: Those of the preset.
        """
        return solver

    def adapt_noise(self, noise: Noise) -> Noise:
        """Return the form of `noise` that applies to such data."""
        return noise

    def get_scale(self, model: Model) -> float:
        """Return the unit in which a constraint states its tolerance on predictions of `model`."""
        return 1.0

    def get_error_scale(self, observed: Samples) -> float:
        """Return the size that errors are relative to, when the SSE is summed over several signals.

        Args:
            observed: The samples of all trials.
        """
        return float(np.ptp(observed))

    def get_host(self) -> Observation | None:
        """Return the observation of the trial whose solve this one reads, if it is another."""
        return None

    def get_default_priors(self, model: Model, trials: Sequence[Trial]) -> dict[str, Any]:
        """Return the priors of this observation's own parameters, by name.

        Args:
            model: The model to fit.
            trials: The data, which set the scale of those priors.
        """
        return {}

    def get_default_sigma_prior(self, observed: Samples) -> Any:
        """Return the prior of the noise's SD.

        Args:
            observed: The samples of all trials, which set its scale.
        """
        return {"half_normal": 0.1 * np.ptp(observed)}

    def get_likelihood_power(self, noise_name: str, samples_per_beat: int) -> float:
        """Return the likelihood's exponent.

        Args:
            noise_name, samples_per_beat: The arguments `noise` and `samples_per_beat` of `Problem`.
        """
        return 1.0

    def check_fit(self, fit: FitStatistics) -> Check:
        """Check that the residuals of `fit` are small."""
        return check_pseudo_r2(fit)

    def check_features(
        self, model: Model, trials: Sequence[Trial], fit: FitStatistics
    ) -> Iterator[Check]:
        """Check features of the data that a fit can miss although its residuals are small.

        Args:
            model: The fitted model.
            trials: The data.
            fit: The statistics and predictions of the posterior.
        """
        yield from ()

    @property
    def signal_name(self) -> str:
        """The name of such data among the signals of a problem, as in `apd90.sigma`."""
        return self.kind

    @property
    def quantity(self) -> str:
        """The name of what is observed, for an axis label."""
        return self.state

    @property
    def apd_level(self) -> ApdLevel:
        """The level at which to report APDs, unless the user chooses one."""
        return ApdLevel()

    def get_unit(self, model_units: Values | None, recorded_unit: str | None) -> str | None:
        """Return the unit of the samples, if they have one.

        Args:
            model_units: The model's units by name, or None if the model is not available.
            recorded_unit: The unit that the source states, if any.
        """
        return recorded_unit

    def get_abscissa(self, trial: Trial) -> Samples:
        """Return the horizontal position in a figure of each sample of `trial`."""
        return trial.time - trial.design.time_axis.get_origin(trial.protocol)

    def get_calibration(self, params: Values) -> tuple[Any, Any]:
        """Return the gain and the offset from the model's voltage to the data's.

        Args:
            params: Every parameter, as numbers or as arrays of draws.
        """
        return 1.0, 0.0

    def calibrate_level(self, level: ApdLevel, params: Values) -> ApdLevel:
        """Convert a level to the unit of the data.

        Args:
            level: A level with any threshold in the model's unit.
            params: Posterior draws of every parameter. The result is the median over them.
        """
        if level.threshold is None:
            return level
        gain, offset = self.get_calibration(params)
        return ApdLevel(level.percent, float(np.median(offset + gain * level.threshold)))

    def measure_apds(self, trial: Trial, level: ApdLevel, params: Values) -> np.ndarray:
        """Return the one or two APDs of the rhythm that `trial` recorded, if they are known.

        Args:
            trial: A trial with this observation.
            level: The level to measure at, with any threshold in the model's unit.
            params: Posterior draws of every parameter.
        """
        return np.empty(0)


class Constraint(Storable, ABC):
    """A soft requirement on the solution. Each residual r adds -r^2 / 2 to the log prior."""

    def get_sample_times(self, trial: Trial) -> PointTimes:
        """Return any further times at which the states are needed, with a row for each sample.

        Args:
            trial: A trial with this constraint.
        """
        return np.empty((len(trial.time), 0))

    @abstractmethod
    def compute_residuals(
        self, solution: Solution, points: SamplePoints
    ) -> Float[Array, " residual"]:
        """Return by how many SDs the requirement is violated.

        Args:
            solution: The solved trials.
            points: The points of `get_sample_times`.
        """


@dataclass(frozen=True, eq=False)
class Design:
    """All that is needed to predict a trial. It holds no data."""

    protocol: Protocol
    observation: Observation
    constraints: tuple[Constraint, ...] = ()
    time_axis: TimeAxis = field(default_factory=TimeAxis)


class PreprocessingError(Storable, ABC):
    """An independent error that preprocessing adds to each sample, apart from the noise."""

    @abstractmethod
    def compute_sd(self, trial: Trial) -> Samples:
        """Return the SD of that error for each sample of `trial`."""

    @property
    def is_scatter(self) -> bool:
        """Whether it is the scatter of raw samples, and not the error of their mean."""
        return False

    def resample(self) -> PreprocessingError:
        """Return the error of a sample at any other time."""
        return self


@dataclass(frozen=True, eq=False)
class Trial:
    """The samples of one run of a protocol.

    Attributes:
        name: What messages and figures call it.
        design: How to predict it.
        time: The time of each sample in ms, on the design's time axis.
        observed: The value of each sample, in the unit of the data.
        cycle_length: The pacing interval in ms, if there is one.
        condition: The condition that it was recorded under, if the data have several.
        preprocessing_error: None if the samples are as they were recorded.
        provenance: Its source.
        baseline_parameter: The parameter that is added to its offset, if any.
        signal: The signal that it belongs to. `Problem` sets it.
        sweep_index: Equal in the trials that were recorded together. `Problem` sets it.
    """

    name: str
    design: Design
    time: Times
    observed: Samples
    cycle_length: float | None = None
    condition: str | None = None
    preprocessing_error: PreprocessingError | None = None
    provenance: Provenance = field(default_factory=Provenance)
    baseline_parameter: str | None = None
    signal: SignalLabel = field(default=ONLY_SIGNAL, metadata={"optional": True})
    sweep_index: int = field(default=0, metadata={"optional": True})

    @property
    def protocol(self) -> Protocol:
        return self.design.protocol

    @property
    def observation(self) -> Observation:
        return self.design.observation

    @property
    def preprocessing_sd(self) -> Samples:
        if self.preprocessing_error is None:
            return np.zeros(len(self.time))
        return self.preprocessing_error.compute_sd(self)

    def resample(self, time: Times) -> Trial:
        """Return the trial at other sample times. Its interpolated data only order steady beats.

        Args:
            time: The new sample times.
        """
        return replace(
            self,
            time=time,
            observed=np.interp(time, self.time, self.observed),
            preprocessing_error=self.preprocessing_error and self.preprocessing_error.resample(),
        )
