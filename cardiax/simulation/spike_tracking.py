"""Solving a neuron for its spike features alone, with steps that follow its activity.

A neuron needs short steps only during its spikes, which differ between parameter sets. Each set
therefore has its own clock, and a step that is a smooth function of its state. No step is rejected,
so the result stays continuous in the parameters.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from cardiax._parallel.batches import get_batch_maximum
from cardiax._parallel.devices import get_current_platform
from cardiax._parallel.loops import compile_as_single_call
from cardiax.curves.spike_features import SpikeAccumulator, restart_epoch
from cardiax.errors import InputError
from cardiax.models.model import Model, Values
from cardiax.simulation.hoist import hoist_invariants
from cardiax.simulation.rules import STEP_RULES, evaluate_vector_field, take_euler_step
from cardiax.simulation.schedule import Schedule, Segments, compute_current
from cardiax.simulation.solver import Solver

REFERENCE_SPEED = 3600.0
"""In mV/ms. The scheduled step is multiplied by sqrt(REFERENCE_SPEED / speed)."""
GATE_RANGE_MV = 400.0
"""In the speed, a change of 1 in any other state counts as this change of the voltage."""
MIN_STEP_FACTOR = 0.2
MAX_STEP_FACTOR = 800.0
MEAN_STEP_FACTOR = 15.0
"""For estimates of the cost. It is that of a fit's batches, which their most active member sets."""


class Carry(NamedTuple):
    """A solve between two steps.

    Attributes:
        state: The model's state.
        epoch: The statistics of the current epoch.
        earlier_count: The number of spikes in the epochs before it.
        remaining_time: The time to the end of the current segment.
    """

    state: Values
    epoch: SpikeAccumulator
    earlier_count: Array
    remaining_time: Array


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def track_spikes(
    max_spike_count: int | None,
    model: Model,
    solver: Solver,
    params: Values,
    start: Values,
    schedule: Schedule,
    times: Float[Array, " sample"],
) -> SpikeAccumulator:
    """Measure the epoch that ends at each of `times`. Differentiable in `params` and `start`.

    Args:
        max_spike_count: A solve is abandoned after more spikes than this, and gives NaN. A batch
            takes as long as its most active member, so this bounds the cost of a search.
        model: A model whose voltage is in mV.
        solver, params, start, schedule: As in `solve`.
        times: The times that `schedule` was built from. The first epoch starts at time 0.
    """
    if solver.rule == "diffrax":
        raise InputError(
            "Spike features are measured at every step, which rule='diffrax' does not report. "
            "For shorter steps give cx.Solver(refine=4)."
        )
    segment_indices = jnp.arange(len(schedule.segments.length))
    epoch_indices = jnp.searchsorted(schedule.sampled, segment_indices)
    durations = jnp.diff(times, prepend=0).take(epoch_indices, mode="clip")
    is_last = jnp.isin(segment_indices, schedule.sampled)

    scan_segments = partial(_scan_segments, max_spike_count or math.inf, model, solver)
    inputs = schedule.segments, durations, is_last
    history = compile_as_single_call(scan_segments)(params, start, inputs)
    return jax.tree.map(lambda values: values[schedule.sampled], history)


@partial(track_spikes.defjvp, symbolic_zeros=True)
def _compute_tracking_jvp(
    max_spike_count: int | None, model: Model, solver: Solver, primals: Any, tangents: Any
) -> Any:
    # As in `solve`, a product with the forward-mode Jacobian is what `jax.grad` can transpose.
    leaves, structure = jax.tree.flatten(primals[:2])
    active = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(tangents[:2]))
        if not isinstance(tangent, SymbolicZero)
    }

    def track_at(active_values: Array) -> tuple[SpikeAccumulator, SpikeAccumulator]:
        values = dict(enumerate(leaves)) | dict(zip(active, active_values, strict=True))
        inputs = jax.tree.unflatten(structure, values.values())
        result = track_spikes.fun(max_spike_count, model, solver, *inputs, *primals[2:])
        return result, result

    active_values = jnp.stack([leaves[index] for index in active])
    jacobians, result = jax.jacfwd(track_at, has_aux=True)(active_values)
    direction = jnp.stack(list(active.values()))
    return result, jax.tree.map(lambda jacobian: jacobian @ direction, jacobians)


