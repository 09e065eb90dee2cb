"""An ensemble of adaptive Markov chains on the posterior, run until its diagnostics pass.

A stored chain is a quarter of the walkers, one after another, each with its own successive states.
An ESS or R-hat of the stored draws therefore detects a walker that has not moved, and never counts
a resampled copy as an independent draw.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from cardiax.checks import MAX_MODES, MAX_R_HAT, MIN_ESS, Check
from cardiax.curves.weights import select_evenly
from cardiax.inference.samplers.base import CHAIN_COUNT, Draws, Sampler
from cardiax.inference.samplers.ensemble_history import (
    MIN_MOVES_TO_FIT,
    RECORD_COUNT,
    EnsembleState,
    arrange_chains,
    extend_history,
)
from cardiax.inference.samplers.evidence import estimate_from_mixture, estimate_from_surrogate
from cardiax.inference.samplers.jump_rates import JumpRates
from cardiax.inference.samplers.moves import UNIFORM_MOVE_PROBABILITIES, Walkers
from cardiax.inference.samplers.surrogate_moves import finalize_surrogate, start_surrogate
from cardiax.posterior.diagnostics import compute_r_hat
from cardiax.problem.log_density import LogDensity

FALLBACK_MODE_FRACTION = 0.3
MIN_ESS_PER_WALKER = 2
"""Walkers that never moved would still give an ESS of about one each."""
MAX_ESS_PER_WALKER = 8.5
PILOT_ESS_PER_WALKER = 4
R_HAT_MARGIN = 0.001
MIN_OVERLAP_COUNT = 20
"""With less, the evidence that a mixture gives is less accurate than that from a surrogate."""
SURROGATE_MOVE_COST = 2e4
"""Of one walker's trajectories, with their share of the training."""


@dataclass(frozen=True)
class _Ensemble(Sampler[EnsembleState]):
    """The moves and the adaptation. A subclass supplies the stopping rule.

    Attributes:
        walker_count: A multiple of `CHAIN_COUNT`.
        draw_count: How many draws to return. By default, `RECORD_COUNT` for each walker.
        cost_budget: A cost at which the stopping rule is relaxed.
        surrogate_cost: A surrogate is trained if the run would otherwise cost more than this.
    """

    walker_count: int
    draw_count: int | None = None
    cost_budget: float = math.inf
    surrogate_cost: float = math.inf

    label: ClassVar[str] = "sampling"
    state_type: ClassVar[type] = EnsembleState
    is_open_ended: ClassVar[bool] = True

    @property
    def population_size(self) -> int:
        return self.walker_count

    @property
    def record_count(self) -> int:
        """The number of records of each walker that `draw_count` requires."""
        return max(RECORD_COUNT, math.ceil((self.draw_count or 0) / self.walker_count))

    def init(
        self, density: LogDensity, previous: Draws | None, rng: np.random.Generator
    ) -> EnsembleState:
        assert previous is not None and previous.mode_mixture and previous.proposal_mixture
        z = previous.resample(rng, self.walker_count)
        proposal = previous.proposal_mixture
        return EnsembleState(
            history=Walkers(z, density.compute_terms(z)).take(np.newaxis),
            stride=1,
            move_count=0,
            move_probabilities=UNIFORM_MOVE_PROBABILITIES,
            mode_mixture=previous.mode_mixture,
            fallback_mixture=proposal.blend(previous.mode_mixture, FALLBACK_MODE_FRACTION),
            first_mixture=proposal,
            second_mixture=proposal,
            surrogate=None,
            jumps=JumpRates.from_dimension(density.dimension),
            ess=0.0,
            progress=0.0,
            simulation_count=len(z),
        )

    def step(
        self, density: LogDensity, state: EnsembleState, rng: np.random.Generator
    ) -> EnsembleState:
        if self._needs_surrogate(density, state):
            surrogate, count = start_surrogate(density, state.history, rng)
            state = state._replace(
                surrogate=surrogate, simulation_count=state.simulation_count + count
            )
        state = extend_history(density, state, rng, self.record_count)

        cost = state.simulation_count * density.cost
        if state.surrogate:
            cost += state.surrogate.move_count * self.walker_count * SURROGATE_MOVE_COST
        progress = self._compute_progress(state.ess, cost)
        if progress >= 1:
            has_all_records = len(state.history.z) >= self.record_count
            progress = 1.0 if has_all_records and self._has_converged(state.history) else 0.99
        return state._replace(progress=progress)

    def get_draws(self, density: LogDensity, state: EnsembleState) -> Draws | None:
        if not state.move_count:
            return None
        draw_count = self.draw_count or RECORD_COUNT * self.walker_count
        chain_length = math.ceil(draw_count / CHAIN_COUNT)
        record_count = max(RECORD_COUNT, math.ceil(CHAIN_COUNT * chain_length / self.walker_count))
        chains = arrange_chains(state.history, record_count)
        chains = chains.take(np.s_[:, select_evenly(chains.z.shape[1], chain_length)])
        return Draws(
            z=chains.z,
            stats={"sse": chains.terms.sse, "lp": chains.terms.log_density},
            mode_mixture=state.mode_mixture,
            proposal_mixture=state.first_mixture,
            checks=_check_mode_count(len(state.mode_mixture.weight)),
        )

    @abstractmethod
    def _compute_progress(self, ess: float, cost: float) -> float: ...

    @abstractmethod
    def _has_converged(self, history: Walkers) -> bool: ...

    def _needs_surrogate(self, density: LogDensity, state: EnsembleState) -> bool:
        if state.surrogate or state.move_count < MIN_MOVES_TO_FIT:
            return False
        move_count = max(state.jumps.estimate_move_count(), state.move_count)
        return move_count * self.walker_count * density.cost > self.surrogate_cost


