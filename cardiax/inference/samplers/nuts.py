"""The No-U-Turn sampler (Hoffman and Gelman 2014) of NumPyro, with one thread for each chain.

After a pilot run, the chains move in the standard coordinates of a transport map fitted to the
pilot's draws, and only the step size is adapted. Trajectories cannot cross between modes, so every
few transitions a chain may also jump to one of a batch of independent proposals. If the pilot
needed a surrogate, the trajectories follow that, and one solve corrects each.

Without a pilot run, a dense mass matrix is adapted as usual.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from numpyro.infer.util import ParamInfo

from cardiax._parallel.batches import map_threaded
from cardiax.checks import MAX_R_HAT, MIN_ESS, Check
from cardiax.errors import InputError
from cardiax.inference.samplers.base import Draws, Sampler
from cardiax.inference.samplers.mixture import Mixture
from cardiax.inference.samplers.mixture_fitting import fit_mixture
from cardiax.inference.samplers.nuts_chain import (
    SOLVES_PER_DRAW,
    TRAJECTORIES_PER_SOLVE,
    ChainRunner,
)
from cardiax.inference.samplers.nuts_kernel import (
    STAT_NAMES,
    ChainState,
    KernelSettings,
    evaluate_potential,
    initialize_chain,
    run_transition,
)
from cardiax.inference.samplers.nuts_targets import TransportedDensity
from cardiax.inference.samplers.surrogate import Surrogate
from cardiax.posterior.diagnostics import compute_bulk_ess, compute_r_hat
from cardiax.problem.log_density import LogDensity, Points
from cardiax.problem.random_keys import draw_key_data

MIN_DRAW_COUNT = 1000
TARGET_ESS = 2.5 * MIN_ESS
R_HAT_MARGIN = 0.002
START_JITTER = 0.1
START_CANDIDATES_PER_CHAIN = 64
MODE_FRACTION = 0.05
"""The weight of the Laplace approximation in the jumps' proposal."""
MAX_PRECOMPILED_GRADIENT_COST = 1.5e5
"""A density whose cost times dimension is larger will probably be replaced by a surrogate."""
CHAIN_COST_PER_STEP = 3e6
MAX_TRANSITIONS_PER_STEP = 100


class Tuning(NamedTuple):
    """The settings that depend on what the chains move on. `warmup_count` is in draws."""

    warmup_count: int
    max_tree_depth: int
    initial_step_size: float = 0.2
    adapts_mass_matrix: bool = False
    trajectories_per_draw: int = 1


PLAIN_TUNING = Tuning(1000, max_tree_depth=10, initial_step_size=0.01, adapts_mass_matrix=True)
PRECONDITIONED_TUNING = Tuning(50, max_tree_depth=5)
SURROGATE_TUNING = Tuning(
    10, max_tree_depth=8, trajectories_per_draw=SOLVES_PER_DRAW * TRAJECTORIES_PER_SOLVE
)


class NutsState(NamedTuple):
    """The chains and their draws.

    Attributes:
        transport: One component, in whose standard coordinates the chains move.
        surrogate: If given, the chains move on this and in its coordinates instead.
        jump_mixture: The proposal of the jumps.
        chains: The arrays of a `ChainState`, each with a leading chain axis.
        is_preconditioned: Whether there was a pilot run.
        iteration: The number of transitions of each chain so far, warm-up included.
        z, stats: The draws after the warm-up. Until there are any, those of the warm-up.
    """

    transport: Mixture
    surrogate: Surrogate | None
    jump_mixture: Mixture
    chains: list[np.ndarray]
    is_preconditioned: bool
    iteration: int
    z: Float[np.ndarray, "chain draw parameter"]
    stats: Float[np.ndarray, "chain draw stat"]
    progress: float
    simulation_count: int

    @property
    def tuning(self) -> Tuning:
        return _choose_tuning(self.is_preconditioned, self.surrogate)


