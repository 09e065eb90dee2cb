"""Voltage clamp and outputs, against closed forms and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm, null_space

import cardiax as cx

pytestmark = pytest.mark.usefixtures("x64")


def compute_transition_rates(xp, voltage, speed):
    return speed * 0.05 * xp.exp(voltage / 25), speed * 0.02 * xp.exp(-voltage / 30)


def compute_gate_rates(y, p, current):
    opening, closing = compute_transition_rates(jnp, y.V, p.speed)
    return {"V": 0.0, "n": opening * (1 - y.n) - closing * y.n}


def build_generator(xp, voltage, speed):
    opening, closing = compute_transition_rates(xp, voltage, speed)
    return [[-opening, closing, 0], [opening, -closing - 0.3, 0.01], [0, 0.3, -0.01]]


def compute_chain_rates(y, p, current):
    rows = build_generator(jnp, y.V, p.speed)
    rates = [a * y.C + b * y.O + c * y.I for a, b, c in rows]
    return {"V": 0.0, **dict(zip("COI", rates, strict=True))}


GATE = cx.Model(
    compute_gate_rates,
    initial={"V": -80.0, "n": 0.5},
    params={"speed": 1.0, "g": 2.0},
    outputs={"I": lambda y, p: p.g * y.n * (y.V + 90)},
    clamped=True,
)
CHAIN = cx.Model(
    compute_chain_rates, initial={"V": -80.0, "C": 1.0, "O": 0.0, "I": 0.0}, params={"speed": 1.0}
)
STEP = cx.VoltageClamp([0, 10], [-70, 20])


def compute_steady_gate(voltage):
    opening, closing = compute_transition_rates(np, voltage, 1.0)
    return opening / (opening + closing)


def solve_step(elapsed, speed):
    decay = np.exp(-sum(compute_transition_rates(np, 20, speed)) * elapsed)
    return compute_steady_gate(20) + (compute_steady_gate(-70) - compute_steady_gate(20)) * decay


def test_step_is_exact_from_steady_state_at_holding_voltage():
    times = np.array([0, 9.9, 10, 12, 40, 5000])
    speeds = np.array([1e-3, 1, 1e6])
    trace = cx.simulate(GATE, STEP, {"speed": speeds}, times)
    expected = solve_step(np.maximum(times - 10, 0), speeds[:, None])
    np.testing.assert_allclose(trace["n"], expected, rtol=1e-9)
    np.testing.assert_allclose(trace["I"], 2 * expected * np.where(times < 10, 20, 110), rtol=1e-9)


def test_output_derivative_matches_closed_form_in_single_precision():
    def compute_current(speed):
        return cx.simulate(GATE, STEP, {"speed": speed}, [15.0])["I"][0]

    with jax.enable_x64(False):
        derivative = jax.grad(compute_current)(1.0)
    expected = 220 * (solve_step(5, 1 + 1e-6) - solve_step(5, 1)) / 1e-6
    assert float(derivative) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("speed", "tolerance"), [(1.0, 2e-5), (1e4, 2e-3)])
def test_sampled_command_matches_scipy(speed, tolerance):
    time = np.arange(0, 200, 0.1)
    voltage = -40 + 50 * np.sin(time / 10)
    times = time[::170]

    def compute_rate(t, n):
        opening, closing = compute_transition_rates(np, np.interp(t, time, voltage), speed)
        return opening * (1 - n) - closing * n

    initial = [compute_steady_gate(-40)]
    expected = solve_ivp(compute_rate, (0, 200), initial, "LSODA", times, rtol=1e-7, atol=1e-9).y[0]
    protocol = cx.VoltageClamp(time, voltage, ramp=True)
    trace = cx.simulate(GATE, protocol, {"speed": np.full(3, speed)}, times)
    np.testing.assert_allclose(trace.voltage[0], voltage[::170], atol=1e-9)
    np.testing.assert_allclose(trace["n"][0], expected, atol=tolerance)


@pytest.mark.parametrize("speed", [1.0, 1e3])
def test_markov_chain_matches_matrix_exponential(speed):
    times = np.array([0, 10.01, 11, 30, 2000])
    trace = cx.simulate(CHAIN, STEP, {"speed": speed}, times)
    initial = null_space(build_generator(np, -70, speed))[:, 0]
    generator = np.array(build_generator(np, 20, speed))
    expected = [expm(generator * max(t - 10, 0)) @ initial / initial.sum() for t in times]
    np.testing.assert_allclose(np.transpose([trace[x] for x in "COI"]), expected, atol=2e-5)


def test_nonlinear_state_keeps_initial_value_while_gate_equilibrates():
    def compute_rates(y, p, current):
        return compute_gate_rates(y, p, current) | {"V": current - y.V, "c": -0.1 * y.c**2}

    initial = {"V": -80.0, "n": 0.5, "c": 1.0}
    model = cx.Model(compute_rates, initial=initial, params={"speed": 1.0}, step=0.05)
    trace = cx.simulate(model, STEP, times=[0, 20])
    np.testing.assert_allclose(trace.voltage, [-70, 20])
    np.testing.assert_allclose(trace["n"], solve_step(np.array([0, 10]), 1), rtol=1e-4)
    np.testing.assert_allclose(trace["c"], [1, 1 / 3], rtol=1e-4)


def test_membrane_current_is_sum_of_ionic_currents():
    def compute_rates(y, p, current):
        return compute_gate_rates(y, p, current) | {"V": (current - 3 * y.n * (y.V + 90)) / 2}

    initial = {"V": -80.0, "n": 0.5}
    model = cx.Model(compute_rates, initial=initial, params={"speed": 1.0}, units={"current": "pA"})
    trace = cx.simulate(model, STEP, times=[15.0])
    assert trace["current"][0] == pytest.approx(3 * solve_step(5, 1) * 110)


def test_clamped_model_rejects_pacing():
    with pytest.raises(cx.InputError, match="is an input"):
        cx.simulate(GATE, cx.Pacing(300))


@pytest.mark.parametrize(
    ("times", "voltage", "message"),
    [([0, 1], [0], "one voltage for each"), ([0, 1, 1], [0, 1, 2], "VoltageClamp.times")],
)
def test_voltage_clamp_rejects_invalid_waveform(times, voltage, message):
    with pytest.raises(cx.InputError, match=message):
        cx.VoltageClamp(times, voltage)
