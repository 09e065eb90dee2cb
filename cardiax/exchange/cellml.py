"""Conversion of CellML to a Myokit model, corrected where Myokit departs from the specification."""

import warnings
from functools import partial
from typing import Any

import myokit
import myokit.formats.cellml as cellml
from lxml import etree
from myokit.formats.cellml import v1, v2

from cardiax.errors import InputError
from cardiax.exchange.expressions import (
    build_truncated_quotient,
    build_truncated_remainder,
    rewrite_equations,
)

CELLML_MODULE_BY_NAMESPACE = {
    cellml.NS_CELLML_1_0: v1,
    cellml.NS_CELLML_1_1: v1,
    cellml.NS_CELLML_2_0: v2,
}
FATAL_WARNINGS = ("No value set", "no initial value", "is not connected", "conversion factor")
"""Parts of the warnings with which Myokit substitutes a default, which would give a wrong model."""


def convert_cellml(root: Any, convert_time_units: bool) -> myokit.Model:
    """Return the Myokit model of a CellML document.

    Args:
        root: The document's root element. It has no imports.
        convert_time_units: Whether each component's derivatives are in the unit of time that it
            states. If false, all are taken to be in one unit.
    """
    cellml_module = CELLML_MODULE_BY_NAMESPACE.get(etree.QName(root).namespace)
    if cellml_module is None:
        raise InputError(
            f"The file is XML, but not CellML 1.0, 1.1 or 2.0: its root element is {root.tag}."
        )
    with warnings.catch_warnings(record=True, action="always") as caught_warnings:
        cellml_model = cellml_module.CellMLParser().parse(root)
        model = cellml_model.myokit_model()
    for warning in caught_warnings:
        message = str(warning.message)
        if any(fragment in message for fragment in FATAL_WARNINGS):
            raise InputError(f"{message} Complete its definition.")

    rewrite_equations(model, _truncate_division)
    _convert_initial_values(model)
    if convert_time_units:
        for name, time_unit in _find_time_units(root, cellml_model).items():
            _convert_derivatives(model[name], time_unit)
    return model


def _truncate_division(expression: myokit.Expression) -> myokit.Expression | None:
    # MathML's `quotient` and `rem` round toward zero, but Myokit reads them as `//` and `%`.
    match expression:
        case myokit.Quotient():
            return build_truncated_quotient(*expression)
        case myokit.Remainder():
            return build_truncated_remainder(*expression)
    return None


def _convert_initial_values(model: myokit.Model) -> None:
    # Myokit does not convert an initial value that comes from a connected variable in another unit.
    for state in model.states():
        value = state.initial_value()
        unit = value.eval_unit()
        if unit and unit != state.unit() and myokit.Unit.can_convert(unit, state.unit()):
            factor = myokit.Unit.conversion_factor(unit, state.unit())
            state.set_initial_value(myokit.Multiply(value, myokit.Number(factor)))


def _find_time_units(root: Any, cellml_model: Any) -> dict[str, myokit.Unit]:
    """Return the unit of the variable of integration in each component that has derivatives.

    Args:
        root: The document. Myokit's expressions do not record the variable of integration.
        cellml_model: Myokit's parse of it, which resolves the names of units.
    """
    time_units: dict[str, myokit.Unit] = {}
    for element in root.iterfind("{*}component"):
        name = element.get("name")
        for reference in element.iterfind("{*}math//{*}bvar/{*}ci"):
            unit = cellml_model[name][reference.text.strip()].units().myokit_unit()
            if time_units.setdefault(name, unit) != unit:
                raise InputError(
                    f"The component {name} has derivatives in two units of time, "
                    f"{time_units[name]} and {unit}. Use one in each component."
                )
    return time_units


def _convert_derivatives(component: myokit.Component, time_unit: myokit.Unit) -> None:
    """Convert a component's derivatives to the model's unit of time, as Myokit assumes them to be.

    Args:
        component: The component, which is modified in place.
        time_unit: The unit of its variable of integration.
    """
    model_time_unit = component.model().time_unit()
    if time_unit == model_time_unit:
        return
    if not myokit.Unit.can_convert(model_time_unit, time_unit):
        raise InputError(
            f"Time is in {time_unit} in the component {component.name()}, but is connected to a "
            f"variable in {model_time_unit}. Correct the units, or set time_unit."
        )
    factor = myokit.Number(myokit.Unit.conversion_factor(model_time_unit, time_unit))
    rewrite_equations(component, partial(_divide_derivative, factor))
    for state in component.variables(state=True):
        state.set_rhs(myokit.Multiply(state.rhs(), factor))


def _divide_derivative(
    divisor: myokit.Number, expression: myokit.Expression
) -> myokit.Expression | None:
    return myokit.Divide(expression, divisor) if expression.is_derivative() else None
