"""The integrator: a scan over segments, with an inner loop that carries only the state.

With this structure XLA compiles the whole loop into one function on a CPU. A scan over single
steps that reads or writes arrays can instead be dispatched operation by operation, which is up to
80 times slower.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from cardiax._parallel.batches import get_batch_maximum
from cardiax._parallel.devices import get_current_platform
from cardiax._parallel.loops import compile_as_single_call
from cardiax._parallel.padding import round_down_to_power_of_two
from cardiax._validation import require_known
from cardiax.errors import InputError
from cardiax.models.model import Model, Values
from cardiax.simulation import events, voltage_clamp
from cardiax.simulation.chattering import replace_diverged_jacobians
from cardiax.simulation.extrapolation import Extrapolation, extrapolate_state
from cardiax.simulation.hoist import hoist_invariants
from cardiax.simulation.kinetics import has_exact_steps
from cardiax.simulation.pulse_stretching import integrate_in_two_parts, stretch_pulses
from cardiax.simulation.reference import integrate_segment_adaptively
from cardiax.simulation.rules import STEP_RULES, evaluate_vector_field, take_midpoint_stage
from cardiax.simulation.schedule import Schedule, Segments, compute_current
from cardiax.simulation.solver import Solver

type States = dict[str, Float[Array, " sample"]]

type StepFunction = Callable[[Values, Array, Array], Values]
"""Maps a state, a current and a step size to the next state."""

MAX_OPERATIONS_PER_KERNEL = 1024
"""On an accelerator each loop iteration launches a kernel, so the loop is unrolled to about this
many operations. Compilation time rises steeply beyond it."""
MIN_OPERATIONS_PER_STEP = 16
"""A smaller step counts as this many operations, which bounds the unroll factor."""
MIN_LARGE_MODEL_STATE_COUNT = 12
"""XLA repeats a shared subexpression for each state. From this many states, that is prevented."""
STEP_COUNT_TOLERANCE = 1e-11
"""Without this relative tolerance, rounding adds a zero-length step to nearly every segment."""


def get_initial_state(
    model: Model, params: Values, dtype: Any, command: Array | None = None
) -> dict[str, Array]:
    """Return the model's state at time 0 as JAX scalars.

    Args:
        model: The model.
        params: The value of every parameter.
        dtype: The dtype of the result.
        command: The `voltage` of a voltage clamp's schedule. The gates start in their steady state
            at its first value.
    """
    state = {name: jnp.asarray(value, dtype) for name, value in model.start(params).items()}
    if command is None:
        return state
    return voltage_clamp.equilibrate_gates(model, params, state | {model.states[0]: command[0]})


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 6))
def solve(
    model: Model,
    solver: Solver,
    params: Values,
    start: Values,
    schedule: Schedule,
    times: Float[Array, " sample"],
    handles_chattering: bool = False,
) -> States:
    """Integrate a model over a schedule. Differentiable in `params`, `start` and `times`.

    Args:
        model: The model.
        solver: The step rule and the treatment of switches. Step sizes come from `schedule`.
        params: The value of every parameter.
        start: The state at time 0.
        schedule: The segments to integrate over.
        times: The sample times that `schedule` was built from. Only their tangent is used.
        handles_chattering: Whether to apply `replace_diverged_jacobians`, which compiles a second
            loop. In a fit only NUTS differentiates a solve, and it rejects a diverged trajectory.

    Returns:
        Every state variable at every sample.
    """
    return _integrate_schedule(model, solver, params, start, schedule)


@partial(solve.defjvp, symbolic_zeros=True)
def _compute_solve_jvp(
    model: Model, solver: Solver, handles_chattering: bool, primals: Any, tangents: Any
) -> tuple[States, States]:
    params, start, schedule, _ = primals
    params_tangent, start_tangent, _, times_tangent = tangents
    states, states_tangent = _differentiate_inputs(
        model,
        solver,
        schedule,
        (params, start),
        (params_tangent, start_tangent),
        handles_chattering,
    )
    if not isinstance(times_tangent, SymbolicZero):
        rates = _compute_sampled_rates(model, solver, params, schedule, states)
        for name in states_tangent:
            states_tangent[name] += rates[name] * times_tangent
    return states, states_tangent


def _differentiate_inputs(
    model: Model,
    solver: Solver,
    schedule: Schedule,
    inputs: Any,
    input_tangents: Any,
    handles_chattering: bool,
) -> tuple[States, States]:
    """Compute the Jacobian in forward mode, and multiply the tangents by it.

    Forward mode is faster than reverse mode for up to dozens of parameters, stores no trajectory,
    and supports loops of variable length. The product is linear, so `jax.grad` can transpose it.

    Args:
        model, solver, schedule: As in `solve`.
        inputs: The parameters and the initial state.
        input_tangents: Their tangents. Symbolic zeros are excluded from the Jacobian.
        handles_chattering: As in `solve`.

    Returns:
        The sampled states and their tangents.
    """
    leaves, structure = jax.tree.flatten(inputs)
    nonzero_tangents = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(input_tangents))
        if not isinstance(tangent, SymbolicZero)
    }
    if not nonzero_tangents:
        params, start = inputs
        states = _integrate_schedule(model, solver, params, start, schedule)
        return states, jax.tree.map(jnp.zeros_like, states)

    rule = solver.rule or model.rule
    has_exact_switches = model.switches and not solver.smooth
    if has_exact_switches and rule not in ("midpoint", "events"):
        raise InputError(
            f"rule={rule!r} gives wrong derivatives across exact switches. "
            "Use rule='midpoint', or smooth=True."
        )

    def integrate_at(active_values: Array) -> tuple[States, States]:
        new_leaves = list(leaves)
        for index, value in zip(nonzero_tangents, active_values, strict=True):
            new_leaves[index] = value
        params, start = jax.tree.unflatten(structure, new_leaves)
        states = _integrate_schedule(model, solver, params, start, schedule)
        return states, states

    active_values = jnp.stack([leaves[index] for index in nonzero_tangents])
    jacobians, states = jax.jacfwd(integrate_at, has_aux=True)(active_values)
    if has_exact_switches and handles_chattering:
        step_count = jnp.sum(schedule.segments.length / schedule.segments.step)
        jacobians = replace_diverged_jacobians(
            lambda values: integrate_at(values)[0],
            active_values,
            states,
            jacobians,
            step_count,
            model.span[1] - model.span[0],
        )
    direction = jnp.stack(list(nonzero_tangents.values()))
    states_tangent = {
        name: jnp.dot(jacobian, direction, precision="highest")
        for name, jacobian in jacobians.items()
    }
    return states, states_tangent


def _compute_sampled_rates(
    model: Model, solver: Solver, params: Values, schedule: Schedule, states: States
) -> Values:
    segments = stretch_pulses(model, params, schedule.segments)
    sampled_segments = jax.tree.map(lambda values: values[schedule.sampled], segments)
    current = compute_current(sampled_segments, sampled_segments.length)
    if sampled_segments.voltage is not None:
        model = voltage_clamp.clamp_voltage(model)
    vector_field = partial(evaluate_vector_field, model, smooth=solver.smooth)
    return jax.vmap(vector_field, (0, None, 0))(states, params, current)


def _integrate_schedule(
    model: Model, solver: Solver, params: Values, start: Values, schedule: Schedule
) -> States:
    for name in model.stiff:
        require_known("state", name, model.states)

    def scan_segments(
        params: Values, start: Values, segments: Segments, extrapolation: Extrapolation | None
    ) -> Any:
        integrate_segment = _build_segment_integrator(model, solver, params, start, segments)
        segments = stretch_pulses(model, params, segments)
        if segments.pulse_length is not None:
            integrate_segment = partial(integrate_in_two_parts, integrate_segment)
        if extrapolation is not None:
            return _scan_with_jumps(model, integrate_segment, start, segments, extrapolation)

        def advance_segment(state: Values, segment: Segments) -> tuple[Values, Values]:
            end_state = integrate_segment(state, segment)
            return end_state, end_state

        return lax.scan(advance_segment, start, segments)[1]

    arguments = params, start, schedule.segments, schedule.extrapolation
    if solver.rule != "diffrax":
        end_states = compile_as_single_call(scan_segments)(*arguments)
    else:
        end_states = scan_segments(*arguments)
    return {name: values[schedule.sampled] for name, values in end_states.items()}


def _scan_with_jumps(
    model: Model,
    integrate_segment: Callable[[Values, Segments], Values],
    start: Values,
    segments: Segments,
    extrapolation: Extrapolation,
) -> Any:
    """Return the state at the end of each segment, before any jump.

    The jumps are part of the one scan. A separate solve for each period would compile the model
    twice, and would be differentiated in every state besides the parameters.
    """

    def to_vector(state: Values) -> Array:
        return jnp.stack([state[name] for name in model.states])

    def advance_segment(carry: tuple[Values, Array], inputs: tuple[Segments, Array]) -> Any:
        state, period_start = carry
        segment, ends_period = inputs
        end_state = integrate_segment(state, segment)
        end = to_vector(end_state)
        end = jnp.where(ends_period, extrapolate_state(extrapolation.gain, period_start, end), end)
        next_state = dict(zip(model.states, end, strict=True))
        return (next_state, jnp.where(ends_period, end, period_start)), end_state

    ends_period = jnp.isin(jnp.arange(len(segments.length)), extrapolation.segment_indices)
    return lax.scan(advance_segment, (dict(start), to_vector(start)), (segments, ends_period))[1]


def _build_clamp_integrator(
    model: Model, solver: Solver, params: Values, start: Values, segments: Segments
) -> Callable[[Values, Segments], Values]:
    if has_exact_steps(model, solver):
        step_rule = partial(voltage_clamp.take_exponential_step, model, solver.smooth)
        take_step = _specialize_rule(model, step_rule, params, start, *[segments.step[0]] * 3)

        def integrate_segment(state: Values, segment: Segments) -> Values:
            def take_curved_step(y: Values, voltage_rate: Array, dt: Array) -> Values:
                return take_step(y, voltage_rate, dt, segment.slope)

            return _integrate_segment(take_curved_step, 1, state, segment)

    else:
        clamped_model = voltage_clamp.clamp_voltage(model)
        free_segments = segments._replace(voltage=None)
        integrate_segment = _build_segment_integrator(
            clamped_model, solver, params, start, free_segments
        )

    def integrate_from_command(state: Values, segment: Segments) -> Values:
        return integrate_segment({**state, model.states[0]: segment.voltage}, segment)

    return integrate_from_command


def _build_segment_integrator(
    model: Model, solver: Solver, params: Values, start: Values, segments: Segments
) -> Callable[[Values, Segments], Values]:
    if segments.voltage is not None:
        return _build_clamp_integrator(model, solver, params, start, segments)
    if solver.rule == "diffrax":
        return partial(integrate_segment_adaptively, model, solver, params)
    example_arguments = (start, segments.current[0], segments.step[0])
    if solver.rule == "events" and not solver.smooth:
        step_rule = partial(events.take_event_step, model)
        take_event_step = _specialize_rule(
            model, step_rule, params, *example_arguments, segments.step[0]
        )
        return partial(_integrate_segment_with_events, take_event_step)
    take_step = _build_step_function(model, solver, params, *example_arguments)
    if get_current_platform() == "cpu" or model.linearised:
        unroll_factor = 1
    else:
        operation_count = len(jax.make_jaxpr(take_step)(*example_arguments).eqns)
        unroll_factor = round_down_to_power_of_two(
            MAX_OPERATIONS_PER_KERNEL // max(operation_count, MIN_OPERATIONS_PER_STEP)
        )
    return partial(_integrate_segment, take_step, unroll_factor)


def _build_step_function(
    model: Model, solver: Solver, params: Values, state: Values, current: Array, dt: Array
) -> StepFunction:
    """Specialize the step rule to `params`.

    Args:
        model, solver, params: As in `solve`.
        state, current, dt: Example arguments of the result, for tracing.
    """
    rule = solver.rule or model.rule
    if rule != "midpoint" or not model.linearised:
        step_rule = partial(STEP_RULES[rule], model, solver.smooth)
        return _specialize_rule(model, step_rule, params, state, current, dt)

    # Models with a Jacobian are large. A loop over the two stages compiles their equations once.
    switch_names = () if solver.smooth else model.switch_arguments(state, params)
    zero_switches = dict.fromkeys(switch_names, jnp.zeros_like(dt))
    stage_rule = partial(take_midpoint_stage, model, solver.smooth)
    take_stage = _specialize_rule(
        model, stage_rule, params, state, current, dt, jnp.int32(0), (state, zero_switches)
    )

    def take_step(y: Values, current: Array, dt: Array) -> Values:
        loop_body = partial(take_stage, y, current, dt)
        return lax.fori_loop(jnp.int32(0), jnp.int32(2), loop_body, (y, zero_switches))[0]

    return take_step


def _specialize_rule(
    model: Model, rule: Callable[..., Any], params: Values, *example_arguments: Any
) -> Callable[..., Any]:
    # On an accelerator a barrier would split the step into more kernel launches.
    is_large = len(model.states) >= MIN_LARGE_MODEL_STATE_COUNT
    is_shared = is_large and get_current_platform() == "cpu"
    return hoist_invariants(rule, params, *example_arguments, share_subexpressions=is_shared)


def _integrate_segment(
    take_step: StepFunction, unroll_factor: int, state: Values, segment: Segments
) -> Values:
    """Take full steps and then one partial step. Steps beyond the segment's end have length 0.

    Args:
        take_step: The step function.
        unroll_factor: The number of steps in one loop iteration.
        state: The state at the start of the segment.
        segment: One segment, whose fields are scalars.
    """

    def compute_step_inputs(step_index: Array) -> tuple[Array, Array]:
        elapsed = step_index.astype(segment.step.dtype) * segment.step
        dt = lax.clamp(jnp.zeros_like(elapsed), segment.length - elapsed, segment.step)
        return compute_current(segment, elapsed + dt / 2), dt

    def run_iteration(iteration: Array, state: Values) -> Values:
        if unroll_factor == 1:
            return take_step(state, *compute_step_inputs(iteration))
        # A vector of step sizes takes one kernel, whereas scalars would take one each.
        step_indices = unroll_factor * iteration + jnp.arange(unroll_factor, dtype=iteration.dtype)
        current, dt = compute_step_inputs(step_indices)
        for index in range(unroll_factor):
            state = take_step(state, current[index] if current.ndim else current, dt[index])
        return state

    fractional_count = segment.length / (unroll_factor * segment.step)
    iteration_count = jnp.ceil(fractional_count * (1 - STEP_COUNT_TOLERANCE)).astype(jnp.int32)
    return lax.fori_loop(jnp.int32(0), get_batch_maximum(iteration_count), run_iteration, state)


def _integrate_segment_with_events(
    take_step: events.EventStep, state: Values, segment: Segments
) -> Values:
    count = jnp.ceil(segment.length / segment.step * (1 - STEP_COUNT_TOLERANCE)).astype(jnp.int32)
    count += jnp.where(segment.length > 0, events.SPARE_STEP_COUNT, 0).astype(jnp.int32)

    def run_iteration(index: Array, carry: tuple[Values, Array]) -> tuple[Values, Array]:
        return events.advance_segment(take_step, segment, count - index - 1, *carry)

    carry = state, segment.length
    return lax.fori_loop(jnp.int32(0), get_batch_maximum(count), run_iteration, carry)[0]
