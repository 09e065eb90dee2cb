"""Detection of the state that is a Myokit model's membrane potential."""

import myokit
from myokit.lib import guess

from cardiax._validation import require_known
from cardiax.errors import InputError
from cardiax.exchange.variables import (
    find_dependencies,
    find_state_dependencies,
    has_compatible_unit,
)

VOLTAGE_NAMES = ("v", "vm", "v_m", "u", "e", "em", "voltage")


def find_voltage(model: myokit.Model, name: str | None) -> myokit.Variable:
    """Return the state that is the membrane potential, or that the potential is a function of.

    If the potential depends on no state, it is returned itself.
    The evidence is, in order of priority, an annotation, a unit, a name and the stimulus.

    Args:
        model: A validated model.
        name: The qualified name of the state or the input, or None to detect it.
    """
    states = {state.qname(): state for state in model.states()}
    if not states:
        raise InputError("The model has no differential equation, so it cannot be simulated.")
    if name is not None:
        inputs = {x.qname(): x for x in model.variables(deep=True) if is_voltage_input(x)}
        if name in inputs:
            return inputs[name]
        require_known("state", name, states)
        return states[name]

    candidate = guess.membrane_potential(model)
    if candidate is not None and (_is_annotated(candidate) or _is_voltage_by_unit(candidate)):
        return _get_underlying_state(candidate)

    # Without units, a name can be ambiguous: of two states u and v, either may be the voltage.
    named_states = [state for state in states.values() if _has_voltage_name(state)]
    time_inputs = {model.time(), model.binding("pace")}
    is_command = (
        candidate is not None and not candidate.is_constant() and is_voltage_input(candidate)
    )
    if is_command and not named_states and _has_voltage_name(candidate):
        return candidate
    stimulated_states = [
        state
        for state in named_states or states.values()
        if not time_inputs.isdisjoint(find_dependencies(state))
    ]
    if len(named_states) == 1:
        return named_states[0]
    if len(stimulated_states) == 1:
        return stimulated_states[0]
    if candidate is not None and not named_states and _has_voltage_name(candidate):
        return _get_underlying_state(candidate)
    raise InputError(
        f"It is unclear which state is the voltage: {', '.join(states)}. Name it with voltage=, "
        "or label it in the file."
    )


def is_voltage_input(voltage: myokit.Variable) -> bool:
    """Test whether `voltage` is imposed: it depends on no state, or is a state of rate 0."""
    if voltage.is_state():
        return voltage.rhs().is_number(0)
    return not find_state_dependencies(voltage)


def _get_underlying_state(potential: myokit.Variable) -> myokit.Variable:
    if is_voltage_input(potential):
        return potential
    states = find_state_dependencies(potential)
    if len(states) != 1:
        raise InputError(
            f"The membrane potential, {potential.qname()}, is not a state: a voltage that is "
            "computed from several states is not supported. Give it a differential equation, or "
            "name a state with voltage=."
        )
    return states.pop()


def _is_annotated(variable: myokit.Variable) -> bool:
    tag = variable.meta.get("oxmeta")
    return variable.label() == "membrane_potential" or tag == "membrane_voltage"


def _is_voltage_by_unit(variable: myokit.Variable) -> bool:
    if not has_compatible_unit(variable, [myokit.units.V]):
        return False
    return variable.is_state() or _has_voltage_name(variable)


def _has_voltage_name(variable: myokit.Variable) -> bool:
    return variable.name().lower() in VOLTAGE_NAMES
