"""Solving with a pulse duration that is a parameter, on a schedule that does not depend on it.

Each pulse keeps its onset and its charge. Its end can then fall within any segment, which is solved
in two parts. The duration can so differ within a batch, and can be differentiated.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from cardiax.models.model import Model, Values
from cardiax.models.pulse_scale import SOLVED_PULSE_DURATION
from cardiax.simulation.protocols import Protocol, PulseProtocol
from cardiax.simulation.schedule import Segments


class PulseState(NamedTuple):
    """The latest pulse, at the end of a segment.

    Attributes:
        remaining_time: The time in ms until the stretched pulse ends, or 0.
        amplitude: The current of the stretched pulse.
        is_scheduled: Whether the segment has a current in the original schedule.
    """

    remaining_time: Array
    amplitude: Array
    is_scheduled: Array


def can_stretch_pulses(protocol: Protocol) -> bool:
    """Test whether the only current of `protocol` is pulses of the model's own duration."""
    if not isinstance(protocol, PulseProtocol) or getattr(protocol, "background", None):
        return False
    return protocol.pulse.duration is None and not protocol.pulse.biphasic


def stretch_pulses(model: Model, params: Values, segments: Segments) -> Segments:
    """Give each pulse the duration `SOLVED_PULSE_DURATION`, if `params` has that.

    Args:
        model, params: The result of `select_paced_model`.
        segments: Those of pulses that last `model.stimulus_duration`, with no current between them.
    """
    if SOLVED_PULSE_DURATION not in params:
        return segments
    duration = jnp.asarray(params[SOLVED_PULSE_DURATION], segments.length.dtype)
    amplitude_factor = model.stimulus_duration / duration

    def stretch_segment(pulse: PulseState, segment: Segments) -> tuple[PulseState, Segments]:
        is_scheduled = segment.current != 0
        is_onset = is_scheduled & ~pulse.is_scheduled
        remaining_time = jnp.where(is_onset, duration, pulse.remaining_time)
        amplitude = jnp.where(is_onset, amplitude_factor * segment.current, pulse.amplitude)
        pulse_length = jnp.where(remaining_time < segment.length, remaining_time, segment.length)
        next_pulse = PulseState(remaining_time - pulse_length, amplitude, is_scheduled)
        return next_pulse, segment._replace(current=amplitude, pulse_length=pulse_length)

    zero = jnp.zeros_like(duration)
    stretched = lax.scan(stretch_segment, PulseState(zero, zero, jnp.array(False)), segments)[1]
    return segments._replace(current=stretched.current, pulse_length=stretched.pulse_length)


def integrate_in_two_parts(
    integrate_segment: Callable[[Values, Segments], Values], state: Values, segment: Segments
) -> Values:
    """Integrate to the end of the pulse, and then to the end of the segment.

    Args:
        integrate_segment: Integrates a segment that has no `pulse_length`.
        state: The state at the start of the segment.
        segment: One of the segments that `stretch_pulses` returns.
    """
    pulse_length = segment.pulse_length
    assert pulse_length is not None

    # A loop compiles the model's equations once for both parts.
    def integrate_part(index: Array, state: Values) -> Values:
        length = jnp.where(index == 0, pulse_length, segment.length - pulse_length)
        current = jnp.where(index == 0, segment.current, 0)
        return integrate_segment(state, Segments(length, segment.step, current, None))

    return lax.fori_loop(jnp.int32(0), jnp.int32(2), integrate_part, state)
