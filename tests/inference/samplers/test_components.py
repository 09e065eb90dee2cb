"""The proposal mixture, the thinning of particles and the tempering step."""

import numpy as np
import pytest
from scipy import stats

from cardiax.inference.samplers.log_weights import compute_log_weight_ess, find_tempering_step
from cardiax.inference.samplers.mixture_fitting import fit_mixture
from cardiax.inference.samplers.particles import Particles, thin_particles


@pytest.fixture(scope="module")
def banana_mixture():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 4000)) * [[1], [0.05]]
    return fit_mixture(rng, np.column_stack([x, y + x**2 / 4]), np.ones(2), component_count=2)


def test_mixture_is_normalized_and_follows_banana(banana_mixture):
    z = banana_mixture.sample(np.random.default_rng(1), 50_000)
    x, y = z.T
    log_banana = stats.norm.logpdf(x) + stats.norm(0, 0.05).logpdf(y - x**2 / 4)
    weights = np.exp(log_banana - banana_mixture.compute_log_density(z))
    assert weights.mean() == pytest.approx(1, abs=0.01)
    assert weights.mean() ** 2 / np.mean(weights**2) > 0.7  # A Gaussian proposal gives under 0.2.


def test_mixture_unstandardize_inverts_standardize(banana_mixture):
    rng = np.random.default_rng(1)
    z = banana_mixture.sample(rng, 100)
    component = rng.integers(2, size=100)
    standard = banana_mixture.standardize(z)[np.arange(100), component]
    np.testing.assert_allclose(banana_mixture.unstandardize(component, standard), z, atol=1e-9)


def test_thin_particles_keeps_distinct_particles_without_bias():
    rng = np.random.default_rng(0)
    x, log_weight = rng.normal(size=(2, 60))
    particles = Particles(x[:, None], log_weight + x, x, x)
    replicates = [thin_particles(particles, 20, rng) for _ in range(2000)]
    assert {len(set(thinned.sse)) for thinned in replicates} == {20}
    means = [thinned.weights @ thinned.sse for thinned in replicates]
    assert np.mean(means) == pytest.approx(particles.weights @ particles.sse, abs=0.01)


def test_find_tempering_step_matches_lognormal_ess():
    # Weights exp(step * x), with standard normal x, keep the fraction exp(-step^2) of the ESS.
    log_ratios = np.random.default_rng(0).normal(size=20_000)
    exact_step = np.sqrt(-np.log(0.7))
    assert 0.88 * exact_step < find_tempering_step(log_ratios, 0.7, 1.0) < 1.02 * exact_step
    assert find_tempering_step(log_ratios, 0.7, 0.25) == 0.25


def test_log_weight_ess_is_zero_without_finite_weights():
    assert compute_log_weight_ess(np.full(3, -np.inf)) == 0
    assert compute_log_weight_ess(np.array([-np.inf, 5.0, 5.0])) == 2
