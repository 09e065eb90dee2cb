"""The Pospischil neuron against SciPy, and its fit to spike features."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp
from scipy.special import exprel

import cardiax as cx
from cardiax.curves.spike_measurement import measure_epochs
from cardiax.problem.kinds.spike_features import FEATURE_NAMES, get_feature_indices
from cardiax.problem.spike_checks import check_feature_errors, check_spike_counts
from cardiax.problem.spike_scales import scale_features, unscale_spike_count

MODEL = cx.models.pospischil
TRUTH = {**MODEL.params, "gM": 0.15, "gL": 0.05, "tau_max": 1000.0}
AREA_UM2 = 15_000.0
TIME = np.arange(0, 300, 0.05)
STEP_START_MS = 30
STEP_STOP_MS = 280
FITTED_CURRENTS_PA = (-50, 200, 350)
HELD_OUT_CURRENT_PA = 280
PULSE = np.where(np.abs(TIME - 31) < 1, 2000.0, 0.0)
CARDIAC_BEAT = np.interp(TIME, [31, 33, 40, 230, 260], [-80, 40, 10, 0, -80])


def compute_published_derivatives(time, state, current):
    V, m, h, n, p = state
    x = V - TRUTH["VT"]
    sodium = TRUTH["gNa"] * m**3 * h * (V - 50)
    potassium = (TRUTH["gK"] * n**4 + TRUTH["gM"] * p) * (V + 90)
    tau_p = TRUTH["tau_max"] / (3.3 * np.exp((V + 35) / 20) + np.exp(-(V + 35) / 20))
    return [
        current - sodium - potassium - TRUTH["gL"] * (V - TRUTH["EL"]),
        1.28 / exprel((13 - x) / 4) * (1 - m) - 1.4 / exprel((x - 40) / 5) * m,
        0.128 * np.exp((17 - x) / 18) * (1 - h) - 4 / (1 + np.exp((40 - x) / 5)) * h,
        0.16 / exprel((15 - x) / 5) * (1 - n) - 0.5 * np.exp((10 - x) / 40) * n,
        (1 / (1 + np.exp(-(V + 35) / 10)) - p) / tau_p,
    ]


def solve_with_scipy(current_pa):
    """Return the voltage at `TIME` of a cell that has rested for 10 s before its step."""
    state = [-70, 0, 1, 0, 0]
    voltage = np.empty(len(TIME))
    density = 100 * current_pa / AREA_UM2
    pieces = (
        (-10_000, STEP_START_MS, 0),
        (STEP_START_MS, STEP_STOP_MS, density),
        (STEP_STOP_MS, 300, 0),
    )
    for start, stop, current in pieces:
        options = {"args": (current,), "rtol": 1e-8, "atol": 1e-10, "dense_output": True}
        result = solve_ivp(compute_published_derivatives, (start, stop), state, "LSODA", **options)
        is_inside = (start <= TIME) & (stop > TIME)
        voltage[is_inside] = result.sol(TIME[is_inside])[0]
        state = result.y[:, -1]
    return voltage


def build_recording(currents):
    is_on = (TIME > STEP_START_MS - 0.01) & (TIME < STEP_STOP_MS - 0.01)
    voltage = list(map(solve_with_scipy, currents))
    return cx.Recording.from_arrays(
        voltage, time=TIME, current=np.outer(currents, is_on), unit="mV"
    )


@pytest.fixture(scope="module")
def recording():
    return build_recording(FITTED_CURRENTS_PA)


@pytest.fixture(scope="module")
def problem(recording):
    fixed = {name: value for name, value in TRUTH.items() if name not in ("gM", "VT")}
    return cx.Problem(MODEL, recording, fixed | {"area": AREA_UM2})


@pytest.fixture(scope="module")
def posterior(problem):
    return cx.fit(problem, progress=False)


def test_pospischil_agrees_with_scipy(recording, x64):
    protocol = cx.Clamp([STEP_START_MS, STEP_STOP_MS], [100 * 350 / AREA_UM2, 0])
    trace = cx.simulate(MODEL, protocol, TRUTH, TIME, solver=cx.Solver(refine=8))
    expected = recording.sweeps[-1].voltage
    assert expected.max() > 40
    np.testing.assert_allclose(trace.voltage, expected, atol=1)


def test_features_at_the_truth_match_those_of_scipy(problem):
    terms = problem.evaluate_log_density({"gM": TRUTH["gM"], "VT": TRUTH["VT"]})
    assert len(problem.observed) > 20
    assert terms.sse < 0.2


def test_overactive_cell_has_no_likelihood(problem):
    assert problem.evaluate_log_density({"gM": 1e-3, "VT": -75}).log_likelihood == -np.inf


def test_gradient_agrees_with_finite_differences(problem, x64):
    density = problem.target()
    z = problem.space.to_coordinates(np.array([[0.18, -59.0]]))[0]
    gradient = jax.jit(jax.grad(lambda z: density.evaluate(z)[0].log_density))(z)
    steps = 1e-7 * np.eye(2)
    forward, backward = density.compute_terms(z + np.vstack([steps, -steps])).log_density.reshape(
        2, 2
    )
    np.testing.assert_allclose(gradient, (forward - backward) / 2e-7, rtol=1e-3)


def test_scaled_features_are_continuous_as_a_spike_leaves_the_epoch(recording):
    voltage = recording.sweeps[-1].voltage
    crossing_indices = np.flatnonzero((voltage[:-1] < -20) & (voltage[1:] >= -20))
    for count, index in enumerate(crossing_indices[:4]):
        before, after = (
            scale_features(measure_epochs(TIME, voltage, np.array([STEP_START_MS, stop]))[0])
            for stop in TIME[index : index + 2]
        )
        assert unscale_spike_count(np.hstack([before[0], after[0]])).tolist() == [count, count + 1]
        np.testing.assert_allclose(before[:-1], after[:-1], atol=0.15)  # not steady_voltage


def test_raised_plateau_fits_only_spike_times(recording):
    sweep = recording.sweeps[-1]
    raised = replace(sweep, voltage=sweep.voltage + 0.15 * sweep.current)  # 150 megohms
    (trial,) = cx.Problem(MODEL, replace(recording, sweeps=(raised,))).trials
    is_step = np.isclose(trial.time, STEP_STOP_MS)
    names = np.take(FEATURE_NAMES, get_feature_indices(trial)[is_step])
    assert names.tolist() == ["spike_count", "latency", "mean_interval", "adaptation"]


def test_repeated_sweeps_add_full_weight_only_to_counts(recording):
    sweeps = 9 * recording.sweeps[-1:]
    data = {"a": replace(recording, sweeps=sweeps), "b": replace(recording, sweeps=sweeps[:1])}
    trials = cx.Problem(MODEL, data, differ=["gM"]).trials
    names = np.take(FEATURE_NAMES, get_feature_indices(trials[0]))
    variances = 1 + trials[0].preprocessing_sd ** 2
    np.testing.assert_allclose(variances[names == "spike_count"], 1)
    np.testing.assert_allclose(variances[names == "latency"], 1 + 8 * 0.25)
    assert trials[-1].preprocessing_sd[names == "latency"] == 0


def test_fit_recovers_the_truth(posterior):
    assert posterior.ok
    assert {"fit", "features", "spike_counts"} <= {check.name for check in posterior.checks}
    for name, draws in posterior.draws.items():
        assert abs(draws.mean() - TRUTH[name]) < 2 * draws.std()
        assert posterior.narrowing[name] > 0.6


def test_fi_curve_predicts_a_held_out_step(posterior):
    expected = cx.measure_spike_features(build_recording([HELD_OUT_CURRENT_PA])).loc[0, 1]
    curve = cx.compute_fi_curve(posterior, [0, HELD_OUT_CURRENT_PA], draws=63)
    assert curve.duration == pytest.approx(250)
    assert curve.recorded["current"].tolist() == list(FITTED_CURRENTS_PA)
    expected_rates = [0, 4 * expected["spike_count"]]
    assert curve.summarize()["median"].tolist() == pytest.approx(expected_rates, abs=4.01)
    latencies = curve.summarize("latency")["median"].tolist()
    assert latencies == pytest.approx([np.nan, expected["latency"]], rel=0.1, nan_ok=True)


def test_loaded_posterior_predicts_and_draws(posterior, tmp_path):
    posterior.save(tmp_path / "posterior.nc")
    loaded = cx.load(tmp_path / "posterior.nc")
    for expected, actual in zip(posterior.predict(5), loaded.predict(5), strict=True):
        np.testing.assert_array_equal(actual.voltage, expected.voltage)
    ax = cx.plots.plot_fi_curve(loaded, draws=63, ax=Figure().add_subplot())
    assert ax.lines[1].get_xdata().tolist() == list(FITTED_CURRENTS_PA)


@pytest.mark.slow
def test_report_shows_the_fi_curve(posterior, tmp_path):
    html = cx.plots.report(posterior, tmp_path / "report.html").read_text("utf-8")
    assert "Firing rate (Hz) against the current" in html
    assert "Do the spike counts match?" in html


def test_spike_count_check_allows_one_spike_or_a_fifth():
    recorded = np.array([0, 2, 20, 20, 1])
    check = check_spike_counts(list("abcde"), recorded, np.array([1, 4, 24, 25, np.nan]))
    assert (check.passed, check.value) == (False, 3)
    assert "b has 2 spikes and the fit 4; d has 20" in check.message


def test_feature_check_names_the_worst_feature():
    check = check_feature_errors(np.array(["ahp"] + 30 * ["width"]), np.append(4, np.zeros(30)))
    assert not check.passed
    assert "ahp by 4.0 scales" in check.message


@pytest.mark.parametrize(
    ("change_sweep", "message"),
    [
        (lambda sweep: replace(sweep, current=None), "does not hold the injected current"),
        (lambda sweep: replace(sweep, voltage=sweep.voltage + 60), "does not repolarize"),
        (lambda sweep: replace(sweep, voltage=np.where(abs(TIME - 99) < 40, 0, -70)), "over 50 ms"),
        (lambda sweep: replace(sweep, voltage=CARDIAC_BEAT, current=PULSE), "not a neuron"),
        (lambda sweep: replace(sweep, time=sweep.time / 1000), "times are in ms"),
    ],
)
def test_problem_rejects_unsuitable_sweep(recording, change_sweep, message):
    with pytest.raises(cx.InputError, match=message):
        cx.Problem(MODEL, replace(recording, sweeps=(change_sweep(recording.sweeps[-1]),)))


def test_methods_reject_options_that_need_a_trace(problem):
    with pytest.raises(cx.InputError, match="holds only spike features"):
        cx.abc_smc(problem, summaries="spikes")
    with pytest.raises(cx.InputError, match="rule='diffrax'"):
        problem.with_solver(cx.Solver("diffrax")).evaluate_log_density({"gM": 0.1, "VT": -60})
