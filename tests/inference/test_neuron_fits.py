"""Hodgkin-Huxley and logistic fits, and the bands of their posteriors."""

import numpy as np
import pytest

import cardiax as cx

HH = cx.models.hodgkin_huxley
CURRENT_STEP = cx.Clamp([5, 40], [10, 0])
TRUE_PARAMS = {
    "gNa": 131.0,
    "gK": 31.0,
    "gL": 0.36,
    "VNa": 44.0,
    "VK": -72.0,
    "VL": -57.0,
    "C": 0.9,
}
FINE_SOLVER = cx.Solver(refine=8)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def problem():
    data = cx.synthesize(HH, CURRENT_STEP, TRUE_PARAMS, sigma=2, solver=FINE_SOLVER)
    return cx.Problem(HH, data, {"sigma": 2})


def count_spikes(voltage):
    return np.sum(np.diff(voltage > 0, axis=-1), axis=-1) // 2


def test_fit_recovers_parameters_and_unobserved_gate(problem, x64):
    posterior = cx.fit(problem)
    assert posterior.ok
    assert posterior.summary().index.tolist() == list(TRUE_PARAMS)
    for name, expected in TRUE_PARAMS.items():
        assert abs(posterior[name].mean() - expected) < 4 * posterior[name].std()
    band = posterior.band("h", level=0.99)
    gate = cx.simulate(HH, CURRENT_STEP, TRUE_PARAMS, band.time, solver=FINE_SOLVER)["h"]
    assert np.mean((band.lower - 1e-3 <= gate) & (gate <= band.upper + 1e-3)) > 0.99
    assert np.mean(band.upper - band.lower) < 0.03


def test_abc_with_spike_summaries_matches_spike_count(problem):
    posterior = cx.abc_smc(problem, summaries="spikes", tolerance=0.01, search=False)
    (prediction,) = posterior.predict(50)
    assert set(count_spikes(prediction.voltage)) == {count_spikes(prediction.observed)}


def test_fit_fails_if_model_cannot_spike(problem):
    priors = {**TRUE_PARAMS, "gNa": 10.0, "gL": {"log_normal": [-1, 0.2]}}
    with pytest.warns(cx.FitWarning) as caught:
        cx.fit(problem.with_priors(priors))
    assert any("spikes and the fit 0" in str(warning.message) for warning in caught)


def test_optimize_recovers_area_from_recorded_current(x64):
    time = np.arange(0, 60, 0.05)
    current = np.where((time >= 10) & (time < 45), 400.0, 0.0)
    trace = cx.simulate(HH, cx.Clamp([210, 245], [10, 0]), times=200 + time, solver=FINE_SOLVER)
    voltage = trace.voltage + np.random.default_rng(0).normal(0, 0.5, time.shape)
    recording = cx.Recording.from_arrays(voltage, time=time, current=current, unit="mV")
    problem = cx.Problem(HH, recording, {name: HH.params[name] for name in TRUE_PARAMS})
    assert cx.optimize(problem).params["area"] == pytest.approx(4000, rel=0.01)


def test_optimize_fits_observed_gate():
    data = cx.synthesize(
        HH, CURRENT_STEP, {"gK": 30.0}, sigma=0.005, solver=FINE_SOLVER, observe="n"
    )
    fixed = {name: HH.params[name] for name in TRUE_PARAMS if name != "gK"}
    optima = cx.optimize(cx.Problem(HH, data, fixed, observe="n"))
    assert optima.params["gK"] == pytest.approx(30, rel=0.01)


def test_optimize_with_diffrax_matches_default_solver():
    data = cx.synthesize("logistic", cx.Stimuli([]), times=np.linspace(0, 10, 26), sigma=30)
    expected = cx.optimize(cx.Problem("logistic", data, solver=cx.Solver()))
    actual = cx.optimize(cx.Problem("logistic", data, solver=cx.Solver("diffrax", tolerance=1e-9)))
    assert actual.params == pytest.approx(expected.params, rel=2e-3)
