"""Multistart search: screen draws from the prior, then run least squares from the best.

Tempering from the prior alone converges, reproducibly, to a broad mode whose density is far below
that of the best one. Every method therefore starts with this search.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from cardiax.errors import InputError
from cardiax.inference.optimizers.levenberg_marquardt import (
    OptimizerState,
    count_evaluations,
    run_iteration,
)
from cardiax.inference.optimizers.starts import (
    SCREENED_DRAWS_PER_START,
    mutate_optima,
    screen_prior,
)
from cardiax.problem.log_density import LogDensity, Points

INITIAL_START_COUNT = 16
STARTS_PER_PARAMETER = 20
MAX_START_COUNT = 160
FULL_SEARCH_MISSED_FRACTION = 0.5
MAX_RESTART_COUNT = 8
MAX_STARTS_BEFORE_MUTATION = 48
GENERATION_COUNT = 5
PARENT_COUNT = 3
MIN_GENERATION_GAIN = 1.0
"""In log density. Without plateaus, a generation that gains less is the last."""
MAX_LOG_DENSITY_DEFICIT = 100.0
"""Without plateaus, the last round omits optima whose log density is this far below the best."""
REFINEMENT_ITERATIONS = 5
TOLERANCE = 0.01
"""In log density."""
INITIAL_DAMPING = 10.0
STALLED_DAMPING = 1e4
"""A start that ends with more damping has stalled on the solver's error, short of an optimum."""
MERGE_DISTANCE = 2.0
"""Starts that end within this Mahalanobis distance have found the same optimum."""


class Round(NamedTuple):
    """How far one set of starts is optimized.

    Attributes:
        iteration_count: The limit on ordinary iterations.
        wide_iteration_count: The limit on those that follow, for the best starts that stalled.
        halving_period: After each this many iterations, the worse half of the starts is stopped.
        min_active_count: Halving leaves this many.
    """

    iteration_count: int
    wide_iteration_count: int
    halving_period: int
    min_active_count: int

    @property
    def total_count(self) -> int:
        return self.iteration_count + self.wide_iteration_count


FULL_ROUND = Round(80, 30, 10, INITIAL_START_COUNT)
BRIEF_ROUND = Round(15, 0, 5, 8)


class Modes(NamedTuple):
    """Distinct optima, best first.

    Attributes:
        z, log_density: The position and the log density of each.
        curvature: The approximate precision matrix at each.
        start_counts: How many starts ended at each.
        simulation_count: The density evaluations that were made to find them.
    """

    z: Points
    log_density: Float[np.ndarray, " mode"]
    curvature: Float[np.ndarray, "mode parameter parameter"]
    start_counts: Int[np.ndarray, " mode"]
    simulation_count: int


class SearchState(NamedTuple):
    """A search between two iterations.

    Attributes:
        optimizer: The starts of the current round.
        round: The limits of that round.
        iteration: The iterations of that round so far.
        round_index, round_count: The rounds before it, and in all.
        parent_objective: The best objective before that round, if it is a generation of mutants.
    """

    optimizer: OptimizerState
    round: Round
    iteration: int
    round_index: int
    round_count: int
    simulation_count: int
    parent_objective: float = -math.inf

    @classmethod
    def from_starts(cls, starts: Points, limits: Round, simulation_count: int) -> SearchState:
        """Build a search of one round, after the `simulation_count` that chose its `starts`."""
        optimizer = OptimizerState.from_starts(starts, INITIAL_DAMPING)
        return cls(optimizer, limits, 0, 0, 1, simulation_count)

    @property
    def progress(self) -> float:
        return (self.round_index + self.iteration / self.round.total_count) / self.round_count

    def get_modes(self) -> Modes:
        """Return the distinct optima so far."""
        return _merge_starts(self.optimizer, self.simulation_count)


