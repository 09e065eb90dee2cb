"""Every sampler against the known moments, mode weights and evidence of plain densities."""

import jax
import numpy as np
import pytest
from scipy import stats

from cardiax.checks import Status
from cardiax.inference.samplers.abc_smc import AbcSmc
from cardiax.inference.samplers.base import Draws
from cardiax.inference.samplers.ensemble_mcmc import EnsembleMcmc, PilotMcmc
from cardiax.inference.samplers.mixture import Mixture
from cardiax.inference.samplers.mode_search import ModeSearch
from cardiax.inference.samplers.nuts import Nuts
from cardiax.inference.samplers.randomized_map import RandomizedMap
from cardiax.inference.samplers.surrogate import Network, Surrogate
from cardiax.inference.samplers.tempered_smc import TemperedSmc
from cardiax.inference.samplers.tolerances import LikelihoodSchedule, QuantileSchedule

SEARCH = [ModeSearch(), ModeSearch()]
PILOT = [*SEARCH, RandomizedMap(), PilotMcmc(256)]
SAMPLERS = {
    "ensemble": [*SEARCH, RandomizedMap(), EnsembleMcmc(256)],
    "surrogate": [*SEARCH, RandomizedMap(), EnsembleMcmc(256, surrogate_cost=0)],
    "smc": [*PILOT, TemperedSmc(2048)],
    "nuts": [*PILOT, Nuts(4, draw_count=4000, warmup_count=None, target_acceptance=0.9)],
    "abc": [*SEARCH, AbcSmc(2000, LikelihoodSchedule())],
}


def get_weights(draws):
    return None if draws.weights is None else draws.weights.ravel()


def assert_moments_match(draws, expected):
    sd = np.sqrt(np.diag(expected.covariance))
    mean = np.average(draws.points, axis=0, weights=get_weights(draws))
    covariance = np.cov(draws.points.T, aweights=get_weights(draws))
    assert np.abs((mean - expected.mean) / sd).max() < 0.12
    assert np.abs((covariance - expected.covariance) / np.outer(sd, sd)).max() < 0.15


@pytest.mark.parametrize("case_name", ["gaussian", "banana", "two_modes"])
@pytest.mark.parametrize(
    "sampler_name",
    ["ensemble", "surrogate", "smc", pytest.param("nuts", marks=pytest.mark.slow), "abc"],
)
def test_sampler_matches_known_posterior(run_samplers, request, sampler_name, case_name):
    case = request.getfixturevalue(case_name)
    draws, status, *_ = run_samplers(case.density, SAMPLERS[sampler_name])
    assert status is Status.COMPLETE
    assert not draws.checks
    assert_moments_match(draws, case)
    if case_name == "two_modes":
        positive_fraction = np.average(draws.points[:, 0] > 0, weights=get_weights(draws))
        assert positive_fraction == pytest.approx(case.positive_probability, abs=0.04)
    if sampler_name in ("ensemble", "surrogate"):
        assert draws.info["log_evidence"] == pytest.approx(case.log_evidence, abs=0.03)


@pytest.mark.slow
def test_nuts_corrects_a_wrong_surrogate(gaussian):
    rng = np.random.default_rng(0)
    dimension = len(gaussian.mean)
    factor = np.linalg.cholesky(gaussian.covariance)
    # With a network whose output is 0, this is the Gaussian, shifted by half an SD and widened.
    surrogate = Surrogate(
        Network.from_random_weights(rng, dimension, 2),
        origin=gaussian.mean + factor[:, 0] / 2,
        whitening=np.linalg.inv(1.2 * factor).T,
        prior_map=np.eye(dimension + 1, dimension),
    )
    z = rng.multivariate_normal(gaussian.mean, gaussian.covariance, (4, 64))
    # The jumps propose only distant points, so they cannot make the correction.
    distant = Mixture.from_affine(np.ones(1), z[0, :1] + 100, np.eye(dimension)[None])
    sampler = Nuts(4, draw_count=800, warmup_count=None, target_acceptance=0.8)
    with jax.enable_x64(True):
        previous = Draws(z, {}, proposal_mixture=distant, surrogate=surrogate)
        state = sampler.init(gaussian.density, previous, rng)
        while state.progress < 1:
            state = sampler.step(gaussian.density, state, rng)
        draws = sampler.get_draws(gaussian.density, state)
        expected_lp = gaussian.density.compute_terms(draws.points).log_density
    assert_moments_match(draws, gaussian)
    np.testing.assert_allclose(draws.stats["lp"].ravel(), expected_lp)


@pytest.mark.slow
def test_nuts_without_pilot_adapts_to_correlated_gaussian(run_samplers, gaussian):
    sampler = Nuts(4, draw_count=3000, warmup_count=300, target_acceptance=0.8, start=(0.1, 0.1))
    assert_moments_match(run_samplers(gaussian.density, [sampler]).draws, gaussian)


def test_abc_with_tolerance_matches_rejection_sampling(run_samplers, gaussian):
    density = gaussian.density
    z = np.random.default_rng(0).normal(size=(400_000, 2))
    distances = np.sum((z @ density.linear.T - density.observed) ** 2, axis=1) / 2
    expected = z[distances <= 1]

    draws = run_samplers(density, [AbcSmc(2000, QuantileSchedule(tolerance=1.0))]).draws
    assert draws.info["generations"]["tolerance"][-1] == 1
    assert draws.stats["distance"].max() <= 1
    resampled = draws.resample(np.random.default_rng(0), 2000)
    assert stats.ks_2samp(resampled, expected).statistic.max() < 0.05


def test_abc_reports_unreachable_tolerance(run_samplers, gaussian):
    draws = run_samplers(gaussian.density, [AbcSmc(100, QuantileSchedule(tolerance=-1.0))]).draws
    (check,) = draws.checks
    assert check.name == "abc_tolerance"
    assert not check.passed
    assert check.value > check.threshold == -1
