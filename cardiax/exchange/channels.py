"""Model files whose voltage is an input, such as the model of one ion channel."""

from typing import Any

import myokit

from cardiax.exchange.conductance_detection import find_output_conductances
from cardiax.exchange.equations import Equations
from cardiax.exchange.variables import find_dependencies, has_compatible_unit

HOLDING_VOLTAGE_MV = -80.0
"""The nominal initial voltage, which every protocol replaces."""
STEP_MS = 0.1
"""The default sample interval, and the step if the kinetics are not linear."""


def promote_voltage(voltage: myokit.Variable) -> myokit.Variable:
    """Return the voltage as a constant state, in a copy of its model.

    Args:
        voltage: A variable for which `is_voltage_input` holds.
    """
    state = voltage.model().clone().get(voltage.qname())
    if state.is_state():
        return state
    initial_value = HOLDING_VOLTAGE_MV
    if has_compatible_unit(state, [myokit.units.mV]):
        initial_value *= myokit.Unit.conversion_factor(myokit.units.mV, state.unit()).value()
    state.set_binding(None)
    state.set_rhs(0)
    for child in list(state.variables()):
        state.remove_variable(child, recursive=True)
    state.promote(initial_value)
    return state


def find_channel_parameters(
    model: myokit.Model, constants: dict[myokit.Variable, float]
) -> list[str]:
    """Return the qualified names of the positive constants of the kinetics, and the conductances.

    Args:
        model: The model of the result of `promote_voltage`.
        constants: The value of each of its constants.
    """
    dependencies = set().union(*map(find_dependencies, model.states()))
    rate_constants = [
        variable
        for variable, value in constants.items()
        if variable in dependencies and variable.is_literal() and value > 0
    ]
    conductances = map(_resolve_alias, find_output_conductances(model, constants))
    return [x.qname() for x in dict.fromkeys([*rate_constants, *conductances])]


def _resolve_alias(constant: myokit.Variable) -> myokit.Variable:
    """Return the constant that holds the value, such as p9 for g = p9."""
    while isinstance(constant.rhs(), myokit.Name):
        constant = constant.rhs().var()
    return constant


def get_channel_numerics(equations: Equations) -> dict[str, Any]:
    """Return the "numerics" of a source. No beat can be simulated, so every state is stiff.

    Args:
        equations: The model's equations.
    """
    _, *gates = equations.rates
    stiff_entries = [
        [row, column] for row in gates for column in gates if column in equations.rates[row].symbols
    ]
    return {
        "stiff": stiff_entries,
        "spikes": False,
        "stimulus": 0.0,
        "stimulus_duration": 1.0,
        "span": [HOLDING_VOLTAGE_MV, 0.0],
        "step": STEP_MS,
    }
