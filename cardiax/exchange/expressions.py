"""Myokit expressions for operations that Myokit lacks, and the rewriting of a model's equations."""

from collections.abc import Callable

import myokit
from myokit import Abs, Expression, If, Less, Multiply, Number

type Rule = Callable[[Expression], Expression | None]
"""Returns the replacement of an expression, or None to keep it."""


def build_truncation(x: Expression) -> Expression:
    """Return `x` rounded toward zero."""
    return _multiply_by_sign(myokit.Floor(Abs(x)), x)


def build_truncated_quotient(dividend: Expression, divisor: Expression) -> Expression:
    """Return a quotient rounded toward zero. Myokit's `//` rounds toward minus infinity."""
    return build_truncation(myokit.Divide(dividend, divisor))


def build_truncated_remainder(dividend: Expression, divisor: Expression) -> Expression:
    """Return a remainder with the sign of `dividend`. Myokit's `%` has the sign of `divisor`."""
    return _multiply_by_sign(myokit.Remainder(Abs(dividend), Abs(divisor)), dividend)


def _multiply_by_sign(magnitude: Expression, x: Expression) -> Expression:
    # Both branches are 0 at x = 0, so they may be interpolated if the condition becomes a switch.
    return Multiply(If(Less(x, Number(0)), Number(-1), Number(1)), magnitude)


def rewrite_equations(owner: myokit.Model | myokit.Component, rule: Rule) -> None:
    """Rewrite right-hand sides and initial values bottom-up, in place.

    Args:
        owner: The model or the component whose variables are rewritten.
        rule: Applied to every subexpression, after its operands are rewritten.
    """
    for variable in owner.variables(deep=True):
        if (rhs := _rewrite_expression(variable.rhs(), rule)) is not variable.rhs():
            variable.set_rhs(rhs)
        if variable.is_state():
            variable.set_initial_value(_rewrite_expression(variable.initial_value(), rule))


def _rewrite_expression(expression: Expression, rule: Rule) -> Expression:
    operands = [_rewrite_expression(operand, rule) for operand in expression]
    if any(new is not old for new, old in zip(operands, expression, strict=True)):
        expression = type(expression)(*operands)
    return rule(expression) or expression
