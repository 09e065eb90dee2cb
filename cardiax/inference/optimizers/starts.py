"""Starting points for a search: screened draws from the prior, and mutations of known optima."""

import numpy as np
from jaxtyping import Float

from cardiax.errors import InputError
from cardiax.problem.log_density import LogDensity, Points

SCREENED_DRAWS_PER_START = 64
MUTATED_PARAMETER_COUNT = 6
TAIL_PROBABILITY = 0.03


def screen_prior(density: LogDensity, rng: np.random.Generator, start_count: int) -> Points:
    """Return the `start_count` draws with the least SSE, of `SCREENED_DRAWS_PER_START` for each."""
    z = density.sample_prior(rng, SCREENED_DRAWS_PER_START * start_count)
    terms = density.compute_terms(z)
    feasible = np.flatnonzero(np.isfinite(terms.log_density))
    if not feasible.size:
        raise InputError(
            f"None of {len(z):,} draws from the priors gave a stable solve. Check the units and "
            "signs of the priors and the fixed values, or give a solver with a shorter step."
        )
    return z[feasible[np.argsort(terms.sse[feasible])[:start_count]]]


def mutate_optima(
    density: LogDensity,
    z: Points,
    curvature: Float[np.ndarray, "point parameter parameter"],
    rng: np.random.Generator,
) -> Points:
    """Copy each optimum several times, each with one parameter moved to a tail of its prior.

    On a plateau, the parameters that would lead off it have no effect. So each is chosen in
    proportion to how much of its prior's SD the optimum leaves it.

    Args:
        density: The density that is searched.
        z, curvature: The optima, and the precision matrix at each.
        rng: The source of random numbers.
    """
    sd = np.sqrt(np.einsum("nii->ni", np.linalg.inv(curvature)))
    weights = np.where(density.noise_mask, 0, sd / density.prior_scale)
    # The largest of these keys are a weighted sample without replacement.
    keys = weights / rng.standard_exponential(z.shape)
    columns = np.argsort(-keys)[:, :MUTATED_PARAMETER_COUNT]
    is_mutated = np.eye(density.dimension, dtype=bool)[columns]
    prior_draws = density.sample_prior(rng, 1024)
    tails = np.quantile(prior_draws, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY], axis=0)
    mutants = [np.where(is_mutated, tail, z[:, None]) for tail in tails]
    return np.reshape(mutants, (-1, density.dimension))
