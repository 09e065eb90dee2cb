"""The time discretization of a voltage clamp's command."""

import numpy as np
from jaxtyping import Float, Int

from cardiax.models.model import Model
from cardiax.simulation.kinetics import has_exact_steps
from cardiax.simulation.protocols import VoltageClamp
from cardiax.simulation.solver import Solver

type Pieces = Float[np.ndarray, " piece"]

MAX_VOLTAGE_STEP_MV = 4.0
"""The largest change of a continuous command in one step."""
MAX_RAMP_STEP_MS = 4.0
MAX_EXACT_STEP_MS = 1e5
"""The step at a constant voltage, if the update is exact."""
JUMP_TOLERANCE_MV = 1e-6


def discretize_command(
    model: Model, protocol: VoltageClamp, solver: Solver
) -> tuple[Pieces, Pieces, Pieces, Pieces]:
    """Divide a command into linear pieces, each with one step size.

    Args:
        model: Provides the step sizes, unless its updates are exact. Those of its `upstroke`
            apply after each jump of the command.
        protocol: The command.
        solver: Its `step` overrides the model's.

    Returns:
        The start time, the step size, the rate in mV/ms and the initial voltage of each piece.
    """
    times = np.append(0.0, protocol.times)
    voltages = np.asarray(protocol.voltage, dtype=float)
    voltages = np.append(voltages[0], voltages)
    intervals = np.diff(times, append=np.inf)
    changes = np.diff(voltages, append=voltages[-1])
    is_ramp = (intervals > 0) & protocol.ramp
    rates = np.divide(changes, intervals, out=np.zeros_like(changes), where=is_ramp)
    jump_times = (times + intervals)[~is_ramp & (changes != 0)]

    is_exact = has_exact_steps(model, solver)
    upstroke = () if is_exact else model.upstroke
    is_new = np.append(True, (changes[:-1] != 0) | (rates[1:] != 0))
    window_ends = np.add.outer(jump_times, [window for window, _ in upstroke])
    start = np.union1d(times[is_new], window_ends)
    index = times.searchsorted(start, "right") - 1
    rate = rates[index]
    voltage = voltages[index] + rate * (start - times[index])

    step = np.full_like(start, solver.step or (MAX_EXACT_STEP_MS if is_exact else model.step))
    is_changing = rate != 0
    ramp_step = np.minimum(MAX_VOLTAGE_STEP_MV / np.abs(rate[is_changing]), MAX_RAMP_STEP_MS)
    step[is_changing] = np.minimum(step[is_changing], ramp_step)
    last_jump = np.append(-np.inf, jump_times)[jump_times.searchsorted(start, "right")]
    for window, max_step in upstroke:
        step = np.where(start < last_jump + window, np.minimum(step, max_step), step)
    if jump_times.size and jump_times[0] == 0:  # A piece of length 0 keeps the holding voltage.
        return np.r_[0, start], np.r_[step[0], step], np.r_[0, rate], np.r_[voltages[0], voltage]
    return start, step, rate, voltage


def select_boundaries(
    length: Pieces, step: Pieces, rate: Pieces, voltage: Pieces, sampled: Int[np.ndarray, " sample"]
) -> Int[np.ndarray, " run"]:
    """Group consecutive segments into runs of about one step, which contain no jump or sample.

    A sampled command has a segment for each of its samples, which is far finer than a step.

    Args:
        length, step, rate, voltage: The fields of the segments.
        sampled: The segments that end at a sample.

    Returns:
        The index of the first segment of each run.
    """
    step_counts = length / step
    is_long = (step_counts >= 1) | (length >= MAX_RAMP_STEP_MS)
    ends_run = is_long.copy()
    ends_run[sampled] = True
    has_jump = np.abs(np.diff(voltage) - (rate * length)[:-1]) > JUMP_TOLERANCE_MV
    is_first = np.append(True, ends_run[:-1] | is_long[1:] | has_jump)

    elapsed = np.cumsum(step_counts)
    elapsed -= np.maximum.accumulate(np.where(is_first, elapsed - step_counts, 0))
    is_first[1:] |= np.diff(np.floor(elapsed)) > 0
    return np.flatnonzero(is_first)
