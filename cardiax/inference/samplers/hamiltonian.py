"""Hamiltonian Monte Carlo on a `Surrogate`, for a batch of points in single precision."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cardiax._parallel.batches import jit_for_platform
from cardiax.inference.samplers.moves import select_rows
from cardiax.inference.samplers.surrogate import Surrogate, cast_to_single_precision
from cardiax.problem.log_density import Points

TRAJECTORY_COUNT = 2
LEAPFROG_COUNT = 64
TARGET_ACCEPTANCE = 0.75
STEP_SCALE_RANGE = (0.25, 1.5)
"""Each point scales the step by a log-uniform factor, since the ridge's curvature varies."""
MAX_GRADIENT_QUANTILE = 0.9
"""Longer gradients are shortened to this quantile before the metric is fitted to them."""


class Integrator(NamedTuple):
    """In one step, a unit of momentum moves x by `step_size` times a row of `metric`."""

    metric: Float[np.ndarray, "input input"]
    step_size: float

    def adapt(self, acceptance: float) -> Integrator:
        """Move the step size toward `TARGET_ACCEPTANCE`, from the measured `acceptance`."""
        factor = math.exp(2 * (acceptance - TARGET_ACCEPTANCE))
        return self._replace(step_size=factor * self.step_size)


class Transition(NamedTuple):
    """The end points, the rise of the log density at each, and the trajectories' acceptance."""

    x: Points
    gain: Float[np.ndarray, " point"]
    acceptance: float


def fit_metric(surrogate: Surrogate, x: Points) -> Float[np.ndarray, "input input"]:
    """Return a metric for which a step size of about 1 is stable.

    The inverse mass is the geometric mean of the points' covariance and of the inverse covariance
    of their gradients.

    Args:
        surrogate: The density.
        x: Draws from it, whose covariance is the identity.
    """
    gradients = np.array(_compute_gradients(*cast_to_single_precision((surrogate, x))), float)
    lengths = np.linalg.norm(gradients, axis=1, keepdims=True)
    gradients /= np.maximum(lengths / np.quantile(lengths, MAX_GRADIENT_QUANTILE), 1)
    curvatures, directions = np.linalg.eigh(gradients.T @ gradients / len(x))
    curvatures = np.maximum(curvatures, 1)
    return (directions * (curvatures * curvatures.max()) ** -0.25).T


def run_trajectories(
    surrogate: Surrogate,
    integrator: Integrator,
    x: Points,
    rng: np.random.Generator,
    power: float = 1.0,
) -> Transition:
    """Make `TRAJECTORY_COUNT` transitions from each point. Their sequence is reversible.

    Args:
        surrogate, power: The density is surrogate^power times a standard normal^(1 - power).
        integrator: The steps.
        x: The points, in the surrogate's coordinates.
        rng: The source of random numbers.
    """
    low, high = np.log(STEP_SCALE_RANGE)
    step_sizes = integrator.step_size * np.exp(rng.uniform(low, high, (len(x), 1)))
    momenta = rng.standard_normal((TRAJECTORY_COUNT, *x.shape))
    thresholds = rng.standard_exponential((TRAJECTORY_COUNT, len(x)))
    arguments = surrogate, power, integrator.metric, x, step_sizes, momenta, thresholds
    end, gain, is_accepted = jax.device_get(_integrate(*cast_to_single_precision(arguments)))
    return Transition(end, gain, is_accepted.mean())


class _Position(NamedTuple):
    x: Float[Array, "point input"]
    log_density: Float[Array, " point"]
    gradient: Float[Array, "point input"]


def _evaluate_position(surrogate: Surrogate, power: Array | float, x: Array) -> _Position:
    def compute_log_density(x: Array) -> Array:
        return power * surrogate.compute_log_density(x) - (1 - power) * (x**2).sum(axis=1) / 2

    log_density, pull_back = jax.vjp(compute_log_density, x)
    return _Position(x, log_density, *pull_back(jnp.ones_like(log_density)))


@jit_for_platform
def _compute_gradients(surrogate: Surrogate, x: Array) -> Array:
    return _evaluate_position(surrogate, 1.0, x).gradient


@jit_for_platform
def _integrate(
    surrogate: Surrogate,
    power: Array,
    metric: Array,
    x: Array,
    step_sizes: Array,
    momenta: Array,
    thresholds: Array,
) -> tuple[Array, Array, Array]:
    def take_leapfrog_step(_: Array, carry: tuple[_Position, Array]) -> tuple[_Position, Array]:
        position, momentum = carry
        position = _evaluate_position(surrogate, power, position.x + step_sizes * momentum @ metric)
        return position, momentum + step_sizes * position.gradient @ metric.T

    def run_trajectory(start: _Position, inputs: tuple[Array, Array]) -> tuple[_Position, Array]:
        momentum, threshold = inputs
        carry = start, momentum + step_sizes / 2 * start.gradient @ metric.T
        end, end_momentum = lax.fori_loop(0, LEAPFROG_COUNT, take_leapfrog_step, carry)
        end_momentum -= step_sizes / 2 * end.gradient @ metric.T
        kinetic_change = (end_momentum**2 - momentum**2).sum(axis=1) / 2
        is_accepted = kinetic_change - end.log_density + start.log_density < threshold
        return select_rows(is_accepted, end, start), is_accepted

    start = _evaluate_position(surrogate, power, x)
    end, is_accepted = lax.scan(run_trajectory, start, (momenta, thresholds))
    return end.x, end.log_density - start.log_density, is_accepted
