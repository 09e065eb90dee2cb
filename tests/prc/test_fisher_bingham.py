import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ive

from cardiax.prc.fisher_bingham import FisherBingham


def make_distribution(curvature, linear_term, power):
    return FisherBingham(np.array(curvature, float), np.array(linear_term, float), power)


@pytest.fixture
def distribution():
    return make_distribution((1, 2, 5), (0.5, -1, 2), 2)


@pytest.mark.parametrize(
    ("curvature", "linear_term", "power", "expected"),
    [
        ((2, 2, 2), (3, 0, 0), 1.5, 2.2197084274),
        ((1, 2, 5), (0.5, -1, 2), 2, 0.8764956811),
        ((0, 1, 1, 16, 16), (0, 0, 0, 0, 0), 3, 0.5712307780),
        ((1, 3, 3), (0, 1, 1), 2, 0.4872360726),
    ],
)
def test_log_normalizer_matches_reference_values(curvature, linear_term, power, expected):
    distribution = make_distribution(curvature, linear_term, power)
    assert distribution.log_normalizer == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("dimension", [1, 3, 21, 101])
def test_log_normalizer_matches_von_mises_fisher_for_isotropic_curvature(rng, dimension):
    linear_term = 5 * rng.normal(size=dimension)
    curvature = 7
    power = 2.5
    kappa = np.sqrt(power * linear_term @ linear_term)
    order = dimension / 2 - 1
    log_prefactor = dimension / 2 * np.log(2 * np.pi) + order * np.log(power / kappa) - np.log(2)
    expected = log_prefactor + np.log(ive(order, kappa)) + kappa - curvature * power / 2
    distribution = make_distribution([curvature] * dimension, linear_term, power)
    assert distribution.log_normalizer == pytest.approx(expected, abs=1e-9)


def test_moments_match_reference_values(distribution):
    assert_allclose(distribution.precision - distribution.curvature, 0.20569002, atol=1e-8)
    assert_allclose(distribution.moments.first, (0.38939339, -0.52699717, 0.45958239), atol=1e-8)
    assert np.trace(distribution.moments.second) == pytest.approx(2)
    assert distribution.power_derivative == pytest.approx(-0.44174821, abs=1e-8)


def test_find_mode_matches_reference_values(distribution):
    mode, is_degenerate = distribution.find_mode()
    assert_allclose(mode, (1.14549641, -0.69614033, 0.45080663), atol=1e-8)
    assert not is_degenerate


@pytest.mark.parametrize(
    ("linear_term", "expected"), [((0, 1, 1), (1.22474487, 0.5, 0.5)), ((0, 0, 0), (2**0.5, 0, 0))]
)
def test_find_mode_detects_degeneracy(linear_term, expected):
    mode, is_degenerate = make_distribution((1, 3, 3), linear_term, 2).find_mode()
    assert_allclose(mode, expected, atol=1e-8)
    assert is_degenerate


def test_sample_lies_on_sphere_and_matches_moments(rng, distribution):
    draws = distribution.sample(40_000, rng)
    assert_allclose(np.sum(draws**2, axis=1), 2)
    assert_allclose(draws.mean(axis=0), distribution.moments.first, atol=0.015)
    assert_allclose(draws.T @ draws / len(draws), distribution.moments.second, atol=0.015)
