"""The folds of cross-validation, and the likelihoods of raw beats that they and scores rest on."""

from dataclasses import replace

import numpy as np
import pytest
from example_problems import FK, MS, simulate_raw_recording
from scipy import stats

import cardiax as cx
from cardiax.analysis.comparability import have_same_known_errors, require_same_data
from cardiax.problem.apd_errors import ApdErrors
from cardiax.problem.folds import (
    assign_folds,
    build_training_density,
    evaluate_folds,
)
from cardiax.problem.held_out import build_held_out_trials
from cardiax.problem.known_errors import widen_known_errors
from cardiax.problem.prediction import predict_samples

NUISANCE = {"gain": 110, "offset": -82, "delay": 1.0, "smoothing": 0.1, "pulse_scale": 1.0}
NOISE = {"sigma": 1.5, "correlation_time": 30.0}


@pytest.fixture(scope="module")
def recording():
    return simulate_raw_recording(800)


@pytest.fixture(scope="module")
def raw_problem(recording):
    return cx.Problem(MS, recording)


@pytest.fixture(scope="module")
def draws():
    return {name: np.full(1, float(x)) for name, x in (MS.params | NUISANCE | NOISE).items()}


def build_covariance(trial, sigma):
    correlations = np.exp(-np.abs(trial.time[:, None] - trial.time) / NOISE["correlation_time"])
    return sigma**2 * 0.8 * correlations + np.diag(0.2 * sigma**2 + trial.preprocessing_sd**2)


@pytest.mark.parametrize(
    ("sweep_count", "expected"),
    [(1, np.arange(12) // 2), (3, np.arange(36) // 6), (20, np.arange(240) // 12 % 16)],
)
def test_folds_are_blocks_of_few_sweeps_and_whole_sweeps_of_many(line, sweep_count, expected):
    np.testing.assert_array_equal(assign_folds(line.problem.trials * sweep_count), expected)


def test_sweeps_that_share_a_fold_do_not_depend_on_their_order(line):
    rng = np.random.default_rng(0)
    sweeps = [cx.Sweep(np.arange(3.0), rng.normal(size=3), cx.Stimuli([])) for _ in range(19)]
    forward, backward = (
        assign_folds(cx.Problem(line.model, data).trials) for data in (sweeps, sweeps[::-1])
    )
    np.testing.assert_array_equal(forward, backward[::-1])


def test_held_out_trials_keep_a_fixed_calibration(recording, raw_problem, draws):
    problem = raw_problem.with_priors({"gain": 50.0, "offset": -70.0})
    (held_out,) = build_held_out_trials(problem, draws, recording, None)
    assert held_out.calibration_sds == (0, 0)
    assert (held_out.draws["gain"] == 50).all()


def test_one_apd_can_be_held_out(draws):
    problem = cx.Problem("mitchell-schaeffer", cx.Durations({600: 275, 320: 230}))
    (held_out,) = build_held_out_trials(problem, draws, cx.Durations({400: 250}), None)
    assert set(held_out.experiment.observed) == {250}


def test_fold_terms_are_conditional_densities_and_apd_terms(raw_problem, draws):
    (trial,) = raw_problem.trials
    errors = np.random.default_rng(0).normal(0, 1, len(trial.time))
    (terms,), _ = evaluate_folds(raw_problem, draws, (trial.observed + errors)[None])
    covariance = build_covariance(trial, NOISE["sigma"])
    folds = assign_folds([trial])
    apd_errors = ApdErrors.from_trials([trial])
    for fold in range(6):
        count = np.sum(folds <= fold)
        expected = stats.multivariate_normal(cov=covariance[:count, :count]).logpdf(errors[:count])
        is_included = apd_errors.indices[:, 2] < count
        expected -= np.sum(apd_errors.standardize(errors)[is_included] ** 2) / 2
        assert terms[: fold + 1].sum() == pytest.approx(expected)


def test_leverage_is_the_largest_eigenvalue_of_the_hat_matrix(line, line_posterior):
    covariance = np.linalg.inv(np.diag([0.25, 1]) + line.design.T @ line.design / 0.09)
    blocks = line.design.reshape(6, 2, 2) / 0.3
    expected = np.linalg.eigvalsh(blocks @ covariance @ blocks.mT)[:, -1]
    np.testing.assert_allclose(line_posterior.predictive_draws.leverages, expected, rtol=0.15)


@pytest.mark.usefixtures("x64")
def test_apd_terms_belong_to_the_likelihood_and_leave_with_their_fold(raw_problem):
    (trial,) = raw_problem.trials
    fold = assign_folds([trial])[ApdErrors.from_trials([trial]).indices[0, 2]]
    density = build_training_density(raw_problem, fold, raw_problem.solver)
    assert not density.apd_errors.weights[0].any()
    # Otherwise they would count as constraints, whose mass normalizes the evidence.
    assert density.likelihood_residual_count == density.data_residual_count + 3


def test_built_in_models_share_samples_and_widened_known_errors(recording, raw_problem):
    problems = {"ms": raw_problem, "fk": cx.Problem(FK, recording)}
    require_same_data(problems)
    assert not have_same_known_errors(problems)
    trials = list(map(widen_known_errors, raw_problem.trials))
    problems["ms"] = raw_problem.with_experiment(raw_problem.experiment.with_trials(trials))
    assert have_same_known_errors(problems)


def test_likelihoods_with_different_exponents_are_rejected(recording):
    problems = {
        noise: cx.Problem(MS, recording, noise=noise, samples_per_beat=60)
        for noise in ("independent", "discrepancy")
    }
    with pytest.raises(cx.InputError, match="count the same samples differently"):
        require_same_data(problems)


def test_held_out_recording_has_its_own_gain_and_offset(recording, raw_problem, draws):
    (sweep,) = recording.sweeps
    rescaled = replace(recording, sweeps=(replace(sweep, voltage=30 + 2 * sweep.voltage),))
    (held_out,) = build_held_out_trials(raw_problem, draws, rescaled, None)
    (log_likelihood,), (predicted,) = held_out.predict()

    (trial,) = held_out.experiment.trials
    (uncalibrated,) = predict_samples(held_out.experiment, held_out.draws)
    shape = (uncalibrated - held_out.draws["offset"]) / held_out.draws["gain"]
    gain_sd, offset_sd = held_out.calibration_sds
    covariance = build_covariance(trial, 2 * NOISE["sigma"])
    covariance += gain_sd**2 * np.outer(shape, shape) + offset_sd**2
    expected = stats.multivariate_normal(uncalibrated, covariance).logpdf(trial.observed)
    assert log_likelihood == pytest.approx(expected, abs=1e-3)
    assert np.median(np.abs(predicted - trial.observed)) < 0.005 * np.ptp(trial.observed)


def test_fold_terms_of_binned_samples_are_those_of_their_raw_samples():
    time = np.arange(3000) / 10
    current = np.random.default_rng(0).normal(0, 5, len(time))
    recording = cx.Recording.from_arrays(0 * time, time=time, current=current, clamp="voltage")
    problem = cx.Problem("hodgkin-huxley", recording, noise="independent")
    (trial,) = problem.trials
    (terms,), _ = evaluate_folds(problem, {"sigma": np.full(1, 5.0)}, 0 * trial.observed[None])
    raw_folds = np.repeat(assign_folds([trial]), trial.preprocessing_error.counts)
    expected = np.bincount(raw_folds, stats.norm(0, 5).logpdf(current))
    np.testing.assert_allclose(terms, expected, rtol=0.03)
