"""The structure of a model's equations when its voltage is given: which states are linear gates."""

from functools import lru_cache, partial
from itertools import count, product
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal
from scipy.sparse.csgraph import connected_components

from cardiax.models.model import Model
from cardiax.simulation.rules import evaluate_vector_field
from cardiax.simulation.solver import Solver

LINEAR_PRIMITIVES = ("add", "sub", "neg", "convert_element_type", "copy", "select_n")
"""The predicate of "select_n" is the result of a comparison, which is not linear."""


class Dependence(NamedTuple):
    """The sparsity of an expression's derivatives in the states other than the voltage.

    Attributes:
        states: The states that it depends on.
        nonlinear_pairs: The pairs of states in which its second derivative may not be 0.
    """

    states: frozenset[str] = frozenset()
    nonlinear_pairs: frozenset[tuple[str, str]] = frozenset()


class Kinetics(NamedTuple):
    """The gates of a model: the states whose rates are linear in their own block.

    Attributes:
        blocks: The gates that are solved together. A Hodgkin-Huxley gate is a block of its own,
            and a Markov chain is one block.
        entries: The row and the column of each nonzero entry of the Jacobian within a block.
        column_groups: Sets of columns whose entries one directional derivative gives.
        is_linear: Whether every state but the voltage is a gate, and no block depends on another.
    """

    blocks: list[list[str]]
    entries: list[tuple[str, str]]
    column_groups: list[list[str]]
    is_linear: bool


def has_exact_steps(model: Model, solver: Solver) -> bool:
    """Test whether a voltage clamp is solved by `take_exponential_step`.

    Args:
        model, solver: The equations and the numerics.
    """
    return solver.rule is None and analyze_kinetics(model).is_linear


@lru_cache(maxsize=64)
def analyze_kinetics(model: Model) -> Kinetics:
    """Find the gates of `model`, from the operations that its vector field is traced to."""
    dependences = _trace_dependences(model)
    names = model.states[1:]
    is_linear = not any(dependences[name].nonlinear_pairs for name in names)
    if not is_linear:
        names = tuple(name for name in names if _is_linear_block([name], dependences))
    adjacency = np.array([[x in dependences[row].states for x in names] for row in names], bool)
    block_count, labels = connected_components(
        adjacency.reshape(len(names), len(names)), connection="weak" if is_linear else "strong"
    )
    blocks = [[names[i] for i in np.flatnonzero(labels == label)] for label in range(block_count)]
    blocks = [block for block in blocks if _is_linear_block(block, dependences)]
    entries = [
        (row, column)
        for block in blocks
        for row, column in product(block, block)
        if column in dependences[row].states
    ]
    return Kinetics(blocks, entries, _group_columns(entries, dependences), is_linear)


def _is_linear_block(block: list[str], dependences: dict[str, Dependence]) -> bool:
    pairs = set(product(block, block))
    return all(dependences[name].nonlinear_pairs.isdisjoint(pairs) for name in block)


def _group_columns(
    entries: list[tuple[str, str]], dependences: dict[str, Dependence]
) -> list[list[str]]:
    """Color the columns greedily, so that the row of an entry depends on no other of its color."""
    conflicts = {(column, other) for row, column in entries for other in dependences[row].states}
    colors: dict[str, int] = {}
    for column in dict.fromkeys(column for _, column in entries):
        used = {
            color
            for other, color in colors.items()
            if (column, other) in conflicts or (other, column) in conflicts
        }
        colors[column] = next(color for color in count() if color not in used)
    return [[x for x in colors if colors[x] == color] for color in sorted(set(colors.values()))]


def _trace_dependences(model: Model) -> dict[str, Dependence]:
    """Return the dependence of each state's rate."""
    names = sorted(model.states)  # JAX flattens a dict in this order.
    evaluate = partial(evaluate_vector_field, model, current=0.0, smooth=False)
    params = {name: float(value) for name, value in model.params.items()}
    with jax.disable_jit():  # This inlines functions such as `jnp.where`.
        trace = jax.make_jaxpr(lambda y, p: dict(evaluate(y, p)))
        jaxpr = trace(dict.fromkeys(names, 0.0), params).jaxpr
    environment: dict[Any, Dependence] = {
        variable: Dependence(frozenset([name]))
        for name, variable in zip(names, jaxpr.invars, strict=False)
        if name != model.states[0]
    }

    def read_atom(atom: Any) -> Dependence:
        return Dependence() if isinstance(atom, Literal) else environment.get(atom, Dependence())

    for equation in jaxpr.eqns:
        result = _propagate_dependence(equation, list(map(read_atom, equation.invars)))
        environment.update(dict.fromkeys(equation.outvars, result))
    return dict(zip(names, map(read_atom, jaxpr.outvars), strict=True))


def _propagate_dependence(equation: JaxprEqn, operands: list[Dependence]) -> Dependence:
    states = frozenset[str]().union(*(operand.states for operand in operands))
    pairs = frozenset[tuple[str, str]]().union(*(operand.nonlinear_pairs for operand in operands))
    match equation.primitive.name:
        case name if name in LINEAR_PRIMITIVES:
            return Dependence(states, pairs)
        case "mul":
            new_pairs = product(operands[0].states, operands[1].states)
        case "div":
            new_pairs = product(states, operands[1].states)
        case _:
            new_pairs = product(states, states)
    return Dependence(states, pairs.union(new_pairs))
