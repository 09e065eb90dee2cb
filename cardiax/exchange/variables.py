"""Queries on the dependencies and units of Myokit variables."""

from collections.abc import Iterable

import myokit


def find_dependencies(variable: myokit.Variable) -> set[myokit.Variable]:
    """Return the variables that an equation depends on, directly or through other variables.

    Args:
        variable: The equation's variable. The search includes states, but not their equations.
    """
    dependencies: set[myokit.Variable] = set()
    stack = [variable]
    while stack:
        unvisited = {name.var() for name in stack.pop().rhs().references()} - dependencies
        dependencies |= unvisited
        stack.extend(other for other in unvisited if not other.is_state())
    return dependencies


def find_state_dependencies(variable: myokit.Variable) -> set[myokit.Variable]:
    """Return the states that the value of a variable depends on.

    Args:
        variable: Any variable. The value of a state depends on that state alone.
    """
    if variable.is_state():
        return {variable}
    return {other for other in find_dependencies(variable) if other.is_state()}


def has_compatible_unit(variable: myokit.Variable, units: Iterable[myokit.Unit]) -> bool:
    """Return whether a variable has a unit that is a multiple of one of `units`.

    Args:
        variable: Any variable.
        units: The units to compare with.
    """
    unit = variable.unit()
    return unit is not None and any(myokit.Unit.can_convert(unit, other) for other in units)
