"""The surrogate's transitions and its evidence, against densities whose answers are known."""

import numpy as np
import pytest

from cardiax.inference.driver import use_device
from cardiax.inference.samplers import evidence
from cardiax.inference.samplers.ensemble_mcmc import EnsembleMcmc
from cardiax.inference.samplers.mode_search import ModeSearch
from cardiax.inference.samplers.moves import Walkers
from cardiax.inference.samplers.randomized_map import RandomizedMap
from cardiax.inference.samplers.surrogate import Network, Surrogate
from cardiax.inference.samplers.surrogate_moves import move_by_surrogate, start_surrogate


@pytest.fixture
def trained(run_samplers, banana):
    """A surrogate of the banana, and the draws that it was trained around."""
    draws = run_samplers(banana.density, [ModeSearch(), RandomizedMap(), EnsembleMcmc(256)]).draws
    rng = np.random.default_rng(0)
    z = rng.permutation(draws.points)[:2048]
    with use_device():
        history = Walkers(z, banana.density.compute_terms(z)).take(np.arange(2048).reshape(4, -1))
        yield start_surrogate(banana.density, history, rng)[0], history


def test_change_coordinates_keeps_the_function():
    rng = np.random.default_rng(0)
    network = Network.from_random_weights(rng, 3, 4)
    network = network._replace(last=rng.normal(size=(64, 4)), bypass=rng.normal(size=(4, 4)))
    surrogate = Surrogate.from_network(network, np.array([1.0, 2.0, 3.0]))
    z = rng.normal(size=(20, 3))
    expected = surrogate.compute_log_density(z)
    for _ in range(2):
        surrogate = surrogate.change_coordinates(rng.normal(size=3), rng.normal(size=(3, 3)))
        np.testing.assert_allclose(surrogate.compute_log_density(surrogate.to_inputs(z)), expected)
        np.testing.assert_allclose(surrogate.to_points(surrogate.to_inputs(z)), z)


def test_wrong_surrogate_leaves_the_posterior_invariant(gaussian):
    """The surrogate is one SD off and 40% too wide, and the walkers start as exact draws."""
    rng = np.random.default_rng(1)
    sd = np.sqrt(np.diag(gaussian.covariance))
    z = rng.multivariate_normal(gaussian.mean, gaussian.covariance, 4096)
    with use_device():
        history = Walkers(z, gaussian.density.compute_terms(z)).take(np.newaxis)
        state, _ = start_surrogate(gaussian.density, history, rng)
        wrong = state.surrogate._replace(
            origin=state.surrogate.origin + np.linalg.cholesky(gaussian.covariance)[:, 0],
            whitening=state.surrogate.whitening / 1.4,
        )
        state = state._replace(surrogate=wrong)
        z = move_by_surrogate(gaussian.density, state, history, rng, 10)[0].z[-1]
    assert np.mean(np.abs(z - history.z[0]).max(axis=1) > 0.01) > 0.9
    assert np.abs((z.mean(axis=0) - gaussian.mean) / sd).max() < 0.05
    np.testing.assert_allclose(z.std(axis=0), sd, rtol=0.04)


def test_evidence_from_surrogate_matches_quadrature(trained, banana):
    state, history = trained
    estimate = evidence.estimate_from_surrogate(
        banana.density, state.surrogate, state.integrator, history, np.random.default_rng(0)
    )
    assert estimate.log_value == pytest.approx(banana.log_evidence, abs=0.25)


@pytest.mark.parametrize("separation", [1, 4])
def test_bridge_recovers_ratio_of_normalizers(separation):
    """Both densities are unit normals, and the posterior's is multiplied by exp(7)."""
    rng = np.random.default_rng(0)
    samples = rng.normal(separation, 1, 20_000), rng.normal(0, 1, 5_000)
    log_ratios = [7 + x**2 / 2 - (x - separation) ** 2 / 2 for x in samples]
    assert evidence._solve_bridge(*log_ratios, np.arange(20_000)).log_value == pytest.approx(
        7, abs=0.15
    )


@pytest.mark.parametrize(("separation", "copy_count"), [(1, 1), (4, 1), (1, 16)])
def test_bridge_error_matches_its_spread(separation, copy_count):
    """Each walker has `copy_count` equal draws."""
    rng = np.random.default_rng(0)
    walker_indices = np.arange(1024) // copy_count
    estimates = []
    for _ in range(40):
        samples = rng.normal(separation, 1, 1024)[walker_indices], rng.normal(0, 1, 1024)
        log_ratios = [x**2 / 2 - (x - separation) ** 2 / 2 for x in samples]
        estimates.append(evidence._solve_bridge(*log_ratios, walker_indices))
    values, errors, _ = np.transpose(estimates)
    assert errors.mean() == pytest.approx(values.std(), rel=0.3)
