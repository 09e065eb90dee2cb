"""Tempered sequential Monte Carlo (Del Moral, Doucet and Jasra 2006) from an approximation.

The particles start as draws from a mixture q that covers every mode, and follow the densities
q^(1 - beta) posterior^beta from beta = 0 to 1. The reweighting gives each mode its correct mass.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import softmax

from cardiax.curves.weights import resample_systematic
from cardiax.inference.samplers.base import CHAIN_COUNT, Draws, Sampler
from cardiax.inference.samplers.log_weights import find_tempering_step
from cardiax.inference.samplers.mixture import Mixture
from cardiax.inference.samplers.moves import UNIFORM_MOVE_PROBABILITIES, Walkers, move_walkers
from cardiax.problem.log_density import LogDensity

MIN_ESS_FRACTION = 0.7
MOVES_PER_STEP = 8
OVERSAMPLING_FACTOR = 4
"""The first resampling selects among this many draws for each particle."""
MODE_FRACTION = 0.05
"""The weight of the Laplace approximation in q."""


class SmcState(NamedTuple):
    """The particles at the inverse temperature beta, which is `progress`."""

    particles: Walkers
    mode_mixture: Mixture
    proposal_mixture: Mixture
    move_probabilities: np.ndarray
    progress: float
    simulation_count: int


@dataclass(frozen=True)
class TemperedSmc(Sampler[SmcState]):
    """Requires a preceding sampler that supplies both mixtures of `Draws`.

    Attributes:
        particle_count: A multiple of `CHAIN_COUNT`.
    """

    particle_count: int

    label: ClassVar[str] = "tempering"
    state_type: ClassVar[type] = SmcState
    is_open_ended: ClassVar[bool] = True

    @property
    def population_size(self) -> int:
        return self.particle_count

    def init(
        self, density: LogDensity, previous: Draws | None, rng: np.random.Generator
    ) -> SmcState:
        assert previous is not None and previous.mode_mixture and previous.proposal_mixture
        reference = previous.proposal_mixture.blend(previous.mode_mixture, MODE_FRACTION)
        z = reference.sample(rng, OVERSAMPLING_FACTOR * self.particle_count)
        return SmcState(
            particles=Walkers(z, density.compute_terms(z)),
            mode_mixture=previous.mode_mixture,
            proposal_mixture=previous.proposal_mixture,
            move_probabilities=UNIFORM_MOVE_PROBABILITIES,
            progress=0.0,
            simulation_count=len(z),
        )

    def step(self, density: LogDensity, state: SmcState, rng: np.random.Generator) -> SmcState:
        reference = state.proposal_mixture.blend(state.mode_mixture, MODE_FRACTION)
        particles = state.particles
        log_ratios = particles.terms.log_density - reference.compute_log_density(particles.z)
        remaining = 1 - state.progress
        increment = find_tempering_step(log_ratios, MIN_ESS_FRACTION, remaining)
        beta = 1.0 if increment == remaining else state.progress + increment

        def compute_tempered_density(walkers: Walkers) -> np.ndarray:
            log_reference = reference.compute_log_density(walkers.z)
            return beta * walkers.terms.log_density + (1 - beta) * log_reference

        ancestors = resample_systematic(
            rng.random(), softmax(increment * log_ratios), self.particle_count
        )
        history, move_probabilities = move_walkers(
            density,
            [reference],
            particles.take(ancestors),
            rng,
            state.move_probabilities,
            record_count=1,
            stride=MOVES_PER_STEP,
            log_target=compute_tempered_density,
        )
        return state._replace(
            particles=history.take(-1),
            move_probabilities=move_probabilities,
            progress=beta,
            simulation_count=state.simulation_count + MOVES_PER_STEP * self.particle_count,
        )

    def get_draws(self, density: LogDensity, state: SmcState) -> Draws | None:
        if state.progress == 0:
            return None
        return Draws(
            z=state.particles.z.reshape(CHAIN_COUNT, -1, density.dimension),
            stats={"sse": state.particles.terms.sse.reshape(CHAIN_COUNT, -1)},
            mode_mixture=state.mode_mixture,
            proposal_mixture=state.proposal_mixture,
        )
