"""The transitions of one NUTS chain, its jumps, and the correction of a surrogate's error."""

import math
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import softmax

from cardiax._parallel.batches import CPU_BATCH_SIZE
from cardiax.curves.weights import resample_systematic
from cardiax.inference.samplers.mixture import Mixture
from cardiax.inference.samplers.nuts_kernel import (
    STAT_NAMES,
    ChainState,
    KernelSettings,
    evaluate_potential,
    get_position,
    replace_position,
    run_transition,
)
from cardiax.inference.samplers.nuts_targets import Target
from cardiax.inference.samplers.surrogate import Surrogate
from cardiax.problem.log_density import LogDensity, Points

type Record = Float[np.ndarray, " parameter_and_stat"]
"""A draw's z, followed by the values of `STAT_NAMES`."""

JUMP_PERIOD_PER_STEP_SIZE = 10
"""Transitions between jumps, over the step size. Short steps make a jump relatively cheap."""
SHORT_STEP_PERIOD = 4
SHORT_STEP_SCALE = 0.25
"""Periodic transitions with a shorter step let a chain leave a region of high curvature."""
TRAJECTORIES_PER_SOLVE = 3
SOLVES_PER_DRAW = 5
"""On a surrogate, whose trajectories cost less than a solve, and move little along the ridge."""


@dataclass(frozen=True)
class ChainRunner:
    """What all chains share.

    Attributes:
        density: The density to sample.
        target: What the trajectories follow.
        settings: The kernel's settings.
        jump_mixture: The proposal of the jumps. Without it, there are no jumps or short steps.
        warmup_count: The iterations in which the step size is adapted.
    """

    density: LogDensity
    target: Target
    settings: KernelSettings
    jump_mixture: Mixture | None
    warmup_count: int

    def advance(
        self, chain: ChainState, iterations: range, rng: np.random.Generator
    ) -> tuple[ChainState, Float[np.ndarray, "draw parameter_and_stat"]]:
        """Return the state after `iterations`, and the `Record` of each.

        Args:
            chain: The state before them.
            iterations: Their indices, from the start of the warm-up.
            rng: The source of the jumps and the corrections.
        """
        device_target = jax.device_put(self.target)
        records = []
        for iteration in iterations:
            may_shorten = self.jump_mixture is not None and iteration >= self.warmup_count
            is_short = may_shorten and (iteration + 1) % SHORT_STEP_PERIOD == 0
            step_scale = SHORT_STEP_SCALE if is_short else 1.0
            if isinstance(device_target, Surrogate):
                chain, record = self._run_corrected(device_target, chain, step_scale, rng)
            else:
                chain, record = run_transition(self.settings, device_target, chain, step_scale)
            records.append(np.asarray(record))
            z, stats = np.split(records[-1], [self.density.dimension])
            period = math.ceil(JUMP_PERIOD_PER_STEP_SIZE * stats[STAT_NAMES.index("step_size")])
            if self.jump_mixture and iteration % period == 0:
                (x,) = self.target.to_inputs(_sample_jump(self.density, self.jump_mixture, z, rng))
                chain = replace_position(chain, evaluate_potential(self.target, x))
        return chain, np.stack(records)

    def count_simulations(self, stats: Float[np.ndarray, "chain draw stat"]) -> int:
        """Return the solves of the transitions that gave `stats`."""
        step_counts = stats[..., STAT_NAMES.index("n_steps")]
        if isinstance(self.target, Surrogate):
            return step_counts.size * (1 + SOLVES_PER_DRAW)
        return int(step_counts.sum())

    def _run_corrected(
        self, surrogate: Surrogate, chain: ChainState, step_scale: float, rng: np.random.Generator
    ) -> tuple[ChainState, Record]:
        """Make surrogate transitions (Liu 2001), and record the last trajectory's statistics.

        NUTS is reversible with respect to the surrogate, so accepting its draw by the ratio of
        the density to the surrogate leaves the density invariant.
        """

        def solve(chain: ChainState) -> tuple[np.ndarray, float, float]:
            x, potential, _ = jax.device_get(get_position(chain))
            z = self.target.to_points(x[None])
            (log_density,) = self.density.compute_terms_serially(z, batch_size=1).log_density
            return z[0], log_density, log_density + potential

        z, log_density, log_ratio = solve(chain)
        for _ in range(SOLVES_PER_DRAW):
            start = get_position(chain)
            for _ in range(TRAJECTORIES_PER_SOLVE):
                chain, record = run_transition(self.settings, surrogate, chain, step_scale)
            end_z, end_log_density, end_log_ratio = solve(chain)
            if end_log_ratio - log_ratio > -rng.standard_exponential():
                z, log_density, log_ratio = end_z, end_log_density, end_log_ratio
            else:
                chain = replace_position(chain, start)
        stats = np.array(record)[len(z) :]
        stats[STAT_NAMES.index("lp")] = log_density
        return chain, np.append(z, stats)


def _sample_jump(
    density: LogDensity, proposal: Mixture, z: np.ndarray, rng: np.random.Generator
) -> Points:
    # Iterated sampling importance resampling: selecting by importance weight among `z` and
    # independent proposals leaves the posterior invariant.
    candidates = np.vstack([z, proposal.sample(rng, CPU_BATCH_SIZE - 1)])
    log_density = density.compute_terms_serially(candidates).log_density
    weights = softmax(log_density - proposal.compute_log_density(candidates))
    return candidates[resample_systematic(rng.random(), weights, 1)]
