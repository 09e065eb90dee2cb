"""Metropolis moves of a whole population, one batch of density evaluations at a time.

A walker selects a component of a fitted mixture by its responsibility at the walker's position,
and proposes a preconditioned Crank-Nicolson step (Cotter et al. 2013) that leaves that component
invariant. The component's transport map follows curved ridges, so steps can be long. The longest
is an independent draw, which can reach another mode.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from cardiax._parallel.batches import map_threaded
from cardiax.inference.samplers.mixture import DEGREES_OF_FREEDOM, Mixture, sample_categorical
from cardiax.problem.log_density import LogDensity, LogDensityTerms, Points

STEP_SIZES, AXIS_FRACTIONS = np.transpose(
    [(1, 1), (0.7, 1), (0.3, 1), (0.08, 1), (1, 0.4), (1, 0.15), (1, 0), (0.5, 0.3), (0.4, 0.08)]
)
"""For each kind of move, its Crank-Nicolson step size and the probability that it updates a given
axis. Every move updates at least one axis."""
MOVE_KIND_COUNT = len(STEP_SIZES)
INDEPENDENT_MOVE_INDEX = 0
"""This kind also draws its component independently of the walker's position."""
UNIFORM_MOVE_PROBABILITIES = np.full(MOVE_KIND_COUNT, 1 / MOVE_KIND_COUNT)
MAX_OVERHEAD_BOUND_COST = 50_000
"""Below this cost of an evaluation Python's overhead dominates, so a thread takes two batches."""


class Walkers(NamedTuple):
    """Points and their log density terms, with any leading axes."""

    z: Float[np.ndarray, "*walker parameter"]
    terms: LogDensityTerms

    def take(self, index: object) -> Walkers:
        return jax.tree.map(lambda values: values[index], self)


def concatenate_walkers(parts: Sequence[Walkers], axis: int = 0) -> Walkers:
    return jax.tree.map(lambda *values: np.concatenate(values, axis), *parts)


def select_rows[T](is_accepted: Any, proposed: T, current: T) -> T:
    """Take each row from `proposed` where `is_accepted`, and elsewhere from `current`."""
    xp = is_accepted.__array_namespace__()
    return jax.tree.map(lambda new, old: xp.where(is_accepted, new.T, old.T).T, proposed, current)


type LogTarget = Callable[[Walkers], Float[np.ndarray, " walker"]]


class _ChainState(NamedTuple):
    """Walkers as a mixture sees them.

    `log_ratio` is the log target minus the mixture's log density. The proposal is reversible with
    respect to the mixture, so acceptance depends on this alone.
    """

    walkers: Walkers
    standard: Float[np.ndarray, "walker component axis"]
    responsibilities: Float[np.ndarray, "walker component"]
    log_ratio: Float[np.ndarray, " walker"]

    @classmethod
    def from_walkers(cls, walkers: Walkers, mixture: Mixture, log_target: LogTarget) -> _ChainState:
        standard = mixture.standardize(walkers.z)
        responsibilities, log_mixture = mixture.compute_responsibilities(standard)
        return cls(walkers, standard, responsibilities, log_target(walkers) - log_mixture)


