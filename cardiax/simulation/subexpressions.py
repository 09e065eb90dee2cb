"""Finding the subexpressions that several equations of a model share.

On a CPU, XLA fuses each output into its own kernel, and copies every cheap operation that the
output depends on into that kernel. A sum over n states that reaches all n outputs then costs n^2
operations a step. An optimization barrier on the sum makes XLA compute it once.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jax.extend.core import DropVar, Jaxpr, JaxprEqn, Literal, Var

MIN_SHARED_OPERATION_COUNT = 8
"""A value of fewer operations is recomputed by each consumer, which saves a store and a load."""


def eliminate_common_subexpressions(jaxpr: Jaxpr) -> Jaxpr:
    """Replace each pure equation that repeats an earlier one by the earlier one's results.

    A step rule evaluates the vector field several times at one state, so a shared value appears
    as several copies with one consumer each.

    Args:
        jaxpr: Any jaxpr. Nested jaxprs are left unchanged.
    """
    replacements: dict[Var, Var] = {}
    first_equations: dict[Hashable, JaxprEqn] = {}

    def substitute_atoms(atoms: Sequence[Any]) -> list[Any]:
        return [replacements.get(atom, atom) if isinstance(atom, Var) else atom for atom in atoms]

    equations = []
    for original in jaxpr.eqns:
        equation = original.replace(invars=substitute_atoms(original.invars))
        first = equation
        has_all_results = not any(isinstance(output, DropVar) for output in equation.outvars)
        if has_all_results and not equation.effects:
            first = first_equations.setdefault(_get_equation_key(equation), equation)
        if first is equation:
            equations.append(equation)
        else:
            replacements.update(zip(equation.outvars, first.outvars, strict=True))
    return jaxpr.replace(eqns=equations, outvars=substitute_atoms(jaxpr.outvars))


def find_shared_variables(equations: Sequence[JaxprEqn]) -> set[Var]:
    """Find the variables that have several consumers and are too costly to recompute in each.

    If these are computed once, a consumer repeats fewer than `MIN_SHARED_OPERATION_COUNT`
    operations for each operand, so the compiled code is linear in the number of equations.

    Args:
        equations: Equations in the order of evaluation, without common subexpressions.
    """
    operands = [{atom for atom in eqn.invars if isinstance(atom, Var)} for eqn in equations]
    consumer_counts = Counter(variable for variables in operands for variable in variables)

    shared_variables = set()
    operation_counts: dict[Var, int] = {}
    for equation, variables in zip(equations, operands, strict=True):
        operation_count = 1 + sum(operation_counts.get(variable, 0) for variable in variables)
        for output in equation.outvars:
            if consumer_counts[output] > 1 and operation_count >= MIN_SHARED_OPERATION_COUNT:
                shared_variables.add(output)
            else:
                operation_counts[output] = operation_count
    return shared_variables


def _get_equation_key(equation: JaxprEqn) -> Hashable:
    # Literals are compared by their bytes, which distinguishes 0.0 from -0.0.
    operand_keys = tuple(
        (atom.aval, np.asarray(atom.val).tobytes()) if isinstance(atom, Literal) else atom
        for atom in equation.invars
    )
    return equation.primitive, operand_keys, tuple(sorted(equation.params.items()))
