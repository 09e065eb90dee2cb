"""The observation and the errors of mean beats, against direct computations."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from example_problems import MS, simulate_raw_recording
from scipy.stats import multivariate_normal

import cardiax as cx
from cardiax.problem.apd_errors import RELATIVE_SD, ApdErrors
from cardiax.problem.noise import DISCREPANCY_WHITE_SHARE, NOISE_MODELS
from cardiax.problem.prediction import predict_samples


def shift_recording(recording, shift):
    (sweep,) = recording.sweeps
    return cx.Recording.from_arrays(sweep.voltage + shift, time=sweep.time, unit="mV")


@pytest.fixture(scope="module")
def recording():
    return simulate_raw_recording(450)


@pytest.fixture(scope="module")
def trial(recording):
    return cx.Problem(MS, recording).trials[0]


@pytest.mark.parametrize("relative_sd", [0.0, 0.15, 0.4])
def test_smoothing_equals_a_numerical_convolution(x64, trial, relative_sd):
    rise_time = trial.preprocessing_error.rise_time
    origin = trial.protocol.onsets[-1]

    def compute_upstroke(time):
        return 1 / (1 + np.exp(-6 * (time - origin) / rise_time))

    dense_trial = trial.resample(origin + rise_time * np.linspace(-3, 3, 121))
    times = trial.observation.get_sample_times(dense_trial)
    params = {"gain": 1.0, "offset": 0.0, "smoothing": relative_sd * rise_time}
    predict = jax.vmap(trial.observation.predict, (0, 0, None))
    predicted = predict(times, {"u": compute_upstroke(times)}, params)

    lags = np.linspace(-1, 1, 2001)
    shifted = np.add.outer(dense_trial.time, np.sqrt(6) * params["smoothing"] * lags)
    expected = np.average(compute_upstroke(shifted), axis=1, weights=1 - np.abs(lags))
    np.testing.assert_allclose(predicted, expected, atol=0.025)


def test_upstroke_is_sampled_on_both_sides_of_its_midpoint(trial):
    is_near = np.abs(trial.time - trial.protocol.onsets[-1]) < 2
    fractions = (trial.observed[is_near] + 82) / np.ptp(trial.observed)
    assert ((fractions > 0.05) & (fractions < 0.45)).any()
    assert ((fractions > 0.55) & (fractions < 0.95)).any()


def test_default_pulse_leaves_most_of_the_upstroke_to_the_cell(trial):
    passive = cx.simulate(MS, cx.Stimuli([0], trial.protocol.pulse), {"tau_in": 1e9}, [1.0])
    assert float(np.max(passive.voltage)) < 1 / 3


def test_only_alternating_beats_are_averaged_apart(trial):
    alternating_trial = cx.Problem(MS, simulate_raw_recording(272)).trials[0]
    assert trial.design.time_axis.beat_count == 1
    assert alternating_trial.design.time_axis.beat_count == 2


def test_known_errors_equal_the_scatter_between_recordings():
    trials = [cx.Problem(MS, simulate_raw_recording(700, seed=i)).trials[0] for i in range(12)]
    # The last samples are at rest, where a shift of the sample times changes nothing.
    errors = np.array([trial.observed[-6:] + 82 for trial in trials])
    expected = np.array([trial.preprocessing_error.standard_errors[-6:] for trial in trials])
    assert np.std(errors / expected) == pytest.approx(1, abs=0.25)
    assert trials[0].preprocessing_error.scatter == pytest.approx(1, abs=0.08)


def test_apd_errors_measure_a_stretched_beat(trial):
    offsets = trial.time - trial.protocol.onsets[-1]

    def compute_beat(time):
        return np.where(time < 0, 0, 100 * np.exp(-((time / 200) ** 4)))

    error = replace(trial.preprocessing_error, amplitude=1e-3, standard_errors=(0,) * len(offsets))
    exact_trial = replace(trial, observed=compute_beat(offsets), preprocessing_error=error)
    errors = compute_beat(offsets / 1.002) - exact_trial.observed
    residuals = ApdErrors.from_trials([exact_trial]).standardize(errors)
    np.testing.assert_allclose(residuals, 0.002 / RELATIVE_SD, rtol=0.12)


def test_late_upstroke_is_aligned_before_repolarization(x64, trial):
    times = trial.observation.get_sample_times(trial) - trial.protocol.onsets[-1]
    lag = 0.4 * trial.preprocessing_error.rise_time

    def compute_beat(time):
        return np.exp(-((time / 200) ** 4)) / (1 + np.exp(-8 * time))

    params = {"gain": 1.0, "offset": 0.0, "smoothing": 0.0}
    predict = jax.vmap(trial.observation.predict, (0, 0, None))
    predicted = predict(times, {"u": compute_beat(times - lag)}, params)
    is_late = times[:, 0] > 10
    np.testing.assert_allclose(predicted[is_late], compute_beat(times[is_late, 0]), atol=2e-4)


def test_shifted_recording_gets_its_own_baseline(recording):
    data = [shift_recording(recording, shift) for shift in (0, 0.5, 6, 6.5)]
    problem = cx.Problem(MS, data)
    assert [trial.baseline_parameter for trial in problem.trials] == [None] * 2 + ["baseline_3"] * 2
    values = problem.prior_medians | dict(MS.params) | {"baseline_3": 6.0}
    draws = {name: np.array([value]) for name, value in values.items()}
    predicted = problem.experiment.split_by_trial(predict_samples(problem.experiment, draws)[0])
    np.testing.assert_allclose(predicted[2] - predicted[0], 6, atol=1e-3)


def test_discrepancy_likelihood_equals_the_dense_normal(x64):
    rng = np.random.default_rng(0)
    time = np.sort(rng.uniform(0, 100, 30))
    errors = rng.normal(size=30)
    known_sd = rng.uniform(0.1, 1, 30)
    params = {"sigma": 0.7, "correlation_time": 12.0}
    intervals = np.diff(time, prepend=-np.inf)
    whitened, normalizers = NOISE_MODELS["discrepancy"].whiten(errors, params, intervals, known_sd)

    correlation = (1 - DISCREPANCY_WHITE_SHARE) * np.exp(-np.abs(time[:, None] - time) / 12)
    covariance = 0.7**2 * (correlation + DISCREPANCY_WHITE_SHARE * np.eye(30))
    expected = multivariate_normal(cov=covariance + np.diag(known_sd**2)).logpdf(errors)
    assert np.sum(normalizers - whitened**2 / 2) == pytest.approx(expected)