def move_walkers(
    density: LogDensity,
    mixtures: Sequence[Mixture],
    walkers: Walkers,
    rng: np.random.Generator,
    move_probabilities: np.ndarray,
    record_count: int,
    stride: int,
    log_target: LogTarget = lambda walkers: walkers.terms.log_density,
) -> tuple[Walkers, np.ndarray]:
    """Move every walker `record_count * stride` times.

    Args:
        density: Evaluates the proposals.
        mixtures: One proposal mixture for each equal part of the population.
        walkers: The population.
        rng: Spawns one generator for each group of walkers, whatever the number of cores.
        move_probabilities: The probability of each kind of move.
        record_count: The number of states of each walker to return.
        stride: The number of moves between those states.
        log_target: The log density that the moves leave invariant.

    Returns:
        The states, with axes (record, walker), and adapted `move_probabilities`. These favor the
        moves with the largest mean squared jump among the walkers that the mixture covers worst,
        since those walkers limit the rate of mixing.
    """
    walker_count = len(walkers.z)
    part_size = walker_count // len(mixtures)
    batch_size = math.gcd(density.choose_batch_size(walker_count), part_size)
    batches_per_group = 2 if density.cost < MAX_OVERHEAD_BOUND_COST else 1
    group_size = math.gcd(batch_size * batches_per_group, part_size)
    precision = np.linalg.pinv(np.atleast_2d(np.cov(walkers.z.T)), hermitian=True)

    def move_group(offset: int, rng: np.random.Generator) -> tuple[Walkers, np.ndarray]:
        mixture = mixtures[offset // part_size]
        group = walkers.take(slice(offset, offset + group_size))
        current = _ChainState.from_walkers(group, mixture, log_target)
        records = []
        jump_totals = np.zeros((2, MOVE_KIND_COUNT))
        for move_number in range(1, record_count * stride + 1):
            move_index = sample_categorical(move_probabilities[None], rng.random(group_size))
            z = _propose_points(rng, mixture, current, move_index)
            evaluated = Walkers(z, density.compute_terms_serially(z, batch_size))
            proposed = _ChainState.from_walkers(evaluated, mixture, log_target)
            with np.errstate(invalid="ignore"):
                log_acceptance = proposed.log_ratio - current.log_ratio
                is_accepted = log_acceptance > -rng.standard_exponential(group_size)
            jump_totals += _measure_jumps(current, z, is_accepted, move_index, precision)
            current = select_rows(is_accepted, proposed, current)
            if move_number % stride == 0:
                records.append(current.walkers.take(np.newaxis))
        return concatenate_walkers(records), jump_totals

    offsets = range(0, walker_count, group_size)
    results = map_threaded(move_group, offsets, rng.spawn(len(offsets)))
    histories, jump_totals = zip(*results, strict=True)
    proposal_counts, squared_jumps = np.sum(jump_totals, axis=0)
    adapted = _adapt_move_probabilities(proposal_counts, squared_jumps)
    return concatenate_walkers(histories, axis=1), adapted


def _propose_points(
    rng: np.random.Generator,
    mixture: Mixture,
    current: _ChainState,
    move_index: Int[np.ndarray, " walker"],
) -> Points:
    count, dimension = current.walkers.z.shape
    is_independent = move_index == INDEPENDENT_MOVE_INDEX
    uniform_draws = rng.random((count, dimension))
    cutoff = np.maximum(AXIS_FRACTIONS[move_index], uniform_draws.min(axis=1))
    step_size = np.where(uniform_draws <= cutoff[:, None], STEP_SIZES[move_index, None], 0.0)

    probabilities = np.where(is_independent[:, None], mixture.weight, current.responsibilities)
    component = sample_categorical(probabilities, rng.random(count))
    standard = current.standard[np.arange(count), component]
    standard[is_independent] = 0

    # A t distribution is a scale mixture of normals. Draw the scale given the position.
    degrees = np.where(is_independent, DEGREES_OF_FREEDOM, DEGREES_OF_FREEDOM + dimension)
    scale = np.sqrt((DEGREES_OF_FREEDOM + np.sum(standard**2, axis=1)) / rng.chisquare(degrees))
    innovation = scale[:, None] * rng.standard_normal((count, dimension))
    proposed = np.sqrt(1 - step_size**2) * standard + step_size * innovation
    return mixture.unstandardize(component, proposed)


def _measure_jumps(
    current: _ChainState,
    proposed_z: Points,
    is_accepted: np.ndarray,
    move_index: np.ndarray,
    precision: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    # By kind of move: the proposals and the accepted squared Mahalanobis jumps, of the half of
    # the walkers with the highest `log_ratio`.
    median = np.sort(current.log_ratio)[len(proposed_z) // 2]
    is_undercovered = current.log_ratio >= median
    jump = proposed_z - current.walkers.z
    squared_jump = np.sum(jump @ precision * jump, axis=1)
    is_counted = is_undercovered & is_accepted
    return (
        np.bincount(move_index[is_undercovered], minlength=MOVE_KIND_COUNT),
        np.bincount(move_index[is_counted], squared_jump[is_counted], MOVE_KIND_COUNT),
    )


def _adapt_move_probabilities(proposal_counts: np.ndarray, squared_jumps: np.ndarray) -> np.ndarray:
    scores = (squared_jumps / (proposal_counts + 1) + 1e-12) ** 2
    # The uniform part keeps every kind of move in use, so that its score stays current.
    return 0.8 * scores / scores.sum() + 0.2 * UNIFORM_MOVE_PROBABILITIES