def find_modes(
    density: LogDensity,
    rng: np.random.Generator,
    start_count: int | None = None,
    cost_budget: float = math.inf,
) -> Modes:
    """Search the prior's support for the optima of `density`.

    Args:
        density, rng: As in `start_search`.
        start_count: If given, there are this many starts and the search is not extended.
        cost_budget: As in `extend_search`.
    """

    def finish_search(state: SearchState) -> Modes:
        while state.progress < 1:
            state = advance_search(density, state, rng)
        return state.get_modes()

    modes = finish_search(start_search(density, rng, start_count))
    if start_count:
        return modes
    final = finish_search(extend_search(density, modes, rng, cost_budget))
    return final._replace(simulation_count=modes.simulation_count + final.simulation_count)


def refine_modes(density: LogDensity, z: Points) -> Modes:
    """Move optima `z` that were found under other numerics to those of `density`."""
    state = OptimizerState.from_starts(z, INITIAL_DAMPING)
    counts = [run_iteration(density, state, TOLERANCE) for _ in range(REFINEMENT_ITERATIONS)]
    if not np.isfinite(state.objective).any():
        raise InputError(
            "The search found only optima whose solve is unstable with shorter steps. Narrow the "
            "priors, or give a solver with a shorter step."
        )
    return _merge_starts(state, sum(counts))


def start_search(
    density: LogDensity, rng: np.random.Generator, start_count: int | None = None
) -> SearchState:
    """Screen the prior for the first starts.

    Args:
        density: The density to maximize.
        rng: The source of the prior draws.
        start_count: By default `INITIAL_START_COUNT`.
    """
    limits = BRIEF_ROUND if _needs_mutation(density) and not start_count else FULL_ROUND
    count = start_count or INITIAL_START_COUNT
    starts = screen_prior(density, rng, count)
    return SearchState.from_starts(starts, limits, SCREENED_DRAWS_PER_START * count)


def extend_search(
    density: LogDensity, modes: Modes, rng: np.random.Generator, cost_budget: float
) -> SearchState:
    """Add more starts, in proportion to how much the first ones disagree.

    Args:
        density, rng: As in `start_search`.
        modes: The result of the first starts.
        cost_budget: The approximate limit on the cost of the added ones.
    """
    count = _count_extra_starts(density, modes, cost_budget)
    if not count:
        # A search with mutation began with a brief round.
        is_converged = not _needs_mutation(density)
        return _resume_from_modes(modes, FULL_ROUND.total_count if is_converged else 0)
    if _needs_mutation(density):
        count = min(count, MAX_STARTS_BEFORE_MUTATION)
    starts = np.vstack([modes.z, screen_prior(density, rng, count)])
    state = SearchState.from_starts(starts, FULL_ROUND, SCREENED_DRAWS_PER_START * count)
    if _needs_mutation(density):
        return state._replace(round=BRIEF_ROUND, round_count=GENERATION_COUNT + 2)
    return state


def advance_search(
    density: LogDensity, state: SearchState, rng: np.random.Generator
) -> SearchState:
    """Take one iteration of Levenberg-Marquardt.

    Args:
        density: The density to maximize.
        state: The current state, which is not modified.
        rng: The source of mutations.
    """
    if state.iteration == state.round.total_count:
        state = _start_next_round(density, state, rng)
    limits = state.round
    optimizer = state.optimizer.copy()
    if state.iteration == limits.iteration_count:
        _restart_stalled(optimizer)
    is_wide = state.iteration >= limits.iteration_count
    simulation_count = run_iteration(density, optimizer, TOLERANCE, wide=is_wide)
    iteration = state.iteration + 1
    if not optimizer.is_active.any():
        iteration = limits.total_count if is_wide else limits.iteration_count
    elif iteration % limits.halving_period == 0:
        _stop_worse_half(optimizer, limits.min_active_count)
    return state._replace(
        optimizer=optimizer,
        iteration=iteration,
        simulation_count=state.simulation_count + simulation_count,
    )