@dataclass(frozen=True)
class Nuts(Sampler[NutsState]):
    """NUTS, preconditioned by the preceding sampler's draws if there is one.

    Attributes:
        chain_count: The number of chains.
        draw_count: Of all chains together. By default, sampling continues until it converges.
        warmup_count: For each chain. By default 50 if preconditioned, 10 with a surrogate, and
            otherwise 1000.
        target_acceptance: The acceptance probability that the step size is adapted to.
        start: The parameters to start from if no sampler precedes this one.
        cost_budget: Without a `draw_count`, sampling stops at this cost even if unconverged.
    """

    chain_count: int
    draw_count: int | None
    warmup_count: int | None
    target_acceptance: float
    start: tuple[float, ...] = ()
    cost_budget: float = math.inf

    label: ClassVar[str] = "NUTS"
    state_type: ClassVar[type] = NutsState
    is_open_ended: ClassVar[bool] = False

    def precompile(self, density: LogDensity) -> None:
        if density.cost * density.dimension > MAX_PRECOMPILED_GRADIENT_COST:
            return
        # A narrow transport map and a very low potential end the trajectory at its first step.
        settings = self._get_settings(PRECONDITIONED_TUNING)
        origin = np.zeros(density.dimension)
        axes = 1e6 * np.eye(density.dimension)
        transport = jax.device_put(Mixture.from_affine(np.ones(1), origin[None], axes[None]))
        position = ParamInfo(origin, np.float64(-1e9), origin)
        chain = initialize_chain(settings, position, np.zeros(2, np.uint32))
        run_transition(settings, TransportedDensity(density, transport), jax.device_get(chain), 1.0)

    def init(
        self, density: LogDensity, previous: Draws | None, rng: np.random.Generator
    ) -> NutsState:
        if previous is None:
            z = self._jitter_start(density, rng)
            axes = np.diag(1 / density.prior_scale)
            transport = Mixture.from_affine(np.ones(1), z[:1], axes[None])
            jump_mixture = transport
        else:
            z = previous.resample(rng, self.chain_count)
            transport = fit_mixture(rng, previous.points, density.prior_scale)
            jump_mixture = previous.proposal_mixture or transport
            if previous.mode_mixture:
                jump_mixture = jump_mixture.blend(previous.mode_mixture, MODE_FRACTION)

        surrogate = previous.surrogate if previous else None
        target = surrogate or TransportedDensity(density, transport)
        settings = self._get_settings(_choose_tuning(previous is not None, surrogate))
        keys = draw_key_data(rng, self.chain_count)
        chains = [
            initialize_chain(settings, evaluate_potential(target, x), key)
            for x, key in zip(target.to_inputs(z), keys, strict=True)
        ]
        return NutsState(
            transport=transport,
            surrogate=surrogate,
            jump_mixture=jump_mixture,
            chains=_stack_chains(chains),
            is_preconditioned=previous is not None,
            iteration=0,
            z=np.empty((self.chain_count, 0, density.dimension)),
            stats=np.empty((self.chain_count, 0, len(STAT_NAMES))),
            progress=0.0,
            simulation_count=0,
        )

    def step(self, density: LogDensity, state: NutsState, rng: np.random.Generator) -> NutsState:
        warmup_count = self._get_warmup_count(state.tuning)
        chain_length = math.ceil((self.draw_count or MIN_DRAW_COUNT) / self.chain_count)
        planned_count = warmup_count + chain_length
        end = state.iteration + self._choose_transition_count(density, state, planned_count)

        runner = ChainRunner(
            density,
            state.surrogate or TransportedDensity(density, state.transport),
            self._get_settings(state.tuning),
            state.jump_mixture if state.is_preconditioned else None,
            warmup_count,
        )

        def run_chain(index: int, rng: np.random.Generator) -> tuple[ChainState, np.ndarray]:
            chain = [array[index] for array in state.chains]
            return runner.advance(chain, range(state.iteration, end), rng)

        results = map_threaded(run_chain, range(self.chain_count), rng.spawn(self.chain_count))
        chains, records = zip(*results, strict=True)
        z, stats = np.split(np.stack(records), [density.dimension], axis=-1)
        # The warm-up's draws are kept until it ends, in case the run is stopped during it.
        sampled_count = end - warmup_count
        kept = slice(-sampled_count, None) if sampled_count > 0 else slice(None)
        state = state._replace(
            chains=_stack_chains(chains),
            iteration=end,
            z=np.concatenate([state.z, z], axis=1)[:, kept],
            stats=np.concatenate([state.stats, stats], axis=1)[:, kept],
            simulation_count=state.simulation_count + runner.count_simulations(stats),
        )
        return state._replace(progress=self._compute_progress(density, state, planned_count))

    def get_draws(self, density: LogDensity, state: NutsState) -> Draws | None:
        warmup_count = self._get_warmup_count(state.tuning)
        is_warming_up = state.iteration <= warmup_count
        if not state.z.size or (is_warming_up and state.is_preconditioned):
            return None
        stats = dict(zip(STAT_NAMES, np.moveaxis(state.stats, -1, 0), strict=True))
        stats["diverging"] = stats["diverging"] > 0
        stats["n_steps"] = stats["n_steps"].astype(int)
        sse = density.compute_terms(state.z.reshape(-1, density.dimension)).sse
        stats["sse"] = sse.reshape(state.z.shape[:2])
        checks: tuple[Check, ...] = ()
        if is_warming_up:
            message = "These draws are from the warm-up, and are not from the posterior."
            checks = (Check.from_failure("warmup", message),)
        proposal = state.jump_mixture if state.is_preconditioned else None
        return Draws(
            state.z, stats, proposal_mixture=proposal, surrogate=state.surrogate, checks=checks
        )

    def _get_warmup_count(self, tuning: Tuning) -> int:
        return tuning.warmup_count if self.warmup_count is None else self.warmup_count

    def _get_settings(self, tuning: Tuning) -> KernelSettings:
        return KernelSettings(
            warmup_count=self._get_warmup_count(tuning) * tuning.trajectories_per_draw,
            adapts_mass_matrix=tuning.adapts_mass_matrix,
            initial_step_size=tuning.initial_step_size,
            max_tree_depth=tuning.max_tree_depth,
            target_acceptance=self.target_acceptance,
        )

    def _jitter_start(self, density: LogDensity, rng: np.random.Generator) -> Points:
        # The first chain starts at `start`, and each other at a feasible point near it.
        shape = (START_CANDIDATES_PER_CHAIN * self.chain_count, density.dimension)
        factors = 1 + START_JITTER * rng.uniform(-1, 1, shape)
        factors[0] = 1
        z = density.to_coordinates(np.array(self.start) * factors)
        z = z[np.isfinite(z).all(axis=1)]
        z = z[np.isfinite(density.compute_terms(z).log_density)]
        if not len(z):
            values = ", ".join(f"{value:g}" for value in self.start)
            raise InputError(
                f"The solve is unstable at the start ({values}). Choose another start, or omit it."
            )
        return z[np.arange(self.chain_count) % len(z)]

    def _choose_transition_count(
        self, density: LogDensity, state: NutsState, planned_count: int
    ) -> int:
        if not state.iteration:
            return 1
        # The mean cost of a transition of all chains, with a pseudo-count of 100 leapfrog steps.
        mean_cost = density.cost * (state.simulation_count + 100) / (state.iteration + 1)
        affordable_count = CHAIN_COST_PER_STEP * self.chain_count / mean_cost
        count = math.ceil(min(affordable_count, MAX_TRANSITIONS_PER_STEP))
        if state.iteration < planned_count:
            return min(count, planned_count - state.iteration)
        return count

    def _compute_progress(self, density: LogDensity, state: NutsState, planned_count: int) -> float:
        progress = state.iteration / planned_count
        is_over_budget = state.simulation_count * density.cost >= self.cost_budget
        if progress < 1 or self.draw_count is not None or is_over_budget:
            return progress
        has_converged = compute_r_hat(state.z).max() < MAX_R_HAT - R_HAT_MARGIN
        return min(compute_bulk_ess(state.z).min() / TARGET_ESS, 1.0 if has_converged else 0.99)


def _choose_tuning(is_preconditioned: bool, surrogate: Surrogate | None) -> Tuning:
    if surrogate:
        return SURROGATE_TUNING
    return PRECONDITIONED_TUNING if is_preconditioned else PLAIN_TUNING


def _stack_chains(chains: Iterable[ChainState]) -> list[np.ndarray]:
    return [np.stack(arrays) for arrays in zip(*chains, strict=True)]
