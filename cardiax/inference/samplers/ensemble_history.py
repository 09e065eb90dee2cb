"""The history of an ensemble of Markov chains, and the proposals that are adapted to it.

Each half of the ensemble proposes from a mixture fitted to the other half's history, so that no
walker's proposal is fitted to its own past. On a ridge that no mixture follows, a surrogate of the
density takes over most of the moves.
"""

import math
from typing import NamedTuple

import jax
import numpy as np

from cardiax._parallel.batches import map_threaded
from cardiax.curves.weights import select_evenly
from cardiax.inference.samplers.base import CHAIN_COUNT
from cardiax.inference.samplers.jump_rates import JumpRates, update_jump_rates
from cardiax.inference.samplers.mixture import Mixture
from cardiax.inference.samplers.mixture_fitting import fit_mixture
from cardiax.inference.samplers.moves import (
    Walkers,
    concatenate_walkers,
    move_walkers,
)
from cardiax.inference.samplers.pruning import drop_unvisited_components
from cardiax.inference.samplers.surrogate_moves import (
    SurrogateState,
    move_by_surrogate,
)
from cardiax.posterior.diagnostics import compute_bulk_ess
from cardiax.problem.log_density import LogDensity

RECORD_COUNT = 16
"""The states of each walker that the diagnostics use, and the fewest that are stored."""
KEPT_HISTORY_FRACTION = 2 / 3
"""The earlier moves are discarded as warm-up, as the run proceeds."""
MAX_SIMULATIONS_PER_STEP = 2**16
MIN_MOVES_TO_FIT = 16
MAX_COMPONENTS = 4
FALLBACK_FRACTION = 0.15
MIN_MOVES_TO_PRUNE = 128
SURROGATE_WARMUP_MOVE_COUNT = 64
"""A new surrogate makes all these moves, in short steps, since they supply its examples."""
MAX_COST_PER_STEP = 1e8


class EnsembleState(NamedTuple):
    """The ensemble's history and its adapted proposals.

    Attributes:
        history: The recorded states, with axes (record, walker).
        stride: The number of moves between records.
        move_count: The number of moves of each walker so far.
        move_probabilities: The probability of each kind of move.
        mode_mixture: Passed on from the preceding sampler.
        fallback_mixture: A fixed part of every proposal, since a mixture fitted to walkers that
            hardly move would keep them from moving.
        first_mixture, second_mixture: The fitted proposals of the two halves of the ensemble.
        surrogate: Proposes most of the moves, once the mixtures have proved too slow.
        jumps: How far each of the two kinds of proposal has recently moved the walkers.
        ess: The smallest bulk ESS of any parameter.
    """

    history: Walkers
    stride: int
    move_count: int
    move_probabilities: np.ndarray
    mode_mixture: Mixture
    fallback_mixture: Mixture
    first_mixture: Mixture
    second_mixture: Mixture
    surrogate: SurrogateState | None
    jumps: JumpRates
    ess: float
    progress: float
    simulation_count: int

    @property
    def walker_count(self) -> int:
        return self.history.z.shape[1]


