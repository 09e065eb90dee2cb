"""A model under voltage clamp: its equations, its steady state and its exponential step.

The voltage stays a state. The integrator sets it to the command at the start of each segment, and
passes the command's change per ms in place of the stimulus current.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from cardiax.models.model import Model, Names, Values
from cardiax.simulation.implicit import SparseMatrix, factorize_lu, solve_lu
from cardiax.simulation.kinetics import analyze_kinetics
from cardiax.simulation.rules import evaluate_vector_field

RELATIVE_SHIFT = 1e-9
"""A Markov chain's Jacobian is singular, so it is shifted by this fraction of its fastest rate."""
MIN_RATE_PER_MS = 1e-15
NEWTON_ITERATIONS = 6
"""Each resolves one more gate in a chain of gates that depend on each other."""
GAUSS_OFFSET = 12**-0.5
"""The distance of each Gauss point from the middle of a step, as a fraction of the step."""
MAX_SERIES_ARGUMENT = 1e-2
RATIONAL_DEGREE = 12
RATIONAL_GAMMA = 0.08
"""With this pole, the relative error of phi_1 is below 1e-5 on the whole negative axis."""


@lru_cache(maxsize=64)  # Compiled code is cached by the identity of the model.
def clamp_voltage(model: Model) -> Model:
    """Return `model` with the rate of its voltage as the input, and with no stimulus."""
    voltage_name = model.states[0]

    def compute_derivatives(y: Names, p: Names, voltage_rate: Any, **switches: Any) -> Values:
        return {**model.derivative(vars(y), vars(p), 0.0, switches), voltage_name: voltage_rate}

    def compute_jacobian(y: Names, p: Names, _: Any, **switches: Any) -> SparseMatrix:
        assert model.linearised is not None
        jacobian = model.linearised(y, p, 0.0, **switches)
        return {entry: slope for entry, slope in jacobian.items() if entry[0] != voltage_name}

    return replace(
        model,
        field=compute_derivatives,
        linearised=model.linearised and compute_jacobian,
        stiff=tuple(name for name in model.stiff if name != voltage_name),
    )


def equilibrate_gates(model: Model, params: Values, state: Values) -> dict[str, Array]:
    """Move the gates to their steady state, by Newton's method. A Markov chain keeps its sum.

    Args:
        model: The model.
        params: The value of every parameter.
        state: Its voltage and its other states, such as concentrations, are held constant.
    """

    def take_newton_step(_: Any, y: Values) -> dict[str, Array]:
        rates, jacobian = _linearize_gates(model, False, params, y)
        y = dict(y)
        for block in analyze_kinetics(model).blocks:
            diagonal = [jnp.abs(jacobian[x, x]) for x in block if (x, x) in jacobian]
            if not diagonal:
                continue  # An integral has no steady state.
            shift = RELATIVE_SHIFT * reduce(jnp.maximum, diagonal) + MIN_RATE_PER_MS
            solve_block = _factorize_block(block, jacobian, 1 / shift)
            for name, change in solve_block({x: rates[x] for x in block}).items():
                y[name] += change / shift
        return y

    return lax.fori_loop(0, NEWTON_ITERATIONS, take_newton_step, dict(state))


def take_exponential_step(
    model: Model,
    smooth: bool,
    p: Values,
    y: Values,
    voltage_rate: Array,
    dt: Array,
    voltage_curvature: Array,
) -> Values:
    """Advance a model whose states are all gates. At a constant voltage, any `dt` is exact.

    Let f be the mean of the rates at the step's two Gauss points, Z that of their Jacobian times
    `dt`, and df and dZ their changes over the step. The states change by

        dt (phi_1(Z) f + psi(Z) (Z df - dZ f)),    psi(Z) = (phi_2(Z) - phi_1(Z)/2) / Z.

    That is of fourth order, and a gate that is far faster than the step does not lag.

    Args:
        model, smooth, p, y: As in `evaluate_vector_field`.
        voltage_rate: The command's first derivative at the middle of the step.
        dt: The step size in ms.
        voltage_curvature: The command's second derivative.
    """
    voltage_name = model.states[0]
    voltage_change = voltage_rate * dt
    mean_voltage = y[voltage_name] + voltage_change / 2 - voltage_curvature * dt**2 / 12
    early, late = (
        _linearize_gates(model, smooth, p, {**y, voltage_name: mean_voltage + x * voltage_change})
        for x in (-GAUSS_OFFSET, GAUSS_OFFSET)
    )
    rates, jacobian = jax.tree.map(lambda a, b: (a + b) / 2, early, late)
    rate_changes, changes = jax.tree.map(lambda a, b: (b - a) / (2 * GAUSS_OFFSET), early, late)
    commutator = dict.fromkeys(rates, 0.0)
    for (row, column), slope in jacobian.items():
        commutator[row] += slope * rate_changes[column] - changes[row, column] * rates[column]

    state = {voltage_name: y[voltage_name] + voltage_change}
    for block in analyze_kinetics(model).blocks:
        corrections = {name: dt * commutator[name] for name in block}
        mean_rates = _apply_phi_functions(block, jacobian, dt, rates, corrections)
        state |= {name: y[name] + dt * mean_rates[name] for name in block}
    return state


