"""Selection of the entries of an imported model's Jacobian that are treated implicitly."""

import numpy as np
from jaxtyping import Float
from scipy.sparse.csgraph import connected_components

from cardiax.exchange.differentiation import differentiate_node, differentiate_nodes
from cardiax.exchange.equations import Equations
from cardiax.exchange.graph import ZERO, Node
from cardiax.exchange.reference_beats import ReferenceBeats
from cardiax.exchange.reference_solver import ReferenceSolver

STIFF_RATE_PER_MS = 0.1
"""A state that relaxes faster is stiff."""
COUPLING_RATE_PER_MS = 1.0
"""Two states that are coupled more strongly are updated together."""
QUASI_STEADY_RATE_PER_MS = 5.0
"""A gate that relaxes faster also gets its entry in the voltage's column, to track the voltage."""
JACOBIAN_SAMPLE_COUNT = 60
VOLTAGE_INDEX = 0


def find_stiff_entries(
    equations: Equations, solver: ReferenceSolver, beats: ReferenceBeats
) -> list[list[str]]:
    """Return the row and the column, as state names, of each entry to treat implicitly.

    A gate is a block of its own. The states of a Markov chain or of a fast buffer form one block.

    Args:
        equations: The model's equations.
        solver: Their reference solver.
        beats: The trajectory along which the Jacobian is sampled.
    """
    coupling = _compute_coupling_rates(solver, beats)

    def is_stiff(index: int) -> bool:
        if index == VOLTAGE_INDEX or coupling[index, index] > STIFF_RATE_PER_MS:
            return True
        return _is_linear(equations, index, index)

    def is_quasi_steady(index: int) -> bool:
        is_fast = coupling[index, index] > QUASI_STEADY_RATE_PER_MS
        return index != VOLTAGE_INDEX and is_fast and _is_linear(equations, index, index)

    entries = []
    for block in _find_blocks(equations, coupling):
        if any(map(is_stiff, block)):
            entries += [(row, column) for row in block for column in block]
        if len(block) == 1 and is_quasi_steady(block[0]):
            entries.append((block[0], VOLTAGE_INDEX))
    names = list(equations.rates)
    return [
        [names[row], names[column]]
        for row, column in entries
        if names[column] in equations.rates[names[row]].symbols
    ]


def build_jacobian(rates: dict[str, Node], entries: list[list[str]]) -> dict[tuple[str, str], Node]:
    """Differentiate the rates symbolically, and omit the entries that are identically zero.

    Args:
        rates: The time derivative of each state.
        entries: The row and the column of each entry, as state names.
    """
    jacobian: dict[tuple[str, str], Node] = {}
    for name in dict.fromkeys(column for _, column in entries):
        outputs = {(row, column): rates[row] for row, column in entries if column == name}
        jacobian |= differentiate_nodes(outputs, name)
    return {entry: derivative for entry, derivative in jacobian.items() if derivative is not ZERO}


def _compute_coupling_rates(
    solver: ReferenceSolver, beats: ReferenceBeats
) -> Float[np.ndarray, "state state"]:
    """Return the maximum over time of sqrt(|J_ij J_ji|), which is independent of the states' units.

    Args:
        solver: The model's reference solver.
        beats: The trajectory along which the Jacobian J is sampled.
    """
    time_indices = np.linspace(0, len(beats.times) - 1, JACOBIAN_SAMPLE_COUNT).astype(int)
    jacobians = np.abs([solver.compute_jacobian(state) for state in beats.states.T[time_indices]])
    return np.sqrt(jacobians * jacobians.mT).max(axis=0)


def _find_blocks(
    equations: Equations, coupling: Float[np.ndarray, "state state"]
) -> list[list[int]]:
    """Partition the state indices into connected components. The voltage is one of its own.

    Args:
        equations: The model's equations.
        coupling: The coupling rate of each pair of states, per ms.
    """
    is_linked = coupling > COUPLING_RATE_PER_MS
    # A Markov chain's slow transitions are linked too, so that the step conserves its sum.
    for row, column in np.argwhere(np.triu(coupling > 0, 1) & ~is_linked).tolist():
        if row != VOLTAGE_INDEX and _is_linear(equations, row, column):
            is_linked[row, column] = _is_linear(equations, column, row)
    is_linked[VOLTAGE_INDEX, :] = False
    is_linked[:, VOLTAGE_INDEX] = False
    block_count, labels = connected_components(is_linked, directed=False)
    return [np.flatnonzero(labels == label).tolist() for label in range(block_count)]


def _is_linear(equations: Equations, row: int, column: int) -> bool:
    """Return whether an entry of the Jacobian depends on neither of its two states.

    Args:
        equations: The model's equations.
        row, column: The state indices of the entry.
    """
    names = list(equations.rates)
    derivative = differentiate_node(equations.rates[names[row]], names[column])
    return derivative.symbols.isdisjoint((names[row], names[column]))
