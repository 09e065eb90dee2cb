"""Functions of unnormalized log importance weights."""

import math

import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from cardiax.curves.weights import compute_kish_ess

BACKTRACKING_FACTOR = 0.9
MAX_BACKTRACKING_STEPS = 400

type LogWeights = Float[np.ndarray, " point"]


def compute_log_weight_ess(log_weights: LogWeights) -> float:
    """Return Kish's effective sample size.

    Args:
        log_weights: Unnormalized log weights. If none is finite, the result is 0.
    """
    if not np.isfinite(log_weights).any():
        return 0.0
    return compute_kish_ess(softmax(log_weights))


def compute_log_mean_error(log_weights: LogWeights) -> float:
    """Return the standard error of the logarithm of the mean of independent weights.

    Args:
        log_weights: Unnormalized log weights. If none is finite, the result is infinite.
    """
    effective_sample_size = compute_log_weight_ess(log_weights)
    if effective_sample_size == 0:
        return math.inf
    return math.sqrt(max(1 / effective_sample_size - 1 / len(log_weights), 0))


def find_tempering_step(log_ratios: LogWeights, min_ess_fraction: float, max_step: float) -> float:
    """Return the largest exponent for which the weights ratio^exponent keep enough of the ESS.

    Args:
        log_ratios: The log density ratio at each point. Those that are not finite are ignored.
        min_ess_fraction: The smallest acceptable ESS, as a fraction of the number of points.
        max_step: The first exponent to try. It is returned exactly if it is acceptable.
    """
    log_ratios = log_ratios[np.isfinite(log_ratios)]
    steps = max_step * BACKTRACKING_FACTOR ** np.arange(MAX_BACKTRACKING_STEPS)
    for step in steps:
        if compute_log_weight_ess(step * log_ratios) >= min_ess_fraction * len(log_ratios):
            return step
    return steps[-1]
