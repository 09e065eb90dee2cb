"""The folds of cross-validation: their samples, their log likelihoods, and a density without one.

The log likelihood is a sum over the samples. Under correlated noise, a sample's term is its log
density given the earlier samples of its trial, so the terms of different folds are independent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cardiax._parallel.batches import CPU_BATCH_SIZE, jit_for_platform, map_batched
from cardiax._parallel.devices import use_double_precision
from cardiax._parallel.padding import pad_axis, round_up_length
from cardiax.models.model import Values
from cardiax.problem.apd_errors import ApdErrors
from cardiax.problem.noise import Samples
from cardiax.problem.prediction import Draws
from cardiax.problem.problem import Problem
from cardiax.problem.problem_density import ProblemDensity
from cardiax.problem.shared_solve import list_sweeps
from cardiax.problem.signal_noise import SignalLikelihood
from cardiax.problem.trial import Trial
from cardiax.simulation.solver import Solver

type Folds = Int[np.ndarray, " sample"]

MIN_FOLD_COUNT = 6
"""Fewer sweeps are cut into blocks, since a standard error needs several folds."""
MAX_FOLD_COUNT = 16
"""More sweeps share folds, since each fold may need a refit."""
PADDING_FOLD = -1
POWER_ITERATION_COUNT = 16


def assign_folds(trials: Sequence[Trial]) -> Folds:
    """Return the fold of each sample of `trials`. The signals of one sweep share their folds."""
    sweeps = list_sweeps(trials)
    block_count = math.ceil(MIN_FOLD_COUNT / len(sweeps))
    if len(sweeps) > MAX_FOLD_COUNT:  # Which sweeps share a fold must not depend on their order.
        sums = [trials[indices[0]].observed.sum() for indices in sweeps]
        ranks = np.argsort(sums, stable=True).argsort()
    else:
        ranks = np.arange(len(sweeps))
    labels = []
    for sweep_index, trial_indices in zip(ranks, sweeps, strict=True):
        for sample_count in (len(trials[index].time) for index in trial_indices):
            block_indices = np.arange(sample_count) * block_count // sample_count
            labels.append(sweep_index * block_count + block_indices)
    return np.unique(np.concatenate(labels) % MAX_FOLD_COUNT, return_inverse=True)[1]


def evaluate_folds(
    problem: Problem, draws: Draws, predicted: Float[np.ndarray, "draw sample"]
) -> tuple[Float[np.ndarray, "draw fold"], Float[np.ndarray, " fold"]]:
    """Split the log likelihood of posterior draws into the terms of the folds.

    Args:
        problem: Supplies the data and the noise.
        draws: Every parameter.
        predicted: The result of `predict_samples` for `draws`.

    Returns:
        The terms, and the leverage of each fold: the largest eigenvalue of the covariance of its
        whitened residuals. In a linear model that is the Pareto k of leaving the fold out, and it
        is 1 if the fold alone determines a parameter.
    """
    experiment = problem.experiment
    padded_count = round_up_length(len(experiment.observed))
    likelihoods = [
        SignalLikelihood.build(experiment, signal, problem.noise, padded_count)
        for signal in experiment.signals
    ]
    apd_errors = ApdErrors.from_trials(experiment.trials)
    errors = pad_axis(predicted - experiment.observed, padded_count, axis=1, fill=0)
    noise_draws = {name: draws[name] for name in problem.noise.parameters}
    with use_double_precision():
        evaluate = partial(_compute_batch_terms, likelihoods, apd_errors)
        terms, residuals = map_batched(evaluate, (errors, noise_draws), CPU_BATCH_SIZE)

    folds = assign_folds(experiment.trials)
    term_folds = [_select_signal_folds(likelihood, folds) for likelihood in likelihoods]
    if apd_errors:
        term_folds.append(_select_apd_folds(apd_errors, folds))
    masks = np.concatenate(term_folds) == np.unique(folds)[:, None]
    with np.errstate(all="ignore"):  # A draw of an unconverged run may have an unstable solve.
        return (
            np.column_stack([terms[:, mask].sum(axis=1) for mask in masks]),
            np.array([_compute_principal_variance(residuals[:, mask]) for mask in masks]),
        )


@jit_for_platform
def _compute_batch_terms(
    likelihoods: list[SignalLikelihood],
    apd_errors: ApdErrors | None,
    batch: tuple[Float[Array, "draw sample"], Values],
) -> tuple[Float[Array, "draw term"], Float[Array, "draw term"]]:
    def compute_terms(errors: Samples, params: Values) -> tuple[Array, Array]:
        parts = [_compute_sample_terms(likelihood, errors, params) for likelihood in likelihoods]
        if apd_errors:
            apd_residuals = apd_errors.standardize(errors)
            parts.append((-(apd_residuals**2) / 2, apd_residuals))
        terms, residuals = zip(*parts, strict=True)
        return jnp.concatenate(terms), jnp.concatenate(residuals)

    return jax.vmap(compute_terms)(*batch)


def _compute_principal_variance(values: Float[np.ndarray, "draw term"]) -> float:
    """Return the largest eigenvalue of the covariance, by power iteration in linear time."""
    deviations = values - values.mean(axis=0)
    scores = np.random.default_rng(0).standard_normal(len(values))
    for _ in range(POWER_ITERATION_COUNT):
        scores = deviations @ (scores / np.linalg.norm(scores) @ deviations)
    return float(np.linalg.norm(scores)) / len(values)


def build_training_density(problem: Problem, fold: int, solver: Solver) -> ProblemDensity:
    """Build the posterior density without the likelihood of one fold.

    The prior keeps all its constraints, and all folds share their compiled code.

    Args:
        problem: The problem with all its data.
        fold: The fold to leave out.
        solver: The numerics.
    """
    density = problem.target(solver)
    folds = assign_folds(problem.trials)
    likelihoods = []
    for likelihood in density.likelihoods:
        is_omitted = np.isin(_select_signal_folds(likelihood, folds), [fold, PADDING_FOLD])
        powers = np.where(is_omitted, 0.0, likelihood.power)
        likelihoods.append(WeightedLikelihood(**vars(likelihood) | {"power": powers}))
    apd_errors = density.apd_errors
    if apd_errors:
        is_omitted = _select_apd_folds(apd_errors, folds) == fold
        weights = np.where(is_omitted[:, None], 0.0, apd_errors.weights)
        apd_errors = apd_errors._replace(weights=weights)
    return jax.device_put(replace(density, likelihoods=tuple(likelihoods), apd_errors=apd_errors))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class WeightedLikelihood(SignalLikelihood):
    """A likelihood whose `power` has a value for each sample, which is 0 for padding."""

    def evaluate(self, errors: Samples, params: Values) -> tuple[Float[Array, ""], Samples]:
        terms, whitened = _compute_sample_terms(self, errors, params)
        return terms.sum(), whitened


def _compute_sample_terms(
    likelihood: SignalLikelihood, errors: Samples, params: Values
) -> tuple[Samples, Samples]:
    """Return each sample's term of the log likelihood, and its whitened residual."""
    whitened, log_normalizers = likelihood.whiten_errors(errors, params)
    terms = log_normalizers - whitened**2 / 2
    return likelihood.power * terms, likelihood.power**0.5 * whitened


def _select_signal_folds(likelihood: SignalLikelihood, folds: Folds) -> Folds:
    """Return the fold of each padded sample of one signal."""
    if likelihood.indices is not None:
        folds = folds[np.asarray(likelihood.indices)[: int(likelihood.sample_count)]]
    return pad_axis(folds, len(likelihood.sample_intervals), fill=PADDING_FOLD)


def _select_apd_folds(apd_errors: ApdErrors, folds: Folds) -> Folds:
    """Return the fold of each APD, which is that of the last sample before its repolarization."""
    return folds[np.asarray(apd_errors.indices)[:, 2]]
