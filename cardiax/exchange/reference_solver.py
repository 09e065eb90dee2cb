"""Solution of imported equations by LSODA (Petzold, 1983), as a reference for the fixed steps.

It runs once, when a model is loaded, and compiles nothing.
"""

from itertools import count, pairwise

import numpy as np
from jaxtyping import Float
from scipy.integrate import solve_ivp

from cardiax.errors import InputError
from cardiax.exchange.equations import CURRENT, Equations
from cardiax.exchange.program import Program
from cardiax.exchange.singularities import MARGIN, avoid_singularities, get_margin

MAX_EVALUATIONS = 300_000
MIN_STEP_COUNT = 500
TOLERANCE = 1e-5
FINITE_DIFFERENCE_STEP = 1e-7
"""Relative to the magnitude of a state."""
MIN_MAGNITUDE = 1e-3
MAX_DRIFT_PER_MS = 1e-4
"""A state is disturbed if its rate changes by more than this fraction of its magnitude."""

type States = Float[np.ndarray, "state time"]


class ReferenceSolver:
    """An adaptive solver for stiff equations at their nominal parameters.

    Args:
        equations: Equations whose stimulus is the symbol `CURRENT`.
    """

    def __init__(self, equations: Equations) -> None:
        self.program = Program(avoid_singularities(equations, equations.rates))
        self.state_names = list(equations.rates)
        self.values = equations.initial_values | {MARGIN: get_margin(float), CURRENT: 0.0}
        self.initial_state = np.array([self.values[name] for name in self.state_names])
        for name, rate in self.program.evaluate_scalars(self.values).items():
            if not np.isfinite(rate):
                raise InputError(
                    f"The rate of {name} is {rate} at time 0. Check the constants and the initial "
                    "values in its equation."
                )
        self.magnitudes = self._estimate_magnitudes()

    def _estimate_magnitudes(self) -> Float[np.ndarray, " state"]:
        """Return the scale of each state: its initial magnitude, but at least `MIN_MAGNITUDE`.

        A tiny initial value is usually a closed gate, and a tolerance relative to it would stall
        the solver at the first jump of a rate. It may also be a typical value in a large unit, so
        the scale is reduced toward it while the error that it permits disturbs another state.
        """
        initial_magnitudes = np.abs(self.initial_state)
        magnitudes = np.maximum(initial_magnitudes, MIN_MAGNITUDE)
        max_rate_changes = MAX_DRIFT_PER_MS * magnitudes[:, None]
        while True:
            errors = _compute_absolute_tolerances(magnitudes)
            rate_changes = np.abs(self._compute_rate_changes(self.initial_state, errors))
            np.fill_diagonal(rate_changes, 0)
            is_reducible = (initial_magnitudes > 0) & (initial_magnitudes < magnitudes)
            is_too_large = is_reducible & (rate_changes > max_rate_changes).any(axis=0)
            if not is_too_large.any():
                return magnitudes
            magnitudes[is_too_large] = np.maximum(magnitudes / 10, initial_magnitudes)[is_too_large]

    def compute_jacobian(
        self, state: Float[np.ndarray, " state"]
    ) -> Float[np.ndarray, "state state"]:
        """Approximate the Jacobian by forward differences, in one vectorized evaluation.

        Args:
            state: The point of linearization. The stimulus is off.
        """
        steps = FINITE_DIFFERENCE_STEP * np.maximum(np.abs(state), self.magnitudes)
        return np.nan_to_num(self._compute_rate_changes(state, steps) / steps)

    def _compute_rate_changes(
        self, state: Float[np.ndarray, " state"], steps: Float[np.ndarray, " state"]
    ) -> Float[np.ndarray, "state state"]:
        # Column 0 is `state`, and column j + 1 perturbs its entry j.
        points = np.column_stack([state, state[:, None] + np.diag(steps)])
        values = self.values | dict(zip(self.state_names, points, strict=True))
        outputs = self.program.evaluate_numpy(values).values()
        rates = np.array(np.broadcast_arrays(points[0], *outputs)[1:])  # a rate may be a scalar
        return rates[:, 1:] - rates[:, :1]

    def simulate_pulses(
        self, amplitude: float, duration: float, onsets: list[float], end_time: float
    ) -> tuple[Float[np.ndarray, " time"], States]:
        """Solve the equations under rectangular pulses, restarting at each pulse edge.

        Args:
            amplitude: The current during a pulse.
            duration: The length of a pulse, in ms.
            onsets: The start times of the pulses, in ms. The first is 0.
            end_time: The end of the solution, in ms.

        Returns:
            The times of the solver's steps, and the states at those times.
        """
        evaluation_counter = count()

        def compute_rates(_: float, state: np.ndarray, current: float) -> list[float]:
            if next(evaluation_counter) > MAX_EVALUATIONS:
                raise _make_solver_error(end_time)
            inputs = dict(zip(self.state_names, state.tolist(), strict=True)) | {CURRENT: current}
            return list(self.program.evaluate_scalars(self.values | inputs).values())

        times = [np.zeros(1)]
        states = [self.initial_state[:, None]]
        edges = [*np.add.outer(onsets, [0, duration]).ravel(), end_time]
        currents = [amplitude, 0.0] * len(onsets)
        for interval, current in zip(pairwise(edges), currents, strict=True):
            solution = solve_ivp(
                compute_rates,
                interval,
                states[-1][:, -1],
                "LSODA",
                args=(current,),
                jac=lambda _, state, current: self.compute_jacobian(state),
                rtol=TOLERANCE,
                atol=_compute_absolute_tolerances(self.magnitudes),
                max_step=end_time / MIN_STEP_COUNT,
            )
            if not (solution.success and np.isfinite(solution.y).all()):
                raise _make_solver_error(end_time)
            times.append(solution.t[1:])
            states.append(solution.y[:, 1:])
        return np.concatenate(times), np.hstack(states)


def _compute_absolute_tolerances(
    magnitudes: Float[np.ndarray, " state"],
) -> Float[np.ndarray, " state"]:
    # Below 1% of its magnitude, taken as at most 1, a state is resolved in absolute terms.
    return TOLERANCE * 0.01 * np.minimum(magnitudes, 1)


def _make_solver_error(end_time: float) -> InputError:
    return InputError(
        f"The equations cannot be solved over {end_time:g} ms at their nominal values. Check "
        "them, and the units of time and voltage."
    )
