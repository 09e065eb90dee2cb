"""The log likelihoods and the replicated data that cross-validation and ArviZ's tools need."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cardiax.curves.weights import select_evenly
from cardiax.problem.folds import evaluate_folds
from cardiax.problem.prediction import Draws, predict_samples, sample_noise
from cardiax.problem.problem import Problem

LIKELIHOOD_DRAW_COUNT = 1000
"""Each takes a simulation."""
REPLICATE_COUNT = 100
MAX_REPLICATED_SAMPLES = 1024
MAX_VALUES_PER_CALL = 2**23
"""Bounds the memory of the predictions, which have a value for each draw and sample."""


class PredictiveDraws(NamedTuple):
    """Results for evenly spaced draws of each chain.

    Attributes:
        log_likelihood: The terms of the folds, whose sum is the log likelihood.
        leverages: As in `evaluate_folds`.
        replicates: Predictions with noise, of evenly spaced samples and for fewer draws.
    """

    log_likelihood: Float[np.ndarray, "chain draw fold"]
    leverages: Float[np.ndarray, " fold"]
    replicates: Float[np.ndarray, "chain replicate sample"]

    def get_indices(self, chain_length: int, sample_count: int) -> tuple[np.ndarray, ...]:
        """Return the indices of the draws of both arrays, and those of the replicated samples.

        Args:
            chain_length: The number of draws in each chain of the posterior.
            sample_count: The number of samples in its problem.
        """
        draw_indices = select_evenly(chain_length, self.log_likelihood.shape[1])
        _, replicate_count, replicated_count = self.replicates.shape
        return (
            draw_indices,
            draw_indices[select_evenly(len(draw_indices), replicate_count)],
            select_evenly(sample_count, replicated_count),
        )


def simulate_predictive_draws(problem: Problem, draws: Draws, chain_count: int) -> PredictiveDraws:
    """Simulate some draws of each chain.

    Args:
        problem: A problem whose model is available.
        draws: Every parameter in all draws, one chain after another.
        chain_count: The number of chains.
    """
    experiment = problem.experiment
    sample_count = len(experiment.observed)
    all_rows = np.arange(len(draws["sigma"])).reshape(chain_count, -1)
    rows = _thin_chains(all_rows, LIKELIHOOD_DRAW_COUNT)
    replicated_rows = _thin_chains(rows, REPLICATE_COUNT)
    sample_indices = select_evenly(sample_count, MAX_REPLICATED_SAMPLES)

    fold_results = []
    predictions = []
    call_count = math.ceil(rows.size * sample_count / MAX_VALUES_PER_CALL)
    for call_rows in np.array_split(rows.ravel(), call_count):
        selected = _select_rows(draws, call_rows)
        predicted = predict_samples(experiment, selected)
        fold_results.append(evaluate_folds(problem, selected, predicted))
        predictions.append(predicted[np.isin(call_rows, replicated_rows)][:, sample_indices])
    log_likelihoods, leverages = zip(*fold_results, strict=True)

    replicated = _select_rows(draws, replicated_rows.ravel())
    noise = sample_noise(experiment, problem.noise, replicated, np.random.default_rng(0))
    with np.errstate(over="ignore"):  # An unstable solve can exceed the range of float32.
        replicates = (np.concatenate(predictions) + noise[:, sample_indices]).astype(np.float32)
    return PredictiveDraws(
        np.concatenate(log_likelihoods).reshape(*rows.shape, -1),
        np.mean(leverages, axis=0),
        replicates.reshape(*replicated_rows.shape, -1),
    )


def _thin_chains(rows: Int[np.ndarray, "chain draw"], count: int) -> Int[np.ndarray, "chain draw"]:
    chain_count, chain_length = rows.shape
    return rows[:, select_evenly(chain_length, math.ceil(count / chain_count))]


def _select_rows(draws: Draws, rows: Int[np.ndarray, " draw"]) -> Draws:
    return {name: values[rows] for name, values in draws.items()}
