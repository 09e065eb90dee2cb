"""How well a posterior predicts recordings that were not fitted."""

import math

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from cardiax.errors import InputError
from cardiax.posterior.posterior import Posterior
from cardiax.posterior.record import get_tail_probabilities
from cardiax.problem.data import Data, iterate_sources
from cardiax.problem.held_out import HeldOutTrial, build_held_out_trials


def score_recordings(
    posterior: Posterior,
    recordings: Data,
    *,
    level: float = 0.95,
    draws: int = 1000,
    seed: int = 0,
    capacitive_mask: float | None = None,
) -> pd.DataFrame:
    """Score the predictions for recordings of the fitted preparation, without fitting them.

    Each raw sweep has a gain and an offset of its own. All else comes from the posterior.

    Args:
        posterior: The fit.
        recordings: Data of a kind that was fitted, in any form that `Problem` takes. A dict gives
            them by condition.
        level: The probability of the predictive interval.
        draws: How many draws to predict with.
        seed: Fixes the noise of that interval.
        capacitive_mask: As in `Problem`.

    Returns:
        A row for each sweep, and for each further signal of it. `log_predictive_density` is that
        of all its `samples` together, `rmse` is that of the median prediction in the sweep's unit,
        and `coverage` is the fraction of the samples within the predictive interval.
    """
    if not isinstance(posterior, Posterior):
        raise InputError(f"posterior must be the result of a fit, not {type(posterior).__name__}.")
    probabilities = get_tail_probabilities(level)
    rng = np.random.default_rng(seed)
    rows = []
    for condition, source in iterate_sources(recordings):
        if condition is None and posterior.conditions:
            raise InputError(
                "The fit has conditions. Give the recordings by condition, as in "
                f"{{{posterior.conditions[0]!r}: recording}}."
            )
        fit = posterior if condition is None else posterior.condition(condition)
        trials = build_held_out_trials(fit.problem, fit.sample(draws), source, capacitive_mask)
        rows += [_score_trial(trial, probabilities, rng) for trial in trials]
    if not rows:
        raise InputError("recordings is empty. Give at least one recording.")
    return pd.DataFrame(rows).set_index("sweep")


def _score_trial(
    held_out: HeldOutTrial, probabilities: np.ndarray, rng: np.random.Generator
) -> dict[str, str | float]:
    (trial,) = held_out.experiment.trials
    log_likelihood, predicted = held_out.predict()
    lower, upper = np.nanquantile(predicted + held_out.sample_noise(rng), probabilities, axis=0)
    errors = np.nanmedian(predicted, axis=0) - trial.observed
    return {
        "sweep": trial.name,
        "log_predictive_density": logsumexp(log_likelihood) - math.log(len(log_likelihood)),
        "rmse": math.sqrt(np.mean(errors**2)),
        "coverage": np.mean((lower <= trial.observed) & (trial.observed <= upper)),
        "samples": len(trial.observed),
    }
