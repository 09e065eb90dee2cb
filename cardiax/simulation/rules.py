"""Step rules: functions that advance a model's state by one time step."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from cardiax.models.model import Model, Names, Values
from cardiax.simulation.implicit import approximate_phi1, stabilize_rates

SWITCH_STEEPNESS = 50.0
"""The k of the smooth switch (1 + tanh(k x))/2."""
DIVISION_EPSILON = 1e-18
"""Prevents 0/0 where a switch's argument is 0 at both ends of a step."""


def evaluate_vector_field(model: Model, y: Values, p: Values, current: Any, smooth: bool) -> Values:
    """Evaluate the right-hand side of the model's equations.

    Args:
        model: The model.
        y: The state.
        p: The value of every parameter.
        current: The stimulus current.
        smooth: Whether each switch is a sigmoid, rather than the Heaviside function.
    """
    return model.derivative(y, p, current, _evaluate_switches(model, y, p, smooth))


def take_euler_step(
    model: Model, smooth: bool, p: Values, y: Values, current: Array, dt: Array
) -> Values:
    """Take a forward Euler step, which updates all state variables simultaneously.

    Args:
        model, smooth, p, y, current: As in `evaluate_vector_field`.
        dt: The step size in ms.
    """
    return _advance_state(model, smooth, p, current, y, y, dt)


def take_midpoint_step(
    model: Model, smooth: bool, p: Values, y: Values, current: Array, dt: Array
) -> Values:
    """Take an explicit midpoint step, which is of second order even across an exact switch.

    An Euler predictor locates the crossings, and each switch is replaced by its mean over the
    step. That mean is continuous in the crossing time, so automatic differentiation accounts for
    the switch. The derivative of the Heaviside function itself is zero at any step size.

    Args:
        model, smooth, p, y, current: As in `evaluate_vector_field`.
        dt: The step size in ms.
    """
    mean_switches = _average_switches(model, smooth, p, y, current, dt)
    advance_state = partial(_advance_state, model, smooth, p, current, switches=mean_switches)
    midpoint_state = advance_state(y, y, dt / 2)
    return advance_state(y, midpoint_state, dt)


def take_midpoint_stage(
    model: Model,
    smooth: bool,
    p: Values,
    y: Values,
    current: Array,
    dt: Array,
    stage: Array,
    carry: tuple[Values, Values],
) -> tuple[Values, Values]:
    """Take one stage of `take_midpoint_step`, as the body of a loop over both stages.

    Args:
        model, smooth, p, y, current, dt: As in `take_midpoint_step`.
        stage: 0 for the half step to the midpoint, and 1 for the full step.
        carry: The result of stage 0. In stage 0 itself, `y` and placeholders for the switches.

    Returns:
        The state that the stage reaches, and the mean of each switch over the step.
    """
    stage_state, previous_switches = carry
    new_switches = _average_switches(model, smooth, p, stage_state, current, dt)
    switches = {
        name: jnp.where(stage == 0, new_switches[name], previous_switches[name])
        for name in new_switches
    }
    stage_dt = jnp.where(stage == 0, dt / 2, dt)
    return _advance_state(model, smooth, p, current, y, stage_state, stage_dt, switches), switches


def take_splitting_step(
    model: Model, smooth: bool, p: Values, y: Values, current: Array, dt: Array
) -> Values:
    """Take a step by operator splitting (Strang 1968), with Richardson extrapolation.

    A Strang step advances the voltage by `dt / 2`, the gates by `dt`, and the voltage by `dt / 2`.
    If every state is stiff and each gate depends on the voltage alone, each part is solved exactly
    and the step is symmetric in time, so the extrapolation is of fourth order.

    Args:
        model, smooth, p, y, current: As in `evaluate_vector_field`.
        dt: The step size in ms.
    """
    voltage_name = model.states[0]
    # The equations are traced once, and not for each of the nine parts.
    take_substep = jax.jit(partial(take_euler_step, model, smooth), inline=True)

    def advance_voltage(y: Values, dt: Array) -> Values:
        advanced = take_substep(p, y, current, dt)
        return {**y, voltage_name: advanced[voltage_name]}

    def advance_gates(y: Values, dt: Array) -> Values:
        advanced = take_substep(p, y, current, dt)
        return {**advanced, voltage_name: y[voltage_name]}

    def take_strang_step(y: Values, dt: Array) -> Values:
        y = advance_voltage(y, dt / 2)
        y = advance_gates(y, dt)
        return advance_voltage(y, dt / 2)

    coarse = take_strang_step(y, dt)
    fine = take_strang_step(take_strang_step(y, dt / 2), dt / 2)
    return {name: fine[name] + (fine[name] - coarse[name]) / 3 for name in y}


STEP_RULES = {
    "euler": take_euler_step,
    "midpoint": take_midpoint_step,
    "events": take_midpoint_step,  # Smooth switches have no events.
    "splitting": take_splitting_step,
}


def _compute_fraction_above(start: Array, end: Array) -> Array:
    """Compute the fraction of an interval in which a linear function is at least 0.

    Args:
        start, end: The function's values at the two ends of the interval.
    """
    return 0.5 + 0.5 * (start + end + DIVISION_EPSILON) / (
        jnp.abs(start) + jnp.abs(end) + DIVISION_EPSILON
    )


def _evaluate_switches(model: Model, y: Values, p: Values, smooth: bool) -> Values:
    arguments = model.switch_arguments(y, p)
    if smooth:
        return {name: (1 + jnp.tanh(SWITCH_STEEPNESS * x)) / 2 for name, x in arguments.items()}
    return {name: (x >= 0).astype(x.dtype) for name, x in arguments.items()}


def _average_switches(
    model: Model, smooth: bool, p: Values, y: Values, current: Array, dt: Array
) -> Values:
    # Smooth switches need no averaging: they are evaluated at each stage.
    if smooth or not model.switches:
        return {}
    before = model.switch_arguments(y, p)
    after = model.switch_arguments(take_euler_step(model, smooth, p, y, current, dt), p)
    return {name: _compute_fraction_above(before[name], after[name]) for name in before}


def _advance_state(
    model: Model,
    smooth: bool,
    p: Values,
    current: Array,
    y: Values,
    stage_state: Values,
    dt: Array,
    switches: Values | None = None,
) -> Values:
    """Advance `y` by `dt`, with the vector field evaluated at `stage_state`.

    Stiff state variables are updated exponentially (Rush and Larsen 1978).

    Args:
        model, smooth, p, current, y: As in `evaluate_vector_field`.
        stage_state: The state at which the vector field is evaluated and linearized.
        dt: The step size in ms.
        switches: The value of each switch. If empty or None, they are evaluated at `stage_state`.
    """
    switch_values = switches or _evaluate_switches(model, stage_state, p, smooth)

    def compute_rate(name: str, value: Array) -> Array:
        return model.derivative({**stage_state, name: value}, p, current, switch_values)[name]

    rates = dict(model.derivative(stage_state, p, current, switch_values))
    if model.linearised:
        jacobian = model.linearised(Names(**stage_state), Names(**p), current, **switch_values)
        rates = stabilize_rates(rates, jacobian, model.states[0], y, stage_state, dt)
    for name in model.stiff:
        value = stage_state[name]
        _, slope = jax.jvp(partial(compute_rate, name), (value,), (jnp.ones_like(value),))
        decay_rate = -slope
        initial_rate = rates[name] + decay_rate * (value - y[name])
        rates[name] = initial_rate * approximate_phi1(decay_rate * dt)
    return {name: (y[name] + dt * rates[name]).astype(y[name].dtype) for name in y}