def _needs_mutation(density: LogDensity) -> bool:
    return density.has_plateaus or density.has_jumps


def _start_next_round(
    density: LogDensity, state: SearchState, rng: np.random.Generator
) -> SearchState:
    # Each round but the last is a generation of mutants.
    modes = state.get_modes()
    starts = modes.z[:MAX_RESTART_COUNT]
    is_last = state.round_index + 2 == state.round_count
    best_objective = float(modes.log_density[0])
    if not density.has_plateaus:  # It can take several generations to leave a plateau.
        is_last |= best_objective < state.parent_objective + MIN_GENERATION_GAIN
        if is_last:
            deficits = best_objective - modes.log_density[:MAX_RESTART_COUNT]
            starts = starts[deficits < MAX_LOG_DENSITY_DEFICIT]
    if not is_last:
        parents = slice(PARENT_COUNT)
        mutants = mutate_optima(density, modes.z[parents], modes.curvature[parents], rng)
        starts = np.vstack([starts, mutants])
    return state._replace(
        optimizer=OptimizerState.from_starts(starts, INITIAL_DAMPING),
        round=FULL_ROUND if is_last else BRIEF_ROUND,
        iteration=0,
        round_index=state.round_count - 1 if is_last else state.round_index + 1,
        parent_objective=best_objective,
    )


def _resume_from_modes(modes: Modes, iteration: int) -> SearchState:
    # A full round at `iteration`, with a start for each that ended at one of `modes`.
    index = np.arange(len(modes.z)).repeat(modes.start_counts)
    state = SearchState.from_starts(modes.z[index], FULL_ROUND, 0)
    optimizer = state.optimizer._replace(
        objective=modes.log_density[index], curvature=modes.curvature[index]
    )
    return state._replace(optimizer=optimizer, iteration=iteration)


def _count_extra_starts(density: LogDensity, modes: Modes, cost_budget: float) -> int:
    # With successive halving, the mean start is active for two periods.
    iteration_cost = count_evaluations(density.dimension) * density.cost
    affordable_count = cost_budget / (2 * FULL_ROUND.halving_period * iteration_cost)
    if affordable_count < INITIAL_START_COUNT:
        return 0
    # The more starts missed the best optimum, the likelier it is that all missed a better one.
    missed_fraction = 1 - modes.start_counts[0] / INITIAL_START_COUNT
    full_count = min(affordable_count, STARTS_PER_PARAMETER * density.dimension, MAX_START_COUNT)
    return int(full_count * min(missed_fraction / FULL_SEARCH_MISSED_FRACTION, 1))


def _stop_worse_half(state: OptimizerState, min_count: int) -> None:
    active = np.flatnonzero(state.is_active)
    ranked = active[np.argsort(-state.objective[active])]
    state.is_active[ranked[max(min_count, len(ranked) // 2) :]] = False


def _restart_stalled(state: OptimizerState) -> None:
    best = np.argsort(-state.objective)[:MAX_RESTART_COUNT]
    stalled = best[state.damping[best] > STALLED_DAMPING]
    state.is_active[:] = False
    state.is_active[stalled] = True
    state.damping[stalled] = INITIAL_DAMPING


def _merge_starts(state: OptimizerState, simulation_count: int) -> Modes:
    # Greedy clustering: each start joins the best start within `MERGE_DISTANCE` of it.
    state = state.take(np.argsort(-state.objective))
    offsets = state.z[None] - state.z[:, None]
    is_near = np.sum((offsets @ state.curvature) * offsets, axis=-1) < MERGE_DISTANCE**2
    cluster = np.full(len(is_near), -1)
    for index in range(len(is_near)):
        if cluster[index] < 0:
            cluster[is_near[index] & (cluster < 0)] = index
    representatives, start_counts = np.unique(cluster, return_counts=True)
    best = state.take(representatives)
    return Modes(best.z, best.objective, best.curvature, start_counts, simulation_count)
