"""Loading of models with extreme values, weak stimuli or heavily shared subexpressions."""

import sys

import jax
import numpy as np
import pytest

import cardiax as cx

pytest.importorskip("myokit")

from cardiax.exchange.reference_beats import simulate_reference_beats
from cardiax.exchange.reference_solver import ReferenceSolver
from cardiax.exchange.work_limit import limit_function_calls

# Mitchell-Schaeffer in mV. Its threshold is about 6 mV above rest, and its peak is above 20 mV.
CELL = """[[model]]
c.V = -80
c.h = 1
c.d = 0
[c]
t = 0 in [ms] bind time
pace = 0 bind pace
u = (V + 80) / 110
g = 110 [mS/uF]
dot(V) = g * (h * u^2 * (1 - u) / 0.3 - u / 6) + extra + 70 * pace
    in [mV]
dot(h) = if(u < 0.13, (1 - h) / 120, -h / 150)
dot(d) = (if(u < 0.4, 0, 0.05) - d) / 2
extra = 0.1 * d * (1 - u)
[[protocol]]
1 0 1 1000 0
"""
EXTRA = "extra = 0.1 * d * (1 - u)"


@pytest.fixture
def simulate_beats(write_model_file, parse_file):
    """A function that returns the reference beats of `CELL`, with `replacements` applied."""

    def simulate_beats(replacements):
        parsed = parse_file(write_model_file(replacements, text=CELL))
        solver = ReferenceSolver(parsed.equations)
        return simulate_reference_beats(parsed.equations, solver, parsed.pulse)

    return simulate_beats


def interpolate_state(beats, index):
    return np.interp(np.arange(20, 1000, 100), beats.times, beats.states[index])


@pytest.mark.parametrize("initial_value", [1e-15, 1e-30, -1e-80, 5e-324])
def test_tiny_initial_state_gives_same_beats_as_zero(simulate_beats, initial_value):
    actual = simulate_beats({"c.d = 0": f"c.d = {initial_value}"})
    expected = simulate_beats({})
    np.testing.assert_allclose(
        interpolate_state(actual, 0), interpolate_state(expected, 0), atol=0.1
    )


def test_state_in_large_unit_is_resolved(simulate_beats):
    def simulate_scaled_state(scale):
        replacements = {
            "c.d = 0": f"c.d = {scale}",
            "(if(u < 0.4, 0, 0.05) - d) / 2": f"(1 + u - (d / {scale})^2) * {10 * scale}",
            "0.1 * d": f"0.1 * d / {scale}",
        }
        return interpolate_state(simulate_beats(replacements), 2) / scale

    np.testing.assert_allclose(simulate_scaled_state(1e-18), simulate_scaled_state(1.0), rtol=1e-3)


@pytest.mark.parametrize(
    "event", ["0.05 0 1 1000 0", "0.001 0 300 1000 0", "0.05 10 1 0 0", "-0.5 0 1 1000 0"]
)
def test_subthreshold_pulse_is_replaced(simulate_beats, event):
    beats = simulate_beats({"1 0 1 1000 0": event})
    assert beats.voltage_span[1] > 0
    assert not beats.has_spikes


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("0.125 0 1 1000 0", (8.75, 1)),
        ("2 0 3 1000 0", (140, 3)),
        ("0.5 10 2 0 0", (35, 2)),
        ("0 0 10 0 0\n0.5 10 2 500 0", (35, 2)),
    ],
)
def test_suprathreshold_pulse_is_kept(simulate_beats, events, expected):
    beats = simulate_beats({"1 0 1 1000 0": events})
    assert (beats.pulse_amplitude, beats.pulse_duration) == expected


def test_pulse_is_kept_in_inverted_sign_convention(simulate_beats):
    beats = simulate_beats({"(V + 80)": "(-80 - V)", "= g *": "= -g *", "+ extra + 70": "- 70"})
    assert (beats.pulse_amplitude, beats.pulse_duration) == (-70, 1)


def test_pulse_of_passive_cell_is_kept(simulate_beats):
    beats = simulate_beats({"c.h = 1": "c.h = 0", "(1 - h) / 120": "0", "70 * pace": "4 * pace"})
    assert (beats.pulse_amplitude, beats.pulse_duration) == (4, 1)


