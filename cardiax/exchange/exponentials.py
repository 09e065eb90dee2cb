"""Elimination of redundant exponentials, which dominate the cost of a step.

Rate constants contain exp(a V + b) for many slopes a and intercepts b. Each is a multiple of
exp(-|a| V) or of its reciprocal, which is the product of two others if |a| is the sum of theirs.
"""

import math
from collections.abc import Iterable, Mapping

from cardiax.exchange.differentiation import differentiate_nodes
from cardiax.exchange.graph import ZERO, Node, apply_op, make_symbol, sort_nodes, substitute_nodes

# Within these limits on |a| and |b|, no factor overflows in single precision.
MAX_SLOPE_PER_MV = 0.3
MAX_INTERCEPT = 30.0
SLOPE_DECIMALS = 14
"""Slopes that agree to this many decimals are treated as equal."""
ARITHMETIC_OPS = ("symbol", "number", "add", "sub", "neg", "mul", "div")


def share_exponentials[Key](outputs: Mapping[Key, Node], voltage_name: str) -> dict[Key, Node]:
    """Express the exponentials of affine functions of the voltage through a few shared ones.

    Args:
        outputs: The expressions, under keys that the result keeps.
        voltage_name: The symbol of the voltage.
    """
    coefficients = _find_affine_exponentials(outputs.values(), voltage_name)
    decays = _build_decays({abs(slope) for slope, _ in coefficients.values()}, voltage_name)
    replacements = {
        node: apply_op("mul" if slope < 0 else "div", math.exp(intercept), decays[abs(slope)])
        for node, (slope, intercept) in coefficients.items()
    }
    return substitute_nodes(outputs, replacements)


def _find_affine_exponentials(
    outputs: Iterable[Node], voltage_name: str
) -> dict[Node, tuple[float, float]]:
    """Return the slope a and the intercept b of each node exp(a V + b) within the limits.

    Args:
        outputs: The expressions to search.
        voltage_name: The symbol of V.
    """
    exponents = {
        node: node.args[0]
        for node in sort_nodes(outputs)
        if node.op == "exp"
        and node.symbols == {voltage_name}
        and all(operand.op in ARITHMETIC_OPS for operand in sort_nodes(node.args))
    }
    slopes = differentiate_nodes(exponents, voltage_name)
    intercepts = substitute_nodes(exponents, {make_symbol(voltage_name): ZERO})
    return {
        node: (round(slope.value, SLOPE_DECIMALS), intercepts[node].value)
        for node, slope in slopes.items()
        if slope.op == "number"
        and 0 < abs(slope.value) <= MAX_SLOPE_PER_MV
        and abs(intercepts[node].value) <= MAX_INTERCEPT
    }


def _build_decays(slopes: set[float], voltage_name: str) -> dict[float, Node]:
    """Return exp(-a V) for each slope a, as a product of two of the others where possible.

    Args:
        slopes: Positive values of a.
        voltage_name: The symbol of V.
    """
    decays: dict[float, Node] = {}
    for slope in sorted(slopes):
        decay = apply_op("exp", make_symbol(voltage_name) * -slope)
        for smaller_slope, factor in decays.items():
            remainder = round(slope - smaller_slope, SLOPE_DECIMALS)
            if remainder in decays:
                decay = factor * decays[remainder]
        decays[slope] = decay
    return decays
