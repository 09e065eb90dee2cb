"""Compiled entry points of the integrator, for one simulation and for batches."""

from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Array

from cardiax._parallel.batches import (
    CPU_BATCH_SIZE,
    choose_batch_size,
    get_core_count,
    jit_for_platform,
    map_batched,
)
from cardiax._parallel.devices import get_current_platform
from cardiax._parallel.padding import pad_axis, round_up_to_power_of_two
from cardiax.models.model import Model, Values
from cardiax.simulation.scan import States, get_initial_state, solve
from cardiax.simulation.schedule import Schedule, pad_schedule
from cardiax.simulation.solver import Solver

type Inputs = tuple[Values, Values]
"""The value of every parameter, and the initial states that override the model's."""

MIN_PADDED_LENGTH = 256
MAX_PADDED_SAMPLE_COUNT = 2**16
"""A simulation with this many samples or more is not padded."""
MIN_THREADED_COUNT = CPU_BATCH_SIZE // 4
"""Fewer simulations than this run in one call, without padding to a full batch."""
MAX_SHORT_WORKING_SET_SIZE = 4096
"""Below this many values a simulation, Python's overhead dominates the time of a CPU batch."""
SHORT_BATCHES_PER_CALL = 8
"""The number of such batches in one compiled call."""


def count_stored_values(model: Model, schedule: Schedule) -> int:
    """Count the values that one simulation stores: every state at the end of every segment.

    Args:
        model: The model.
        schedule: The schedule of the simulation.
    """
    return len(schedule.segments.step) * len(model.states)


def solve_padded(
    model: Model, solver: Solver, inputs: Inputs, schedule: Schedule, times: np.ndarray
) -> dict[str, Any]:
    """Run one simulation, padded to a power of two so that similar calls share compiled code.

    Compilation takes far longer than the added zero-length segments.

    Args:
        model, solver, schedule, times: As in `scan.solve`, without tracers.
        inputs: Scalar parameters and initial states.
    """
    if len(times) >= MAX_PADDED_SAMPLE_COUNT:
        return solve_single(model, solver, inputs, schedule, times)
    length = max(round_up_to_power_of_two(len(schedule.segments.length)), MIN_PADDED_LENGTH)
    padded_schedule = pad_schedule(schedule, length, length)
    states = solve_single(model, solver, inputs, padded_schedule, pad_axis(times, length))
    return {name: np.asarray(values)[: len(times)] for name, values in states.items()}


def solve_in_batches(
    model: Model, solver: Solver, inputs: Inputs, schedule: Schedule, times: np.ndarray
) -> States:
    """Run any number of simulations, on all cores or on the current accelerator.

    Args:
        model, solver, schedule, times: As in `scan.solve`, without tracers.
        inputs: Parameters and initial states, as vectors with one entry a simulation.
    """
    count = len(jax.tree.leaves(inputs)[0])
    if count < MIN_THREADED_COUNT:
        return solve_batch(model, solver, inputs, schedule, times)

    working_set_size = count_stored_values(model, schedule)
    batch_size = choose_batch_size(count, working_set_size)
    if batch_size == CPU_BATCH_SIZE and working_set_size < MAX_SHORT_WORKING_SET_SIZE:
        enlarged_batch_size = SHORT_BATCHES_PER_CALL * batch_size
        if count >= enlarged_batch_size * get_core_count():
            batch_size = enlarged_batch_size

    run_batch = partial(_solve_outermost_batch, model, solver, schedule=schedule, times=times)
    if get_current_platform() != "cpu" and count <= batch_size:
        return run_batch(inputs)  # The result stays on the device.
    return map_batched(run_batch, inputs, batch_size)


def _solve_single(
    model: Model, solver: Solver, inputs: Inputs, schedule: Schedule, times: Array
) -> States:
    params, initial_overrides = inputs
    start = get_initial_state(model, params, times.dtype, schedule.segments.voltage)
    start.update(initial_overrides)
    return solve(model, solver, params, start, schedule, times, handles_chattering=True)


def _solve_batch(
    model: Model, solver: Solver, inputs: Inputs, schedule: Schedule, times: Array
) -> States:
    solve_row = partial(_solve_single, model, solver, schedule=schedule, times=times)
    count = len(jax.tree.leaves(inputs)[0])
    if get_current_platform() == "cpu" and count > CPU_BATCH_SIZE and count % CPU_BATCH_SIZE == 0:
        return lax.map(solve_row, inputs, batch_size=CPU_BATCH_SIZE)
    return jax.vmap(solve_row)(inputs)


# These two accept tracers. The third sets compiler options, so it does not.
solve_single = jax.jit(_solve_single, static_argnums=(0, 1))
solve_batch = jax.jit(_solve_batch, static_argnums=(0, 1))
_solve_outermost_batch = jit_for_platform(_solve_batch, static_argnums=(0, 1))
