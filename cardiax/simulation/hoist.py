"""Loop-invariant code motion: operations on the parameters alone run before the time loop.

A model's file has the equations as published, with divisions such as `u / tau_out`. XLA would
repeat each division at every step, which triples the cost of a batch.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import JaxprEqn, Literal, Var
from jax.interpreters.partial_eval import dce_jaxpr

from cardiax.simulation.subexpressions import (
    eliminate_common_subexpressions,
    find_shared_variables,
)

type Environment = dict[Var, Any]
"""The values of a jaxpr's variables."""


def hoist_invariants(
    function: Callable[..., Any],
    invariant: Any,
    *example_arguments: Any,
    share_subexpressions: bool = False,
) -> Callable[..., Any]:
    """Partially evaluate a function on its first argument.

    Operations that depend only on `invariant` are evaluated immediately. Division by an invariant
    value becomes multiplication by its reciprocal.

    Args:
        function: A traceable function.
        invariant: Its first argument, a pytree that is constant in the loop.
        *example_arguments: Values with the shapes and dtypes of its remaining arguments.
        share_subexpressions: Whether to put an optimization barrier on each costly value that has
            several consumers, so that XLA computes it once.

    Returns:
        A function that is equivalent to `functools.partial(function, invariant)`.
    """
    trace_function = jax.make_jaxpr(function, return_shape=True)
    closed_jaxpr, output_shapes = trace_function(invariant, *example_arguments)
    # Dead equations would otherwise be traced again at every call of the result.
    jaxpr, _ = dce_jaxpr(closed_jaxpr.jaxpr, used_outputs=True, instantiate=True)
    if share_subexpressions:
        jaxpr = eliminate_common_subexpressions(jaxpr)

    invariant_leaves = jax.tree.leaves(invariant)
    invariant_variables = jaxpr.invars[: len(invariant_leaves)]
    argument_variables = jaxpr.invars[len(invariant_leaves) :]
    invariants = dict(zip(jaxpr.constvars, closed_jaxpr.consts, strict=True))
    invariants.update(zip(invariant_variables, invariant_leaves, strict=True))
    loop_equations = _evaluate_invariant_equations(jaxpr.eqns, invariants)
    shared_variables: set[Var] = set()
    if share_subexpressions:
        shared_variables = find_shared_variables([equation for equation, _ in loop_equations])

    def evaluate_loop_body(*arguments: Any) -> Any:
        environment = dict(invariants)
        environment.update(zip(argument_variables, jax.tree.leaves(arguments), strict=True))
        for equation, reciprocal in loop_equations:
            if reciprocal is None:
                _evaluate_equation(equation, environment)
            else:
                dividend = _read_atom(equation.invars[0], environment)
                environment[equation.outvars[0]] = lax.mul(dividend, reciprocal)
            for variable in equation.outvars:
                if variable in shared_variables:
                    environment[variable] = lax.optimization_barrier(environment[variable])
        outputs = [_read_atom(atom, environment) for atom in jaxpr.outvars]
        return jax.tree.unflatten(jax.tree.structure(output_shapes), outputs)

    return evaluate_loop_body


def _evaluate_invariant_equations(
    equations: list[JaxprEqn], invariants: Environment
) -> list[tuple[JaxprEqn, Any]]:
    """Evaluate the pure equations whose inputs are all invariant.

    Args:
        equations: The equations of a jaxpr, in order.
        invariants: The invariant values. The results are added to it.

    Returns:
        Each remaining equation, with the reciprocal of its divisor if it is a floating-point
        division by an invariant, and otherwise with None.
    """

    def is_invariant(atom: Any) -> bool:
        return isinstance(atom, Literal) or atom in invariants

    loop_equations: list[tuple[JaxprEqn, Any]] = []
    for equation in equations:
        if all(map(is_invariant, equation.invars)) and not equation.effects:
            _evaluate_equation(equation, invariants)
        elif _is_float_division(equation) and is_invariant(equation.invars[1]):
            divisor = _read_atom(equation.invars[1], invariants)
            loop_equations.append((equation, lax.div(lax.full_like(divisor, 1), divisor)))
        else:
            loop_equations.append((equation, None))
    return loop_equations


def _is_float_division(equation: JaxprEqn) -> bool:
    if equation.primitive is not lax.div_p:
        return False
    quotient_type: Any = equation.outvars[0].aval
    return quotient_type.dtype.kind == "f"


def _read_atom(atom: Any, environment: Environment) -> Any:
    return atom.val if isinstance(atom, Literal) else environment[atom]


def _evaluate_equation(equation: JaxprEqn, environment: Environment) -> None:
    primitive = equation.primitive
    inputs = [_read_atom(atom, environment) for atom in equation.invars]
    outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    if not primitive.multiple_results:
        outputs = [outputs]
    environment.update(zip(equation.outvars, outputs, strict=True))
