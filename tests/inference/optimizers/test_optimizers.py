"""Levenberg-Marquardt and the multistart search, on plain densities."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from cardiax.errors import InputError
from cardiax.inference.optimizers import levenberg_marquardt, multistart
from cardiax.inference.optimizers.levenberg_marquardt import OptimizerState, run_iteration
from cardiax.inference.optimizers.multistart import INITIAL_START_COUNT, find_modes

pytestmark = pytest.mark.usefixtures("x64")


def run_optimizer(density, state, wide=False):
    for _ in range(40):
        run_iteration(density, state, tolerance=1e-8, wide=wide)
    return state


@pytest.mark.parametrize("wide", [False, True])
def test_levenberg_marquardt_finds_gaussian_mean_and_precision(gaussian, wide):
    starts = np.random.default_rng(0).normal(size=(5, 2))
    state = run_optimizer(gaussian.density, OptimizerState.from_starts(starts, 10.0), wide)
    assert not state.is_active.any()
    np.testing.assert_allclose(state.z, np.tile(gaussian.mean, (5, 1)), atol=1e-3)
    np.testing.assert_allclose(state.curvature[0], np.linalg.inv(gaussian.covariance), rtol=1e-4)


def test_levenberg_marquardt_perturbed_optima_are_gaussian_posterior_draws(gaussian):
    data_perturbation, prior_perturbation = np.random.default_rng(0).normal(size=(2, 2000, 2))
    state = OptimizerState.from_starts(np.zeros((2000, 2)), 1.0)._replace(
        data_perturbation=data_perturbation, prior_perturbation=prior_perturbation
    )
    z = run_optimizer(gaussian.density, state).z
    np.testing.assert_allclose(z.mean(axis=0), gaussian.mean, atol=0.04)
    np.testing.assert_allclose(np.cov(z.T), gaussian.covariance, rtol=0.1)


def test_levenberg_marquardt_result_is_independent_of_chunk_size(banana, monkeypatch):
    starts = np.random.default_rng(0).normal(size=(5, 2))
    expected = run_optimizer(banana.density, OptimizerState.from_starts(starts, 10.0))
    monkeypatch.setattr(levenberg_marquardt, "MAX_JACOBIAN_ENTRIES", 8)
    chunked = run_optimizer(banana.density, OptimizerState.from_starts(starts, 10.0))
    np.testing.assert_allclose(chunked.z, expected.z, atol=1e-6)


def test_start_with_non_finite_jacobian_gets_curvature_of_best_start(gaussian, monkeypatch):
    compute_residuals = type(gaussian.density).compute_residuals

    def fail_beyond_boundary(density, z):
        terms, residuals = compute_residuals(density, z)
        return terms, np.where(z[:, :1] > 3, np.nan, residuals)

    monkeypatch.setattr(type(gaussian.density), "compute_residuals", fail_beyond_boundary)
    state = OptimizerState.from_starts(np.array([[0.0, 0.0], [3.0, 0.0]]), 10.0)
    run_iteration(gaussian.density, state, tolerance=1e-8)
    assert not state.is_active[1]
    np.testing.assert_allclose(state.curvature[1], np.linalg.inv(gaussian.covariance), rtol=1e-4)


def test_find_modes_uses_few_starts_if_all_agree(gaussian):
    modes = find_modes(gaussian.density, np.random.default_rng(0))
    assert modes.start_counts.tolist() == [INITIAL_START_COUNT]
    np.testing.assert_allclose(modes.z[0], gaussian.mean, atol=0.05)


def test_find_modes_follows_curved_ridge(banana):
    # On the ridge, the log density is -(x^2 + (x^2 / 2 - 1)^2) / 2 - log(2 pi), at most at x = 0.
    modes = find_modes(banana.density, np.random.default_rng(0))
    x, y = modes.z[0]
    assert y == pytest.approx(x**2 / 2 - 1, abs=0.01)
    assert modes.log_density[0] == pytest.approx(-0.5 - np.log(2 * np.pi), abs=0.01)


def test_find_modes_ranks_unequal_modes(two_modes):
    modes = find_modes(two_modes.density, np.random.default_rng(0))
    np.testing.assert_allclose(modes.z[:, 0], [0.5, -1.5], atol=0.01)
    assert modes.log_density[0] - modes.log_density[1] == pytest.approx(1, abs=0.03)
    assert modes.start_counts.sum() > INITIAL_START_COUNT


def test_find_modes_adds_no_starts_beyond_cost_budget(two_modes):
    modes = find_modes(two_modes.density, np.random.default_rng(0), cost_budget=1)
    assert modes.start_counts.sum() == INITIAL_START_COUNT


def test_find_modes_finishes_brief_round_without_extra_starts(banana, monkeypatch):
    monkeypatch.setattr(type(banana.density), "has_plateaus", True)
    monkeypatch.setattr(multistart, "BRIEF_ROUND", multistart.Round(1, 0, 5, 8))
    modes = find_modes(banana.density, np.random.default_rng(0), cost_budget=1)
    assert modes.log_density[0] == pytest.approx(-0.5 - np.log(2 * np.pi), abs=0.01)


@pytest.mark.parametrize(
    ("attribute", "expected_count"),
    [("has_jumps", 1), ("has_plateaus", multistart.GENERATION_COUNT)],
)
def test_find_modes_ends_mutation_without_gain_unless_there_are_plateaus(
    two_modes, monkeypatch, attribute, expected_count
):
    monkeypatch.setattr(type(two_modes.density), attribute, True)
    mutate_optima = Mock(wraps=multistart.mutate_optima)
    monkeypatch.setattr(multistart, "mutate_optima", mutate_optima)
    modes = find_modes(two_modes.density, np.random.default_rng(0))
    assert mutate_optima.call_count == expected_count
    np.testing.assert_allclose(modes.z[:2, 0], [0.5, -1.5], atol=0.01)


def test_refine_modes_rejects_optima_that_are_not_finite(gaussian):
    density = replace(gaussian.density, observed=np.full(2, np.nan))
    with pytest.raises(InputError, match="unstable with shorter steps"):
        multistart.refine_modes(density, np.zeros((2, 2)))


def test_find_modes_rejects_density_that_is_nowhere_finite(gaussian):
    density = replace(gaussian.density, observed=np.full(2, np.inf))
    with pytest.raises(InputError, match="None of 1,024 draws"):
        find_modes(density, np.random.default_rng(0))
