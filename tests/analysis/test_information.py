"""The estimators of mutual information, against closed forms and the Laplace limit."""

import numpy as np
import pytest
from scipy import special

from cardiax.analysis.information import (
    estimate_target_information,
    estimate_total_information,
    standardize_targets,
)

DRAW_COUNT = 1000


def sample_parameters(parameter_count):
    return np.random.default_rng(0).standard_normal((DRAW_COUNT, parameter_count))


def estimate_about(values, predictions, parameter_count=1):
    return estimate_target_information(predictions, standardize_targets(values), parameter_count)


@pytest.mark.parametrize(
    ("parameter_count", "sample_count", "scale"),
    [(1, 5, 0.3), (2, 12, 1.0), (1, 12, 1e6), (13, 80, 0.35), (13, 300, 3.0)],
)
def test_estimates_match_linear_gaussian_model(parameter_count, sample_count, scale):
    design = scale * np.random.default_rng(1).standard_normal((sample_count, parameter_count))
    parameters = sample_parameters(parameter_count)
    predictions = parameters @ design.T
    covariance = np.linalg.inv(np.eye(parameter_count) + design.T @ design)

    expected = pytest.approx(-np.linalg.slogdet(covariance)[1] / 2, rel=0.1)
    assert estimate_total_information(predictions, parameter_count) == expected
    assert estimate_about(parameters, predictions, parameter_count) == expected
    first_gain = estimate_about(parameters[:, :1], predictions, parameter_count)
    assert first_gain == pytest.approx(-np.log(covariance[0, 0]) / 2, rel=0.1)


def test_total_information_of_curved_predictions_matches_laplace_limit():
    time = np.linspace(0, 1, 60)

    def predict(parameters):
        duration, decay = parameters.T[..., None]
        shape = special.expit(40 * (0.5 + 0.1 * duration - time))
        return 1000 * shape * np.exp(-time * np.exp(decay / 2))

    parameters = sample_parameters(2)
    predictions = predict(parameters)
    jacobians = np.stack([predict(parameters + 1e-6 * x) - predictions for x in np.eye(2)], -1)
    expected = np.linalg.slogdet(np.eye(2) + jacobians.mT @ jacobians / 1e-12)[1].mean() / 2
    single_gaussian_gain = np.linalg.slogdet(np.eye(60) + np.cov(predictions.T))[1] / 2
    assert single_gaussian_gain > 3 * expected
    assert estimate_total_information(predictions, 2) == pytest.approx(expected, rel=0.1)


def test_total_information_of_two_outcomes_is_one_bit():
    predictions = 100.0 * (sample_parameters(1) > 0) * np.ones(5)
    assert estimate_total_information(predictions, 1) == pytest.approx(np.log(2), rel=0.01)


def test_total_information_is_insensitive_to_few_distant_draws():
    rng = np.random.default_rng(1)
    predictions = sample_parameters(2) @ rng.standard_normal((2, 40))
    expected = estimate_total_information(predictions, 2)
    predictions[:5] += 300 * rng.standard_normal((5, 40))
    assert estimate_total_information(predictions, 2) == pytest.approx(expected, abs=0.2)


def test_target_information_finds_relation_without_correlation():
    parameters = sample_parameters(1)
    assert estimate_about(parameters**2, 100 * parameters) > 2


def test_target_information_of_two_values_is_at_most_one_bit():
    parameters = sample_parameters(1)
    onsets = np.where(parameters > 0, 200, np.nan)
    assert 0.45 < estimate_about(onsets, 100 * parameters) <= np.log(2)


def test_target_information_of_unrelated_quantity_is_zero():
    parameters = sample_parameters(6)
    predictions = parameters[:, 1:] @ np.random.default_rng(1).normal(0, 10, (5, 30))
    assert estimate_about(parameters[:, :1], predictions, 6) < 0.03


def test_standardize_targets_drops_constant_and_repeated_columns():
    values = sample_parameters(2)
    targets = standardize_targets(np.column_stack([values, 3 * values[:, 0], np.ones(DRAW_COUNT)]))
    assert targets.shape == (DRAW_COUNT, 2)
