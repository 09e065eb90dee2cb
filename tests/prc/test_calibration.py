"""Pulse estimates with a measured period and with noisy cells, against simulated truth."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from cardiax import prc
from cardiax.prc import evidence
from cardiax.prc.curve import differentiate_series
from cardiax.prc.pulse_likelihood import compute_hazard

pytestmark = pytest.mark.filterwarnings("ignore::cardiax.FitWarning")

PERIOD_MS = 50.0
PHASE = np.linspace(0, 1, 201)
# (1 - cos(2 pi phase)) / 2, which is never negative and peaks at 1.
TYPE_ONE_CURVE = prc.PhaseResponse(
    np.sqrt(PERIOD_MS / 8) * np.array([2**0.5, -1, 0]), PERIOD_MS, ""
)


def simulate_trials(rng, count, noise_sd, amplitude):
    """Return onsets and intervals. A pulse acts only if the cell has not fired yet."""
    onsets = rng.uniform(0, PERIOD_MS - 1, count)
    unperturbed = rng.normal(PERIOD_MS, noise_sd, count)
    advance = amplitude * TYPE_ONE_CURVE((onsets + 0.5) / PERIOD_MS)
    return onsets, np.where(unperturbed > onsets, unperturbed - advance, unperturbed)


def test_compute_hazard_matches_truncated_normal_moments():
    lower_limits = np.array([-50, -2, 0, 1, 8])
    hazard, slope = compute_hazard(lower_limits)
    expected = stats.truncnorm(lower_limits, np.inf).stats()
    assert_allclose((hazard, 1 - slope), expected, atol=1e-9)


def test_differentiate_series_matches_finite_differences(true_curve):
    derivative = prc.PhaseResponse(differentiate_series(true_curve.coefficients), 30.0, "")
    expected = (true_curve(PHASE + 1e-6) - true_curve(PHASE - 1e-6)) / 2e-6
    assert_allclose(derivative(PHASE), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("trial_count", "noise_sd", "baseline_count"), [(200, 2.5, 10), (2000, 5, 0)]
)
def test_from_pulses_finds_no_signal_in_sham_pulses(rng, trial_count, noise_sd, baseline_count):
    detected_count = 0
    for _ in range(8):
        trials = simulate_trials(rng, trial_count, noise_sd, amplitude=0)
        baselines = rng.normal(PERIOD_MS, noise_sd, baseline_count) if baseline_count else PERIOD_MS
        estimate = prc.from_pulses(*trials, baselines, amplitude=1, duration=1, harmonics=3)
        detected_count += estimate.log_bayes_factor > 3
    assert detected_count <= 1


@pytest.mark.parametrize("keeps_early_spikes", [True, False])
def test_from_pulses_has_no_false_delay_at_late_phases(rng, keeps_early_spikes):
    onsets, intervals = simulate_trials(rng, 20_000, noise_sd=5, amplitude=5)
    is_kept = keeps_early_spikes | (intervals > onsets)
    estimate = prc.from_pulses(
        onsets[is_kept], intervals[is_kept], PERIOD_MS, amplitude=5, duration=1
    )
    assert_allclose(estimate(PHASE), TYPE_ONE_CURVE(PHASE), atol=0.06)
    assert np.sqrt(estimate.posterior.variance) == pytest.approx(5, rel=0.02)


def test_from_pulses_corrects_period_from_pulses_of_both_signs(rng):
    amplitude = rng.choice([-1.0, 1.0], 1000)
    trials = simulate_trials(rng, 1000, noise_sd=1, amplitude=amplitude)
    estimate = prc.from_pulses(*trials, [51, 52], amplitude=amplitude, duration=1)
    assert estimate.period == pytest.approx(PERIOD_MS, abs=0.1)
    assert_allclose(estimate(PHASE), TYPE_ONE_CURVE(PHASE), atol=0.15)


def test_draws_have_the_standard_error_of_the_baselines(rng):
    onsets = rng.uniform(0, 45, 1000)
    intervals = rng.normal(PERIOD_MS - 0.5, 0.2, 1000)
    baselines = PERIOD_MS + np.linspace(-0.3, 0.3, 10)
    estimate = prc.from_pulses(onsets, intervals, baselines, amplitude=1, duration=1, harmonics=1)
    mean_responses = estimate.draws(np.arange(8) / 8, 1000).mean(axis=1)
    assert mean_responses.std() == pytest.approx(0.2 * np.sqrt(1 / 10 + 1 / 1000), rel=0.15)


def test_from_pulses_tolerates_a_survivor_far_beyond_the_period(rng):
    onsets, intervals = simulate_trials(rng, 200, noise_sd=0.2, amplitude=1)
    onsets[0] = 60
    intervals[0] = 60.5
    estimate = prc.from_pulses(onsets, intervals, PERIOD_MS, amplitude=1, duration=1)
    assert_allclose(estimate(PHASE), TYPE_ONE_CURVE(PHASE), atol=0.1)


@pytest.mark.slow
def test_band_covers_curve_with_ten_baselines_at_cv_of_one_tenth(rng, monkeypatch):
    """A small version of benchmarks/prc_calibration.py."""
    monkeypatch.setattr(evidence, "PROPOSAL_COUNT", 60)
    covered_count = 0
    for _ in range(20):
        trials = simulate_trials(rng, 200, noise_sd=5, amplitude=5)
        baselines = rng.normal(PERIOD_MS, 5, 10)
        band = prc.from_pulses(*trials, baselines, amplitude=5, duration=1).band(count=400)
        covered_count += band.contains(TYPE_ONE_CURVE(PHASE))
        assert np.median(band.upper - band.lower) < 4
    assert covered_count >= 18
