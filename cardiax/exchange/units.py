"""Conversion of a model's time to ms and of its voltage to mV."""

import myokit
import numpy as np

from cardiax.exchange.differentiation import differentiate_node
from cardiax.exchange.equations import PACE, TIME, Equations
from cardiax.exchange.graph import make_symbol, substitute_nodes
from cardiax.exchange.program import Program

MS_PER_UNIT = {"ms": 1.0, "s": 1000.0}
MAX_MEDIAN_RATE_PER_MS = 3.0
"""If the median relaxation rate of the states is higher, an unstated time unit is the second."""
MIN_RESTING_POTENTIAL_V = -0.12
MAX_RESTING_POTENTIAL_V = -0.03
MAX_RESTING_POTENTIAL_MV = -20.0


def convert_units(
    equations: Equations, time: myokit.Variable, voltage: myokit.Variable, time_unit: str | None
) -> Equations:
    """Rescale time to ms and the voltage to mV, and infer a unit that the file does not state.

    A dimensionless voltage, the other states and the parameters are left unchanged.

    Args:
        equations: The equations in the file's units.
        time, voltage: The file's variables, which may state their units.
        time_unit: "ms" or "s" to override the unit of `time`, or None.
    """
    if time_unit:
        time_unit_ms = MS_PER_UNIT[time_unit]
    else:
        time_unit_ms = _get_conversion_factor(time, myokit.units.ms) or _infer_time_unit(equations)
    voltage_unit_mv = _get_conversion_factor(voltage, myokit.units.mV)
    if voltage_unit_mv is None:
        voltage_unit_mv = _infer_voltage_unit(equations)

    voltage_name = equations.voltage_name
    voltage_scale = voltage_unit_mv or 1.0
    replacements = {
        make_symbol(voltage_name): make_symbol(voltage_name) / voltage_scale,
        make_symbol(TIME): make_symbol(TIME) / time_unit_ms,
    }
    rates = {}
    for name, rate in substitute_nodes(equations.rates, replacements).items():
        state_scale = voltage_scale if name == voltage_name else 1.0
        rates[name] = rate * (state_scale / time_unit_ms)
    return Equations(
        rates=rates,
        initial=equations.initial | {voltage_name: equations.initial[voltage_name] * voltage_scale},
        params=equations.params,
        units=equations.units | ({voltage_name: "mV"} if voltage_unit_mv else {}),
        time_unit_ms=time_unit_ms,
        outputs=substitute_nodes(equations.outputs, replacements),
    )


def _get_conversion_factor(variable: myokit.Variable, target_unit: myokit.Unit) -> float | None:
    unit = variable.unit()
    if unit is None or not myokit.Unit.can_convert(unit, target_unit):
        return None
    return float(myokit.Unit.conversion_factor(unit, target_unit).value())


def _infer_time_unit(equations: Equations) -> float:
    """Infer the unit of time, in ms, from the diagonal of the Jacobian at the initial state.

    Args:
        equations: The equations in the file's units.
    """
    diagonal = {name: differentiate_node(rate, name) for name, rate in equations.rates.items()}
    values = equations.initial_values | {TIME: 0.0, PACE: 0.0}
    relaxation_rates = np.abs(list(Program(diagonal).evaluate_numpy(values).values()))
    return MS_PER_UNIT["s" if np.median(relaxation_rates) > MAX_MEDIAN_RATE_PER_MS else "ms"]


def _infer_voltage_unit(equations: Equations) -> float | None:
    """Infer the unit of the voltage, in mV, from its initial value. None means dimensionless.

    Args:
        equations: The equations in the file's units.
    """
    resting_potential = equations.initial_values[equations.voltage_name]
    if MIN_RESTING_POTENTIAL_V < resting_potential < MAX_RESTING_POTENTIAL_V:
        return 1000.0
    if resting_potential < MAX_RESTING_POTENTIAL_MV:
        return 1.0
    return None
