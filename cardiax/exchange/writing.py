"""Writing of a model and one set of its parameters as a CellML or .mmt file."""

import warnings
from pathlib import Path

import myokit
from myokit.formats.cellml import CellMLExporter

from cardiax._io import write_atomically
from cardiax.errors import InputError
from cardiax.exchange.assembly import parse_source
from cardiax.exchange.expressions import rewrite_equations
from cardiax.exchange.protocol_embedding import embed_protocol
from cardiax.exchange.stimulus import find_first_pulse
from cardiax.exchange.tracing import trace_model
from cardiax.models.model import Model, Values
from cardiax.models.whole_cell import CURRENT_DENSITY_FACTOR
from cardiax.simulation.protocols import Pulse

DEFAULT_CYCLE_LENGTH_MS = 1000.0
VOLTAGE_TAG = "membrane_voltage"
"""The "oxmeta" annotation by which tissue simulators identify the voltage."""


def write_model(
    model: Model, params: Values, pulse: Pulse, path: Path, cellml_version: str
) -> None:
    """Write a model file atomically.

    Args:
        model: An imported model, which keeps its file's equations, or any other, which is traced.
        params: The value of every parameter.
        pulse: The pulse to pace with. An imported model whose stimulus does not depend on pace
            keeps the stimulus of its file.
        path: The output file. It is CellML unless its suffix is ".mmt".
        cellml_version: "1.0", "1.1" or "2.0".
    """
    duration = pulse.duration or model.stimulus_duration
    amplitude = model.stimulus if pulse.amplitude is None else pulse.amplitude
    if model.source:
        myokit_model, protocol = _rebuild_imported_model(model, params, amplitude, duration)
    else:
        myokit_model = trace_model(model, params, amplitude)
        protocol = myokit.pacing.blocktrain(DEFAULT_CYCLE_LENGTH_MS, duration)

    with write_atomically(path) as temporary_path, warnings.catch_warnings(action="ignore"):
        if path.suffix.lower() == ".mmt":
            rewrite_equations(myokit_model, _parenthesize_negative_number)
            myokit.save(str(temporary_path), myokit_model, protocol)
            return
        _annotate_voltage(myokit_model, model.states[0])
        if protocol is not None:
            embed_protocol(myokit_model, protocol)
        try:
            CellMLExporter().model(str(temporary_path), myokit_model, version=cellml_version)
        except myokit.MyokitError as error:
            raise InputError(
                f"Model {model.name!r} cannot be written as CellML {cellml_version}: {error} "
                "Use the suffix .mmt."
            ) from error


def _rebuild_imported_model(
    model: Model, params: Values, amplitude: float, duration: float
) -> tuple[myokit.Model, myokit.Protocol | None]:
    """Parse an imported model's source again, and set its parameters.

    Args:
        model: The imported model.
        params: The value of every parameter.
        amplitude, duration: The pulse. The file's protocol keeps its onsets, and also its levels
            and durations if this is the model's default pulse.

    Returns:
        Myokit's model, and a protocol if its stimulus depends on pace.
    """
    assert model.source is not None
    parsed = parse_source(model.source)
    myokit_model = parsed.myokit_model
    for name, nominal in parsed.equations.params.items():
        if params.get(name, nominal) != nominal:
            _set_constant(myokit_model.get(name), params[name], nominal)
    if myokit_model.binding("pace") is None or parsed.pace_amplitude is None:
        return myokit_model, None
    duration_in_file = duration / parsed.equations.time_unit_ms
    # `pace_amplitude` is the current at the level of the file's first pulse, or else at 1.
    scale = amplitude / parsed.pace_amplitude
    if model.source.get("whole_cell"):
        scale *= CURRENT_DENSITY_FACTOR / params["area"]
    if parsed.protocol is None or find_first_pulse(parsed.protocol) is None:
        period = DEFAULT_CYCLE_LENGTH_MS / parsed.equations.time_unit_ms
        return myokit_model, myokit.pacing.blocktrain(period, duration_in_file, level=scale)
    if (amplitude, duration) == (model.stimulus, model.stimulus_duration):
        return myokit_model, parsed.protocol
    return myokit_model, _replace_pulses(parsed.protocol, scale, duration_in_file)


def _replace_pulses(protocol: myokit.Protocol, scale: float, duration: float) -> myokit.Protocol:
    """Return a protocol with the same onsets and other pulses.

    Args:
        protocol: The file's protocol.
        scale: The factor of each level.
        duration: The duration of every pulse, in the file's unit of time.
    """
    new_protocol = myokit.Protocol()
    for event in protocol:
        if 0 < event.period() < duration:
            raise InputError(
                f"The pulse's duration, {duration:g}, exceeds the period of the file's protocol, "
                f"{event.period():g}."
            )
        level = scale * event.level()
        new_protocol.schedule(level, event.start(), duration, event.period(), event.multiplier())
    return new_protocol


def _set_constant(variable: myokit.Variable, value: float, nominal: float) -> None:
    """Set a constant. A derived one keeps its formula, scaled or offset as in the fitted model.

    Args:
        variable: The constant.
        value: Its value while all other constants are nominal.
        nominal: Its value in the file.
    """
    formula = variable.rhs()
    if formula.is_literal():
        variable.set_rhs(myokit.Number(value, variable.unit() or formula.eval_unit()))
    elif nominal:
        variable.set_rhs(myokit.Multiply(myokit.Number(value / nominal), formula))
    else:
        variable.set_rhs(myokit.Plus(myokit.Number(value, variable.unit()), formula))


def _annotate_voltage(model: myokit.Model, voltage_name: str) -> None:
    if any(x.meta.get("oxmeta") == VOLTAGE_TAG for x in model.variables(deep=True)):
        return
    voltage = model.label("membrane_potential")
    if voltage is None:
        voltage = model.get(voltage_name)
    voltage.meta["oxmeta"] = VOLTAGE_TAG


def _parenthesize_negative_number(expression: myokit.Expression) -> myokit.Expression | None:
    # Myokit writes a power of the number -2 as `-2^x`, which means -(2^x). It brackets a negation.
    if expression.is_number() and expression.value() < 0:
        return myokit.PrefixMinus(myokit.Number(-expression.value(), expression.unit()))
    return None
