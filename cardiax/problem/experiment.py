"""`Experiment`: a problem without its priors and noise, which is all that a prediction needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from cardiax._validation import import_optional
from cardiax.errors import InputError
from cardiax.models.model import Model, Values
from cardiax.problem.hill_block import HillBlock
from cardiax.problem.signal_label import ONLY_SIGNAL, SignalLabel
from cardiax.problem.trial import Observation, Samples, Trial
from cardiax.simulation.protocols import Pulse, PulseProtocol
from cardiax.simulation.solver import Solver


@dataclass(frozen=True, eq=False)
class MissingModel:
    """The model of a loaded posterior whose equations are not available.

    Attributes:
        name: The model's name.
        source: The source of an imported model, which takes Myokit to load.
        check_trace: What the model predicted for the first draw.
        check_tolerance: How closely a model must reproduce `check_trace` to replace this one.
    """

    name: str
    source: Values | None
    check_trace: Float[np.ndarray, " sample"]
    check_tolerance: float


@dataclass(frozen=True, eq=False)
class Experiment:
    """A model, the trials to simulate with it, and the numerics.

    Attributes:
        model_definition: The model or, in a loaded posterior, perhaps only a record of it. If the
            signals adapt it in different ways, it is as the user gave it.
        trials: The trials, in the order of the data.
        solver: The numerics.
        differ: The base names of the parameters that have a value in each condition.
        blocks: The Hill curves from which some of those values follow.
    """

    model_definition: Model | MissingModel
    trials: tuple[Trial, ...]
    solver: Solver
    differ: tuple[str, ...] = ()
    blocks: tuple[HillBlock, ...] = ()

    @property
    def model(self) -> Model:
        definition = self.model_definition
        if isinstance(definition, Model):
            return definition
        if definition.source:
            import_optional("myokit", "Predicting with this posterior's model")
        raise InputError(
            f"The model {definition.name!r} was written in Python, so the file does not hold it. "
            "Give it again: cx.load(path, model=...)."
        )

    @property
    def available_model(self) -> Model | None:
        return self.model_definition if isinstance(self.model_definition, Model) else None

    @property
    def model_name(self) -> str:
        return self.model_definition.name

    @property
    def signals(self) -> tuple[SignalLabel, ...]:
        """The signals of the trials, with the primary one first."""
        labels = dict.fromkeys(trial.signal for trial in self.trials)
        return tuple(sorted(labels, key=lambda label: not label.is_primary))

    @property
    def observation(self) -> Observation:
        """The observation of the first signal."""
        return self._first_trial.observation

    @property
    def pulse(self) -> Pulse:
        """The pulse of the first signal, before any fitted scale."""
        protocol = self._first_trial.protocol
        return protocol.pulse if isinstance(protocol, PulseProtocol) else Pulse()

    @property
    def unit(self) -> str | None:
        """The unit of the first signal's samples, if they have one."""
        model_units = self.model.units if self.available_model else None
        return self.observation.get_unit(model_units, self._first_trial.provenance.unit)

    @property
    def conditions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(trial.condition for trial in self.trials if trial.condition))

    @property
    def observed(self) -> Samples:
        return np.concatenate([trial.observed for trial in self.trials])

    @property
    def sample_intervals(self) -> Samples:
        """Each sample's time since the previous one, and infinity where a trial starts."""
        return np.concatenate([np.diff(trial.time, prepend=-np.inf) for trial in self.trials])

    @property
    def preprocessing_sd(self) -> Samples:
        return np.concatenate([trial.preprocessing_sd for trial in self.trials])

    @property
    def sse_weights(self) -> Samples | None:
        """Factors that convert squared errors to the unit of the first signal. One needs none."""
        if len(self.signals) == 1:
            return None
        observed = self.observed
        scales = np.empty(len(observed))
        for signal in self.signals:
            indices = self.find_signal_samples(signal)
            observation = self.select_signal(signal).observation
            scales[indices] = observation.get_error_scale(observed[indices])
        return (scales[self.find_signal_samples(self.signals[0])[0]] / scales) ** 2

    @property
    def _first_trial(self) -> Trial:
        return min(self.trials, key=lambda trial: not trial.signal.is_primary)

    def compute_sse(self, predicted: Float[np.ndarray, "*draw sample"]) -> np.ndarray:
        """Return the sum of the squared errors of `predicted`, weighted by any `sse_weights`."""
        squared_errors = (predicted - self.observed) ** 2
        weights = self.sse_weights
        return np.sum(squared_errors if weights is None else weights * squared_errors, axis=-1)

    def compute_pseudo_r2(self, sse: Any) -> Any:
        """Return 1 - `sse` / the SSE of each signal's mean. It is not finite for constant data."""
        means = self.observed.astype(float)
        for indices in map(self.find_signal_samples, self.signals):
            means[indices] = means[indices].mean()
        with np.errstate(divide="ignore", invalid="ignore"):
            return 1 - sse / self.compute_sse(means)

    def find_signal_samples(self, signal: SignalLabel) -> Int[np.ndarray, " sample"]:
        """Return the indices of the samples of `signal` among those of all trials."""
        is_selected = [trial.signal == signal for trial in self.trials]
        return np.flatnonzero(np.repeat(is_selected, [len(trial.time) for trial in self.trials]))

    def split_by_trial(self, values: np.ndarray) -> list[np.ndarray]:
        """Split an array into one part for each trial.

        Args:
            values: An array whose last axis runs over the samples of all trials.
        """
        ends = np.cumsum([len(trial.time) for trial in self.trials])
        return np.split(values, ends[:-1], axis=-1)

    def with_trials(self, trials: Sequence[Trial]) -> Experiment:
        """Return the experiment with other `trials`."""
        return replace(self, trials=tuple(trials))

    def select_condition(self, condition: str | None) -> Experiment:
        """Return the trials of one condition, as an experiment without conditions.

        Args:
            condition: One of `conditions`, or None if there are none.
        """
        indices = [i for i, trial in enumerate(self.trials) if trial.condition == condition]
        trials = tuple(replace(self.trials[i], condition=None) for i in indices)
        definition = self.model_definition
        if isinstance(definition, MissingModel):
            traces = self.split_by_trial(definition.check_trace)
            definition = replace(definition, check_trace=np.hstack([traces[i] for i in indices]))
        return Experiment(definition, trials, self.solver)

    def select_signal(self, signal: SignalLabel) -> Experiment:
        """Return the trials of one signal as an experiment that has no other.

        Args:
            signal: One of `signals`. The result takes the parameters of its `select_parameters`.
        """
        if signal == ONLY_SIGNAL:
            return self
        trials = tuple(replace(x, signal=ONLY_SIGNAL) for x in self.trials if x.signal == signal)
        definition = self.model_definition
        model_names = ()
        if isinstance(definition, Model):
            definition = adapt_model(definition, trials[0].observation)
            model_names = definition.params
        differ = tuple(signal.select_parameters(dict.fromkeys(self.differ), model_names))
        return replace(self, model_definition=definition, trials=trials, differ=differ)


@lru_cache(maxsize=64)  # Compiled code is cached by the identity of the model.
def adapt_model(model: Model, observation: Observation) -> Model:
    """Return a model in the form that the trials of an observation are simulated with.

    Args:
        model: The model as the user gave it, or already in that form.
        observation: The observation. One that has a host gets the host's model.
    """
    host = observation.get_host()
    return observation.adapt_model(model) if host is None else adapt_model(model, host)


def adapt_shared_model(model: Model, trials: Sequence[Trial]) -> Model:
    """Return the form of `model` that all `trials` are simulated with, or else `model` itself."""
    models = {adapt_model(model, trial.observation) for trial in trials}
    return models.pop() if len(models) == 1 else model
