"""Exponential and linearly implicit updates of stiff states, from a sparse Jacobian.

They are stable at any step size, however fast a state relaxes.
"""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from jax import Array

from cardiax.models.model import Values

type SparseMatrix = Mapping[tuple[str, str], Any]
"""The nonzero entries of a matrix, by the state names of their row and column."""

ROSENBROCK_GAMMA = 1 + 0.5**0.5
"""The root for which the two-stage Rosenbrock step is of second order, is L-stable and never
overshoots (Verwer, Spee, Blom and Hundsdorfer 1999)."""


def approximate_phi1(x: Array) -> Array:
    """Approximate phi_1(-x) = (1 - exp(-x))/x, with exp(x) expanded to fourth order.

    The approximation has no pole, and a step that is scaled by it never overshoots.

    Args:
        x: The decay rate times the step size.
    """
    series = 1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24)))
    return series / (1 + x * series)


def _approximate_phi2(x: Array) -> Array:
    # phi_2(-x) = (1 - approximate_phi1(x))/x, rearranged to avoid cancellation.
    numerator = 1 / 2 + x * (1 / 3 + x * (1 / 8 + x / 24))
    denominator = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24))))
    return numerator / denominator


def stabilize_rates(
    rates: Values,
    jacobian: SparseMatrix,
    voltage_name: str,
    y: Values,
    stage_state: Values,
    dt: Array,
) -> dict[str, Array]:
    """Compute each state's mean rate of change over one step of the linearized equations.

    An uncoupled state is updated exponentially. If it has an entry in the voltage's column, the
    update includes the change of the voltage during the step. A gate that is much faster than the
    step would otherwise lag by half a step, which is an error of first order.

    Args:
        rates: The vector field at `stage_state`.
        jacobian: The stiff entries of its Jacobian at `stage_state`.
        voltage_name: The name of the state that is the voltage.
        y: The state at the start of the step.
        stage_state: The state at which the equations are linearized.
        dt: The step size in ms.
    """
    voltage_slopes = {}
    couplings = {}
    for (row, column), slope in jacobian.items():
        if column == voltage_name and row != voltage_name:
            voltage_slopes[row] = slope
        else:
            couplings[row, column] = slope

    # The voltage's component comes first, because the others use its mean rate.
    components = _find_connected_components(couplings)
    components.sort(key=lambda component: voltage_name not in component)

    mean_rates = dict(rates)
    for component in components:
        if len(component) > 1:
            mean_rates |= _compute_rosenbrock_rates(component, rates, couplings, y, stage_state, dt)
            continue
        (name,) = component
        decay_rate = jnp.maximum(-couplings[name, name], 0)
        voltage_slope = voltage_slopes.get(name)
        rate = rates[name] + decay_rate * (stage_state[name] - y[name])
        if voltage_slope is not None:
            rate += voltage_slope * (y[voltage_name] - stage_state[voltage_name])
        rate *= approximate_phi1(decay_rate * dt)
        if voltage_slope is not None:
            forcing_change = voltage_slope * mean_rates[voltage_name] * dt
            rate += forcing_change * _approximate_phi2(decay_rate * dt)
        mean_rates[name] = rate
    return mean_rates


def _find_connected_components(matrix: SparseMatrix) -> list[list[str]]:
    components: list[list[str]] = []
    for entry in matrix:
        adjacent = [component for component in components if not set(entry).isdisjoint(component)]
        names = [name for component in adjacent for name in component]
        components = [component for component in components if component not in adjacent]
        components.append(list(dict.fromkeys([*names, *entry])))
    return components


def _compute_rosenbrock_rates(
    names: list[str],
    rates: Values,
    jacobian: SparseMatrix,
    y: Values,
    stage_state: Values,
    dt: Array,
) -> dict[str, Array]:
    """Compute the mean rates of coupled stiff states. The sum of a Markov chain's is conserved.

    With Z = J dt and g = `ROSENBROCK_GAMMA`, (exp(Z) - 1)/Z is approximated by
    (1 + (1/2 - 2 g) Z)/(1 - g Z)^2.

    Args:
        names: The states of one connected component of `jacobian`.
        rates, jacobian, y, stage_state, dt: As in `stabilize_rates`.
    """
    entries = {(row, column): slope for (row, column), slope in jacobian.items() if row in names}
    initial_rates = {name: rates[name] for name in names}
    for (row, column), slope in entries.items():
        initial_rates[row] += slope * (y[column] - stage_state[column])

    matrix = {index: -ROSENBROCK_GAMMA * dt * slope for index, slope in entries.items()}
    for name in names:
        matrix[name, name] = 1 + matrix.get((name, name), 0)
    pivot_order = factorize_lu(matrix, names)

    first_stage = solve_lu(matrix, pivot_order, initial_rates)
    second_stage = solve_lu(matrix, pivot_order, first_stage)
    weight = 2 - 1 / (2 * ROSENBROCK_GAMMA)
    return {
        name: second_stage[name] + weight * (first_stage[name] - second_stage[name])
        for name in names
    }


def factorize_lu(matrix: dict[tuple[str, str], Any], names: list[str]) -> list[str]:
    """Compute a sparse LU factorization in place.

    The matrix is diagonally dominant, so pivots are chosen by minimum degree, to limit fill-in.

    Args:
        matrix: Overwritten with both factors, and with the pivots' reciprocals on the diagonal.
        names: The names of its rows and columns.

    Returns:
        The names in the order of elimination.
    """
    pivot_order = []
    remaining = list(names)

    def count_row_entries(row: str) -> int:
        return sum((row, column) in matrix for column in remaining)

    while remaining:
        pivot = min(remaining, key=count_row_entries)
        pivot_order.append(pivot)
        remaining.remove(pivot)
        matrix[pivot, pivot] = 1 / matrix[pivot, pivot]
        rows = [row for row in remaining if (row, pivot) in matrix]
        columns = [column for column in remaining if (pivot, column) in matrix]
        for row in rows:
            multiplier = matrix[row, pivot] * matrix[pivot, pivot]
            matrix[row, pivot] = multiplier
            for column in columns:
                update = multiplier * matrix[pivot, column]
                matrix[row, column] = matrix.get((row, column), 0) - update
    return pivot_order


def solve_lu(
    factors: SparseMatrix, pivot_order: list[str], right_hand_side: Values
) -> dict[str, Array]:
    """Solve a linear system.

    Args:
        factors, pivot_order: The matrix after `factorize_lu`, and the result of that function.
        right_hand_side: A value for each row.
    """
    solution = dict(right_hand_side)

    def substitute_columns(row: str, columns: list[str]) -> Array:
        return solution[row] - sum(
            factors[row, column] * solution[column]
            for column in columns
            if (row, column) in factors
        )

    for index, row in enumerate(pivot_order):
        solution[row] = substitute_columns(row, pivot_order[:index])
    for index, row in reversed(list(enumerate(pivot_order))):
        solution[row] = substitute_columns(row, pivot_order[index + 1 :]) * factors[row, row]
    return solution
