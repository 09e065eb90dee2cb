"""The simulator against published values, closed forms and other solvers."""

import jax
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import cardiax as cx
from cardiax.models.hodgkin_huxley import compute_gate_rates

pytestmark = pytest.mark.usefixtures("x64")

MS = cx.models.mitchell_schaeffer
FK = cx.models.fenton_karma
HH = cx.models.hodgkin_huxley
CURRENT_STEP = cx.Clamp([5, 40], [10, 0])
CONSTANT_CURRENT = cx.Clamp([0], [10])


def compute_last_two_apds(model, cycle_length, solver):
    beat_times = np.r_[0:4:0.1, 4 : cycle_length : model.step]
    times = np.r_[4 * cycle_length + beat_times, 5 * cycle_length + beat_times]
    trace = cx.simulate(model, cx.Pacing(cycle_length), times=times, solver=solver)
    return cx.biomarkers(trace, threshold=0.1).apd


@pytest.mark.parametrize(
    ("model", "cycle_length", "published_apds", "converged_apds"),
    [
        (MS, 400, (248.05, 246.74), (248.17, 246.82)),
        (MS, 350, (237.89, 227.29), (238.06, 227.43)),
        (MS, 310, (243.31, 189.34), (243.62, 189.12)),
        (FK, 400, (221.07, 220.13), (220.67, 219.55)),
        (FK, 350, (211.30, 201.74), (210.55, 201.48)),
        (FK, 300, (209.91, 164.68), (208.60, 165.61)),
    ],
)
def test_apds_match_reference_values(model, cycle_length, published_apds, converged_apds):
    euler_apds = compute_last_two_apds(model, cycle_length, cx.Solver("euler"))
    refined_apds = compute_last_two_apds(model, cycle_length, cx.Solver(refine=16))
    assert euler_apds == pytest.approx(published_apds, abs=0.006)
    assert refined_apds == pytest.approx(converged_apds, abs=0.03)


@pytest.mark.parametrize(
    ("model", "filename", "smooth", "expected"),
    [
        (MS, "ms.csv", False, 0.142586),
        (MS, "ms.csv", True, 0.144319),
        (FK, "fk.csv", False, 0.149476),
        (FK, "fk.csv", True, 0.149864),
    ],
)
def test_sse_at_true_parameters_matches_reference(problems, model, filename, smooth, expected):
    problem = cx.Problem(model, cx.read(problems / filename), {"sigma": 0.03})
    forward_model = problem.target(cx.Solver("euler", smooth)).forward_model
    prediction = jax.jit(lambda params: forward_model.predict(params))(dict(model.params))
    assert np.sum((prediction - forward_model.observed) ** 2) == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("model", [MS, FK])
def test_step_rules_converge_to_diffrax_at_expected_order(model):
    protocol = cx.Pacing(333.3, beats=2)
    times = np.linspace(0.37, 660, 97)

    def simulate_voltage(rule, **options):
        solver = cx.Solver(rule, smooth=True, **options)
        return cx.simulate(model, protocol, times=times, solver=solver).voltage

    reference = simulate_voltage("diffrax", tolerance=1e-11)
    for rule, order in (("euler", 1), ("midpoint", 2)):
        coarse_error = np.linalg.norm(simulate_voltage(rule, refine=4) - reference)
        fine_error = np.linalg.norm(simulate_voltage(rule, refine=16) - reference)
        assert np.log(coarse_error / fine_error) / np.log(4) == pytest.approx(order, abs=0.15)


@pytest.mark.slow
@pytest.mark.parametrize(("rule", "order"), [("midpoint", 2), ("splitting", 4)])
def test_step_rules_converge_at_expected_order_with_stiff_gates(rule, order):
    def simulate_voltage(solver):
        return cx.simulate(HH, CURRENT_STEP, times=np.arange(101) / 2, solver=solver).voltage

    reference = simulate_voltage(cx.Solver("diffrax", tolerance=1e-12))
    coarse_error = np.linalg.norm(simulate_voltage(cx.Solver(rule, refine=4)) - reference)
    fine_error = np.linalg.norm(simulate_voltage(cx.Solver(rule, refine=8)) - reference)
    assert np.log2(coarse_error / fine_error) == pytest.approx(order, abs=0.3)


def test_exact_switches_match_scipy():
    def compute_derivatives(time, state, current):
        u, h = state
        return [
            h * u**2 * (1 - u) / 0.3 - u / 6 + current,
            -h / 150 if u >= 0.13 else (1 - h) / 120,
        ]

    times = np.linspace(1.5, 400, 40)
    tolerances = {"rtol": 1e-10, "atol": 1e-12}
    during_pulse = solve_ivp(compute_derivatives, (0, 1), [0, 1], args=(0.66,), **tolerances)
    after_pulse = solve_ivp(
        compute_derivatives, (1, 400), during_pulse.y[:, -1], t_eval=times, args=(0,), **tolerances
    )
    for solver in (cx.Solver(refine=16), cx.Solver("diffrax")):
        trace = cx.simulate(MS, cx.Pacing(400, 1), times=times, solver=solver)
        np.testing.assert_allclose([trace["u"], trace["h"]], after_pulse.y, atol=2e-5)


