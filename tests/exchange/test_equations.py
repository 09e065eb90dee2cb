"""Parsing and rewriting of model files, tested on the expression graph, which compiles nothing."""

import numpy as np
import pytest

import cardiax as cx

myokit = pytest.importorskip("myokit")

from cardiax.exchange.differentiation import differentiate_node  # noqa: E402
from cardiax.exchange.equations import CURRENT  # noqa: E402
from cardiax.exchange.exponentials import share_exponentials  # noqa: E402
from cardiax.exchange.program import Program  # noqa: E402
from cardiax.exchange.singularities import MARGIN, avoid_singularities, get_margin  # noqa: E402

STIMULUS = "engine.pace * -100"
STIMULUS_AMPLITUDE = 50
"""The contribution of `STIMULUS` to dV/dt, at the cell's capacitance of 2."""
TEST_CURRENT = 7.0
TEST_STATE = {"membrane.V": -31.0, "ina.h": 0.4, "ik.n": 0.3}

OUTER_CELLML = """<model xmlns="http://www.cellml.org/cellml/2.0#" name="outer"
 xmlns:xlink="http://www.w3.org/1999/xlink">
 <import xlink:href="inner.cellml"><component name="membrane" component_ref="cell"/></import>
</model>"""
INNER_CELLML = """<model xmlns="http://www.cellml.org/cellml/2.0#" name="inner">
 <component name="cell">
  <variable name="t" units="second"/>
  <variable name="V" units="volt" initial_value="-0.08"/>
  <variable name="k" units="hertz" initial_value="30"/>
  <math xmlns="http://www.w3.org/1998/Math/MathML">
   <apply><eq/><apply><diff/><bvar><ci>t</ci></bvar><ci>V</ci></apply>
    <apply><times/><ci>k</ci><ci>V</ci></apply></apply>
  </math>
 </component>
</model>"""


def evaluate_rates(parsed, overrides=None):
    equations = parsed.equations
    program = Program(avoid_singularities(equations, equations.rates))
    inputs = {CURRENT: TEST_CURRENT, MARGIN: get_margin(float)}
    values = equations.params | TEST_STATE | inputs | (overrides or {})
    return np.array(list(program.evaluate_numpy(values).values()))


@pytest.fixture(scope="module")
def expected_rates(write_model_file):
    """Myokit's rates of the unmodified cell, at `TEST_STATE` and `TEST_CURRENT`."""
    model = myokit.load_model(str(write_model_file()))
    inputs = {"pace": TEST_CURRENT / STIMULUS_AMPLITUDE}
    return np.array(model.evaluate_derivatives(list(TEST_STATE.values()), inputs))


@pytest.mark.parametrize(
    "formula",
    [
        "sin(V) + cos(V) * tan(V / 50) + asin(V / 99) - acos(V / 99) * atan(V)",
        "log(V^2) + log10(-V) + log(-V, 3) + sqrt(abs(V)) + 2^(V / 9) + (-V)^1.5",
        "floor(V / 7) + ceil(V / 7) + V // -4 + V % 4 + +V + dot(ina.h)",
        "piecewise(V > 0 or V == 3, 1, not (V >= -30) and V != 5, V^2, V <= -31, 3, 4)",
        "exp(0.04 * (V + 3)) + exp((5 - V) / 12.5) + exp(0.12 * V) + exp(-0.04 * V) + exp(V)",
    ],
)
def test_graph_matches_myokit_values_and_derivatives(write_model_file, parse_file, formula):
    path = write_model_file({"dot(n) = alpha": f"dot(n) = {formula} + alpha"})
    equations = parse_file(path).equations
    rate = equations.rates["ik.n"]
    nodes = {"rate": rate, "derivative": differentiate_node(rate, "membrane.V")}
    program = Program(share_exponentials(nodes, "membrane.V"))
    actual = program.evaluate_scalars(equations.params | TEST_STATE)

    model = myokit.load_model(str(path))
    voltage, *gates = TEST_STATE.values()
    step = 1e-5
    below, expected, above = (
        model.evaluate_derivatives([voltage + offset, *gates])[2] for offset in (-step, 0, step)
    )
    assert actual["rate"] == pytest.approx(expected, rel=1e-11)
    assert actual["derivative"] == pytest.approx((above - below) / (2 * step), rel=1e-6)


