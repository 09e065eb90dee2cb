"""Corrado-Niederer, Aliev-Panfilov and Bueno-Orovio, against their papers' equations in SciPy."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import cardiax as cx
from cardiax.problem.priors import get_prior_bounds, parse_prior

pytestmark = pytest.mark.usefixtures("x64")

CYCLE_LENGTHS_MS = (1000, 700, 500)
BEAT_COUNT = 3


def compute_corrado_niederer_rates(p, u, h):
    u_rate = h * u * (u - p.u_gate) * (1 - u) / p.tau_in - (1 - h) * u / p.tau_out
    return [u_rate, (1 - h) / p.tau_open if u < p.u_gate else -h / p.tau_close]


def compute_aliev_panfilov_rates(p, u, v):
    u_rate = -p.k * u * (u - p.a) * (u - 1) - u * v
    v_rate = (p.eps0 + p.mu1 * v / (u + p.mu2)) * (-v - p.k * u * (u - p.a - 1))
    return [u_rate / p.tau, v_rate / p.tau]


def compute_bueno_orovio_rates(p, u, v, w, s):
    def interpolate(first, second, slope, center):
        return first + (second - first) * (1 + math.tanh(slope * (u - center))) / 2

    s_inf = interpolate(0, 1, p.k_s, p.u_s)
    if u < p.theta_w:
        tau_o, w_inf = (
            (p.tau_o1, 1 - u / p.tau_w_inf) if u < p.theta_o else (p.tau_o2, p.w_inf_star)
        )
        u_rate = -u / tau_o
        w_rate = (w_inf - w) / interpolate(p.tau_w1_minus, p.tau_w2_minus, p.k_w_minus, p.u_w_minus)
        s_rate = (s_inf - s) / p.tau_s1
    else:
        u_rate = w * s / p.tau_si - 1 / interpolate(p.tau_so1, p.tau_so2, p.k_so, p.u_so)
        w_rate = -w / p.tau_w_plus
        s_rate = (s_inf - s) / p.tau_s2
    if u < p.theta_v:
        v_rate = (1 - v) / p.tau_v1_minus if u < p.theta_v_minus else -v / p.tau_v2_minus
    else:
        u_rate += v * (u - p.theta_v) * (p.u_u - u) / p.tau_fi
        v_rate = -v / p.tau_v_plus
    return [u_rate, v_rate, w_rate, s_rate]


REFERENCE_EQUATIONS = {
    cx.models.corrado_niederer: compute_corrado_niederer_rates,
    cx.models.aliev_panfilov: compute_aliev_panfilov_rates,
    cx.models.bueno_orovio: compute_bueno_orovio_rates,
    cx.models.bueno_orovio_endo: compute_bueno_orovio_rates,
    cx.models.bueno_orovio_mid: compute_bueno_orovio_rates,
}
each_model = pytest.mark.parametrize("model", REFERENCE_EQUATIONS, ids=lambda model: model.name)


def bind_reference_equations(model):
    return partial(REFERENCE_EQUATIONS[model], SimpleNamespace(**model.params))


def compile_myokit_equations(myokit_model):
    """Return Myokit's own Python functions of the rates, as one function of the states."""
    states = [state.lhs().var() for state in myokit_model.states()]
    functions = [state.pyfunc(use_numpy=False, arguments=True) for state in states]
    indices = [[states.index(name.var()) for name in names] for _, names in functions]

    def compute_rates(*y):
        return [
            function(*(y[index] for index in argument_indices))
            for (function, _), argument_indices in zip(functions, indices, strict=True)
        ]

    return compute_rates


def get_beat_offsets(cycle_length):
    return np.r_[0:5:0.05, 5:cycle_length:0.25]


def measure_apd90(offsets, voltage):
    """Measure from the stimulus, so that the result does not depend on `cx.biomarkers`."""
    level = voltage[0] + 0.1 * (voltage.max() - voltage[0])
    index = np.flatnonzero(voltage > level)[-1]
    return np.interp(level, voltage[[index + 1, index]], offsets[[index + 1, index]])


