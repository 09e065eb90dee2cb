"""Choosing, from measured error, the phases of a beat in which a fit may take longer steps."""

from collections.abc import Callable

import numpy as np

from cardiax.curves.weights import resample_systematic
from cardiax.inference.samplers.base import Draws
from cardiax.problem.log_density import LogDensity, Points
from cardiax.simulation.solver import NO_COARSENING, Coarsening

POINT_COUNT = 128
FACTORS = (1.5, 2, 3, 4, 6)
MIN_SAVED_FRACTION = 0.02
"""Of the cost. A smaller saving is not tried."""
ERROR_QUANTILE = 0.9
"""The other points may err more, since at the onset of block any error changes the rhythm."""


def select_test_points(
    density: LogDensity, draws: Draws, rng: np.random.Generator, *, is_search: bool
) -> Points:
    """Return the points at which a stage's steps must be accurate.

    Args:
        density: The stage's density.
        draws: The result of the preceding stage. If that was a search, its optima are used.
        rng: The source of random numbers.
        is_search: Whether the stage is a search. Half of the points are then from the prior, so
            that long steps do not hide an optimum that is still unknown.
    """
    if not (draws.modes and (mixture := draws.mode_mixture)):
        return draws.resample(rng, POINT_COUNT)
    optima = mixture.mean[resample_systematic(rng.random(), mixture.weight, POINT_COUNT // 2)]
    return np.vstack([optima, density.sample_prior(rng, len(optima))]) if is_search else optima


def choose_coarsening(
    get_density: Callable[[Coarsening], LogDensity],
    z: Points,
    tolerance: float,
    *,
    is_relative: bool = False,
) -> tuple[Coarsening, int]:
    """Lengthen the step of each phase in turn, until that changes the residuals too much.

    The norm of the change in the whitened residuals bounds how many SDs the posterior moves.

    Args:
        get_density: Builds the density for a coarsening.
        z: The points at which the error is measured.
        tolerance: The limit on that norm.
        is_relative: Whether `tolerance` is a fraction of the norm of the residuals.

    Returns:
        The coarsening, and the number of simulations that it took to choose.
    """
    coarsening = NO_COARSENING
    density = get_density(coarsening)
    terms, reference = density.compute_residuals(z)
    limits = tolerance * (np.linalg.norm(reference, axis=1) if is_relative else 1)
    is_feasible = np.isfinite(terms.log_density)
    simulation_count = len(z)

    def is_accurate(candidate: LogDensity) -> bool:
        with np.errstate(all="ignore"):
            errors = np.linalg.norm(candidate.compute_residuals(z)[1] - reference, axis=1)
            is_close = errors <= limits
        return bool(is_close.sum() >= ERROR_QUANTILE * is_feasible.sum())

    # The last phase is the longest, so it has the first claim on the tolerance.
    for phase in reversed(range(len(coarsening))):
        for factor in FACTORS:
            longer = (*coarsening[:phase], factor, *coarsening[phase + 1 :])
            candidate = get_density(longer)
            if candidate.cost > (1 - MIN_SAVED_FRACTION) * density.cost:
                continue
            simulation_count += len(z)
            if not is_accurate(candidate):
                break
            coarsening = longer
            density = candidate
    return coarsening, simulation_count
