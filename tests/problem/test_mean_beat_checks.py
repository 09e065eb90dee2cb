"""The checks against a whole recording pass the recorded cell, and name what another misses."""

import re

import jax
import numpy as np
import pytest
from example_problems import MS

import cardiax as cx
from cardiax.checks import Status
from cardiax.posterior.checks import check_data
from cardiax.posterior.posterior import Posterior

pytestmark = pytest.mark.slow

CYCLE_LENGTH_MS = 600
TRUTH = dict(MS.params) | {"gain": 110, "offset": -82, "delay": 1.6, "smoothing": 0.04}
TRUTH |= {"pulse_scale": 1, "sigma": 0.1, "correlation_time": 30}


@pytest.fixture(scope="module")
def problem():
    protocol = cx.Pacing(CYCLE_LENGTH_MS, 20, cx.Pulse(MS.trigger_stimulus))
    times = 10.8 * CYCLE_LENGTH_MS + np.arange(0, 8 * CYCLE_LENGTH_MS, 0.5)
    with jax.enable_x64(True):
        voltage = np.asarray(cx.simulate(MS, protocol, times=times).voltage)
    voltage = -82 + 110 * voltage + np.random.default_rng(0).normal(0, 1, len(times))
    return cx.Problem(MS, cx.Recording.from_arrays(voltage, dt=0.5, unit="mV"))


def build_posterior(problem, changes):
    draws = {name: np.full((1, 128), value, float) for name, value in (TRUTH | changes).items()}
    stats = {"sse": np.ones((1, 128)), "pseudo_r2": np.ones((1, 128))}
    return Posterior(problem, "auto", draws, stats, problem.prior_draws, {}, [], Status.COMPLETE)


def run_data_checks(problem, changes):
    return {check.name: check for check in check_data(build_posterior(problem, changes))}


def test_even_rhythm_has_no_pulse_duration(problem):
    assert "pulse_duration" not in problem.priors


def test_posterior_pulse_has_fitted_duration_and_charge(problem):
    pulse = build_posterior(problem, {"pulse_scale": 1.2, "pulse_duration": 2}).pulse
    assert pulse.duration == 2
    assert pulse.amplitude == pytest.approx(0.6 * MS.trigger_stimulus)


def test_predictions_use_each_draws_pulse_scale(problem):
    scales = np.tile([0.8, 1.4], 64)
    posterior = build_posterior(problem, {"pulse_scale": scales})
    assert posterior.pulse.amplitude == pytest.approx(1.1 * MS.trigger_stimulus)
    times = np.arange(0, 400.0)
    voltage = posterior.simulate(cx.Pacing(400, 1), times).voltage
    apds = cx.restitution(posterior, [400]).apd[:, 0, 1]
    for index, scale in enumerate(scales[:2]):
        pulse = cx.Pulse(scale * MS.trigger_stimulus)
        with jax.enable_x64(True):
            expected = cx.simulate(
                MS,
                cx.Pacing(400, 30, pulse),
                times=np.append(times, np.arange(11000, 12000, 0.25)),
                solver=posterior.experiment.solver,
            )
        np.testing.assert_allclose(voltage[index], expected.voltage[:400], atol=1e-9)
        steady = cx.biomarkers((expected.time[400:], expected.voltage[400:]))
        assert apds[index] == pytest.approx(np.ravel(steady.apd)[0], abs=0.2)
    assert apds[1] > apds[0] + 0.5


def test_recorded_cell_passes_with_nominal_coverage(problem):
    checks = run_data_checks(problem, {})
    assert {"apd", "residual", "coverage", "conduction"} <= checks.keys()
    assert all(check.passed for check in checks.values())
    assert checks["coverage"].value == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(
    ("changes", "name", "message"),
    [
        ({"tau_close": 165}, "apd", "misses the APD[59]0 of"),
        ({"tau_close": 158}, "residual", r"At 2[6-9]\d\.\d ms from its upstroke"),
        (
            {"offset": -80},
            "coverage",
            "samples, so the fit is surer than it should be. Try another",
        ),
        ({"sigma": 3}, "coverage", "too wide"),
        ({"tau_in": 1.5}, "conduction", "100% of the draws do not conduct"),
    ],
)
def test_failure_names_what_is_missed(problem, changes, name, message):
    check = run_data_checks(problem, changes)[name]
    assert not check.passed
    assert re.search(message, check.message)
