"""The summary, checks and predictions of a posterior whose closed form is known."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import cardiax as cx


def test_summary_interval_has_the_requested_level(line, line_posterior):
    summary = line_posterior.summary(level=0.8)
    expected = stats.norm(line.mean[1], line.sd[1]).ppf([0.1, 0.9])
    interval = summary.loc["slope", ["10%", "90%"]].tolist()
    assert interval == pytest.approx(expected, abs=0.15 * line.sd[1])
    assert summary.at["slope", "narrowing"] == pytest.approx(1 - line.sd[1], abs=0.01)
    assert "All checks passed" in str(summary)


def test_summary_escapes_notes_in_html(line_posterior):
    assert "&lt;b&gt;x.csv" in replace(line_posterior, notes=("<b>x.csv",))._repr_html_()


def test_checks_hold_their_values_and_thresholds(line_posterior):
    checks = {check.name: check for check in line_posterior.checks}
    assert {"r_hat", "ess", "noise", "fit", "numerics"} <= checks.keys()
    assert all(check.passed for check in checks.values())
    assert checks["r_hat"].value == max(line_posterior.r_hat.values()) < checks["r_hat"].threshold
    assert checks["ess"].value == min(line_posterior.ess.values()) > checks["ess"].threshold
    assert line_posterior.status == "complete"


def test_predict_adds_noise_on_request(line, line_posterior):
    (noiseless,) = line_posterior.predict(4000)
    (noisy,) = line_posterior.predict(4000, noise=True)
    np.testing.assert_allclose(noiseless.voltage.mean(axis=0), line.design @ line.mean, atol=0.02)
    np.testing.assert_allclose(np.std(noisy.voltage - noiseless.voltage), 0.3, rtol=0.02)


def test_band_covers_exact_curves_at_its_level(line, line_posterior):
    band = line_posterior.band(level=0.9, times=line.data.time)
    precision = np.diag([0.25, 1]) + line.design.T @ line.design / 0.09
    rng = np.random.default_rng(0)
    exact_draws = rng.multivariate_normal(line.mean, np.linalg.inv(precision), 20_000)
    assert band.contains(exact_draws @ line.design.T).mean() == pytest.approx(0.9, abs=0.03)


def test_ess_matches_arviz(line_posterior):
    import arviz

    ess = arviz.ess(line_posterior.to_arviz())
    assert float(ess["slope"]) == pytest.approx(line_posterior.ess["slope"])


@pytest.mark.parametrize("method", [cx.fit, cx.abc_smc])
def test_save_and_load_preserve_the_posterior(line, method, tmp_path):
    posterior = method(line.problem)
    posterior.save(tmp_path / "first.nc")
    cx.load(tmp_path / "first.nc").save(tmp_path / "second.nc")
    loaded = cx.load(tmp_path / "second.nc", model=line.model)
    assert str(loaded) == str(posterior)
    assert loaded.info == posterior.info
    np.testing.assert_array_equal(loaded.predict()[0].voltage, posterior.predict()[0].voltage)
    with xr.open_datatree(tmp_path / "first.nc", engine="h5netcdf") as tree:
        assert tree["posterior"]["slope"].dims == ("chain", "draw")
        assert tree["sample_stats"]["pseudo_r2"].dims == ("chain", "draw")


def test_loaded_predictions_reproduce_the_stored_sse(problems):
    posterior = cx.load(problems / "format-1" / "conditions.nc")
    predictions = posterior.predict(posterior.stats["sse"].size)
    sse = sum(np.sum((trial.voltage - trial.observed) ** 2, axis=1) for trial in predictions)
    np.testing.assert_allclose(sse, posterior.stats["sse"].ravel(), rtol=1e-6)