def _evaluate_rates(model: Model, smooth: bool, p: Values, y: Values) -> dict[str, Array]:
    rates = evaluate_vector_field(model, y, p, 0.0, smooth)
    return {name: jnp.asarray(rates[name], y[name].dtype) for name in model.states[1:]}


def _linearize_gates(
    model: Model, smooth: bool, p: Values, y: Values
) -> tuple[Values, SparseMatrix]:
    """Return the rates, and the `Kinetics.entries` of their Jacobian."""
    kinetics = analyze_kinetics(model)

    def compute_rates(gates: Values) -> Values:
        return _evaluate_rates(model, smooth, p, {**y, **gates})

    jacobian = {}
    for columns in kinetics.column_groups:
        gates = {name: y[name] for name in columns}
        _, slopes = jax.jvp(compute_rates, (gates,), (jax.tree.map(jnp.ones_like, gates),))
        jacobian |= {(row, x): slopes[row] for row, x in kinetics.entries if x in columns}
    return compute_rates({}), jacobian


def _factorize_block(
    block: list[str], jacobian: SparseMatrix, dt: Array
) -> Callable[[Values], dict[str, Array]]:
    """Return the function that multiplies a vector by the inverse of 1 - J dt."""
    matrix = {entry: -dt * slope for entry, slope in jacobian.items() if entry[0] in block}
    for name in block:
        matrix[name, name] = 1 + matrix.get((name, name), 0)
    return partial(solve_lu, matrix, factorize_lu(matrix, block))


def _apply_phi_functions(
    block: list[str], jacobian: SparseMatrix, dt: Array, rates: Values, corrections: Values
) -> Values:
    """Return phi_1(Z) `rates` + psi(Z) `corrections`, for the Z = `jacobian` `dt` of one block."""
    if len(block) == 1:
        (name,) = block
        phi1, psi = _compute_phi_functions(jnp, dt * jacobian.get((name, name), 0.0))
        return {name: phi1 * rates[name] + psi * corrections[name]}

    solve_block = _factorize_block(block, jacobian, RATIONAL_GAMMA * dt)
    result = dict.fromkeys(block, 0.0)
    for phi1, psi in _fit_rational_functions()[::-1].tolist():
        result = solve_block({x: result[x] + phi1 * rates[x] + psi * corrections[x] for x in block})
    return result


def _compute_phi_functions(xp: Any, z: Any) -> tuple[Any, Any]:
    """Return phi_1(z) = (exp(z) - 1)/z and psi(z), in NumPy or JAX as `xp` is."""
    is_small = xp.abs(z) < MAX_SERIES_ARGUMENT
    reciprocal = 1 / xp.where(is_small, 1.0, z)
    series = 1 + z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120))))
    phi1 = xp.where(is_small, series, (xp.exp(z) - 1) * reciprocal)
    psi = ((phi1 - 1) * reciprocal - phi1 / 2) * reciprocal
    return phi1, xp.where(is_small, -1 / 12 - z * (1 / 24 + z * (1 / 80)), psi)


@cache
def _fit_rational_functions() -> np.ndarray:
    """Interpolate phi_1 and psi for z <= 0 by polynomials in w = 1/(1 - `RATIONAL_GAMMA` z).

    A function of a sparse matrix then takes one factorization. Each polynomial vanishes at w = 0
    to the order that its function does, so that its relative error is small for stiff modes too.

    Returns:
        A row for each power of w from 1 on, with the coefficients of both functions.
    """
    w = (1 - np.cos(np.linspace(0, np.pi, RATIONAL_DEGREE))) / 2
    w[0] = 1e-12
    phi1, psi = _compute_phi_functions(np, (1 - 1 / w) / RATIONAL_GAMMA)
    values = np.column_stack([phi1 / w, psi / w**2])
    phi1, psi = np.linalg.solve(np.vander(w, increasing=True), values).T
    return np.column_stack([np.append(phi1, 0), np.append(0, psi)])
