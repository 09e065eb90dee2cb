"""Converting a protocol and sample times into the segments that the integrator scans over.

A segment ends wherever the step size or the current changes, and at every sample. Pulse edges are
never rounded to the step grid, so a pulse delivers its exact charge.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from cardiax._parallel.loops import compile_as_single_call
from cardiax._parallel.padding import pad_axis
from cardiax.errors import InputError
from cardiax.models.model import Model
from cardiax.simulation.background import subdivide_pieces
from cardiax.simulation.command import discretize_command, select_boundaries
from cardiax.simulation.extrapolation import Extrapolation
from cardiax.simulation.limits import validate_step_count
from cardiax.simulation.protocols import (
    Clamp,
    Protocol,
    PulseProtocol,
    Stimuli,
    VoltageClamp,
    validate_protocol,
)
from cardiax.simulation.solver import PHASE_ENDS_MS, UPSTROKE_WINDOW_MS, GradedSolver, Solver

ROUNDING_TOLERANCE_STEPS = 1e-9
"""`count_steps` treats a remainder below this fraction of a step as rounding error."""


class PiecewiseStimulus(NamedTuple):
    """A protocol as pieces, each with one step size and a constant or linear current.

    Attributes:
        start: The start time in ms. A piece ends where the next starts.
        step: The step size in ms.
        current: The current at the start of the piece.
        slope: The current's change per ms, or None if the current is piecewise constant.
        voltage: Under voltage clamp, the command at the start of the piece. `current` and
            `slope` are then its first and second derivatives.
    """

    start: Float[np.ndarray | Array, " piece"]
    step: Float[np.ndarray | Array, " piece"]
    current: Float[np.ndarray | Array, " piece"]
    slope: Float[np.ndarray | Array, " piece"] | None
    voltage: Float[np.ndarray | Array, " piece"] | None = None


class Segments(NamedTuple):
    """The pieces of a stimulus, subdivided at every sample time.

    Attributes:
        length: The duration in ms, which may be 0.
        step, current, slope, voltage: As in `PiecewiseStimulus`.
        pulse_length: For how many ms `current` applies, if not for all of `length`.
    """

    length: Float[Array, " segment"]
    step: Float[Array, " segment"]
    current: Float[Array, " segment"]
    slope: Float[Array, " segment"] | None
    voltage: Float[Array, " segment"] | None = None
    pulse_length: Float[Array, " segment"] | None = None


class Schedule(NamedTuple):
    """The time discretization of one solve.

    Attributes:
        segments: Consecutive segments, from time 0 to the last sample.
        sampled: `sampled[i]` is the index of the segment that ends at sample `i`.
        extrapolation: The jumps of the slow states, if any. They precede every sample.
    """

    segments: Segments
    sampled: Int[np.ndarray | Array, " sample"]
    extrapolation: Extrapolation | None = None


def compute_current(segment: Segments, elapsed: Array | float) -> Array:
    """Compute the stimulus current within a segment.

    Args:
        segment: One segment, or several.
        elapsed: The time since the start of the segment, in ms.
    """
    if segment.pulse_length is not None:
        is_pulse = (segment.pulse_length > 0) & (elapsed <= segment.pulse_length)
        return jnp.where(is_pulse, segment.current, 0)
    if segment.slope is None:
        return segment.current
    return segment.current + segment.slope * elapsed


def build_stimulus(
    model: Model, protocol: Protocol, solver: Solver, until: float = np.inf
) -> PiecewiseStimulus:
    """Convert a protocol into pieces.

    Args:
        model: Provides the default pulse and the default step sizes.
        protocol: The protocol.
        solver: Its `step` and `refine` override the model's step sizes.
        until: Pieces that start after this time, in ms, are omitted.
    """
    validate_step_count(model, solver, until)
    validate_protocol(protocol)
    if isinstance(protocol, VoltageClamp):
        start, step, rate, voltage = discretize_command(model, protocol, solver)
        pieces = PiecewiseStimulus(start, step, rate, np.zeros_like(rate), voltage)
    elif model.clamped:
        raise InputError(
            f"The voltage of {model.name} is an input, so it takes a cx.VoltageClamp, or "
            'recordings that were read with clamp="voltage".'
        )
    elif isinstance(protocol, Clamp):
        # An upstroke can occur at any time, so the smallest step size applies throughout.
        min_step = min([model.step, *(step for _, step in model.upstroke)])
        pieces = _build_clamp_pieces(protocol, solver.step or min_step)
    else:
        pieces = _build_pulse_pieces(model, protocol, solver)
        if isinstance(protocol, Stimuli) and protocol.background is not None:
            start, indices, current = subdivide_pieces(pieces.start, protocol)
            current = current + pieces.current[indices]
            pieces = PiecewiseStimulus(start, pieces.step[indices], current, None)
    pieces = pieces._replace(step=pieces.step / solver.refine)
    return jax.tree.map(lambda values: values[pieces.start <= until], pieces)


def _build_pulse_pieces(model: Model, protocol: PulseProtocol, solver: Solver) -> PiecewiseStimulus:
    onsets = protocol.onsets
    pulse = protocol.pulse
    amplitude = model.stimulus if pulse.amplitude is None else pulse.amplitude
    duration = pulse.duration or model.stimulus_duration

    # Each window starts at a pulse's onset. The keys are the windows' lengths.
    max_step_by_window = {duration + delay: max_step for delay, max_step in model.upstroke}
    if not max_step_by_window:
        max_step_by_window = {UPSTROKE_WINDOW_MS: solver.upstroke_step}

    factor_by_window: dict[float, float] = {}
    if isinstance(solver, GradedSolver):
        phase_ends = [*(duration + end for end in PHASE_ENDS_MS), np.inf]
        factor_by_window = dict(zip(phase_ends, solver.coarsening, strict=True))

    edge_offsets = [0, duration, *max_step_by_window, *list(factor_by_window)[:-1]]
    if pulse.biphasic:
        edge_offsets.append(2 * duration)
    start = np.unique(np.append(np.add.outer(onsets, edge_offsets), 0.0))

    def count_onsets(min_delay: float, max_delay: float) -> Int[np.ndarray, " piece"]:
        # Counts the onsets that precede each piece by a delay in [min_delay, max_delay).
        opened_count = np.searchsorted(onsets + min_delay, start, side="right")
        closed_count = np.searchsorted(onsets + max_delay, start, side="right")
        return opened_count - closed_count

    net_pulse_count = count_onsets(0, duration)
    if pulse.biphasic:
        net_pulse_count -= count_onsets(duration, 2 * duration)
    steps = np.full_like(start, solver.step or model.step)
    for window, max_step in max_step_by_window.items():
        steps = np.where(count_onsets(0, window) > 0, np.minimum(steps, max_step), steps)
    factors = np.ones_like(start)
    for window, factor in reversed(factor_by_window.items()):
        factors[count_onsets(0, window) > 0] = factor
    return PiecewiseStimulus(start, factors * steps, float(amplitude) * net_pulse_count, None)


def _build_clamp_pieces(protocol: Clamp, step: float) -> PiecewiseStimulus:
    start = np.append(0.0, protocol.times)
    current = np.append(0.0, protocol.current)
    slope = np.zeros_like(start)
    if protocol.ramp:
        slope[1:-1] = np.diff(current[1:]) / np.diff(start[1:])
    pieces = PiecewiseStimulus(
        start, np.full_like(start, step), current, slope if protocol.ramp else None
    )
    differs_from_previous = np.append(True, (np.diff(current) != 0) | (np.diff(slope) != 0))
    return jax.tree.map(lambda values: values[differs_from_previous], pieces)


def count_steps(pieces: PiecewiseStimulus, times: Float[np.ndarray, " sample"]) -> float:
    """Count the steps of one solve.

    Args:
        pieces: The stimulus.
        times: Non-decreasing sample times in ms.
    """
    segments = build_schedule(pieces, times).segments
    return float(np.sum(np.ceil(segments.length / segments.step - ROUNDING_TOLERANCE_STEPS)))


def build_schedule(
    pieces: PiecewiseStimulus, times: Float[np.ndarray | Array, " sample"]
) -> Schedule:
    """Subdivide a stimulus at the sample times.

    Args:
        pieces: The stimulus.
        times: Non-decreasing sample times in ms. A NumPy array is processed by NumPy, in double
            precision regardless of JAX's. A tracer works too, since no shape depends on a value.
    """
    if not isinstance(times, np.ndarray):
        return _scan_schedule(jax.tree.map(jnp.asarray, pieces), lax.stop_gradient(times))
    pieces = jax.tree.map(np.asarray, pieces)
    piece_ends = np.append(pieces.start[1:], np.inf)
    side = "left" if pieces.voltage is None else "right"  # A sample at a step has the new voltage.
    sampled = np.arange(len(times)) + piece_ends.searchsorted(times, side)
    segment_index = np.arange(len(times) + len(piece_ends) - 1)
    sample_index = np.minimum(sampled.searchsorted(segment_index), len(times) - 1)
    piece_index = np.minimum(segment_index - sample_index, len(piece_ends) - 1)
    end = np.minimum(times[sample_index], piece_ends[piece_index])
    segment_pieces = jax.tree.map(lambda values: values[piece_index], pieces)
    schedule = Schedule(_slice_piece(segment_pieces, np.append(0, end[:-1]), end), sampled)
    return schedule if pieces.voltage is None else _merge_command_segments(schedule)


def _scan_schedule(pieces: PiecewiseStimulus, times: Float[Array, " sample"]) -> Schedule:
    """Merge `times` and the ends of `pieces` in one pass, which is `build_schedule` for tracers.

    In a batch, XLA's binary searches and separate gathers take ten times as long.
    """
    piece_ends = jnp.append(pieces.start[1:], jnp.inf)
    precedes = jnp.less_equal if pieces.voltage is None else jnp.less
    take = partial(jnp.take, mode="clip")

    def cut_segment(carry: tuple[Array, Array], segment_index: Array) -> tuple[Any, Any]:
        sample_index, start = carry
        piece_index = segment_index - sample_index
        time = take(times, sample_index)
        piece_end = take(piece_ends, piece_index)
        end = jnp.minimum(time, piece_end)  # Propagates NaN, so that no length is infinite.
        piece = jax.tree.map(lambda values: take(values, piece_index), pieces)
        outputs = _slice_piece(piece, start, end), sample_index
        return (sample_index + precedes(time, piece_end).astype(jnp.int32), end), outputs

    segment_indices = jnp.arange(len(times) + len(piece_ends) - 1, dtype=jnp.int32)
    initial_carry = jnp.int32(0), jnp.zeros((), jnp.result_type(times, piece_ends))
    scan_segments = compile_as_single_call(partial(lax.scan, cut_segment))
    segments, sample_indices = scan_segments(initial_carry, segment_indices)[1]
    # A sample ends the last segment that has its index.
    sampled = jnp.zeros(len(times), jnp.int32).at[sample_indices].max(segment_indices, mode="drop")
    return Schedule(segments, sampled)


def _slice_piece(piece: PiecewiseStimulus, start: Any, end: Any) -> Segments:
    """Return the segment of `piece` from `start` to `end`, or that of each of several pieces."""
    elapsed = start - piece.start
    current: Any = piece.current if piece.slope is None else piece.current + piece.slope * elapsed
    voltage = None if piece.voltage is None else piece.voltage + current * elapsed
    fields: Any = end - start, piece.step, current, piece.slope, voltage
    return Segments(*fields)


def _merge_command_segments(schedule: Schedule) -> Schedule:
    """Replace each run of a sampled command's segments that one step covers by a parabola.

    The parabola has the run's first, last and mean voltage.
    """
    length, step, rate, _, voltage, _ = jax.device_get(schedule.segments)
    first = select_boundaries(length, step, rate, voltage, np.asarray(schedule.sampled))
    merged_length = np.add.reduceat(length, first)
    change = np.add.reduceat(rate * length, first)
    rise = voltage - np.repeat(voltage[first], np.diff(first, append=len(voltage)))
    area = np.add.reduceat((rise + rate * length / 2) * length, first)
    divisor = np.where(merged_length > 0, merged_length, np.inf)
    curvature = -12 * (area / divisor - change / 2) / divisor**2
    initial_rate = change / divisor - curvature * merged_length / 2
    merged_step = np.minimum.reduceat(step, first)
    segments: Any = merged_length, merged_step, initial_rate, curvature, voltage[first]
    return Schedule(Segments(*segments), first.searchsorted(schedule.sampled, "right") - 1)


def pad_schedule(schedule: Schedule, segment_count: int, sample_count: int) -> Schedule:
    """Extend a schedule without changing its solution.

    Args:
        schedule: A schedule of NumPy arrays.
        segment_count: The number of segments in the result. Added ones have length 0.
        sample_count: The number of samples in the result. Added ones repeat the last.
    """
    segments = jax.tree.map(lambda values: pad_axis(values, segment_count), schedule.segments)
    length = pad_axis(schedule.segments.length, segment_count, fill=0)
    sampled = pad_axis(schedule.sampled, sample_count)
    return schedule._replace(segments=segments._replace(length=length), sampled=sampled)
