"""Measuring the effect of the solver's error on a posterior, and choosing a finer solver.

A refinement level is how many times finer a solver is than the one that a run starts with.
"""

import math
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from cardiax.checks import MAX_NUMERICAL_SHIFT
from cardiax.inference.samplers.base import Draws
from cardiax.inference.samplers.log_weights import compute_log_weight_ess
from cardiax.problem.log_density import LogDensity
from cardiax.simulation.solver import NO_COARSENING, Coarsening, GradedSolver, Solver

MAX_LEVEL = 64
REFERENCE_FACTOR = 4
"""The reference solver is this many times finer, which is also the largest single refinement."""
MIN_REFINEMENT_FACTOR = 1.5
MAX_CHECKED_DRAWS = 512
MAX_LOG_WEIGHT_RANGE = 100


class Resolution(NamedTuple):
    """The numerics of a stage: every step is divided by `level`, and then lengthened by phase."""

    level: float = 1.0
    coarsening: Coarsening = NO_COARSENING


def compute_numerical_shift(
    density: LogDensity, reference: LogDensity, draws: Draws, rng: np.random.Generator
) -> float:
    """Estimate how far any posterior mean would move under a more accurate density, in SDs.

    The draws are reweighted by the ratio of the densities. Weights can move a mean only within the
    range of the draws, so if they are degenerate, the SD of the log weights is taken as the shift.
    That is exact for a Gaussian that is translated along one parameter.

    Any solver error moves a discontinuity past a few draws. Their weights are truncated (Ionides
    2008), since one of them would otherwise decide the estimate. Provisional draws are optima,
    which mostly lie on a discontinuity, so they give no estimate and the result is NaN.

    Args:
        density: The density that was sampled.
        reference: The same with exact switches and a finer solver.
        draws: Draws from `density`.
        rng: Selects at most `MAX_CHECKED_DRAWS` of them.
    """
    if density.has_posterior_jumps and draws.is_provisional:
        return math.nan
    z = draws.resample(rng, min(MAX_CHECKED_DRAWS, len(draws.points)))
    with np.errstate(invalid="ignore"):
        log_weights = reference.compute_terms(z).log_density - density.compute_terms(z).log_density
    is_finite = np.isfinite(log_weights)
    if not is_finite.any():
        return math.inf
    log_weights[~is_finite] = -np.inf
    if density.has_posterior_jumps:
        max_log_weight = np.median(log_weights[is_finite]) + math.log(len(z)) / 2
        log_weights = np.minimum(log_weights, max_log_weight)

    parameters = density.to_parameters(z)
    mean_change = softmax(log_weights) @ parameters - parameters.mean(axis=0)
    shift = float(np.max(np.abs(mean_change) / (parameters.std(axis=0) + 1e-300)))
    if compute_log_weight_ess(log_weights) < len(z) / 2:
        clipped = np.maximum(log_weights, log_weights.max() - MAX_LOG_WEIGHT_RANGE)
        lower, upper = np.quantile(clipped, [0.16, 0.84])  # one SD to each side, if normal
        shift = max(shift, (upper - lower) / 2)
    return shift


def choose_next_level(level: float, shift: float) -> float:
    """Return a level at which a second-order error gives half of `MAX_NUMERICAL_SHIFT`.

    Args:
        level: The current level. It is multiplied by a multiple of 0.5.
        shift: The numerical shift at `level`, which may be infinite.
    """
    factor = min(math.sqrt(shift / (MAX_NUMERICAL_SHIFT / 2)), REFERENCE_FACTOR)
    return level * max(math.ceil(2 * factor) / 2, MIN_REFINEMENT_FACTOR)


def refine_solver(solver: Solver, level: float) -> Solver:
    """Return `solver` itself at level 1, and otherwise a finer one with exact switches.

    Args:
        solver: The solver at level 1.
        level: Divides the step. An adaptive solver's tolerance is divided by its fourth power.
    """
    if level == 1:
        return solver
    if solver.rule == "diffrax":
        return replace(solver, smooth=False, tolerance=solver.tolerance / level**4)
    rule = solver.rule if solver.rule == "events" else None
    return replace(solver, rule=rule, smooth=False, refine=solver.refine * level)


def build_solver(solver: Solver, resolution: Resolution) -> Solver:
    """Return `solver` at `resolution`. If the user chose its rule or step, it is not coarsened."""
    refined = refine_solver(solver, resolution.level)
    if solver != Solver(upstroke_step=solver.upstroke_step):
        return refined
    return GradedSolver(**asdict(refined), coarsening=resolution.coarsening)
