"""The evidence, by bridge sampling (Meng and Wong 1996) from an approximation of the posterior."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, softmax

from cardiax._parallel.batches import CPU_BATCH_SIZE, map_threaded
from cardiax.curves.weights import resample_systematic
from cardiax.inference.samplers.hamiltonian import Integrator, run_trajectories
from cardiax.inference.samplers.log_weights import (
    LogWeights,
    compute_log_mean_error,
    find_tempering_step,
)
from cardiax.inference.samplers.mixture import Mixture
from cardiax.inference.samplers.moves import Walkers
from cardiax.inference.samplers.surrogate import Surrogate
from cardiax.problem.log_density import LogDensity, Points

MAX_POINT_COUNT = 8192
TEMPERED_BATCH_COUNT = 4
MIN_ESS_FRACTION = 0.7
MAX_TEMPERING_STEPS = 100


class Evidence(NamedTuple):
    """The log normalizing constant.

    Attributes:
        log_value, standard_error: The estimate and its Monte Carlo error.
        overlap_count: About how many points of either side it rests on.
    """

    log_value: float
    standard_error: float
    overlap_count: float


def estimate_from_mixture(
    density: LogDensity, mixture: Mixture, posterior: Walkers, rng: np.random.Generator
) -> Evidence:
    """Bridge between the posterior and a mixture.

    Args:
        density: The unnormalized posterior density.
        mixture: An approximation of it, which must not have been fitted to `posterior`.
        posterior: Draws from `density`, with the walkers on the last axis.
        rng: Selects among those draws, and samples as many from `mixture`.
    """
    selected = rng.permutation(posterior.terms.sse.size)[:MAX_POINT_COUNT]
    z = posterior.z.reshape(-1, density.dimension)[selected]
    log_density = posterior.terms.log_density.ravel()[selected]
    mixture_z = mixture.sample(rng, len(z))
    return _solve_bridge(
        log_density - mixture.compute_log_density(z),
        density.compute_terms(mixture_z).log_density - mixture.compute_log_density(mixture_z),
        selected % posterior.terms.sse.shape[-1],
    )


def estimate_from_surrogate(
    density: LogDensity,
    surrogate: Surrogate,
    integrator: Integrator,
    posterior: Walkers,
    rng: np.random.Generator,
) -> Evidence:
    """Bridge between the posterior and a surrogate, for a ridge that no mixture follows closely.

    Args:
        density, posterior, rng: As in `estimate_from_mixture`.
        surrogate, integrator: The approximation, and the steps that suit it.
    """
    x, log_integral, variance = _temper_to_surrogate(surrogate, integrator, rng)
    log_normalizer = log_integral - np.linalg.slogdet(surrogate.whitening)[1]
    posterior_x = surrogate.to_inputs(posterior.z.reshape(-1, density.dimension))
    ratio = _solve_bridge(
        posterior.terms.log_density.ravel() - surrogate.compute_log_density(posterior_x),
        density.compute_terms(surrogate.to_points(x)).log_density
        - surrogate.compute_log_density(x),
        np.arange(len(posterior_x)) % posterior.terms.sse.shape[-1],
    )
    return ratio._replace(
        log_value=float(ratio.log_value + log_normalizer),
        standard_error=math.sqrt(ratio.standard_error**2 + variance),
    )


def _temper_to_surrogate(
    surrogate: Surrogate, integrator: Integrator, rng: np.random.Generator
) -> tuple[Points, float, float]:
    """Run SMC from a normal to the surrogate.

    Returns:
        Its draws, its log integral over x, and the variance of that if the moves mix well.
    """
    dimension = len(surrogate.origin)
    x = rng.standard_normal((TEMPERED_BATCH_COUNT * CPU_BATCH_SIZE, dimension))
    log_integral = dimension / 2 * math.log(2 * math.pi)
    variance = 0.0
    power = 0.0
    for steps_left in reversed(range(MAX_TEMPERING_STEPS)):
        log_ratios = surrogate.compute_log_density(x) + np.sum(x**2, axis=1) / 2
        remaining = 1 - power
        increment = find_tempering_step(log_ratios, MIN_ESS_FRACTION * bool(steps_left), remaining)
        power += increment
        log_integral += logsumexp(increment * log_ratios) - math.log(len(x))
        variance += compute_log_mean_error(increment * log_ratios) ** 2
        x = x[resample_systematic(rng.random(), softmax(increment * log_ratios), len(x))]
        transitions = map_threaded(
            partial(run_trajectories, surrogate, integrator, power=power),
            np.split(x, TEMPERED_BATCH_COUNT),
            rng.spawn(TEMPERED_BATCH_COUNT),
        )
        x = np.concatenate([transition.x for transition in transitions], dtype=float)
        integrator = integrator.adapt(np.mean([item.acceptance for item in transitions]).item())
        if increment == remaining:
            break
    return x, log_integral, variance


def _solve_bridge(
    posterior_log_ratios: LogWeights,
    proposal_log_ratios: LogWeights,
    walker_indices: Int[np.ndarray, " point"],
) -> Evidence:
    """Find the log ratio of the normalizers.

    Args:
        posterior_log_ratios, proposal_log_ratios: The log ratio of the densities at each draw.
        walker_indices: The walker of each posterior draw. Different walkers are independent.
    """
    log_count_ratio = math.log(len(posterior_log_ratios) / len(proposal_log_ratios))
    proposal_log_ratios = np.nan_to_num(proposal_log_ratios, nan=-np.inf)

    def compute_imbalance(estimate: float) -> float:
        log_proposal_overlap = logsumexp(-np.logaddexp(0, estimate - proposal_log_ratios))
        return logsumexp(-np.logaddexp(0, posterior_log_ratios - estimate)) - log_proposal_overlap

    highest = max(posterior_log_ratios.max(), proposal_log_ratios.max())
    lowest = min(posterior_log_ratios.min(), proposal_log_ratios.max())
    if lowest < -1e300:
        return Evidence(math.nan, math.nan, 0.0)
    root = brentq(compute_imbalance, lowest - 50, highest + 50)
    posterior_terms = expit(root - posterior_log_ratios)
    error = _compute_bridge_error(
        posterior_terms, expit(proposal_log_ratios - root), walker_indices
    )
    return Evidence(float(root + log_count_ratio), error, float(posterior_terms.sum()))


def _compute_bridge_error(
    posterior_terms: np.ndarray, proposal_terms: np.ndarray, walker_indices: np.ndarray
) -> float:
    """Return the standard error of the log ratio of the two sums, which are equal at the root."""
    overlap_count = posterior_terms.sum()
    if overlap_count == 0:
        return math.inf
    walker_deviations = np.bincount(walker_indices, posterior_terms - posterior_terms.mean())
    sum_variance = np.sum(walker_deviations**2) + len(proposal_terms) * proposal_terms.var()
    # The theoretical variance for independent draws. The empirical one needs several overlaps.
    min_variance = 1 / overlap_count - 1 / len(posterior_terms) - 1 / len(proposal_terms)
    return math.sqrt(max(sum_variance / overlap_count / overlap_count, min_variance))
