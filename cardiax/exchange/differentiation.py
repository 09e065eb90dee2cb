"""Forward-mode symbolic differentiation of an expression graph."""

from collections.abc import Mapping

from cardiax.exchange.graph import ONE, ZERO, Node, apply_op, sort_nodes


def differentiate_nodes[Key](outputs: Mapping[Key, Node], name: str) -> dict[Key, Node]:
    """Differentiate expressions. A jump discontinuity contributes nothing.

    Args:
        outputs: The expressions, under keys that the result keeps.
        name: The symbol to differentiate with respect to.
    """
    derivatives: dict[Node, Node] = {}
    for node in sort_nodes(outputs.values(), lambda node: name in node.symbols):
        tangents = [derivatives.get(arg, ZERO) for arg in node.args]
        derivatives[node] = _apply_chain_rule(node, tangents)
    return {key: derivatives.get(node, ZERO) for key, node in outputs.items()}


def differentiate_node(node: Node, name: str) -> Node:
    """Differentiate one expression.

    Args:
        node: The expression.
        name: The symbol to differentiate with respect to.
    """
    return differentiate_nodes({None: node}, name)[None]


def _apply_chain_rule(node: Node, tangents: list[Node]) -> Node:
    if node.op == "symbol":
        return ONE
    a = node.args[0]
    b = node.args[-1]
    da = tangents[0]
    db = tangents[-1]
    match node.op:
        case "add" | "sub" | "neg":
            return apply_op(node.op, *tangents)
        case "select" | "blend":
            return apply_op(node.op, a, *tangents[1:])
        case "mul":
            return da * b + a * db
        case "div":
            return (da - node * db) / b
        case "pow":
            return da * b * apply_op("pow", a, b - 1) + db * node * apply_op("log", a)
        case "exp":
            return da * node
        case "log":
            return da / a
        case "sqrt":
            return da / (node * 2)
        case "abs":
            return apply_op("select", apply_op("lt", a, 0), -da, da)
        case "sin":
            return da * apply_op("cos", a)
        case "cos":
            return -da * apply_op("sin", a)
        case "tan":
            return da * (node * node + 1)
        case "asin":
            return da / apply_op("sqrt", ONE - a * a)
        case "acos":
            return -da / apply_op("sqrt", ONE - a * a)
        case "atan":
            return da / (a * a + 1)
    return ZERO  # floor and the comparisons are piecewise constant
