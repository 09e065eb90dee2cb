"""CellML's rules for units and integer division, against values derived by hand."""

import math

import pytest

import cardiax as cx

pytest.importorskip("myokit")

from cardiax.exchange.equations import CURRENT
from cardiax.exchange.program import Program

MODEL = """<model xmlns="http://www.cellml.org/cellml/{version}#" name="cell"
 xmlns:cellml="http://www.cellml.org/cellml/{version}#" xmlns:xlink="http://www.w3.org/1999/xlink">
<units name="ms"><unit units="second" prefix="milli"/></units>
<units name="mV"><unit units="volt" prefix="milli"/></units>
{body}
</model>"""
CLOCK = '<component name="clock"><variable name="t" units="{unit}" {output}/></component>'
# In the component's own unit of time, dV/dt = -2 V and dx/dt = 3 dV/dt + term.
MEMBRANE = """<component name="membrane">
<variable name="t" units="{unit}" {input}/>
<variable name="V" units="mV" initial_value="-80" {output}/>
<variable name="x" units="dimensionless" initial_value="1"/>
<math xmlns="http://www.w3.org/1998/Math/MathML">
<apply><eq/><apply><diff/><bvar><ci>t</ci></bvar><ci>V</ci></apply>
 <apply><times/><cn cellml:units="dimensionless">-2</cn><ci>V</ci></apply></apply>
<apply><eq/><apply><diff/><bvar><ci>t</ci></bvar><ci>x</ci></apply>
 <apply><plus/>{term}<apply><times/><cn cellml:units="dimensionless">3</cn>
  <apply><diff/><bvar><ci>t</ci></bvar><ci>V</ci></apply></apply></apply></apply>
</math></component>"""
# dg/dt = -g.
GATE = """<component name="gate">
<variable name="t" units="{unit}" {input}/>
<variable name="g" units="dimensionless" initial_value="0.5"/>
<math xmlns="http://www.w3.org/1998/Math/MathML">
<apply><eq/><apply><diff/><bvar><ci>t</ci></bvar><ci>g</ci></apply>
 <apply><minus/><ci>g</ci></apply></apply>
</math></component>"""
IMPORT = """<import xlink:href="part.cellml">
<component name="membrane" component_ref="membrane"/></import>"""
MS_PER_UNIT = {"ms": 1, "second": 1000}


def format_number(value):
    return f'<cn cellml:units="dimensionless">{value}</cn>'


def format_connection(version, first, second, variable):
    components = f'component_1="{first}" component_2="{second}"'
    mapping = f'<map_variables variable_1="{variable}" variable_2="{variable}"/>'
    if version == "2.0":
        return f"<connection {components}>{mapping}</connection>"
    return f"<connection><map_components {components}/>{mapping}</connection>"


def write_cellml(directory, version="2.0", units=("ms", "ms", "ms"), term=None, has_import=False):
    """Write a model whose clock, membrane and gate have the given `units` of time."""
    interfaces = {"input": 'public_interface="in"', "output": 'public_interface="out"'}
    if version == "2.0":
        interfaces = dict.fromkeys(interfaces, 'interface="public"')
    clock, membrane, gate = (
        template.format(unit=unit, term=term or format_number(0), **interfaces)
        for template, unit in zip((CLOCK, MEMBRANE, GATE), units, strict=True)
    )
    if has_import:
        (directory / "part.cellml").write_text(MODEL.format(version=version, body=membrane))
        membrane = IMPORT
    connections = [format_connection(version, "clock", name, "t") for name in ("membrane", "gate")]
    path = directory / "cell.cellml"
    body = "".join([clock, membrane, gate, *connections])
    path.write_text(MODEL.format(version=version, body=body))
    return path


def evaluate_initial_rates(parsed):
    equations = parsed.equations
    return Program(equations.rates).evaluate_numpy(equations.initial_values | {CURRENT: 0.0})


@pytest.mark.parametrize(
    "units", [("second", "ms", "ms"), ("ms", "second", "ms"), ("second", "ms", "second")]
)
@pytest.mark.parametrize(
    ("version", "has_import"), [("1.0", False), ("2.0", False), ("1.1", True), ("2.0", True)]
)
def test_derivatives_are_in_time_unit_of_component(
    parse_file, tmp_path, version, has_import, units
):
    if has_import:
        pytest.importorskip("libcellml")
    path = write_cellml(tmp_path, version, units, has_import=has_import)
    _, membrane_ms, gate_ms = (MS_PER_UNIT[unit] for unit in units)
    assert evaluate_initial_rates(parse_file(path)) == pytest.approx(
        {"membrane.V": 160 / membrane_ms, "membrane.x": 480 / membrane_ms, "gate.g": -0.5 / gate_ms}
    )


def test_time_unit_argument_overrides_every_component(parse_file, tmp_path):
    path = write_cellml(tmp_path, "1.0", ("dimensionless", "ms", "second"))
    with pytest.raises(cx.InputError, match="component membrane"):
        parse_file(path)
    assert evaluate_initial_rates(parse_file(path, time_unit="ms")) == pytest.approx(
        {"membrane.V": 160, "membrane.x": 480, "gate.g": -0.5}
    )


def test_initial_value_is_converted_from_connected_variable(parse_file, tmp_path):
    path = write_cellml(tmp_path)
    settings = (
        '<component name="settings">'
        '<variable name="V" units="volt" initial_value="-0.07" interface="public"/></component>'
    )
    connection = format_connection("2.0", "settings", "membrane", "V")
    text = path.read_text().replace('initial_value="-80"', "")
    path.write_text(text.replace("</model>", f"{settings}{connection}</model>"))
    assert parse_file(path).equations.initial_values["membrane.V"] == pytest.approx(-70)


@pytest.mark.parametrize(("dividend", "divisor"), [(-80, 7), (80, -7), (-80, -7), (80.5, 7)])
@pytest.mark.parametrize("operator", ["rem", "quotient"])
def test_integer_division_rounds_toward_zero(parse_file, tmp_path, operator, dividend, divisor):
    operand = f"<apply><times/><ci>x</ci>{format_number(dividend)}</apply>"
    term = f"<apply><{operator}/>{operand}{format_number(divisor)}</apply>"
    rates = evaluate_initial_rates(parse_file(write_cellml(tmp_path, term=term)))
    expected = {"rem": math.fmod(dividend, divisor), "quotient": math.trunc(dividend / divisor)}
    assert rates["membrane.x"] - 480 == pytest.approx(expected[operator])


def test_exponential_expansion_of_operators_is_refused(tmp_path):
    term = "<apply><max/><ci>x</ci>" * 60 + "<ci>V</ci>" + "</apply>" * 60
    with pytest.raises(cx.InputError, match="expand far beyond"):
        cx.load_model(write_cellml(tmp_path, term=term))