def test_logistic_growth_matches_closed_form():
    trace = cx.simulate("logistic", cx.Stimuli([]), times=[2, 5], solver=cx.Solver(refine=10))
    assert trace.voltage == pytest.approx([450.853060, 942.825619], rel=1e-6)


def test_gate_rates_match_published_resting_values():
    rates = np.ravel(list(compute_gate_rates(-65.0).values()))
    assert rates == pytest.approx([0.223564, 4, 0.07, 0.047426, 0.058198, 0.125], abs=1e-6)


@pytest.mark.parametrize(
    ("gate", "voltage", "expected"), [("m", -40.0, (1, 0.05)), ("n", -55.0, (0.1, 0.005))]
)
def test_gate_rates_have_correct_limit_and_slope_at_singularity(gate, voltage, expected):
    def compute_opening_rate(voltage):
        return compute_gate_rates(voltage)[gate][0]

    assert jax.value_and_grad(compute_opening_rate)(voltage) == pytest.approx(expected)


def test_gate_rates_are_accurate_near_singularity():
    voltage = np.linspace(-41.7, -38.1, 50)
    x = (voltage + 40) / 10
    opening_rate, _ = compute_gate_rates(voltage)["m"]
    np.testing.assert_allclose(opening_rate, x / -np.expm1(-x), rtol=1e-11)


@pytest.mark.parametrize("solver", [cx.Solver("diffrax"), cx.Solver(refine=8)])
def test_hodgkin_huxley_trace_matches_reference_values(solver):
    trace = cx.simulate(HH, CURRENT_STEP, times=np.arange(10_001) / 200, solver=solver)
    time = np.asarray(trace.time)
    voltage = np.asarray(trace.voltage)

    initial_gates = [trace[gate][0] for gate in ("m", "h", "n")]
    assert initial_gates == pytest.approx([0.052932, 0.596121, 0.317677], abs=1e-6)
    expected_voltage = [-75.057996, -56.654737, -65.704909, -66.474584]
    assert voltage[[2000, 4000, 6000, 10_000]] == pytest.approx(expected_voltage, abs=1e-3)
    assert voltage.max() == pytest.approx(40.2647, abs=3e-3)

    upstroke_indices = np.flatnonzero((voltage[:-1] < 0) & (voltage[1:] >= 0))
    spike_times = [np.interp(0, voltage[i : i + 2], time[i : i + 2]) for i in upstroke_indices]
    assert spike_times == pytest.approx([6.900790, 21.822257, 36.471496], abs=1e-4)


def test_hodgkin_huxley_is_not_identifiable_under_constant_current():
    scaled_params = {name: 1.3 * HH.params[name] for name in ("gNa", "gK", "gL", "C")}
    scaled_params["VL"] = -54.387 + 10 / 0.3 * (1 - 1 / 1.3)
    nominal_voltage = cx.simulate(HH, CONSTANT_CURRENT).voltage
    scaled_voltage = cx.simulate(HH, CONSTANT_CURRENT, scaled_params).voltage
    np.testing.assert_allclose(nominal_voltage, scaled_voltage, atol=1e-8)


@pytest.mark.slow
def test_hodgkin_huxley_is_stable_across_its_prior():
    recording = cx.synthesize(HH, CURRENT_STEP, sigma=2, solver=cx.Solver())
    problem = cx.Problem(HH, recording, {"sigma": 2})
    voltage = cx.simulate(HH, CURRENT_STEP, problem.prior_draws, np.arange(501) / 10).voltage
    assert np.abs(voltage).max() < 200


def simulate_refined_hodgkin_huxley(params, times, initial=None):
    solver = cx.Solver(refine=32)
    return cx.simulate(HH, CONSTANT_CURRENT, params, times, solver=solver, initial=initial).voltage


@pytest.mark.slow
def test_hodgkin_huxley_temperature_rescales_time():
    # With q10 = 3, 10 degrees more triple the gates' rates, and C = 1/3 triples the voltage's.
    times = np.linspace(0, 30, 61)
    expected = simulate_refined_hodgkin_huxley({}, times)
    actual = simulate_refined_hodgkin_huxley({"temperature": 16.3, "C": 1 / 3}, times / 3)
    np.testing.assert_allclose(actual, expected, atol=0.1)


@pytest.mark.slow
def test_hodgkin_huxley_shift_translates_voltage():
    times = np.linspace(0, 30, 61)
    params = {"shift": 7.0} | {name: HH.params[name] + 7 for name in ("VNa", "VK", "VL")}
    initial = {**HH.start(HH.params), "V": -58.0}
    expected = simulate_refined_hodgkin_huxley({}, times)
    shifted_voltage = simulate_refined_hodgkin_huxley(params, times, initial)
    np.testing.assert_allclose(shifted_voltage - 7, expected, atol=1e-6)
