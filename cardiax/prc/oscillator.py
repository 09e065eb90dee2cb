"""The infinitesimal phase response curve of a model, by the adjoint method.

Ermentrout and Terman (2010), "Mathematical Foundations of Neuroscience", chapter 8.
"""

from dataclasses import dataclass, field

import numpy as np

from cardiax._parallel.devices import use_double_precision
from cardiax._validation import to_finite_array
from cardiax.errors import InputError
from cardiax.models import get_model
from cardiax.models.model import Model, Values
from cardiax.prc.curve import (
    Coefficients,
    PhaseResponse,
    compute_fourier_coefficients,
    format_response_unit,
)
from cardiax.prc.limit_cycle import AutonomousSystem, LimitCycle, Trajectory, find_limit_cycle

ADJOINT_RCOND = 1e-10
MAX_NORMALIZATION_ERROR = 0.01
MIN_RELATIVE_COEFFICIENT = 1e-10


@dataclass(frozen=True, eq=False)
class Oscillator(PhaseResponse):
    """A `model` that fires under a constant `current`. Called on phases, it gives the true curve.

    `state` is its state at phase 0, where the voltage rises through the threshold, and `trough`
    is the minimum voltage of a cycle.
    """

    model: Model = field(repr=False)
    params: Values = field(repr=False)
    current: float
    state: Values = field(repr=False)
    trough: float = field(repr=False)


def adjoint(
    model: Model | str,
    current: float = 0.0,
    params: Values | None = None,
    *,
    threshold: float | None = None,
    initial: Values | None = None,
) -> Oscillator:
    """The asymptotic advance of a model's spikes per unit of a small charge, at every phase.

    Args:
        model: A model, or the name of a built-in one.
        current: The constant current under which the model fires.
        params: Values that differ from the nominal ones.
        threshold: The voltage whose upward crossing is phase 0. By default it is 0 if the voltage
            is in mV and its spikes overshoot, and otherwise halfway from trough to peak.
        initial: The initial state, for a bistable model that can both rest and fire.
    """
    model = get_model(model)
    params = model.with_nominal(params)
    for name, value in {**params, "current": current}.items():
        if to_finite_array(name, value).ndim:
            raise InputError(
                f"{name} has the shape {np.shape(value)}. adjoint takes one number for current "
                "and for each parameter."
            )
    system = AutonomousSystem(model, params, float(current))
    with use_double_precision():
        cycle = find_limit_cycle(system, initial, threshold)
        rates, current_sensitivities = system.evaluate_rates(cycle.trajectory)

    gradients = _solve_adjoint(cycle, rates[0])
    if np.abs(np.sum(gradients * rates[:-1], axis=1) - 1).max() > MAX_NORMALIZATION_ERROR:
        raise system.make_error("its cycle is not attracting, or is too stiff to resolve")
    response = np.sum(gradients * current_sensitivities[:-1], axis=1)
    return Oscillator(
        coefficients=_trim_harmonics(compute_fourier_coefficients(response, cycle.period)),
        period=cycle.period,
        unit=format_response_unit(model.units.get("current")),
        model=model,
        params=params,
        current=system.current,
        state=dict(zip(model.states, cycle.trajectory[0].tolist(), strict=True)),
        trough=float(cycle.trajectory[:, 0].min()),
    )


def _solve_adjoint(cycle: LimitCycle, initial_rates: np.ndarray) -> Trajectory:
    """Return the gradient Q of the asymptotic phase at the start of each segment.

    Q is periodic, and normalized so that Q.f = 1 for the vector field f. It is propagated backward
    in time, the direction in which the adjoint equation is stable.

    Args:
        cycle: The periodic orbit.
        initial_rates: f at phase 0.
    """
    state_count = len(initial_rates)
    matrix = np.vstack([(cycle.monodromy_matrix - np.eye(state_count)).T, initial_rates])
    right_hand_side = np.append(np.zeros(state_count), 1)
    gradient = np.linalg.lstsq(matrix, right_hand_side, ADJOINT_RCOND)[0]
    gradients = np.empty((len(cycle.jacobians), state_count))
    for index in reversed(range(len(gradients))):
        gradient = gradient @ cycle.jacobians[index]
        gradients[index] = gradient
    return gradients


def _trim_harmonics(coefficients: Coefficients) -> Coefficients:
    """Drop the trailing harmonics whose coefficients are negligible."""
    magnitudes = np.abs(coefficients)
    last_index = np.flatnonzero(magnitudes >= MIN_RELATIVE_COEFFICIENT * magnitudes.max())[-1]
    harmonic_count = (last_index + 1) // 2
    return coefficients[: 2 * harmonic_count + 1]
