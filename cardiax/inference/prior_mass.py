"""The prior mass that the constraints keep, which normalizes the evidence.

A density's `log_prior` is log p(z) - |r|^2 / 2, for a normalized prior p and constraint residuals
r. Its integral, the mass, is E_p[exp(-|r|^2 / 2)]. The estimate is by importance sampling in
rounds, from the prior itself or, if the mass is small, from a proposal that is fitted to the
earlier rounds. No point is weighted by a proposal that was fitted to it, which would add a bias.

A point with a non-finite residual has weight 0, as it has in `log_prior`. A point whose solve fails
while its residuals stay finite keeps its weight. Only its likelihood is 0, as without constraints.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from cardiax.inference.constraint_proposal import fit_constraint_proposal
from cardiax.inference.samplers.base import Draws
from cardiax.inference.samplers.log_weights import LogWeights, compute_log_mean_error
from cardiax.problem.log_density import LogDensity, Points

ROUND_SIZE = 256
MIN_ROUND_COUNT = 8
MAX_ROUND_COUNT = 64
MAX_WARMUP_ROUND_COUNT = 12
"""Warm-up rounds only adapt the proposal. They are also at most half of all rounds."""
TARGET_STANDARD_ERROR = 0.02
"""Of the log mass. Sampling stops there."""
MIN_MASS_WITHOUT_ADAPTATION = 0.15
PRIOR_DRAWS_PER_ROUND = 32
"""The prior's share of an adapted round, which bounds the weights."""
MAX_FITTED_PENALTY_FRACTION = 0.99
"""Of the prior's median penalty. Points on a plateau of the penalty are uninformative."""


class PriorMass(NamedTuple):
    """The logarithm of the mass, and its Monte Carlo standard error."""

    log_mass: float
    standard_error: float


def normalize_evidence(
    density: LogDensity, draws: Draws, rng: np.random.Generator, simulation_budget: float
) -> Draws:
    """Return `draws` with their `log_evidence`, if any, under the normalized constrained prior.

    The evidence is removed if no evaluated point has a positive weight.

    Args:
        density: The density that was sampled. It is not evaluated if it has no constraints.
        draws: A sampler's result, whose `log_evidence` is the log integral of `density`.
        rng, simulation_budget: As in `estimate_prior_mass`.
    """
    if "log_evidence" not in draws.info or not density.count_constraint_residuals():
        return draws
    mass = estimate_prior_mass(density, draws.points, rng, simulation_budget)
    info = dict(draws.info)
    log_integral = info.pop("log_evidence")
    integral_error = info.pop("log_evidence_se")
    if math.isfinite(mass.log_mass):
        info["log_evidence"] = log_integral - mass.log_mass
        info["log_evidence_se"] = math.hypot(integral_error, mass.standard_error)
        info["log_prior_mass"] = mass.log_mass
        info["log_prior_mass_se"] = mass.standard_error
    return replace(draws, info=info)


def estimate_prior_mass(
    density: LogDensity, feasible: Points, rng: np.random.Generator, simulation_budget: float
) -> PriorMass:
    """Estimate log E_p[exp(-|r|^2 / 2)].

    Args:
        density: Supplies the prior p and the constraint residuals r.
        feasible: Points that satisfy the constraints, such as posterior draws.
        rng: The source of all random numbers.
        simulation_budget: The limit on evaluations, within the bounds on the number of rounds.
    """
    round_count = int(np.clip(simulation_budget / ROUND_SIZE, MIN_ROUND_COUNT, MAX_ROUND_COUNT))
    pilot_z, *prior_rounds = np.split(
        density.sample_prior(rng, round_count * ROUND_SIZE), round_count
    )
    _, pilot_penalties = density.compute_penalties(pilot_z)
    rounds: Iterator[LogWeights]
    if np.exp(-pilot_penalties).mean() >= MIN_MASS_WITHOUT_ADAPTATION:
        rounds = (-density.compute_penalties(z)[1] for z in prior_rounds)
    else:
        adapted = _sample_adaptively(density, pilot_z, pilot_penalties, prior_rounds, feasible, rng)
        rounds = islice(adapted, min(round_count // 2, MAX_WARMUP_ROUND_COUNT) - 1, None)

    log_weights = np.zeros(0)
    for round_log_weights in rounds:
        log_weights = np.append(log_weights, round_log_weights)
        if compute_log_mean_error(log_weights) < TARGET_STANDARD_ERROR:
            break
    log_mass = float(logsumexp(log_weights)) - math.log(len(log_weights))
    return PriorMass(log_mass, compute_log_mean_error(log_weights))


def _sample_adaptively(
    density: LogDensity,
    pilot_z: Points,
    pilot_penalties: np.ndarray,
    prior_rounds: Sequence[Points],
    feasible: Points,
    rng: np.random.Generator,
) -> Iterator[LogWeights]:
    center = np.median(pilot_z, axis=0)
    scale = density.prior_scale
    prior_fraction = PRIOR_DRAWS_PER_ROUND / ROUND_SIZE
    max_fitted_penalty = MAX_FITTED_PENALTY_FRACTION * np.median(pilot_penalties)
    is_fitted = pilot_penalties < max_fitted_penalty
    fitted_z = pilot_z[is_fitted]
    fitted_log_weights = -pilot_penalties[is_fitted]

    for prior_z in prior_rounds:
        anchor = (rng.choice(feasible) - center) / scale
        proposal = fit_constraint_proposal((fitted_z - center) / scale, fitted_log_weights, anchor)
        proposed_z = center + scale * proposal.sample(rng, ROUND_SIZE - PRIOR_DRAWS_PER_ROUND)
        z = np.vstack([prior_z[:PRIOR_DRAWS_PER_ROUND], proposed_z])
        terms, penalties = density.compute_penalties(z)

        # The weight is exp(-penalty) p / (a p + (1 - a) q), for the prior's fraction a.
        log_proposal = proposal.compute_log_density((z - center) / scale) - np.log(scale).sum()
        is_finite = np.isfinite(terms.log_prior)
        with np.errstate(invalid="ignore"):
            log_ratios = log_proposal - (terms.log_prior + penalties)
            log_denominators = np.logaddexp(
                math.log(prior_fraction), math.log1p(-prior_fraction) + log_ratios
            )
        log_weights = np.where(is_finite, -penalties - log_denominators, -np.inf)
        yield log_weights

        is_fitted = is_finite & (penalties < max_fitted_penalty)
        fitted_z = np.vstack([fitted_z, z[is_fitted]])
        fitted_log_weights = np.append(fitted_log_weights, log_weights[is_fitted])