def _scan_segments(
    max_spike_count: float, model: Model, solver: Solver, params: Values, start: Values, inputs: Any
) -> SpikeAccumulator:
    voltage_name = model.states[0]
    first_segment = jax.tree.map(lambda values: values[0], inputs[0])
    step_rule = partial(_take_scaled_step, model, solver)
    take_step = hoist_invariants(
        step_rule,
        params,
        start,
        first_segment,
        first_segment.length,
        share_subexpressions=get_current_platform() == "cpu",
    )

    def is_running(carry: Carry) -> Array:
        return get_batch_maximum((carry.remaining_time > 0).astype(jnp.int32)) > 0

    def advance_step(segment: Segments, duration: Array, carry: Carry) -> Carry:
        is_abandoned = carry.earlier_count + carry.epoch.count > max_spike_count
        remaining_time = jnp.where(is_abandoned, jnp.nan, carry.remaining_time)
        state, dt = take_step(carry.state, segment, remaining_time)
        epoch = carry.epoch.add_sample(dt, state[voltage_name], duration)
        return Carry(state, epoch, carry.earlier_count, remaining_time - dt)

    def advance_segment(carry: Carry, segment_inputs: Any) -> tuple[Carry, SpikeAccumulator]:
        segment, duration, is_last = segment_inputs
        carry = carry._replace(remaining_time=segment.length)
        carry = lax.while_loop(is_running, partial(advance_step, segment, duration), carry)
        epoch = carry.epoch
        carry = carry._replace(
            epoch=restart_epoch(is_last, epoch),
            earlier_count=carry.earlier_count + jnp.where(is_last, epoch.count, 0),
        )
        # A step of NaN makes the time NaN. The other statistics must show that too.
        return carry, jax.tree.map(lambda value: value + 0 * epoch.time, epoch)

    zero = jnp.zeros_like(first_segment.length)
    carry = Carry(start, SpikeAccumulator.from_voltage(start[voltage_name]), zero, zero)
    return lax.scan(advance_segment, carry, inputs)[1]


def _take_scaled_step(
    model: Model,
    solver: Solver,
    params: Values,
    state: Values,
    segment: Segments,
    remaining_time: Array,
) -> tuple[Values, Array]:
    """Return the next state, and the length of the step, which is 0 at the end of `segment`."""
    elapsed = segment.length - remaining_time
    current = compute_current(segment, elapsed)
    rates = evaluate_vector_field(model, state, params, current, solver.smooth)
    squared_speed = rates[model.states[0]] ** 2
    squared_speed += sum((GATE_RANGE_MV * rates[name]) ** 2 for name in model.states[1:])
    squared_ratio = squared_speed / REFERENCE_SPEED**2 + MAX_STEP_FACTOR**-4
    factor = MIN_STEP_FACTOR + lax.rsqrt(jnp.sqrt(squared_ratio))
    dt = jnp.minimum(factor * segment.step, remaining_time)

    rule = solver.rule or model.rule
    take_step = _take_centered_splitting_step if rule == "splitting" else STEP_RULES[rule]
    current = compute_current(segment, elapsed + dt / 2)
    return take_step(model, solver.smooth, params, state, current, dt), dt


def _take_centered_splitting_step(
    model: Model, smooth: bool, p: Values, y: Values, current: Array, dt: Array
) -> Values:
    """Take a splitting step that stays accurate if `dt` far exceeds a gate's time constant.

    In a Strang step such a gate lags the voltage by `dt / 2`, which delays each spike by an error
    of first order. Here the voltage advances with the gates of the midpoint, and the gates with
    its voltage. Richardson extrapolation makes that of third order.

    Args:
        model, smooth, p, y, current, dt: As in `take_splitting_step`.
    """
    voltage_name = model.states[0]
    take_substep = jax.jit(partial(take_euler_step, model, smooth), inline=True)

    def take_centered_step(y: Values, dt: Array) -> Values:
        at_mid_voltage = {**y, voltage_name: take_substep(p, y, current, dt / 2)[voltage_name]}
        mid_gates = take_substep(p, at_mid_voltage, current, dt / 2)
        with_mid_gates = {**mid_gates, voltage_name: y[voltage_name]}
        voltage = take_substep(p, with_mid_gates, current, dt)[voltage_name]
        return {**take_substep(p, at_mid_voltage, current, dt), voltage_name: voltage}

    coarse = take_centered_step(y, dt)
    fine = take_centered_step(take_centered_step(y, dt / 2), dt / 2)
    return {name: fine[name] + (fine[name] - coarse[name]) / 3 for name in y}
