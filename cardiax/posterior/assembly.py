"""From a sampler's draws to a posterior that has been checked."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from cardiax.checks import Check, Status
from cardiax.curves.weights import resample_systematic
from cardiax.posterior.checks import run_checks
from cardiax.posterior.posterior import Posterior
from cardiax.posterior.prior_notes import find_prior_conflicts
from cardiax.posterior.record import PerDraw
from cardiax.problem.hill_block import add_blocked_values
from cardiax.problem.prediction import compute_signal_sse
from cardiax.problem.problem import Problem
from cardiax.problem.signal_label import SignalLabel


def build_posterior(
    problem: Problem,
    method: str,
    values: Float[np.ndarray, "chain draw parameter"],
    stats: PerDraw,
    weights: Float[np.ndarray, "chain draw"] | None,
    info: Mapping[str, Any],
    checks: Sequence[Check],
    status: Status,
    rng: np.random.Generator,
    *,
    skips_data_checks: bool = False,
) -> Posterior:
    """Name the draws, make them equally weighted, and check them.

    Args:
        problem: What was fitted, with the numerics that the run ended with.
        method: The method's name.
        values: The free parameters, in the order of `problem.priors`.
        stats: Values for each draw, "sse" among them.
        weights: Normalized importance weights, if the draws are not equally weighted.
        info: Figures about the run, in types that JSON holds.
        checks: The checks that the sampler and the driver made.
        status: Why the run ended.
        rng: Resamples weighted draws.
        skips_data_checks: As in `run_checks`.
    """
    draws = dict(zip(problem.priors, np.moveaxis(values, -1, 0), strict=True))
    stats = {**stats, "pseudo_r2": problem.compute_pseudo_r2(stats["sse"])}
    posterior = Posterior(problem, method, draws, stats, problem.prior_draws, info, [], status)
    if weights is not None:
        posterior = _resample_particles(posterior, weights.ravel(), rng)
    return replace(
        posterior,
        checks=[*checks, *run_checks(posterior, skips_data_checks=skips_data_checks)],
        notes=(*problem.notes, *find_prior_conflicts(posterior)),
    )


def estimate_sigmas(
    problem: Problem,
    signals: Sequence[SignalLabel],
    values: Float[np.ndarray, "chain draw parameter"],
    sse: Float[np.ndarray, "chain draw"],
) -> Problem:
    """Return the problem with the `sigma` of some signals fixed at their RMS error.

    Args:
        problem: What was fitted.
        signals: The signals.
        values, sse: The free parameters and the SSE of each draw. The best draw is used.
    """
    best_values = values.reshape(sse.size, -1)[sse.argmin()]
    best = problem.fixed | dict(zip(problem.priors, best_values, strict=True))
    experiment = problem.experiment
    best = add_blocked_values(best, experiment.blocks)
    draws = {name: np.full(1, value) for name, value in best.items()}
    sse_by_signal = compute_signal_sse(experiment, draws, sse.min())
    sigmas = {}
    for signal in signals:
        variance = sse_by_signal[signal].item() / len(experiment.find_signal_samples(signal))
        sigmas[signal.qualify_name("sigma")] = max(variance**0.5, sys.float_info.min)
    return problem.with_priors(sigmas)


def _resample_particles(
    posterior: Posterior, weights: np.ndarray, rng: np.random.Generator
) -> Posterior:
    particle_draws = {name: values.ravel() for name, values in posterior.draws.items()}
    particle_stats = {name: values.ravel() for name, values in posterior.stats.items()}
    indices = resample_systematic(rng.random(), weights, len(weights))[None]
    return replace(
        posterior,
        draws={name: values[indices] for name, values in particle_draws.items()},
        stats={name: values[indices] for name, values in particle_stats.items()},
        particle_draws=particle_draws,
        particle_stats=particle_stats | {"weight": weights},
    )
