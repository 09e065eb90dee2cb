"""What draws predict for planned trials, in units of the fitted noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from cardiax._parallel.batches import CPU_BATCH_SIZE, jit_for_platform, map_batched
from cardiax._parallel.devices import use_double_precision
from cardiax.models.model import Values
from cardiax.problem.apd_errors import ApdErrors
from cardiax.problem.experiment import Experiment
from cardiax.problem.noise import DEGREES_OF_FREEDOM, Intervals, KnownSd, Noise, StudentTNoise
from cardiax.problem.prediction import Draws, predict_with_constraints
from cardiax.problem.signal_noise import SignalNoise
from cardiax.problem.time_axes import SteadyBeats
from cardiax.problem.trial import Trial

type Predictions = Float[np.ndarray, "draw sample"]

MAX_BATCH_SAMPLES = 8192
MAX_PADDING_FACTOR = 8
"""Trials that are solved together are padded to the longest, which is at most this much longer."""
MAX_PREDICTION = 1e12
"""A solve that exceeds this is diverging."""
FINITE_DIFFERENCE_STEP = 1e-6


class PlannedData(NamedTuple):
    """The predictions for one trial.

    Attributes:
        whitened: Their deviations from a typical one, scaled so that the noise is standard normal.
            The draws whose solve failed have rows of NaN.
        is_blocked: Whether a sampled stimulus fails in each draw, or None if that does not apply.
    """

    whitened: Predictions
    is_blocked: Bool[np.ndarray, " draw"] | None


def predict_planned_data(
    experiment: Experiment, noise: SignalNoise, draws: Draws, steady_beat_count: int
) -> Iterator[tuple[int, PlannedData]]:
    """Yield the index of each trial with its predictions, in any order and in bounded memory.

    Args:
        experiment: Results of `TrialPlanner.build_trial`.
        noise: The noise model, which is taken at the median of its parameters.
        draws: The parameters to predict with.
        steady_beat_count: How many beats the two of a steady rhythm count as.
    """
    for indices in _batch_trials(experiment.trials):
        batch = experiment.with_trials([experiment.trials[index] for index in indices])
        sample_count = len(batch.observed)
        predicted, residuals = predict_with_constraints(batch, draws)
        predicted = predicted[:, :sample_count]
        is_finite = np.abs(predicted) < MAX_PREDICTION
        predicted = np.where(is_finite, predicted, 0.0)
        typical = np.median(predicted, axis=0)
        errors = predicted - typical
        whitened = _whiten_errors(batch, noise, draws, errors)
        whitened[~is_finite] = np.nan

        arrays = typical, errors, whitened, residuals[:, :sample_count]
        parts = zip(*map(batch.split_by_trial, arrays), strict=True)
        for index, trial, part in zip(indices, batch.trials, parts, strict=True):
            yield index, _assemble_planned_data(trial, *part, steady_beat_count=steady_beat_count)


def _assemble_planned_data(
    trial: Trial,
    typical: np.ndarray,
    errors: Predictions,
    whitened: Predictions,
    block_residuals: Predictions,
    *,
    steady_beat_count: int,
) -> PlannedData:
    """Add the APDs that the likelihood of a mean beat has, and weight the pair of steady beats."""
    if apd_errors := ApdErrors.from_trials([replace(trial, observed=typical)]):
        apd_residuals = (errors[:, apd_errors.indices] * apd_errors.weights).sum(axis=-1)
        whitened = np.hstack([whitened, apd_residuals])
    if isinstance(trial.design.time_axis, SteadyBeats):
        whitened = whitened * math.sqrt(steady_beat_count / 2)
    return PlannedData(whitened, block_residuals.any(axis=1) if trial.design.constraints else None)


def _batch_trials(trials: Sequence[Trial]) -> list[list[int]]:
    """Group the indices of trials that form one `TrialGroup`, and so are compiled once."""
    batches: list[list[int]] = []
    open_batches: dict[Any, list[int]] = {}
    sizes = [len(trial.time) + len(getattr(trial.protocol, "onsets", ())) for trial in trials]
    for index in np.argsort(sizes, kind="stable").tolist():
        design = trials[index].design
        structure = design.constraints, type(design.time_axis)
        batch = open_batches.get(structure)
        if (
            batch is None
            or sizes[index] > MAX_PADDING_FACTOR * sizes[batch[0]]
            or sizes[index] * (len(batch) + 1) > MAX_BATCH_SAMPLES
        ):
            batch = open_batches[structure] = []
            batches.append(batch)
        batch.append(index)
    return batches


def _whiten_errors(
    experiment: Experiment, signal_noise: SignalNoise, draws: Draws, errors: Predictions
) -> Predictions:
    noise, power = signal_noise
    if isinstance(noise, StudentTNoise):
        # Its Fisher information is this fraction of the curvature at its mode.
        power *= DEGREES_OF_FREEDOM / (DEGREES_OF_FREEDOM + 3)
    params = {name: np.median(draws[name]) for name in noise.parameters}
    known_sd = experiment.preprocessing_sd
    whiten_batch = partial(
        _whiten_batch,
        noise,
        params,
        experiment.sample_intervals,
        known_sd if known_sd.any() else None,
    )
    with use_double_precision():
        return math.sqrt(power) * map_batched(whiten_batch, errors, CPU_BATCH_SIZE)


@partial(jit_for_platform, static_argnums=0)
def _whiten_batch(
    noise: Noise, params: Values, intervals: Intervals, known_sd: KnownSd, errors: Array
) -> Array:
    """Apply the linear part of `Noise.whiten`, which is all of it for normal noise."""
    whiten = jax.vmap(jax.vmap(lambda row: noise.whiten(row, params, intervals, known_sd)[0]))
    steps = FINITE_DIFFERENCE_STEP * np.array([1, -1])
    forward, backward = whiten(steps[:, None, None] * errors)
    return (forward - backward) / (2 * FINITE_DIFFERENCE_STEP)
