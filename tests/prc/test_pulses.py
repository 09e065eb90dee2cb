import numpy as np
import pytest
from numpy.testing import assert_allclose

from cardiax import FitWarning, InputError, prc
from cardiax.prc.evidence import CoefficientPosterior
from cardiax.prc.roughness import build_periodic_roughness, build_reset_roughness
from cardiax.prc.trials import Regression

pytestmark = pytest.mark.filterwarnings("error::cardiax.FitWarning")

PERIOD_MS = 30
PULSE = {"amplitude": 20.0, "duration": 1.0}
PHASE = np.linspace(0, 1, 201)
HYPERPARAMETERS = {"variance": 0.04, "smoothness": 0.5, "power": 4}


def build_reference_design(onsets, harmonic_count):
    """Return the design matrix of 0.5 ms pulses in a 10 ms cycle, by Gauss-Legendre quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(12)
    phase = (np.array(onsets)[:, None] + 0.25 * (nodes + 1)) / 10
    basis = [prc.PhaseResponse(row, 10, "") for row in np.eye(2 * harmonic_count + 1)]
    return np.column_stack([function(phase) @ weights / 4 for function in basis])


def simulate_linear_trials(curve, rng, count, noise_sd=0.2):
    """Return the onsets and intervals of `PULSE` trials under the linear observation model."""
    onsets = rng.uniform(0, 28, count)
    advance = PULSE["amplitude"] * curve((onsets + 0.5) / PERIOD_MS)
    return onsets, PERIOD_MS - rng.normal(advance, noise_sd)


def estimate_from_linear_trials(curve, rng, count, noise_sd=0.2, **options):
    onsets, intervals = simulate_linear_trials(curve, rng, count, noise_sd)
    return prc.from_pulses(onsets, intervals, PERIOD_MS, **PULSE, **options)


@pytest.fixture
def reference_regression():
    design = build_reference_design([0.5, 2, 3, 5.5, 7, 9], 2)
    assert_allclose(design[0], (0.15811388, 0.1984168, 0.10109841, 0.12928144, 0.17794064))
    return Regression.from_design(design, np.array([-0.1, -0.25, 0.05, 0.45, 0.6, 0.15]))


def test_posterior_matches_reference_values(reference_regression):
    roughness = build_periodic_roughness(2, 10)
    posterior = CoefficientPosterior(reference_regression, roughness, **HYPERPARAMETERS)
    assert posterior.log_evidence == pytest.approx(-0.64592267, abs=1e-8)
    mode, _ = posterior.find_mode()
    expected = (1.12950323, -0.77031375, -1.45741066, -0.05732784, -0.05921904)
    assert_allclose(mode, expected, atol=1e-8)
    assert_allclose(posterior.log_evidence_gradient[:2], (-1.0437086, 0.3806226), atol=1e-7)


@pytest.mark.parametrize("build_roughness", [build_periodic_roughness, build_reset_roughness])
def test_log_evidence_gradient_matches_finite_differences(reference_regression, build_roughness):
    roughness = build_roughness(2, 10)
    posterior = CoefficientPosterior(reference_regression, roughness, **HYPERPARAMETERS)

    def compute_log_evidence(offset):
        values = posterior.log_hyperparameters + offset
        return posterior.with_log_hyperparameters(values).log_evidence

    expected = [
        (compute_log_evidence(step) - compute_log_evidence(-step)) / 2e-4
        for step in 1e-4 * np.eye(3)
    ]
    assert_allclose(posterior.log_evidence_gradient, expected, atol=1e-6)


def test_from_pulses_matches_reference_hyperparameters():
    index = np.arange(60)
    onsets = 9.5 * index / 60
    design = build_reference_design(onsets, 5)
    advance = design[:, :5] @ (1, -1, -0.8, 0, 0.3) + 0.1 * np.sin(index**2)
    estimate = prc.from_pulses(onsets, 10 - advance, 10, amplitude=1, duration=0.5, harmonics=5)
    posterior = estimate.posterior
    assert_allclose(estimate.trials.design, design, atol=1e-12)
    assert_allclose(np.exp(posterior.log_hyperparameters), (0.0048512, 15.531, 2.64495), rtol=5e-5)
    assert estimate.sigma == pytest.approx(0.030283, abs=1e-6)
    assert posterior.log_evidence == pytest.approx(65.266388, abs=1e-6)
    assert estimate.map.power == pytest.approx(posterior.power)


def test_from_pulses_supports_shaped_pulses_of_either_sign(true_curve, relative_error, rng):
    onsets = rng.uniform(0, 22, 200)
    amplitude = rng.choice([-5, 3], 200)
    elapsed = (np.arange(600) + 0.5) / 100
    shape = np.exp(-elapsed / 2)
    advance = amplitude * (true_curve((onsets[:, None] + elapsed) / PERIOD_MS) @ shape) / 100
    intervals = PERIOD_MS - rng.normal(advance, 0.001)
    estimate = prc.from_pulses(
        onsets, intervals, PERIOD_MS, amplitude=amplitude, duration=6, shape=shape
    )
    assert relative_error(estimate, true_curve) < 0.05


@pytest.mark.parametrize("scale", [1e-12, 1e6])
def test_from_pulses_scales_with_current_unit(true_curve, rng, scale):
    trials = simulate_linear_trials(true_curve, rng, 100)
    expected = prc.from_pulses(*trials, PERIOD_MS, **PULSE)
    scaled = prc.from_pulses(*trials, PERIOD_MS, amplitude=20 * scale, duration=1, current_unit="A")
    assert_allclose(scale * scaled(PHASE), expected(PHASE), atol=1e-6)
    assert "ms per (A" in repr(scaled)


def test_from_pulses_tracks_drift_without_inflating_sigma(true_curve, relative_error, rng):
    onsets, intervals = simulate_linear_trials(true_curve, rng, 400)
    baselines = rng.normal(PERIOD_MS, 0.2, 400)
    drift = np.linspace(0.8, 1.2, 400)
    with_exact_period = prc.from_pulses(onsets, intervals, PERIOD_MS, **PULSE)
    with_baselines = prc.from_pulses(onsets, intervals, baselines, **PULSE)
    with_drift = prc.from_pulses(onsets * drift, intervals * drift, baselines * drift, **PULSE)
    assert with_baselines.sigma == pytest.approx(with_exact_period.sigma, rel=0.06)
    assert relative_error(with_drift, true_curve) < 0.15


def test_from_pulses_counts_excluded_trials(true_curve, relative_error, rng):
    onsets, intervals = simulate_linear_trials(true_curve, rng, 200)
    onsets[:3] = 35
    intervals[3:5] = np.nan
    intervals[5] = 60
    estimate = prc.from_pulses(onsets, intervals, PERIOD_MS, **PULSE)
    expected = {"spike before the pulse": 3, "no next spike": 2, "missed spike or pause": 1}
    assert estimate.trials.excluded == expected
    assert len(estimate.trials) == 194
    assert relative_error(estimate, true_curve) < 0.2


def test_from_pulses_is_as_accurate_as_baselines(true_curve, relative_error, rng):
    errors = []
    for _ in range(25):
        estimate = estimate_from_linear_trials(true_curve, rng, 100, noise_sd=0.3)
        curves = [
            estimate,
            prc.baselines.least_squares(estimate.trials),
            prc.baselines.least_squares(estimate.trials, 10),
            prc.baselines.gaussian_prior(estimate.trials),
        ]
        errors.append([relative_error(curve, true_curve) for curve in curves])
    estimate_error, aicc_error, ten_harmonic_error, gaussian_error = np.median(errors, axis=0)
    assert estimate_error < 1.05 * aicc_error
    assert estimate_error < 0.55 * ten_harmonic_error
    assert gaussian_error == pytest.approx(estimate_error, rel=0.1)


def test_least_squares_matches_numpy(true_curve, rng):
    trials = estimate_from_linear_trials(true_curve, rng, 50).trials
    expected = np.linalg.lstsq(trials.design[:, :7], trials.advance)[0]
    assert_allclose(prc.baselines.least_squares(trials, 3).coefficients, expected)


def test_draws_match_least_squares_uncertainty_of_norm(true_curve, rng):
    """With few harmonics and many trials, the posterior is that of ordinary regression."""
    estimate = estimate_from_linear_trials(true_curve, rng, 2000, harmonics=2)
    covariance = 0.2**2 * np.linalg.inv(estimate.trials.design.T @ estimate.trials.design)
    direction = estimate.coefficients / np.sqrt(estimate.power)
    norms = np.sqrt(PERIOD_MS * np.mean(estimate.draws(np.arange(16) / 16) ** 2, axis=1))
    assert norms.std() == pytest.approx(np.sqrt(direction @ covariance @ direction), rel=0.15)


def test_phase_response_figure_shows_trials_estimate_and_band(true_curve, rng):
    import matplotlib.pyplot as plt

    from cardiax.plots.prc import phase_response

    estimate = estimate_from_linear_trials(true_curve, rng, 100)
    band = estimate.band()
    figure = phase_response(estimate, band=band, truth=true_curve)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    artists = dict(zip(labels, handles, strict=True))
    plt.close(figure)
    assert band.contains(true_curve(band.time))
    assert_allclose(artists["estimate"].get_ydata(), estimate(band.time))
    assert len(artists["trials"].get_offsets()) == 100
    assert "95% simultaneous band" in artists


def test_from_pulses_warns_of_no_signal_for_pure_noise(rng):
    onsets = rng.uniform(0, 25, 100)
    intervals = rng.normal(PERIOD_MS, 1, 100)
    with pytest.warns(FitWarning, match="No signal"):
        estimate = prc.from_pulses(onsets, intervals, PERIOD_MS, **PULSE)
    assert "No signal" in repr(estimate)


def test_from_pulses_warns_of_hyperparameter_on_bound():
    with pytest.warns(FitWarning, match="ended on a bound"):
        estimate = prc.from_pulses(np.linspace(0, 28, 100), np.full(100, 29.6), PERIOD_MS, **PULSE)
    assert_allclose(estimate(PHASE), 0.02, rtol=1e-4)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"onsets": [1, 10, 20], "intervals": [30, 29, 28]}, "Too few trials: 3"),
        ({"onsets": [], "intervals": []}, "Too few trials: 0"),
        ({"onsets": np.full(20, 40)}, "20 with 'spike before the pulse'"),
        ({"onsets": np.linspace(0, 1, 20)}, "Spread them"),
        ({"onsets": np.ones(19)}, "one value for each trial"),
        ({"onsets": np.arange(20) - 2}, "onsets cannot be negative, but includes -2"),
        ({"intervals": np.arange(20)}, "intervals must be positive, but includes 0"),
        ({"intervals": np.full(20, 30)}, "no signal"),
        ({"amplitude": 0}, "no signal"),
        ({"shape": []}, "shape is empty"),
        ({"unperturbed": []}, "unperturbed is empty"),
        ({"unperturbed": -30}, "unperturbed must be positive, but includes -30"),
        ({"unperturbed": 0.03}, "both in ms"),
        ({"unperturbed": np.nan}, "NaN"),
        ({"harmonics": 1000}, "harmonics"),
        ({"prior": "smooth"}, "Unknown prior"),
    ],
)
def test_from_pulses_rejects_invalid_arguments(overrides, message):
    arguments = {"onsets": np.arange(20), "intervals": np.linspace(29, 31, 20), "unperturbed": 30}
    with pytest.raises(InputError, match=message):
        prc.from_pulses(**arguments | PULSE | overrides)
