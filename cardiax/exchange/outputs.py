"""The intermediate variables of a model file, as the outputs of a `Model`."""

import math
from functools import cached_property, reduce

import jax.numpy as jnp
import myokit
from jax import Array

from cardiax._current_units import CURRENT_UNITS
from cardiax.exchange.equations import PACE, TIME, Equations
from cardiax.exchange.graph import Node, make_number, make_symbol, substitute_nodes
from cardiax.exchange.program import Program
from cardiax.exchange.singularities import MARGIN, avoid_singularities, get_margin
from cardiax.models.model import Names, Values

MYOKIT_CURRENT_UNITS = {
    name: myokit.parse_unit(name) for name in (x.replace("cm2", "cm^2") for x in CURRENT_UNITS)
}


class ImportedOutput:
    """An intermediate variable. A file has hundreds, so each is compiled when it is first read.

    Args:
        equations: The model's equations.
        node: The variable's expression.
    """

    def __init__(self, equations: Equations, node: Node) -> None:
        self.equations = equations
        self.node = node

    @cached_property
    def program(self) -> Program:
        expressions = {self.equations.voltage_name: self.node}
        return Program(avoid_singularities(self.equations._replace(rates=expressions), expressions))

    def __call__(self, y: Names, p: Names) -> Array:
        dtype = jnp.result_type(float, *vars(y).values())
        values = vars(y) | vars(p) | {MARGIN: get_margin(dtype)}
        return self.program.evaluate_jax(values, dtype)[self.equations.voltage_name]


def build_outputs(equations: Equations, params: Values) -> dict[str, ImportedOutput]:
    """Return the intermediate variables that do not depend on the file's stimulus.

    Args:
        equations: The model's equations.
        params: The model's parameters. Any other constant keeps the file's value.
    """
    constants = {
        make_symbol(name): make_number(value)
        for name, value in equations.params.items()
        if name not in params
    }
    return {
        name: ImportedOutput(equations, node)
        for name, node in substitute_nodes(equations.outputs, constants).items()
        if node.symbols.isdisjoint((TIME, PACE))
    }


def find_current_units(model: myokit.Model) -> dict[str, str]:
    """Return the unit of each intermediate variable that is a current or a current density.

    A variable that states no unit takes that of its equation, such as nA for uS times mV.

    Args:
        model: A validated model.
    """
    units = {state: state.unit() or myokit.units.dimensionless for state in model.states()}
    for equations in model.solvable_order().values():
        for equation in equations:
            variable = equation.lhs.var()
            if not variable.is_state():
                units[variable] = variable.unit() or _infer_unit(equation.rhs, units)
    return {
        variable.qname(): name
        for variable in model.variables(inter=True, deep=True)
        if (name := _name_current_unit(units[variable]))
    }


def _name_current_unit(unit: myokit.Unit) -> str | None:
    for name, candidate in MYOKIT_CURRENT_UNITS.items():
        if myokit.Unit.can_convert(unit, candidate) and math.isclose(
            unit.multiplier(), candidate.multiplier()
        ):
            return name
    return None


def _infer_unit(
    expression: myokit.Expression, units: dict[myokit.Variable, myokit.Unit]
) -> myokit.Unit:
    dimensionless = myokit.units.dimensionless
    match expression:
        case myokit.Number():
            return expression.unit() or dimensionless
        case myokit.Name():
            return units[expression.var()]
    operands = [_infer_unit(operand, units) for operand in expression]
    match expression:
        case myokit.Multiply():
            return reduce(myokit.Unit.__mul__, operands)
        case myokit.Divide():
            return operands[0] / operands[1]
        case myokit.Plus() | myokit.Minus() | myokit.PrefixMinus() | myokit.PrefixPlus():
            return next((unit for unit in operands if unit != dimensionless), dimensionless)
    return dimensionless