@pytest.mark.parametrize(
    ("stimulus", "expected_pulse"),
    [
        (STIMULUS, (50, 1, 400)),
        ("if((engine.time - 5) % 300 < 2 and engine.time > 5, -60, 0)", (30, 2, 300)),
        ("piecewise(engine.time < 9000, 0, engine.time < 9003, -40, 0)", (20, 3, None)),
        ("-80 * (floor(engine.time / 500) - floor((engine.time - 1) / 500))", (40, 1, 500)),
        ("if(engine.time < 2, 0, 0)", (None, None, None)),
        ("if(engine.time > 20, -8, 0)", (4, None, None)),
        ("0", (None, None, None)),
    ],
)
def test_stimulus_is_replaced_by_current(
    write_model_file, parse_file, expected_rates, stimulus, expected_pulse
):
    replacements = {STIMULUS: stimulus}
    if stimulus != STIMULUS:
        replacements["pace = 0 bind pace"] = ""
    parsed = parse_file(write_model_file(replacements))
    assert tuple(parsed.pulse) == pytest.approx(expected_pulse)
    np.testing.assert_allclose(evaluate_rates(parsed), expected_rates)


def test_stimulus_is_replaced_in_ion_balance(write_model_file, parse_file, expected_rates):
    parsed = parse_file(write_model_file({"dot(n) = alpha": "dot(n) = membrane.i_stim + alpha"}))
    i_stim = -100 * TEST_CURRENT / STIMULUS_AMPLITUDE
    np.testing.assert_allclose(evaluate_rates(parsed), np.add(expected_rates, [0, 0, i_stim]))


@pytest.mark.parametrize("has_units", [True, False])
def test_units_convert_from_seconds_and_volts(
    write_model_file, parse_file, expected_rates, has_units
):
    model = myokit.load_model(str(write_model_file()))
    model.time().convert_unit("s")
    model.get("membrane.V").convert_unit("V")
    if not has_units:
        for variable in model.variables():
            variable.set_unit(None)
    parsed = parse_file(write_model_file(text=model.code()))
    assert parsed.equations.initial_values["membrane.V"] == pytest.approx(-84)
    np.testing.assert_allclose(evaluate_rates(parsed), expected_rates)


@pytest.mark.parametrize(
    "alpha",
    [
        "0.0002 * (V - half) / (1 - exp(-(V - half) / 10))",
        "0.0002 / (1 - exp(half / 10) * exp(-V / 10)) * (V - half)",
        "0.0002 * (V - half) * (1 - exp((half - V) / 10))^-1",
        "0.02 * (exp((V - half) / 10) - 1) / (V - half)",
    ],
)
@pytest.mark.parametrize("root", [-10.0, 3.5])
def test_singularity_evaluates_to_limit_at_any_parameter_value(
    write_model_file, parse_file, alpha, root
):
    path = write_model_file({"0.0002 * (V - half) / (1 - exp(-(V - half) / 10))": alpha})
    rates = evaluate_rates(parse_file(path), {"membrane.V": root, "ik.half": root, "ik.n": 0.0})
    assert rates[2] == pytest.approx(0.002, rel=1e-4)


def test_singularity_of_two_exponentials_evaluates_to_limit(write_model_file, parse_file):
    denominator = "(exp((V + 10) / 20) - exp(-(V + 10) / 20))"
    path = write_model_file({"(1 - exp(-(V - half) / 10))": denominator})
    rates = evaluate_rates(parse_file(path), {"membrane.V": -10.0, "ik.n": 0.0})
    assert rates[2] == pytest.approx(0.002, rel=1e-4)


