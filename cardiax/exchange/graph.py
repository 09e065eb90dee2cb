"""Equations as a directed acyclic graph of arithmetic operations.

Nodes are hash-consed: equal expressions are one object, so common subexpressions are computed once.
"""

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any
from weakref import WeakValueDictionary

import numpy as np


def _blend_values(weight: Any, on: Any, off: Any) -> Any:
    return np.where(weight >= 1, on, np.where(weight <= 0, off, off + weight * (on - off)))


OPERATIONS: dict[str, Callable[..., Any]] = {
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg", "lt", "eq")},
    **{op: getattr(np, op) for op in ("exp", "log", "sqrt", "abs", "floor", "sin", "cos", "tan")},
    **{op: getattr(np, op) for op in ("asin", "acos", "atan", "pow")},
    "div": np.divide,
    "select": np.where,
    "blend": _blend_values,
}
"""The NumPy implementation of each operation.

`blend` is `select` with a weight from 0 to 1, for a switch that is on for a fraction of a step.
"""


class Node:
    """An expression. Create one with `make_number`, `make_symbol` or `apply_op`.

    Attributes:
        op: "number", "symbol" or a key of `OPERATIONS`.
        args: The operands of an operation.
        value: The value of a number, the name of a symbol, or None.
        symbols: The names of all symbols that the expression depends on.
    """

    __slots__ = ("__weakref__", "args", "op", "symbols", "value")

    def __init__(self, op: str, args: tuple[Node, ...], value: Any) -> None:
        self.op = op
        self.args = args
        self.value = value
        names = [value] if op == "symbol" else []
        self.symbols: frozenset[str] = frozenset(names).union(*(arg.symbols for arg in args))

    def __add__(self, other: Node | float) -> Node:
        return apply_op("add", self, other)

    def __sub__(self, other: Node | float) -> Node:
        return apply_op("sub", self, other)

    def __mul__(self, other: Node | float) -> Node:
        return apply_op("mul", self, other)

    def __truediv__(self, other: Node | float) -> Node:
        return apply_op("div", self, other)

    def __neg__(self) -> Node:
        return apply_op("neg", self)


_interned_nodes: WeakValueDictionary[Any, Node] = WeakValueDictionary()


def _intern_node(op: str, args: tuple[Node, ...] = (), value: Any = None) -> Node:
    key = (op, *map(id, args), value)
    return _interned_nodes.get(key) or _interned_nodes.setdefault(key, Node(op, args, value))


def make_number(value: float) -> Node:
    return _intern_node("number", value=float(value))


def make_symbol(name: str) -> Node:
    return _intern_node("symbol", value=name)


ZERO = make_number(0)
ONE = make_number(1)


def apply_op(op: str, *operands: Node | float) -> Node:
    """Return the node of an operation, after constant folding and algebraic simplification.

    Args:
        op: A key of `OPERATIONS`.
        operands: Its arguments.
    """
    args = tuple(x if isinstance(x, Node) else make_number(x) for x in operands)
    if not any(arg.symbols for arg in args):
        with np.errstate(all="ignore"):
            return make_number(OPERATIONS[op](*(arg.value for arg in args)))

    first = args[0]
    last = args[-1]
    match op:
        case "select" | "blend" if not first.symbols or args[1] is last:
            return args[1] if first.value else last
        case "neg" if first.op == "neg":
            return first.args[0]
        case "add" | "sub" if last is ZERO:
            return first
        case "mul" | "div" | "pow" if last is ONE:
            return first
        case "add" if first is ZERO:
            return last
        case "mul" if first is ONE:
            return last
        case "sub" if first is ZERO:
            return -last
        case "mul" if ZERO in args:
            return ZERO
        case "div" if first is ZERO:
            return ZERO
    return _intern_node(op, args)


def sort_nodes(
    outputs: Iterable[Node], predicate: Callable[[Node], bool] = lambda _: True
) -> list[Node]:
    """List the nodes of some expressions in topological order, each after its operands.

    The traversal is iterative, because a graph may be deeper than the recursion limit.

    Args:
        outputs: The expressions.
        predicate: Nodes for which this is false are neither listed nor descended into.
    """
    visited: dict[Node, None] = {}
    stack = [(node, False) for node in reversed(list(outputs))]
    while stack:
        node, is_expanded = stack.pop()
        if is_expanded:
            visited[node] = None
        elif node not in visited and predicate(node):
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(node.args))
    return list(visited)


def rewrite_nodes[Key](
    outputs: Mapping[Key, Node], rule: Callable[[Node], Node]
) -> dict[Key, Node]:
    """Rewrite expressions bottom-up.

    Args:
        outputs: The expressions, under keys that the result keeps.
        rule: Maps a node, whose operands are already rewritten, to its replacement.
    """
    rewritten: dict[Node, Node] = {}
    for node in sort_nodes(outputs.values()):
        args = tuple(rewritten[arg] for arg in node.args)
        rewritten[node] = rule(node if args == node.args else apply_op(node.op, *args))
    return {key: rewritten[node] for key, node in outputs.items()}


def substitute_nodes[Key](
    outputs: Mapping[Key, Node], replacements: Mapping[Node, Node]
) -> dict[Key, Node]:
    """Replace subexpressions.

    Args:
        outputs: The expressions, under keys that the result keeps.
        replacements: The new node for each old one. No old node may contain another.
    """
    return rewrite_nodes(outputs, lambda node: replacements.get(node, node))