def solve_reference_apd90(model, compute_rates, cycle_length):
    """Pace `compute_rates` by SciPy's RK45, with the pulse and the initial state of `model`."""

    def compute_stimulated_rates(time, y, current):
        voltage_rate, *gate_rates = compute_rates(*y.tolist())
        return [voltage_rate + current, *gate_rates]

    solve = partial(solve_ivp, compute_stimulated_rates, rtol=1e-7, atol=1e-9, max_step=1)
    state = list(model.initial.values())
    for _ in range(BEAT_COUNT):
        pulse = solve((0, 1), state, args=(model.stimulus,))
        beat = solve((1, cycle_length), pulse.y[:, -1], args=(0,))
        state = beat.y[:, -1]
    return measure_apd90(np.r_[pulse.t, beat.t], np.r_[pulse.y[0], beat.y[0]])


def simulate_apd90(model, cycle_length, params=None):
    offsets = get_beat_offsets(max(CYCLE_LENGTHS_MS)) * cycle_length / max(CYCLE_LENGTHS_MS)
    times = (BEAT_COUNT - 1) * cycle_length + offsets
    trace = cx.simulate(model, cx.Pacing(cycle_length, BEAT_COUNT), params, times)
    return measure_apd90(offsets, np.asarray(trace.voltage))


@each_model
def test_apd90_matches_scipy(model):
    for cycle_length in CYCLE_LENGTHS_MS:
        expected = solve_reference_apd90(model, bind_reference_equations(model), cycle_length)
        assert simulate_apd90(model, cycle_length) == pytest.approx(expected, rel=0.005)


def test_bueno_orovio_apd90_matches_cellml_file(recordings):
    myokit = pytest.importorskip("myokit")
    path = recordings / "models" / "bueno_2007_endo.cellml"
    myokit_model = myokit.formats.importer("cellml").model(str(path))
    myokit_model.get("membrane.i_stim").set_rhs(0)
    myokit_model.reorder_state(sorted(myokit_model.states(), key=lambda x: "Vvws".index(x.name())))
    compute_rates = compile_myokit_equations(myokit_model)
    model = cx.models.bueno_orovio_endo
    thesis_params = {"theta_v_minus": 0.024, "tau_fi": 0.104}
    for cycle_length in (1000, 500, 350):
        expected = solve_reference_apd90(model, compute_rates, cycle_length)
        actual = simulate_apd90(model, cycle_length, thesis_params)
        assert actual == pytest.approx(expected, rel=0.005)


@each_model
@pytest.mark.parametrize("suffix", [".cellml", ".mmt"])
def test_export_model_writes_published_equations(model, suffix, tmp_path):
    myokit = pytest.importorskip("myokit")
    path = tmp_path / f"model{suffix}"
    cx.export_model(model.name, path)
    if suffix == ".mmt":
        myokit_model = myokit.load_model(str(path))
    else:
        myokit_model = myokit.formats.importer("cellml").model(str(path))
    myokit_model.get("membrane.i_stim").set_rhs(0)
    myokit_model.reorder_state([f"membrane.{name}" for name in model.states])
    compute_exported_rates = compile_myokit_equations(myokit_model)
    compute_expected_rates = bind_reference_equations(model)
    gates = [0.8, 0.6, 0.4][: len(model.states) - 1]
    # At least one voltage lies between any two successive thresholds.
    for voltage in (0.002, 0.02, 0.11, 0.15, 0.25, 0.9):
        expected = compute_expected_rates(voltage, *gates)
        assert compute_exported_rates(voltage, *gates) == pytest.approx(expected, rel=1e-9)


@each_model
def test_default_priors_contain_nominal_values(model):
    for name, specification in model.priors.items():
        low, high = get_prior_bounds(parse_prior(name, specification))
        assert low < model.params[name] < high


def test_epicardial_set_has_notch_and_dome():
    times = np.arange(0, 150, 0.25)
    voltage = cx.simulate("bueno-orovio", cx.Pacing(1000, 1), times=times).voltage
    notch = voltage[(times > 3) & (times < 30)].min()
    assert voltage[times < 3].max() > notch + 0.2
    assert voltage[times > 30].max() > notch + 0.2


def test_aliev_panfilov_voltage_does_not_determine_k():
    factors = np.array([1.0, 3.0])
    params = {"k": 8 * factors, "eps0": 0.002 * factors, "tau": 12.9 * factors}
    trace = cx.simulate("aliev-panfilov", cx.Pacing(500, 2), params, np.arange(0, 1000, 5.0))
    np.testing.assert_allclose(trace.voltage[0], trace.voltage[1], atol=1e-9)
    assert "k" not in cx.models.aliev_panfilov.priors
