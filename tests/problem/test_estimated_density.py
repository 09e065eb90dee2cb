"""Densities that are estimated from draws, against the distributions that gave those draws."""

import numpy as np
import pytest
from scipy import special, stats

from cardiax.problem.joint_density import EstimatedDensity

DRAW_COUNT = 4000
REAL = (-np.inf, np.inf)


def sample_gaussian(rng):
    """Eight parameters with a condition number of 10^6."""
    axes = stats.ortho_group.rvs(8, random_state=0)
    distribution = stats.multivariate_normal(cov=axes * np.geomspace(1e-6, 1, 8) @ axes.T)
    draws = distribution.rvs(DRAW_COUNT, random_state=rng)
    return draws, distribution.logpdf(draws)


def sample_curved_ridge(rng):
    """Two thin, curved ridges, with the dependent parameters first."""
    standard = rng.standard_normal((DRAW_COUNT, 4))
    x, y, first_error, second_error = standard.T
    draws = np.column_stack([x**2 + 0.01 * first_error, x * y + y**3 + 0.01 * second_error, x, y])
    return draws, stats.norm.logpdf(standard).sum(axis=1) - 2 * np.log(0.01)


def sample_bounded_ridge(rng):
    """A flat parameter, one that follows it closely, and one that is piled against a bound."""
    x = rng.uniform(1, 10, DRAW_COUNT)
    error = rng.standard_normal(DRAW_COUNT)
    piled = rng.exponential(size=DRAW_COUNT)
    draws = np.column_stack([x, np.exp(0.02 * error) / x, piled])
    return draws, -np.log(9) + stats.norm.logpdf(error) - np.log(0.02 * draws[:, 1]) - piled


def sample_two_modes(rng):
    """Separate modes with opposite correlations, and weights of 0.8 and 0.2."""
    modes = [
        stats.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]]),
        stats.multivariate_normal([12, -5], [[0.1, -0.05], [-0.05, 0.1]]),
    ]
    first, second = (mode.rvs(DRAW_COUNT, random_state=rng) for mode in modes)
    draws = np.where(rng.random((DRAW_COUNT, 1)) < 0.8, first, second)
    log_terms = np.column_stack([mode.logpdf(draws) for mode in modes])
    return draws, special.logsumexp(log_terms, axis=1, b=[0.8, 0.2])


@pytest.mark.parametrize(
    ("sample", "bounds", "max_divergence"),
    [
        (sample_gaussian, [REAL] * 8, 0.02),
        (sample_curved_ridge, [REAL] * 4, 0.05),
        (sample_bounded_ridge, [(1, 10), (0, np.inf), (0, np.inf)], 0.05),
        (sample_two_modes, [REAL] * 2, 0.05),
    ],
)
def test_estimate_is_close_on_new_draws(sample, bounds, max_divergence):
    rng = np.random.default_rng(0)
    bounds = np.array(bounds, dtype=float)
    density = EstimatedDensity.from_draws("abcdefgh", bounds, sample(rng)[0], DRAW_COUNT)
    draws, expected = sample(rng)
    z = density.to_coordinates(draws)
    log_density = special.logsumexp(density.mixture.compute_log_terms(z), axis=1)
    divergence = np.mean(expected - log_density + density.transform(z)[1].sum(axis=1))
    assert -0.01 < divergence < max_divergence  # Kullback-Leibler

    new_draws = density.sample_parameters(rng, DRAW_COUNT)
    assert np.all((bounds[:, 0] <= new_draws) & (new_draws <= bounds[:, 1]))
    assert stats.ks_2samp(new_draws, draws).statistic.max() < 0.05
