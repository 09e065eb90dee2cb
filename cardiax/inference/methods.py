"""The public inference methods. Each takes a problem and returns a posterior."""

import math
import time
import warnings
from dataclasses import replace
from typing import Unpack

import numpy as np

from cardiax._validation import require_count, require_known, require_probability
from cardiax.errors import FitWarning, InputError
from cardiax.inference import budgets
from cardiax.inference.abc_plan import build_abc_plan
from cardiax.inference.checkpoint import open_checkpoint
from cardiax.inference.options import Options
from cardiax.inference.plan import FitPlan, run_plan
from cardiax.inference.samplers.base import Sampler
from cardiax.inference.samplers.ensemble_mcmc import EnsembleMcmc, PilotMcmc
from cardiax.inference.samplers.mode_search import ModeSearch
from cardiax.inference.samplers.nuts import Nuts
from cardiax.inference.samplers.particles import estimate_marginal_modes
from cardiax.inference.samplers.randomized_map import RandomizedMap
from cardiax.inference.samplers.tempered_smc import TemperedSmc
from cardiax.models.model import Values
from cardiax.posterior.posterior import Posterior
from cardiax.problem.distances import Distance, Summaries
from cardiax.problem.problem import Problem

WALKER_COUNT = 256
MIN_DRAWS = 16
MAX_DRAWS = 1_000_000
MAX_CHAINS = 256
MAX_SMC_PARTICLES = 2**17
SMC_PARTICLE_MULTIPLE = 128
"""Each half of the ensemble is then a whole number of CPU batches."""
HYBRID_RELATIVE_PRIOR_SD = 0.2

SEARCH_STAGES = (
    ModeSearch(),
    ModeSearch(budgets.SEARCH_COST),
    RandomizedMap(budgets.RANDOMIZED_MAP_COST),
)
PILOT_STAGES: tuple[Sampler, ...] = (
    *SEARCH_STAGES,
    PilotMcmc(WALKER_COUNT, None, budgets.PILOT_COST, budgets.SURROGATE_COST),
)
"""These find the modes, and the shape of the posterior around them."""


def fit(
    problem: Problem, *, seed: int = 0, draws: int = 4000, **options: Unpack[Options]
) -> Posterior:
    """Sample the posterior by the fastest reliable method, whatever the priors.

    It searches the priors for modes, weights the modes that it finds, refines the numerics until
    the posterior no longer depends on them, and runs an ensemble of Markov chains until its checks
    pass or its budget ends.

    Args:
        problem: What to fit.
        seed: The source of all random numbers.
        draws: The number of draws to keep.
        options: The samplers' common options.
    """
    require_count("draws", draws, MIN_DRAWS, MAX_DRAWS)
    samplers: list[Sampler] = [*SEARCH_STAGES, _build_ensemble(WALKER_COUNT, draws)]
    return run_plan(FitPlan("auto", problem, samplers), seed, options)


def smc(
    problem: Problem,
    *,
    seed: int = 0,
    particles: int = 1024,
    draws: int = 4000,
    **options: Unpack[Options],
) -> Posterior:
    """Sample the posterior and estimate the evidence, by tempering and then the sampler of `fit`.

    Args:
        problem, seed, draws, options: As in `fit`.
        particles: The size of the population, which is rounded up to a multiple of 128. A larger
            one weights minor modes more accurately, and fills more cores or a GPU.
    """
    require_count("particles", particles, 1, MAX_SMC_PARTICLES)
    require_count("draws", draws, MIN_DRAWS, MAX_DRAWS)
    particle_count = math.ceil(particles / SMC_PARTICLE_MULTIPLE) * SMC_PARTICLE_MULTIPLE
    samplers = [*PILOT_STAGES, TemperedSmc(particle_count), _build_ensemble(particle_count, draws)]
    return run_plan(FitPlan("smc", problem, samplers), seed, options)


def nuts(
    problem: Problem,
    *,
    seed: int = 0,
    draws: int | None = None,
    chains: int = 4,
    warmup: int | None = None,
    start: Values | None = None,
    target_accept: float = 0.9,
    **options: Unpack[Options],
) -> Posterior:
    """Sample the posterior by NumPyro's NUTS, initialized and preconditioned from a search.

    Args:
        problem, seed, options: As in `fit`.
        draws: Kept draws, of all chains together. By default, enough for the checks to pass.
        chains: The number of chains.
        warmup: Adaptation iterations of each chain: by default 10 to 50, or 1000 with a `start`.
        start: Run plain NUTS from these values, with no search. An omitted parameter starts at its
            nominal value, or else its prior's median. Chains after the first are jittered by 10%.
        target_accept: The acceptance probability that the step size is adapted to.
    """
    require_count("chains", chains, 1, MAX_CHAINS)
    if draws is not None:
        require_count("draws", draws, chains, MAX_DRAWS)
    require_count("warmup", warmup or 0, 0, MAX_DRAWS)
    require_probability(target_accept=target_accept)
    sampler = Nuts(chains, draws, warmup, target_accept, cost_budget=budgets.NUTS_COST)
    if start is None:
        samplers = [*PILOT_STAGES, sampler]
    else:
        samplers = [replace(sampler, start=_complete_start(problem, start))]
    return run_plan(FitPlan("nuts", problem, samplers), seed, options)