def test_derived_constant_is_settable_and_varies_with_inputs(write_model_file, parse_file):
    parsed = parse_file(write_model_file())
    assert parsed.conductances == ["ina.gNa", "ik.gK", "ik.IK1_scale"]
    assert parsed.equations.params["ik.gK"] == pytest.approx(0.04)
    rates = evaluate_rates(parsed, {"ik.gK": 0.08})
    np.testing.assert_allclose(rates, evaluate_rates(parsed, {"ik.K_o": 16.0}))
    added_current = 0.04 * 0.3 * 54 / 2  # the increase of gK, times n (V + 85) / C
    assert rates[0] == pytest.approx(evaluate_rates(parsed)[0] - added_current)


def test_conductance_detection_handles_inline_currents(write_model_file, parse_file):
    path = write_model_file({"-(ina.INa + ik.IK +": "-(ina.INa - ik.gK * ik.n * (-85 - V) +"})
    assert sorted(parse_file(path).conductances) == ["ik.IK1_scale", "ik.gK", "ina.gNa"]


def test_voltage_detection_without_units_needs_stimulus_or_name(write_model_file, parse_file):
    text = "[[model]]\na.v = 1\na.u = 0\n[a]\nt = 0 bind time\ndot(v) = u - v\ndot(u) = -u * v"
    stimulated_path = write_model_file(text=f"{text} + if(t < 1, 1, 0)")
    assert parse_file(stimulated_path).equations.voltage_name == "a.u"
    unstimulated_path = write_model_file(text=text)
    assert parse_file(unstimulated_path, voltage="a.u").equations.voltage_name == "a.u"
    with pytest.raises(cx.InputError, match="unclear"):
        parse_file(unstimulated_path)


def test_read_text_inlines_cellml_imports(write_model_file, parse_file):
    pytest.importorskip("libcellml")
    path = write_model_file(text=OUTER_CELLML, filename="outer.cellml")
    with pytest.raises(cx.InputError, match=r"inner\.cellml"):
        cx.load_model(path)
    path.with_name("inner.cellml").write_text(INNER_CELLML)
    assert evaluate_rates(parse_file(path)) == pytest.approx([TEST_CURRENT - 31 * 0.03])


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize(
    ("replacements", "text", "message"),
    [
        ({"half = -10": "half = sin(engine.time)"}, None, "driven both|only as a stimulus"),
        ({STIMULUS: "engine.time / 9"}, None, "only as a stimulus.*membrane.V"),
        (
            {
                "membrane.V = -84": "",
                "dot(V) = -(ina.INa + ik.IK + ik.IK1 + i_stim) / C": "V = -80 * ina.h * ik.n",
            },
            None,
            "membrane.V, is not a state",
        ),
        ({"K_o = 4": "K_o = K_i"}, None, "K_i"),
        ({"K_o = 4": "K_o = -4"}, None, "rate of membrane.V is nan"),
        ({}, "time,voltage", "neither CellML nor"),
        ({}, "<sbml/>", "not CellML"),
        ({}, "<model", "not well-formed"),
        ({' initial_value="30"': ""}, INNER_CELLML, r"No value set.*k"),
        ({"<times/>": "<gcd/>"}, INNER_CELLML, "gcd"),
        ({"<ci>k": "<ci>&k;"}, f'<!DOCTYPE model [<!ENTITY k "k">]>{INNER_CELLML}', "entities"),
    ],
)
def test_load_model_error_names_unsupported_feature(write_model_file, replacements, text, message):
    path = write_model_file(replacements, text=text) if text else write_model_file(replacements)
    with pytest.raises(cx.InputError, match=f"(?s)cell.mmt: .*({message})"):
        cx.load_model(path)


def test_parse_source_does_not_execute_script(write_model_file, parse_file, tmp_path):
    marker_path = tmp_path / "executed"
    script = f"[[script]]\nopen({str(marker_path)!r}, 'w').close()\n"
    path = write_model_file({"1 10 1 400 0\n": f"1 10 1 400 0\n{script}"})
    assert parse_file(path).pulse.period == 400
    assert not marker_path.exists()
