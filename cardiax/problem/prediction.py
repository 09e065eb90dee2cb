"""What draws of the parameters predict for the trials of an experiment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from cardiax._parallel.batches import choose_batch_size, jit_for_platform, map_batched
from cardiax._parallel.devices import use_double_precision
from cardiax._validation import require_known, require_positive
from cardiax.errors import InputError
from cardiax.models.model import Values
from cardiax.problem.experiment import Experiment
from cardiax.problem.forward_model import ForwardModel
from cardiax.problem.kinds.prepared import Signal
from cardiax.problem.signal_label import SignalLabel
from cardiax.problem.signal_noise import JointNoise
from cardiax.problem.trial import Trial
from cardiax.simulation.limits import validate_value_count

type Draws = Mapping[str, Float[np.ndarray, " draw"]]
"""Every parameter, free or fixed, in each draw."""

CURVE_POINTS = 1000


@dataclass(frozen=True, eq=False)
class Prediction:
    """Predictive draws for one trial. What was fitted is `observed`, at `trial.time`."""

    trial: Trial
    time: Float[np.ndarray, " time"]
    voltage: Float[np.ndarray, "draw time"]

    @property
    def observed(self) -> Float[np.ndarray, " sample"]:
        return self.trial.observed


def predict_samples(
    experiment: Experiment, draws: Draws, state: str | None = None
) -> Float[np.ndarray, "draw sample"]:
    """Predict the samples of all trials, without noise.

    Args:
        experiment: The trials to predict.
        draws: The parameters to predict with.
        state: A state to return at those samples, in place of the observation.
    """
    predicted = _map_draws(partial(_predict_batch, state), experiment, draws)
    return predicted[:, : len(experiment.observed)]


def predict_with_constraints(
    experiment: Experiment, draws: Draws
) -> tuple[Float[np.ndarray, "draw sample"], Float[np.ndarray, "draw residual"]]:
    """Return the results of `ForwardModel.evaluate` for each draw, with their padding.

    Args:
        experiment, draws: As in `predict_samples`.
    """
    return _map_draws(_evaluate_batch, experiment, draws)


def _map_draws(function: Callable[..., Any], experiment: Experiment, draws: Draws) -> Any:
    draw_count = len(next(iter(draws.values())))
    validate_value_count(draw_count, len(experiment.observed))
    forward_model = ForwardModel.from_experiment(experiment)
    with use_double_precision(draw_count):
        batch_size = choose_batch_size(draw_count, forward_model.working_set_size)
        return map_batched(partial(function, jax.device_put(forward_model)), draws, batch_size)


@partial(jit_for_platform, static_argnums=0)
def _predict_batch(
    state: str | None, forward_model: ForwardModel, draws: Values
) -> Float[Array, "draw sample"]:
    return jax.vmap(lambda params: forward_model.predict(params, state))(draws)


@jit_for_platform
def _evaluate_batch(forward_model: ForwardModel, draws: Values) -> tuple[Array, Array]:
    return jax.vmap(forward_model.evaluate)(draws)


def compute_signal_sse(
    experiment: Experiment, draws: Draws, total_sse: np.ndarray
) -> dict[SignalLabel, np.ndarray]:
    """Sum the squared errors of each signal, in its own unit.

    Args:
        experiment: The trials to predict.
        draws: The parameters to predict with.
        total_sse: The result for an experiment with one signal, which needs no prediction.
    """
    if len(experiment.signals) == 1:
        return {experiment.signals[0]: total_sse}
    squared_errors = (predict_samples(experiment, draws) - experiment.observed) ** 2
    return {
        signal: squared_errors[:, experiment.find_signal_samples(signal)].sum(axis=1)
        for signal in experiment.signals
    }


def sample_noise(
    experiment: Experiment, noise: JointNoise, draws: Draws, rng: np.random.Generator
) -> Float[np.ndarray, "draw sample"]:
    """Draw what a new measurement adds to each prediction, including its preprocessing error.

    Args:
        experiment: Supplies the sample times.
        noise: The noise model of each signal.
        draws: Their parameters.
        rng: The source of random numbers.
    """
    columns = {name: draws[name][:, None] for name in noise.parameters}
    errors = np.empty((len(columns["sigma"]), len(experiment.preprocessing_sd)))
    for signal in experiment.signals:
        selected = experiment.select_signal(signal)
        model = noise.select_signal(signal)
        error = selected.trials[0].preprocessing_error
        sample = model.sample_beside_scatter if error and error.is_scatter else model.sample
        intervals = selected.sample_intervals
        draw = sample(rng, signal.select_own(columns), intervals)
        own_errors = model.apply_preprocessing(rng, draw, intervals, selected.preprocessing_sd)
        errors[:, experiment.find_signal_samples(signal)] = own_errors
    return errors


def resample_evenly(experiment: Experiment, step: float) -> Experiment:
    """Replace the sample times of every trace by an even grid.

    Args:
        experiment: The trials. Those without a continuous observation keep their times.
        step: The interval of the grid in ms.
    """
    require_positive(step=step)
    observation = experiment.observation
    if not any(trial.observation.is_continuous for trial in experiment.trials):
        raise InputError(
            f"step={step:g} needs a fit to traces, and this one was to {observation.description}. "
            "For its traces use posterior.band."
        )
    return experiment.with_trials(
        [
            trial.resample(trial.design.time_axis.build_even_grid(trial.time, step))
            if trial.observation.is_continuous
            else trial
            for trial in experiment.trials
        ]
    )


def predict_curves(
    experiment: Experiment, trial: Trial, draws: Draws, state: str, times: Any
) -> tuple[Float[np.ndarray, " time"], Float[np.ndarray, "draw time"]]:
    """Predict one state over one trial. An observed signal is in the unit of the data.

    Args:
        experiment: Supplies the model and the numerics.
        trial: One of its trials.
        draws: The parameters to predict with.
        state: The state to predict.
        times: The times to predict at. By default an even grid over what was fitted.
    """
    draws = trial.signal.select_parameters(draws, experiment.model.params)
    experiment = experiment.with_trials([trial]).select_signal(trial.signal)
    (trial,) = experiment.trials
    require_known("state or output", state, experiment.model.variables)
    time_axis = trial.design.time_axis
    if times is None:
        step = time_axis.get_duration(trial.time) / CURVE_POINTS or 1.0
        times = time_axis.build_even_grid(trial.time, step)
    else:
        times = time_axis.validate_times(times, trial.name)
    trial = trial.resample(times)
    if not trial.observation.is_continuous:
        design = replace(trial.design, observation=Signal(trial.observation.state))
        trial = replace(trial, design=design)
    hidden_state = None if state == trial.observation.state else state
    return times, predict_samples(experiment.with_trials([trial]), draws, hidden_state)
