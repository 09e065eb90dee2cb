"""Conversion of voltage thresholds, such as `V < -40`, into the switches of a `Model`."""

from collections.abc import Iterable

from cardiax.exchange.differentiation import differentiate_node
from cardiax.exchange.equations import Equations
from cardiax.exchange.graph import (
    ONE,
    ZERO,
    Node,
    apply_op,
    make_symbol,
    rewrite_nodes,
    substitute_nodes,
)

MAX_HOISTED_SWITCHES = 4
"""A rate with more switches is blended in place, since each hoist doubles its last operations."""


def extract_switches(equations: Equations) -> tuple[Equations, dict[str, Node]]:
    """Replace each comparison that is affine in the voltage with a switch H(x).

    Args:
        equations: The equations. A comparison that involves another state is left unchanged.

    Returns:
        The equations with a symbol for the value of each switch, and the argument x of each symbol.
    """
    voltage_name = equations.voltage_name
    allowed_symbols = {voltage_name, *equations.params}
    switch_names: dict[Node, str] = {}

    def replace_threshold(node: Node) -> Node:
        if node.op != "select" or node.args[0].op != "lt":
            return node
        comparison, if_below, if_above = node.args
        argument = comparison.args[0] - comparison.args[1]
        if voltage_name not in argument.symbols or not argument.symbols <= allowed_symbols:
            return node
        if voltage_name in differentiate_node(argument, voltage_name).symbols:
            return node
        name = switch_names.setdefault(argument, f"switch_{len(switch_names)}")
        return apply_op("blend", make_symbol(name), if_above, if_below)

    rates = rewrite_nodes(equations.rates, replace_threshold)
    rates = {state: _hoist_switches(rate, switch_names.values()) for state, rate in rates.items()}
    arguments = {name: argument for argument, name in switch_names.items()}
    return equations._replace(rates=rates), arguments


def _hoist_switches(rate: Node, switch_names: Iterable[str]) -> Node:
    """Move the blends to the root of a rate's expression.

    A switch that is on for part of a step must interpolate two rates, not two time constants.

    Args:
        rate: The time derivative of one state.
        switch_names: The symbols of all switches.
    """
    switches = [make_symbol(name) for name in switch_names if name in rate.symbols]
    if len(switches) > MAX_HOISTED_SWITCHES:
        return rate
    for switch in switches:
        on = substitute_nodes({None: rate}, {switch: ONE})[None]
        off = substitute_nodes({None: rate}, {switch: ZERO})[None]
        rate = apply_op("blend", switch, on, off)
    return rate
