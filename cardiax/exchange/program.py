"""An interpreter of expression graphs: in JAX for the simulator, and without it during loading."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from cardiax.exchange.graph import OPERATIONS, Node, sort_nodes
from cardiax.models.model import Values

type Operations = Mapping[str, Callable[..., Any]]

MAX_EXPONENT_FRACTION = 0.8
"""The limit on the argument of `exp`, as a fraction of the argument at which it overflows."""
MAX_INTEGER_POWER = 99
"""The largest constant exponent that is computed by repeated multiplication."""


def _compute_clipped_exp(x: Any) -> Any:
    # An infinite exponential would make the derivative of a steep sigmoid NaN.
    max_exponent = MAX_EXPONENT_FRACTION * math.log(jnp.finfo(x.dtype).max)
    return lax.exp(lax.min(x, x.dtype.type(max_exponent)))


def _compute_power(base: Any, exponent: Any) -> Any:
    is_constant_integer = isinstance(exponent, np.floating) and float(exponent).is_integer()
    if is_constant_integer and abs(exponent) <= MAX_INTEGER_POWER:
        return lax.integer_pow(base, int(exponent))
    return lax.pow(base, exponent)


def _blend_values(weight: Any, on: Any, off: Any) -> Any:
    return lax.select(weight >= 1, on, lax.select(weight <= 0, off, off + weight * (on - off)))


JAX_OPERATIONS: Operations = {
    **{op: getattr(lax, op) for op in OPERATIONS if op != "blend"},
    "blend": _blend_values,
    "exp": _compute_clipped_exp,
    "pow": _compute_power,
}
SCALAR_OPERATIONS: Operations = OPERATIONS | {
    **{op: getattr(math, op) for op in ("exp", "log", "sqrt", "pow")},
    "abs": abs,
    "div": operator.truediv,
    "select": lambda condition, if_true, if_false: if_true if condition else if_false,
}


class Program:
    """Expressions as a list of instructions. It is interpreted, so no source code is generated.

    The registers hold the constants, then the symbols, then the result of each instruction.

    Args:
        outputs: The expressions, under the keys that every evaluation returns.
    """

    def __init__(self, outputs: Mapping[Any, Node]) -> None:
        nodes = sort_nodes(outputs.values())
        numbers = [node for node in nodes if node.op == "number"]
        symbols = [node for node in nodes if node.op == "symbol"]
        operations = [node for node in nodes if node.args]
        register_index = {node: index for index, node in enumerate(numbers + symbols + operations)}
        self.constants = [node.value for node in numbers]
        self.symbols = [node.value for node in symbols]
        self.instructions = [
            (node.op, [register_index[arg] for arg in node.args]) for node in operations
        ]
        self.output_indices = {key: register_index[node] for key, node in outputs.items()}

    def evaluate_jax(self, values: Values, dtype: Any) -> dict[Any, Any]:
        """Evaluate the outputs in JAX.

        Args:
            values: The value of each symbol.
            dtype: The floating-point type of the computation.
        """
        with np.errstate(over="ignore"):
            constants = [np.dtype(dtype).type(value) for value in self.constants]
        inputs = [jnp.asarray(values[name], dtype) for name in self.symbols]
        return self._execute_instructions(JAX_OPERATIONS, constants + inputs)

    def evaluate_numpy(self, values: Values) -> dict[Any, Any]:
        """Evaluate the outputs in NumPy.

        Args:
            values: A number or an array for each symbol. The arrays are broadcast.
        """
        inputs = [values[name] for name in self.symbols]
        with np.errstate(all="ignore"):
            return self._execute_instructions(OPERATIONS, self.constants + inputs)

    def evaluate_scalars(self, values: Values) -> dict[Any, float]:
        """Evaluate the outputs on Python floats, several times faster than `evaluate_numpy`.

        Args:
            values: A number for each symbol.
        """
        inputs = [values[name] for name in self.symbols]
        with np.errstate(all="ignore"):
            return self._execute_instructions(SCALAR_OPERATIONS, self.constants + inputs)

    def _execute_instructions(self, operations: Operations, registers: list[Any]) -> dict[Any, Any]:
        read_register = registers.__getitem__
        for op, indices in self.instructions:
            try:
                registers.append(operations[op](*map(read_register, indices)))
            except ArithmeticError, ValueError:
                if operations is not SCALAR_OPERATIONS:
                    raise
                # Python floats raise where NumPy returns infinity or NaN.
                registers.append(float(OPERATIONS[op](*map(read_register, indices))))
        return {key: registers[index] for key, index in self.output_indices.items()}


def evaluate_node(node: Node, values: Values) -> Any:
    """Evaluate one expression in NumPy.

    Args:
        node: The expression.
        values: A number or an array for each of its symbols.
    """
    return Program({None: node}).evaluate_numpy(values)[None]
