"""Batched maximum-likelihood fits of small Ising models, for the selection of electrodes.

The models are so small that compiling them with JAX would take longer than solving them in NumPy.
"""

import numpy as np
import scipy
from jaxtyping import Float, Int

from cardiax.sensors.enumeration import enumerate_states

type Tables = Float[np.ndarray, "state candidate"]
type Coefficients = Float[np.ndarray, "feature candidate"]

_MAX_ITERATIONS = 200
_MAX_STEP_HALVINGS = 30
_MAX_STEP_SIZE = 3  # The largest change of a coefficient in one iteration.
_DECREMENT_TOLERANCE = 1e-10  # The squared Newton decrement is about twice the excess loss.
_LOSS_TOLERANCE = 1e-14  # A smaller increase of the loss is rounding error.
_HESSIAN_JITTER = 1e-14  # Keeps the Hessian invertible without a penalty.


def fit_frequency_tables(tables: Tables, ridge: float) -> Coefficients:
    """Fit one model to each table, by Newton's method with a backtracking line search.

    Args:
        tables: A column of state frequencies for each candidate model.
        ridge: The coefficient of the penalty on pairwise terms.

    Returns:
        The coefficients of the features of `build_features`.
    """
    features, masks = build_features(len(tables))
    is_pairwise = np.bitwise_count(masks) == 2
    penalty = np.where(is_pairwise, ridge, 0.0)[:, None]

    def compute_loss(x: Coefficients, data_moments: Coefficients) -> tuple[np.ndarray, Tables]:
        log_weights = features @ x
        probability = scipy.special.softmax(log_weights, axis=0)
        # log Z = log weight - log p in any state. In the most probable one, p cannot underflow.
        log_partition = log_weights.max(axis=0) - np.log(probability.max(axis=0))
        return log_partition + np.sum((penalty / 2 * x - data_moments) * x, axis=0), probability

    coefficients = _initialize_coefficients(tables, features, masks, penalty)
    # The loop's arrays hold only the candidates that have not converged.
    active_index = np.arange(tables.shape[1])
    data_moments = features.T @ tables
    loss, probability = compute_loss(coefficients, data_moments)
    for _ in range(_MAX_ITERATIONS):
        x = coefficients[:, active_index]
        gradient = features.T @ probability - data_moments + penalty * x
        step = _solve_newton_system(probability, gradient, masks, penalty)
        is_active = np.sum(gradient * step, axis=0) > _DECREMENT_TOLERANCE

        step /= np.maximum(1, np.abs(step).max(axis=0) / _MAX_STEP_SIZE)
        for _ in range(_MAX_STEP_HALVINGS):
            new_loss, probability = compute_loss(x - step, data_moments)
            has_increased = new_loss > loss + _LOSS_TOLERANCE
            if not has_increased.any():
                break
            step[:, has_increased] /= 2
        coefficients[:, active_index] = x - step

        if not is_active.any():
            break
        active_index = active_index[is_active]
        loss = new_loss[is_active]
        data_moments = data_moments[:, is_active]
        probability = probability[:, is_active]
    return coefficients


def build_features(
    state_count: int,
) -> tuple[Float[np.ndarray, "state feature"], Int[np.ndarray, " feature"]]:
    """Build the sufficient statistics z_i z_j (j <= i), where z_i is bit i of the state's index.

    Args:
        state_count: The number of states, a power of 2.

    Returns:
        The value of each feature in each state, and the bit mask of each feature's units.
    """
    unit_count = state_count.bit_length() - 1
    z = enumerate_states(unit_count)[:, ::-1]
    i, j = np.tril_indices(unit_count)
    return (z[:, i] & z[:, j]).astype(float), (1 << i) | (1 << j)


def _initialize_coefficients(
    tables: Tables, features: np.ndarray, masks: np.ndarray, penalty: np.ndarray
) -> Coefficients:
    # A weighted least-squares fit to the log frequencies. A pseudocount keeps them finite.
    min_frequency = np.min(tables, axis=0, where=tables > 0, initial=1)
    frequencies = tables + min_frequency / len(tables)
    frequencies /= frequencies.sum(axis=0)
    weighted_logs = frequencies * np.log(frequencies)
    centered_logs = weighted_logs - frequencies * weighted_logs.sum(axis=0)
    return _solve_newton_system(frequencies, features.T @ centered_logs, masks, penalty)


def _solve_newton_system(
    probability: Tables, gradient: Coefficients, masks: np.ndarray, penalty: np.ndarray
) -> Coefficients:
    # The Hessian is the covariance of the features. The product of two features is 1 in the
    # states that have all bits of both masks.
    moments = _compute_subset_moments(probability)
    hessian = moments[masks[:, None] | masks] - moments[masks, None] * moments[masks]
    hessian[np.diag_indices(len(masks))] += penalty + _HESSIAN_JITTER
    return np.linalg.solve(hessian.T, gradient.T[..., None])[..., 0].T


def _compute_subset_moments(probability: Tables) -> Tables:
    """Compute, for each bit mask, the probability that all of its bits are 1.

    Args:
        probability: The probability of each state, in a column for each candidate.
    """
    moments = probability.copy()
    for bit in range(len(moments).bit_length() - 1):
        halves = moments.reshape(2**bit, 2, -1)
        halves[:, 0] += halves[:, 1]
    return moments