def extend_history(
    density: LogDensity, state: EnsembleState, rng: np.random.Generator, record_count: int
) -> EnsembleState:
    """Adapt the proposals, move the walkers, and discard the warm-up.

    Args:
        density: The density to sample.
        state: The current state, which is not modified.
        rng: The source of random numbers.
        record_count: The history is thinned once it is three times this long.
    """
    state = _thin_history(_prune_mixtures(state, rng), record_count)
    simulations_per_record = state.stride * state.walker_count
    max_simulations = min(MAX_SIMULATIONS_PER_STEP, MAX_COST_PER_STEP / density.cost)
    added_count = int(np.clip(max_simulations / simulations_per_record, 1, record_count // 2))
    surrogate_count = 0
    if state.surrogate and state.surrogate.move_count < SURROGATE_WARMUP_MOVE_COUNT:
        added_count = min(added_count, 2 + state.surrogate.move_count // (2 * state.stride))
        surrogate_count = added_count
    elif state.surrogate:
        share = state.jumps.choose_surrogate_share()
        surrogate_count = int(share * added_count + rng.random())
    if surrogate_count < added_count:
        state = _refit_mixtures(density, state, rng)
        state = _move_by_mixtures(density, state, rng, added_count - surrogate_count)
    if surrogate_count:
        state = _move_by_surrogate(density, state, rng, surrogate_count)

    move_count = state.move_count + added_count * state.stride
    kept_count = math.ceil(KEPT_HISTORY_FRACTION * move_count / state.stride)
    history = state.history.take(slice(-kept_count, None))
    return state._replace(
        history=history,
        move_count=move_count,
        ess=float(compute_bulk_ess(arrange_chains(history, RECORD_COUNT).z).min()),
        simulation_count=state.simulation_count + added_count * simulations_per_record,
    )


def _refit_mixtures(
    density: LogDensity, state: EnsembleState, rng: np.random.Generator
) -> EnsembleState:
    if state.move_count < MIN_MOVES_TO_FIT:
        return state
    # k components require (32 k)^2 states for each parameter.
    supported_count = math.sqrt(state.move_count * state.walker_count / density.dimension) / 32
    component_count = int(np.clip(supported_count, 1, MAX_COMPONENTS))
    # `state.ess` is that of the slowest parameter, and the narrow axes mix far faster.
    ess = 3 * max(state.ess, state.walker_count)

    def refit_mixture(z: np.ndarray, initial: Mixture, rng: np.random.Generator) -> Mixture:
        return fit_mixture(
            rng,
            z.reshape(-1, density.dimension),
            density.prior_scale,
            component_count,
            initial=initial,
            effective_sample_size=ess,
        )

    first_half, second_half = np.split(state.history.z, 2, axis=1)
    mixtures = (state.first_mixture, state.second_mixture)
    first, second = map_threaded(refit_mixture, (second_half, first_half), mixtures, rng.spawn(2))
    return state._replace(first_mixture=first, second_mixture=second)


def _thin_history(state: EnsembleState, record_count: int) -> EnsembleState:
    length = len(state.history.z)
    if length < 3 * record_count:
        return state
    alternate_records = slice((length - 1) % 2, None, 2)  # includes the last
    return state._replace(history=state.history.take(alternate_records), stride=2 * state.stride)


def _move_by_mixtures(
    density: LogDensity, state: EnsembleState, rng: np.random.Generator, record_count: int
) -> EnsembleState:
    fitted = (state.first_mixture, state.second_mixture)
    records, move_probabilities = move_walkers(
        density,
        [mixture.blend(state.fallback_mixture, FALLBACK_FRACTION) for mixture in fitted],
        state.history.take(-1),
        rng,
        state.move_probabilities,
        record_count,
        state.stride,
    )
    history = concatenate_walkers([state.history, records])
    rates = update_jump_rates(state.jumps.mixture, history.z[-record_count - 1 :], state.stride)
    return state._replace(
        history=history,
        move_probabilities=move_probabilities,
        jumps=state.jumps._replace(mixture=rates),
    )


def _move_by_surrogate(
    density: LogDensity, state: EnsembleState, rng: np.random.Generator, record_count: int
) -> EnsembleState:
    assert state.surrogate
    records, surrogate = move_by_surrogate(
        density, state.surrogate, state.history, rng, record_count * state.stride
    )
    history = concatenate_walkers(
        [state.history, records.take(np.s_[state.stride - 1 :: state.stride])]
    )
    rates = update_jump_rates(state.jumps.surrogate, history.z[-record_count - 1 :], state.stride)
    return state._replace(
        history=history, surrogate=surrogate, jumps=state.jumps._replace(surrogate=rates)
    )


def _prune_mixtures(state: EnsembleState, rng: np.random.Generator) -> EnsembleState:
    if state.move_count < MIN_MOVES_TO_PRUNE:
        return state
    history = state.history
    z = history.z[select_evenly(len(history.z), RECORD_COUNT)]
    mode_mixture, _ = drop_unvisited_components(state.mode_mixture, z)
    fallback_mixture, is_stranded = drop_unvisited_components(state.fallback_mixture, z)
    if is_stranded.any():
        # No proposal would cover these walkers, so none would be accepted from where they are.
        indices = np.arange(len(is_stranded))
        indices[is_stranded] = rng.choice(indices[~is_stranded], is_stranded.sum())
        last_record = history.take(np.s_[-1:, indices])
        history = concatenate_walkers([history.take(slice(-1)), last_record])
    return state._replace(
        history=history, mode_mixture=mode_mixture, fallback_mixture=fallback_mixture
    )


def arrange_chains(history: Walkers, record_count: int) -> Walkers:
    """Select `record_count` records of `history`, and give them the axes (chain, draw).

    The records of one walker are consecutive draws.
    """
    return jax.tree.map(
        lambda values: values.swapaxes(0, 1).reshape(CHAIN_COUNT, -1, *values.shape[2:]),
        history.take(select_evenly(len(history.z), record_count)),
    )
