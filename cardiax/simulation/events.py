"""The rule "events": midpoint steps that end where a switch changes.

A step that averages a switch errs by an amount that depends on where the crossing falls in it. That
ripple is small, but near the onset of alternans it can lock a cell into a rhythm that the equations
do not have. Here each step holds the switches constant, and is cut short at the first crossing.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from cardiax.models.model import Model, Values
from cardiax.simulation.schedule import Segments, compute_current

type EventStep = Callable[[Values, Array, Array, Array], tuple[Values, Array]]
"""`take_event_step` without its first two arguments."""

OVERSHOOT = 2e-3
"""A step ends this fraction of its length after a crossing, so that the next sees the change."""
SPARE_STEP_COUNT = 2
"""A segment has this many more steps than its length needs, for those that are cut short."""
MAX_STRETCH = 1.5
"""After more crossings, a segment's last steps are up to this many times longer. Once that would
not reach its end, steps are no longer cut."""


def take_event_step(
    model: Model, p: Values, y: Values, current: Array, dt: Array, min_dt: Array
) -> tuple[Values, Array]:
    """Advance by `dt` or to the first crossing, and return the state and the time that passed.

    Args:
        model, p, y, current: As in `evaluate_vector_field`.
        dt, min_dt: The longest and the shortest step in ms.
    """
    before = model.switch_arguments(y, p)
    switches = {name: (x >= 0).astype(dt.dtype) for name, x in before.items()}

    def advance(rates: Values, duration: Array) -> Values:
        return {name: (y[name] + duration * rates[name]).astype(dt.dtype) for name in y}

    first = model.derivative(y, p, current, switches)
    second = model.derivative(advance(first, dt / 2), p, current, switches)
    tangent = model.switch_arguments(advance(first, dt), p)
    after = model.switch_arguments(advance(second, dt), p)

    # The fraction of `dt` is kept as a ratio, since each division would be a separate kernel.
    numerator = denominator = jnp.ones_like(dt)
    for name, start in before.items():
        root, scale = _locate_crossing(start, tangent[name], after[name])
        root += OVERSHOOT * scale
        crosses = ((start >= 0) != (after[name] >= 0)) & (scale > 0)
        is_first = crosses & (root * denominator < numerator * scale)
        numerator = jnp.where(is_first, root, numerator)
        denominator = jnp.where(is_first, scale, denominator)
    fraction = _get_larger(numerator * dt, min_dt * denominator)
    fraction /= jnp.where(dt > 0, denominator * dt, 1)

    # The dense output of the midpoint rule is quadratic.
    rates = {name: first[name] + fraction * (second[name] - first[name]) for name in y}
    return advance(rates, fraction * dt), fraction * dt


def advance_segment(
    take_step: EventStep, segment: Segments, steps_left: Array, state: Values, time_left: Array
) -> tuple[Values, Array]:
    """Take one step, and return the state and the time that is left of the segment.

    Args:
        take_step: The step function.
        segment: One segment, whose fields are scalars.
        steps_left: The number of steps that may follow this one.
        state, time_left: The results of the previous step.
    """
    reach = MAX_STRETCH * segment.step * jnp.maximum(steps_left, 0).astype(time_left.dtype)
    min_dt = time_left - reach
    dt = _get_larger(jnp.where(time_left < segment.step, time_left, segment.step), min_dt)
    current = compute_current(segment, segment.length - time_left + dt / 2)
    state, duration = take_step(state, current, dt, min_dt)
    return state, time_left - duration


def _locate_crossing(start: Array, tangent_end: Array, end: Array) -> tuple[Array, Array]:
    """Approximate the root of a parabola that changes sign, as a numerator and a denominator.

    Args:
        start, end: Its values at 0 and 1.
        tangent_end: The value at 1 of its tangent at 0.
    """
    # One fixed-point iteration from the root of the chord.
    chord = end - start
    return -start * chord, (tangent_end - start) * chord - start * (end - tangent_end)


def _get_larger(first: Array, second: Array) -> Array:
    # `jnp.maximum` propagates NaN, which takes several instructions.
    return jnp.where(first > second, first, second)
