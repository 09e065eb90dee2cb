"""Surrogate transitions (Liu 2001): many cheap steps on a `Surrogate`, corrected by one solve.

A walker makes several transitions of Hamiltonian Monte Carlo that are reversible with respect to
the surrogate. The end point is accepted by the ratio of the true density to the surrogate, so the
surrogate's error affects only the rate of acceptance, and not the posterior.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cardiax._parallel.batches import CPU_BATCH_SIZE, map_threaded
from cardiax._parallel.deadline import check_deadline, get_deadline
from cardiax.inference.samplers.hamiltonian import Integrator, fit_metric, run_trajectories
from cardiax.inference.samplers.moves import Walkers, concatenate_walkers, select_rows
from cardiax.inference.samplers.surrogate import Network, Surrogate
from cardiax.inference.samplers.surrogate_fitting import (
    Examples,
    Projection,
    concatenate_examples,
    train_surrogate,
)
from cardiax.problem.log_density import LogDensity, Points

INITIAL_STEP_SIZE = 0.3
TRAINING_INTERVAL_RATIO = 1.5
"""The surrogate is trained again once the moves have grown by this factor, so ever more rarely."""
MIN_RELATIVE_SD = 1e-7
CONCENTRATION_STEP_COUNT = 5
CONCENTRATED_FRACTION = 0.75
MAX_RELATIVE_RADIUS = 5
"""A point that is further from the center, in median distances, belongs to another mode."""
MAX_PROJECTED_COUNT = 256
INITIAL_EXAMPLE_COUNT = 2048
MAX_RESIDUAL_ENTRIES = 2**23
JITTER = 0.05
"""The first examples are walkers, moved by this fraction of the difference between two others."""


class SurrogateState(NamedTuple):
    """The surrogate, what it is trained on, and the settings of its trajectories.

    Attributes:
        move_count: The surrogate transitions of each walker so far.
        trained_move_count: Those that preceded the last training.
    """

    surrogate: Surrogate
    projection: Projection
    examples: Examples
    integrator: Integrator
    move_count: int
    trained_move_count: int


def start_surrogate(
    density: LogDensity, history: Walkers, rng: np.random.Generator
) -> tuple[SurrogateState, int]:
    """Solve the first examples and train on them. Also return the number of simulations.

    Args:
        density: The density to approximate.
        history: The walkers' recent states, with axes (record, walker).
        rng: The source of random numbers.
    """
    points = history.z.reshape(-1, density.dimension)
    own, first, second = rng.choice(points, (3, INITIAL_EXAMPLE_COUNT))
    z = own + JITTER * (first - second)
    chunk_size = max(MAX_RESIDUAL_ENTRIES // density.data_residual_count, CPU_BATCH_SIZE)
    _, typical_residuals = density.compute_residuals(own[: min(chunk_size, MAX_PROJECTED_COUNT)])
    projection = Projection.from_residuals(typical_residuals, density.dimension)
    parts = []
    for offset in range(0, len(z), chunk_size):
        chunk = z[offset : offset + chunk_size]
        terms, residuals = density.compute_residuals(chunk)
        parts.append(Examples(chunk, terms.log_density, projection.apply(residuals)))

    examples = concatenate_examples(parts)
    network = Network.from_random_weights(rng, density.dimension, projection.basis.shape[1] + 1)
    untrained = Surrogate.from_network(network, density.prior_scale)
    surrogate, metric = _adapt_surrogate(density, untrained, examples, history, rng)
    state = SurrogateState(
        surrogate, projection, examples, Integrator(metric, INITIAL_STEP_SIZE), 0, 0
    )
    return state, len(typical_residuals) + len(z)


def move_by_surrogate(
    density: LogDensity,
    state: SurrogateState,
    history: Walkers,
    rng: np.random.Generator,
    move_count: int,
) -> tuple[Walkers, SurrogateState]:
    """Move every walker `move_count` times, and meanwhile train the next surrogate if it is due.

    Args:
        density: The density that the moves leave invariant.
        state: The current state, which is not modified.
        history: The walkers' recent states, with axes (record, walker). The last is moved.
        rng: Spawns one generator for each task, whatever the number of cores.
        move_count: The number of solves of each walker.

    Returns:
        The walkers after each move, and the next state.
    """
    walker_count = history.z.shape[1]
    group_size = math.gcd(density.choose_batch_size(walker_count), walker_count)
    groups = [
        history.take(np.s_[-1, i : i + group_size]) for i in range(0, walker_count, group_size)
    ]
    tasks: list[Callable[[np.random.Generator], Any]] = [
        partial(_move_group, density, state, group, move_count) for group in groups
    ]
    is_due = state.move_count > TRAINING_INTERVAL_RATIO * state.trained_move_count
    if is_due:
        tasks.insert(
            0, partial(_adapt_surrogate, density, state.surrogate, state.examples, history)
        )
    results = map_threaded(operator.call, tasks, rng.spawn(len(tasks)))
    if is_due:
        surrogate, metric = results.pop(0)
        state = state._replace(
            surrogate=surrogate,
            integrator=state.integrator._replace(metric=metric),
            trained_move_count=state.move_count,
        )

    records, examples, acceptances = zip(*results, strict=True)
    return concatenate_walkers(records, axis=1), state._replace(
        examples=concatenate_examples([state.examples, *examples]),
        integrator=state.integrator.adapt(float(np.mean(acceptances))),
        move_count=state.move_count + move_count,
    )


def finalize_surrogate(
    density: LogDensity, state: SurrogateState, history: Walkers, rng: np.random.Generator
) -> Surrogate:
    """Train on all examples, and change to the coordinates in which the metric is the identity.

    Args:
        density, state, history, rng: As in `move_by_surrogate`.
    """
    surrogate, metric = _adapt_surrogate(density, state.surrogate, state.examples, history, rng)
    whitening = surrogate.whitening @ np.linalg.inv(metric)
    return surrogate.change_coordinates(surrogate.origin, whitening)


def _adapt_surrogate(
    density: LogDensity,
    surrogate: Surrogate,
    examples: Examples,
    history: Walkers,
    rng: np.random.Generator,
) -> tuple[Surrogate, np.ndarray]:
    """Whiten the coordinates, train the surrogate, and return it with its metric."""
    z = rng.choice(history.z.reshape(-1, density.dimension), INITIAL_EXAMPLE_COUNT)
    surrogate = surrogate.change_coordinates(*_whiten_robustly(z, density.prior_scale))
    typical_log_density = float(np.median(history.terms.log_density[-1]))
    surrogate = train_surrogate(surrogate, examples, typical_log_density, rng)
    check_deadline(get_deadline())  # Both calls compile for seconds.
    return surrogate, fit_metric(surrogate, surrogate.to_inputs(z))


def _whiten_robustly(z: Points, prior_scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and a whitening matrix of `z`, without the points at a distant minor mode."""

    def whiten(kept: Points) -> tuple[np.ndarray, np.ndarray]:
        covariance = np.cov(kept.T) + np.diag(MIN_RELATIVE_SD * prior_scale) ** 2
        return kept.mean(axis=0), np.linalg.inv(np.linalg.cholesky(covariance)).T

    # These are the concentration steps of Rousseeuw and Van Driessen (1999).
    origin, whitening = whiten(z)
    for _ in range(CONCENTRATION_STEP_COUNT):
        radii = np.linalg.norm((z - origin) @ whitening, axis=1)
        origin, whitening = whiten(z[radii <= np.quantile(radii, CONCENTRATED_FRACTION)])
    return whiten(z[radii <= MAX_RELATIVE_RADIUS * np.median(radii)])


def _move_group(
    density: LogDensity,
    state: SurrogateState,
    group: Walkers,
    move_count: int,
    rng: np.random.Generator,
) -> tuple[Walkers, Examples, float]:
    records = []
    examples = []
    acceptance = 0.0
    for _ in range(move_count):
        x = state.surrogate.to_inputs(group.z)
        transition = run_trajectories(state.surrogate, state.integrator, x, rng)
        z = state.surrogate.to_points(transition.x)
        terms, residuals = density.compute_residuals_serially(z)
        log_acceptance = terms.log_density - group.terms.log_density - transition.gain
        is_accepted = log_acceptance > -rng.standard_exponential(len(z))
        group = select_rows(is_accepted, Walkers(z, terms), group)
        records.append(group.take(np.newaxis))
        examples.append(Examples(z, terms.log_density, state.projection.apply(residuals)))
        acceptance += transition.acceptance / move_count
    return concatenate_walkers(records), concatenate_examples(examples), acceptance
