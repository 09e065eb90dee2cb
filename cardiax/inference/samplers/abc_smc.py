"""Approximate Bayesian computation by sequential Monte Carlo (Toni et al. 2009).

The distance of a point is minus the density's log likelihood. Each generation proposes from a
mixture fitted to the last one, which is the adaptive kernel, and weights the accepted points by
prior / proposal. A fraction of the proposals comes from the search's modes, so that a narrow mode
is not lost while the tolerance is still too wide to resolve it.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from scipy.special import softmax

from cardiax._parallel.batches import jit_for_platform, map_batched
from cardiax._parallel.devices import get_current_platform
from cardiax.checks import Check
from cardiax.errors import InputError
from cardiax.inference.samplers.base import Draws, Sampler
from cardiax.inference.samplers.log_weights import compute_log_weight_ess
from cardiax.inference.samplers.mixture import UNIFORMS_PER_DRAW, Mixture
from cardiax.inference.samplers.mixture_fitting import fit_mixture
from cardiax.inference.samplers.particles import Particles, thin_particles
from cardiax.inference.samplers.tolerances import Schedule, Threshold
from cardiax.problem.log_density import LogDensity
from cardiax.problem.random_keys import draw_key_data, wrap_key

PRIOR_DRAW_COUNT = 4096
COMPONENT_COUNT = 2
MODE_FRACTION = 0.05
"""The weight of the Laplace approximation in each proposal."""
INTERMEDIATE_ESS_FRACTION = 0.5
"""The ESS that completes a generation other than the final one, over the number of particles."""
MAX_PROPOSALS_PER_PARTICLE = 400
MAX_ACCEPTED_PER_PARTICLE = 50
"""A generation fails if it exceeds either limit before it reaches its ESS."""
MAX_CONSECUTIVE_FAILURES = 4
MAX_CPU_PROPOSALS_PER_STEP = 2**16
MAX_GPU_PROPOSALS_PER_STEP = 2**22
CPU_BATCHES_PER_CALL = 8


class Generation(NamedTuple):
    """The statistics of a completed generation: the columns of `Posterior.generations`."""

    tolerance: float
    rate: float
    acceptance: float
    ess: float
    simulations: float


class AbcState(NamedTuple):
    """The completed generations, and the one in progress.

    Attributes:
        population: The particles of the last completed generation.
        generations: One `Generation` in each row.
        accepted, threshold, proposal, proposal_count: Those of the generation in progress.
        mode_mixture: The search's modes, if there was a search.
        final_tolerance: The tolerance that the run must reach, if there is one.
        failure_count: The number of consecutive generations that failed.
    """

    population: Particles
    generations: Float[np.ndarray, "generation column"]
    accepted: Particles
    threshold: Threshold
    proposal: Mixture
    proposal_count: int
    mode_mixture: Mixture | None
    final_tolerance: float | None
    failure_count: int
    progress: float
    simulation_count: int

    @property
    def completed_thresholds(self) -> list[Threshold]:
        generations = map(Generation._make, self.generations)
        return [Threshold(generation.tolerance, generation.rate) for generation in generations]


@dataclass(frozen=True)
class AbcSmc(Sampler[AbcState]):
    """ABC-SMC from the prior. A step is one batch of proposals, usually a whole generation.

    Attributes:
        particle_count: The number of distinct particles in the result, and the final ESS.
        schedule: Chooses each generation's threshold.
    """

    particle_count: int
    schedule: Schedule

    label: ClassVar[str] = "ABC"
    state_type: ClassVar[type] = AbcState
    is_open_ended: ClassVar[bool] = True

    @property
    def population_size(self) -> int:
        return self.particle_count

    def init(
        self, density: LogDensity, previous: Draws | None, rng: np.random.Generator
    ) -> AbcState:
        mode_mixture = previous.mode_mixture if previous else None
        prior = Particles.from_points(density.sample_prior(rng, PRIOR_DRAW_COUNT))
        empty = prior.take(slice(0))
        return AbcState(
            population=empty,
            generations=np.empty((0, len(Generation._fields))),
            accepted=empty,
            threshold=self.schedule.get_first_threshold(),
            proposal=_fit_proposal(density, prior, mode_mixture, rng),
            proposal_count=0,
            mode_mixture=mode_mixture,
            final_tolerance=self.schedule.get_final_tolerance(density, previous),
            failure_count=0,
            progress=0.0,
            simulation_count=0,
        )

    def step(self, density: LogDensity, state: AbcState, rng: np.random.Generator) -> AbcState:
        ess_fraction = 1.0 if state.threshold.is_final else INTERMEDIATE_ESS_FRACTION
        target_ess = self.particle_count * ess_fraction
        count = self._estimate_proposal_count(state, target_ess)
        proposed = self._propose_particles(density, state.proposal, count, rng)
        state = state._replace(
            accepted=state.accepted.concatenate(state.threshold.accept_particles(proposed, rng)),
            proposal_count=state.proposal_count + len(proposed.z),
            simulation_count=state.simulation_count + len(proposed.z),
        )

        ess = compute_log_weight_ess(state.accepted.log_weight)
        accepted_count = len(state.accepted.z)
        if ess >= target_ess and accepted_count >= self.particle_count:
            return self._complete_generation(density, state, ess, rng)
        if (
            state.proposal_count > MAX_PROPOSALS_PER_PARTICLE * self.particle_count
            or accepted_count > MAX_ACCEPTED_PER_PARTICLE * self.particle_count
        ):
            return self._retry_generation(density, state, rng)
        return state

    def get_draws(self, density: LogDensity, state: AbcState) -> Draws | None:
        if not len(state.generations):
            return None
        rng = np.random.default_rng(state.simulation_count)
        particles = thin_particles(state.population, self.particle_count, rng)
        columns = zip(Generation._fields, state.generations.T.tolist(), strict=True)
        return Draws(
            z=particles.z[None],
            stats={"sse": particles.sse[None], "distance": particles.distance[None]},
            weights=particles.weights[None],
            mode_mixture=state.mode_mixture,
            info={"generations": dict(columns)},
            checks=_check_tolerance(state),
        )

    def _estimate_proposal_count(self, state: AbcState, target_ess: float) -> float:
        if state.proposal_count:
            # Extrapolate this generation's ESS with a margin of 20%, to at most 3 times as many.
            ess = compute_log_weight_ess(state.accepted.log_weight)
            return min(1.2 * target_ess / (ess + 1) - 1, 3) * state.proposal_count
        if not len(state.generations):
            return 2 * target_ess
        # Assume the last generation's efficiency, up to 20 proposals for each particle.
        last = Generation._make(state.generations[-1])
        return min(target_ess * last.simulations / last.ess, 20 * self.particle_count)

    def _propose_particles(
        self, density: LogDensity, proposal: Mixture, count: float, rng: np.random.Generator
    ) -> Particles:
        if get_current_platform() == "cpu":
            max_count = MAX_CPU_PROPOSALS_PER_STEP
            batches_per_call = CPU_BATCHES_PER_CALL
        else:
            max_count = MAX_GPU_PROPOSALS_PER_STEP
            batches_per_call = 1
        count = min(max(count, 1), max_count)
        # The batch size is independent of `count`, so that every generation shares one compilation.
        batch_size = density.choose_batch_size(32 * self.particle_count)
        # An even number of calls keeps two threads equally loaded.
        call_count = 2 * math.ceil(count / (2 * batches_per_call * batch_size))
        keys = draw_key_data(rng, call_count * batches_per_call)
        simulate = partial(simulate_batches, batch_size, density, jax.device_put(proposal))
        batches = map_batched(simulate, keys, batches_per_call)
        return Particles(*(array.reshape(-1, *array.shape[2:]) for array in batches))

    def _complete_generation(
        self, density: LogDensity, state: AbcState, ess: float, rng: np.random.Generator
    ) -> AbcState:
        generation = Generation(
            tolerance=state.threshold.tolerance,
            rate=state.threshold.rate,
            acceptance=len(state.accepted.z) / state.proposal_count,
            ess=ess,
            simulations=state.proposal_count,
        )
        state = state._replace(
            population=state.accepted,
            generations=np.vstack([state.generations, np.array(generation)]),
            failure_count=0,
        )
        if state.threshold.is_final:
            return state._replace(progress=1.0)
        threshold = self.schedule.tighten_threshold(
            density, state.completed_thresholds, state.population, state.final_tolerance
        )
        return _start_generation(density, state, threshold, state.population, rng)

    def _retry_generation(
        self, density: LogDensity, state: AbcState, rng: np.random.Generator
    ) -> AbcState:
        state = state._replace(failure_count=state.failure_count + 1)
        completed = state.completed_thresholds
        accepted_count = len(state.accepted.z)
        is_last_attempt = state.failure_count >= MAX_CONSECUTIVE_FAILURES
        if not completed and (is_last_attempt or accepted_count < self.particle_count):
            raise InputError(
                f"Too few of {state.proposal_count:,} draws from the priors gave a stable solve "
                "and a finite distance. Check the priors, and that the distance of the data from "
                "themselves is finite."
            )
        if is_last_attempt:
            return state._replace(progress=1.0)
        if accepted_count >= 2 * self.particle_count:
            # Enough were accepted, but their weights are degenerate. Refit the proposal to them.
            return _start_generation(density, state, state.threshold, state.accepted, rng)
        threshold: Threshold | None = state.threshold
        if completed:
            threshold = self.schedule.relax_threshold(state.threshold, completed)
        return _start_generation(density, state, threshold, state.population, rng)


@partial(jit_for_platform, static_argnums=0)
def simulate_batches(
    batch_size: int, density: LogDensity, proposal: Mixture, keys: Array
) -> Particles:
    """Propose, evaluate and weight particles on the device. The result has axes (batch, particle).

    Args:
        batch_size: The number of particles in a batch.
        density: Minus its log likelihood is the distance.
        proposal: The mixture to draw from.
        keys: The data of one random key for each batch.
    """
    dimension = density.dimension

    def simulate_batch(key: Array) -> Particles:
        # With the short axis last, this would take a second longer to compile.
        uniform = jax.random.uniform(wrap_key(key), (dimension + UNIFORMS_PER_DRAW, batch_size)).T
        normal = math.sqrt(2) * lax.erf_inv(2 * uniform[:, :dimension] - 1)
        z = proposal.transform_variates(uniform[:, dimension:], normal)
        terms, _ = jax.vmap(density.evaluate)(z)
        log_weight = terms.log_prior - proposal.compute_log_density(z)
        return Particles(z, log_weight, -terms.log_likelihood, terms.sse)

    return lax.map(simulate_batch, keys)


def _start_generation(
    density: LogDensity,
    state: AbcState,
    threshold: Threshold | None,
    training_particles: Particles,
    rng: np.random.Generator,
) -> AbcState:
    if threshold is None:
        return state._replace(progress=1.0, failure_count=0)
    return state._replace(
        accepted=state.accepted.take(slice(0)),
        threshold=threshold,
        proposal=_fit_proposal(density, training_particles, state.mode_mixture, rng),
        proposal_count=0,
        progress=1 - 0.85 ** len(state.generations),  # the number of generations is not known
    )


def _fit_proposal(
    density: LogDensity,
    particles: Particles,
    mode_mixture: Mixture | None,
    rng: np.random.Generator,
) -> Mixture:
    # The largest weights are truncated, so that a few particles cannot dominate the fit.
    truncated_count = min(4 * density.dimension, len(particles.z))
    max_log_weight = np.sort(particles.log_weight)[-truncated_count]
    weights = softmax(np.minimum(particles.log_weight, max_log_weight))
    proposal = fit_mixture(rng, particles.z, density.prior_scale, COMPONENT_COUNT, weights)
    return proposal if mode_mixture is None else proposal.blend(mode_mixture, MODE_FRACTION)


def _check_tolerance(state: AbcState) -> tuple[Check, ...]:
    reached = float(state.completed_thresholds[-1].tolerance)
    required = state.final_tolerance or math.nan
    has_ended_early = state.progress >= 1 and reached > required
    if state.failure_count < MAX_CONSECUTIVE_FAILURES and not has_ended_early:
        return ()
    message = (
        "ABC stopped short of its final tolerance, because too few simulations met it or their "
        f"weights collapsed. This is its last complete generation, with tolerance {reached:.4g}. "
        "Use cx.fit, or a wider tolerance."
    )
    return (Check("abc_tolerance", reached, required, passed=False, message=message),)