class EnsembleMcmc(_Ensemble):
    """Stops when ESS and R-hat pass, and estimates the evidence.

    Beyond `cost_budget`, the required ESS falls toward the minimum that passes. A preceding
    sampler must supply both mixtures of `Draws`.
    """

    max_r_hat: ClassVar[float] = MAX_R_HAT - R_HAT_MARGIN

    def get_draws(self, density: LogDensity, state: EnsembleState) -> Draws | None:
        draws = super().get_draws(density, state)
        if draws is None or state.progress < 1:
            return draws
        # `first_mixture` was fitted to the second half, and so is independent of the first.
        records = select_evenly(len(state.history.z), RECORD_COUNT)
        first_half = state.history.take(np.s_[records, : self.walker_count // 2])
        rng = np.random.default_rng(state.move_count)
        evidence = estimate_from_mixture(density, state.first_mixture, first_half, rng)
        if evidence.overlap_count < MIN_OVERLAP_COUNT and (trained := state.surrogate):
            evidence = estimate_from_surrogate(
                density, trained.surrogate, trained.integrator, first_half, rng
            )
        if math.isnan(evidence.log_value):
            return draws
        info = {"log_evidence": evidence.log_value, "log_evidence_se": evidence.standard_error}
        return replace(draws, info=info)

    def _compute_progress(self, ess: float, cost: float) -> float:
        # The goal is 8 effective draws for each walker at the budget, and inverse to the cost.
        per_walker = np.clip(8 * self.cost_budget / cost, MIN_ESS_PER_WALKER, MAX_ESS_PER_WALKER)
        return ess / max(self.walker_count * per_walker, MIN_ESS)

    def _has_converged(self, history: Walkers) -> bool:
        z = history.z[select_evenly(len(history.z), RECORD_COUNT)]
        between_chains = compute_r_hat(arrange_chains(history, RECORD_COUNT).z).max()
        early_against_late = compute_r_hat(z.reshape(2, -1, z.shape[-1])).max()
        return max(between_chains, early_against_late) <= self.max_r_hat


class PilotMcmc(_Ensemble):
    """Stops when the posterior's scale is approximately known, or at `cost_budget`."""

    def get_draws(self, density: LogDensity, state: EnsembleState) -> Draws | None:
        draws = super().get_draws(density, state)
        if draws is None or state.surrogate is None or state.progress < 1:
            return draws
        rng = np.random.default_rng(state.move_count)
        surrogate = finalize_surrogate(density, state.surrogate, state.history, rng)
        return replace(draws, surrogate=surrogate)

    def _compute_progress(self, ess: float, cost: float) -> float:
        return max(ess / (PILOT_ESS_PER_WALKER * self.walker_count), cost / self.cost_budget)

    def _has_converged(self, history: Walkers) -> bool:
        return True


def _check_mode_count(mode_count: int) -> tuple[Check, ...]:
    if mode_count < MAX_MODES:
        return ()
    message = (
        f"The posterior has {MAX_MODES} or more separate modes, and some may be missing. Narrow "
        "the priors, for instance to one side of each symmetry."
    )
    return (Check("modes", mode_count, MAX_MODES, passed=False, message=message),)