def abc_smc(
    problem: Problem,
    *,
    seed: int = 0,
    particles: int = 500,
    tolerance: float | None = None,
    distance: str | Distance | None = None,
    summaries: str | Summaries | None = None,
    search: bool = True,
    **options: Unpack[Options],
) -> Posterior:
    """Sample the posterior by approximate Bayesian computation, as weighted particles.

    Args:
        problem, seed, options: As in `fit`.
        particles: The number of distinct particles.
        tolerance: The largest accepted distance in the final generation.
        distance: "noise" accepts with the probability that the noise model gives, and so reaches
            the exact posterior. It is the default unless `tolerance`, `summaries` or the "paper"
            preset is given. Then it is "sse", the sum of squared errors, with which the tolerance
            sets the spread and the noise is not inferred. Or a JAX function
            `distance(simulated, observed)`.
        summaries: A JAX function `summaries(time, voltage)` of one trial. Distances are then
            taken between these. "spikes" gives a neuron's spike count and first latency.
        search: Also propose from the least-squares optima, so that no narrow mode is missed.
    """
    plan = build_abc_plan(problem, particles, tolerance, distance, summaries, search)
    return run_plan(plan, seed, options)


def hybrid(
    problem: Problem,
    *,
    seed: int = 0,
    particles: int = 500,
    draws: int | None = None,
    **options: Unpack[Options],
) -> Posterior:
    """Run ABC, then NUTS under folded normals around ABC's marginal modes.

    This is the hybrid of Nieto Ramos, Fenton and Cherry. It uses the data twice, and the SD of each
    prior is only 20% of its mode, so it can understate the uncertainty. `fit` needs no such step.

    Args:
        problem, seed, options: As in `fit`. The budget and the checkpoint cover both stages.
        particles: As in `abc_smc`.
        draws: As in `nuts`.
    """
    start_time = time.monotonic()
    budget = budgets.Budget(options.get("max_simulations"), options.get("max_seconds"))
    with open_checkpoint(options.get("checkpoint")) as checkpoint:
        options["checkpoint"] = checkpoint
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            abc_posterior = abc_smc(problem, seed=seed, particles=particles, **options)
        # Only the modes of the particles are used, and not their width.
        checks = [check for check in abc_posterior.checks if check.name != "abc_width"]
        if failures := [check.message for check in checks if not check.passed]:
            message = f"The hybrid stopped after ABC, which failed a check. {failures[0]}"
            warnings.warn(message, FitWarning, stacklevel=2)
            return abc_posterior

        narrowed_problem = problem.with_priors(_build_hybrid_priors(problem, abc_posterior))
        budget = budget.subtract(abc_posterior.info["simulations"], time.monotonic() - start_time)
        options["max_simulations"] = budget.max_simulations
        options["max_seconds"] = budget.max_seconds
        posterior = nuts(narrowed_problem, seed=seed, draws=draws, **options)
    info = dict(posterior.info)
    for name in ("seconds", "simulations"):
        info[name] += abc_posterior.info[name]
    note = "The priors came from ABC on the same data, so the data are used twice."
    return replace(posterior, method="hybrid", info=info, notes=(*posterior.notes, note))


def _build_ensemble(walker_count: int, draw_count: int) -> EnsembleMcmc:
    return EnsembleMcmc(walker_count, draw_count, budgets.FULL_ESS_COST, budgets.SURROGATE_COST)


def _build_hybrid_priors(problem: Problem, abc_posterior: Posterior) -> Values:
    particles = abc_posterior.particle_draws
    assert particles is not None and abc_posterior.particle_stats is not None
    names = [
        name
        for name in problem.priors
        if problem.parameters[name].base_name in problem.model.params
    ]
    values = np.column_stack([particles[name] for name in names])
    modes = estimate_marginal_modes(values, abc_posterior.particle_stats["weight"])
    priors = {}
    for name, mode in zip(names, modes, strict=True):
        family = "folded_normal" if particles[name].min() > 0 else "normal"
        priors[name] = {family: [mode, HYBRID_RELATIVE_PRIOR_SD * abs(mode)]}
    return priors


def _complete_start(problem: Problem, start: Values) -> tuple[float, ...]:
    for name in start:
        require_known("parameter", name, problem.priors | problem.fixed)
    nominal = problem.model.params
    values = problem.prior_medians
    values |= {name: nominal[name] for name in _find_names_in_support(problem, nominal)}
    values |= start

    supported_names = _find_names_in_support(problem, values)
    if excluded_names := [name for name in problem.priors if name not in supported_names]:
        name = excluded_names[0]
        raise InputError(
            f"The prior of {name} excludes its start, start[{name!r}] = {values[name]:g}. Start "
            "strictly inside the prior, or widen it."
        )
    return tuple(float(values[name]) for name in problem.priors)


def _find_names_in_support(problem: Problem, values: Values) -> list[str]:
    point = np.array([[values.get(name, np.nan) for name in problem.priors]], dtype=float)
    (z,) = problem.space.to_coordinates(point)
    return [name for name, value in zip(problem.priors, z, strict=True) if np.isfinite(value)]
