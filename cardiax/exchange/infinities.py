"""Intermediate infinities with a finite result, as in `10 / (1 + 9 / ACh^n)` at ACh = 0."""

import numpy as np

from cardiax.exchange.equations import PACE, TIME, Equations
from cardiax.exchange.graph import OPERATIONS, ZERO, Node, apply_op, rewrite_nodes

VANISHING_OPS = ("div", "exp", "pow")
"""The operations that can map an infinite operand to 0."""


def guard_infinities(equations: Equations) -> Equations:
    """Select an explicit 0 wherever an operation maps an infinite operand to 0 at time 0.

    The value is unchanged, but its derivative becomes 0 where the chain rule gives 0 * inf = NaN.

    Args:
        equations: The equations. They are searched at their nominal parameters.
    """
    inputs = equations.initial_values | {TIME: 0.0, PACE: 0.0}
    values: dict[Node, float] = {}

    def guard_node(node: Node) -> Node:
        if not node.args:
            values[node] = inputs[node.value] if node.symbols else node.value
            return node
        value = OPERATIONS[node.op](*(values[operand] for operand in node.args))
        if node.op in VANISHING_OPS and value == 0:
            for operand in node.args:
                if np.isinf(values[operand]):
                    node = apply_op("select", apply_op("eq", operand, values[operand]), ZERO, node)
        values[node] = value
        return node

    with np.errstate(all="ignore"):
        return equations._replace(
            rates=rewrite_nodes(equations.rates, guard_node),
            outputs=rewrite_nodes(equations.outputs, guard_node),
        )
