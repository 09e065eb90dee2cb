"""Removable singularities: the voltages at which a model's equations evaluate to 0/0."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.optimize import brentq

from cardiax.errors import InputError
from cardiax.exchange.equations import Equations
from cardiax.exchange.graph import (
    ZERO,
    Node,
    apply_op,
    make_number,
    make_symbol,
    sort_nodes,
    substitute_nodes,
)
from cardiax.exchange.program import Program, evaluate_node

MARGIN = "margin"
"""The symbol of the least distance from a singularity. `get_margin` gives its value."""
DOUBLE_PRECISION_MARGIN_MV = 1e-4
SINGLE_PRECISION_MARGIN_MV = 0.02
DIMENSIONLESS_VOLTAGE_PER_MV = 0.01
MAX_VOLTAGE_MV = 250.0
"""Singularities of greater magnitude are ignored."""
ROOT_GRID_SIZE = 500
MAX_CASE_COUNT = 2000
"""The limit on the equations solved for one denominator. Each nested condition can double them."""


def get_margin(dtype: np.typing.DTypeLike) -> float:
    """Return the distance in mV below which rounding error dominates a 0/0 or its derivative.

    Args:
        dtype: The floating-point type in which the equations are evaluated.
    """
    if np.dtype(dtype).itemsize >= 8:
        return DOUBLE_PRECISION_MARGIN_MV
    return SINGLE_PRECISION_MARGIN_MV


def avoid_singularities[Key](equations: Equations, outputs: Mapping[Key, Node]) -> dict[Key, Node]:
    """Shift the voltage by twice `MARGIN` wherever it is within `MARGIN` of a denominator's root.

    The numerator is not matched against a pattern, so this handles rate constants and
    Goldman-Hodgkin-Katz fluxes alike, however they are split over variables. A root that depends
    on parameters or states varies with them.

    Args:
        equations: The equations whose denominators are searched.
        outputs: The expressions in which the voltage is replaced, under keys that the result keeps.
    """
    voltage_name = equations.voltage_name
    values = equations.initial_values
    roots = dict.fromkeys(
        root
        for denominator in _find_denominators(equations)
        for root in _find_roots(denominator, voltage_name, values)
    )
    margin = make_symbol(MARGIN)
    if not equations.is_in_millivolts:
        margin = margin * DIMENSIONLESS_VOLTAGE_PER_MV
    voltage = make_symbol(voltage_name)
    for root in roots:
        is_near_root = apply_op("lt", apply_op("abs", voltage - root), margin)
        voltage = apply_op("select", is_near_root, voltage + margin * 2, voltage)
    return substitute_nodes(outputs, {make_symbol(voltage_name): voltage})


def _find_denominators(equations: Equations) -> Iterator[Node]:
    for node in sort_nodes(equations.rates.values()):
        if node.op == "div":
            yield node.args[1]
        elif node.op == "pow" and node.args[1].value in (-1, -2):
            yield node.args[0]


def _find_roots(denominator: Node, voltage_name: str, values: dict[str, float]) -> Iterator[Node]:
    """Yield the voltages, up to `MAX_VOLTAGE_MV` in magnitude, at which a denominator is 0.

    Args:
        denominator: The expression. It is reduced to equations `node == target`, in which `target`
            does not depend on the voltage.
        voltage_name: The symbol to solve for.
        values: The nominal parameters and the initial states.
    """
    stack = [(denominator, ZERO)]
    visited: set[tuple[Node, Node]] = set()
    while stack:
        node, target = equation = stack.pop()
        is_solvable = voltage_name in node.symbols and target.symbols <= values.keys()
        if equation in visited or not is_solvable:
            continue
        visited.add(equation)
        if len(visited) > MAX_CASE_COUNT:
            raise InputError(
                f"A denominator has over {MAX_CASE_COUNT:,} cases, so its roots cannot be found. "
                "Nest fewer conditions."
            )
        if node.op == "symbol":
            if abs(evaluate_node(target, values)) < MAX_VOLTAGE_MV:
                yield target
        elif target is ZERO and node.op in ("mul", "div", "pow", "abs"):
            factors = node.args if node.op == "mul" else node.args[:1]
            stack += [(factor, ZERO) for factor in reversed(factors)]
        elif node.op in ("select", "blend"):
            stack += [(branch, target) for branch in reversed(node.args[1:])]
        elif (inverted := _invert_operation(node, target, voltage_name)) is not None:
            stack.append(inverted)
        elif node.symbols <= values.keys():
            yield from _find_roots_numerically(node - target, voltage_name, values)


def _invert_operation(node: Node, target: Node, voltage_name: str) -> tuple[Node, Node] | None:
    """Rearrange `node == target` to isolate the operand that depends on the voltage.

    Args:
        node, target: The two sides of the equation.
        voltage_name: The symbol to solve for.

    Returns:
        The two new sides, or None if several operands depend on the voltage or the operation has
        no inverse here.
    """
    operands = [arg for arg in node.args if voltage_name in arg.symbols]
    if len(operands) != 1:
        return None
    operand = operands[0]
    is_first = operand is node.args[0]
    other = node.args[-1] if is_first else node.args[0]
    match node.op:
        case "add":
            return operand, target - other
        case "sub":
            return operand, (target + other if is_first else other - target)
        case "mul":
            return operand, target / other
        case "div":
            return operand, (target * other if is_first else other / target)
        case "neg":
            return operand, -target
        case "exp":
            return operand, apply_op("log", target)
    return None


def _find_roots_numerically(
    node: Node, voltage_name: str, values: dict[str, float]
) -> Iterator[Node]:
    """Yield the roots at nominal values, bracketed on a grid and refined by Brent's method (1973).

    Args:
        node: An expression that cannot be inverted, such as one with the voltage in two terms.
        voltage_name: The symbol to solve for.
        values: The nominal parameters and the initial states.
    """
    program = Program({None: node})

    def evaluate_residual(voltage: np.ndarray | float) -> np.ndarray:
        return program.evaluate_numpy(values | {voltage_name: voltage})[None]

    grid = np.linspace(-MAX_VOLTAGE_MV, MAX_VOLTAGE_MV, ROOT_GRID_SIZE)
    signs = np.sign(evaluate_residual(grid))
    for index in np.flatnonzero(signs[1:] * signs[:-1] < 0):
        yield make_number(brentq(evaluate_residual, grid[index], grid[index + 1], disp=False))
