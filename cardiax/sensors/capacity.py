"""The capacity of a discrete memoryless channel (Blahut 1972; Arimoto 1972)."""

import warnings
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from cardiax.errors import FitWarning

MAX_UPDATES = 1_000_000
_MAX_ADAPTIVE_UPDATES = 100_000
_MIN_GAP_NATS = 1e-15  # Rounding error hides a smaller gap between the bounds.
_MIN_LOG_INPUT = -300  # Avoids subnormal numbers, whose arithmetic is slow.
_MIN_OUTPUT_PROBABILITY = 1e-300  # Keeps the logarithm finite for a state that never occurs.
_STEP_GROWTH_FACTOR = 1.5
_STEP_REDUCTION_FACTOR = 4


@dataclass(frozen=True, eq=False)
class Capacity:
    """Bounds on the capacity of a channel.

    Attributes:
        lower: The lower bound in bits, which is the mutual information under `distribution`.
        upper: The upper bound in bits.
        updates: The number of Blahut-Arimoto updates that were made.
        grid: The values of the environment.
        distribution: The input probability at each point of `grid`.
    """

    lower: float
    upper: float
    updates: int
    grid: Float[np.ndarray, " environment"] = field(repr=False)
    distribution: Float[np.ndarray, " environment"] = field(repr=False)

    @property
    def bits(self) -> float:
        """The lower bound."""
        return self.lower


class _Iterate(NamedTuple):
    # An input distribution r, its divergences D, and the bounds sum(r D) and max(D) in nats.
    log_input: Float[np.ndarray, " environment"]
    distribution: Float[np.ndarray, " environment"]
    divergence: Float[np.ndarray, " environment"]
    lower: float
    upper: float


def compute_capacity(
    grid: Float[np.ndarray, " environment"],
    log_channel: Float[np.ndarray, "environment state"],
    tolerance: float,
    updates: int | None,
) -> Capacity:
    """Run the Blahut-Arimoto algorithm.

    An update multiplies the input distribution r by exp(step_size D), where
    D(x) = KL(p(s | x) || p(s)). For every r, sum(r D) <= capacity <= max(D). The standard step
    size of 1 never decreases the lower bound, but converges slowly when the capacity is small.

    Args:
        grid: The values of the environment x.
        log_channel: log p(s | x).
        tolerance: The relative gap between the bounds at which adaptive updates stop.
        updates: The number of updates of step size 1 from a uniform input. If None, the step
            size is adaptive: it grows while the lower bound increases.
    """
    channel = np.exp(log_channel)
    entropy = -np.sum(channel * np.where(channel > 0, log_channel, 0), axis=1)

    def evaluate_input(log_input: np.ndarray) -> _Iterate:
        # The call overhead of scipy.special.softmax would slow each update by about a quarter.
        distribution = np.exp(log_input - log_input.max())
        distribution /= distribution.sum()
        log_output = np.log(np.maximum(distribution @ channel, _MIN_OUTPUT_PROBABILITY))
        divergence = -entropy - channel @ log_output
        information = (distribution * divergence).sum()
        return _Iterate(log_input, distribution, divergence, information, divergence.max())

    is_adaptive = updates is None
    if is_adaptive and channel.shape[1] == 2:
        current = evaluate_input(_solve_two_state_channel(channel))
    else:
        current = evaluate_input(np.zeros(len(channel)))

    step_size = 1.0
    update_count = 0
    while update_count != updates:
        gap = current.upper - current.lower
        if is_adaptive and gap <= tolerance * current.lower + _MIN_GAP_NATS:
            break
        if is_adaptive and update_count == _MAX_ADAPTIVE_UPDATES:
            message = (
                f"After {update_count:,} updates, the bounds on the capacity differ by "
                f"{gap / current.lower:.2g} of its value, which exceeds tolerance={tolerance:g}. "
                "Report both bounds, or use a coarser grid."
            )
            warnings.warn(message, FitWarning, stacklevel=3)
            break
        update_count += 1
        proposal = evaluate_input(_update_log_input(current, step_size))
        if step_size > 1 and proposal.lower <= current.lower:
            step_size = max(1.0, step_size / _STEP_REDUCTION_FACTOR)
            continue
        current = proposal
        if is_adaptive:
            step_size *= _STEP_GROWTH_FACTOR

    bounds_nats = np.maximum([current.lower, max(current.lower, current.upper)], 0)
    lower_bits, upper_bits = bounds_nats / np.log(2)
    return Capacity(float(lower_bits), float(upper_bits), update_count, grid, current.distribution)


def _update_log_input(current: _Iterate, step_size: float) -> np.ndarray:
    log_input = current.log_input + step_size * (current.divergence - current.upper)
    return np.maximum(log_input - log_input.max(), _MIN_LOG_INPUT)


def _solve_two_state_channel(channel: Float[np.ndarray, "environment 2"]) -> np.ndarray:
    """Compute the log of the optimal input distribution in closed form.

    Its support is the two environments with the most extreme output probabilities.

    Args:
        channel: p(s | x) for two states s.
    """
    # The probabilities of the rarer state have the smaller rounding error.
    probability = channel[:, channel.sum(axis=0).argmin()]
    low = probability.min()
    high = probability.max()
    if low == high:
        return np.zeros(len(channel))

    entropy_difference = _compute_binary_entropy(low) - _compute_binary_entropy(high)
    output_probability = scipy.special.expit(entropy_difference / (high - low))
    # The optimal mass lies between 1/e and 1 - 1/e, so clipping only removes rounding error.
    high_mass = np.clip((output_probability - low) / (high - low), 1 / np.e, 1 - 1 / np.e)
    log_input = np.full(len(channel), -np.inf)
    log_input[[probability.argmin(), probability.argmax()]] = np.log([1 - high_mass, high_mass])
    return log_input


def _compute_binary_entropy(probability: float) -> float:
    return scipy.special.entr(probability) - scipy.special.xlog1py(1 - probability, -probability)
