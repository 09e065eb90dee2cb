from dataclasses import replace

import numpy as np
import pytest

import cardiax as cx
from cardiax.plots.predictive_check import compute_autocorrelation, predict_series


def test_noise_half_width_matches_normal_quantile(posterior):
    curve = predict_series(posterior)[0].curve
    assert curve.noise_half_width == pytest.approx(1.96 * 0.03, rel=0.03)


def test_autocorrelation_leaves_interval_only_if_residuals_are_biased(posterior):
    all_series = predict_series(posterior)
    _, values, (lower, upper) = compute_autocorrelation(posterior, all_series)
    assert upper[0] == pytest.approx(1.96 / np.sqrt(192), rel=0.2)
    assert np.mean((lower < values) & (values < upper)) >= 0.8

    biased = [replace(series, observed=series.observed + 0.06) for series in all_series]
    assert compute_autocorrelation(posterior, biased).values[0] == pytest.approx(0.8, abs=0.1)


@pytest.mark.slow
def test_noise_half_width_includes_preprocessing_error(posterior_factory):
    trace = cx.simulate("mitchell-schaeffer", cx.Pacing(500), times=np.arange(1400, 3000, 2.0))
    recording = cx.Recording.from_arrays(110 * np.asarray(trace.voltage) - 80, dt=2)
    posterior = posterior_factory(cx.Problem("mitchell-schaeffer", recording, noise="independent"))
    (series,) = predict_series(posterior)
    preprocessing_sd = series.trial.preprocessing_sd
    assert preprocessing_sd.max() > 3 * preprocessing_sd.min()
    half_width = np.interp(series.points.x, series.curve.x, series.curve.noise_half_width)
    np.testing.assert_allclose(half_width, 1.96 * np.hypot(0.03, preprocessing_sd), rtol=0.03)