def test_intermediate_infinity_has_finite_values_and_gradient(write_model_file, x64):
    # At ACh = 0 every term is 0, whatever n is, so the voltage decays exponentially.
    text = """[[model]]
c.V = -60
[c]
t = 0 in [ms] bind time
ACh = 0
n = 2
gK = 10 / (1 + 9 / ACh^n)
block = 1 / (1 + (2 / ACh)^n * exp(V / 50)) + exp(V / ACh)
dot(V) = -(0.1 + gK + block) * (V + 80)
    in [mV]
"""
    model = cx.load_model(write_model_file(text=text))
    assert model.params["c.gK"] == 0

    def simulate_voltage(n):
        return cx.simulate(model, cx.Stimuli([]), {"c.n": n}, [10.0]).voltage[0]

    voltage, gradient = jax.value_and_grad(simulate_voltage)(2.0)
    assert voltage == pytest.approx(-80 + 20 * np.exp(-1), abs=1e-3)
    assert gradient == 0


def format_chain(
    first,
    step,
):
    """Return equations for x0 to x40. In `step`, {x} is the previous variable."""
    steps = [f"x{index + 1} = {step.format(x=f'x{index}')}" for index in range(40)]
    return "\n".join([f"x0 = {first}", *steps])


@pytest.mark.parametrize(
    ("chain", "formula"),
    [
        (format_chain("0.1 * d * (1 - u)", "0.5 * {x} + 0.5 * {x}"), "x40"),
        (format_chain("gd * d * (1 - u)", "({x} + {x}) / 2") + "\ngd = 0.1", "x40"),
        (format_chain("0.1", "0.5 * {x} + 0.5 * {x}") + "\ngd = x40", "gd * d * (1 - u)"),
        (format_chain("exp(1e-30 * V)", "{x} * {x}"), "0.1 * d * (1 - u) / x40"),
    ],
    ids=["currents", "conductances", "constants", "denominator"],
)
def test_shared_variables_are_expanded_once(simulate_beats, chain, formula):
    actual = simulate_beats({EXTRA: f"extra = {formula}\n{chain}"})
    expected = simulate_beats({})
    np.testing.assert_allclose(
        interpolate_state(actual, 0), interpolate_state(expected, 0), atol=0.1
    )


NESTED_FUNCTIONS = "f0(x) = x * x\n" + "".join(f"f{i + 1}(x) = f{i}(f{i}(x))\n" for i in range(9))
UNUSED_VARIABLES = "\na0 = 1\nb0 = 1" + "".join(
    f"\na{i + 1} = a{i} + b{i}\nb{i + 1} = a{i} - b{i}" for i in range(60)
)
BRANCHING_CHAIN = format_chain("V", "if(h < 0.5, {x} + d, {x} * h)")


@pytest.mark.filterwarnings("ignore:The use of user-defined functions")
@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"[c]": f"{NESTED_FUNCTIONS}[c]"}, "expand far beyond"),
        ({"[c]": "f(x) = x * x\n[c]", "0.1 * d": f"{'f(' * 60}d{')' * 60}"}, "expand far beyond"),
        ({EXTRA: EXTRA + UNUSED_VARIABLES}, "expand far beyond"),
        ({EXTRA: f"extra = 1 / x40\n{BRANCHING_CHAIN}"}, "over 2,000 cases"),
        ({EXTRA: f"extra = {'(' * 2000}d{')' * 2000}"}, "nested too deeply"),
        ({EXTRA: EXTRA + "".join(f"\nk{i} = 1" for i in range(10_000))}, "at most 10,000"),
    ],
)
def test_load_model_refuses_excessive_equations(write_model_file, replacements, message):
    with pytest.raises(cx.InputError, match=message):
        cx.load_model(write_model_file(replacements, text=CELL))


def test_parse_accepts_many_variables_in_one_component(write_model_file, parse_file):
    constants = "".join(f"\nk{index} = 1" for index in range(500))
    parsed = parse_file(write_model_file({EXTRA: EXTRA + constants}, text=CELL))
    assert parsed.equations.params["c.k499"] == 1


def test_limit_function_calls_is_not_swallowed_and_restores_profiler():
    def call_while_handling_errors():
        for _ in range(100):
            try:
                format_chain("V", "{x}")
            except Exception:
                continue

    profiler = sys.getprofile()
    with pytest.raises(cx.InputError, match="too many"), limit_function_calls(10, "too many"):
        call_while_handling_errors()
    assert sys.getprofile() is profiler
