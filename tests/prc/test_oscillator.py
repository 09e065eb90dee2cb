from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from cardiax import InputError, Model, prc
from cardiax.models.morris_lecar import TYPE_I

PHASES = np.array([0.25, 0.5, 0.75])
ADJOINT_ARGUMENTS = {
    "HH": ("hodgkin-huxley", 10),
    "ML I": ("morris-lecar", 45, TYPE_I),
    "ML II": ("morris-lecar", 100),
}


def compute_stuart_landau_rates(y, p, current):
    """The limit cycle is a circle of radius sqrt(growth), and the isochrons are radial."""
    radial_rate = p.growth - y.x**2 - y.y**2
    return {"x": radial_rate * y.x - y.y + current, "y": radial_rate * y.y + y.x}


STUART_LANDAU = Model(
    compute_stuart_landau_rates, initial={"x": 0.1, "y": 0.0}, params={"growth": 1.0}, step=0.01
)


@cache
def get_oscillator(name):
    return prc.adjoint(*ADJOINT_ARGUMENTS[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected", "minimum"),
    [
        ("HH", (14.636210, 0.587208, -0.009049, -0.165692, 0.414515), -0.24948),
        ("ML I", (99.192093, 1.178803, 0.007281, 0.118079, 0.186220), -0.01466),
        ("ML II", (85.290641, 0.085295, -0.015096, -0.012479, 0.045667), -0.01952),
    ],
)
def test_adjoint_matches_reference_curves(name, expected, minimum):
    cell = get_oscillator(name)
    assert_allclose([cell.period, cell.power, *cell(PHASES)], expected, atol=1e-6)
    assert cell(np.linspace(0, 1, 5000)).min() == pytest.approx(minimum, abs=1e-5)


@pytest.mark.slow
def test_adjoint_matches_reference_state_and_peak():
    cell = get_oscillator("HH")
    assert_allclose(list(cell.state.values()), (0, 0.591586, 0.299899, 0.481207), atol=1e-6)
    assert cell(0.795) == pytest.approx(0.50673, abs=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ADJOINT_ARGUMENTS)
def test_adjoint_matches_finite_differences_at_fifth_spike(name):
    cell = get_oscillator(name)
    charge = 0.002

    @jax.jit
    def evaluate_field(state):
        states = dict(zip(cell.state, state, strict=True))
        rates = cell.model.derivative(states, cell.params, cell.current, {})
        return jax.numpy.array([rates[name] for name in states])

    def get_voltage(time, state):
        return state[0]

    get_voltage.direction = 1  # SciPy reports only upward zero crossings as events.

    def integrate_cycles(phase_span, initial):
        options = {"method": "DOP853", "rtol": 1e-10, "atol": 1e-10, "events": get_voltage}
        time_span = np.array(phase_span) * cell.period
        return solve_ivp(lambda time, state: evaluate_field(state), time_span, initial, **options)

    with jax.enable_x64(True):
        for phase in PHASES[1:]:
            state = integrate_cycles([0, phase], list(cell.state.values())).y[:, -1]
            perturbation = np.eye(len(state))[0] * charge / cell.params["C"]
            delayed = integrate_cycles([phase, 5.1], state - perturbation).t_events[0][4]
            advanced = integrate_cycles([phase, 5.1], state + perturbation).t_events[0][4]
            assert (delayed - advanced) / (2 * charge) == pytest.approx(cell(phase), abs=1e-5)


def test_adjoint_matches_closed_form_for_custom_model():
    cell = prc.adjoint(STUART_LANDAU, params={"growth": 4.0}, threshold=0.0)
    phase = np.linspace(0, 1, 9)
    assert cell.period == pytest.approx(2 * np.pi)
    assert_allclose(cell(phase), np.cos(2 * np.pi * phase) / 2, atol=1e-6)


@pytest.mark.parametrize("growth", [-1, -1e-4])
def test_adjoint_rejects_damped_oscillation(growth):
    with pytest.raises(InputError, match="does not oscillate"):
        prc.adjoint(STUART_LANDAU, params={"growth": growth})


def test_adjoint_rejects_resting_cell():
    with pytest.raises(InputError, match=r"does not oscillate.*rest at V = -60\.8"):
        prc.adjoint("morris-lecar")


@pytest.mark.slow
@pytest.mark.parametrize("equations", ["phase", "full"])
def test_simulate_pulses_matches_curve_and_noise_variance(equations):
    cell = get_oscillator("ML I")
    onsets = np.broadcast_to(PHASES * cell.period - 0.5, (400, 3))

    def simulate_intervals(amplitude, sigma):
        return prc.simulate_pulses(
            cell, onsets, amplitude=amplitude, duration=1, sigma=sigma, equations=equations
        )

    difference = simulate_intervals(-1, sigma=0) - simulate_intervals(1, sigma=0)
    assert_allclose(difference[0] / 2, cell(PHASES), atol=0.002)
    intervals = simulate_intervals(0, sigma=0.5)
    assert intervals.mean() == pytest.approx(cell.period, rel=1e-3)
    assert intervals.std() == pytest.approx(0.5 * np.sqrt(2 * cell.power), rel=0.07)


def test_simulate_spikes_rejects_full_equations_without_model(true_curve):
    with pytest.raises(InputError, match="needs a model"):
        prc.simulate_spikes(true_curve, np.zeros(100), 0.1, sigma=1, equations="full")
