"""The linear log-odds decoder, and its direct fit by logistic regression."""

import warnings
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy
from jaxtyping import Float
from numpy.typing import ArrayLike

from cardiax.errors import FitWarning, InputError
from cardiax.sensors.binned import to_activity_matrix
from cardiax.sensors.objective import Objective
from cardiax.sensors.patterns import PatternCounts

_MAX_ITERATIONS = 200
# Both limits on the gradient are in units of its standard error.
_GRADIENT_TOLERANCE = 1e-4
_GRADIENT_WARNING_THRESHOLD = 1e-2


@dataclass(frozen=True, eq=False)
class Decoder:
    """A linear classifier that predicts a stimulus where its log odds are positive.

        log p(stimulus | s) / p(no stimulus | s) = bias + weights . s

    Attributes:
        weights: The log odds ratio of each electrode.
        bias: The log odds when all electrodes are silent.
    """

    weights: Float[np.ndarray, " electrode"]
    bias: float

    def log_odds(self, activity: ArrayLike) -> Float[np.ndarray, " bin"]:
        """Compute the log odds of a stimulus in each bin.

        Args:
            activity: A (bin, electrode) array of 0 and 1, dense or sparse.
        """
        matrix = to_activity_matrix(activity)
        if matrix.shape[1] != len(self.weights):
            raise InputError(
                f"activity has {matrix.shape[1]} columns, but the decoder has {len(self.weights)} "
                "electrodes. Pass the columns that it was fitted to."
            )
        return self.bias + matrix @ self.weights


def fit_logistic(data: PatternCounts, objective: Objective) -> Decoder:
    """Maximize the stimulus's term of the pseudolikelihood, which determines the whole decoder.

    The optimizer is the trust-region Newton conjugate gradient method (Steihaug 1983). The
    patterns stay sparse, so the cost is proportional to their number of spikes.

    Args:
        data: The training data.
        objective: The class weights and the penalty.
    """
    patterns = data.patterns.astype(float)
    ridge = objective.resolve_ridge(data)
    negative_weights, positive_weights = objective.compute_weights(data).T
    pattern_weights = negative_weights + positive_weights
    stimulus_rate = positive_weights.sum()

    # The coordinates x are centered, and scaled to unit curvature at the initial point.
    # x[:-1] determines the weights, and x[-1] the bias.
    mean_activity = pattern_weights @ patterns
    bias_curvature = stimulus_rate * (1 - stimulus_rate)
    weight_curvature = bias_curvature * mean_activity * (1 - mean_activity)
    weight_scale = data.is_variable / np.sqrt(weight_curvature + ridge + 1 / data.bin_count)
    bias_scale = 1 / np.sqrt(bias_curvature)

    def to_decoder(x: np.ndarray) -> Decoder:
        weights = weight_scale * x[:-1]
        return Decoder(weights, bias_scale * x[-1] - mean_activity @ weights)

    def compute_log_odds(x: np.ndarray) -> np.ndarray:
        decoder = to_decoder(x)
        return decoder.bias + patterns @ decoder.weights

    def backpropagate_gradient(log_odds_gradient: np.ndarray, x: np.ndarray) -> np.ndarray:
        # The chain rule from each pattern's log odds to x, plus the gradient of the penalty.
        bias_gradient = log_odds_gradient.sum()
        weight_gradient = log_odds_gradient @ patterns - bias_gradient * mean_activity
        weight_gradient += ridge * weight_scale * x[:-1]
        return np.append(weight_scale * weight_gradient, bias_scale * bias_gradient)

    def compute_loss_and_gradient(x: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = compute_log_odds(x)
        loss = np.sum(pattern_weights * np.logaddexp(0, log_odds) - positive_weights * log_odds)
        penalty = ridge / 2 * np.sum((weight_scale * x[:-1]) ** 2)
        residuals = pattern_weights * scipy.special.expit(log_odds) - positive_weights
        return loss + penalty, backpropagate_gradient(residuals, x)

    # All Hessian-vector products of one iteration share x. Its bytes are the cache key.
    @lru_cache(maxsize=1)
    def compute_curvature(x_bytes: bytes) -> np.ndarray:
        probability = scipy.special.expit(compute_log_odds(np.frombuffer(x_bytes)))
        return pattern_weights * probability * (1 - probability)

    def multiply_hessian(x: np.ndarray, vector: np.ndarray) -> np.ndarray:
        curvature = compute_curvature(x.tobytes())
        return backpropagate_gradient(curvature * compute_log_odds(vector), vector)

    standard_error = 1 / np.sqrt(data.bin_count)
    initial_bias = scipy.special.logit(stimulus_rate)
    result = scipy.optimize.minimize(
        compute_loss_and_gradient,
        np.append(np.zeros_like(mean_activity), initial_bias / bias_scale),
        jac=True,
        hessp=multiply_hessian,
        method="trust-ncg",
        options={"gtol": _GRADIENT_TOLERANCE * standard_error, "maxiter": _MAX_ITERATIONS},
    )
    if np.abs(result.jac).max() > _GRADIENT_WARNING_THRESHOLD * standard_error:
        message = f"The logistic fit did not converge with ridge={ridge:g}. Increase ridge."
        warnings.warn(message, FitWarning, stacklevel=2)
    return to_decoder(result.x)
